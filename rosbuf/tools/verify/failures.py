"""How `verify` tells that a set-up could not be run."""

from pathlib import Path

from rosbuf._support.terminal import printable
from rosbuf.errors import RosbufError

_LAST_LINES = 15
_LAST_BYTES = 8192


class VerifyError(RosbufError):
    """A set-up could not be run to its end, so there are no verdicts."""


def last_output(role: str, log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - _LAST_BYTES, 0))
        lines = file.read().decode(errors="replace").splitlines()[-_LAST_LINES:]
    if not lines:
        return f"The {role} printed nothing."
    return "\n".join(
        [f"The {role}'s last output:", *(f"  | {printable(line.expandtabs())}" for line in lines)]
    )
