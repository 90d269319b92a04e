"""The arguments of `rosbuf audit`."""

from pathlib import Path
from typing import Annotated

import typer

from rosbuf.tools._output import JsonOption, print_report


def command(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Python files, or folders of them.")],
    as_json: JsonOption = False,
) -> None:
    """Find the copies in rclpy or rosbuf nodes by reading their source.

    Exits with 1 on a boundary copy or a fault, and otherwise with 2 if a file could not be audited.
    """
    from rosbuf.tools.audit.run import audit

    report = audit(paths)
    print_report(report.as_json(), report.lines(), as_json)
    raise typer.Exit(report.exit_status)
