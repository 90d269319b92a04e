"""The result of an audit, as JSON's values and as text."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

from rosbuf.tools._output import Json
from rosbuf.tools.audit.findings import Finding, Note, Role

REPORT_VERSION = 1


_HEADINGS = {
    Role.BOUNDARY: "Boundary copies",
    Role.FAULT: "Faults",
    Role.WAIT: "Host waits",
    Role.CPU_CONSUMER: "Optional CPU consumers",
}


@dataclass
class Report:
    files: int = 0
    subscriptions: int = 0
    findings: list[Finding] = field(default_factory=list)
    not_followed: list[Note] = field(default_factory=list)
    not_audited: list[Note] = field(default_factory=list)
    skipped: list[Note] = field(default_factory=list)

    @property
    def exit_status(self) -> int:
        if any(finding.fails for finding in self.findings):
            return 1
        return 2 if self.not_audited else 0

    def as_json(self) -> Json:
        return {"version": REPORT_VERSION, "passed": not self.exit_status, **asdict(self)}

    def lines(self) -> Iterator[str]:
        sections: dict[str, list[list[str]]] = {heading: [] for heading in _HEADINGS.values()}
        sections["Accepted"] = []
        for finding in self.findings:
            sections["Accepted" if finding.accepted else _HEADINGS[finding.role]].append(_described(finding))
        notes = {"Not followed": self.not_followed, "Not audited": self.not_audited, "Skipped": self.skipped}
        for heading, listed in notes.items():
            sections[heading] = [[f"{_where(note.file, note.line)}: {note.message}"] for note in listed]

        for heading, entries in sections.items():
            if entries:
                yield f"{heading} ({len(entries)})"
                yield from (f"  {line}" for entry in entries for line in entry)
                yield ""
        verdict = ("passed", "failed", "incomplete")[self.exit_status]
        copies, faults = (len(sections[_HEADINGS[role]]) for role in (Role.BOUNDARY, Role.FAULT))
        found = f"{_count(copies, 'boundary copy', 'boundary copies')} and {_count(faults, 'fault')}"
        files, subscriptions = _count(self.files, "file"), _count(self.subscriptions, "subscription")
        yield f"{verdict}: {found} in {files}, with {subscriptions} to uint8[] data"


def _described(finding: Finding) -> list[str]:
    first = f"{_where(finding.file, finding.line)}: {finding.kind.value}: {finding.message}"
    if finding.accepted:
        return [f"{first} ({finding.reason or 'no reason given'})"]
    return [first, f"    | {finding.code}", f"    remedy: {finding.remedy}"]


def _where(file: str, line: int) -> str:
    return f"{file}:{line}" if line else file


def _count(number: int, one: str, many: str = "") -> str:
    return f"{number} {one if number == 1 else many or one + 's'}"
