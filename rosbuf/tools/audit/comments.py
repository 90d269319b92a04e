"""The comment that accepts a finding: `# rosbuf: accept[kind, kind] reason`, kinds and reason optional."""

import ast
import io
import re
import tokenize
from dataclasses import dataclass

from rosbuf.tools.audit.findings import Kind

_ACCEPT = re.compile(r"#\s*rosbuf:\s*accept\b\s*(?:\[(?P<kinds>[^\]]*)\]?)?[\s:,-]*(?P<reason>.*)")


@dataclass
class Acceptance:
    line: int
    applies_to: int  # its own line, or the next line of code if it stands alone
    kinds: list[str]
    reason: str
    used: bool = False

    def covers(self, kind: Kind, statement: ast.stmt) -> bool:
        body = getattr(statement, "body", None)
        last = max(statement.lineno, body[0].lineno - 1) if body else statement.end_lineno or statement.lineno
        return statement.lineno <= self.applies_to <= last and (not self.kinds or kind.value in self.kinds)

    def why_unused(self) -> str:
        known = [kind.value for kind in Kind]
        if unknown := [kind for kind in self.kinds if kind not in known]:
            return f"this comment names the kind `{unknown[0]}`; the kinds are {', '.join(known)}"
        return "this comment accepts nothing; move it to the statement that it is for, or remove it"


def acceptances(text: str) -> list[Acceptance]:
    if not _ACCEPT.search(text):
        return []
    found: list[Acceptance] = []
    awaiting_code: list[Acceptance] = []
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        line, column = token.start
        if token.type == tokenize.COMMENT and (match := _ACCEPT.search(token.string)):
            kinds = (match["kinds"] or "").replace(",", " ").split()
            found.append(Acceptance(line, line, kinds, match["reason"].strip()))
            if not token.line[:column].strip():
                awaiting_code.append(found[-1])
        elif token.type != tokenize.COMMENT and token.string.strip():
            while awaiting_code:
                awaiting_code.pop().applies_to = line
    return found
