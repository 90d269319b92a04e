"""The part that `accept` adds: the GPU tests, and each engine with a model of the user's choice."""

import logging
import os
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

from benchmarks import ROOT
from benchmarks.depth_ends import CAMERA
from benchmarks.depth_part import ENGINES, check_present
from benchmarks.results import FAILED, SKIPPED, Result
from benchmarks.suite import Suite
from depth.engines import check_engine
from depth.geometry import network_size
from rosbuf._support.extras import require

PART = "tests"
_LIMIT_SEC = 3600
_DETAIL_KEPT = 8000


def run(suite: Suite) -> None:
    for engine in ENGINES if suite.options.model else ():
        with suite.attempt(PART, engine, suite.options.model, ["plain"]):
            check_present(suite, engine)
            [worker] = suite.crew("plain").take(1)
            suite.record(worker.call(_against_float32, engine, suite.options.model).result(_LIMIT_SEC))
        suite.dismiss_crews()

    # One pytest for each group, so that a crash in one leaves the others' results.
    groups = {
        "GPU tests of the library": ["-m", "gpu and not ros", "--ignore=tests/depth", "tests"],
        "GPU tests of the depth node": ["-m", "gpu and not ros", "tests/depth"],
    }
    for name, arguments in groups.items():
        with suite.attempt(PART, name):
            suite.need_gpu()
            run_tests(suite, name, arguments)


def _against_float32(engine: str, model: str) -> Result:
    found = check_engine(engine, network_size(CAMERA), model=model, log=logging.getLogger())
    if found.fault:
        return Result(PART, engine, model, FAILED, detail=f"{found.engine} {found.fault}")
    errors = {"depth_error_percent": 100 * (found.depth_error or 0), "sky_error": found.sky_error or 0}
    return Result(PART, engine, model, figures=errors)


def run_tests(suite: Suite, name: str, arguments: Sequence[str]) -> None:
    require("pytest", "test")
    print(f"{PART}, {name}: running", file=sys.stderr, flush=True)
    folder = suite.new_folder()
    junit, log = folder / "junit.xml", folder / "log"
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-v",
        "-p",
        "no:cacheprovider",
        f"--junitxml={junit}",
        *arguments,
    ]
    with log.open("wb") as output:
        tests = subprocess.Popen(command, cwd=ROOT, stdout=output, stderr=output, start_new_session=True)
    try:
        tests.wait(_LIMIT_SEC)
    except subprocess.TimeoutExpired:
        pass
    finally:
        if tests.poll() is None:
            os.killpg(tests.pid, signal.SIGKILL)
    if tests.wait() in (0, 1) and junit.exists():  # 1 is "some failed"
        for result in _results_in(junit, name):
            suite.record(result)
    else:
        tail = log.read_text(errors="replace")[-_DETAIL_KEPT:]
        suite.record(
            Result(PART, name, status=FAILED, detail=f"{tail}\npytest ended with {tests.returncode}")
        )


def _results_in(junit: Path, group: str) -> Iterator[Result]:
    counts = Counter(passed=0, failed=0, skipped=0)
    for test in ElementTree.parse(junit).iter("testcase"):
        name = f"{test.get('classname')}::{test.get('name')}"
        if problems := [*test.iter("failure"), *test.iter("error")]:
            counts["failed"] += 1
            detail = "\n".join(each.text or "" for each in problems)[-_DETAIL_KEPT:]
            yield Result(PART, name, status=FAILED, detail=detail)
        elif (skip := test.find("skipped")) is not None:
            counts["skipped"] += 1
            yield Result(PART, name, status=SKIPPED, detail=skip.get("message", ""))
        else:
            counts["passed"] += 1
    yield Result(PART, group, figures=dict(counts))
