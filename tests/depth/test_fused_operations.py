"""Our half-precision kernels against PyTorch's own operations."""

import numpy as np
import pytest

from depth.geometry import Size

pytestmark = pytest.mark.gpu


@pytest.fixture
def compare():
    torch = pytest.importorskip("torch")
    from depth.network.fused_operations import FusedOperations
    from depth.network.torch_operations import TorchOperations

    random = np.random.default_rng(0)
    weights = {
        "conv.weight": random.standard_normal((16, 24, 3, 3), np.float32) / 15,
        "conv.bias": random.standard_normal(16, np.float32),
    }

    def compare(operation, size):
        with torch.cuda.stream(torch.cuda.Stream()):
            ours, theirs = FusedOperations(weights), TorchOperations(weights, "cuda", torch.float16)
            x = torch.from_numpy(random.standard_normal((1, 24, *size), np.float32)).cuda()
            x = ours.to_working_precision(x)
            torch.testing.assert_close(operation(ours, x), operation(theirs, x), atol=5e-3, rtol=2e-3)

    return compare


@pytest.mark.parametrize(("source", "target"), [((10, 18), (20, 36)), ((16, 29), (28, 51)), ((1, 2), (1, 7))])
def test_resizing_agrees(compare, source, target):
    compare(lambda operations, x: operations.resize(x, Size(*target)), source)


@pytest.mark.parametrize("relu", [False, True])
def test_a_convolution_with_its_bias_agrees(compare, relu):
    compare(lambda operations, x: operations.conv(x, "conv", padding=1, relu=relu), (9, 13))
