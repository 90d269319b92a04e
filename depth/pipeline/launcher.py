"""Leads one run from start to report."""

import statistics
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from depth.cameras import load_camera_info
from depth.errors import DepthError
from depth.pipeline.camera import open_input
from depth.pipeline.progress import plain_console
from depth.pipeline.report import Report
from depth.pipeline.settings import ASSUMED_HFOV, RunSettings
from depth.pipeline.supervisor import Supervisor
from depth.pipeline.tally import Tally
from depth.results.folder import ResultFolder
from depth.results.kinds import KINDS
from rosbuf._support.children import python_command

ROLES = ("camera", "depth", "sink")
WORKER_COMMAND = python_command("from depth.pipeline.worker import main; main()")
_ASSUMPTION = (
    f"Assuming a horizontal field of view of {ASSUMED_HFOV:g} degrees. "
    "The metres scale with the focal length: give --camera-info, --focal or --hfov."
)


def run_pipeline(settings: RunSettings, commands: Mapping[str, Sequence[str]] | None = None) -> Report:
    """Progress and notes go to standard error.

    `commands` replaces WORKER_COMMAND for some roles, to give one a profiler or an environment of its own.
    """
    with ExitStack() as stack:
        if settings.camera_info is not None:
            load_camera_info(settings.camera_info)  # a bad file is refused before any work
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
        tally = Tally(workers, plain_console())
        tally.note(*source.notes)
        if focal_assumed:
            tally.note(_ASSUMPTION)
        tally.pass_frames(min(filter(None, (source.frame_count, settings.frames)), default=None))
        finished = tally.finish("depth", "sink")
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
