"""As much of the driver as counting copies needs."""

import enum

from cupti import cupti

CUresult = enum.IntEnum("CUresult", {"CUDA_SUCCESS": 0, "CUDA_ERROR_NOT_INITIALIZED": 3})
_started = []


def cuInit(flags):
    _started.append(True)
    return (CUresult.CUDA_SUCCESS,)


def cuMemcpyHtoD(target, source, size):
    cupti.pretend("HTOD", size)
    return (CUresult.CUDA_SUCCESS,)


def _giving(*values):
    return lambda *arguments: (CUresult(0 if _started else 3), *values)


cuCtxGetCurrent = cuDeviceGet = _giving(0)
cuDeviceGetCount = cuDevicePrimaryCtxRetain = cuCtxPopCurrent = cuMemAlloc = _giving(1)
cuDevicePrimaryCtxGetState = _giving(0, 1)
cuCtxPushCurrent = cuCtxSynchronize = cuMemFree = _giving()
