"""The part that `accept` adds: the GPU tests, and each engine with a model of the user's choice."""

import contextlib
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
from rosbuf._support.children import describe_exit
from rosbuf._support.extras import require

PART = "tests"
# The slow tests hold a soak that alone may take longer than all the rest of `accept`.
_GPU_TESTS = ("-m", "gpu and not slow and not ros", "tests")
_MOST_WORKERS = 8
_LIMIT_SEC = 3600
_STOPPING_SEC = 15
_DETAIL_KEPT = 8000


def run(suite: Suite) -> None:
    for engine in ENGINES if suite.options.model else ():
        with suite.attempt(PART, engine, suite.options.model, ["plain"]):
            check_present(suite, engine)
            [worker] = suite.crew("plain").take(1)
            suite.record(worker.call(_against_float32, engine, suite.options.model).result(_LIMIT_SEC))
        suite.dismiss_crews()

    with suite.attempt(PART, "GPU tests"):
        suite.need_gpu()
        run_tests(suite, "GPU tests", _GPU_TESTS)


def _against_float32(engine: str, model: str) -> Result:
    found = check_engine(engine, network_size(CAMERA), model=model, log=logging.getLogger())
    if found.fault:
        return Result(PART, engine, model, FAILED, detail=f"{found.engine} {found.fault}")
    errors = {"depth_error_percent": 100 * (found.depth_error or 0), "sky_error": found.sky_error or 0}
    return Result(PART, engine, model, figures=errors)


def run_tests(suite: Suite, name: str, arguments: Sequence[str]) -> None:
    """Records each test that failed or was skipped, and the counts, even if the run is interrupted."""
    for module in ("pytest", "xdist", "pytest_timeout"):
        require(module, "test")
    print(f"{PART}, {name}: running", file=sys.stderr, flush=True)
    folder = suite.new_folder()
    junit, log = folder / "junit.xml", folder / "log"
    with log.open("wb") as output:
        command = [*_pytest_command(), f"--junitxml={junit}", *arguments]
        tests = subprocess.Popen(command, cwd=ROOT, stdout=output, stderr=output, start_new_session=True)
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            tests.wait(_LIMIT_SEC)
    finally:
        status = _stop(tests)
        for result in _results_in(junit, name) if junit.exists() else ():
            suite.record(result)
        if status not in (0, 1) or not junit.exists():  # 1 is "some failed"
            tail = log.read_text(errors="replace")[-_DETAIL_KEPT:]
            suite.record(Result(PART, name, status=FAILED, detail=f"{tail}\npytest {describe_exit(status)}"))


def _pytest_command() -> list[str]:
    # A test that crashes costs only its worker. Each gets two cores, since most tests start processes.
    workers = max(1, min(len(os.sched_getaffinity(0)) // 2, _MOST_WORKERS))
    # Named, for those who have set PYTEST_DISABLE_PLUGIN_AUTOLOAD against ROS's own plug-ins.
    plugins = ["-p", "xdist", "-p", "timeout", "-p", "no:cacheprovider"]
    return [sys.executable, "-m", "pytest", "-v", *plugins, f"-n{workers}", "--dist=worksteal"]


def _stop(tests: "subprocess.Popen[bytes]") -> int:
    """Interrupted, pytest still writes the results that it has."""
    for ending in (signal.SIGINT, signal.SIGKILL):
        if tests.poll() is None:
            os.killpg(tests.pid, ending)
            with contextlib.suppress(subprocess.TimeoutExpired):
                tests.wait(_STOPPING_SEC)
    return tests.wait()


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
        elif test.get("name"):  # one that was interrupted has none
            counts["passed"] += 1
    if counts.total():
        yield Result(PART, group, figures=dict(counts))
