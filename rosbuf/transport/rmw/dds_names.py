"""How ROS 2 spells topics, types and nodes in DDS. Pure functions."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from rosbuf.msg import _types

PARTICIPANT_USER_DATA = b"enclave=/;"  # without it, ROS does not take a participant for one of its own
NODES_TOPIC = "ros_discovery_info"
NODES_TYPE = "rmw_dds_common/msg/ParticipantEntitiesInfo"
_GUID_BYTES = 16
_HUMBLE_GID_BYTES = 24


def dds_topic(topic: str) -> str:
    return f"rt{topic}"


def ros_topic(name: str) -> str | None:
    """None for services and whatever else is no ROS topic."""
    return name[2:] if name.startswith("rt/") else None


def dds_type(type_name: str) -> str:
    package, kind, name = type_name.split("/")
    return f"{package}::{kind}::dds_::{name}_"


def ros_type(name: str) -> str:
    match = re.fullmatch(r"(\w+)::(\w+)::dds_::(\w+)_", name)
    return "/".join(match.groups()) if match else name


def user_data(**values: str) -> bytes:
    """Keys must be alphanumeric, or ROS ignores all of it."""
    return "".join(f"{key}={value};" for key, value in values.items()).encode()


def parse_user_data(data: bytes) -> dict[str, str]:
    items = (item.partition("=") for item in data.decode(errors="replace").split(";"))
    return {key: value for key, equals, value in items if equals}


class NodeList:
    """The message on `ros_discovery_info`, whose GIDs were longer up to Humble."""

    def __init__(self, distribution: str) -> None:
        humble = distribution == "humble"
        self._store = _humble() if humble else _types.definitions
        self._types: Any = self._store.types
        self._gid_bytes = _HUMBLE_GID_BYTES if humble else _GUID_BYTES

    def encode(
        self,
        participant: bytes,
        namespace: str,
        name: str,
        readers: Iterable[bytes],
        writers: Iterable[bytes],
    ) -> memoryview:
        node = self._types["rmw_dds_common/msg/NodeEntitiesInfo"](
            namespace, name, list(map(self._gid, readers)), list(map(self._gid, writers))
        )
        return self._encode(participant, [node])

    def encode_empty(self, participant: bytes) -> memoryview:
        return self._encode(participant, [])

    def decode(self, cdr: memoryview) -> dict[bytes, str]:
        """The full name of each endpoint's node, by GUID; nothing if the bytes are no such message."""
        try:
            message: Any = self._store.deserialize_cdr(cdr, NODES_TYPE)
        except Exception:  # generated code over foreign bytes fails in many ways
            return {}
        return {
            bytes(gid.data)[:_GUID_BYTES]: full_name(node.node_namespace, node.node_name)
            for node in message.node_entities_info_seq
            for gid in (*node.reader_gid_seq, *node.writer_gid_seq)
        }

    def _encode(self, participant: bytes, nodes: list[Any]) -> memoryview:
        return self._store.serialize_cdr(self._types[NODES_TYPE](self._gid(participant), nodes), NODES_TYPE)

    def _gid(self, guid: bytes) -> Any:
        data = np.frombuffer(guid.ljust(self._gid_bytes, b"\0"), np.uint8)
        return self._types["rmw_dds_common/msg/Gid"](data)


def full_name(namespace: str, name: str) -> str:
    return f"{namespace.rstrip('/')}/{name}"


@cache
def _humble() -> Typestore:
    return get_typestore(Stores.ROS2_HUMBLE)
