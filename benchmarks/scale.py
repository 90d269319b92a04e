"""The scale part: time and memory at the usual size, and at ten times that."""

from dataclasses import replace

from benchmarks.cases import SCALE_CHECKS
from benchmarks.contestants import CONTESTANTS
from benchmarks.lane import Lane
from benchmarks.race import Entry, race
from benchmarks.results import SKIPPED, Figures, Result
from benchmarks.suite import START_SEC, Suite
from benchmarks.workers import gather

PART = "scale"
_CHECK_SEC = 4.0
_MOST_FRAMES = 200


class _WithMemory(Entry):
    def figures(self) -> Figures:
        gained = gather([lane.call(Lane.memory_gained) for lane in self.lanes], START_SEC)
        return super().figures() | {"memory_mb": round(sum(gained) / 1e6, 2)}


def run(suite: Suite) -> None:
    for name, *pair in SCALE_CHECKS.values():
        if name not in (suite.options.contestants or CONTESTANTS):
            continue
        if suite.quick and pair[1].subscribers > 1:
            suite.record(Result(PART, name, str(pair[1]), SKIPPED, detail="too slow to start in a quick run"))
            continue
        # New processes for each side, whose pools hold nothing from before.
        contestants = [replace(CONTESTANTS[name], crew=side) for side in ("usual", "tenfold")]
        entries = [_WithMemory(suite, PART, *each) for each in zip(contestants, pair, strict=True)]
        race(suite, entries, _CHECK_SEC, _MOST_FRAMES)
        suite.dismiss_crews()
