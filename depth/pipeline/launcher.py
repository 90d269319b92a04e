"""Leads one run from start to report."""

import statistics
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from depth.cameras import load_camera_info
from depth.errors import DepthError
from depth.pipeline.camera import open_input
from depth.pipeline.channel import Event
from depth.pipeline.report import Report
from depth.pipeline.settings import ASSUMED_HFOV, RunSettings
from depth.pipeline.supervisor import Supervisor
from depth.results.folder import ResultFolder
from depth.results.kinds import KINDS
from rosbuf._support.children import python_command

ROLES = ("camera", "depth", "sink")
WORKER_COMMAND = python_command("from depth.pipeline.worker import main; main()")
_ASSUMPTION = (
    f"Assuming a horizontal field of view of {ASSUMED_HFOV:g} degrees. "
    "The metres scale with the focal length: give --camera-info, --focal or --hfov."
)
_BLANK = (
    "The network gave no valid depth at all for some frames. If it ran in half precision, "
    "that may have overflowed: add --ros-args -p precision:=fp32."
)
_SKIPS_TOLD = 3


@dataclass
class _Tally:
    console: Console
    latencies_ms: list[float] = field(default_factory=list)
    first_done: float = 0.0
    skipped: list[dict[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    settled: set[str] = field(default_factory=set)

    def receive(self, workers: Supervisor) -> tuple[str, Event]:
        """Only the first word on a frame counts: the node may skip one whose depth it has already sent."""
        while True:
            role, event = workers.receive()
            if event.get("name") not in self.settled:
                return role, event

    def note(self, notes: list[str]) -> None:
        for note in notes:
            if note not in self.notes:
                self.notes.append(note)
                self.console.print(note)

    def skip(self, name: str, reason: str) -> None:
        self.skipped.append({"name": name, "reason": reason})
        if len(self.skipped) <= _SKIPS_TOLD:
            self.console.print(f"Skipping {name}: {reason}")


def run_pipeline(settings: RunSettings, commands: Mapping[str, Sequence[str]] | None = None) -> Report:
    """Progress and notes go to standard error.

    `commands` replaces WORKER_COMMAND for some roles, to give one a profiler or an environment of its own.
    """
    tally = _Tally(Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True))
    with ExitStack() as stack:
        if settings.camera_info is not None:
            load_camera_info(Path(settings.camera_info))  # a bad file is refused before any work
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="rosbuf-depth-"))
        source = open_input(settings, Path(scratch))
        stack.enter_context(
            ResultFolder(Path(settings.out)).claimed(source, settings.save, settings.overwrite)
        )

        workers = stack.enter_context(Supervisor())
        start = {
            "settings": asdict(settings),
            "namespace": f"/run_{uuid.uuid4().hex[:12]}",  # keeps runs at the same time apart
            "scratch": scratch,
            "frames_per_second": source.frames_per_second,
            "rectified": source.rectified,
        }
        for role in ROLES:
            workers.start(role, (commands or {}).get(role, WORKER_COMMAND))
            workers.send(role, "start", **start)
        for _ in ROLES:
            workers.receive()

        focal_assumed = not (settings.gives_calibration or source.has_calibration)
        tally.note([*source.notes, _ASSUMPTION] if focal_assumed else source.notes)
        _pass_frames(workers, min(filter(None, (source.frame_count, settings.frames)), default=None), tally)
        for role in ("depth", "sink"):
            workers.send(role, "finish")
        finished = dict(tally.receive(workers) for _ in range(2))
        steady_seconds = time.monotonic() - tally.first_done

    if not tally.latencies_ms:
        reason = tally.skipped[0]["reason"] if tally.skipped else "none could be read"
        raise DepthError(f"no frame of {settings.input} gave depth: {reason}")
    node = finished["depth"]
    first, *latencies = tally.latencies_ms
    return Report(
        input=settings.input,
        out=settings.out,
        model=node["model"],
        trained=node["trained"],
        engine=node["engine"],
        frames=len(tally.latencies_ms),
        skipped=tally.skipped,
        saved=[kind for kind in KINDS if kind in settings.save],
        notes=tally.notes,
        focal_px=node["focal_px"],
        focal_assumed=focal_assumed,
        links=node["links"] + finished["sink"]["links"],
        first_frame_ms=first,
        latency_p50_ms=statistics.median(latencies) if latencies else None,
        latency_max_ms=max(latencies, default=None),
        frames_per_second=len(latencies) / steady_seconds if latencies else None,
    )


def _pass_frames(workers: Supervisor, expected: int | None, tally: _Tally) -> None:
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=tally.console) as progress:
        task = progress.add_task("Depth", total=expected)
        while True:
            workers.send("camera", "next")
            _, event = tally.receive(workers)
            if event["kind"] == "end":
                tally.note(event["notes"])
                return
            tally.settled.add(event["name"])
            if event["kind"] == "skipped":
                tally.skip(event["name"], event["reason"])
            else:
                tally.first_done = tally.first_done or time.monotonic()
                tally.latencies_ms.append(event["latency_ms"])
                tally.note([_BLANK] if event["blank"] else [])
            progress.advance(task)
