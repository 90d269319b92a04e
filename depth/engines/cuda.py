"""What both GPU engines need."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from depth.errors import DepthError


@contextmanager
def garbage_collection_paused() -> Iterator[None]:
    """For a graph's capture, which an old engine would spoil by freeing its memory."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise DepthError(
            f"CuPy cannot be imported ({error}); install rosbuf's cuda13 or cuda12 extra, "
            "by the CUDA version that nvidia-smi shows"
        ) from error
    return cupy
