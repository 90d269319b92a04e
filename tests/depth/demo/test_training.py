"""The script that made the bundled model must go on working as the network's code changes."""

import importlib.util
import logging
from pathlib import Path
from random import Random

import numpy as np
import pytest

from depth.engines import EngineBuilder
from depth.network.architecture import Architecture
from depth.weights import load_model

torch = pytest.importorskip("torch")


@pytest.fixture
def script():
    path = Path(__file__).parents[3] / "tools" / "train_demo_model.py"
    specification = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # on a busy machine, threads that wait for each other are far slower
    yield module
    torch.set_num_threads(threads)


@pytest.mark.slow
def test_training_lowers_the_loss_and_its_file_computes_what_was_trained(script, tmp_path):
    torch.manual_seed(0)
    size = script.SIZES[0]
    batch = script.make_batch([script.shoot(0), script.shoot(1)], size, Random(0))
    weights = script.initial_weights()
    # Finding the bases of the large matrices would take most of the test's time.
    optimisers = [script.Soap(w, rotate=w.ndim == 4 and w[0].numel() < 200) for w in weights.values()]
    losses = []
    for step in range(1, 6):
        loss = script.loss_of(weights, batch)
        loss.backward()
        losses.append(loss.item())
        for optimiser in optimisers:
            optimiser.step(step, 3e-4)
    assert losses[-1] < 0.95 * losses[0]

    path = tmp_path / "trained.safetensors"
    script.save(weights, path)
    assert Architecture.of(load_model(str(path)).tensors) == Architecture.of(load_model("demo").tensors)
    builder = EngineBuilder(model=str(path), engine="onnxruntime", gpu_in_use=False, log=logging.getLogger())
    assert builder.longest_side == max(size)
    engine = builder.build(size)
    engine.image[...] = batch.images[0].numpy()
    raw, sky = engine.infer()
    with torch.no_grad():
        log_depth, sky_logit = script.predict(weights, batch.images[:1])
    np.testing.assert_allclose(np.log(raw), log_depth[0], atol=5e-3)
    np.testing.assert_allclose(sky, sky_logit[0].relu(), atol=5e-3)
