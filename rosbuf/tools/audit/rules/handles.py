"""rosbuf's Buffers and handles, also under upstream's `CudaBuffer` names."""

from dataclasses import replace

from rosbuf.tools.audit.findings import Kind
from rosbuf.tools.audit.rules import streams, writes
from rosbuf.tools.audit.rules.call import Call
from rosbuf.tools.audit.values import (
    CONTENT,
    NOTHING,
    UNKNOWN,
    Place,
    Sort,
    Value,
    at,
    data,
    facts_in,
    join,
    moved,
    pointing_at,
    subscriptions_in,
)

_VIEWS = {"array", "tensor", "image", "get_ptr"}


def rule(call: Call) -> Value | None:
    if call.name in ("from_input_buffer", "from_output_buffer"):
        return _open(call, writes_it=call.name == "from_output_buffer")
    if call.name == "allocate_buffer":
        return UNKNOWN
    if call.name in ("buffer_from", "image_from"):
        call.world.ledger.reach_boundary(call.facts)
        return UNKNOWN
    if call.name == "to_buffer" and (target := view_of(call.argument(2, "handle"))) is not NOTHING:
        writes.copy_into(call, target, None, call.argument(0, "source"))
        return UNKNOWN
    if call.name == "from_dlpack" and (view := view_of(call.argument(0))) is not NOTHING:
        return view
    if handles := call.receiver.all(Sort.HANDLE):
        if call.name in _VIEWS:
            view = view_of(call.receiver)
            return data(view.facts) if True in call.argument(None, "copy").constants else view
        if call.name == "__enter__":
            streams.make_ambient(call.world, join(handle["stream"] for handle in handles))
            return call.receiver
        return UNKNOWN
    return None


def view_of(value: Value) -> Value:
    return join(handle[CONTENT] for handle in value.all(Sort.HANDLE))


def _open(call: Call, *, writes_it: bool) -> Value:
    world, buffer, stream = call.world, call.argument(0, "buffer"), call.argument(1, "stream")
    facts = facts_in(buffer)
    on_host = stream.is_none and not any("CudaBuffer" in name for name in call.names)
    if writes_it:
        writes.check_not_received(world, call.node, buffer)
        facts = frozenset()
    else:
        world.ledger.reach_boundary(at(facts, Place.FIELD))
        if on_host:
            message = "a handle without a stream waits for the write, and downloads data that is on the GPU"
            world.record(Kind.DOWNLOAD, call.node, message, facts, matters=bool(subscriptions_in(facts)))
        else:
            facts = writes.upload(world, call.node, call.label, facts - at(facts, Place.FIELD)) | facts

    handle = world.thing(Sort.HANDLE, call.node)
    view = world.thing(Sort.VIEW, call.node, streams.ViewDetail(handle, writes_it))
    world.store(handle, "stream", NOTHING if on_host else streams.streams_of(world, stream))
    content = data(moved(facts, Place.HOST if on_host else Place.DEVICE)) | pointing_at(view)
    world.store(handle, CONTENT, replace(content, received=buffer.received and not writes_it))
    return pointing_at(handle)
