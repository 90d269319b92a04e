"""What is measured on a depth engine alone, in the process of the unmigrated node that holds it."""

import pkgutil
from collections import defaultdict
from pathlib import Path
from time import perf_counter

import numpy as np

import rosbuf
from benchmarks.depth_ends import CAMERA, FOCAL, PICTURES, Setup, picture, spots_of
from benchmarks.depth_nodes import NETWORK, NO_SKY, Stages, node_for
from benchmarks.memory import Host, address_of
from benchmarks.results import Figures
from depth.estimator import new_processor
from depth.geometry import metres_per_unit


def build_engine(setup: Setup, folder: Path) -> float:
    start = perf_counter()
    node_for(setup, False, folder).build()
    return perf_counter() - start


def compare_with_reference(setup: Setup, folder: Path) -> Figures:
    """The official implementation's outputs and the tolerances are those of the tests."""
    reference = pkgutil.resolve_name("tests.depth.reference:Reference")(setup.model.removeprefix("seeded-"))
    raw, sky = node_for(setup, False, folder).infer(reference.image)
    error = np.nan_to_num(np.abs(raw[::4, ::4] / reference.depth - 1), nan=1, posinf=1).mean()
    try:
        (reference.check_float16 if setup.on_gpu else reference.check_float32)(raw, sky)
    except AssertionError:
        outside = 1
    else:
        outside = 0
    return {"depth_error_percent": 100 * float(error), "frames_outside_tolerance": outside}


def expected_depths(setup: Setup, folder: Path) -> list[list[float]]:
    node = node_for(setup, False, folder)
    depths = [node.estimate(picture(index), FOCAL, FOCAL) for index in range(PICTURES)]
    return [spots_of(Host(), address_of(each)).tolist() for each in depths]


def time_migrated_stages(setup: Setup, folder: Path, repeats: int) -> dict[str, list[float]]:
    """DepthNode's steps, each followed by a wait that the node itself never makes."""
    node, processor = node_for(setup, False, folder), new_processor(setup.on_gpu)
    times: dict[str, list[float]] = defaultdict(list)
    scale = metres_per_unit(FOCAL, FOCAL, CAMERA, NETWORK)
    image, depth = rosbuf.buffer_from(picture(0)), rosbuf.allocate_buffer(4 * CAMERA.height * CAMERA.width)
    with (
        rosbuf.from_input_buffer(image, node.stream) as source,
        rosbuf.from_output_buffer(depth, node.stream) as target,
    ):
        pixels, metres = source.array((*CAMERA, 3)), target.array(CAMERA, "float32")
        for _ in range(1 + repeats):
            stages = Stages(lambda stage, seconds: times[stage].append(seconds), node.stream)
            processor.preprocess(pixels, "bgr8", node.engine.image)
            stages.end("preprocess")
            raw, sky = node.engine.infer()
            stages.end("network")
            processor.postprocess(raw, sky, scale, NO_SKY, metres)
            stages.end("postprocess")
    return {stage: each[1:] for stage, each in times.items()}  # the first compiles kernels
