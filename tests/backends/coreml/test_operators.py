"""Values against ONNX Runtime, and the MIL operator that each op is written as, for each opset."""

import numpy as np
import pytest

from tests.support.coreml_cases import convert_and_compare, noise, onnx_model
from tests.support.coreml_runtime import operator_counts

IMAGE = "float[2,4,5,6] x"
CHANNELS = {"s": noise(4), "b": noise(4) / 2, "m": noise(4) / 3, "v": noise(4, low=1)}


def recurrent_weights(gates, directions=1):
    return {
        "w": noise(directions, gates * 3, 4),
        "r": noise(directions, gates * 3, 3),
        "b": noise(directions, gates * 6),
    }


# The MIL operators that must be used: inputs, body, constants.
CASES = {
    "log inverse sqrt": ("float[9] x", "a = Abs(x) y0 = Log(a) y1 = Reciprocal(x) y2 = Sqrt(a)", {}),
    "relu relu6 clip minimum": (
        "float[9] x", "y0 = Relu(x) y1 = Clip(x, z, s) y2 = Clip(x, z, o) y3 = Clip(x, , o)",
        {"z": np.float32(0), "o": np.float32(1), "s": np.float32(6)},
    ),
    "gelu elu leaky_relu sigmoid_hard softplus silu": (
        "float[9] x",
        'y0 = Gelu(x) y1 = Gelu<approximate="tanh">(x) y2 = Elu<alpha=0.5>(x) y3 = LeakyRelu(x) y4 = HardSwish(x) '
        "y5 = Softplus(x) s = Sigmoid(x) y6 = Mul(x, s)",
        {},
    ),
    "prelu": (IMAGE, "y = PRelu(x, a)", {"a": noise(4, 1, 1)}),
    "mod": ("float[40] x, float[40] z", "y = Mod<fmod=1>(x, z)", {}),
    "select fill": ("bool[3,4] c", "y = Where(c, a, b)", {"a": np.float32(1), "b": np.float32(-np.inf)}),
    "select tile": ("bool[3,4] c, float[4] a, float[1] b", "y = Where(c, a, b)", {}),
    "linear": ("float[2,3,4] x", "p = MatMul(x, w) y = Add(p, b)", {"w": noise(4, 5), "b": noise(5)}),
    "matmul": ("float[3,4] x, float[5,4] w, float[5] b", "y = Gemm<transB=1>(x, w, b)", {}),
    "layer_norm softmax": (
        IMAGE, "y0 = LayerNormalization<axis=2>(x, s, b) y1 = Softmax<axis=1>(x)", {"s": noise(5, 6), "b": -noise(5, 6)}
    ),
    "layer_norm mul": ("float[3,4] x, float[4] s", "y = LayerNormalization(x, s)", {}),
    "batch_norm instance_norm local_response_norm": (
        IMAGE, "y0 = BatchNormalization(x, s, b, m, v) y1 = InstanceNormalization(x, s, b) y2 = LRN<size=3>(x)",
        CHANNELS,
    ),
    "conv": (
        IMAGE, "y = Conv<group=2, pads=[0,1,2,0], strides=[1,2], dilations=[2,1]>(x, w, b)",
        {"w": noise(4, 2, 2, 3), "b": noise(4)},
    ),
    "conv pad": (f"{IMAGE}, float[3,4,2,2] w, float[3] b", "y = Conv<dilations=[2,3]>(x, w, b)", {}),
    "conv reverse": (f"{IMAGE}, float[4,3,2,2] w", "y = ConvTranspose<strides=[2,3]>(x, w)", {}),
    "conv_transpose": (
        IMAGE, "y = ConvTranspose<group=2, strides=[2,3], pads=[1,0,0,1], output_padding=[1,2]>(x, w, b)",
        {"w": noise(4, 2, 3, 2), "b": noise(4)},
    ),
    "max_pool avg_pool": (
        IMAGE,
        "y0 = MaxPool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1>(x) "
        "y1 = AveragePool<kernel_shape=[3,3], pads=[1,0,1,2]>(x) "
        "y2 = AveragePool<kernel_shape=[3,3], pads=[1,0,1,2], count_include_pad=1>(x)",
        {},
    ),
    "resize_bilinear": (IMAGE, 'y = Resize<mode="linear">(x, , , s)', {"s": [2, 4, 8, 4]}),
    "upsample_nearest_neighbor": (IMAGE, "y = Resize(x, , s)", {"s": np.float32([1, 1, 2, 3])}),
    "gather": (IMAGE, "y = Resize(x, , s)", {"s": np.float32([1, 1, 1.5, 0.6])}),
    "depth_to_space pixel_shuffle space_to_depth": (
        "float[1,8,2,4] x",
        'y0 = DepthToSpace<blocksize=2>(x) y1 = DepthToSpace<blocksize=2, mode="CRD">(x) '
        "y2 = SpaceToDepth<blocksize=2>(x)",
        {},
    ),
    "pad": (IMAGE, 'y0 = Pad<mode="reflect">(x, p) y1 = Pad<mode="edge">(x, p)', {"p": [0, 0, 1, 2, 0, 0, 3, 0]}),
    "concat": ("int32[2,3] x, float[3,2,2] z", 'y0 = Pad(x, p) y1 = Pad<mode="reflect">(z, q)',
               {"p": [1, 0, 0, 2], "q": [1, 0, 0, 2, 0, 0]}),
    "gather cast": ("bool[3,4] x, int64[2,2] i, int64 j", "y0 = Gather<axis=1>(x, i) y1 = Gather(x, j)", {}),
    "gather_nd": ("float[3,4] x", "y = GatherND(x, i)", {"i": [2, -1]}),
    "gather_along_axis": ("float[3,4] x, int64[2,5] i", "y = GatherElements<axis=1>(x, i)", {}),
    "scatter_along_axis": ("float[3,4] x, int64[3,5] i, float[3,5] u",
                           'y = ScatterElements<axis=1, reduction="add">(x, i, u)', {}),
    "scatter_nd": ("float[3,4] x, int64[2,5] i, float[2,5] u",
                   'y = ScatterElements<axis=1, reduction="max">(x, i, u)', {}),
    "reduce_argmax topk cumsum": (
        "float[3,7] x, float[5] v",
        "y0 = ArgMax<axis=1>(x) y1, y2 = TopK(x, k) y3 = CumSum(x, a) y4 = ArgMax<keepdims=0>(v)",
        {"k": [3], "a": 1},
    ),
    "non_zero": ("bool[3,4] x", "y = NonZero(x)", {}),
    "lstm": ("float[5,2,4] x", 'y0, y1, y2 = LSTM<hidden_size=3, direction="bidirectional">(x, w, r, b)',
             recurrent_weights(4, 2)),
    "sigmoid tanh": ("float[5,2,4] x", "y0, y1 = GRU<hidden_size=3, linear_before_reset=1>(x, w, r, b)",
                     recurrent_weights(3)),
    "rnn": ("float[5,2,4] x", "y0, y1 = RNN<hidden_size=3>(x, w, r, b)", recurrent_weights(1)),
    "transpose": ("float[12,20] x", "a = Reshape(x, s) t = Transpose<perm=[5,3,1,0,2,4]>(a) y = Flatten(t)",
                  {"s": [2, 3, 2, 2, 5, 2]}),
}  # fmt: skip


@pytest.mark.parametrize("target", ["ios15", "ios16", None, "ios18"])
@pytest.mark.parametrize("operators", CASES)
def test_values_and_operators(operators, target, tmp_path):
    inputs, body, constants = CASES[operators]
    path = convert_and_compare(onnx_model(inputs, body, **constants), tmp_path, deployment_target=target)
    assert set(operators.split()) <= set(operator_counts(path))


@pytest.mark.parametrize(("target", "is_native"), [(None, True), ("ios17", False)])
def test_attention_with_its_own_scale_and_a_mask(target, is_native, tmp_path):
    inputs = "float[2,2,3,4] q, float[2,2,5,4] k, float[2,2,5,6] v, float[3,5] m"
    model = onnx_model(inputs, "y = Attention<scale=0.3>(q, k, v, m)", opset=23)
    counts = operator_counts(convert_and_compare(model, tmp_path, deployment_target=target))
    assert counts["scaled_dot_product_attention"] == is_native


def test_gathers_with_batch_axes_are_spelled_out_for_ios_15(tmp_path):
    model = onnx_model("float[2,3,4] x, int64[2,5,1] i", "y = GatherND<batch_dims=1>(x, i)")
    assert "gather_nd" not in operator_counts(convert_and_compare(model, tmp_path, deployment_target="ios15"))


def test_halves_round_to_even_without_the_operator_that_devices_disagree_on(tmp_path):
    x = np.float32([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 0.49999997, 8388609])
    assert "round" not in operator_counts(
        convert_and_compare(onnx_model("float[8] x", "y = Round(x)"), tmp_path, {"x": x})
    )


def test_the_first_of_equal_integers_is_found_without_relying_on_the_device(tmp_path):
    model = onnx_model("int32[4,9] x", "y0 = ArgMax<axis=1>(x) y1 = ArgMin<axis=1>(x) y2, y3 = TopK(x, k)", k=[5])
    assert not {"reduce_argmax", "reduce_argmin", "topk"} & set(operator_counts(convert_and_compare(model, tmp_path)))


def test_softplus_of_a_large_float16_is_finite(tmp_path):
    convert_and_compare(onnx_model("float16[3] x", "y = Softplus(x)"), tmp_path, {"x": np.float16([-20, 0.5, 300])})


def test_an_epsilon_does_not_vanish_in_float16(tmp_path):
    model = onnx_model("float16[1,4] x", "y = LayerNormalization<epsilon=1e-12>(x, s)", s=np.ones(4, np.float16))
    convert_and_compare(model, tmp_path, {"x": np.ones((1, 4), np.float16)})


@pytest.mark.parametrize("limit", [2, 2**63 - 1])
def test_suppression_of_overlapping_boxes(limit, tmp_path):
    constants = {"m": [limit], "i": np.float32([0.2]), "t": np.float32([-1])}
    model = onnx_model("float[2,n,4] b, float[2,3,n] s", "y = NonMaxSuppression(b, s, m, i, t)", **constants)
    convert_and_compare(model, tmp_path, {"n": 7}, {"n": 2, "s": np.full((2, 3, 2), -5, np.float32)})
