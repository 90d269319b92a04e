"""Starting other programs, and repeating what they said."""

import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from rosbuf.errors import ConfigurationError


def python_command(code: str) -> list[str]:
    """A child that imports from where we do, and not from the current directory."""
    return [sys.executable, "-c", f"import sys; sys.path[:] = {list(map(str, sys.path))!a}; {code}"]


def start_users_command(command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(command, **options)
    except OSError as error:
        program = command[0]
        raise ConfigurationError(f"cannot run {program!r}: {error.strerror}; {_cure(program)}") from error


def _cure(program: str) -> str:
    if re.match(r"\w+=", program):
        return "no shell runs the command, so put `env` before it"
    if program.endswith(".py") and (" " not in program or os.path.exists(program)):
        return f"write `python {shlex.quote(program)}`"
    return "check the name, and give each argument as a word of its own"


def describe_exit(status: int) -> str:
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def printable(line: str) -> str:
    """Other processes' words must not steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
