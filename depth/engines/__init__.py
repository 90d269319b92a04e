"""The ways to run the network, and the choice among them. An engine's library is imported only when tried."""

from collections.abc import Callable

import rosbuf
from depth.engines.base import Engine
from depth.engines.builder import EngineBuilder as EngineBuilder
from depth.errors import DepthError


def _load_torch() -> type[Engine]:
    torch = rosbuf.require("torch", "torch")
    if not torch.cuda.is_available():
        raise DepthError(f"PyTorch {torch.__version__} cannot use the GPU; install a build with CUDA")
    torch.cuda.init()
    from depth.engines.pytorch import TorchEngine

    return TorchEngine


def _load_onnx_runtime() -> type[Engine]:
    rosbuf.require("onnx", "depth")
    rosbuf.require("onnxruntime", "depth")
    from depth.engines.onnx_runtime import OnnxRuntimeEngine

    return OnnxRuntimeEngine


# Fastest first.
_GPU_ENGINES = {"torch": _load_torch}
_CPU_ENGINE = "onnxruntime"
ENGINE_NAMES = ("auto", *_GPU_ENGINES, _CPU_ENGINE)


def choose_engine(name: str, gpu_in_use: bool, warn: Callable[[str], object]) -> type[Engine]:
    """The named engine, or for `auto` the fastest that works, warning of each GPU engine passed over."""
    if name not in ENGINE_NAMES:
        raise DepthError(f"no engine '{name}': choose one of {', '.join(ENGINE_NAMES)}")
    if name in _GPU_ENGINES:
        if not gpu_in_use:
            raise DepthError(
                f"the {name} engine needs a GPU and none is in use; choose {_CPU_ENGINE} or auto"
            )
        return _GPU_ENGINES[name]()
    if name == "auto" and gpu_in_use:
        for candidate, load in _GPU_ENGINES.items():
            try:
                return load()
            except (DepthError, rosbuf.MissingExtraError) as error:
                warn(f"passing over the {candidate} engine: {error}")
    return _load_onnx_runtime()
