"""Every other call: allocations, views, in-place changes, computations, and code that is not in the file."""

import re
import sys

from rosbuf.tools.audit.rules import fields, streams, transfers, writes
from rosbuf.tools.audit.rules.call import Call
from rosbuf.tools.audit.values import (
    NOTHING,
    UNKNOWN,
    Fact,
    Facts,
    Place,
    Sort,
    Value,
    at,
    data,
    element_of,
    facts_in,
    moved,
    pointing_at,
    subscriptions_in,
    things_in,
    tuple_of,
)

_HOST_PACKAGES = {"numpy", "cv2", "PIL", "scipy", "skimage", "sklearn", "matplotlib", "open3d", "imageio"}
_DEVICE_PACKAGES = {"cupy", "cupyx", "pycuda", "cuda", "tensorrt", "numba"}
_EITHER_PACKAGES = {"torch", "torchvision", "kornia", "einops", "rosbuf", *sys.stdlib_module_names}
_MAKES_A_MODEL = re.compile(r"(load|dnn\.\w+)\(\)")  # which may move data by itself
_ON_DEVICE = re.compile(r"(cupyx?|pycuda\.gpuarray|cv2\.cuda)[._]")

_ALLOCATES = re.compile(r"(empty|zeros|ones|full|rand|randn)(_like)?|ndarray")
_ALLOCATES_PINNED = re.compile(r"pagelocked_\w+|\w+_pinned|pinned_array")
_ALLOCATES_DEVICE = re.compile(r"mem_alloc|device_array|GPUArray")
_ALLOCATES_WITH_STATUS = re.compile(r"cudaMalloc\w*|cuMemAlloc\w*|cudaHostAlloc")
_VIEW_METHODS = {
    *("reshape", "view", "ravel", "squeeze", "unsqueeze", "permute", "transpose", "swapaxes", "expand"),
    *("unflatten", "narrow", "detach", "numpy", "data_ptr", "cudaPtr", "data_as", "cast", "toDlpack"),
}
_VIEW_FUNCTIONS = {
    *("frombuffer", "asarray", "asanyarray", "from_numpy", "as_tensor", "from_dlpack", "to_dlpack"),
    *("memoryview", "reshape", "squeeze", "expand_dims", "transpose", "moveaxis", "ravel", "as_array"),
    *("c_void_p", "cast", "uintp", "intp"),
}
_SIZES = {"size", "numel", "dim", "element_size", "stride", "type", "channels", "empty"}
_REDUCTIONS = {"min", "max", "sum", "mean", "median", "std", "any", "all", "count_nonzero"}
_IN_PLACE = {"fill", "sort", "put", "itemset", "setTo", "frombytes", "extend"}
_FLAG_SETTERS = {"requires_grad_", "share_memory_", "unsqueeze_", "squeeze_", "detach_"}
_DRAWS = {
    *("rectangle", "circle", "line", "arrowedLine", "ellipse", "putText", "polylines", "fillPoly"),
    *("fillConvexPoly", "drawContours", "drawMarker", "drawFrameAxes", "drawDetectedMarkers"),
}
_BINDS_ADDRESSES = re.compile(r"set_tensor_address|execute_async\w*|enqueue\w*")


def rule(call: Call) -> Value:
    if "torch.device" in call.names:
        return call.argument(0, "type", "device")
    if call.name in ("copy", "deepcopy") and call.is_from("copy"):
        original = call.argument(0)
        return original if original.all(Sort.MESSAGE) or not original.facts else data(original.facts)
    if call.name == "get_backend_type":
        return fields.BACKEND_NAME
    if _BINDS_ADDRESSES.fullmatch(call.name) or (call.receiver.facts and _asks_for_a_size(call)):
        return UNKNOWN
    return _allocation(call) or _view(call) or _in_place(call) or _computation(call)


def _asks_for_a_size(call: Call) -> bool:
    return call.name in _SIZES and not (call.name == "type" and call.arguments)  # PyTorch's converts


def _package_place(call: Call) -> Place | None:
    if any(_ON_DEVICE.match(name) for name in call.names):
        return Place.DEVICE
    return Place.HOST if _packages(call) & _HOST_PACKAGES else None


def _packages(call: Call) -> set[str]:
    return {name.partition(".")[0] for name in call.names if not _MAKES_A_MODEL.search(name)}


def _allocation(call: Call) -> Value | None:
    name = call.name
    place: Place | None
    if _ALLOCATES_PINNED.fullmatch(name):
        place = Place.HOST
    elif _ALLOCATES_DEVICE.fullmatch(name) or _ALLOCATES_WITH_STATUS.fullmatch(name):
        place = Place.HOST if "Host" in name else Place.DEVICE
    elif not _ALLOCATES.fullmatch(name) or (name == "ndarray" and call.expression(2, "buffer")):
        return None
    elif call.is_from("torch"):
        like = Place.DEVICE if at(call.facts, Place.DEVICE) else Place.HOST
        place = (
            transfers.requested_place(call.argument(None, "device"), call.expression(None, "device")) or like
        )
    elif (place := _package_place(call)) is None:
        return None
    array = data({Fact(place, None)}) | pointing_at(call.world.thing(Sort.ARRAY, call.node))
    return tuple_of([UNKNOWN, array]) if _ALLOCATES_WITH_STATUS.fullmatch(name) else array


def _view(call: Call) -> Value | None:
    if call.name in _VIEW_METHODS and call.receiver.facts:
        source = call.receiver
    elif call.name == "pin_memory" and not subscriptions_in(call.facts):
        return call.receiver
    elif call.name == "ndarray" or (call.name in _VIEW_FUNCTIONS and _is_known(call)):
        source = call.argument(2, "buffer") if call.name == "ndarray" else call.argument(0, "buffer")
    else:
        return None
    dtype = call.argument(None, "dtype")
    keeps_bytes = at(source.facts, Place.FIELD) and "numpy.uint8" in dtype.names
    if not source.facts or not (dtype is NOTHING or keeps_bytes or call.name in ("frombuffer", "ndarray")):
        return None
    return fields.as_host_view(call.world, call.node, source)


def _in_place(call: Call) -> Value | None:
    name, receiver = call.name, call.receiver
    if name == "copyto":
        source = fields.as_host_view(call.world, call.node, call.argument(1, "src"))
        writes.copy_into(call, call.argument(0, "dst"), call.expression(0, "dst"), source)
        return UNKNOWN
    if name in _DRAWS and call.is_from("cv2"):
        writes.check_not_received(call.world, call.node, call.argument(0, "img", "image"))
        return call.argument(0, "img", "image")
    if True in call.argument(None, "inplace").constants:
        writes.check_not_received(call.world, call.node, call.argument(0, "input"))
    if receiver.facts and (name in _IN_PLACE or re.fullmatch(r"[a-z]\w*[^_]_", name)):
        if name not in _FLAG_SETTERS:
            streams.check_work(call.world, call.node, receiver, *call.arguments)
            writes.write_by_call(call, receiver, call.receiver_expression, facts_in(*call.arguments))
        return receiver
    return None


def _is_known(call: Call) -> bool:
    return bool(_packages(call) & (_HOST_PACKAGES | _DEVICE_PACKAGES | _EITHER_PACKAGES))


def _computation(call: Call) -> Value:
    world = call.world
    target = call.argument(None, "out", "dst")
    others = (value for name, value in call.keywords.items() if name not in ("out", "dst"))
    inputs = [call.receiver, *call.positional, *others]
    facts, messages = facts_in(*inputs), fields.received_in(*inputs[1:])
    if not (facts or messages or target.facts):
        is_computation = call.name[:1].islower() and not call.name.startswith(("create", "get"))
        makes_device_array = is_computation and call.is_from("cupy", "cupyx", "cv2.cuda")
        return call.opaque_result() | (data({Fact(Place.DEVICE, None)}) if makes_device_array else NOTHING)
    if call.name == "get" and call.positional:
        return element_of(call.receiver)
    if any(each.functions for each in call.arguments) and fields.is_from_a_message(*call.arguments):
        world.cannot_follow(
            call.node, f"{call.label} may pass received data to the function that it is given"
        )

    if _is_known(call) or (call.receiver.facts and not subscriptions_in(facts_in(*inputs[1:]) | messages)):
        fields.read_on_host(world, call.node, facts)
        facts = _computed(call, facts)
    elif subscriptions_in(call.receiver.facts):
        facts = _computed(call, facts)
    else:
        facts = _outside_the_file(call, facts, messages)
        if not world.context.scopes:
            inputs = []  # it may select the handle's stream itself
    if not things_in(Sort.STREAM, *call.arguments):
        streams.check_work(world, call.node, *inputs, target)
    if target is not NOTHING:
        writes.write_by_call(call, target, call.expression(None, "out", "dst"), facts)
    return data(facts)


def _computed(call: Call, facts: Facts) -> Facts:
    if not facts:
        return facts
    if call.name in _REDUCTIONS and len(call.arguments) == (0 if call.receiver.facts else 1):
        return frozenset(Fact(place, None) for place, _ in facts)  # one number, no longer the payload
    place = _package_place(call) or (Place.DEVICE if at(facts, Place.DEVICE) else None)
    if place:
        return moved(facts, place)
    return frozenset(Fact(Place.HOST if place is Place.FIELD else place, step) for place, step in facts)


def _outside_the_file(call: Call, facts: Facts, messages: Facts) -> Facts:
    if subscriptions_in(facts | messages):
        call.world.cannot_follow(
            call.node, f"received data goes into {call.label}, which is not in this file"
        )
    if at(facts, Place.DEVICE):
        return moved(facts, Place.DEVICE)
    # It may well be a model that uploads its input, so the copies that feed it cannot pass as harmless.
    if subscriptions_in(facts):
        call.world.ledger.reach_boundary(facts, *writes.INCOMING_KINDS)
    return moved(facts | messages, Place.UNKNOWN)
