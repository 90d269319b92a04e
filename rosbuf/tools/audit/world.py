"""The state of one file's analysis: its objects, its callbacks, and the circumstances of the code at hand."""

import ast
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any, NamedTuple

from rosbuf.errors import RosbufError
from rosbuf.tools.audit.findings import Kind
from rosbuf.tools.audit.ledger import Entry, Ledger
from rosbuf.tools.audit.values import (
    CONTENT,
    Facts,
    Place,
    Sort,
    Step,
    Thing,
    Value,
    at,
    pointing_at,
    subscriptions_in,
)

_MAX_QUOTE = 60
_MAX_STEPS = 250_000  # a node takes a few thousand
_ITEMS_PER_STEP = 32


class TooComplexError(RosbufError):
    """The file has used up its steps."""


class Phase(Enum):
    START_UP = auto()  # a constructor
    CALLBACK = auto()
    OTHER = auto()


class StreamScope(NamedTuple):
    streams: frozenset[Thing]  # empty if unknown
    ordered: bool  # after and before the code around it, as rosbuf's `with` blocks are
    handles: frozenset[Thing] = frozenset()


class Context(NamedTuple):
    phase: Phase = Phase.OTHER
    optional: bool = False
    scopes: tuple[StreamScope, ...] = ()


class World:
    def __init__(self, module: ast.Module) -> None:
        self.ledger = Ledger()
        self.context = Context()
        self.statement: ast.stmt = ast.Pass()
        self.callbacks: dict[tuple[Value, tuple[Value, ...]], None] = {}  # a set that keeps its order
        self.changed = False
        self._steps = 0
        self._things: dict[Hashable, Thing] = {}
        self.default_stream = self.thing(Sort.STREAM, module)

    def spend(self, steps: int = 1, *, items: int = 0) -> None:
        """`items` is the size of a collection about to be copied or searched."""
        self._steps += steps + items // _ITEMS_PER_STEP
        if self._steps > _MAX_STEPS:
            raise TooComplexError("has too many paths to follow to the end; split it up")

    def thing(self, sort: Sort, node: ast.AST, detail: Any = None) -> Thing:
        key = sort, node, detail
        if key not in self._things:
            self._things[key] = Thing(sort, node, detail)
        return self._things[key]

    def things(self, sort: Sort) -> list[Thing]:
        self.spend(items=len(self._things))
        return [thing for thing in self._things.values() if thing.sort is sort]

    def store(self, thing: Thing, slot: str, value: Value) -> None:
        joined = thing[slot] | value
        self.spend(0, items=len(joined.things) + len(joined.functions) + len(joined.facts))
        if joined != thing.slots.get(slot):
            thing.slots[slot] = joined
            self.changed = True

    def container(self, node: ast.AST, content: Value) -> Value:
        container = self.thing(Sort.CONTAINER, node)
        self.store(container, CONTENT, content)
        return pointing_at(container)

    def call_back(self, callback: Value, *arguments: Value) -> None:
        self.callbacks[callback, arguments] = None

    @contextmanager
    def within(self, **changes: Any) -> Iterator[None]:
        before = self.context
        self.context = before._replace(**changes)
        try:
            yield
        finally:
            self.context = before

    def record(
        self, kind: Kind, node: ast.AST, message: str, facts: Facts = frozenset(), *, matters: bool = True
    ) -> Step:
        step, subscriptions = Step(kind, node), subscriptions_in(facts)
        if subscriptions or self.context.phase is not Phase.START_UP or kind is Kind.MISSING_OPTION:
            incoming = bool(at(facts, Place.FIELD))
            optional = self.context.optional
            self.ledger.add(Entry(step, message, self.statement, optional, matters, incoming, subscriptions))
        return step

    def is_per_message(self, facts: Facts = frozenset()) -> bool:
        in_handle = any(scope.handles for scope in self.context.scopes)
        return self.context.phase is Phase.CALLBACK or in_handle or bool(subscriptions_in(facts))

    def cannot_follow(self, node: ast.AST, why: str) -> None:
        self.ledger.gaps.setdefault(node, why)


def spelling(node: ast.AST) -> str:
    try:
        return ast.unparse(node)
    except ValueError:  # some f-strings and very long integers
        return "..."


def quote(node: ast.AST) -> str:
    text = spelling(node)
    return f"`{text if len(text) <= _MAX_QUOTE else '...' + text[-_MAX_QUOTE:]}`"
