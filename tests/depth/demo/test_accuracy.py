from dataclasses import astuple

import numpy as np
import pytest

from depth.demo.accuracy import Accuracy


def accuracy(metres, truth):
    return astuple(Accuracy.of_frame(np.float32(metres), np.float32(truth)))


def test_errors_are_relative_to_the_truth_and_leave_out_only_the_true_sky():
    assert accuracy([2.1, 3.0, 50.0], [2.0, 4.0, np.inf]) == pytest.approx((0.15, 0.55, 0.5), abs=1e-6)


@pytest.mark.parametrize("missing", [np.nan, np.inf])
def test_a_pixel_without_depth_counts_as_wholly_wrong(missing):
    assert accuracy([missing, 4.0], [2.0, 4.0]) == (0.5, 1.0, 0.5)
