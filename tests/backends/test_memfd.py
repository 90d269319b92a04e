import fcntl
import os
import subprocess

import pytest

from rosbuf._support.children import python_command
from rosbuf.backends import memfd

AS_IN_CONDA = """
import fcntl, os
for module in (fcntl, os):
    for name in dir(module):
        if "SEAL" in name or name.startswith(("MFD_", "memfd_")):
            delattr(module, name)
import rosbuf
assert rosbuf.buffer_from(b"bytes").to_bytes() == b"bytes"
"""


def test_shm_works_on_a_python_that_was_built_without_memfd(monkeypatch):
    monkeypatch.setenv("ROSBUF_BACKEND", "shm")
    subprocess.run(python_command(f"exec({AS_IN_CONDA!r})"), check=True)


@pytest.mark.skipif(not hasattr(fcntl, "F_GET_SEALS"), reason="this Python has no numbers to compare with")
def test_new_memory_keeps_its_size_and_is_not_inherited():
    memory = memfd.create("test", 4096)
    assert fcntl.fcntl(memory, fcntl.F_GET_SEALS) == fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW
    assert not os.get_inheritable(memory.fileno())
