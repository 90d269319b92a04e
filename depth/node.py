"""The depth node. Its name, topics and QoS are those of the C++ node `depth_anything_v3`."""

from typing import Any

import rosbuf
from depth.engines import choose_engine
from depth.errors import UnusableFrameError
from depth.estimator import DepthEstimator
from depth.frames import check_image, focal_of
from depth.processing.base import SkyFill
from depth.weights import DEFAULT_MODEL, load_model
from rosbuf.message_filters import ApproximateTimeSynchronizer, Subscriber
from rosbuf.msg import CameraInfo, Image

NODE_NAME = "depth_anything_v3"
IMAGE_TOPIC = "input/image"
CAMERA_INFO_TOPIC = "input/camera_info"
DEPTH_TOPIC = "output/depth_image"

_PAIRING_QUEUE = 10
_PAIRING_SLOP_SEC = 0.1
_WARNING_PERIOD_SEC = 5.0


class DepthNode(rosbuf.Node):
    """Publishes metres as 32FC1, at camera size, for each image that comes with a CameraInfo."""

    def __init__(self, **node_options: Any) -> None:
        super().__init__(NODE_NAME, **node_options)
        try:
            self._set_up_estimator()
        except BaseException:
            self.destroy_node()
            raise

        self.depth_publisher = self.create_publisher(Image, f"~/{DEPTH_TOPIC}", 1)
        qos = rosbuf.qos_profile_sensor_data
        images = Subscriber(
            self, Image, f"~/{IMAGE_TOPIC}", qos_profile=qos, acceptable_buffer_backends="any"
        )
        infos = Subscriber(self, CameraInfo, f"~/{CAMERA_INFO_TOPIC}", qos_profile=qos)
        self.image_subscription = images.sub
        self._pairs = ApproximateTimeSynchronizer([images, infos], _PAIRING_QUEUE, _PAIRING_SLOP_SEC)
        self._pairs.registerCallback(self.on_frame)

    def _set_up_estimator(self) -> None:
        model_name = self.declare_parameter("model", DEFAULT_MODEL).value
        engine_name = self.declare_parameter("engine", "auto").value
        sky_fill = SkyFill(
            threshold=self.declare_parameter("sky_threshold", SkyFill.threshold).value,
            cap=self.declare_parameter("sky_depth_cap", SkyFill.cap).value,
        )
        stream = rosbuf.create_stream()
        engine = choose_engine(engine_name, gpu_in_use=stream is not None, warn=self.get_logger().warning)
        self.engine_name = engine.name
        # Handles hand out memory where the stream is, so a CPU engine takes none.
        self.stream = stream if engine.on_gpu else None
        self.model = load_model(model_name)
        self._estimator = DepthEstimator(self.model.tensors, engine, sky_fill)

    def on_frame(self, image: Image, info: CameraInfo) -> None:
        try:
            self._publish_depth(image, info)
        except (UnusableFrameError, rosbuf.RosbufError) as error:
            self.on_skipped_frame(error)

    def on_skipped_frame(self, error: Exception) -> None:
        self.get_logger().warning(f"skipping a frame: {error}", throttle_duration_sec=_WARNING_PERIOD_SEC)

    def _publish_depth(self, image: Image, info: CameraInfo) -> None:
        check_image(image)
        focal = focal_of(info, image)
        depth = Image(
            header=image.header,
            height=image.height,
            width=image.width,
            encoding="32FC1",
            step=4 * image.width,
        )
        with rosbuf.from_input_buffer(image.data, self.stream) as source:
            pixels = source.image(image)
            depth.data = rosbuf.allocate_buffer(depth.height * depth.step)
            with rosbuf.from_output_buffer(depth.data, self.stream) as target:
                self._estimator.estimate(pixels, image.encoding, focal, target.image(depth))
        self.depth_publisher.publish(depth)
