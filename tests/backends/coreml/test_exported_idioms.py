"""What PyTorch's exporters write for models with flexible sizes."""

import numpy as np
import pytest

import irbridge
from irbridge import ops
from tests.support.coreml_cases import convert_and_compare, onnx_model

IMAGE, RUNS = "float[1,2,h,w] x", ({"h": 4, "w": 7}, {"h": 9, "w": 4})
HEIGHT = "s = Shape<start=2, end=3>(x) h = Cast<to=1>(s) "
FLOATS = {name: np.float32([number]) for name, number in {"one": 1, "two": 2, "three": 3, "odd": 0.7}.items()}
PADDED = " n = Cast<to=7>(f) p = Concat<axis=0>(none, n) y = Pad(x, p)"
FLOAT_SIZES = {
    "same padding": "q = Div(h, two) c = Ceil(q) m = Mul(c, two) r = Sub(m, h) t = Add(r, one) f = Div(t, two)",
    "a third": "f = Div(h, three)",
    "a floor below zero": "r = Sub(three, h) q = Div(r, two) c = Floor(q) f = Neg(c)",
    "a clamp": "r = Sub(h, three) q = Sub(r, three) f = Relu(q)",
}


@pytest.mark.parametrize("case", FLOAT_SIZES)
def test_sizes_computed_in_floats_stay_expressions(case, tmp_path):
    model = onnx_model(IMAGE, HEIGHT + FLOAT_SIZES[case] + PADDED, none=[0] * 7, **FLOATS)
    convert_and_compare(model, tmp_path, *RUNS)
    assert not any(isinstance(node.op, ops.BindDim) for node in irbridge.load(model).graph.nodes)


@pytest.mark.parametrize("formula", ["f = Mul(h, odd)", "q = Div(h, three) f = Mul(q, three)"])
def test_sizes_that_depend_on_rounding_are_left_to_the_run(formula, tmp_path):
    model = onnx_model(IMAGE, HEIGHT + formula + PADDED, none=[0] * 7, **FLOATS)
    convert_and_compare(model, tmp_path, {"h": 10, "w": 2})
    assert any(isinstance(node.op, ops.BindDim) for node in irbridge.load(model).graph.nodes)


def test_the_first_element_of_a_flexible_axis(tmp_path):
    convert_and_compare(onnx_model("float[h,w,h] x", "y = Gather<axis=1>(x, i)", i=0), tmp_path, *RUNS)


def test_assignment_to_a_slice_of_rank_five(tmp_path):
    places = np.moveaxis(np.indices((1, 2, 2, 3, 2)), 0, -1) - [0, 0, 0, 0, 2]
    model = onnx_model("float[1,2,2,3,n] x, float[1,2,2,3,2] new", "y = ScatterND(x, places, new)", places=places)
    convert_and_compare(model, tmp_path, {"n": 3}, {"n": 5})


def test_only_the_unread_node_is_blamed(tmp_path):
    body = "r = Unique(x) t = Slice(r, start, end) y = Relu(t)"
    model = onnx_model(IMAGE, body, start=[0], end=[2**63 - 1])
    del model.graph.value_info[:]
    with pytest.raises(irbridge.UnsupportedError, match=r"\(1 problem\)\n.*Unique"):
        irbridge.convert(model, tmp_path / "m.mlpackage")


def test_the_largest_values_without_their_indices(tmp_path):
    convert_and_compare(onnx_model(IMAGE, "y, unused = TopK(x, k)", k=[2]), tmp_path, *RUNS)


def test_sizes_that_a_quantiser_reached_are_still_fixed(tmp_path):
    body = HEIGHT + "q = QuantizeLinear(h, step) f = DequantizeLinear(q, step)" + PADDED
    model = onnx_model("float[1,2,4,3] x", body, none=[0] * 7, step=np.float32(0.5))
    convert_and_compare(model, tmp_path)
    assert irbridge.load(model).graph.outputs[0].shape == (1, 2, 4, 7)
