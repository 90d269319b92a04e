"""The project's targets, each judged from the figures of one run."""

import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from benchmarks.cases import FAN_OUT, HEADLINE, SCALE_CHECKS, WRITTEN_LARGE, WRITTEN_SMALL, Case
from benchmarks.results import Figures, Key, Run

MET, MISSED, NOT_MEASURED = "met", "missed", "not measured"

PINNED_COPIES = "pinned download, memcpy, pinned upload"
IDLE_NODE = "idle node"
CAMERA_TO_SINK = "camera to sink"
IN_TO_OUT = "Buffer in to finished Buffer out"
TRANSFERS = "host transfers"
REFERENCE = "against the reference"
ENGINE_BUILD = "engine build"
PAYLOAD_BYTES = 1024  # a host transfer of this size counts as payload
_DEPTH_SETUP = "torch, seeded-large"

TRANSPORT_NEEDS = {
    *((name, HEADLINE) for name in ("rosbuf-cuda", "floor-cuda", "torch-cuda", "zenoh-cuda")),
    *((name, HEADLINE) for name in ("rosbuf-fallback-cuda", "rosbuf-shm", "rclpy")),
    *((name, FAN_OUT) for name in ("rosbuf-cuda", "floor-cuda")),
    *(("rosbuf-cuda", case) for case in (WRITTEN_SMALL, WRITTEN_LARGE)),
}


class _Figures:
    """Each method raises KeyError for what the run did not measure."""

    def __init__(self, measured: dict[Key, Figures]) -> None:
        self.of = measured

    def transport(self, name: str, case: Case = HEADLINE, figure: str = "p50_us") -> float:
        return self.of["transport", name, str(case)][figure]

    def over_floor(self, figure: str) -> float:
        return self.transport("rosbuf-cuda", figure=figure) - self.transport("floor-cuda", figure=figure)

    def per_subscriber(self, name: str) -> float:
        one, many = (self.transport(name, case, "publish_p50_us") for case in (HEADLINE, FAN_OUT))
        return (many - one) / (FAN_OUT.subscribers - 1)

    def size_difference(self) -> float:
        small, large = (self.transport("rosbuf-cuda", case) for case in (WRITTEN_SMALL, WRITTEN_LARGE))
        return abs(100 * (large - small) / small)

    def idle(self) -> float:
        found = [figures["cpu_percent"] for (_, name, _), figures in self.of.items() if name == IDLE_NODE]
        if not found:
            raise KeyError(IDLE_NODE)
        return max(found)

    def depth(self, name: str, side: str, figure: str = "p50_us") -> float:
        return self.of["depth", name, f"{_DEPTH_SETUP}, {side}"][figure]

    def growth(self, check: str, figure: str) -> float:
        name, *pair = SCALE_CHECKS[check]
        usual, tenfold = (self.of["scale", name, str(case)][figure] for case in pair)
        return tenfold / usual


class Target(NamedTuple):
    measure: str
    relation: str
    limit: float
    unit: str
    value: Callable[[_Figures], float]


_RELATIONS = {"at most": operator.le, "at least": operator.ge, "under": operator.lt}

# fmt: off
TARGETS = [
    Target("Publish until read on the GPU, p50, above the floor's", "at most", 80, " us",
           lambda run: run.over_floor("p50_us")),
    Target("The same p50, times faster than torch.multiprocessing", "at least", 3, "x",
           lambda run: run.transport("torch-cuda") / run.transport("rosbuf-cuda")),
    Target("Publish until read on the GPU, p99, above the floor's", "at most", 150, " us",
           lambda run: run.over_floor("p99_us")),
    Target("25 MB against 64 KiB, the write itself left out: difference", "at most", 10, "%",
           _Figures.size_difference),
    Target("Times faster than zenoh with download and upload", "at least", 10, "x",
           lambda run: run.transport("zenoh-cuda") / run.transport("rosbuf-cuda")),
    Target("Each further subscriber: more in publish than a bare send", "at most", 15, " us",
           lambda run: run.per_subscriber("rosbuf-cuda") - run.per_subscriber("floor-cuda")),
    Target("CPU fallback, GPU to GPU, over pinned download + memcpy + pinned upload", "at most", 2, "x",
           lambda run: run.transport("rosbuf-fallback-cuda")
           / run.of["micro", PINNED_COPIES, "cuda"]["p50_us"]),
    Target("shm, times faster than rclpy", "at least", 50, "x",
           lambda run: run.transport("rclpy") / run.transport("rosbuf-shm")),
    Target("An idle node's share of a core", "under", 1, "%", _Figures.idle),
    Target("Depth, Buffer in to finished Buffer out (seeded-large, PyTorch fp16)", "at most", 2.9, " ms",
           lambda run: run.depth(IN_TO_OUT, "after") / 1e3),
    Target("The same engine: frames outside the reference tolerance", "at most", 0, "",
           lambda run: run.depth(REFERENCE, "engine", "frames_outside_tolerance")),
    Target("The same engine's build, which must hold no long compile", "under", 10, " s",
           lambda run: run.depth(ENGINE_BUILD, "engine", "seconds")),
    Target("Depth, camera to sink: times faster after than before", "at least", 4, "x",
           lambda run: run.depth(CAMERA_TO_SINK, "before") / run.depth(CAMERA_TO_SINK, "after")),
    Target("Depth, camera to sink: payload-sized host transfers per frame", "at most", 0, "",
           lambda run: run.depth(TRANSFERS, "after", "payload_copies_per_frame")),
    *(Target(f"{check}: {what} against a tenth of the work", "at most", 10, "x",
             partial(_Figures.growth, check=check, figure=figure))
      for check in SCALE_CHECKS for what, figure in (("time", "p50_us"), ("memory", "memory_mb"))),
]
# fmt: on


class Verdict(NamedTuple):
    measure: str
    target: str
    measured: str
    outcome: str


def judge(run: Run) -> list[Verdict]:
    """A quick run has too few frames to meet or miss anything."""
    figures = _Figures(run.measured() if run.mode != "quick" else {})
    verdicts = []
    for measure, relation, limit, unit, value_in in TARGETS:
        try:
            value = value_in(figures)
        except (KeyError, ZeroDivisionError):
            measured, outcome = "", NOT_MEASURED
        else:
            measured, outcome = f"{value:.2f}{unit}", MET if _RELATIONS[relation](value, limit) else MISSED
        verdicts.append(Verdict(measure, f"{relation} {limit}{unit}", measured, outcome))
    return verdicts
