"""The forms that the Neural Engine takes, and what the summary says of it."""

import numpy as np
import pytest

import irbridge
from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import TensorType, dtypes
from tests.support import coreml_runtime
from tests.support.coreml_cases import noise, onnx_model, save_graph
from tests.support.networks import normal


def engine_line(model, folder, **options):
    report = irbridge.convert(model, folder / "m.mlpackage", **options)
    (line,) = (line for line in str(report).splitlines() if "Neural Engine" in line)
    return line


@pytest.mark.parametrize(
    ("inputs", "options", "expected"),
    [
        ("float[2, 4] x", {}, "2 operations in float32 (pass precision='fp16')"),
        ("float[2, 4] x", {"precision": "fp16"}, "nothing known keeps it off"),
        ("float[2, 4] x", {"precision": "fp16", "keep_float": "*"}, "in float32 (see the notes"),
        ("float[n, 4] x", {"precision": "fp16"}, "Engine: every shape of a range but its default (pass dims={'n': N}"),
        ("float[n, 4] x", {"precision": "fp16", "dims": {"n": {2, 4}}}, "nothing known keeps it off"),
    ],
)
def test_the_summary_names_the_option_that_helps(tmp_path, inputs, options, expected):
    assert expected in engine_line(onnx_model(inputs, "t = Tanh(x)\ny = Softmax(t)"), tmp_path, **options)


def test_the_summary_names_what_the_engine_lacks(tmp_path):
    model = onnx_model("int32[3] i", "y = Gather(table, i)", table=noise(5, 4))
    assert engine_line(model, tmp_path, precision="fp16").endswith("1 gather, which it is reported to lack")


def unpacking_before_the_layer(path):
    (layer,) = (op for op in coreml_runtime.load(path).operations if op.op_type in ("linear", "matmul"))
    return (layer.weight if layer.op_type == "linear" else layer.y).op


@pytest.mark.parametrize(("kind", "least_snr"), [("palette4", 15), ("palette6", 25), ("palette8", 35)])
def test_a_palette_has_its_scales_in_a_few_tables(tmp_path, kind, least_snr):
    weight, x = normal(256, 192) * np.geomspace(0.01, 1, 192, dtype="f"), np.eye(256, dtype="f")
    model, path = onnx_model("float[256, 256] x", "y = MatMul(x, w)", w=weight), tmp_path / "m.mlpackage"
    report = irbridge.convert(model, path, weights=kind, precision="fp16", block_size=32)
    palette = unpacking_before_the_layer(path)
    assert palette.op_type == "constexpr_lut_to_dense"
    assert palette.lut.shape[0] > 1 and palette.lut.val.nbytes <= weight.size * int(kind[-1]) / 8 / 8
    error = coreml_runtime.run(path, {"x": x})["y"] - weight
    assert 10 * np.log10(np.square(weight).sum() / np.square(error).sum()) > least_snr
    assert [note.subject for note in report.notes if note.kind == "warning"] == ["`block_size`"]


def layer_with(weight, path):
    b = Builder()
    value = weight(b)
    return save_graph(b, [b.apply(ops.Linear(), b.input(TensorType(value.dtype, (16, 16)), "x"), value)], path)


def test_a_palette_whose_tables_would_outgrow_it_is_a_device_risk(tmp_path):
    def weight(b):
        palette = b.apply(
            ops.Palette(), b.constant(np.arange(64, dtype="u1").reshape(4, 16)), b.constant(noise(1, 1, 256, 1))
        )
        return b.apply(ops.Dequantize((1, 0)), palette, b.constant(noise(4, 1)))

    assert [note.kind for note in layer_with(weight, tmp_path / "m.mlpackage").notes] == ["device_risk"]


@pytest.mark.parametrize(
    ("stored", "read", "scale", "before"),
    [
        ("f2", dtypes.FLOAT32, 0.25, "constexpr_affine_dequantize"),
        ("f4", dtypes.FLOAT16, 0.25, "constexpr_affine_dequantize"),
        ("f4", dtypes.FLOAT16, 1e-6, "cast"),  # float16 would blur this scale.
    ],
)
def test_no_cast_stands_between_a_weight_and_its_layer(tmp_path, stored, read, scale, before):
    data, path = np.arange(64, dtype="i1").reshape(4, 16), tmp_path / "m.mlpackage"
    scales = np.full((1, 1), scale, stored)
    layer_with(lambda b: b.cast(b.apply(ops.Dequantize((0, 0)), b.constant(data), b.constant(scales)), read), path)
    assert unpacking_before_the_layer(path).op_type == before
    got = coreml_runtime.run(path, {"x": np.eye(16, dtype=read.numpy)})["y0"]
    np.testing.assert_array_equal(got, (data.T * scales).astype(read.numpy))
