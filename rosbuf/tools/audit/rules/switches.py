"""Recognises the conditions that turn optional work on: debug flags, subscriber counts, CPU fallbacks."""

import ast
import re

from rosbuf.tools.audit.rules.fields import BACKEND_NAME
from rosbuf.tools.audit.values import Value

_WORDS = (
    r"debug|verbose|vis|viz|visuali[sz]\w+|show|display|preview|save|record|dump|publish|pub(?=_)|enabled?"
)
_SWITCH = re.compile(rf"(?:^|[_.])(?:{_WORDS})(?:$|_)", re.IGNORECASE)
_NEGATED = re.compile(r"(?:^|_)(?:no|not|skip|disabled?)_", re.IGNORECASE)


def of_name(name: str) -> int:
    if not _SWITCH.search(name):
        return 0
    return -1 if _NEGATED.search(name) else 1


def of_comparison(left: Value, operator: ast.cmpop, right: Value) -> int:
    equal = isinstance(operator, ast.Eq | ast.Is | ast.In)
    if BACKEND_NAME.names <= left.names:
        backends = {text for each in (right, *right.items) for text in each.strings}
        return 1 if equal == ("cpu" in backends) else -1
    if right.switch and not left.switch:  # 0 < count
        return right.switch if isinstance(operator, ast.Lt | ast.LtE | ast.NotEq) else -right.switch
    if isinstance(operator, ast.Lt | ast.LtE | ast.Gt | ast.GtE):
        return left.switch if isinstance(operator, ast.Gt | ast.GtE) else -left.switch
    is_off = any(not each for each in right.constants)
    return -left.switch if equal == is_off else left.switch


def of_combination(operator: ast.boolop, operands: list[Value]) -> int:
    decisive = 1 if isinstance(operator, ast.And) else -1
    found = {operand.switch for operand in operands}
    if decisive in found:
        return decisive
    return -decisive if found == {-decisive} else 0
