"""Stand-ins for run-time values. Each says what a value may be, so two branches join by union."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import zip_longest
from typing import Any, NamedTuple

from rosbuf.tools.audit.findings import Kind

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

CONTENT = "*"  # the slot for an array's data, and for a container's items that have no literal key
_MAX_NAMES = 32
# "?" is a name that is not known. "*" stands for too many, and absorbs more, so that loops come to rest.
ANY_NAME = frozenset({"?", "*"})
_ANY_CONSTANT: frozenset[object] = frozenset({...})
_MAX_TUPLE_DEPTH = 3
_MAX_TUPLE_LENGTH = 32


class Place(Enum):
    FIELD = auto()  # a received uint8[] field, as it arrived
    HOST = auto()
    DEVICE = auto()
    UNKNOWN = auto()  # what code in another file made of host data


class Step(NamedTuple):
    """A copy that data has been through. Its subscription counts as one, of the kind MISSING_OPTION."""

    kind: Kind
    node: ast.AST


class Fact(NamedTuple):
    place: Place
    step: Step | None


Facts = frozenset[Fact]


class Sort(Enum):
    ARRAY = auto()
    CLASS = auto()
    CONTAINER = auto()
    FILTER = auto()
    HANDLE = auto()
    INSTANCE = auto()
    MESSAGE = auto()
    PARTIAL = auto()
    PUBLISHER = auto()
    SCOPE = auto()
    STREAM = auto()
    VIEW = auto()


@dataclass(eq=False)
class Thing:
    """Every mutable object made at one place in the source. Its slots only ever grow."""

    sort: Sort
    node: ast.AST
    detail: Any = None
    slots: dict[str, "Value"] = field(default_factory=dict)

    def __getitem__(self, slot: str) -> "Value":
        return self.slots.get(slot, NOTHING)


class Function(NamedTuple):
    node: FunctionNode
    bound_to: Thing | None = None


@dataclass(frozen=True)
class Value:
    names: frozenset[str] = frozenset()  # from outside the file: "numpy.asarray", "cv_bridge.CvBridge()"
    constants: frozenset[object] = frozenset()
    functions: frozenset[Function] = frozenset()
    things: frozenset[Thing] = frozenset()
    items: tuple["Value", ...] = ()
    facts: Facts = frozenset()
    received: bool = False  # shares memory with a received message
    switch: int = 0  # 1 if being true turns optional work on, -1 if being false does

    def __or__(self, other: "Value") -> "Value":
        if self is other or other is NOTHING:
            return self
        if self is NOTHING:
            return other
        names, constants = self.names | other.names, self.constants | other.constants
        return Value(
            ANY_NAME if len(names) > _MAX_NAMES or "*" in names else names,
            _ANY_CONSTANT if len(constants) > _MAX_NAMES or ... in constants else constants,
            self.functions | other.functions,
            self.things | other.things,
            tuple(a | b for a, b in zip_longest(self.items, other.items, fillvalue=NOTHING)),
            self.facts | other.facts,
            self.received or other.received,
            self.switch or other.switch,
        )

    def all(self, *sorts: Sort) -> list[Thing]:
        return [thing for thing in self.things if thing.sort in sorts]

    @property
    def strings(self) -> list[str]:
        return [each for each in self.constants if isinstance(each, str)]

    @property
    def is_none(self) -> bool:
        return self.constants == {None} and not (self.names or self.things or self.facts)


NOTHING = Value()
UNKNOWN = Value(names=frozenset({"?"}))


def named(*names: str) -> Value:
    return Value(names=frozenset(names))


def constant(literal: object) -> Value:
    return Value(constants=frozenset({literal}))


def pointing_at(*things: Thing) -> Value:
    return Value(things=frozenset(things))


def data(facts: Iterable[Fact]) -> Value:
    """A newly computed array."""
    return replace(UNKNOWN, facts=frozenset(facts))


def join(values: Iterable[Value]) -> Value:
    result = NOTHING
    for value in values:
        result |= value
    return result


def tuple_of(values: list[Value]) -> Value:
    if len(values) > _MAX_TUPLE_LENGTH:
        values = [join(values)]
    return Value(items=tuple(_flattened(value, _MAX_TUPLE_DEPTH - 1) for value in values))


def _flattened(value: Value, depth: int) -> Value:
    if not value.items:
        return value
    items = tuple(_flattened(item, max(depth - 1, 0)) for item in value.items)
    return replace(value, items=items) if depth else replace(value, items=()) | join(items)


def element_of(value: Value, key: str | None = None) -> Value:
    """What iterating or indexing gives: an item of a container or tuple, or a part of an array."""
    containers = value.all(Sort.CONTAINER)
    parts = [*value.items]
    for container in containers:
        parts += container.slots.values() if key is None else (container[key], container[CONTENT])
    things = value.things.difference(containers)
    if things or value.facts:
        parts.append(Value(things=things, facts=value.facts, received=value.received))
    return join(parts) | (UNKNOWN if value.names or not parts else NOTHING)


def contents(*values: Value) -> Iterator[Value]:
    """The values themselves, and everything in their tuples, containers and arrays."""
    waiting, seen = list(values), set()
    while waiting:
        yield (value := waiting.pop())
        waiting += value.items
        for thing in value.all(Sort.ARRAY, Sort.CONTAINER):
            if thing not in seen:
                seen.add(thing)
                waiting += thing.slots.values()


def facts_in(*values: Value) -> Facts:
    return frozenset(fact for value in contents(*values) for fact in value.facts)


def things_in(sort: Sort, *values: Value) -> set[Thing]:
    return {thing for value in contents(*values) for thing in value.all(sort)}


def at(facts: Facts, *places: Place) -> Facts:
    return frozenset(fact for fact in facts if fact.place in places)


def off_device(facts: Facts) -> Facts:
    return facts - at(facts, Place.DEVICE)


def moved(facts: Facts, place: Place, step: Step | None = None) -> Facts:
    return frozenset({Fact(place, step), *(Fact(place, fact.step) for fact in facts)})


def subscriptions_in(facts: Facts) -> set[ast.AST]:
    return {step.node for _, step in facts if step and step.kind is Kind.MISSING_OPTION}
