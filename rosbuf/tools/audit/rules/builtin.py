"""Python's own containers, iterators and ways to call a function later."""

from dataclasses import replace

from rosbuf.tools.audit.rules.call import Call
from rosbuf.tools.audit.values import (
    CONTENT,
    NOTHING,
    UNKNOWN,
    Sort,
    Value,
    element_of,
    join,
    pointing_at,
    tuple_of,
)

_CONTAINER_MODULES = ("collections", "queue", "asyncio", "multiprocessing")
_CONTAINERS = {"deque", "defaultdict", "OrderedDict", "Queue", "LifoQueue", "SimpleQueue", "PriorityQueue"}
_ADDERS = {"append", "appendleft", "add", "put", "put_nowait"}
_GETTERS = {"get", "get_nowait", "pop", "popleft", "setdefault"}
_SCHEDULERS = {"submit", "create_task", "call_soon", "call_soon_threadsafe"}
_LOG_LEVELS = {"debug", "info", "warn", "warning", "error", "fatal", "exception"}
_ABOUT_THE_OBJECT = ("len", "print", "str", "repr", "isinstance", "hasattr", "type", "id", "range", "format")


def rule(call: Call) -> Value | None:
    if call.is_builtin(*_ABOUT_THE_OBJECT) or (call.is_method and call.name in _LOG_LEVELS):
        return UNKNOWN
    if call.is_from("typing") and call.name == "cast":
        return call.argument(1)
    if call.receiver.all(Sort.CONTAINER) and not call.receiver.facts:
        return _container_method(call)
    return _new_container(call) or _deferred_call(call)


def _new_container(call: Call) -> Value | None:
    world, first = call.world, call.argument(0)
    if call.is_builtin("enumerate"):
        return world.container(call.node, tuple_of([UNKNOWN, element_of(first)]))
    if call.is_builtin("zip"):
        return world.container(call.node, tuple_of([element_of(each) for each in call.positional]))
    if call.is_builtin("next"):
        return element_of(first)
    if call.is_builtin("list", "tuple", "set", "sorted", "reversed", "iter") and not first.facts:
        return replace(world.container(call.node, element_of(first)), items=first.items)
    if call.is_builtin("dict") or (call.name in _CONTAINERS and call.is_from(*_CONTAINER_MODULES)):
        container = world.thing(Sort.CONTAINER, call.node)
        for key, value in {CONTENT: element_of(first), **call.keywords}.items():
            world.store(container, key, value)
        if call.name == "defaultdict":
            world.store(container, CONTENT, world.container(call.node.func, NOTHING))
        return pointing_at(container)
    if call.is_from("types") and call.name == "SimpleNamespace":
        namespace = world.thing(Sort.INSTANCE, call.node)
        for key, value in call.keywords.items():
            world.store(namespace, key, value)
        return pointing_at(namespace)
    return None


def _container_method(call: Call) -> Value:
    added = NOTHING
    if call.name in _ADDERS:
        added = call.argument(0, "item")
    elif call.name in ("insert", "setdefault"):
        added = call.argument(1)
    elif call.name in ("extend", "update"):
        added = element_of(call.argument(0)) | join(call.keywords.values())
    for container in call.receiver.all(Sort.CONTAINER):
        call.world.store(container, CONTENT, added)

    if call.name in _GETTERS:
        keys = call.argument(0).strings
        return element_of(call.receiver, keys[0] if len(keys) == 1 else None) | call.argument(1)
    if call.name in ("values", "copy"):
        return call.receiver
    if call.name == "items":
        return call.world.container(call.node, tuple_of([UNKNOWN, element_of(call.receiver)]))
    return UNKNOWN


def _deferred_call(call: Call) -> Value | None:
    world = call.world
    if call.name == "partial" and call.is_from("functools"):
        partial = world.thing(Sort.PARTIAL, call.node)
        world.store(partial, CONTENT, tuple_of(call.positional))
        for key, value in call.keywords.items():
            world.store(partial, key, value)
        return pointing_at(partial)
    if call.name == "create_timer":
        world.call_back(call.argument(1, "callback"))
    elif call.name in ("Thread", "Process") and "target" in call.keywords:
        world.call_back(call.keywords["target"], *call.argument(None, "args").items)
    elif call.name in _SCHEDULERS and call.argument(0).functions:
        world.call_back(*call.positional)
    else:
        return None
    return UNKNOWN
