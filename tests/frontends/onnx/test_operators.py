"""Versions and attributes of operators that ONNX's own conformance cases leave out."""

import itertools

import numpy as np
import pytest

import irbridge
from tests.frontends.onnx.cases import (
    assert_like_onnx_runtime,
    check_fixed_and_open,
    check_node,
    f32,
    floats,
    i64,
    integers,
    node,
    one_node,
    op_names,
    open_sizes,
)
from tests.support.onnx_runtime import make_model

X, IMAGE, HALVES = floats(3, 4, 5), floats(2, 4, 3, 5), floats(3, 4, 5).astype(np.float16)
COUNTS = integers(np.int32, 3, 4)
BATCH_NORM = floats(4), floats(4, seed=1), floats(4, seed=2), abs(floats(4, seed=3))


@pytest.mark.parametrize(
    ("operator", "operands", "settings"),
    [
        ("Softmax", [X], {"opset": 11}),
        ("LogSoftmax", [X], {"opset": 11, "axis": 0}),
        ("Hardmax", [X.round()], {"opset": 11, "axis": -2}),
        ("Clip", [X], {"opset": 9, "min": -0.5}),
        ("Clip", [X, np.float32(1), np.float32(-1)], {}),
        ("Clip", [COUNTS, None, np.int32(7)], {}),
        ("Celu", [X], {"alpha": -0.7}),
        ("Shrink", [COUNTS], {"bias": 1.5, "lambd": 100.5}),
        ("Dropout", [X], {"opset": 7}),
        ("Pow", [abs(X), np.float64(0.3)], {}),
        ("Pow", [HALVES, np.int64(3)], {}),
        ("Pow", [abs(COUNTS), np.float32(0.5)], {}),
        ("Mod", [COUNTS, np.int32(-7)], {}),
        ("Mod", [COUNTS, np.int32(-7)], {"fmod": 1}),
        ("Mean", [X, floats(5), floats(4, 1)], {}),
        ("ReduceMean", [COUNTS, i64(1)], {}),
        ("ReduceL2", [COUNTS, i64(0)], {}),
        ("ReduceL2", [HALVES * 200, i64(-1)], {"keepdims": 0}),
        ("ReduceLogSumExp", [X * 200], {"opset": 13, "axes": [0, -1]}),
        ("ReduceSumSquare", [X], {"noop_with_empty_axes": 1}),
        ("ReduceSum", [X], {"opset": 11, "keepdims": 0}),
        ("ArgMin", [X.round()], {"axis": -1, "select_last_index": 1}),
        ("CumSum", [X, np.int32(-2)], {"exclusive": 1, "reverse": 1}),
        ("TopK", [X.round()], {"opset": 9, "k": 2, "axis": 1, "outputs": 2}),
        ("Squeeze", [floats(1, 3, 1)], {"opset": 11}),
        ("Squeeze", [floats(1, 3, 1), i64(-1)], {}),
        ("Unsqueeze", [X], {"opset": 11, "axes": [-1, 0]}),
        ("Flatten", [X], {"axis": 3}),
        ("Split", [X], {"opset": 11, "axis": 1, "split": [1, 0, 3], "outputs": 3}),
        ("Slice", [X], {"opset": 9, "starts": [1, -3], "ends": [1000, -1], "axes": [0, 2]}),
        ("Pad", [X], {"opset": 10, "pads": [0, 1, -1, 1, -2, 2], "value": 1.5}),
        ("Gather", [X, i64(-1)], {"axis": 1}),
        ("Gather", [X, i64(-1, 0, -4)], {"axis": 1}),
        ("Scatter", [floats(2, 3), i64(-1, 0)[:, None], floats(2, 1)], {"opset": 9, "axis": 1}),
        ("OneHot", [i64(-1, 0, 7, -9), f32(4), f32(2, 5)], {"axis": 0}),
        ("Compress", [X, np.array([False, True, True])], {"axis": -1}),
        ("Trilu", [X, np.int64(2**40)], {"upper": 0}),
        ("Gemm", [floats(3, 4), floats(3, 5), floats(4, 1)], {"transA": 1, "alpha": 0.5, "beta": 2.0}),
        ("Gemm", [floats(3, 4), floats(5, 4), f32(np.nan)], {"transB": 1, "beta": 0.0}),
        ("MatMul", [floats(4), floats(2, 4, 5)], {}),
        ("BatchNormalization", [IMAGE, *BATCH_NORM], {"opset": 9}),
        ("BatchNormalization", [IMAGE, *BATCH_NORM], {"training_mode": 1, "momentum": 0.7, "outputs": 3}),
        ("BatchNormalization", [X, *(abs(floats(4, 5, seed=n)) for n in range(4))], {"opset": 7, "spatial": 0}),
        ("LayerNormalization", [X, floats(5), floats(4, 5)], {"axis": 1, "outputs": 3}),
        ("LayerNormalization", [X, floats(3, 1, 5), floats(3, 1, 5, seed=1)], {}),
        ("RMSNormalization", [X, floats(1, 5)], {"opset": 23}),
        ("GroupNormalization", [IMAGE, floats(4), floats(4, seed=1)], {"opset": 21, "num_groups": 2}),
        ("MeanVarianceNormalization", [IMAGE], {"opset": 9}),
        ("LpNormalization", [X * (X > 1)], {"p": 1}),
        ("ImageScaler", [IMAGE], {"opset": 8, "scale": 0.5, "bias": [1.0, 2.0, 3.0, 4.0]}),
        ("Affine", [X], {"opset": 8, "alpha": 0.5, "beta": 2.0}),
        ("Crop", [IMAGE], {"opset": 8, "border": [2, 1, 1, 0]}),
    ],
)
def test_operator(operator, operands, settings):
    check_node(operator, *operands, **settings)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slice_clamps_its_bounds(step):
    bounds = [-(2**63), -9, -2, 0, 3, 9, 2**31 - 1, 2**63 - 1]
    for start, end in itertools.product(bounds, bounds):
        operands = i64(start), i64(end), i64(0), i64(step)
        check_fixed_and_open("Slice", floats(5), *operands, first_open_axis=0)


def test_a_slice_to_the_end_keeps_its_symbol():
    model = one_node("Slice", X, i64(0), i64(2**63 - 1), i64(1), declared=open_sizes({"x": X}))
    assert op_names(irbridge.load(model)) == []


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(mode):
    check_fixed_and_open("Pad", X, i64(2, -1, 1, 2), None, i64(-1, 1), mode=mode, first_open_axis=0)


@pytest.mark.parametrize(
    ("operator", "parameters"),
    [
        ("Reshape", [i64(0, -1)]),
        ("Reshape", [i64(-1, 2, 0)]),
        ("Reshape", [i64(5, 12)]),
        ("Slice", [i64(-2, 1), i64(9, -1)]),
        ("Expand", [i64(2, 1, 1, 5)]),
        ("Tile", [i64(2, 1, 3)]),
        ("Pad", [i64(1, 0, -1, 0, 2, 1), np.float32(3)]),
        ("Trilu", [np.int64(-1)]),
        ("Clip", [np.float32(-0.5), np.float32(0.5)]),
    ],
)
def test_parameters_that_are_inputs(operator, parameters):
    feeds = {"x": X} | {f"p{index}": np.asarray(parameter) for index, parameter in enumerate(parameters)}
    assert_like_onnx_runtime(make_model([node(operator, list(feeds), ["y"])], feeds, ["y"]), feeds)


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
@pytest.mark.parametrize("numbers", [(1, 8, 3), (8, 1, -3), (5, 1, 2)])
def test_range(dtype, numbers):
    operands = {name: np.array(number, dtype) for name, number in zip("abc", numbers)}
    nodes = [node("Range", list(operands), ["y"])]
    assert_like_onnx_runtime(make_model(nodes, operands, ["y"]), operands)
    assert_like_onnx_runtime(make_model(nodes, {}, ["y"], operands), {})


def test_shape_arithmetic_leaves_no_nodes():
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Gather", ["shape", "first"], ["batch"]),
        node("Concat", ["batch", "rest"], ["target"], axis=0),
        node("Reshape", ["x", "target"], ["y"]),
    ]
    model = make_model(nodes, {"x": (np.float32, ["n", "m", 5])}, ["y"], {"first": i64(0), "rest": i64(-1)})
    loaded = assert_like_onnx_runtime(model, {"x": X})
    assert str(loaded.graph.outputs[0].type) == "float32[n, 5*m]"
    assert [name for name in op_names(loaded) if name != "Dims"] == ["Reshape"]


def test_broadcasting_at_an_axis_before_opset_7():
    model = one_node("Sub", X, floats(4), opset=6, broadcast=1, axis=1)
    np.testing.assert_allclose(irbridge.run(model, {"x": X})["y0"], X - floats(4)[:, None])


def test_squeezing_all_unit_axes_needs_fixed_sizes(tmp_path):
    model = one_node("Squeeze", X, declared={"x": (np.float32, ["n", 4, 5])})
    with pytest.raises(irbridge.UnsupportedError, match=r"dims={'n': N}"):
        irbridge.run(model, {"x": X})


TINY = f32(0, 1e-8, -1e-8, 0.5, -1, 30, np.inf)
PLACES = i64(0, 0, 2)


@pytest.mark.parametrize(
    ("operator", "operands", "settings", "expected"),
    [
        ("Log1p", [TINY], {}, np.log1p(TINY, where=TINY > -1, out=np.full_like(TINY, -np.inf))),
        ("Expm1", [TINY], {}, np.expm1(TINY)),
        ("BitShift", [np.int8([-8, -8, 8, 8]), np.int8([1, 9, -1, 2])], {"direction": "RIGHT"}, [-4, -1, 0, 2]),
        ("BitShift", [np.int8([3, 3]), np.int8([6, 8])], {"direction": "LEFT"}, [-64, 0]),
        ("ScatterElements", [i64(1, 5, -4), PLACES, i64(2, 7, 1)], {"reduction": "mean"}, [3, 5, -2]),
        ("ScatterND", [f32(1, 5, -4), PLACES[:, None], f32(2, 9, 1)], {"reduction": "mean"}, [4, 5, -1.5]),
        ("Gemm", [X, floats(4, 2), floats(2)], {"transA": 1}, X.swapaxes(1, 2) @ floats(4, 2) + floats(2)),
        ("MeanVarianceNormalization", [X], {"axes": [0, 1, 2], "epsilon": 1.0}, (X - X.mean()) / (X.std() + 1)),
        ("SpaceToDepth", [f32(*range(8)).reshape(1, 2, 2, 2)], {"blocksize": 2, "mode": "CRD"}, range(8)),
    ],
)
def test_opset_29_by_its_specification(operator, operands, settings, expected):
    """The ONNX Runtime that the tests can rely on predates this opset."""
    (got,) = irbridge.run(one_node(operator, *operands, opset=29, **settings), {"x": operands[0]}).values()
    np.testing.assert_allclose(got.ravel(), np.ravel(expected), rtol=1e-4)
