"""The command and its report."""

import json
import platform
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from typing import Annotated

import typer

from rosbuf.tools.doctor import exchange, libraries, machine
from rosbuf.tools.doctor.findings import Finding

REPORT_VERSION = 1


def command(
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Say what this machine can do, prove it between two processes, and give the cure for each lack."""
    findings = examine()
    if as_json:
        print(json.dumps({"version": REPORT_VERSION, "findings": list(map(asdict, findings))}, indent=2))
    else:
        print(_as_text(findings))
    if any(each.state == "broken" for each in findings):
        raise typer.Exit(1)


def examine() -> list[Finding]:
    findings = [_system(), *machine.examine()]
    gpu_in_use = any((each.check, each.state) == ("GPU", "ok") for each in findings)
    findings += libraries.examine(gpu_in_use)
    return findings + [exchange.prove(backend) for backend in (["shm", "cuda"] if gpu_in_use else ["shm"])]


def _system() -> Finding:
    try:
        release = version("rosbuf")
    except PackageNotFoundError:
        release = "(not installed)"
    system = f"Python {platform.python_version()}, Linux {platform.release()}, {platform.machine()}"
    return Finding("system", "ok", f"rosbuf {release}, {system}")


def _as_text(findings: list[Finding]) -> str:
    lines = []
    for each in findings:
        lines.append(f"{each.state:8} {each.check}: {each.detail}")
        if each.cure:
            lines.append(f"{'':8} cure: {each.cure}")
    return "\n".join(lines)
