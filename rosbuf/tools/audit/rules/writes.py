"""Data that crosses between host and device, or is written into an existing array."""

import ast
from collections.abc import Callable

from rosbuf.tools.audit.findings import Kind
from rosbuf.tools.audit.rules.call import Call
from rosbuf.tools.audit.values import (
    CONTENT,
    Facts,
    Place,
    Sort,
    Value,
    at,
    facts_in,
    moved,
    off_device,
    subscriptions_in,
)
from rosbuf.tools.audit.world import World

INCOMING_KINDS = (Kind.MISSING_OPTION, Kind.CV_BRIDGE, Kind.HOST_COPY)


def upload(world: World, node: ast.AST, label: str, facts: Facts) -> Facts:
    """Weights and constants are uploaded too; only a message's data makes a finding."""
    on_host = off_device(facts)
    if not subscriptions_in(on_host):
        return moved(facts, Place.DEVICE)
    step = world.record(Kind.UPLOAD, node, f"{label} uploads received data to the GPU", on_host)
    world.ledger.at_boundary.add(step)
    world.ledger.reach_boundary(on_host, *INCOMING_KINDS)
    return moved(facts, Place.DEVICE)


def download(world: World, node: ast.AST, label: str, facts: Facts) -> Facts:
    message = f"{label} downloads from the GPU"
    step = world.record(Kind.DOWNLOAD, node, message, facts, matters=world.is_per_message(facts))
    return moved(facts, Place.HOST, step)


def check_not_received(world: World, node: ast.AST, target: Value) -> None:
    if target.received:
        message = "this writes into received data, which other subscribers may share"
        world.record(Kind.RECEIVED_WRITE, node, message, target.facts)


def crossing(world: World, node: ast.AST, label: str, target: Value, source: Value) -> Facts:
    """The source's data once it is in the target, wherever that is."""
    facts, places = facts_in(source), {place for place, _ in target.facts}
    if Place.DEVICE in places:
        return upload(world, node, label, facts)
    if places == {Place.HOST} and at(facts, Place.DEVICE):
        return download(world, node, label, facts)
    return facts


def write(
    world: World,
    node: ast.AST,
    target: Value,
    expression: ast.expr | None,
    facts: Facts,
    fill: Callable[[ast.expr, Facts], None],
) -> None:
    check_not_received(world, node, target)
    if any(view.detail.is_output for view in target.all(Sort.VIEW)):
        world.ledger.reach_boundary(facts)
    for array in target.all(Sort.ARRAY):
        world.store(array, CONTENT, Value(facts=facts))
    if expression is not None and facts and not target.all(Sort.ARRAY, Sort.VIEW):
        fill(expression, facts)


def write_by_call(call: Call, target: Value, expression: ast.expr | None, facts: Facts) -> None:
    write(call.world, call.node, target, expression, facts, call.fill)


def copy_into(call: Call, target: Value, expression: ast.expr | None, source: Value) -> None:
    write_by_call(call, target, expression, crossing(call.world, call.node, call.label, target, source))
