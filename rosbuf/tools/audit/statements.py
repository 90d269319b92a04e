"""Runs one function's statements, taking every branch and joining what they leave behind."""

import ast
import builtins
from collections.abc import Callable

from rosbuf.tools.audit.definitions import BASES, Definitions, ScopeNode
from rosbuf.tools.audit.expressions import Evaluator, dotted, literal_key
from rosbuf.tools.audit.rules import fields, streams, writes
from rosbuf.tools.audit.values import (
    CONTENT,
    NOTHING,
    UNKNOWN,
    Facts,
    Function,
    Sort,
    Value,
    element_of,
    facts_in,
    join,
    named,
    pointing_at,
    tuple_of,
)
from rosbuf.tools.audit.world import World

Variables = dict[str, Value]
Invoke = Callable[[ast.AST, Value, list[Value], dict[str, Value]], Value | None]
_MAX_ROUNDS = 4


class Frame(Evaluator):
    def __init__(self, world: World, definitions: Definitions, node: ScopeNode, invoke: Invoke) -> None:
        self.world = world
        self.definitions = definitions
        self.variables = {}
        self.result = NOTHING
        self._node = node
        self._invoke = invoke
        self._reachable = True
        self._outer_names: set[str] = set()
        self._loop_exits: list[Variables] = []

    def run(self, block: list[ast.stmt]) -> None:
        for statement in block:
            if self._reachable:
                self.world.spend()
                self.world.statement = statement
                self._execute(statement)

    def look_up(self, name: str) -> Value:
        if name in self.variables and name not in self._outer_names:
            return self.variables[name]
        for scope in self.definitions.outer_scopes(self._node):
            if name in scope.slots:
                return scope[name]
        if hasattr(builtins, name):
            return named(f"builtins.{name}")
        return named("?", *(f"{module}.{name}" for module in self.definitions.star_imports))

    def bind(self, name: str, value: Value) -> None:
        self.variables[name] = value
        self._forget(f"{name}.")
        if name in self._outer_names:
            scopes = list(self.definitions.outer_scopes(self._node))
            for scope in [each for each in scopes if name in each.slots][:1] or scopes[-1:]:
                self.world.store(scope, name, value)
        elif self._node in self.definitions.enclosing or isinstance(self._node, ast.ClassDef):
            self.world.store(self.definitions.scope(self._node), name, value)

    def assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(id=name):
                self.bind(name, value)
            case ast.Starred(value=inner):
                self.assign(inner, self.world.container(target, value))
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                fits = len(value.items) >= len(targets) and not any(
                    isinstance(t, ast.Starred) for t in targets
                )
                rest = Value(facts=value.facts)
                for index, each in enumerate(targets):
                    self.assign(each, value.items[index] | rest if fits else element_of(value))
            case ast.Attribute():
                self._assign_attribute(target, value)
            case ast.Subscript():
                self._assign_item(target, value)

    def fill(self, target: ast.expr, facts: Facts) -> None:
        filled = Value(facts=facts)
        match target:
            case ast.Name(id=name):
                if name not in self.variables:
                    self._outer_names.add(name)
                self.bind(name, self.look_up(name) | filled)
            case ast.Attribute(value=inner):
                owners = self.evaluate(inner).all(Sort.INSTANCE)
                self.variables.pop(dotted(target) or "", None)
                for owner in owners:
                    self.world.store(owner, target.attr, filled)
                if not owners:
                    self.fill(inner, facts)
            case ast.Subscript(value=inner):
                containers = self.evaluate(inner).all(Sort.CONTAINER)
                for container in containers:
                    self.world.store(container, literal_key(self.evaluate(target.slice)) or CONTENT, filled)
                if not containers:
                    self.fill(inner, facts)
            case ast.Call(args=[], func=ast.Attribute(value=inner)) | ast.Call(args=[inner], func=ast.Name()):
                self.fill(inner, facts)  # as in array.data_ptr() and int(address)

    def invoke(
        self, node: ast.AST, callee: Value, positional: list[Value], keywords: Variables
    ) -> Value | None:
        result = self._invoke(node, callee, positional, keywords)
        if result is not None:
            self._forget("")
        return result

    def inherited(self, name: str) -> Value:
        cls = self.definitions.parents.get(self._node)
        if not isinstance(cls, ast.ClassDef) or not self.variables:
            return UNKNOWN
        owners = next(iter(self.variables.values())).all(Sort.INSTANCE)
        return join(self.definitions.member(each, name, self.definitions.scope(cls)) for each in owners)

    def give(self, value: Value) -> None:
        self.result |= self.world.container(self._node, value)

    def _forget(self, prefix: str) -> None:
        """Drop remembered attributes, which may have changed."""
        self.world.spend(0, items=len(self.variables))
        for key in [key for key in self.variables if "." in key and key.startswith(prefix)]:
            del self.variables[key]

    def _assign_attribute(self, target: ast.Attribute, value: Value) -> None:
        base = self.evaluate(target.value)
        for owner in base.all(Sort.INSTANCE, Sort.CLASS):
            self.world.store(owner, target.attr, value)
        for message in base.all(Sort.MESSAGE):
            fields.write_field(self.world, message, target.attr, value, target)
        if not base.things and target.attr == fields.ASSUMED_FIELD:
            self.fill(target.value, facts_in(value))
        if key := dotted(target):
            self.variables[key] = value

    def _assign_item(self, target: ast.Subscript, value: Value) -> None:
        base, index = self.evaluate(target.value), self.evaluate(target.slice)
        containers = base.all(Sort.CONTAINER)
        for container in containers:
            self.world.store(container, literal_key(index) or CONTENT, value)
        if not containers:
            self._write(target, base, target.value, value)

    def _write(self, node: ast.AST, array: Value, expression: ast.expr, value: Value) -> None:
        streams.check_work(self.world, node, array, value)
        facts = writes.crossing(self.world, node, "this assignment", array, value)
        writes.write(self.world, node, array, expression, facts, self.fill)

    def _execute(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign():
                value = self.evaluate(node.value)
                for target in node.targets:
                    self.assign(target, value)
            case ast.AnnAssign():
                if node.value is not None or isinstance(self._node, ast.ClassDef):
                    self.assign(node.target, self.evaluate(node.value) if node.value else NOTHING)
            case ast.AugAssign():
                self._augment(node)
            case ast.Return():
                self.result |= self.evaluate(node.value)
                self._reachable = False
            case ast.Raise():
                self.evaluate(node.exc)
                self._reachable = False
            case ast.Break() | ast.Continue():
                self._loop_exits.append(dict(self.variables))
                self._reachable = False
            case ast.If():
                self._branch(node)
            case ast.For() | ast.AsyncFor() | ast.While():
                self._loop(node)
            case ast.With() | ast.AsyncWith():
                self._with(node)
            case ast.Match():
                self._match(node)
            case ast.Global(names=names) | ast.Nonlocal(names=names):
                self._outer_names.update(names)
            case ast.Import() | ast.ImportFrom():
                self._import(node)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self.bind(node.name, Value(functions=frozenset({Function(node)})))
            case ast.ClassDef():
                cls = self.definitions.scope(node)
                self.world.store(cls, BASES, tuple_of([self.evaluate(base) for base in node.bases]))
                Frame(self.world, self.definitions, node, self._invoke).run(node.body)
                self.bind(node.name, pointing_at(cls))
            case ast.Expr(value=inner) | ast.Assert(test=inner):
                self.evaluate(inner)
            case _ if hasattr(node, "handlers"):  # try, and try with except*
                self._try(node)  # type: ignore[arg-type]

    def _augment(self, node: ast.AugAssign) -> None:
        target, operand = node.target, self.evaluate(node.value)
        before = self.evaluate(target)
        if isinstance(target, ast.Subscript) and (array := self.evaluate(target.value)).facts:
            self._write(target, array, target.value, operand)
        elif before.facts:
            self._write(target, before, target, operand)
        else:
            self.assign(target, self.combine(node, before, operand))

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            if isinstance(node, ast.ImportFrom):
                package = "." * node.level + (node.module or "")
                self.bind(alias.asname or alias.name, named(f"{package}.{alias.name}"))
            else:
                top = alias.name.partition(".")[0]
                self.bind(alias.asname or top, named(alias.name if alias.asname else top))

    def _alternative(
        self, start: Variables, block: list[ast.stmt], optional: bool = False
    ) -> Variables | None:
        """The variables after `block`, or None if it never comes to its end."""
        self.variables, self._reachable = dict(start), True
        with self.world.within(optional=self.world.context.optional or optional):
            self.run(block)
        return self.variables if self._reachable else None

    def _merge(self, outcomes: list[Variables | None]) -> None:
        reached = [each for each in outcomes if each is not None]
        self._reachable = bool(reached)
        if reached:
            self.world.spend(sum(map(len, reached)) // 8)
            names = dict.fromkeys(name for each in reached for name in each)
            kept = (name for name in names if "." not in name or all(name in each for each in reached))
            self.variables = {name: join(each.get(name, NOTHING) for each in reached) for name in kept}

    def _branch(self, node: ast.If) -> None:
        condition = self.evaluate(node.test)
        streams.check_condition(self.world, node.test, condition)
        switch, start = condition.switch, self.variables
        taken = self._alternative(start, node.body, switch > 0)
        other = self._alternative(start, node.orelse, switch < 0)
        self._merge([taken, other])
        if (switch < 0 and taken is None) or (switch > 0 and other is None):  # if not wanted: return
            self.world.context = self.world.context._replace(optional=True)

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While) -> None:
        outer_exits, self._loop_exits = self._loop_exits, []
        for _ in range(_MAX_ROUNDS):
            before = dict(self.variables)
            self.world.statement = node
            if isinstance(node, ast.While):
                self.evaluate(node.test)
            else:
                self.assign(node.target, element_of(self.evaluate(node.iter)))
            self._merge([before, self._alternative(self.variables, node.body), *self._loop_exits])
            if self.variables == before:
                break
        self._loop_exits = outer_exits
        self._merge([self.variables, self._alternative(self.variables, node.orelse)])

    def _with(self, node: ast.With | ast.AsyncWith) -> None:
        scopes = self.world.context.scopes
        for item in node.items:
            manager = self.evaluate(item.context_expr)
            streams.enter(self.world, manager)
            if item.optional_vars:
                is_generator = manager.all(Sort.CONTAINER)  # under @contextmanager
                self.assign(item.optional_vars, element_of(manager) if is_generator else manager)
        self.run(node.body)
        self.world.context = self.world.context._replace(scopes=scopes)

    def _try(self, node: ast.Try) -> None:
        start = self.variables
        finished = self._alternative(start, node.body)
        self._merge([start, self.variables])
        interrupted = self.variables
        outcomes = [None if finished is None else self._alternative(finished, node.orelse)]
        outcomes += [self._alternative(interrupted, handler.body) for handler in node.handlers]
        self._merge(outcomes)
        if node.finalbody:
            reachable, self._reachable = self._reachable, True
            self.run(node.finalbody)
            self._reachable &= reachable

    def _match(self, node: ast.Match) -> None:
        subject = self.evaluate(node.subject)
        for case in node.cases:
            for pattern in ast.walk(case.pattern):
                if isinstance(pattern, ast.MatchAs) and pattern.name:
                    self.bind(pattern.name, subject if pattern is case.pattern else element_of(subject))
            self.evaluate(case.guard)
        start = self.variables
        self._merge([start, *(self._alternative(start, case.body) for case in node.cases)])
