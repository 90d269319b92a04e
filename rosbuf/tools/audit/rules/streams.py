"""CUDA streams: which one is current, host waits, and work that misses its handle's stream."""

import ast
import re
from typing import NamedTuple

from rosbuf.tools.audit.findings import Kind
from rosbuf.tools.audit.rules.call import Call
from rosbuf.tools.audit.values import (
    UNKNOWN,
    Fact,
    Place,
    Sort,
    Thing,
    Value,
    at,
    constant,
    join,
    pointing_at,
    things_in,
    tuple_of,
)
from rosbuf.tools.audit.world import StreamScope, World, quote

_CREATES = re.compile(r"(cuda_)?Stream|create_stream")
_CREATES_WITH_STATUS = re.compile(r"cu(da)?StreamCreate\w*")
_WAITS = re.compile(r"(\w*S|s)ynchronize|waitForCompletion|execute_v2")
_JOINS = re.compile(r"wait_stream|wait_event|wait_for_event|waitEvent|cu(da)?StreamWaitEvent")
_LAUNCHES = re.compile(r"execute_async\w*|enqueue\w*")
_ROSBUF = "rosbuf"
_EXEMPT = "exempt"  # the slot that marks a stream which the code orders or selects by hand
_ENTERED = "entered"


class ViewDetail(NamedTuple):
    handle: Thing
    is_output: bool


def rule(call: Call) -> Value | None:
    world, name = call.world, call.name
    if _CREATES.fullmatch(name):
        maker = _ROSBUF if call.is_from(_ROSBUF) else None
        return pointing_at(world.thing(Sort.STREAM, call.node, maker))
    if _CREATES_WITH_STATUS.fullmatch(name):
        return tuple_of([UNKNOWN, pointing_at(world.thing(Sort.STREAM, call.node))])
    if name in ("ExternalStream", "from_external", "wrapStream") or "torch.cuda.stream" in call.names:
        # Not the stream itself, whose `with` may order the work; this one's does not.
        return streams_of(world, call.argument(0, "stream")) | constant(_ENTERED)
    if name in ("current_stream", "get_current_stream"):
        scopes = world.context.scopes
        current = scopes[-1].streams if scopes else frozenset({world.default_stream})
        return pointing_at(*current) if current else UNKNOWN
    if name == "default_stream":
        return pointing_at(world.default_stream)
    if name == "cudaPtr" and call.receiver.all(Sort.STREAM):
        return call.receiver
    if name in ("set_stream", "use") or _JOINS.fullmatch(name):
        make_ambient(world, call.receiver if call.receiver.all(Sort.STREAM) else call.argument(0))
        return UNKNOWN
    if name == "enter_context":
        entered = call.argument(0)
        make_ambient(world, entered | join(handle["stream"] for handle in entered.all(Sort.HANDLE)))
        return entered
    is_blocking_engine = name == "execute" and "bindings" in call.keywords
    if (
        _WAITS.fullmatch(name)
        or is_blocking_engine
        or (name == "wait" and at(call.receiver.facts, Place.FIELD))
    ):
        wait(call)
        return UNKNOWN
    _check_call(call)
    return None


def wait(call: Call) -> None:
    message = f"{call.label} makes the host wait for the GPU"
    call.world.record(
        Kind.HOST_SYNC, call.node, message, call.facts, matters=call.world.is_per_message(call.facts)
    )


def check_condition(world: World, node: ast.expr, value: Value) -> None:
    """Branching on a number that the GPU computes, as `if x.max() > 1` does, waits for it."""
    if isinstance(node, ast.Compare | ast.Call) and value.facts == {Fact(Place.DEVICE, None)}:
        message = f"testing {quote(node)} makes the host wait for the GPU"
        world.record(Kind.HOST_SYNC, node, message, matters=world.is_per_message())


def streams_of(world: World, value: Value) -> Value:
    is_default = 0 in value.constants or any(
        name.endswith(("Stream.null", "Stream_Null()")) for name in value.names
    )
    return pointing_at(*value.all(Sort.STREAM), *([world.default_stream] if is_default else []))


def make_ambient(world: World, value: Value) -> None:
    for stream in value.all(Sort.STREAM):
        world.store(stream, _EXEMPT, UNKNOWN)


def enter(world: World, manager: Value) -> None:
    """The start of a `with` block. Its caller restores the scopes."""
    if handles := manager.all(Sort.HANDLE):
        streams = join(handle["stream"] for handle in handles).things
        scope = StreamScope(streams, ordered=True, handles=frozenset(handles))
        for handle in handles:
            world.store(handle, _ENTERED, UNKNOWN)
    elif (streams := frozenset(manager.all(Sort.STREAM))) or _ENTERED in manager.constants:
        ordered = _ENTERED not in manager.constants and all(stream.detail == _ROSBUF for stream in streams)
        scope = StreamScope(streams, ordered)
    else:
        return
    world.context = world.context._replace(scopes=(*world.context.scopes, scope))


def check_work(world: World, node: ast.AST, *operands: Value) -> None:
    """Array code runs on the current stream."""
    for handle in _handles_behind(*operands):
        if not _is_ordered(world, handle, world.context.scopes):
            _report(world, node, handle)


def _check_call(call: Call) -> None:
    """A kernel, copy or engine runs on the stream that it is given."""
    world = call.world
    given = frozenset(things_in(Sort.STREAM, *call.arguments))
    launches = _LAUNCHES.fullmatch(call.name)
    if launches or "stream" in call.keywords:
        given |= streams_of(world, call.argument(None, "stream", "stream_handle")).things
    if launches and len(call.positional) == 1:
        given |= streams_of(world, call.positional[0]).things
    if not given:
        return
    handles = _handles_behind(call.receiver, *call.arguments)
    if launches:  # its addresses were bound earlier
        handles |= {handle for scope in world.context.scopes for handle in scope.handles}
    scopes = world.context.scopes
    # A stream that is current in an enclosing block has the ordering of that block.
    depth = max((index for index, scope in enumerate(scopes) if scope.streams & given), default=None)
    chain = (StreamScope(given, ordered=False),) if depth is None else scopes[: depth + 1]
    for handle in handles:
        inside = any(handle in scope.handles for scope in scopes[len(chain) :]) and depth is not None
        if not (given & handle["stream"].things) and (inside or not _is_ordered(world, handle, chain)):
            _report(world, call.node, handle)


def _handles_behind(*values: Value) -> set[Thing]:
    return {view.detail.handle for view in things_in(Sort.VIEW, *values)}


def _is_ordered(world: World, handle: Thing, scopes: tuple[StreamScope, ...]) -> bool:
    own = handle["stream"].things
    if not own or any(_EXEMPT in stream.slots for stream in own):
        return True
    for scope in reversed(scopes):
        if not scope.streams or scope.streams & own or any(_EXEMPT in each.slots for each in scope.streams):
            return True
        if not scope.ordered:
            return False
    return world.default_stream in own or _ENTERED in handle.slots


def _report(world: World, node: ast.AST, handle: Thing) -> None:
    if handle["stream"].things:
        line = getattr(handle.node, "lineno", 0)
        world.record(
            Kind.WRONG_STREAM, node, f"this work is not on the stream of the handle from line {line}"
        )
