"""Our CUDA kernels, which CuPy compiles at their first use."""

from collections.abc import Callable
from functools import cache
from importlib import resources
from typing import Any

import numpy as np

THREADS_PER_BLOCK = 256


@cache
def _module(cupy: Any, file: str) -> Any:
    return cupy.RawModule(code=(resources.files(__name__) / file).read_text())


def kernel(cupy: Any, file: str, name: str) -> Callable[..., None]:
    """A launcher that takes the number of threads, then the kernel's arguments."""
    function = _module(cupy, file).get_function(name)

    def launch(threads: int, *arguments: object) -> None:
        function((-(-threads // THREADS_PER_BLOCK),), (THREADS_PER_BLOCK,), arguments)

    return launch


def int32(*values: int) -> list[np.int32]:
    return [np.int32(value) for value in values]
