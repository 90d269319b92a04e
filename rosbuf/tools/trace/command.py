"""The arguments of `rosbuf trace`."""

import math
from typing import Annotated

import typer

from rosbuf.errors import ConfigurationError
from rosbuf.tools._output import print_report


def command(
    program: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND", help="A Python program and its arguments.")
    ],
    startup: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Count this much of each process's life as start-up."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON. The program's own output goes to standard error.")
    ] = False,
) -> None:
    """Run a Python program, then list its copies between host and GPU by direction and size."""
    if startup is not None and not 0 <= startup < math.inf:
        raise ConfigurationError(f"--startup cannot be {startup}; give 0 or more seconds")
    from rosbuf.tools.trace import launch, report

    processes, status = launch.trace(program, keep_stdout_clear=as_json)
    found = report.build(processes, status, startup)
    print_report(found, report.lines(found), as_json)
    raise typer.Exit(status or int(any(process.problem for process in processes)))
