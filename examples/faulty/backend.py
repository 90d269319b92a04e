"""Fails `backend`: its subscription accepts only CPU data, so each frame is copied to it.

On a GPU it fails `transfers` too, because it then uploads the frame.
"""

from sound import Invert


class CpuOnly(Invert):
    backends = "cpu"


if __name__ == "__main__":
    CpuOnly.main()
