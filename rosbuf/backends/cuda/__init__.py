"""The `cuda` backend. Importing it loads no CUDA library; its first use does."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rosbuf.backends.cuda.upstream_api import CudaBuffer, CudaReadHandle, CudaWriteHandle

__all__ = ["CudaBuffer", "CudaReadHandle", "CudaWriteHandle"]


def __getattr__(name: str) -> Any:
    # These are built on rosbuf's handles, which import this package.
    if name in __all__:
        from rosbuf.backends.cuda import upstream_api

        return getattr(upstream_api, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
