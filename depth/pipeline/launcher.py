"""Leads one run from start to report."""

import statistics
import sys
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from depth.errors import DepthError
from depth.pipeline.channel import Event
from depth.pipeline.report import Report
from depth.pipeline.settings import ASSUMED_HFOV, RunSettings
from depth.pipeline.supervisor import Supervisor
from depth.results import check_inputs_are_spared
from depth.sources import open_source

ROLES = ("camera", "depth", "sink")
# Workers import from where we do. With `-m`, a depth.py in the current directory would come first.
WORKER_COMMAND = (
    sys.executable,
    "-c",
    f"import sys; sys.path[:] = {list(map(str, sys.path))!a}; from depth.pipeline.worker import main; main()",
)


def run_pipeline(settings: RunSettings, commands: Mapping[str, Sequence[str]] | None = None) -> Report:
    """Progress and notes go to standard error.

    `commands` replaces WORKER_COMMAND for some roles, to give one a profiler or an environment of its own.
    """
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    source = open_source(Path(settings.input))
    check_inputs_are_spared(source.files, Path(settings.out))
    expected = source.frame_count
    if settings.frames is not None:
        expected = min(settings.frames, expected or settings.frames)
    namespace = f"/run_{uuid.uuid4().hex[:12]}"  # keeps runs at the same time apart

    with Supervisor() as workers:
        for role in ROLES:
            workers.start(role, (commands or {}).get(role, WORKER_COMMAND))
            workers.send(role, "start", settings=asdict(settings), namespace=namespace)
        node = dict(workers.receive() for _ in ROLES)["depth"]
        if settings.focal_is_assumed:
            console.print(
                f"Assuming a horizontal field of view of {ASSUMED_HFOV:g} degrees. "
                "The metres scale with the focal length: give --focal or --hfov."
            )
        frames, steady_start, failure = _pass_frames(workers, expected, console)
        for role in ("depth", "sink"):
            workers.send(role, "finish")
        finished = dict(workers.receive() for _ in range(2))
        steady_seconds = time.monotonic() - steady_start

    if failure:
        raise DepthError(failure)
    if expected is not None and len(frames) < expected:
        console.print(
            f"Only {len(frames)} of {expected} frames could be decoded; the video may be cut short."
        )
    first, *latencies = (frame["latency_ms"] for frame in frames)
    return Report(
        input=settings.input,
        out=settings.out,
        model=settings.model,
        trained=node["trained"],
        engine=node["engine"],
        frames=len(frames),
        focal_px=settings.focal_for(frames[0]["width"]),
        focal_assumed=settings.focal_is_assumed,
        links=finished["depth"]["links"] + finished["sink"]["links"],
        first_frame_ms=first,
        latency_p50_ms=statistics.median(latencies) if latencies else None,
        latency_max_ms=max(latencies, default=None),
        frames_per_second=len(latencies) / steady_seconds if latencies else None,
    )


def _pass_frames(
    workers: Supervisor, expected: int | None, console: Console
) -> tuple[list[Event], float, str | None]:
    """The sink's word on each frame, when the first was through, and why the camera stopped early."""
    frames: list[Event] = []
    first_done = 0.0
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console) as progress:
        task = progress.add_task("Depth", total=expected)
        while True:
            workers.send("camera", "next")
            _, event = workers.receive()
            if event["kind"] == "end":
                return frames, first_done, event["failure"]
            if not frames:
                first_done = time.monotonic()
            frames.append(event)
            progress.advance(task)
