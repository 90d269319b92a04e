"""The verdicts and each set-up's figures, as JSON's values and as text."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from rosbuf.tools._output import Json
from rosbuf.tools.verify.observation import Observation
from rosbuf.tools.verify.verdicts import Verdict, backends_of

REPORT_VERSION = 1


def build(setups: Sequence[Observation], verdicts: Sequence[Verdict]) -> Json:
    return {
        "version": REPORT_VERSION,
        "verdicts": [verdict._asdict() for verdict in verdicts],
        "setups": [
            {
                "name": seen.name,
                "frames": seen.frames,
                "pids": seen.pids,
                "input_backend": backends_of(seen.input_hops),
                "output_backend": backends_of(seen.output_hops),
                "latency_ms": {
                    f"p{p}": round(float(np.percentile(seen.latencies_ms, p)), 3) for p in (50, 90)
                },
                "transferred_bytes_per_frame": seen.transferred_per_frame,
            }
            for seen in setups
        ],
    }


def lines(report: Json) -> Iterator[str]:
    yield f"{'set-up':<10} {'input':<6} {'output':<6} {'p50 ms':>9} {'p90 ms':>9}  host-GPU bytes a frame"
    for setup in report["setups"]:
        moved, latency = setup["transferred_bytes_per_frame"], setup["latency_ms"]
        yield (
            f"{setup['name']:<10} {setup['input_backend']:<6} {setup['output_backend']:<6} "
            f"{latency['p50']:>9.2f} {latency['p90']:>9.2f}  "
            + ("not checked" if moved is None else f"{moved:,.0f}")
        )
    yield ""
    for verdict in report["verdicts"]:
        state = "FAILED" if verdict["state"] == "failed" else verdict["state"]
        yield f"{verdict['name']:<10} {state:<12} {verdict['detail']}"
    counts = Counter(verdict["state"] for verdict in report["verdicts"])
    yield ""
    yield ", ".join(f"{counts[state]} {state}" for state in ("passed", "failed", "not checked"))
