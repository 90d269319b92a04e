"""The arguments of `rosbuf audit`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def command(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Python files, or folders of them.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Find the copies in rclpy or rosbuf nodes by reading their source.

    Exits with 1 on a boundary copy or a fault, and otherwise with 2 if a file could not be audited.
    """
    from rosbuf.tools.audit.run import audit

    report = audit(paths)
    text, encoding = report.as_json() if as_json else report.as_text(), sys.stdout.encoding
    print(text.encode(encoding, "backslashreplace").decode(encoding))
    raise typer.Exit(report.exit_status)
