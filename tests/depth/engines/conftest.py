import sys

import pytest

from depth.engines import EngineBuilder

pytest.register_assert_rewrite("tests.depth.engines.tensorrt_double", "tests.depth.engines.toy")

from tests.depth.engines.double_devices import GpuDevice, QueuedDevice  # noqa: E402
from tests.depth.engines.queued_cupy import QueuedCupy  # noqa: E402
from tests.depth.engines.tensorrt_double import Double  # noqa: E402
from tests.depth.engines.toy import save_toy  # noqa: E402


class Log:
    def __init__(self):
        self.infos, self.warnings = [], []

    def info(self, message):
        print("info:", message)
        self.infos.append(message)

    def warning(self, message):
        print("warning:", message)
        self.warnings.append(message)


@pytest.fixture
def log():
    return Log()


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/rosbuf/engines"


@pytest.fixture
def trt(request, monkeypatch):
    """The TensorRT double in place of the package, on the stand-in for CuPy unless asked for on a GPU."""
    if getattr(request, "param", "queued") == "gpu":
        device = GpuDevice(pytest.importorskip("cupy"))
    else:
        device = QueuedDevice(QueuedCupy())
        monkeypatch.setitem(sys.modules, "cupy", device.cupy)
    monkeypatch.setitem(sys.modules, "tensorrt", double := Double(device))
    return double


@pytest.fixture
def no_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)


@pytest.fixture
def toy_path(tmp_path):
    return save_toy(tmp_path / "toy.onnx")


@pytest.fixture
def builder(log, toy_path):
    """Makes a builder as a node's start does; by default for the toy network on TensorRT."""

    def make(**options):
        defaults = {"engine": "tensorrt", "gpu_in_use": True, "log": log}
        return EngineBuilder(**defaults | ({} if "model" in options else {"onnx_path": toy_path}) | options)

    return make
