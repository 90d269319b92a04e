"""The memory behind an open handle, on the host or on the device, and the views made of it."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from rosbuf._layout import Layout, image_layout, packed_shape
from rosbuf._storage import HostBytes, bytes_at
from rosbuf._support.extras import require
from rosbuf.backends.cuda.memory import CudaStorage, StreamAccess
from rosbuf.errors import BufferUsageError

_DLPACK_CUDA = 2
_DLPACK_NO_STREAM = -1


def shaped_tensor(flat: Any, shape: Any, dtype: Any) -> Any:
    """A view of a tensor of bytes, by a shape and a type or by an Image."""
    if not hasattr(shape, "encoding"):
        sides = packed_shape(len(flat), shape, dtype.itemsize)
        return flat.view(dtype).view(sides)
    layout = image_layout(len(flat), shape)
    pixel_type, item_size = getattr(require("torch", "torch"), layout.dtype.name), layout.dtype.itemsize
    strides = layout.strides or ()
    if dtype not in (flat.dtype, pixel_type):
        raise BufferUsageError(f"a {shape.encoding} image holds {layout.dtype.name}; leave dtype out")
    if not layout.dtype.isnative or strides[0] % item_size:
        raise BufferUsageError(
            f"PyTorch cannot read {layout.dtype.str} from rows {shape.step} bytes apart; "
            "take image(msg) from a handle without a stream"
        )
    return flat[: layout.extent].view(pixel_type).as_strided(layout.shape, [n // item_size for n in strides])


class HostMemory:
    def __init__(self, data: HostBytes) -> None:
        self.data = data
        self._writable_views: list[weakref.ref[Any]] = []

    def array(self, layout: Layout) -> Any:
        view = np.ndarray(layout.shape, layout.dtype, self.data, 0, layout.strides)
        if view.flags.writeable:
            self._writable_views.append(weakref.ref(view))
        return view

    def _unprotected(self) -> HostBytes:
        return bytes_at(self.data.ctypes.data, self.data.size, self.data, writable=True)

    def byte_tensor(self) -> Any:
        return require("torch", "torch").from_numpy(self._unprotected())  # PyTorch has no read-only tensors

    def dlpack(self, stream: int | None, options: dict[str, Any]) -> Any:
        # Only DLPack 1 can say read-only, and NumPy refuses to export such an array without it.
        data = self.data if options.get("max_version") else self._unprotected()
        return data.__dlpack__(**options)

    def freezer(self) -> Callable[[], None]:
        """A function, not holding the memory, that makes the arrays given out read-only."""
        views = self._writable_views

        def freeze() -> None:
            for reference in views:
                if (view := reference()) is not None:
                    view.flags.writeable = False

        return freeze


class DeviceMemory:
    def __init__(self, storage: CudaStorage, access: StreamAccess) -> None:
        self.storage = storage
        self.access = access
        self._arrays = access.stream.device.driver.arrays

    def array(self, layout: Layout) -> Any:
        if not layout.dtype.isnative:
            raise BufferUsageError("the GPU cannot read big-endian values; take array() and swap the bytes")
        if any(stride % layout.dtype.itemsize for stride in layout.strides or ()):
            raise BufferUsageError(
                f"the GPU cannot read {layout.dtype} from rows {layout.strides} bytes apart; take array()"
            )
        access = self.access
        return self._arrays.array(access.address, layout, access.view_owner(self.storage), access.stream)

    def byte_tensor(self) -> Any:
        access, storage = self.access, self.storage
        return self._arrays.byte_tensor(
            access.address, storage.size, access.view_owner(storage), access.stream
        )

    def dlpack(self, stream: int | None, options: dict[str, Any]) -> Any:
        size = self.storage.size
        flat = self.array(Layout((size,), np.dtype(np.uint8), None, size))
        if flat.__dlpack_device__()[0] != _DLPACK_CUDA:  # simulated memory
            return flat.__dlpack__(**options)
        if stream != _DLPACK_NO_STREAM:
            self.access.admit(self.access.stream.device.adopt(stream or 0))
        return flat.__dlpack__(stream=_DLPACK_NO_STREAM, **options)
