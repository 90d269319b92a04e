"""The functions and classes that a file defines: what encloses each, and how members are found."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from rosbuf.tools.audit.values import NOTHING, UNKNOWN, Function, FunctionNode, Sort, Thing, Value
from rosbuf.tools.audit.world import World

ScopeNode = ast.Module | ast.ClassDef | FunctionNode
BASES = "<bases>"


class Definitions:
    def __init__(self, world: World, module: ast.Module) -> None:
        self._world = world
        self.module = module
        self.parents: dict[ScopeNode, ScopeNode] = {}
        self.mentioned: set[str] = set()
        self.star_imports: list[str] = []
        waiting: list[tuple[ast.AST, ScopeNode]] = [(module, module)]
        while waiting:
            node, scope = waiting.pop()
            if isinstance(node, ast.ClassDef | FunctionNode):
                self.parents[node], scope = scope, node
            elif isinstance(node, ast.Name | ast.Attribute):
                self.mentioned.add(node.id if isinstance(node, ast.Name) else node.attr)
            elif isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
                self.star_imports.append(node.module or "")
            waiting += reversed([(child, scope) for child in ast.iter_child_nodes(node)])
        self.enclosing = set(self.parents.values())

    def scope(self, node: ScopeNode) -> Thing:
        """Holds every value that the scope's variables ever have, for the functions inside it."""
        return self._world.thing(Sort.CLASS if isinstance(node, ast.ClassDef) else Sort.SCOPE, node)

    def outer_scopes(self, node: ScopeNode) -> Iterator[Thing]:
        while node in self.parents:
            node = self.parents[node]
            if not isinstance(node, ast.ClassDef):
                yield self.scope(node)

    def lineage(self, cls: Thing) -> list[Thing]:
        """The class and those of its ancestors that the file defines."""
        found = [cls]
        for each in found:
            found += [
                base for item in each[BASES].items for base in item.all(Sort.CLASS) if base not in found
            ]
        return found

    def member(self, owner: Thing, name: str, after: Thing | None = None) -> Value:
        """An attribute of an instance or class; with `after`, as `super()` sees it from that class."""
        cls = owner if owner.sort is Sort.CLASS else owner.detail
        lineage = self.lineage(cls) if cls else []
        if after in lineage:
            lineage = lineage[lineage.index(after) + 1 :]
        shared = next((each[name] for each in lineage if name in each.slots), NOTHING)
        bound = frozenset(self.bound(function, owner) for function in shared.functions)
        result = replace(shared, functions=bound) | (NOTHING if after else owner[name])
        if owner.sort is Sort.CLASS:
            result = replace(result, functions=bound)
        return UNKNOWN if result == NOTHING else result

    def bound(self, function: Function, owner: Thing) -> Function:
        decorators = _decorators(function.node)
        if "classmethod" in decorators:
            return Function(function.node, owner if owner.sort is Sort.CLASS else owner.detail)
        if "staticmethod" in decorators or owner.sort is Sort.CLASS:
            return function
        return Function(function.node, owner)

    @staticmethod
    def is_property(node: FunctionNode) -> bool:
        return bool(_decorators(node) & {"property", "cached_property"})


def _decorators(node: FunctionNode) -> set[str]:
    listed = [] if isinstance(node, ast.Lambda) else node.decorator_list
    return {getattr(each, "id", None) or getattr(each, "attr", "") for each in listed}
