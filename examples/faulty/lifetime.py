"""Fails `lifetime`: it keeps a view of each output, and uses it as scratch space for the next."""

from typing import Any

from sound import Invert


class Scribbler(Invert):
    scratch: Any = None

    def invert(self, source: Any, target: Any) -> None:
        if self.scratch is not None and self.scratch.shape == source.shape:
            self.scratch[...] = source  # a subscriber may still be reading this
            source = self.scratch
        super().invert(source, target)
        self.scratch = target[:]


if __name__ == "__main__":
    Scribbler.main()
