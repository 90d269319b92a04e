"""Which engines, array libraries and middlewares work. Each is tried in a child, which may crash."""

import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from rosbuf._support.children import describe_exit, python_command
from rosbuf.backends.cuda.real_driver import cuda_extra
from rosbuf.errors import how_to_install
from rosbuf.tools.doctor.findings import Finding

PATIENCE_SEC = 120


class Probe(NamedTuple):
    check: str
    module: str
    code: str  # prints what it found, with the module as `m`
    cure: str


_VERSION = "print(m.__version__)"
_CUPY = "assert int((m.arange(3) * 2)[2]) == 4; print(m.__version__ + ', which compiled and ran a kernel')"
_CUPTI = "from rosbuf.testing.transfers import check_cupti; check_cupti(); print('it saw a trial copy')"
_TORCH = (
    "assert m.cuda.is_available(), m.__version__ + ' cannot use the GPU';"
    "assert m.ones(2, device='cuda').sum().item() == 2; print(m.__version__ + ', which ran a kernel')"
)
_TENSORRT = (
    "assert [int(n) for n in m.__version__.split('.')[:2]] >= [10, 13], m.__version__ + ' is before 10.13';"
    "m.Builder(m.Logger()); print(m.__version__)"
)


def _installed(distribution: str) -> str:
    return f"from importlib.metadata import version; print('{distribution}', version('{distribution}'))"


def probes(gpu_in_use: bool) -> list[Probe]:
    on_jetson = Path("/etc/nv_tegra_release").exists()
    tensorrt_cure = (
        "run `sudo apt install python3-libnvinfer`, and make the venv with --system-site-packages"
        if on_jetson
        else "run `pip install tensorrt`"
    )
    dds_cure = how_to_install("dds") if platform.machine() == "x86_64" else "use zenoh, or `rosbuf bridge`"
    found = [
        Probe("engine onnxruntime", "onnxruntime", f"import onnx; {_VERSION}", how_to_install("depth")),
        Probe("OpenCV", "cv2", _VERSION, how_to_install("opencv")),
        Probe(
            "rmw_zenoh_cpp", "zenoh", f"import xxhash; {_installed('eclipse-zenoh')}", how_to_install("zenoh")
        ),
        Probe("rmw_fastrtps_cpp, rmw_cyclonedds_cpp", "cyclonedds", _installed("cyclonedds"), dds_cure),
        Probe("rclpy, for the bridge", "rclpy", "print('found')", "source your ROS 2 setup file"),
    ]
    if not gpu_in_use:
        return found
    return [
        Probe("CuPy", "cupy", _CUPY, how_to_install(cuda_extra())),
        Probe("CUPTI, for trace and verify", "cupti", _CUPTI, how_to_install("cupti")),
        Probe("engine tensorrt", "tensorrt", _TENSORRT, tensorrt_cure),
        Probe("engine torch", "torch", _TORCH, how_to_install("torch")),
        *found,
    ]


def last_words(status: int, errors: str) -> str:
    said = errors.strip().rpartition("\n")[2].removeprefix("AssertionError: ")
    return said if said and status > 0 else f"it {describe_exit(status)}"


def attempt(probe: Probe) -> Finding:
    if find_spec(probe.module) is None:
        return Finding(probe.check, "lacking", f"{probe.module} is not installed", probe.cure)
    command = python_command(f"import {probe.module} as m; {probe.code}")
    try:
        child = subprocess.run(command, capture_output=True, errors="replace", timeout=PATIENCE_SEC)
    except subprocess.TimeoutExpired:
        return Finding(probe.check, "lacking", f"{probe.module} hung for {PATIENCE_SEC} s", probe.cure)
    if child.returncode:
        return Finding(probe.check, "lacking", last_words(child.returncode, child.stderr), probe.cure)
    return Finding(probe.check, "ok", child.stdout.strip().rpartition("\n")[2])


def examine(gpu_in_use: bool) -> list[Finding]:
    with ThreadPoolExecutor() as children:
        found = list(children.map(attempt, probes(gpu_in_use)))
    if not gpu_in_use:
        found.insert(0, Finding("engines tensorrt, torch", "lacking", "they need a GPU", "see GPU above"))
    return found
