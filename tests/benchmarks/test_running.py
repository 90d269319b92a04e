import contextlib
import signal
import subprocess
import sys

import numpy as np
import pytest

from benchmarks import ROOT, accept, results
from benchmarks.cases import HEADLINE, SMALL, Case
from benchmarks.contestants import CONTESTANTS
from benchmarks.depth_ends import check_depth
from benchmarks.lane import Contestant, WrongFrameError
from benchmarks.memory import Gpu
from benchmarks.race import Entry, race
from benchmarks.suite import Mode, Options, Suite
from benchmarks.workers import UnavailableError
from rosbuf.testing import simulate_cuda

COMMAND = [sys.executable, "-m", "benchmarks"]


def benchmarks(*arguments):
    return subprocess.run([*COMMAND, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True)


@pytest.fixture
def suite(tmp_path):
    with contextlib.ExitStack() as cleanup:
        yield Suite(Options(Mode.QUICK), results.Run("quick", ""), tmp_path / "run.json", cleanup)


def test_a_quick_run_measures_what_the_machine_has_and_skips_the_rest(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    chosen = [f"--contestant={name}" for name in ("rosbuf-shm", "floor-shm", "rosbuf-cuda")]
    done = benchmarks("--mode=quick", "--part=transport", *chosen, "--out", tmp_path / "run.json")
    assert done.returncode == 0, done.stdout + done.stderr
    run = results.load(tmp_path / "run.json")
    assert run.finished
    for name in ("rosbuf-shm", "floor-shm"):
        figures = run.measured()["transport", name, str(HEADLINE)]
        assert 0 < figures["p50_us"] <= figures["p99_us"]
    assert "| transport, rosbuf-cuda | no usable GPU |" in (tmp_path / "run.md").read_text()


def test_simulated_cuda_is_never_timed():
    with simulate_cuda(), pytest.raises(UnavailableError, match="simulated"):
        Gpu()


def test_a_depth_frame_must_be_that_of_the_picture_shown():
    expected = np.array([[1.0, 2.0], [1.01, 2.02], [3.0, 1.0]])
    check_depth(np.float32([1.001, 2.0]), expected, shown=0)
    for seen in ([1.01, 2.02], [0.9, 1.8], [np.nan, 2.0]):
        with pytest.raises(WrongFrameError):
            check_depth(np.float32(seen), expected, shown=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "told"),
    [
        ("stale", "frame 8 holds 8 where 9 was written"),
        ("half stale", "frame 8 holds 8 where 9 was written"),
        ("one byte", "frame 1 holds 0 where 2 was written"),
        ("dies", "died with status -9"),
        ("hangs", "in faulty_fill"),
        ("unavailable", "it lacks a fence"),
    ],
)
def test_a_faulty_contestant_is_reported_and_the_others_go_on(suite, fault, told):
    contestants = [
        Contestant("faulty", "tests.benchmarks.faulty", False, (fault,)),
        CONTESTANTS["rosbuf-shm"],
    ]
    entries = [Entry(suite, "transport", each, Case(SMALL)) for each in contestants]
    entries[0].patience_sec = 5
    race(suite, entries, seconds=1)
    faulty, sound = suite.run.results
    assert (faulty.name, sound.name, sound.status) == ("faulty", "rosbuf-shm", "ok")
    assert faulty.status == ("skipped" if fault == "unavailable" else "failed")
    assert told in faulty.detail


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_is_cut_off_keeps_what_it_has(tmp_path, monkeypatch, ending):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    path = tmp_path / "run.json"
    with subprocess.Popen([*COMMAND, "--out", path], cwd=ROOT, stderr=subprocess.PIPE, text=True) as running:
        next(line for line in running.stderr if "take read handle, shm" in line)
        running.send_signal(ending)
        running.communicate()
    run = results.load(path)
    assert not run.finished
    assert ("micro", "allocate", "shm") in run.measured()
    assert ending == signal.SIGKILL or "It was cut off" in path.with_suffix(".md").read_text()


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_every_part_runs_without_a_failure(tmp_path):
    done = benchmarks("--mode=quick", "--out", tmp_path / "run.json")
    assert done.returncode == 0, done.stdout + done.stderr
    parts = {part for part, _, _ in results.load(tmp_path / "run.json").measured()}
    assert parts == {"micro", "transport", "depth", "scale"}


@pytest.mark.slow
def test_results_are_never_overwritten_and_wrong_names_are_refused(tmp_path):
    (tmp_path / "run.md").write_text("mine")
    assert "run.md exists" in benchmarks("--out", tmp_path / "run.json").stderr
    assert "there is no part 'all'; choose from micro" in benchmarks("--part=all").stderr
    assert [each.read_text() for each in tmp_path.iterdir()] == ["mine"]


@pytest.mark.slow
def test_accept_keeps_each_failed_and_skipped_test(suite, tmp_path):
    (tmp_path / "test_board.py").write_text(
        "import pytest\n"
        "def test_passes(): pass\n"
        "def test_fails(): raise OSError('no fence')\n"
        "def test_skips(): pytest.skip('no TensorRT')\n"
    )
    accept.run_tests(suite, "board", [str(tmp_path)])
    accept.run_tests(suite, "absent", [str(tmp_path / "absent")])
    failed, skipped, counts, absent = suite.run.results
    assert (failed.status, "OSError: no fence" in failed.detail) == ("failed", True)
    assert (skipped.status, skipped.detail) == ("skipped", "no TensorRT")
    assert counts.figures == {"passed": 1, "failed": 1, "skipped": 1}
    assert absent.status == "failed"
