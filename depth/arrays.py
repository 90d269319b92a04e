"""Names for the two kinds of array."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# A CuPy array where the work is on the GPU, otherwise a NumPy array.
Array: TypeAlias = Any
Floats = NDArray[np.float32]
