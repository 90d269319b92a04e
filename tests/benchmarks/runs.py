"""A made-up run in which every target is met exactly at, or just within, its limit."""

from benchmarks import targets
from benchmarks.cases import FAN_OUT, HEADLINE, SCALE_CHECKS, WRITTEN_LARGE, WRITTEN_SMALL
from benchmarks.results import Result, Run

LARGE = "torch, seeded-large"


def made_up_run(mode="full"):
    transport = [
        ("rosbuf-cuda", HEADLINE, {"p50_us": 180, "p99_us": 350, "publish_p50_us": 40}),
        ("floor-cuda", HEADLINE, {"p50_us": 100, "p99_us": 200, "publish_p50_us": 10}),
        ("rosbuf-cuda", FAN_OUT, {"publish_p50_us": 40 + 7 * 20}),
        ("floor-cuda", FAN_OUT, {"publish_p50_us": 10 + 7 * 5}),
        ("rosbuf-cuda", WRITTEN_SMALL, {"p50_us": 150}),
        ("rosbuf-cuda", WRITTEN_LARGE, {"p50_us": 165}),
        ("torch-cuda", HEADLINE, {"p50_us": 540}),
        ("zenoh-cuda", HEADLINE, {"p50_us": 1800}),
        ("rosbuf-fallback-cuda", HEADLINE, {"p50_us": 1200}),
        ("rosbuf-shm", HEADLINE, {"p50_us": 200}),
        ("rclpy", HEADLINE, {"p50_us": 10000}),
    ]
    rows = [("transport", *each) for each in transport] + [
        ("micro", targets.PINNED_COPIES, "cuda", {"p50_us": 600}),
        ("micro", targets.IDLE_NODE, "cuda", {"cpu_percent": 0.9}),
        ("micro", targets.IDLE_NODE, "shm", {"cpu_percent": 0.1}),
        ("depth", targets.IN_TO_OUT, f"{LARGE}, after", {"p50_us": 2900}),
        ("depth", targets.REFERENCE, f"{LARGE}, engine", {"frames_outside_tolerance": 0}),
        ("depth", targets.ENGINE_BUILD, f"{LARGE}, engine", {"seconds": 9}),
        ("depth", targets.CAMERA_TO_SINK, f"{LARGE}, before", {"p50_us": 16000}),
        ("depth", targets.CAMERA_TO_SINK, f"{LARGE}, after", {"p50_us": 4000}),
        ("depth", targets.TRANSFERS, f"{LARGE}, after", {"payload_copies_per_frame": 0}),
    ]
    for name, usual, tenfold in SCALE_CHECKS.values():
        rows.append(("scale", name, usual, {"p50_us": 100, "memory_mb": 50}))
        rows.append(("scale", name, tenfold, {"p50_us": 1000, "memory_mb": 500}))
    results = [Result(part, name, str(case), figures=figures) for part, name, case, figures in rows]
    return Run(mode, "2026-01-01 00:00:00 UTC", {"CPU": "made up"}, results, finished=True)


def figures_of(run, name, case):
    return next(each.figures for each in run.results if (each.name, each.case) == (name, str(case)))
