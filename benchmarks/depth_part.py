"""The depth part: for each engine, the node before and after its migration, at 1080p."""

import contextlib
import importlib.util
from pathlib import Path

import rosbuf
from benchmarks import depth_ends, depth_engine, depth_nodes, targets
from benchmarks.cases import HEADLINE
from benchmarks.depth_ends import Route, Setup
from benchmarks.lane import LEAD_IN, Contestant, Lane, Role
from benchmarks.race import Entry, race
from benchmarks.results import FAILED, Figures, Result, percentiles
from benchmarks.suite import START_SEC, Suite
from benchmarks.workers import UnavailableError, Worker, gather
from depth.engines import CPU_ENGINE, ENGINE_NAMES
from depth.engines.tensorrt.library import import_tensorrt
from depth.errors import DepthError
from rosbuf._support.extras import require
from rosbuf.testing import Transfer, record_transfers

PART = "depth"
BUILD_SEC = 1800.0  # TensorRT's first build on a small board
ENGINES = [name for name in ENGINE_NAMES if name != "auto"]
_CREWS = ("before", "after", "ends")
_RACE_SEC, _NODE_ALONE_SEC = 8.0, 3.0
_MOST_FRAMES = 300
_COUNTED_FRAMES = 3

# The three roles of a Contestant.
publisher, subscriber, relay = depth_ends.publisher, depth_ends.subscriber, depth_nodes.relay


def run(suite: Suite) -> None:
    for engine in suite.options.engines or (["torch"] if suite.only_targets else ENGINES):
        with suite.attempt(PART, engine, crews=_CREWS):
            on_gpu = check_present(suite, engine)
            # The large model would take the CPU seconds for each frame.
            model = "seeded-large" if on_gpu and not suite.quick else "seeded-small"
            _measure(suite, Setup(engine, model, on_gpu))
        suite.dismiss_crews()


def check_present(suite: Suite, engine: str) -> bool:
    """Returns whether the engine runs on the GPU."""
    if engine != CPU_ENGINE:
        suite.need_gpu()
    if importlib.util.find_spec(engine) is None:
        if engine != "tensorrt":
            raise rosbuf.MissingExtraError(engine, "depth" if engine == CPU_ENGINE else engine)
        try:
            import_tensorrt()
        except DepthError as error:  # it says how to install TensorRT on this machine
            raise UnavailableError(str(error)) from error
    require("cv2", "opencv")
    return engine != CPU_ENGINE


def _measure(suite: Suite, setup: Setup) -> None:
    label = f"{setup.engine}, {setup.model}"
    [before], [after] = (suite.crew(side).take(1) for side in ("before", "after"))
    suite.crew("ends").take(2)
    folder, after_folder = suite.new_folder(), suite.new_folder()
    loading = [before.call(depth_nodes.load, setup, False, folder)]
    gather([*loading, after.call(depth_nodes.load, setup, True, after_folder)], 2 * START_SEC)

    build_sec = before.call(depth_engine.build_engine, setup, folder).result(BUILD_SEC)
    suite.record(
        Result(PART, targets.ENGINE_BUILD, f"{label}, engine", figures={"seconds": round(build_sec, 2)})
    )
    errors = before.call(depth_engine.compare_with_reference, setup, folder).result(START_SEC)
    suite.record(Result(PART, targets.REFERENCE, f"{label}, engine", figures=errors))
    if errors["frames_outside_tolerance"]:
        suite.record(Result(PART, targets.REFERENCE, label, FAILED, detail="it is outside the tolerance"))
    expected = before.call(depth_engine.expected_depths, setup, folder).result(START_SEC)
    repeats = 100 if setup.on_gpu and not suite.quick else 3
    stages = before.call(depth_engine.time_migrated_stages, setup, folder, repeats).result(START_SEC)
    for stage, times in stages.items():
        suite.record(Result(PART, stage, f"{label}, after", figures=percentiles(times)))

    def pipeline(migrated: bool, node_alone: bool = False) -> Entry:
        route = Route(setup, migrated, expected, node_alone)
        entry = _Pipeline(suite, label, route, after_folder if migrated else folder)
        entry.patience_sec += 3 * build_sec + START_SEC  # the node builds its engine at the first frame
        return entry

    race(suite, [pipeline(migrated=True, node_alone=True)], _NODE_ALONE_SEC, _MOST_FRAMES)
    race(suite, [pipeline(migrated=False), pipeline(migrated=True)], _RACE_SEC, _MOST_FRAMES)


class _Pipeline(Entry):
    """A camera, a depth node and a sink, each in a process of its own."""

    def __init__(self, suite: Suite, label: str, route: Route, folder: Path) -> None:
        self._side = "after" if route.migrated else "before"
        self._route = route
        self._folder = folder
        contestant = Contestant(f"{label}, {self._side}", __name__, route.backend == "cuda", (route,), "ends")
        super().__init__(suite, PART, contestant, HEADLINE)
        self.crews.append(self._side)

    def cast(self) -> list[tuple[Worker, Role]]:
        return [*super().cast(), (self.suite.crew(self._side).take(1)[0], "relay")]

    def folder(self) -> Path:
        return self._folder

    def record(self) -> None:
        for stage, times in self.times.items():
            if stage not in ("latency", "publish"):
                self._record(stage, percentiles(times))
        if self._route.node_alone:
            return
        self._record(targets.CAMERA_TO_SINK, self.figures())
        if self._route.setup.on_gpu:
            # Last, because CUPTI slows a process down.
            with self.suite.attempt(PART, targets.TRANSFERS, self.contestant.name, self.crews):
                self._record(targets.TRANSFERS, self._transfers())

    def _record(self, name: str, figures: Figures) -> None:
        self.suite.record(Result(PART, name, self.contestant.name, figures=figures))

    def _transfers(self) -> Figures:
        if not all(lane.worker.alive for lane in self.lanes):
            self.warm_up()
        using_cuda = self.lanes if self._route.migrated else self.lanes[-1:]
        gather([lane.worker.call(_try_counting) for lane in using_cuda], 2 * START_SEC)
        calls = [lane.call(_count_transfers, lane in using_cuda) for lane in self.lanes]
        sizes = [transfer.size for each in gather(calls, self.patience_sec) for transfer in each]
        if not sizes:  # even a migrated pipeline's sink fetches a few values
            raise RuntimeError("CUPTI saw no copy at all")
        frames = LEAD_IN + _COUNTED_FRAMES
        return {
            "payload_copies_per_frame": sum(size >= targets.PAYLOAD_BYTES for size in sizes) / frames,
            "copies_per_frame": len(sizes) / frames,
            "bytes_per_frame": sum(sizes) / frames,
        }


def _try_counting() -> None:
    try:
        with record_transfers():
            pass
    except rosbuf.BackendError as error:
        raise UnavailableError(str(error)) from error


def _count_transfers(lane: Lane, using_cuda: bool) -> list[Transfer]:
    with contextlib.ExitStack() as recording:
        transfers = recording.enter_context(record_transfers()) if using_cuda else []
        lane.run(_COUNTED_FRAMES, 0)
    return transfers
