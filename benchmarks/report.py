"""Results as Markdown. A result file may come from anyone, so its words are never markup."""

import re
from collections.abc import Iterable, Sequence

from benchmarks import targets
from benchmarks.results import FAILED, OK, SKIPPED, Result, Run

_HEADINGS = {
    "p50_us": "p50 (us)",
    "p99_us": "p99 (us)",
    "publish_p50_us": "publish p50 (us)",
    "cpu_us_per_frame": "CPU (us per frame)",
    "cpu_percent": "CPU (% of a core)",
    "memory_mb": "memory (MB)",
}
_NOT_COMPARED = ("samples", "publish_p50_us", "cpu_percent")


def progress_line(result: Result) -> str:
    figures = ", ".join(f"{_heading(name)} {_number(value)}" for name, value in result.figures.items())
    outcome = figures if result.status == OK else f"{result.status}: {result.detail}"
    return f"{_title(result)}: {outcome}"


def markdown(run: Run) -> str:
    state = "" if run.finished else " It was cut off, and holds what it had measured by then."
    blocks = [
        "# rosbuf benchmarks",
        f"A {_plain(run.mode)} run, started {_plain(run.started)}.{state}",
        _table(["Machine", ""], run.machine.items()),
        "## Targets",
        "The GPU targets are set for an H100. A quick run judges none.",
        _table(["Measure", "Target", "Measured", "Outcome"], targets.judge(run)),
    ]
    measured = [each for each in run.results if each.status == OK]
    for part in dict.fromkeys(each.part for each in measured):
        blocks += [f"## {_plain(part.capitalize())}"]
        blocks += _figure_tables([each for each in measured if each.part == part])
    if skipped := [(_title(each), each.detail) for each in run.results if each.status == SKIPPED]:
        blocks += ["## Skipped", _table(["What", "Why"], skipped)]
    if failed := [each for each in run.results if each.status == FAILED]:
        blocks += ["## Failed"]
        for each in failed:
            lines = (f"    {_printable(line)}" for line in each.detail.splitlines())
            blocks += [f"### {_plain(_title(each))}", "\n".join(lines)]
    return "\n\n".join(blocks) + "\n"


def comparison(old: Run, new: Run) -> str:
    facts = [{"mode": run.mode, "started": run.started} | run.machine for run in (old, new)]
    differences = [(name, *(each.get(name, "") for each in facts)) for name in facts[0] | facts[1]]
    verdicts = [
        (
            before.measure,
            before.target,
            *(f"{each.measured} {each.outcome}".strip() for each in (before, after)),
        )
        for before, after in zip(targets.judge(old), targets.judge(new), strict=True)
        if before.measured or after.measured
    ]
    earlier, later = old.measured(), new.measured()
    changes = [
        (", ".join(filter(None, key)), _heading(name), _number(value), _number(now), _change(value, now))
        for key, figures in earlier.items()
        for name, value in figures.items()
        if (now := later.get(key, {}).get(name)) is not None
        and (name not in _NOT_COMPARED or len(figures) == 1)
    ]
    unmatched = [
        (", ".join(filter(None, key)), "old" if key in earlier else "new")
        for key in earlier | later
        if (key in earlier) != (key in later)
    ]
    sections: list[tuple[str, list[str], Sequence[Sequence[str]]]] = [
        ("Runs", ["", "Old", "New"], [row for row in differences if row[1] != row[2]]),
        ("Targets", ["Measure", "Target", "Old", "New"], verdicts),
        ("Figures", ["What", "Figure", "Old", "New", "Change"], changes),
        ("Measured in one run only", ["What", "Run"], unmatched),
    ]
    blocks = [f"## {title}\n\n{_table(head, rows)}" for title, head, rows in sections if rows]
    return "\n\n".join(blocks if changes else [*blocks, "The two runs have no figure in common."]) + "\n"


def _figure_tables(results: list[Result]) -> list[str]:
    """One table for each set of figures."""
    return [
        _table(
            ["Case", "What", *map(_heading, columns)],
            [
                (each.case, each.name, *map(_number, each.figures.values()))
                for each in results
                if tuple(each.figures) == columns
            ],
        )
        for columns in dict.fromkeys(tuple(each.figures) for each in results)
    ]


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(_plain, row))} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(head), *lines[1:]])


def _title(result: Result) -> str:
    return ", ".join(filter(None, result.key))


def _heading(figure: str) -> str:
    return _HEADINGS.get(figure, figure.replace("_", " "))


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _change(old: float, new: float) -> str:
    return f"{new / old - 1:+.0%}" if old else ""


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text)


def _plain(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|]|\b_)", r"\\\1", _printable(text))
