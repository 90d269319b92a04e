"""From an image in hand to metres, on whichever processor the engine uses."""

import rosbuf
from depth.engines.base import Array, Engine
from depth.geometry import Focal, Size, metres_per_unit, network_size
from depth.network.architecture import Tensors
from depth.processing.base import Processor, SkyFill


class DepthEstimator:
    """Builds its engine at the first frame, and again when another camera size needs another network size."""

    def __init__(self, tensors: Tensors, engine_type: type[Engine], sky_fill: SkyFill) -> None:
        self._tensors = tensors
        self._engine_type = engine_type
        self._processor_type = _processor_type(engine_type.on_gpu)
        self._sky_fill = sky_fill
        self._engine: Engine | None = None
        self._processor: tuple[Size, Processor] | None = None

    def estimate(self, pixels: Array, encoding: str, focal: Focal, out: Array) -> None:
        """Write the depth of `pixels` into `out`. On the GPU this only queues work on the current stream."""
        camera = Size(*out.shape)
        processor = self._processor_for(camera)
        network = network_size(camera)
        engine = self._engine_for(network)
        processor.preprocess(pixels, encoding, engine.image)
        raw, sky = engine.infer()
        processor.postprocess(raw, sky, metres_per_unit(focal, camera, network), self._sky_fill, out)

    def _processor_for(self, camera: Size) -> Processor:
        if self._processor is None or self._processor[0] != camera:
            self._processor = camera, self._processor_type(camera)
        return self._processor[1]

    def _engine_for(self, network: Size) -> Engine:
        if self._engine is None or self._engine.image.shape[1:] != network:
            # The old engine goes only afterwards: its last frame may still be running.
            self._engine = self._engine_type(self._tensors, network)
        return self._engine


def _processor_type(on_gpu: bool) -> type[Processor]:
    if on_gpu:
        from depth.processing.gpu import GpuProcessor

        return GpuProcessor
    rosbuf.require("cv2", "opencv")
    from depth.processing.cpu import CpuProcessor

    return CpuProcessor
