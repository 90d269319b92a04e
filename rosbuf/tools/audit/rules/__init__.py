"""What calls that leave the file do. Each rule gives the call's result, or None if it is not its own."""

from rosbuf.tools.audit.rules import arrays, builtin, handles, messages, streams, transfers
from rosbuf.tools.audit.rules.call import Call
from rosbuf.tools.audit.values import Value

_RULES = (builtin.rule, messages.rule, handles.rule, streams.rule, transfers.rule)


def apply(call: Call) -> Value:
    for rule in _RULES:
        if (result := rule(call)) is not None:
            return result
    return arrays.rule(call)
