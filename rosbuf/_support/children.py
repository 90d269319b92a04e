"""Starting a Python process of our own, and saying how a process ended."""

import signal
import sys


def python_command(code: str) -> list[str]:
    """A child that imports from where we do. With `-m`, the current directory would come first."""
    return [sys.executable, "-c", f"import sys; sys.path[:] = {list(map(str, sys.path))!a}; {code}"]


def describe_exit(status: int) -> str:
    """The rest of a sentence about the process, from its `Popen.returncode`."""
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"
