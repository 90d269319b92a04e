import numpy as np
import onnx
import onnxruntime
import pytest
from typer.testing import CliRunner

from depth.cli import app
from depth.engines.onnx_file import OnnxFile
from depth.engines.onnx_runtime import reference_outputs
from depth.engines.sources import Weights
from depth.errors import DepthError
from depth.geometry import Size
from tests.depth.command import assert_one_error_line, rosbuf_depth
from tests.depth.reference import Reference


def test_an_exported_file_runs_as_its_weights_do(tmp_path, tiny_model):
    path, size = tmp_path / "model.onnx", Size(28, 42)
    result = CliRunner().invoke(app, ["export", tiny_model, "--size", "28x42", "-o", str(path)])
    assert "42 wide and 28 high" in result.output
    exported = OnnxFile(path)
    assert exported.fixed_size == size
    np.testing.assert_allclose(
        reference_outputs(exported, size), reference_outputs(Weights(tiny_model), size), rtol=1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_exported_file_has_the_cpp_nodes_tensors_and_the_official_outputs(tmp_path, precision):
    path = tmp_path / "model.onnx"
    result = rosbuf_depth("export", "seeded-small", "--size", "280x504", "--precision", precision, "-o", path)
    assert result.returncode == 0, result.stderr
    onnx.checker.check_model(path, full_check=True)
    weight_types = {tensor.data_type for tensor in onnx.load(path).graph.initializer} - {
        onnx.TensorProto.INT64
    }
    assert weight_types == {onnx.TensorProto.FLOAT if precision == "fp32" else onnx.TensorProto.FLOAT16}

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    assert [(end.name, end.type, end.shape) for end in session.get_inputs() + session.get_outputs()] == [
        ("image", "tensor(float)", [1, 3, 280, 504]),
        ("depth", "tensor(float)", [1, 1, 280, 504]),
        ("sky", "tensor(float)", [1, 1, 280, 504]),
    ]
    reference = Reference("small")
    check = reference.check_float32 if precision == "fp32" else reference.check_float16
    check(*session.run(None, {"image": reference.image[np.newaxis]}))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["seeded-small", "--size", "504"], "give HEIGHTxWIDTH"),
        (["seeded-small", "--size", "288x500"], "try 294x504"),
        (["seeded-small", "--precision", "int8"], "choose fp32 or fp16"),
        (["seeded-small", "-o", "absent/model.onnx"], "cannot write absent/model.onnx"),
        (["seeded-small", "--size", "140000x140000"], "at most 2016"),
        ([""], "no model ''"),
        (["seeded-huge"], "no model 'seeded-huge'"),
        (["own.onnx"], "own.onnx is already exported"),
        (["seeded-small", "-o", "model.safetensors"], "must end in .onnx"),
        (["seeded-small", "-o", "."], "must end in .onnx"),
    ],
)
def test_a_bad_request_is_refused_and_leaves_no_file(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DepthError, match=message):
        CliRunner().invoke(app, ["export", "-o", "model.onnx", *arguments], catch_exceptions=False)
    assert not list(tmp_path.iterdir())


def test_an_existing_file_is_replaced_only_with_overwrite(tmp_path, tiny_model):
    (path := tmp_path / "model.onnx").write_bytes(b"mine")
    command = ["export", tiny_model, "--size", "28x42", "-o", str(path)]
    with pytest.raises(DepthError, match=r"model\.onnx exists; .*--overwrite"):
        CliRunner().invoke(app, command, catch_exceptions=False)
    assert path.read_bytes() == b"mine"
    assert CliRunner().invoke(app, [*command, "--overwrite"]).exit_code == 0
    assert OnnxFile(path).fixed_size == (28, 42)


def test_a_refusal_is_one_line(tmp_path):
    assert_one_error_line(rosbuf_depth("export", "absent", "-o", tmp_path / "model.onnx"), "no model")
