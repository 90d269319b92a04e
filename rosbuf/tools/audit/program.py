"""Runs a whole file: its top level, constructors and callbacks, again and again until nothing is new."""

import ast
from collections.abc import Hashable

from rosbuf.tools.audit.definitions import BASES, Definitions
from rosbuf.tools.audit.ledger import Ledger
from rosbuf.tools.audit.rules import fields
from rosbuf.tools.audit.statements import Frame, Variables
from rosbuf.tools.audit.values import (
    CONTENT,
    NOTHING,
    UNKNOWN,
    Function,
    FunctionNode,
    Sort,
    Thing,
    Value,
    facts_in,
    join,
    pointing_at,
    tuple_of,
)
from rosbuf.tools.audit.world import Phase, World

_MAX_PASSES = 12
_MAX_CALL_DEPTH = 24


class Program:
    def __init__(self, module: ast.Module) -> None:
        self._world = World(module)
        self._definitions = Definitions(self._world, module)
        self._stack: list[ast.AST] = []
        self._called: set[FunctionNode] = set()
        self._results: dict[Hashable, Value] = {}

    @property
    def ledger(self) -> Ledger:
        return self._world.ledger

    def run(self) -> None:
        """Attributes carry data from one callback to another, so only the last pass sees everything."""
        world = self._world
        for _ in range(_MAX_PASSES):
            world.ledger, world.callbacks, world.changed = Ledger(sharing=world.ledger.sharing), {}, False
            self._called, self._results = set(), {}
            self._pass()
            if not world.changed:
                return
        world.cannot_follow(
            self._definitions.module, f"data that takes over {_MAX_PASSES} hops between callbacks"
        )

    def _pass(self) -> None:
        definitions = self._definitions
        self._frame(definitions.module).run(definitions.module.body)
        functions = [
            each for each in definitions.parents if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)
        ]
        for node in functions:  # such as `main`, which setup.py names
            if definitions.parents[node] is definitions.module and node.name not in definitions.mentioned:
                self._run_unasked(node)
        for cls in reversed(self._world.things(Sort.CLASS)):
            if all(each.node is cls.node for each in self._instances_of(cls)):
                self._invoke(cls.node, pointing_at(cls), [], {"**": UNKNOWN})
        done: set[Hashable] = set()
        for node in sorted(functions, key=lambda each: each.name in definitions.mentioned):
            self._run_callbacks(done)
            if node not in self._called:
                self._run_unasked(node)
        self._run_callbacks(done)

    def _instances_of(self, cls: Thing) -> list[Thing]:
        instances = [each for each in self._world.things(Sort.INSTANCE) if each.detail]
        self._world.spend(len(instances) // 4)
        return [each for each in instances if cls in self._definitions.lineage(each.detail)]

    def _run_callbacks(self, done: set[Hashable]) -> None:
        while len(done) < len(self._world.callbacks):
            for callback, arguments in [each for each in self._world.callbacks if each not in done]:
                done.add((callback, arguments))
                with self._world.within(phase=Phase.CALLBACK, optional=False, scopes=()):
                    self._invoke(self._definitions.module, callback, list(arguments), {})

    def _run_unasked(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        """Nothing in the file calls it. Parameters annotated as messages are taken to be received ones."""
        keywords = {"**": UNKNOWN}
        for parameter in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs):
            annotation = self._frame(node).evaluate(parameter.annotation)
            for found in fields.message_types(annotation):
                if found and fields.has_buffers(found):
                    message = fields.new_message(self._world, parameter, found, received=True)
                    keywords[parameter.arg] = pointing_at(message)
        parent = self._definitions.parents[node]
        callee = Value(functions=frozenset({Function(node)}))
        if isinstance(parent, ast.ClassDef):
            cls = self._definitions.scope(parent)
            bound = (self._definitions.bound(Function(node), each) for each in self._instances_of(cls))
            callee = Value(functions=frozenset(bound))
        with self._world.within(phase=Phase.CALLBACK if len(keywords) > 1 else Phase.OTHER):
            self._invoke(node, callee, [], keywords)

    def _frame(self, node: ast.Module | FunctionNode) -> Frame:
        return Frame(self._world, self._definitions, node, self._invoke)

    def _invoke(
        self, node: ast.AST, callee: Value, positional: list[Value], keywords: Variables
    ) -> Value | None:
        ordered = sorted(callee.functions, key=lambda each: each.node.lineno)
        results = [self._call(node, function, positional, keywords) for function in ordered]
        for thing in callee.things:
            if thing.sort is Sort.CLASS:
                results.append(self._instantiate(node, thing, positional, keywords))
            elif thing.sort is Sort.PARTIAL and thing.node not in self._stack and thing[CONTENT].items:
                function, *given = thing[CONTENT].items
                named = {name: value for name, value in thing.slots.items() if name != CONTENT}
                self._stack.append(thing.node)
                result = self._invoke(node, function, given + positional, named | keywords)
                self._stack.pop()
                results += [] if result is None else [result]
            elif thing.sort is Sort.INSTANCE:
                methods = (
                    self._definitions.member(thing, name).functions for name in ("__call__", "forward")
                )
                results += [
                    self._call(node, each, positional, keywords) for each in next(filter(None, methods), ())
                ]
        return join(results) if results else None

    def _instantiate(self, node: ast.AST, cls: Thing, positional: list[Value], keywords: Variables) -> Value:
        world = self._world
        instance = world.thing(Sort.INSTANCE, node, cls)
        constructors = self._definitions.member(instance, "__init__").functions
        with world.within(
            phase=Phase.START_UP if world.context.phase is Phase.OTHER else world.context.phase
        ):
            for constructor in constructors:
                self._call(node, constructor, positional, keywords)
        if constructors:
            return pointing_at(instance)
        names = [name for name, value in cls.slots.items() if name != BASES and not value.functions]
        for name, value in (dict(zip(names, positional, strict=False)) | keywords).items():  # a dataclass
            world.store(instance, name, value)
        is_tuple = any("typing.NamedTuple" in base.names for base in cls[BASES].items)
        return pointing_at(instance) | (tuple_of([instance[name] for name in names]) if is_tuple else NOTHING)

    def _call(self, site: ast.AST, function: Function, positional: list[Value], keywords: Variables) -> Value:
        world, node = self._world, function.node
        if function.bound_to:
            positional = [pointing_at(function.bound_to), *positional]
        world.spend(len(positional) + len(keywords))
        if self._stack.count(node) > 1 or len(self._stack) >= _MAX_CALL_DEPTH:
            arguments = [*positional, *keywords.values()]
            if node not in self._stack and fields.is_from_a_message(*arguments):
                world.cannot_follow(site, f"calls nest more than {_MAX_CALL_DEPTH} deep here")
            return UNKNOWN | Value(facts=facts_in(*arguments))
        key = node, tuple(positional), tuple(keywords.items()), world.context
        if key not in self._results:
            self._called.add(node)
            self._stack.append(node)
            statement = world.statement
            with world.within():
                self._results[key] = self._run(node, positional, keywords)
            world.statement = statement
            self._stack.pop()
        return self._results[key]

    def _run(self, node: FunctionNode, positional: list[Value], keywords: Variables) -> Value:
        frame, signature = self._frame(node), node.args
        ordered = [*signature.posonlyargs, *signature.args]
        defaults = [*zip(reversed(ordered), reversed(signature.defaults), strict=False)]
        defaults += [
            (name, each)
            for name, each in zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
            if each
        ]
        # A caller in another file may pass anything in place of a default.
        unnamed = UNKNOWN if "**" in keywords else NOTHING
        values = {parameter.arg: frame.evaluate(default) | unnamed for parameter, default in defaults}
        values |= keywords | {each.arg: value for each, value in zip(ordered, positional, strict=False)}
        for parameter in (*ordered, *signature.kwonlyargs):
            frame.bind(parameter.arg, values.pop(parameter.arg, UNKNOWN))
        if signature.vararg:
            frame.bind(signature.vararg.arg, tuple_of(positional[len(ordered) :]))
        if signature.kwarg:
            extra = self._world.thing(Sort.CONTAINER, signature.kwarg)
            for name, value in values.items():
                self._world.store(extra, CONTENT if name == "**" else name, value)
            frame.bind(signature.kwarg.arg, pointing_at(extra))
        if isinstance(node, ast.Lambda):
            return frame.evaluate(node.body)
        frame.run(node.body)
        return UNKNOWN if frame.result is NOTHING else frame.result
