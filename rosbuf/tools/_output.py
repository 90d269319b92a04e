"""How a tool prints its report: as text, or with `--json` as one object."""

import json
from collections.abc import Iterable
from typing import Annotated, Any

import typer

from rosbuf._support.terminal import printable

Json = dict[str, Any]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


def print_report(report: Json, lines: Iterable[str], as_json: bool) -> None:
    print(json.dumps(report, indent=2) if as_json else "\n".join(map(printable, lines)))
