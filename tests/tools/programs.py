"""Running the `rosbuf` command and small programs, as a user would."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
FAKE_CUPTI = Path(__file__).with_name("fake_cupti")
ROSBUF = [sys.executable, "-m", "rosbuf"]


def environment(*search_path, **variables):
    folders = [*search_path, ROOT, os.environ.get("PYTHONPATH")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, filter(None, folders))), **variables}


def faked(*search_path, **variables):
    """An environment in which CUPTI is the fake one, and no GPU is used."""
    return environment(FAKE_CUPTI, *search_path, ROSBUF_BACKEND="shm", **variables)


def start(*command, env=None, **options):
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.Popen(
        list(map(str, command)), env=env or environment(), text=True, start_new_session=True, **options
    )


def finish(process):
    try:
        stdout, stderr = process.communicate(timeout=110)
    except BaseException:
        process.terminate()
        print(*process.communicate(timeout=8))
        raise
    print(stdout, stderr)  # which pytest shows if the test fails
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run(*command, **options):
    return finish(start(*command, **options))


def script(folder, text, name="program.py"):
    path = folder / name
    path.write_text(textwrap.dedent(text))
    return path


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False
