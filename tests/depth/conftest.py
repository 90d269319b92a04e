import os
from pathlib import Path

import pytest
from safetensors.numpy import save_file

from depth.network.architecture import Architecture
from depth.network.seeded import seeded_tensors

pytest.register_assert_rewrite("tests.depth.command", "tests.depth.reference")

TINY = Architecture(width=64, blocks=4, tap_channels=(8, 8, 16, 16), head_channels=8)


@pytest.fixture(scope="session")
def tiny_tensors():
    return seeded_tensors(TINY)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory, tiny_tensors):
    """A folder with the real network at a size that takes a frame in a few hundredths of a second."""
    folder = tmp_path_factory.mktemp("tiny")
    save_file(dict(tiny_tensors), folder / "model.safetensors")
    return str(folder)


@pytest.fixture(autouse=True)
def _importable_from_any_directory(monkeypatch):
    """Child processes must find this checkout, installed or not."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
