"""The transport part: every contestant by size, by pause and by number of subscribers."""

from benchmarks import cases, targets
from benchmarks.cases import FULL_HD, HEADLINE, Case
from benchmarks.contestants import CONTESTANTS
from benchmarks.race import Entry, race
from benchmarks.suite import Mode, Suite

PART = "transport"
_CASE_SEC = 6.0
# A p99 needs many frames, so the cases that are quoted most get longer.
_LONGER_SEC = {HEADLINE: 20.0, Case(FULL_HD, 33): 24.0}


def plan(mode: Mode, names: list[str]) -> list[list[tuple[str, Case]]]:
    """The races, those that the targets need first."""
    if mode is Mode.QUICK:
        every_case = [Case(cases.SMALL, 0, subscribers=2), HEADLINE]
    else:
        every_case = [HEADLINE, cases.FAN_OUT]
        every_case += [Case(size, pause) for pause in cases.PAUSES_MS for size in cases.SIZES]
        every_case += [Case(subscribers=count) for count in cases.SUBSCRIBERS]
    races = [[(name, case) for name in names] for case in dict.fromkeys(every_case)]
    # On the host the write always ends before the clock starts.
    queued = [name for name in names if name in ("rosbuf-cuda", "floor-cuda")]
    races.insert(1, [(name, case) for name in queued for case in (cases.WRITTEN_SMALL, cases.WRITTEN_LARGE)])
    if mode is Mode.TARGETS:
        races = [[entry for entry in each if entry in targets.TRANSPORT_NEEDS] for each in races]
    return [each for each in races if each]


def run(suite: Suite) -> None:
    names = list(dict.fromkeys(suite.options.contestants or CONTESTANTS))

    for each in plan(suite.options.mode, names):
        entries = [Entry(suite, PART, CONTESTANTS[name], case) for name, case in each]
        race(suite, entries, _LONGER_SEC.get(each[0][1], _CASE_SEC))
