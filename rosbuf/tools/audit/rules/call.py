"""One call to something outside the file, with its arguments evaluated."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from rosbuf.tools.audit.values import ANY_NAME, NOTHING, UNKNOWN, Facts, Value, facts_in, named
from rosbuf.tools.audit.world import World, quote


@dataclass
class Call:
    world: World
    node: ast.Call
    names: frozenset[str]  # what the callee may be
    receiver: Value  # what stands before the dot
    positional: list[Value]
    keywords: dict[str, Value]  # under "**", those that could not be named
    fill: Callable[[ast.expr, Facts], None]  # adds data to the variable behind an expression

    @cached_property
    def name(self) -> str:
        """The function's or method's own name, whatever it was imported as."""
        if isinstance(self.node.func, ast.Attribute):
            return self.node.func.attr
        last = sorted(name.rpartition(".")[2] for name in self.names - ANY_NAME)
        return last[0] if last else getattr(self.node.func, "id", "")

    @property
    def is_method(self) -> bool:
        return isinstance(self.node.func, ast.Attribute)

    @property
    def arguments(self) -> list[Value]:
        return [*self.positional, *self.keywords.values()]

    @cached_property
    def facts(self) -> Facts:
        return facts_in(self.receiver, *self.arguments)

    @property
    def label(self) -> str:
        return quote(self.node.func)

    def is_from(self, *packages: str) -> bool:
        """Whether the callee is in one of these packages, and not a method of an object from them."""
        prefixes = tuple(f"{package}." for package in packages)
        return any(name.startswith(prefixes) and "()" not in name for name in self.names)

    def is_builtin(self, *names: str) -> bool:
        return self.name in names and self.is_from("builtins")

    def argument(self, position: int | None, *keywords: str) -> Value:
        if position is not None and position < len(self.positional):
            return self.positional[position]
        return next((self.keywords[each] for each in keywords if each in self.keywords), NOTHING)

    def expression(self, position: int | None, *keywords: str) -> ast.expr | None:
        if position is not None and position < len(self.node.args):
            return self.node.args[position]
        return next((each.value for each in self.node.keywords if each.arg in keywords), None)

    @property
    def receiver_expression(self) -> ast.expr | None:
        return self.node.func.value if isinstance(self.node.func, ast.Attribute) else None

    def opaque_result(self) -> Value:
        """An object known only by the call that made it. Its methods give the same, as `.eval()` does."""
        made = [f"{name.partition('()')[0]}()" for name in self.names - ANY_NAME]
        return named(*made) if made else UNKNOWN
