"""What a run is to do."""

import math
from dataclasses import dataclass

from depth.errors import DepthError
from depth.geometry import focal_from_field_of_view
from depth.weights import DEFAULT_MODEL

ASSUMED_HFOV = 60.0


@dataclass(frozen=True)
class RunSettings:
    """Plain values only: they reach the workers as JSON."""

    input: str
    out: str
    model: str = DEFAULT_MODEL
    engine: str = "auto"
    focal: float | None = None
    hfov: float | None = None
    frames: int | None = None

    def __post_init__(self) -> None:
        if self.focal is not None and self.hfov is not None:
            raise DepthError("--focal and --hfov say the same thing; give only one")
        if self.focal is not None and not 0 < self.focal < math.inf:
            raise DepthError(f"--focal is {self.focal:g}; give a positive number of pixels")
        if self.hfov is not None and not 0 < self.hfov < 180:
            raise DepthError(f"--hfov is {self.hfov:g}; give an angle between 0 and 180 degrees")
        if self.frames is not None and self.frames < 1:
            raise DepthError(f"--frames is {self.frames}; give 1 or more")

    @property
    def focal_is_assumed(self) -> bool:
        return self.focal is None and self.hfov is None

    def focal_for(self, width: int) -> float:
        return self.focal or focal_from_field_of_view(self.hfov or ASSUMED_HFOV, width)
