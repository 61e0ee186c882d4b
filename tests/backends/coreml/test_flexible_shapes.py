"""One conversion serves several sizes."""

import numpy as np
import pytest

import irbridge
from tests.support.coreml_cases import assert_same, convert_and_compare, feeds_for, noise, onnx_model
from tests.support.coreml_runtime import operator_counts, specification
from tests.support.onnx_runtime import run_onnx

IMAGE, RUNS = "float[1,2,h,w] x", ({"h": 4, "w": 7}, {"h": 9, "w": 4})
SIZES = "s = Shape(x) h = Slice(s, two, three) w = Slice(s, three, four) "
NUMBERS = {"zero": [0], "one": [1], "two": [2], "three": [3], "four": [4], "last": [-1], "end": [2**62]}

CASES = {
    "reshape": ("y0 = Flatten<axis=3>(x) y1 = Squeeze(x, zero) y2 = Unsqueeze(x, three)", {}),
    "slices from either end": (
        "y0 = Slice(x, one, end, two) y1 = Slice(x, zero, last, three) y2 = Slice(x, last, end, two) "
        "y3 = Slice(x, one, three, three) y4 = Slice(x, one, end, two, two) y5 = Slice(x, last, zero, three, last)",
        {},
    ),
    "an element of a flexible axis": ("y0 = Gather<axis=2>(x, i) y1 = Gather<axis=3>(x, j)", {"i": -1, "j": 2}),
    "an empty slice": ("y = Slice(x, three, three, two)", {}),
    "a table cut to size": (SIZES + "y = Slice(t, zero, h, zero)", {"t": noise(20, 3)}),
    "sizes as data": (SIZES + "p = Mul(h, w) y0 = Div(p, three) y1 = ConstantOfShape(s)", {}),
    "expand": (SIZES + "y = Expand(k, s)", {"k": noise(2, 1, 1)}),
    "range": (SIZES + "n = Squeeze(h) y = Range(i, n, j)", {"i": 1, "j": 2}),
    "tile": (SIZES + "r = Concat<axis=0>(one, h, one, two) y = Tile(x, r)", {}),
    "pad": (SIZES + "p = Concat<axis=0>(zero, one, h, w, s) y = Pad(x, p)", {}),
    "same padding": ('y = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, k)', {"k": noise(3, 2, 3, 3)}),
    "transposed window": ("y = ConvTranspose<strides=[2,2], output_padding=[1,1]>(x, k)", {"k": noise(2, 3, 3, 3)}),
    "pools": (
        "y0 = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x) y1 = GlobalAveragePool(x) "
        'y2 = AveragePool<kernel_shape=[3,3], strides=[2,2], auto_pad="SAME_LOWER">(x)',
        {},
    ),
    "resize by factors": ('y0 = Resize<mode="linear">(x, , f) y1 = Resize(x, , f)', {"f": np.float32([1, 1, 2, 3])}),
    "resize by a half": ('y = Resize<mode="linear">(x, , f)', {"f": np.float32([1, 1, 0.5, 0.5])}),
    "resize to sizes": (SIZES + 'm = Concat<axis=0>(one, two, w, h) y = Resize<mode="linear">(x, , , m)', {}),
    "top k": (SIZES + "k = Sub(w, one) y0, y1 = TopK(x, k)", {}),
    "scatter": ("i = ArgMax<axis=3>(x) u = ReduceMin(x, three) y = ScatterElements<axis=3>(x, i, u)", {}),
}  # fmt: skip


@pytest.mark.parametrize("target", ["ios15", None])
@pytest.mark.parametrize("case", CASES)
def test_values_at_two_sizes(case, target, tmp_path):
    body, constants = CASES[case]
    convert_and_compare(onnx_model(IMAGE, body, **NUMBERS, **constants), tmp_path, *RUNS, deployment_target=target)


def test_constant_forms_need_no_sizes_at_run_time(tmp_path):
    body = "a = Unsqueeze(x, one) b = Slice(a, one, end, three) y0 = Relu(b) y1 = Flatten(x)"
    assert "shape" not in operator_counts(convert_and_compare(onnx_model(IMAGE, body, **NUMBERS), tmp_path, *RUNS))


def test_bounds_are_described_and_missing_ones_reported(tmp_path):
    report = irbridge.convert(onnx_model(IMAGE, "y = Relu(x)"), tmp_path / "m.mlpackage", dims={"h": (2, 64)})
    array = specification(tmp_path / "m.mlpackage").description.input[0].type.multiArrayType
    assert [(r.lowerBound, r.upperBound) for r in array.shapeRange.sizeRanges] == [(1, 1), (2, 2), (2, 64), (1, 4096)]
    assert [note.subject for note in report.notes if note.kind == "range"] == ["dimension 'w'"]


def test_the_default_shape_fits_the_windows(tmp_path):
    irbridge.convert(onnx_model(IMAGE, "y = Conv(x, k)", k=noise(1, 2, 7, 3)), tmp_path / "m.mlpackage")
    assert specification(tmp_path / "m.mlpackage").description.input[0].type.multiArrayType.shape == [1, 2, 8, 4]


@pytest.mark.parametrize("suffix", ["mlpackage", "mil"])
def test_names_of_dimensions_come_back(suffix, tmp_path):
    model = onnx_model("float[batch,3] a, float[batch,3] b", "y = Add(a, b)")
    irbridge.convert(model, tmp_path / f"m.{suffix}")
    irbridge.convert(tmp_path / f"m.{suffix}", tmp_path / "back.onnx", dims={"batch": 5})
    feeds = feeds_for(model, {"batch": 5})
    assert_same(run_onnx(tmp_path / "back.onnx", feeds)["y"], feeds["a"] + feeds["b"])


def test_a_size_beyond_int32_is_refused(tmp_path):
    with pytest.raises(irbridge.UnsupportedError, match="int32"):
        irbridge.convert(onnx_model("float[65536,65536] x", "y = Reshape(x, s)", s=[-1]), tmp_path / "m.mlpackage")
