"""Untrained weights that anyone can reproduce, for tests and timing.

The reference outputs in the tests were computed from exactly these numbers, so the rule must not change.
"""

import math
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from depth.arrays import Floats
from depth.network.architecture import Architecture, Tensors

SEED = 1


def seeded_tensors(architecture: Architecture) -> Tensors:
    shapes = architecture.tensor_shapes()
    # Each tensor has a generator of its own, and NumPy draws without the GIL.
    with ThreadPoolExecutor() as pool:
        return dict(zip(shapes, pool.map(_draw, shapes, shapes.values()), strict=True))


def _draw(name: str, shape: tuple[int, ...]) -> Floats:
    # RandomState, unlike Generator, gives the same numbers in every NumPy release.
    generator = np.random.RandomState((zlib.crc32(f"model.{name}".encode()) + SEED) % 2**32)
    noise = generator.standard_normal(shape)
    kind = name.rpartition(".")[2]
    if kind == "weight" and len(shape) > 1:
        noise /= math.sqrt(math.prod(shape[1:]))  # by fan-in, so that activations stay near one
        return noise.astype(np.float32)
    mean, spread = {"weight": (1, 0.1), "bias": (0, 0.05), "gamma": (0.3, 0.05)}.get(kind, (0, 0.2))
    return (mean + spread * noise).astype(np.float32)
