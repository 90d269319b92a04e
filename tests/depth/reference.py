"""The official implementation's outputs for the seeded weights, and how close an engine must come."""

from pathlib import Path

import numpy as np

from depth.geometry import Size

GOLDEN = Path(__file__).with_name("golden")


class Reference:
    def __init__(self, name):
        with np.load(GOLDEN / f"{name}.npz") as stored:
            self.depth, self.sky = stored["depth"], stored["sky"]
            self.size = Size(int(stored["height"]), int(stored["width"]))
            generator = np.random.RandomState(int(stored["seed"]))
        self.image = generator.standard_normal((3, *self.size)).astype(np.float32)

    def check_float32(self, depth, sky, tolerance=3e-5):
        assert self._rms_error(depth, self.depth) < tolerance
        assert self._rms_error(sky, self.sky) < tolerance

    def check_float16(self, depth, sky):
        assert np.mean(np.abs(self._sample(depth) / self.depth - 1)) < 4e-3
        assert self._rms_error(sky, self.sky) < 1e-2

    def _sample(self, output):
        return np.asarray(output).reshape(self.size)[::4, ::4]

    def _rms_error(self, output, expected):
        return np.sqrt(np.mean((self._sample(output) - expected) ** 2)) / expected.std()
