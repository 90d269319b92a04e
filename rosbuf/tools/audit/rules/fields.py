"""Messages and their `uint8[]` fields: where data enters a node and where it leaves."""

import ast
import functools
from dataclasses import replace
from typing import Any, NamedTuple

import rosbuf.msg
from rosbuf.errors import RosbufError
from rosbuf.tools.audit.findings import Kind
from rosbuf.tools.audit.rules.streams import ViewDetail
from rosbuf.tools.audit.values import (
    UNKNOWN,
    Fact,
    Facts,
    Place,
    Sort,
    Step,
    Thing,
    Value,
    at,
    data,
    facts_in,
    named,
    pointing_at,
    subscriptions_in,
    things_in,
)
from rosbuf.tools.audit.world import World, quote

ASSUMED_FIELD = "data"  # of a type whose definition is not at hand
BACKEND_NAME = named("?backend_type")


class MessageDetail(NamedTuple):
    type: Any  # None if unknown
    received: bool


@functools.cache
def _load(name: str) -> Any:
    package, _, short_name = name.partition(".msg.")
    short_name = short_name.rpartition(".")[2]
    try:
        if package == "rosbuf":
            return getattr(rosbuf.msg, short_name, None) if short_name[:1].isupper() else None
        return rosbuf.msg.load(f"{package}/msg/{short_name}")
    except RosbufError:
        return None


def type_names(value: Value) -> list[str]:
    names = (name for name in value.names if ".msg." in name and "()" not in name)
    return sorted(name for name in names if name.rpartition(".")[2][:1].isupper())


def message_types(value: Value) -> list[Any]:
    """The classes that a name may stand for; just None if no definition is found."""
    return [found for name in type_names(value) if (found := _load(name))] or [None]


def has_buffers(message_type: Any) -> bool:
    return message_type is None or bool(message_type._has_buffers)


def new_message(world: World, node: ast.AST, message_type: Any, *, received: bool) -> Thing:
    return world.thing(Sort.MESSAGE, node, MessageDetail(message_type, received))


def _is_buffer(message: Thing, name: str) -> bool:
    if message.detail.type is None:
        return name == ASSUMED_FIELD
    field = message.detail.type._fields.get(name.lstrip("_"))  # `_data` skips the checks of rclpy
    return field is not None and bool(field.is_buffer)


def _as_received(message: Thing) -> Facts:
    return frozenset({Fact(Place.FIELD, Step(Kind.MISSING_OPTION, message.node))})


def received_in(*values: Value) -> Facts:
    """The fields of the received messages among the values."""
    messages = (each for each in things_in(Sort.MESSAGE, *values) if each.detail.received)
    return frozenset(fact for message in messages for fact in _as_received(message))


def is_from_a_message(*values: Value) -> bool:
    return bool(subscriptions_in(facts_in(*values) | received_in(*values)))


def read_field(world: World, message: Thing, name: str) -> Value:
    message_type, received = message.detail
    if _is_buffer(message, name):
        if received:
            return Value(facts=_as_received(message), received=True)
        view = world.thing(Sort.VIEW, message.node, ViewDetail(message, is_output=True))
        return UNKNOWN if message_type is None else data({Fact(Place.HOST, None)}) | pointing_at(view)
    if message_type is None:
        return UNKNOWN if name == "header" else pointing_at(message)
    field = message_type._fields.get(name)
    if field is not None and isinstance(field.element, type) and has_buffers(field.element):
        return pointing_at(new_message(world, message.node, field.element, received=received))
    return UNKNOWN


def write_field(world: World, message: Thing, name: str, value: Value, node: ast.AST) -> None:
    if not _is_buffer(message, name):
        return
    facts = facts_in(value)
    if message.detail.type is None and not any(step and step.kind is Kind.HOST_COPY for _, step in facts):
        return  # nothing says that this field holds bytes
    world.ledger.reach_boundary(facts)
    on_host = at(facts, Place.HOST, Place.UNKNOWN)
    if on_host and not any(step and step.kind is Kind.HOST_COPY for _, step in on_host):
        step = world.record(Kind.HOST_COPY, node, f"host data is copied into `{name}`", on_host)
        world.ledger.at_boundary.add(step)


def read_on_host(world: World, node: ast.AST, facts: Facts) -> None:
    """Treating a field as an array works only while it is on the CPU."""
    fields = at(facts, Place.FIELD)
    if subscriptions_in(fields) & world.ledger.sharing and not world.context.optional:
        what = quote(node.func if isinstance(node, ast.Call) else node)
        message = f"{what} needs CPU bytes, but the subscription accepts other backends"
        world.record(Kind.HOST_ACCESS, node, message, fields)


def as_host_view(world: World, node: ast.AST, value: Value) -> Value:
    fields = at(value.facts, Place.FIELD)
    if not fields:
        return value
    read_on_host(world, node, fields)
    return replace(value, facts=value.facts - fields | {Fact(Place.HOST, step) for _, step in fields})
