"""Times the depth node from the start of its callback until the depth is finished and published.

A second process is both the 1080p camera and the subscriber, and keeps one frame in flight.
"""

import multiprocessing
import os
import time

import numpy as np
import typer

import rosbuf
from depth.geometry import Size
from depth.node import CAMERA_INFO_TOPIC, DEPTH_TOPIC, IMAGE_TOPIC, NODE_NAME, DepthNode
from depth.pipeline.camera import pinhole_camera_info
from depth.sample_clip import draw_frame
from rosbuf.msg import CameraInfo, Header, Image

SIZE = Size(1080, 1920)
WARM_UP_FRAMES = 10
PAUSE_SEC = 0.001


class TimedDepthNode(DepthNode):
    milliseconds: list[float]

    def on_frame(self, image: Image, info: CameraInfo) -> None:
        start = time.perf_counter()
        super().on_frame(image, info)
        if self.stream is not None:
            self.stream.synchronize()
        self.milliseconds.append(1e3 * (time.perf_counter() - start))

    def on_skipped_frame(self, error: Exception) -> None:
        raise error


def play_camera(namespace: str) -> None:
    pixels = draw_frame(0, SIZE)
    stream = rosbuf.create_stream()
    with rosbuf.Node("camera", namespace=namespace, rmw="local") as node:
        images = node.create_publisher(Image, f"{NODE_NAME}/{IMAGE_TOPIC}", 1)
        infos = node.create_publisher(CameraInfo, f"{NODE_NAME}/{CAMERA_INFO_TOPIC}", 1)

        def publish_frame() -> None:
            data = rosbuf.buffer_from(pixels, stream)
            data.wait()  # the upload is the camera's time, not the node's
            header = Header(stamp=node.get_clock().now().to_msg())
            infos.publish(pinhole_camera_info(header, *SIZE, focal=1000))
            height, width = SIZE
            images.publish(
                Image(header=header, height=height, width=width, encoding="bgr8", step=3 * width, data=data)
            )

        def on_depth(depth: Image) -> None:
            time.sleep(PAUSE_SEC)
            publish_frame()

        # Delivered only when complete, so that this process leaves the GPU alone while the node is timed.
        node.create_subscription(
            Image,
            f"{NODE_NAME}/{DEPTH_TOPIC}",
            on_depth,
            1,
            acceptable_buffer_backends="any",
            complete_only=True,
        )
        images.wait_for_subscribers(1, None)
        infos.wait_for_subscribers(1, None)
        publish_frame()
        node.spin()


def main(model: str = "seeded-large", engine: str = "auto", frames: int = 300) -> None:
    namespace = f"/depth_latency_{os.getpid()}"
    parameters = {"model": model, "engine": engine}
    camera = multiprocessing.get_context("spawn").Process(target=play_camera, args=(namespace,), daemon=True)
    camera.start()
    with TimedDepthNode(namespace=namespace, rmw="local", parameter_overrides=parameters) as node:
        node.milliseconds = []
        node.depth_publisher.wait_for_subscribers(1, 60)
        while len(node.milliseconds) < WARM_UP_FRAMES + frames:
            if not camera.is_alive():
                raise SystemExit("the camera process has died")
            node.spin_once(timeout_sec=1)
        backends = [
            str(link.backend) for link in (*node.image_subscription.links(), *node.depth_publisher.links())
        ]
        camera.terminate()
    p50, p99 = np.percentile(node.milliseconds[WARM_UP_FRAMES:], (50, 99))
    print(f"{model} on {node.engine_name}, {SIZE.width}x{SIZE.height}, links {' and '.join(backends)}")
    print(f"callback to finished depth over {frames} frames: p50 {p50:.2f} ms, p99 {p99:.2f} ms")


if __name__ == "__main__":
    typer.run(main)
