"""Our CUDA kernels, which CuPy compiles at their first use."""

import re
from collections.abc import Callable
from functools import cache
from importlib import resources
from typing import Any

import numpy as np

THREADS_PER_BLOCK = 256


def source(file: str) -> str:
    """With our own headers put in, so that CuPy's cache of compiled kernels notices a change in one."""
    text = (resources.files(__name__) / file).read_text()
    return re.sub(r'^#include "(.+)"$', lambda match: source(match[1]), text, flags=re.MULTILINE)


@cache
def _module(cupy: Any, file: str) -> Any:
    return cupy.RawModule(code=source(file))


@cache
def kernel(cupy: Any, file: str, name: str) -> Callable[..., None]:
    """A launcher that takes the number of threads, then the kernel's arguments."""
    function = _module(cupy, file).get_function(name)

    def launch(threads: int, *arguments: object, per_block: int = THREADS_PER_BLOCK) -> None:
        function((-(-threads // per_block),), (per_block,), arguments)

    return launch


def int32(*values: int) -> list[np.int32]:
    return [np.int32(value) for value in values]


def float32(*values: float) -> list[np.float32]:
    return [np.float32(value) for value in values]
