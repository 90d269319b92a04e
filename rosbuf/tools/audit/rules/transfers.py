"""Uploads, downloads and host copies, as PyTorch, CuPy, PyCUDA, cuda-python, Numba and OpenCV spell them."""

import ast
import re

from rosbuf.tools.audit.findings import Kind
from rosbuf.tools.audit.rules import fields, streams, writes
from rosbuf.tools.audit.rules.call import Call
from rosbuf.tools.audit.values import (
    NOTHING,
    UNKNOWN,
    Facts,
    Place,
    Sort,
    Value,
    at,
    data,
    facts_in,
    moved,
    off_device,
    pointing_at,
    subscriptions_in,
)
from rosbuf.tools.audit.world import spelling

_MEMCPY = re.compile(r"(cu|cuda)?memcpy(?!\w*peer)\w*", re.IGNORECASE)
_TO_DEVICE = re.compile(r"htod|HostToDevice", re.IGNORECASE)
_TO_HOST = re.compile(r"dtoh|DeviceToHost", re.IGNORECASE)
_DEVICE_WORD = re.compile(r"dev|cuda|gpu", re.IGNORECASE)
_CUDA_TENSOR_TYPE = re.compile(r"torch\.cuda\.\w+Tensor")
_UPLOADERS = {"to_gpu", "to_gpu_async", "cudaFromNumpy", "cuda_GpuMat", "GpuMat"}
_CUPY_CONVERTERS = {"array", "asarray", "asanyarray", "ascontiguousarray", "frombuffer"}
_UPLOAD_METHODS = {"set", "set_async", "copy_from_host", "copy_from_host_async", "copy_to_device"}
_DOWNLOAD_METHODS = {"get", "get_async", "copy_to_host", "copy_to_host_async"}
_SERIALISERS = {"tobytes", "tostring", "tolist"}
_BUFFER_COPIES = {"to_bytes", "to_numpy", "to_array"}


def rule(call: Call) -> Value | None:
    if _MEMCPY.fullmatch(call.name):
        return _memcpy(call)
    return _upload(call) or _download(call) or _host_copy(call) or _scalar(call)


def requested_place(value: Value, expression: ast.expr | None) -> Place | None:
    """Where a PyTorch `device` argument points. One that may be either counts as the GPU."""
    if expression is None:
        return None
    if any(text.startswith("cuda") for text in value.strings) or 0 in value.constants:
        return Place.DEVICE
    if value.strings == ["cpu"] and not value.names:
        return Place.HOST
    last_word = spelling(expression).rpartition(".")[2]
    return Place.DEVICE if "cpu" in value.strings or _DEVICE_WORD.search(last_word) else None


def _to_device(call: Call, source: Value) -> Value:
    """Asking for the GPU leaves alone what is already there."""
    facts = facts_in(source)
    if not facts:
        makes_an_array = not call.is_method or call.is_from("cupy")  # `model.cuda()` stays a model
        return data(moved(facts, Place.DEVICE)) if makes_an_array else source | UNKNOWN
    if not off_device(facts):
        return source
    fields.read_on_host(call.world, call.node, facts)
    return data(writes.upload(call.world, call.node, call.label, facts))


def _to_host(call: Call, source: Value) -> Value:
    facts = facts_in(source)
    if facts and at(facts, Place.HOST) == facts and subscriptions_in(facts):
        return source
    return data(writes.download(call.world, call.node, call.label, facts))


def _explicit_upload(call: Call, target: Value, expression: ast.expr | None, source: Value) -> Value:
    facts = facts_in(source)
    fields.read_on_host(call.world, call.node, facts)
    if call.world.is_per_message() and not subscriptions_in(facts):
        call.world.cannot_follow(call.node, f"{call.label} uploads data that was not traced to a message")
    writes.write_by_call(call, target, expression, writes.upload(call.world, call.node, call.label, facts))
    return UNKNOWN


def _memcpy(call: Call) -> Value:
    target, expression = call.argument(0, "dest", "dst"), call.expression(0, "dest", "dst")
    source = call.argument(2 if "2D" in call.name else 1, "src")
    direction = " ".join([call.name, *(name for each in call.arguments[2:] for name in each.names)])
    if _TO_DEVICE.search(direction):
        return _explicit_upload(call, target, expression, source)
    if _TO_HOST.search(direction):
        facts = writes.download(call.world, call.node, call.label, facts_in(source))
        writes.write_by_call(call, target, expression, facts)
    else:
        writes.copy_into(call, target, expression, source)
    return UNKNOWN


def _upload(call: Call) -> Value | None:
    name, receiver, first = call.name, call.receiver, call.argument(0, "data", "obj", "a", "arr", "ary")
    if name in _UPLOADERS or (name == "to_device" and call.is_from("numba")):
        return _to_device(call, first) | pointing_at(call.world.thing(Sort.ARRAY, call.node))
    if any(map(_CUDA_TENSOR_TYPE.fullmatch, call.names)):
        return _to_device(call, first)
    if name in _CUPY_CONVERTERS and call.is_from("cupy"):
        result = _to_device(call, first)
        return data(result.facts) if name == "array" else result
    if name in ("tensor", "as_tensor", "asarray") and call.is_from("torch"):
        place = requested_place(call.argument(None, "device"), call.expression(None, "device"))
        return _to_device(call, first) if place is Place.DEVICE else None
    if not call.is_method or receiver.all(Sort.INSTANCE):
        return None
    is_like_device_tensor = name in ("to", "type_as") and at(first.facts, Place.DEVICE)
    is_cuda_type = name == "type" and any(map(_CUDA_TENSOR_TYPE.fullmatch, first.names))
    if name == "cuda" or is_like_device_tensor or is_cuda_type:
        return _to_device(call, receiver)
    if name == "to":
        place = requested_place(call.argument(0, "device"), call.expression(0, "device"))
        if place is Place.HOST:
            return _to_host(call, receiver)
        return _to_device(call, receiver) if place else None
    on_device = at(receiver.facts, Place.DEVICE)
    if (name == "upload" and (on_device or facts_in(first))) or (name in _UPLOAD_METHODS and on_device):
        return _explicit_upload(call, receiver, call.receiver_expression, first)
    if name == "new_tensor" and on_device:
        return _to_device(call, first)
    if name == "copy_":
        writes.copy_into(call, receiver, call.receiver_expression, first)
        return receiver
    return None


def _download(call: Call) -> Value | None:
    name, receiver = call.name, call.receiver
    if name == "cudaToNumpy" or (name == "asnumpy" and call.is_from("cupy")):
        return _to_host(call, call.argument(0, "a"))
    if not call.is_method:
        return None
    if name == "cpu" and not call.positional:
        return _to_host(call, receiver)
    on_device = at(facts_in(receiver), Place.DEVICE)
    # A mapping's `get` has a key; an array's has at most a stream or a target.
    has_key = name == "get" and bool(call.positional) and not call.positional[0].all(Sort.STREAM, Sort.ARRAY)
    is_gpu_mat = name == "download" and bool(receiver.facts or not call.arguments)
    if is_gpu_mat or (on_device and not has_key and name in _DOWNLOAD_METHODS | _SERIALISERS | {"numpy"}):
        facts = writes.download(call.world, call.node, call.label, facts_in(receiver))
        for target in call.arguments:
            writes.write_by_call(call, target, None, facts)
        return data(facts)
    return None


def _host_copy(call: Call) -> Value | None:
    facts: Facts
    if call.is_method and call.name in _SERIALISERS:
        facts = facts_in(call.receiver)
    elif call.is_method and call.name in _BUFFER_COPIES and at(call.receiver.facts, Place.FIELD):
        facts = call.receiver.facts
    elif call.is_builtin("bytes", "bytearray", "list", "tuple") or "array.array" in call.names:
        facts = facts_in(call.positional[-1] if call.positional else NOTHING)
        if not facts:
            return UNKNOWN
    elif call.name in ("array", "copy", "fromstring", "fromiter") and call.is_from("numpy"):
        facts = at(call.argument(0, "object").facts, Place.FIELD)
        if not facts:
            return None
    else:
        return None
    if call.name not in _BUFFER_COPIES:
        fields.read_on_host(call.world, call.node, facts)
    matters = bool(at(facts, Place.FIELD))
    step = call.world.record(
        Kind.HOST_COPY, call.node, f"{call.label} copies on the host", facts, matters=matters
    )
    return data(moved(facts, Place.HOST, step))


def _scalar(call: Call) -> Value | None:
    if call.is_builtin("int", "float", "bool"):
        source = call.argument(0)
        if call.name == "int" and (source.things or "ptr" in spelling(call.node).lower()):
            return source  # an address
    elif call.is_method and call.name == "item":
        source = call.receiver
    else:
        return None
    if at(source.facts, Place.DEVICE):
        streams.wait(call)
    return Value(names=UNKNOWN.names, switch=source.switch)
