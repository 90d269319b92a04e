"""The processes of one set-up: starting them, asking them, measuring them and leaving none behind."""

import contextlib
import json
import mmap
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rosbuf._support.children import describe_exit, python_command
from rosbuf.tools._children import printable, start_users_command
from rosbuf.tools.verify.settings import VerifyError

POLL_SEC = 0.05
_MARK_VARIABLE = "ROSBUF_VERIFY_MARK"
_EXIT_GRACE_SEC = 3.0
_LAST_LINES = 15
_LAST_BYTES = 8192


def _find(mark: str, session: int | None) -> list[int]:
    """The node's live processes: those of its session, and any that left it but inherited the mark."""
    entry = os.fsencode(f"{_MARK_VARIABLE}={mark}")
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError):  # it has gone, or is another user's
            state, _, _, its_session = Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2].split()[:4]
            if state != b"Z" and (
                int(its_session) == session
                or entry in Path(f"/proc/{name}/environ").read_bytes().split(b"\0")
            ):
                found.append(int(name))
    return found


def _signal(pids: Sequence[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def kill_marked(mark: str, session: int | None = None) -> None:
    deadline = time.monotonic() + _EXIT_GRACE_SEC
    while (pids := _find(mark, session)) and time.monotonic() < deadline:
        _signal(pids, signal.SIGKILL)
        time.sleep(POLL_SEC / 5)


def last_output(role: str, log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - _LAST_BYTES, 0))
        lines = file.read().decode(errors="replace").splitlines()[-_LAST_LINES:]
    if not lines:
        return f"The {role} printed nothing."
    return "\n".join(
        [f"The {role}'s last output:", *(f"  | {printable(line.expandtabs())}" for line in lines)]
    )


class NodeUnderTest:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], folder: Path) -> None:
        self.log = folder / "node.log"
        self._mark = str(folder)
        with self.log.open("wb") as log:
            self._process = start_users_command(
                command,
                env={**environment, _MARK_VARIABLE: self._mark, "PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def pids(self) -> list[int]:
        return _find(self._mark, self._process.pid)

    def how_it_ended(self) -> str | None:
        """None while it runs, also if only a launcher has finished and left the node running."""
        status = self._process.poll()
        return None if status is None or (status == 0 and self.pids()) else describe_exit(status)

    def stop(self) -> None:
        try:
            # As Ctrl-C would, unless we were started in the background and it inherited deafness to that.
            deaf = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
            _signal(self.pids(), signal.SIGTERM if deaf else signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_GRACE_SEC)
        finally:
            kill_marked(self._mark, self._process.pid)
            self._process.poll()


def resident_bytes(pids: Sequence[int]) -> int:
    return _total(pids, lambda folder: int((folder / "statm").read_text().split()[1]) * mmap.PAGESIZE)


def descriptors(pids: Sequence[int]) -> int:
    return _total(pids, lambda folder: len(os.listdir(folder / "fd")))


def _total(pids: Sequence[int], measure: Callable[[Path], int]) -> int:
    total = 0
    for pid in pids:
        with contextlib.suppress(OSError):  # it has gone
            total += measure(Path(f"/proc/{pid}"))
    return total


class End:
    """Our side of a source or a sink."""

    def __init__(
        self,
        role: str,
        arguments: Sequence[Any],
        environment: Mapping[str, str],
        folder: Path,
        patience_sec: float,
    ) -> None:
        self._role = role
        self._patience_sec = patience_sec
        self._log = folder / f"{role}.log"
        command = python_command("from rosbuf.tools.verify.ends import main; main()")
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [*command, role, str(folder), json.dumps(arguments)],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,  # Ctrl-C is ours to handle
            )

    def call(self, method: str, *arguments: Any) -> Any:
        calls, answers = self._process.stdin, self._process.stdout
        assert calls is not None
        assert answers is not None
        with contextlib.suppress(BrokenPipeError):
            os.write(calls.fileno(), json.dumps([method, *arguments]).encode() + b"\n")
        if not select.select([answers], [], [], self._patience_sec)[0]:
            raise VerifyError(
                f"the {self._role} was stuck for {self._patience_sec:g} s, as it is when the node's "
                "GPU work never finishes"
            )
        if not (line := answers.readline()):
            ending = describe_exit(self._process.wait())
            raise VerifyError(f"the {self._role} {ending}. {last_output(self._role, self._log)}")
        answer = json.loads(line)
        if "error" in answer:
            raise VerifyError(answer["error"])
        return answer["value"]

    def stop(self) -> None:
        with self._process:
            self._process.kill()
