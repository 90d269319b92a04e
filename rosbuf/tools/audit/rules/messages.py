"""Subscriptions, publishers, message_filters and cv_bridge."""

from dataclasses import replace

from rosbuf.tools.audit.findings import Kind
from rosbuf.tools.audit.rules import fields, switches
from rosbuf.tools.audit.rules.call import Call
from rosbuf.tools.audit.values import (
    CONTENT,
    NOTHING,
    UNKNOWN,
    Place,
    Sort,
    Value,
    data,
    element_of,
    facts_in,
    join,
    moved,
    named,
    pointing_at,
    tuple_of,
)

_FILTER_MODULES = ("message_filters", "rosbuf.message_filters")
_OPTION = "acceptable_buffer_backends"
_MAX_SYNCHRONISED = 9
_FROM_MESSAGE = {"imgmsg_to_cv2", "compressed_imgmsg_to_cv2"}
_TO_MESSAGE = {"cv2_to_imgmsg", "cv2_to_compressed_imgmsg"}
_READERS = {"read_points", "read_points_list", "read_points_numpy", "numpify"}
_WRITERS = {"create_cloud", "create_cloud_xyz32", "msgify"}


def rule(call: Call) -> Value | None:
    if call.name == "create_subscription":
        _register(call, call.argument(2, "callback"), [_subscribe(call, call.argument(0, "msg_type"))])
        return UNKNOWN
    if call.name == "wait_for_message":
        return tuple_of([UNKNOWN, _subscribe(call, call.argument(0, "msg_type"))])
    if call.name in ("create_publisher", "create_lifecycle_publisher"):
        types = fields.message_types(call.argument(0, "msg_type"))
        return pointing_at(*(call.world.thing(Sort.PUBLISHER, call.node, each) for each in types))
    if call.name == "publish" and call.is_method:
        return _publish(call)
    if call.name in ("get_subscription_count", "count_subscribers"):
        return replace(UNKNOWN, switch=1)
    if call.name in ("declare_parameter", "get_parameter"):
        return replace(
            UNKNOWN, switch=max(map(switches.of_name, call.argument(0, "name").strings), default=0)
        )
    if call.name == "get_parameter_value":
        return call.receiver
    if "rosbuf.msg.load" in call.names:
        names = (name.replace("/", ".") for name in call.argument(0, "name").strings)
        return named(*names) | UNKNOWN
    if fields.type_names(Value(names=call.names)):
        return _construct(call)
    return _filter(call) or _convert(call)


def _subscribe(call: Call, message_type: Value) -> Value:
    """The message that the subscription delivers."""
    world = call.world
    types = [each for each in fields.message_types(message_type) if fields.has_buffers(each)]
    if not types:
        return UNKNOWN
    world.ledger.subscriptions.add(call.node)
    if types == [None]:
        assumed = f"only fields named `{fields.ASSUMED_FIELD}` are taken for uint8[]"
        world.cannot_follow(call.node, f"the message type's definition was not found, so {assumed}")

    option = call.keywords.get(_OPTION) or element_of(call.keywords.get("**", NOTHING), _OPTION)
    given = _OPTION in call.keywords or "**" in call.keywords
    words = {
        word.strip() for each in (option, *option.items) for text in each.strings for word in text.split(",")
    }
    if words - {"", "cpu"}:
        world.ledger.sharing.add(call.node)
    elif given and not words and not option.is_none:
        world.cannot_follow(call.node, f"the value of `{_OPTION}` is not known here")
    else:
        message = "the subscription takes CPU data only, so every message is copied to it"
        world.record(Kind.MISSING_OPTION, call.node, message, matters=False)
    return pointing_at(*(fields.new_message(world, call.node, each, received=True) for each in types))


def _register(call: Call, callback: Value, arguments: list[Value]) -> None:
    if callback.functions or callback.all(Sort.PARTIAL, Sort.INSTANCE):
        call.world.call_back(callback, *arguments)
    elif fields.received_in(*arguments):
        call.world.cannot_follow(call.node, "the callback is not defined in this file")


def _filter(call: Call) -> Value | None:
    """A filter's content is the tuple of messages that it delivers."""
    if call.name == "registerCallback":
        delivered = join(each[CONTENT] for each in call.receiver.all(Sort.FILTER))
        if not delivered.items:
            call.world.cannot_follow(call.node, "the filter's subscriptions are not in this file")
        _register(call, call.argument(0, "callback", "cb"), [*delivered.items, *call.positional[1:]])
        return UNKNOWN
    if not call.is_from(*_FILTER_MODULES):
        return None
    if call.name == "Subscriber":
        messages = [_subscribe(call, call.argument(1, "msg_type"))]
    else:
        inputs = call.argument(0, "fs", "f", "inputs")
        listed, every = list(inputs.items), element_of(inputs)
        if join(listed).things != every.things:  # built up piece by piece, so in any order
            listed = [every] * _MAX_SYNCHRONISED
        messages = [element_of(join(each[CONTENT] for each in item.all(Sort.FILTER))) for item in listed]
    made = call.world.thing(Sort.FILTER, call.node)
    call.world.store(made, CONTENT, tuple_of(messages))
    return pointing_at(made)


def _construct(call: Call) -> Value:
    types = filter(fields.has_buffers, fields.message_types(Value(names=call.names)))
    messages = [fields.new_message(call.world, call.node, each, received=False) for each in types]
    for message in messages:
        for name, value in call.keywords.items():
            fields.write_field(call.world, message, name, value, call.node)
    # Even a message without buffers is a Thing, so that what is put into it is not taken for a payload.
    return pointing_at(*messages) if messages else pointing_at(call.world.thing(Sort.INSTANCE, call.node))


def _publish(call: Call) -> Value:
    ledger, message = call.world.ledger, call.argument(0, "msg", "message")
    ledger.has_main_output |= not call.world.context.optional
    publishers = call.receiver.all(Sort.PUBLISHER)
    if not publishers or any(fields.has_buffers(each.detail) for each in publishers):
        ledger.reach_boundary(fields.received_in(message))
    if any(each.detail is not None and fields.has_buffers(each.detail) for each in publishers):
        ledger.reach_boundary(facts_in(message))  # a message that code in another file filled
    return UNKNOWN


def _convert(call: Call) -> Value | None:
    world = call.world
    if call.name in _FROM_MESSAGE | _READERS:
        source = call.argument(0, "img_msg", "cmprs_img_msg", "cloud", "msg")
        facts = fields.received_in(source) | facts_in(source)
        fields.read_on_host(world, call.node, facts)
        kind = Kind.CV_BRIDGE if call.name in _FROM_MESSAGE else Kind.HOST_COPY
        step = world.record(kind, call.node, f"`{call.name}` takes the message's data as a host array", facts)
        encoding = call.argument(1, "desired_encoding")
        is_view = call.name == "imgmsg_to_cv2" and (
            encoding is NOTHING or encoding.strings == ["passthrough"]
        )
        return replace(data(moved(facts, Place.HOST, step)), received=is_view and bool(facts))
    if call.name in _TO_MESSAGE | _WRITERS:
        facts = facts_in(*call.arguments)
        kind = Kind.CV_BRIDGE if call.name in _TO_MESSAGE else Kind.HOST_COPY
        step = world.record(kind, call.node, f"`{call.name}` copies a host array into a message", facts)
        world.ledger.reach_boundary(moved(facts, Place.HOST, step))
        return pointing_at(fields.new_message(world, call.node, None, received=False))
    return None
