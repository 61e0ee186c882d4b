import numpy as np
import pytest

import irbridge
from irbridge import ops
from irbridge.errors import UsageError
from irbridge.ir.dtypes import FLOAT16, FLOAT32, INT8, INT16, UINT8
from tests.passes.quantization.judges import float_tensors, on_onnx_runtime, on_reference_model
from tests.passes.quantization.layers import Net

RUNNERS = {"m.onnx": on_onnx_runtime, "m.tosa": on_reference_model}


def network(dtype):
    """With data movement between each port and its quantisation."""
    n = Net(dtype, symmetric=dtype is INT16)
    image = n.feed(n.random.uniform(-1, 3, (1, 6, 5, 3)), FLOAT32)
    x = n.rounded(n.pad(n.transpose(image, (0, 3, 1, 2)), {2: (1, 0)}))
    y = n.rounded(n.conv(x, n.weight(4, 3, 3, 3), n.floats(4)))
    return n, n.as_it_is(n.reshape(n.pool(ops.MaxPool, y, 2, 2), (1, -1)))


@pytest.mark.parametrize("name", RUNNERS)
@pytest.mark.parametrize("dtype", [INT8, UINT8, INT16], ids=str)
def test_the_reported_parameters_give_the_float_results(dtype, name, tmp_path):
    n, model = network(dtype)
    irbridge.save(model, tmp_path / "float.onnx")
    (expected,) = on_onnx_runtime(tmp_path / "float.onnx", n.feeds)
    report = irbridge.save(model, tmp_path / name, integer_io=True)
    (given,), (result,) = report.result.inputs, report.result.outputs
    codes = np.clip(np.rint(n.feeds["x0"] / np.float32(given.scale)) + given.zero_point, *dtype.range)
    (got,) = RUNNERS[name](tmp_path / name, {"x0": codes.astype(dtype.numpy)})
    real = (got.view(dtype.numpy).astype(float) - result.zero_point) * result.scale
    np.testing.assert_allclose(real, expected, atol=1.01 * result.scale)
    assert any(f"{dtype} with scale" in note.detail for note in report.notes)
    assert name == "m.onnx" or float_tensors(tmp_path / name) == []


@pytest.mark.parametrize("name", [*RUNNERS, "m.mlpackage"])
@pytest.mark.parametrize("dtype", [INT8, UINT8], ids=str)
def test_the_file_remembers_the_parameters(dtype, name, tmp_path):
    n, model = network(dtype)
    report = irbridge.save(model, tmp_path / name, integer_io=True)
    assert irbridge.verify(model, tmp_path / name, data={"x0": n.feeds["x0"] * 1.2}).ok
    again = irbridge.load(tmp_path / name)
    scale, zero_point = again.inputs[0].quantization
    assert (scale, zero_point) == (report.result.inputs[0].scale, report.result.inputs[0].zero_point)
    assert not again.graph.inputs[0].dtype.is_float


def test_casts_to_half_precision_are_looked_through(tmp_path):
    n = Net()
    half = n.cast(n.feed(np.zeros((2, 3)), FLOAT32), FLOAT16)
    parameters = n.scalar(0.25, FLOAT16, 2), n.scalar(5, INT8, 2)
    codes = n.reverse(n.apply(ops.Quantize((0, 0), INT8), half, *parameters), 1)
    model = n.as_it_is(n.cast(n.apply(ops.Dequantize((0, 0)), codes, *parameters), FLOAT32))
    report = irbridge.save(model, tmp_path / "m.tosa", integer_io=True)
    assert (report.result.outputs[0].scale, report.result.outputs[0].zero_point) == (0.25, 5)
    data = np.arange(6, dtype=np.int8).reshape(2, 3)
    np.testing.assert_array_equal(on_reference_model(tmp_path / "m.tosa", {"x0": data})[0], data[:, ::-1])


def test_an_input_with_two_scales_stays_float_and_says_so(tmp_path):
    n = Net()
    x = n.feed(np.arange(4), FLOAT32)
    y = n.rounded(n.add(n.dequantize(n.quantize(x, 0.1), 0.1), n.dequantize(n.quantize(x, 0.2), 0.2)))
    report = irbridge.save(n.as_it_is(y), tmp_path / "m.tosa", integer_io=True)
    assert [port.dtype for port in (*report.result.inputs, *report.result.outputs)] == ["float32", "int8"]
    assert [note.subject for note in report.notes if note.kind == "warning"] == ["input 'x0'"]


def test_a_model_without_quantised_ends_is_refused(tmp_path):
    n = Net()
    model = n.as_it_is(n.apply(ops.Linear(), n.feed(np.ones((2, 8)), FLOAT32), n.weight(4, 8)))
    with pytest.raises(UsageError, match="integer_io=True needs an input that is quantised"):
        irbridge.save(model, tmp_path / "m.tosa", integer_io=True)
    assert not (tmp_path / "m.tosa").exists()
