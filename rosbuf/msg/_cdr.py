"""Messages to and from CDR, by way of rosbags."""

import os
import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from rosbuf._storage import HostBytes, Storage
from rosbuf.buffer import Buffer
from rosbuf.errors import MessageError
from rosbuf.msg import _types
from rosbuf.msg._message import Field, Message, as_bool

MAX_MESSAGE_BYTES = 2**30
_LITTLE_ENDIAN_CDR = b"\x00\x01\x00\x00"
_LENGTH = struct.Struct("<I")
_WIDEST_ALIGNMENT = 8
_LARGE_BYTES = 64 * 1024
_BAD_VALUE = (AttributeError, TypeError, ValueError, OverflowError, struct.error)

Content = HostBytes | Storage
Allocate = Callable[[int], memoryview]


def buffer_fields(message: Any, message_type: type[Message]) -> Iterator[tuple[Any, str]]:
    """The holder and name of every Buffer field, nested ones too, always in the same order."""
    for name, field in message_type._fields.items():
        if field.is_buffer:
            yield message, name
        elif isinstance(field.element, type) and field.element._has_buffers:
            value = getattr(message, name)
            for item in value if field.container else (value,):
                yield from buffer_fields(item, field.element)


def buffers_in(message: Message) -> list[Buffer]:
    try:
        found = [getattr(holder, name) for holder, name in buffer_fields(message, type(message))]
    except _BAD_VALUE as error:
        raise _bad_field(message, error) from error
    return [each if isinstance(each, Buffer) else Buffer(each) for each in found]


def in_own_memory(size: int) -> memoryview:
    return np.empty(size, np.uint8).data


def serialize(
    message: Message, contents: Sequence[Content], allocate: Allocate = in_own_memory
) -> memoryview:
    """CDR in memory from `allocate`, with `contents` standing for the Buffer fields, in their order.

    A large content is touched once: rosbags writes a mark for it, and it is copied or downloaded to there.
    """
    large = [each for each in contents if each.size >= _LARGE_BYTES]
    if not large:
        return _serialize(message, map(_on_host, contents), allocate)
    mark = os.urandom(2 * _WIDEST_ALIGNMENT)

    def stand_in(content: Content) -> HostBytes:
        if content.size < _LARGE_BYTES:
            return _on_host(content)
        return np.frombuffer(mark + bytes(content.size % _WIDEST_ALIGNMENT), np.uint8)

    first, *rest = bytes(_serialize(message, map(stand_in, contents), in_own_memory)).split(mark)
    between = [
        first,
        *(text[each.size % _WIDEST_ALIGNMENT :] for text, each in zip(rest, large, strict=True)),
    ]
    size = sum(map(len, between)) + sum(each.size for each in large)
    check_size(size)
    target, position = allocate(size), 0
    for text, content in zip_longest(between, large):
        target[position : position + len(text)] = text
        position += len(text)
        if content is not None:
            _LENGTH.pack_into(target, position - _LENGTH.size, content.size)
            place = np.frombuffer(target, np.uint8, content.size, position)
            if isinstance(content, Storage):
                content.read_into(place)
            else:
                place[:] = content
            position += content.size
    return target


def _on_host(content: Content) -> HostBytes:
    return content if isinstance(content, np.ndarray) else content.read_on_host()


def _serialize(message: Message, contents: Iterator[HostBytes], allocate: Allocate) -> memoryview:
    definition = _types.codec.get_msgdef(message.__msgtype__)
    try:
        plain = _plain(message, type(message), contents)
        size = len(_LITTLE_ENDIAN_CDR) + definition.getsize_cdr(0, plain, _types.codec)
    except _BAD_VALUE as error:
        raise _bad_field(message, error) from error
    check_size(size)
    target = allocate(size)
    # Pooled memory holds older messages, and rosbags writes neither padding nor a string's final zero.
    np.frombuffer(target, np.uint8)[:] = 0
    target[: len(_LITTLE_ENDIAN_CDR)] = _LITTLE_ENDIAN_CDR
    try:
        definition.serialize_cdr_le(target[len(_LITTLE_ENDIAN_CDR) :], 0, plain, _types.codec)
    except _BAD_VALUE as error:
        raise _bad_field(message, error) from error
    return target


def check_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise MessageError(f"this message has {size} bytes, over the limit of 1 GiB; send it in parts")


def deserialize(data: bytes | memoryview, message_type: type[Message]) -> Message:
    """A message that shares no memory with `data`."""
    try:
        return cast(Message, _types.codec.deserialize_cdr(memoryview(data), message_type.__msgtype__))
    except Exception as error:  # generated code over foreign bytes fails in many ways
        raise MessageError(f"these bytes are not a {message_type.__msgtype__}: {error}") from error


def _plain(message: Any, message_type: type[Message], contents: Iterator[HostBytes]) -> Any:
    """The message with every array in the NumPy form that rosbags writes."""
    if not message_type._has_arrays:
        return message
    values = {}
    for name, field in message_type._fields.items():
        value = getattr(message, name)
        if field.is_buffer:
            value = next(contents)
        elif field.container:
            field.check_length(len(value))
            if isinstance(field.element, type):
                value = [_plain(item, field.element, contents) for item in value]
            elif field.element == "bool":
                value = np.array([as_bool(item) for item in value], np.bool_)
            elif field.element != "string":
                value = np.ascontiguousarray(value, field.typecode)
        elif isinstance(field.element, type):
            value = _plain(value, field.element, contents)
        values[name] = value
    return SimpleNamespace(**values)


def _bad_field(message: Message, error: Exception) -> MessageError:
    faults = _faults(message, type(message), "")
    return MessageError(f"cannot send this {message.__msgtype__}: {next(faults, error)}")


def _faults(message: Any, message_type: type[Message], path: str) -> Iterator[str]:
    for name, field in message_type._fields.items():
        if not hasattr(message, name):
            yield f"{path.rstrip('.')} must be a {message_type.__msgtype__}, not {type(message).__name__}"
        elif not field.is_buffer:
            value = getattr(message, name)
            if field.length and len(value) > field.length:
                yield f"{path}{name} takes at most {field.length} items, not {len(value)}"
            for item in value if field.container else (value,):
                if isinstance(field.element, type):
                    yield from _faults(item, field.element, f"{path}{name}.")
                elif not _fits(item, field):
                    yield f"{path}{name} must be a {field.element}, not {item!r}"


def _fits(value: Any, field: Field) -> bool:
    try:
        if field.element == "string":
            str.encode(value)
        elif field.element == "bool":
            as_bool(value)
        else:
            struct.pack(f"<{field.typecode}", value)
    except _BAD_VALUE:
        return False
    return True
