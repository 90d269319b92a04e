"""One picture of a run: latency by size and by subscribers, and depth before and after."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.cases import SIZES, SUBSCRIBERS, Case
from benchmarks.contestants import CONTESTANTS
from benchmarks.results import Figures, Run
from benchmarks.targets import CAMERA_TO_SINK
from rosbuf._support.extras import require

Series = dict[str, dict[float, Figures]]


def draw(run: Run, path: Path) -> bool:
    """Returns False if the run has nothing to draw."""
    by_size = _series(run, {size: Case(size) for size in SIZES})
    by_subscribers = _series(run, {count: Case(subscribers=count) for count in SUBSCRIBERS})
    depth = {case: figures for (_, name, case), figures in run.measured().items() if name == CAMERA_TO_SINK}
    depth = {case: figures for case, figures in depth.items() if "p50_us" in figures}
    # The CPU engine's bars, for the small model, would dwarf those of the GPU.
    depth = {case: figures for case, figures in depth.items() if "seeded-large" in case} or depth
    panels = 2 * bool(by_size) + bool(depth)
    if not panels:
        return False

    figure = require("matplotlib.figure", "bench").Figure((5.5 * panels, 5.5), layout="constrained")
    axes = figure.subplots(1, panels, squeeze=False)[0]
    hardware = ", ".join(run.machine[each] for each in ("GPU", "CPU", "power mode") if each in run.machine)
    figure.suptitle(hardware, parse_math=False, wrap=True)
    if by_size:
        _lines(axes[0], by_size, SIZES, "Frame, to 1 subscriber")
        _lines(axes[1], by_subscribers, {each: str(each) for each in SUBSCRIBERS}, "Subscribers, at 1080p")
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    if depth:
        _bars(axes[-1], depth)
    figure.savefig(path, dpi=100)
    return True


def _series(run: Run, cases: Mapping[int, Case]) -> Series:
    measured = run.measured()
    series: Series = {}
    for name in CONTESTANTS:
        for place, case in cases.items():
            figures = measured.get(("transport", name, str(case)), {})
            if figures.keys() >= {"p50_us", "p99_us"}:
                series.setdefault(name, {})[place] = figures
    return series


def _lines(axes: Any, series: Series, ticks: Mapping[int, str], label: str) -> None:
    # A transport has one colour; it is solid on the GPU and dashed on the host.
    families = list(dict.fromkeys(name.rsplit("-", 1)[0] for name in CONTESTANTS))
    for name, points in series.items():
        colour = f"C{families.index(name.rsplit('-', 1)[0])}"
        p50, p99 = ([figures[each] for figures in points.values()] for each in ("p50_us", "p99_us"))
        axes.plot(list(points), p50, "o-" if CONTESTANTS[name].on_gpu else "s--", color=colour, label=name)
        axes.vlines(list(points), p50, p99, color=colour, alpha=0.3, linewidth=3)
    axes.set(xscale="log", yscale="log", xlabel=label, ylabel="us: p50, with a bar up to p99")
    axes.set_title("Publish until read, 1 ms pauses")
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_xticks([], minor=True)
    axes.grid(alpha=0.3)


def _bars(axes: Any, depth: dict[str, Figures]) -> None:
    milliseconds = [figures["p50_us"] / 1e3 for figures in depth.values()]
    colours = ["C0" if case.endswith("after") else "C7" for case in depth]
    axes.bar_label(axes.bar(range(len(depth)), milliseconds, color=colours), fmt="%.1f")
    axes.set_xticks(range(len(depth)), [case.replace(", ", "\n") for case in depth], parse_math=False)
    axes.set(title="Depth, camera to sink, 1080p", ylabel="ms: p50")
