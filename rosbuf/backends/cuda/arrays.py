"""CuPy and PyTorch over real device memory: views, and each library's current stream."""

import sys
from collections.abc import Callable
from functools import cached_property, lru_cache
from types import ModuleType, SimpleNamespace
from typing import Any

from rosbuf._layout import Layout
from rosbuf._support.extras import require
from rosbuf.backends.cuda.streams import Stream
from rosbuf.errors import MissingExtraError


class _DeviceBytes:
    def __init__(self, address: int, size: int, owner: object) -> None:
        self.owner = owner
        # PyTorch refuses the read-only flag.
        self.__cuda_array_interface__ = {
            "version": 2,
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
        }


# These wrappers own nothing, so they are kept rather than made for every handle.
@lru_cache(maxsize=64)
def _cupy_stream(cupy: Any, handle: int) -> Any:
    described = SimpleNamespace(__cuda_stream__=lambda: (0, handle))
    return cupy.cuda.Stream.from_external(described) if handle else cupy.cuda.Stream.null


@lru_cache(maxsize=64)
def _torch_stream(torch: Any, handle: int, ordinal: int) -> Any:
    return torch.cuda.ExternalStream(handle, ordinal) if handle else torch.cuda.default_stream(ordinal)


class CupyAndTorch:
    def __init__(self, ordinal: int, extra: str) -> None:
        self._ordinal = ordinal
        self._extra = extra

    @cached_property
    def _cupy(self) -> ModuleType | None:
        try:
            return require("cupy", self._extra)
        except MissingExtraError:
            return None  # PyTorch alone is enough for tensor()

    def make_current(self, stream: Stream) -> tuple[list[Stream], Callable[[], None]]:
        replaced: dict[int, Stream] = {}
        undo: list[Callable[[], object]] = []

        if (cupy := self._cupy) and (before := cupy.cuda.get_current_stream()).ptr != stream.handle:
            replaced[before.ptr] = Stream(stream.device, before.ptr, before)
            ours = _cupy_stream(cupy, stream.handle)
            ours.__enter__()
            undo.append(lambda: ours.__exit__(None, None, None))

        torch = sys.modules.get("torch")
        if torch is not None and torch.version.cuda:
            previous = torch.cuda.current_stream(self._ordinal)
            if previous.cuda_stream != stream.handle:
                replaced[previous.cuda_stream] = Stream(stream.device, previous.cuda_stream, previous)
                own = stream.owner if isinstance(stream.owner, torch.cuda.Stream) else None
                torch.cuda.set_stream(own or _torch_stream(torch, stream.handle, self._ordinal))
                undo.append(lambda: torch.cuda.set_stream(previous))

        def restore() -> None:
            for step in undo:
                step()

        return list(replaced.values()), restore

    def array(self, address: int, layout: Layout, owner: object, stream: Stream) -> Any:
        cupy = self._cupy or require("cupy", self._extra)
        memory = cupy.cuda.UnownedMemory(address, layout.extent, owner, self._ordinal)
        return cupy.ndarray(layout.shape, layout.dtype, cupy.cuda.MemoryPointer(memory, 0), layout.strides)

    def byte_tensor(self, address: int, size: int, owner: object, stream: Stream) -> Any:
        torch = require("torch", "torch")
        return torch.as_tensor(_DeviceBytes(address, size, owner), device=f"cuda:{self._ordinal}")
