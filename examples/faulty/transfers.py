"""Fails `transfers` on a GPU: its Buffers are shared, but it does the work on the host."""

from sound import Invert


class OnTheHost(Invert):
    def __init__(self) -> None:
        super().__init__()
        self.stream = None  # so each read handle downloads, and each write handle uploads


if __name__ == "__main__":
    OnTheHost.main()
