import os

import pytest

from benchmarks import accept


@pytest.mark.slow
def test_accept_keeps_each_failed_and_skipped_test(suite, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (tmp_path / "test_board.py").write_text(
        "import pytest\n"
        "@pytest.mark.timeout(60)\n"
        "def test_passes(): pass\n"
        "def test_fails(): raise OSError('no fence')\n"
        "def test_skips(): pytest.skip('no TensorRT')\n"
    )
    accept.run_tests(suite, "board", ["--strict-markers", "-n1", str(tmp_path)])
    accept.run_tests(suite, "absent", [str(tmp_path / "absent")])
    failed, skipped, counts, absent = suite.run.results
    assert (failed.status, "OSError: no fence" in failed.detail) == ("failed", True)
    assert (skipped.status, skipped.detail) == ("skipped", "no TensorRT")
    assert counts.figures == {"passed": 1, "failed": 1, "skipped": 1}
    assert absent.status == "failed"


@pytest.mark.slow
def test_a_test_that_crashes_costs_no_other_its_result(suite, tmp_path):
    (tmp_path / "test_board.py").write_text(
        "import os\ndef test_crashes(): os._exit(3)\ndef test_passes(): pass\n"
    )
    accept.run_tests(suite, "board", [str(tmp_path)])
    crashed, counts = suite.run.results
    assert (crashed.status, "test_crashes" in crashed.name) == ("failed", True)
    assert counts.figures == {"passed": 1, "failed": 1, "skipped": 0}


@pytest.mark.slow
def test_tests_that_are_interrupted_keep_the_results_so_far(suite, tmp_path):
    (tmp_path / "test_board.py").write_text(
        "import threading\ndef test_passes(): pass\ndef test_hangs(): threading.Event().wait()\n"
    )
    (tmp_path / "conftest.py").write_text(
        "import os, signal\n"
        "def pytest_runtest_logstart(nodeid):\n"
        "    if 'test_hangs' in nodeid and os.getsid(0) == os.getpid():  # not in its worker\n"
        f"        os.kill({os.getpid()}, signal.SIGINT)\n"
    )
    with pytest.raises(KeyboardInterrupt):
        accept.run_tests(suite, "board", ["-n1", str(tmp_path)])
    counts, ending = suite.run.results
    assert counts.figures == {"passed": 1, "failed": 0, "skipped": 0}
    assert ending.status == "failed"


@pytest.mark.slow
def test_a_file_that_cannot_be_imported_costs_no_other_its_result(suite, tmp_path):
    (tmp_path / "test_broken.py").write_text("import absent_from_this_board\n")
    (tmp_path / "test_board.py").write_text("def test_passes(): pass\n")
    accept.run_tests(suite, "board", ["-n2", str(tmp_path)])
    broken, counts = suite.run.results
    assert "absent_from_this_board" in broken.detail
    assert counts.figures == {"passed": 1, "failed": 1, "skipped": 0}
