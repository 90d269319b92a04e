"""Collects what one pass over a file sees, and decides which copies are at the boundary."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

from rosbuf.tools.audit.findings import Kind, Role
from rosbuf.tools.audit.values import Facts, Step

_FIXED_ROLES = {
    Kind.WRONG_STREAM: Role.FAULT,
    Kind.RECEIVED_WRITE: Role.FAULT,
    Kind.HOST_ACCESS: Role.FAULT,
    Kind.HOST_SYNC: Role.WAIT,
}
_READ_IN_PLACE = "read the field in place: `with rosbuf.from_input_buffer(msg.data, stream) as source`, then"
_WRITE_IN_PLACE = (
    "set `out.data = rosbuf.buffer_from(array)`, or compute into `rosbuf.allocate_buffer(size)` "
    "through `rosbuf.from_output_buffer`"
)
_REMEDIES = {
    Kind.UPLOAD: f"{_READ_IN_PLACE} `source.tensor()`, `source.image(msg)` or `source.device_ptr`",
    Kind.DOWNLOAD: f"keep the result on the GPU: {_WRITE_IN_PLACE}",
    Kind.MISSING_OPTION: 'pass `acceptable_buffer_backends="any"`, once the callback reads through a handle',
    Kind.WRONG_STREAM: "take the handle on the stream that does the work, and work inside its `with`",
    Kind.RECEIVED_WRITE: "write to a copy (`copy=True` on the view) or to an output Buffer",
    Kind.HOST_ACCESS: f"{_READ_IN_PLACE} `source.image(msg)`; a stream of None gives NumPy",
    Kind.HOST_SYNC: "drop the wait unless the host needs the result: handles order the work for subscribers",
}
_OPTIONAL_REMEDY = "none needed: it runs only when switched on"
_CONSUMER_REMEDY = (
    "keep it if the CPU needs this data; copy as little as possible, and only when it is wanted"
)


@dataclass
class Entry:
    step: Step
    message: str
    statement: ast.stmt
    optional: bool  # every way here passes a switch
    matters: bool  # worth reporting even if it is not at the boundary
    incoming: bool  # it copies the received field itself
    subscriptions: set[ast.AST]


@dataclass
class Ledger:
    entries: dict[Step, Entry] = field(default_factory=dict)
    at_boundary: set[Step] = field(default_factory=set)
    subscriptions: set[ast.AST] = field(default_factory=set)
    sharing: set[ast.AST] = field(default_factory=set)  # the subscriptions that accept other backends
    gaps: dict[ast.AST, str] = field(default_factory=dict)
    has_main_output: bool = False

    def add(self, entry: Entry) -> None:
        known = self.entries.setdefault(entry.step, entry)
        known.optional &= entry.optional
        known.matters |= entry.matters
        known.incoming |= entry.incoming
        known.subscriptions |= entry.subscriptions

    def reach_boundary(self, facts: Facts, *kinds: Kind) -> None:
        """The data went to the GPU or into a message, so its copies (all, or these kinds) were for that."""
        self.at_boundary.update(step for _, step in facts if step and (not kinds or step.kind in kinds))

    def verdicts(self) -> Iterator[tuple[Entry, Role, str]]:
        """Each entry to report, with its role and remedy."""
        for step, entry in self.entries.items():
            # A node whose every output has a switch is lazy; its work is not optional.
            optional = entry.optional and self.has_main_output and step.kind is not Kind.MISSING_OPTION
            if role := _FIXED_ROLES.get(step.kind):
                if entry.matters:
                    yield entry, role, _REMEDIES[step.kind]
            elif step in self.at_boundary and not optional:
                in_place = f"{_READ_IN_PLACE} `source.image(msg)`" if entry.incoming else _WRITE_IN_PLACE
                yield entry, Role.BOUNDARY, _REMEDIES.get(step.kind, in_place)
            elif entry.matters or step in self.at_boundary:
                yield entry, Role.CPU_CONSUMER, _OPTIONAL_REMEDY if optional else _CONSUMER_REMEDY
