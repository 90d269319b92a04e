"""Just enough of CuPy to run our kernels, and the code that launches them, with no GPU.

A kernel is compiled as C++ and called as a grid of one thread. That checks its arithmetic and its
arguments; barriers and atomics are checked only by the same tests on a real GPU.
"""

import ctypes
import importlib.util
import subprocess
import sys
import tempfile
from types import ModuleType
from unittest import mock

import numpy as np

_CUDA_AS_CPP = """
#include <algorithm>
#include <cmath>
#include <cstring>
using std::isfinite, std::max, std::min;
#define __global__
#define __device__
#define __shared__
constexpr struct { int x; } threadIdx{0}, blockIdx{0}, blockDim{1}, gridDim{1};
static void __syncthreads() {}
static void atomicAdd(unsigned* sum, unsigned value) { *sum += value; }
static float __fdividef(float x, float y) { return x / y; }
static unsigned __float_as_uint(float x) { unsigned y; std::memcpy(&y, &x, 4); return y; }
static float __uint_as_float(unsigned x) { float y; std::memcpy(&y, &x, 4); return y; }
"""


class _RawModule:
    def __init__(self, code):
        with tempfile.TemporaryDirectory() as folder:
            library = f"{folder}/kernels.so"
            command = ["g++", "-std=c++17", "-O2", "-shared", "-fPIC", "-x", "c++", "-", "-o", library]
            subprocess.run(command, input=_CUDA_AS_CPP + code, text=True, check=True)
            self._library = ctypes.CDLL(library)

    def get_function(self, name):
        return lambda grid, block, arguments: self._library[name](*map(_to_c, arguments))


def _to_c(argument):
    if isinstance(argument, np.ndarray):
        return ctypes.c_void_p(argument.ctypes.data)
    return {np.int32: ctypes.c_int, np.float32: ctypes.c_float}[type(argument)](argument)


def emulated_gpu_processor():
    """`GpuProcessor` from a private copy of its module, working on NumPy arrays."""
    spec = importlib.util.find_spec("depth.processing.gpu")
    module = importlib.util.module_from_spec(spec)
    cupy = ModuleType("cupy")
    vars(cupy).update(RawModule=_RawModule, empty=np.empty, zeros=np.zeros)
    with mock.patch.dict(sys.modules, cupy=cupy):
        spec.loader.exec_module(module)
    return module.GpuProcessor
