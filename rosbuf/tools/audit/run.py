"""Audits files and gathers the report."""

import ast
import re
from pathlib import Path

from rosbuf.tools.audit.comments import acceptances
from rosbuf.tools.audit.files import python_files
from rosbuf.tools.audit.findings import Finding, Note
from rosbuf.tools.audit.ledger import Ledger
from rosbuf.tools.audit.parsing import UnreadableError, parse
from rosbuf.tools.audit.program import Program
from rosbuf.tools.audit.report import Report
from rosbuf.tools.audit.world import TooComplexError

_HANDLES_MESSAGES = re.compile(r"rclpy|rosbuf|\.msg\b|imgmsg|message_filters|create_(subscription|publisher)")
_MAX_CODE = 160


def audit(paths: list[Path]) -> Report:
    report = Report()
    for path in python_files(paths, report):
        try:
            text, module = parse(path)
        except UnreadableError as error:
            report.not_audited.append(Note(str(path), error.line, str(error)))
            continue
        report.files += 1
        if _HANDLES_MESSAGES.search(text):
            _add(report, str(path), text, _analyse(report, str(path), module))
    if not report.files and not report.not_audited:
        report.not_audited += [Note(str(path), 0, "holds no Python files") for path in paths]
    return report


def _analyse(report: Report, file: str, module: ast.Module) -> Ledger:
    program = Program(module)
    try:
        program.run()
    except TooComplexError as error:
        report.not_audited.append(Note(file, 0, str(error)))
    except RecursionError:
        report.not_audited.append(Note(file, 0, "nests too deeply to follow to the end; simplify it"))
    return program.ledger


def _add(report: Report, file: str, text: str, ledger: Ledger) -> None:
    lines, comments = text.split("\n"), acceptances(text)
    findings = []
    for entry, role, remedy in ledger.verdicts():
        kind, node = entry.step
        line, column = _position(node)
        covering = [comment for comment in comments if comment.covers(kind, entry.statement)]
        for comment in covering:
            comment.used = True
        findings.append(
            Finding(
                file=file,
                line=line,
                column=len(lines[line - 1].encode()[:column].decode(errors="ignore")) + 1,
                kind=kind,
                role=role,
                message=entry.message,
                remedy=remedy,
                code=lines[line - 1].strip()[:_MAX_CODE],
                received_at=tuple(sorted({_position(each)[0] for each in entry.subscriptions})),
                accepted=bool(covering),
                reason=covering[0].reason if covering else "",
            )
        )
    report.findings += sorted(findings, key=lambda each: (each.line, each.column, each.kind))
    report.subscriptions += len(ledger.subscriptions)
    notes = {Note(file, _position(node)[0], why) for node, why in ledger.gaps.items()}
    notes |= {Note(file, comment.line, comment.why_unused()) for comment in comments if not comment.used}
    report.not_followed += sorted(notes)


def _position(node: ast.AST) -> tuple[int, int]:
    """Line and byte offset. A method call is where its name is, which in a chain is not where it starts."""
    if isinstance(node, ast.Call) and isinstance(method := node.func, ast.Attribute):
        return method.end_lineno or node.lineno, (method.end_col_offset or 0) - len(method.attr.encode())
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)
