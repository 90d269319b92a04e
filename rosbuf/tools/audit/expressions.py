"""Evaluates expressions on stand-in values."""

import ast
from abc import ABC, abstractmethod
from dataclasses import replace

from rosbuf.tools.audit import rules
from rosbuf.tools.audit.definitions import Definitions
from rosbuf.tools.audit.rules import fields, handles, streams, switches
from rosbuf.tools.audit.rules.call import Call
from rosbuf.tools.audit.values import (
    ANY_NAME,
    CONTENT,
    NOTHING,
    UNKNOWN,
    Facts,
    Function,
    Place,
    Sort,
    Value,
    at,
    constant,
    data,
    element_of,
    facts_in,
    join,
    moved,
    named,
    pointing_at,
    tuple_of,
)
from rosbuf.tools.audit.world import World

_METADATA = {"shape", "dtype", "size", "nbytes", "itemsize", "ndim", "strides", "device", "is_cuda", "header"}
_METADATA |= {"height", "width", "rows", "cols", "step", "flags", "names"}
_MAX_NAME_PARTS = 6
_CALLS_ITS_ARGUMENT = {"map": 0, "to_thread": 0, "run_in_executor": 1}  # at this position
Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


class Evaluator(ABC):
    """The expressions of one running function. `statements.Frame` adds its variables and control flow."""

    world: World
    definitions: Definitions
    variables: dict[str, Value]

    @abstractmethod
    def look_up(self, name: str) -> Value: ...

    @abstractmethod
    def assign(self, target: ast.expr, value: Value) -> None: ...

    @abstractmethod
    def fill(self, target: ast.expr, facts: Facts) -> None: ...

    @abstractmethod
    def invoke(
        self, node: ast.AST, callee: Value, positional: list[Value], keywords: dict[str, Value]
    ) -> Value | None:
        """Call what the file itself defines; None if the callee is nothing of the kind."""

    @abstractmethod
    def inherited(self, name: str) -> Value:
        """`super().name`."""

    @abstractmethod
    def give(self, value: Value) -> None:
        """`yield`."""

    def evaluate(self, node: ast.expr | None) -> Value:
        self.world.spend()
        match node:
            case None:
                return constant(None)
            case ast.Constant(value=literal):
                return constant(literal)
            case ast.Name(id=name):
                return _as_switch(self.look_up(name), name)
            case ast.Attribute():
                return _as_switch(self._attribute(node, self.evaluate(node.value)), node.attr)
            case ast.Call():
                return self._call(node)
            case ast.Subscript():
                return self._subscript(node)
            case ast.Tuple(elts=items):
                return tuple_of(self._spread(items))
            case ast.List(elts=items) | ast.Set(elts=items):
                values = self._spread(items)
                return self.world.container(node, join(values)) | tuple_of(values)
            case ast.Dict():
                return self._dictionary(node)
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                return self._comprehension(node)
            case ast.Lambda():
                return Value(functions=frozenset({Function(node)}))
            case ast.NamedExpr(target=target, value=source):
                self.assign(target, value := self.evaluate(source))
                return value
            case ast.Await(value=inner) | ast.Starred(value=inner):
                return self.evaluate(inner)
            case ast.Yield(value=inner) | ast.YieldFrom(value=inner):
                value = self.evaluate(inner)
                self.give(value if isinstance(node, ast.Yield) else element_of(value))
                return UNKNOWN
        return self._operation(node)

    def _operation(self, node: ast.expr) -> Value:
        match node:
            case ast.IfExp():
                switch = self.evaluate(node.test).switch
                return self._if_switched(node.body, switch > 0) | self._if_switched(node.orelse, switch < 0)
            case ast.BoolOp():
                operands = [self.evaluate(each) for each in node.values]
                return replace(join(operands), switch=switches.of_combination(node.op, operands))
            case ast.UnaryOp(op=ast.Not()):
                return replace(UNKNOWN, switch=-self.evaluate(node.operand).switch)
            case ast.UnaryOp():
                return self.combine(node, self.evaluate(node.operand))
            case ast.BinOp():
                return self.combine(node, self.evaluate(node.left), self.evaluate(node.right))
            case ast.Compare(ops=[operator, *_]):
                left, right, *_ = (self.evaluate(each) for each in (node.left, *node.comparators))
                is_elementwise = not isinstance(operator, ast.Is | ast.IsNot | ast.In | ast.NotIn)
                result = self.combine(node, left, right) if is_elementwise else UNKNOWN
                return replace(result, switch=switches.of_comparison(left, operator, right))
        parts = [self.evaluate(each) for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]
        if isinstance(node, ast.JoinedStr) and parts:  # the start of f"cuda:{index}" tells the device
            return UNKNOWN | Value(constants=parts[0].constants)
        return UNKNOWN

    def combine(self, node: ast.AST, *operands: Value) -> Value:
        """Arithmetic, which also joins lists and strings."""
        facts = facts_in(*(each for each in operands if not each.all(Sort.CONTAINER)))
        if not facts:
            containers = [thing for each in operands for thing in each.all(Sort.CONTAINER)]
            devices = frozenset(text for text in operands[0].strings if text.startswith("cuda"))
            return UNKNOWN | pointing_at(*containers) | Value(constants=devices)
        streams.check_work(self.world, node, *operands)
        return data(moved(facts, Place.DEVICE) if at(facts, Place.DEVICE) else facts)

    def _if_switched(self, node: ast.expr, switched: bool) -> Value:
        with self.world.within(optional=self.world.context.optional or switched):
            return self.evaluate(node)

    def _spread(self, nodes: list[ast.expr]) -> list[Value]:
        values: list[Value] = []
        for node in nodes:
            value = self.evaluate(node)
            values += (value.items or [element_of(value)]) if isinstance(node, ast.Starred) else [value]
        self.world.spend(0, items=len(values) * sum(len(each.things | each.functions) for each in values))
        return values

    def _dictionary(self, node: ast.Dict) -> Value:
        container = self.world.thing(Sort.CONTAINER, node)
        for key, source in zip(node.keys, node.values, strict=True):
            value = self.evaluate(source)
            slot = literal_key(self.evaluate(key)) or CONTENT
            self.world.store(container, slot, element_of(value) if key is None else value)
        return pointing_at(container)

    def _comprehension(self, node: Comprehension) -> Value:
        before = dict(self.variables)
        for generator in node.generators:
            self.assign(generator.target, element_of(self.evaluate(generator.iter)))
            for condition in generator.ifs:
                self.evaluate(condition)
        content = self.evaluate(node.value if isinstance(node, ast.DictComp) else node.elt)
        self.variables.update(before)
        return self.world.container(node, content)

    def _subscript(self, node: ast.Subscript) -> Value:
        base, index = self.evaluate(node.value), self.evaluate(node.slice)
        if base.items and isinstance(position := _literal_index(node.slice), int) and not base.things:
            is_in_range = -len(base.items) <= position < len(base.items)
            return (base.items[position] if is_in_range else element_of(base)) | replace(base, items=())
        if isinstance(node.slice, ast.Slice) and (base.items or base.all(Sort.CONTAINER)):
            return self.world.container(node, element_of(base))
        part = fields.as_host_view(self.world, node, element_of(base, literal_key(index)))
        if not facts_in(part) and index.facts:
            return part | data(index.facts)  # a look-up table, as in palette[labels]
        if base.facts and not _is_view(node.slice):
            return replace(part, received=False)
        return part

    def _attribute(self, node: ast.Attribute, base: Value) -> Value:
        name = node.attr
        if (recent := self.variables.get(dotted(node) or "")) is not None:
            return recent
        if name == "backend_type":
            return fields.BACKEND_NAME
        if isinstance(node.value, ast.Call) and getattr(node.value.func, "id", "") == "super":
            return self.inherited(name)
        parts = [named(*(_member(each, name) for each in base.names))]
        for thing in base.things:
            if thing.sort in (Sort.INSTANCE, Sort.CLASS):
                member = self.definitions.member(thing, name)
                is_property = any(self.definitions.is_property(each.node) for each in member.functions)
                parts.append((self.invoke(node, member, [], {}) or UNKNOWN) if is_property else member)
            elif thing.sort is Sort.MESSAGE:
                parts.append(fields.read_field(self.world, thing, name))
            elif thing.sort is Sort.STREAM:
                parts.append(pointing_at(thing))  # its address, by any library's name for it
        if name.endswith("value"):
            parts.append(Value(switch=base.switch))  # of a parameter
        if name == "device_ptr":
            parts.append(handles.view_of(base))
        if base.facts and name not in _METADATA:
            arrays = frozenset(base.all(Sort.ARRAY, Sort.VIEW))
            parts.append(Value(things=arrays, facts=base.facts, received=base.received))
        result = join(parts)
        return UNKNOWN if result == NOTHING else result

    def _call(self, node: ast.Call) -> Value:
        receiver = NOTHING
        if isinstance(node.func, ast.Attribute):
            receiver = self.evaluate(node.func.value)
            callee = self._attribute(node.func, receiver)
        else:
            callee = self.evaluate(node.func)
        positional = self._spread(node.args)
        keywords = {each.arg or "**": self.evaluate(each.value) for each in node.keywords}
        if len(positional) > 1 and "builtins.getattr" in callee.names:
            return self._dynamic_attribute(node, *positional)
        if len(positional) == len(node.args) == 3 and "builtins.setattr" in callee.names:
            return self._set_dynamic_attribute(node, *positional[1:])
        if (result := self._call_through(node, positional, keywords)) is not None:
            return result
        if (result := self.invoke(node, callee, positional, keywords)) is not None:
            return result
        return rules.apply(Call(self.world, node, callee.names, receiver, positional, keywords, self.fill))

    def _dynamic_attribute(self, node: ast.Call, base: Value, name: Value, *default: Value) -> Value:
        if not name.strings and fields.received_in(base):
            self.world.cannot_follow(node, "the name of the field is computed at run time")
        spelled = (ast.copy_location(ast.Attribute(node.args[0], each), node) for each in name.strings)
        return join([*(self._attribute(each, base) for each in spelled), *default]) | UNKNOWN

    def _set_dynamic_attribute(self, node: ast.Call, name: Value, value: Value) -> Value:
        if not name.strings and fields.is_from_a_message(value):
            self.world.cannot_follow(node, "the name of the attribute is computed at run time")
        for each in name.strings:
            self.assign(ast.copy_location(ast.Attribute(node.args[0], each), node), value)
        return UNKNOWN

    def _call_through(
        self, node: ast.Call, positional: list[Value], keywords: dict[str, Value]
    ) -> Value | None:
        """Calls such as `map(f, items)`, which give what a function of this file returns."""
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        position = _CALLS_ITS_ARGUMENT.get(name, len(positional))
        if position >= len(positional):
            return None
        function, *arguments = positional[position:]
        if name != "map":
            return self.invoke(node, function, arguments, keywords)
        result = self.invoke(node, function, [element_of(each) for each in arguments], {})
        return None if result is None else self.world.container(node, result)


def dotted(node: ast.expr) -> str | None:
    """The key under which `self.name` is remembered until the next call."""
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        return f"{node.value.id}.{node.attr}"
    return None


def literal_key(index: Value) -> str | None:
    return index.strings[0] if len(index.constants) == len(index.strings) == 1 and not index.names else None


def _literal_index(node: ast.expr) -> int | None:
    match node:
        case ast.Constant(value=int(position)):
            return position
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(position))):
            return -position
    return None


def _is_view(index: ast.expr) -> bool:
    """Slicing shares memory; picking single items or indexing by an array does not."""
    parts = index.elts if isinstance(index, ast.Tuple) else [index]
    spans = [
        each for each in parts if isinstance(each, ast.Slice) or getattr(each, "value", 0) in (None, ...)
    ]
    return bool(spans) and all(each in spans or _literal_index(each) is not None for each in parts)


def _member(owner: str, name: str) -> str:
    if owner in ANY_NAME or owner.count(".") >= _MAX_NAME_PARTS:
        return "?"
    return owner if "()." in owner else f"{owner}.{name}"


def _as_switch(value: Value, name: str) -> Value:
    switch = value.switch or (0 if value.facts or value.all(Sort.MESSAGE) else switches.of_name(name))
    return value if switch == value.switch else replace(value, switch=switch)
