"""Prints which CUDA extra this machine's driver takes: 13, 12, or none without a GPU. Needs no package."""

import ctypes


def cuda_version() -> str:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "none"
    version = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDriverGetVersion(ctypes.byref(version)) or version.value < 12000:
        return "none"
    return "13" if version.value >= 13000 else "12"


if __name__ == "__main__":
    print(cuda_version())
