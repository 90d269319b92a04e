"""The arguments of `rosbuf verify`."""

import json
import sys
from typing import Annotated

import typer

from rosbuf.errors import RosbufError
from rosbuf.tools.verify.settings import Settings, parse_command, parse_size, parse_topic

_NO_VERDICTS = 2


def command(
    node: Annotated[list[str], typer.Argument(metavar="-- COMMAND", help="What starts the node.")],
    input_topic: Annotated[
        str, typer.Option("--input", metavar="TOPIC", help="The Image or PointCloud2 topic that it reads.")
    ],
    output_topic: Annotated[
        str, typer.Option("--output", metavar="TOPIC", help="The topic that it answers on.")
    ],
    baseline: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="The node as it was before, in one quoted argument.")
    ] = None,
    size: Annotated[str, typer.Option(metavar="WxH", help="Of the generated input.")] = "{}x{}".format(
        *Settings.size
    ),
    encoding: Annotated[
        str, typer.Option(metavar="NAME", help="Of the generated images.")
    ] = Settings.encoding,
    frames: Annotated[
        int, typer.Option(metavar="N", help="How many to measure in each set-up.")
    ] = Settings.frames,
    tolerance: Annotated[
        float, typer.Option(metavar="X", help="How far two values may differ, in the output's own units.")
    ] = Settings.tolerance,
    timeout: Annotated[
        float,
        typer.Option(metavar="SECONDS", help="How long the node may take to start, and for each frame."),
    ] = Settings.timeout_sec,
    parallel: Annotated[
        bool, typer.Option("--parallel", help="Start all set-ups at once. They are still measured in turn.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Run a node between a generated source and sink, with CPU messages and with zero copy, and judge it.

    Exits with 1 if a verdict failed, and with 2 if the node could not be run to the end.
    """
    from rosbuf.tools.verify import report, run

    try:
        settings = Settings(
            command=node,
            input=parse_topic(input_topic),
            output=parse_topic(output_topic),
            baseline=None if baseline is None else parse_command(baseline),
            size=parse_size(size),
            encoding=encoding,
            frames=frames,
            tolerance=tolerance,
            timeout_sec=timeout,
            parallel=parallel,
        )
        found = run.verify(settings, lambda line: print(line, file=sys.stderr))
    except RosbufError as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(_NO_VERDICTS) from None
    print(json.dumps(found, indent=2) if as_json else report.as_text(found))
    raise typer.Exit(int(any(verdict["state"] == "failed" for verdict in found["verdicts"])))
