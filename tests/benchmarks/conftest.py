import contextlib

import pytest

from benchmarks import results
from benchmarks.suite import Mode, Options, Suite


@pytest.fixture
def suite(tmp_path):
    with contextlib.ExitStack() as cleanup:
        yield Suite(Options(Mode.QUICK), results.Run("quick", ""), tmp_path / "run.json", cleanup)
