import os
import tempfile

import pytest


@pytest.fixture
def open_directory(monkeypatch):
    """A runtime directory that every user can reach, which pytest's own are not."""
    with tempfile.TemporaryDirectory(dir="/tmp") as path:
        os.chmod(path, 0o1777)
        monkeypatch.setenv("ROSBUF_RUNTIME_DIR", path)
        yield path
