import json
import subprocess
import sys

import numpy as np
import pytest

from depth.engines import choose_engine
from depth.engines.onnx_runtime import OnnxRuntimeEngine
from depth.errors import DepthError
from depth.geometry import Size
from depth.network.architecture import BACKBONE, LARGE, SMALL
from depth.network.folding import fold_weights
from depth.network.forward import forward
from depth.weights import load_model
from tests.depth.reference import GOLDEN, Reference


@pytest.mark.parametrize(("name", "architecture"), [("small", SMALL), ("large", LARGE)])
def test_tensor_names_and_shapes_are_the_official_ones(name, architecture):
    official = json.loads((GOLDEN / f"{name}.tensors.json").read_text())
    assert {f"model.{key}": list(shape) for key, shape in architecture.tensor_shapes().items()} == official


@pytest.mark.parametrize("name", ["small", pytest.param("large", marks=pytest.mark.slow)])
def test_onnx_runtime_matches_the_official_outputs(name):
    reference = Reference(name)
    engine = OnnxRuntimeEngine(load_model(f"seeded-{name}").tensors, reference.size)
    engine.image[...] = reference.image
    reference.check_float32(*engine.infer())


def test_pytorch_operations_match_the_official_outputs():
    torch = pytest.importorskip("torch")
    from depth.network.torch_operations import TorchOperations

    # MKL's first exp can be inexact if several threads make it at once (pytorch/pytorch#188792).
    torch.zeros(1).exp()
    reference = Reference("small")
    weights = fold_weights(load_model("seeded-small").tensors, reference.size)
    operations = TorchOperations(weights, "cpu", torch.float32)
    reference.check_float32(
        *forward(operations, SMALL, torch.from_numpy(reference.image[None]), reference.size)
    )


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["small", "large"])
def test_pytorch_engine_matches_the_official_outputs_on_every_replay(name):
    pytest.importorskip("torch")
    reference = Reference(name)
    engine = choose_engine("torch", True, pytest.fail)(load_model(f"seeded-{name}").tensors, reference.size)
    for _ in range(2):
        engine.image.fill(0)
        engine.infer()
        engine.image.set(reference.image)
        reference.check_float16(*(output.get() for output in engine.infer()))


@pytest.mark.parametrize("size", [Size(14, 14), Size(70, 42), Size(378, 504)], ids=str)
def test_odd_and_even_patch_grids_give_outputs_of_the_input_size(tiny_tensors, size):
    depth, sky = OnnxRuntimeEngine(tiny_tensors, size).infer()
    assert depth.shape == sky.shape == size
    assert (depth > 0).all()


def test_the_position_table_is_used_as_it_is_on_its_own_grid(tiny_tensors):
    name = f"{BACKBONE}.pos_embed"
    assert np.array_equal(fold_weights(tiny_tensors, Size(518, 518))[name], tiny_tensors[name])


def test_the_cpu_engine_needs_no_pytorch(tiny_model):
    script = f"""
import sys
sys.modules["torch"] = None
from depth.engines import choose_engine
from depth.geometry import Size
from depth.weights import load_model
engine = choose_engine("auto", True, print)(load_model({tiny_model!r}).tensors, Size(14, 28))
print(engine.name, engine.infer()[0].shape)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "passing over the torch engine" in result.stdout
    assert result.stdout.endswith("onnxruntime (14, 28)\n")


@pytest.mark.parametrize(("name", "message"), [("torch", "needs a GPU"), ("tflite", "choose one of auto")])
def test_an_engine_that_cannot_run_is_refused_not_replaced(name, message):
    with pytest.raises(DepthError, match=message):
        choose_engine(name, False, pytest.fail)
