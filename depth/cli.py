"""The `rosbuf-depth` command."""

import io
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

import rosbuf
from depth.engines import ENGINE_NAMES
from depth.errors import DepthError
from depth.export import PRECISIONS, export_onnx
from depth.geometry import Size
from depth.pipeline.settings import ASSUMED_HFOV, RunSettings
from depth.weights import DEFAULT_MODEL

_MODEL_HELP = (
    f"{DEFAULT_MODEL}, a hub repository, a folder or a safetensors file; "
    "or seeded-small or seeded-large, which are untrained."
)

app = typer.Typer(
    help="Metric depth from one camera with Depth Anything 3.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command()
def run(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="An image, a folder of images or a video.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where metres/ and preview/ are written.")],
    model: Annotated[str, typer.Option(help=_MODEL_HELP)] = DEFAULT_MODEL,
    engine: Annotated[
        str, typer.Option(metavar="|".join(ENGINE_NAMES), help="What runs the network.")
    ] = "auto",
    focal: Annotated[float | None, typer.Option(metavar="PX", help="Focal length in pixels.")] = None,
    hfov: Annotated[
        float | None,
        typer.Option(metavar="DEG", help=f"Horizontal field of view; {ASSUMED_HFOV:g} if neither is given."),
    ] = None,
    frames: Annotated[int | None, typer.Option(metavar="N", help="Stop after N frames.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Compute depth for every frame of INPUT, with camera, depth node and sink as three processes."""
    settings = RunSettings(str(source), str(out), model, engine, focal, hfov, frames)
    rosbuf.require("cv2", "opencv")
    from depth.pipeline.launcher import run_pipeline

    report = run_pipeline(settings)
    print(report.as_json() if as_json else report.as_text())


@app.command()
def export(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=_MODEL_HELP)],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE.onnx", help="The file to write.")],
    size: Annotated[str, typer.Option(metavar="HEIGHTxWIDTH", help="Multiples of 14.")] = "280x504",
    precision: Annotated[
        str, typer.Option(metavar="|".join(PRECISIONS), help="Inside the graph; its ends are always float32.")
    ] = "fp32",
) -> None:
    """Write MODEL as ONNX, with the input `image` and the outputs `depth` and `sky`."""
    sides = re.fullmatch(r"(\d{1,9})x(\d{1,9})", size)
    if sides is None:
        raise DepthError(f"--size is '{size}'; give HEIGHTxWIDTH, such as 280x504")
    export_onnx(model, Size(*map(int, sides.groups())), precision, output)
    print(f"Wrote {model} at {size} in {precision} to {output}")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # file names need not be UTF-8
    try:
        app(prog_name="rosbuf-depth")
    except (DepthError, rosbuf.RosbufError) as error:
        sys.exit(f"error: {error}")
