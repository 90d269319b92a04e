"""The local lane's frames, to and from bytes. Pure; docs/architecture.md describes the exchange.

A frame is one SEQPACKET message whose first byte is its kind. Rare frames are JSON, frequent ones
packed little-endian. A hello always starts with the same magic and a version, whatever follows.
"""

import dataclasses
import enum
import json
import struct
from typing import Any, NamedTuple, get_args

from rosbuf.errors import PeerError
from rosbuf.transport.endpoints import Endpoint, NodeIdentity, Offer

VERSION = 1
MAX_INLINE_BYTES = 64 * 1024
MAX_FRAME_BYTES = 96 * 1024
MAX_SHARED_BUFFERS = 256
MAX_DESCRIPTORS = 8
MAX_REASON_BYTES = 1024
PAYLOAD = -1  # the field index of a part that carries the CDR itself
IN_PROCESS = 0  # the block id of a part whose lease is a token for the Buffer object


class Fate(enum.IntEnum):
    SENT = 0
    TORN = 1
    LOST = 2


class Withdraw(NamedTuple):
    endpoint: int


class NewBlock(NamedTuple):
    """Comes with the block's descriptors, before the first message in it."""

    block: int
    capacity: int
    backend: str
    metadata: str  # hexadecimal


class Forget(NamedTuple):
    block: int


class Refuse(NamedTuple):
    """Asks for a message again, as bytes; and for no more of `backend`, unless that is empty."""

    publisher: int
    subscription: int
    sequence: int
    backend: str
    reason: str


class Part(NamedTuple):
    field: int  # counts the message's Buffer fields
    lease: int
    block: int
    size: int
    generation: int


class Chunk(NamedTuple):
    """The start of the next Data frame's payload."""

    data: bytes | memoryview


class Data(NamedTuple):
    """A message: CDR in which the shared Buffers are empty, and a part for each of those."""

    publisher: int
    subscription: int
    sequence: int
    fate: Fate = Fate.SENT
    reason: str = ""
    parts: tuple[Part, ...] = ()
    payload: bytes | memoryview = b""


class Ack(NamedTuple):
    publisher: int
    subscription: int
    received: int  # nothing up to this sequence number will be asked for again
    credits: int


class Release(NamedTuple):
    lease: int


class Survey(NamedTuple):
    """Asks a node for its links, once per connection. The node sends it back after the last."""


class LinkReport(NamedTuple):
    """A `Link` of one of the node's endpoints, with "" for None."""

    endpoint: int
    peer: str
    backend: str
    reason: str
    delivered: int
    dropped: int
    torn: int


# A frame's place here is its first byte.
Frame = (
    NodeIdentity
    | Endpoint
    | Withdraw
    | NewBlock
    | Forget
    | Refuse
    | Chunk
    | Data
    | Ack
    | Release
    | Survey
    | LinkReport
)

_KINDS: tuple[Any, ...] = get_args(Frame)
_TAGS = {kind: bytes([number]) for number, kind in enumerate(_KINDS)}
_PACKED = {Ack: struct.Struct("<IIQI"), Release: struct.Struct("<Q")}
_MAGIC = b"rosbuf"
_GREETING = struct.Struct("<6sH")
_DATA = struct.Struct("<IIQBHH")
_PART = struct.Struct("<iQQQI")
_FATES = tuple(Fate)
_made: Any = tuple.__new__  # of a NamedTuple's values, without its constructor, which is Python code


def encode(frame: Frame) -> bytes:
    tag = _TAGS[type(frame)]
    if isinstance(frame, Data):
        publisher, subscription, sequence, fate, why, parts, payload = frame
        reason = why.encode(errors="replace")[:MAX_REASON_BYTES] if why else b""
        head = tag + _DATA.pack(publisher, subscription, sequence, fate, len(reason), len(parts)) + reason
        for part in parts:
            head += _PART.pack(*part)
        return head + payload
    if isinstance(frame, (Ack, Release)):
        return tag + _PACKED[type(frame)].pack(*frame)
    if isinstance(frame, Chunk):
        return tag + frame.data
    if isinstance(frame, NodeIdentity):
        tag += _GREETING.pack(_MAGIC, VERSION)
    return tag + json.dumps(frame if isinstance(frame, tuple) else dataclasses.astuple(frame)).encode()


def decode(data: bytes) -> Frame:
    if not data or len(data) > MAX_FRAME_BYTES or data[0] >= len(_KINDS):
        raise PeerError("it sent a frame of unknown kind or size")
    kind = _KINDS[data[0]]
    try:
        frame: Frame
        if kind is Data:
            frame = _decode_data(data)
        elif kind in _PACKED:
            frame = kind(*_PACKED[kind].unpack(data[1:]))
        elif kind is Chunk:
            frame = Chunk(memoryview(data)[1:])
        else:
            frame = _decode_json(kind, _after_greeting(data) if kind is NodeIdentity else data[1:])
    except (struct.error, ValueError, TypeError, RecursionError) as error:
        raise PeerError(f"it sent a malformed {kind.__name__} frame ({error})") from error
    return frame


def _after_greeting(data: bytes) -> bytes:
    magic, version = _GREETING.unpack_from(data, 1)
    if magic != _MAGIC:
        raise PeerError("it is not a rosbuf node")
    if version != VERSION:
        raise PeerError(
            f"it speaks wire version {version}, not {VERSION}; install the same rosbuf on both sides"
        )
    return data[1 + _GREETING.size :]


def _decode_data(data: bytes) -> Data:
    publisher, subscription, sequence, fate, reason_size, count = _DATA.unpack_from(data, 1)
    parts_start = 1 + _DATA.size + reason_size
    payload_start = parts_start + count * _PART.size
    if payload_start > len(data) or count > MAX_SHARED_BUFFERS + 1 or fate >= len(_FATES):
        raise ValueError("its parts do not fit, or its fate is unknown")
    reason = data[parts_start - reason_size : parts_start].decode(errors="ignore") if reason_size else ""
    parts: tuple[Part, ...] = ()
    while parts_start < payload_start:
        parts += (_made(Part, _PART.unpack_from(data, parts_start)),)
        parts_start += _PART.size
    values = publisher, subscription, sequence, _FATES[fate], reason, parts, memoryview(data)[payload_start:]
    return _made(Data, values)  # type: ignore[no-any-return]


def _decode_json(kind: Any, text: bytes) -> Any:
    values = json.loads(text)
    if not isinstance(values, list):
        raise TypeError("not a list")
    checked = []
    for (name, expected), value in zip(kind.__annotations__.items(), values, strict=True):
        if expected == dict[str, Offer] and isinstance(value, dict):
            value = {
                backend: _decode_json(Offer, json.dumps(offer).encode()) for backend, offer in value.items()
            }
        elif type(value) is not expected or (expected is int and not 0 <= value < 2**63):
            raise TypeError(f"bad {name}")
        checked.append(value)
    if kind in (Endpoint, Refuse) and checked[0] >= 2**32:
        raise ValueError("bad endpoint id")
    return kind(*checked)
