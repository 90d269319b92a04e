"""How a tool prints its report: as text, or with `--json` as one object."""

import json
from collections.abc import Iterable
from typing import Annotated, Any

import typer

Json = dict[str, Any]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


def print_report(report: Json, lines: Iterable[str], as_json: bool) -> None:
    print(json.dumps(report, indent=2) if as_json else "\n".join(map(printable, lines)))


def printable(line: str) -> str:
    """Other processes' words must not steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
