"""Operations that coremltools does not compute, against their equals on ONNX Runtime or in NumPy."""

import numpy as np
import pytest
from onnx import helper

import irbridge
from tests.frontends.coreml.programs import assert_close, feeds_of, floats, ints, make_model, mb
from tests.support import onnx_runtime

X = floats(2, 4, 6, 7)
EVEN = floats(4, 8, 4, 6)
WEIGHT, BACK, VECTOR = floats(6, 2, 3, 2), floats(4, 3, 3, 2), np.abs(floats(4))


def onnx_op(operator, *operands, outputs=1, **attributes):
    """The first operand is an input, and the others are constants."""
    names = ["" if operand is None else f"v{index}" for index, operand in enumerate(operands)]
    results = [f"y{index}" for index in range(outputs)]
    constants = {name: operand for name, operand in zip(names[1:], operands[1:]) if name}
    node = helper.make_node(operator, names, results, **attributes)
    model = onnx_runtime.make_model([node], {"v0": operands[0]}, results, constants)
    values = list(onnx_runtime.run_onnx(model, {"v0": operands[0]}).values())
    return values if outputs > 1 else values[0]


def resized(sizes, coordinates, mode="linear"):
    target = np.array([*X.shape[:2], *sizes])
    return onnx_op(
        "Resize", X, None, None, target, mode=mode, coordinate_transformation_mode=coordinates, nearest_mode="floor"
    )


def pooled(operator, **attributes):
    return onnx_op(operator, X, kernel_shape=[3, 2], strides=[2, 2], **attributes)


POOL = {"kernel_sizes": [3, 2], "strides": [2, 2]}
CEILED = {**POOL, "pad_type": "custom", "pad": [1, 1, 1, 1], "ceil_mode": True}
WINDOWS = {
    "conv": (
        lambda x: mb.conv(
            x=x, weight=WEIGHT, bias=floats(6), groups=2, pad_type="custom", pad=[1, 2, 0, 3], dilations=[2, 1]
        ),
        lambda: onnx_op("Conv", X, WEIGHT, floats(6), group=2, pads=[1, 0, 2, 3], dilations=[2, 1]),
    ),
    "conv ignores pad unless custom": (
        lambda x: mb.conv(x=x, weight=WEIGHT, groups=2, pad=[1, 1, 1, 1]),
        lambda: onnx_op("Conv", X, WEIGHT, group=2),
    ),
    "conv same": (
        lambda x: mb.conv(x=x, weight=WEIGHT, groups=2, strides=[2, 3], pad_type="same"),
        lambda: onnx_op("Conv", X, WEIGHT, group=2, strides=[2, 3], auto_pad="SAME_UPPER"),
    ),
    "conv same_lower": (
        lambda x: mb.conv(x=x, weight=WEIGHT, groups=2, strides=[2, 3], pad_type="same_lower"),
        lambda: onnx_op("Conv", X, WEIGHT, group=2, strides=[2, 3], auto_pad="SAME_LOWER"),
    ),
    "conv_transpose same": (
        lambda x: mb.conv_transpose(x=x, weight=BACK, strides=[2, 1], pad_type="same"),
        lambda: onnx_op("ConvTranspose", X, BACK, strides=[2, 1], auto_pad="SAME_UPPER"),
    ),
    "max_pool ceil": (
        lambda x: mb.max_pool(x=x, **CEILED),
        lambda: pooled("MaxPool", pads=[1] * 4, ceil_mode=1)[..., :4],
    ),
    "avg_pool ceil": (
        lambda x: mb.avg_pool(x=x, exclude_padding_from_average=True, **CEILED),
        lambda: pooled("AveragePool", pads=[1] * 4, ceil_mode=1)[..., :4],
    ),
    "avg_pool ceil counts padding but no overhang": (
        lambda x: mb.avg_pool(x=x, **CEILED),
        lambda: pooled("AveragePool", pads=[1] * 4, ceil_mode=1, count_include_pad=1)[..., :4],
    ),
    "max_pool ceil without padding": (
        lambda x: mb.max_pool(x=x, pad_type="valid", ceil_mode=True, **POOL),
        lambda: pooled("MaxPool", ceil_mode=1),
    ),
    "avg_pool same": (
        lambda x: mb.avg_pool(x=x, pad_type="same", **POOL),
        lambda: pooled("AveragePool", auto_pad="SAME_UPPER", count_include_pad=1),
    ),
    "l2_pool": (lambda x: mb.l2_pool(x=x, pad_type="same", **POOL), lambda: pooled("LpPool", auto_pad="SAME_UPPER")),
    "upsample_bilinear": (
        lambda x: mb.upsample_bilinear(
            x=x, scale_factor_height=0.500000179, scale_factor_width=1.5, align_corners=False
        ),
        lambda: resized((3, 10), "half_pixel"),
    ),
    "upsample_bilinear aligns corners": (
        lambda x: mb.upsample_bilinear(x=x, scale_factor_height=2),
        lambda: resized((12, 7), "align_corners"),
    ),
    "upsample_bilinear without half pixels": (
        lambda x: mb.upsample_bilinear(x=x, scale_factor_width=3, align_corners=False, half_pixel_centers=False),
        lambda: resized((6, 21), "asymmetric"),
    ),
    "upsample_nearest_neighbor": (
        lambda x: mb.upsample_nearest_neighbor(x=x, scale_factor_height=2, scale_factor_width=3),
        lambda: resized((12, 21), "asymmetric", "nearest"),
    ),
    "resize": (
        lambda x: mb.resize(x=x, shape=[9, 0, 4], resized_dims=np.uint32(2)),
        lambda: resized((6, 4), "asymmetric"),
    ),
    "resize to one centred sample": (
        lambda x: mb.resize_bilinear(x=x, target_size_height=1, target_size_width=9, sampling_mode="ALIGN_CORNERS"),
        lambda: resized((6, 9), "align_corners")[:, :, 2:4].mean(2, keepdims=True),
    ),
    "crop": (lambda x: mb.crop(x=x, crop_height=[1, 2], crop_width=[0, 3]), lambda: X[..., 1:-2, :-3]),
    "sliding_windows": (
        lambda x: mb.sliding_windows(x=x, axis=-2, size=3, stride=2),
        lambda: np.lib.stride_tricks.sliding_window_view(X, 3, 2)[:, :, ::2].swapaxes(-1, -2),
    ),
}
FIXED = {
    "conv_transpose with output_shape": (
        lambda x: mb.conv_transpose(
            x=x, weight=BACK, groups=2, strides=[2, 2], pad_type="custom", pad=[1, 1, 0, 0], output_shape=[2, 6, 12, 15]
        ),
        lambda: onnx_op("ConvTranspose", X, BACK, group=2, strides=[2, 2], pads=[1, 0, 1, 0], output_padding=[1, 1]),
    ),
    "batch_norm": (
        lambda x: mb.batch_norm(x=x, mean=floats(4), variance=VECTOR, beta=VECTOR, epsilon=0.1),
        lambda: onnx_op("BatchNormalization", X, np.ones(4, "f"), VECTOR, floats(4), VECTOR, epsilon=0.1),
    ),
    "instance_norm": (
        lambda x: mb.instance_norm(x=x, gamma=VECTOR),
        lambda: onnx_op("InstanceNormalization", X, VECTOR, np.zeros(4, "f")),
    ),
    "local_response_norm": (
        lambda x: mb.local_response_norm(x=x, size=3, alpha=0.5, k=2.0),
        lambda: onnx_op("LRN", X, size=3, alpha=0.5, bias=2.0),
    ),
    "silu": (lambda x: mb.silu(x=x), lambda: X * onnx_op("Sigmoid", X)),
    "cumsum": (
        lambda x: mb.cumsum(x=x, axis=2, exclusive=True, reverse=True),
        lambda: onnx_op("CumSum", X, ints(2), exclusive=1, reverse=1),
    ),
    "concat": (
        lambda x: mb.concat(values=[x, mb.abs(x=x)], axis=-1, interleave=True),
        lambda: np.stack([X, np.abs(X)], -1).reshape(2, 4, 6, 14),
    ),
    "reshape_like": (
        lambda x: mb.reshape_like(x=x, ref_tensors=(x, x), begins=(2, 0), ends=(0, 2), end_masks=(True, False)),
        lambda: X.reshape(6, 7, 2, 4),
    ),
    "reverse_sequence": (
        lambda x: mb.reverse_sequence(x=x, lengths=[3, 1], seq_axis=1),
        lambda: onnx_op("ReverseSequence", X, np.array([3, 1]), batch_axis=0, time_axis=1),
    ),
    "gather_nd": (
        lambda x: mb.gather_nd(x=x, indices=[[[3, 1]], [[0, 5]]], batch_dims=1),
        lambda: onnx_op("GatherND", X, np.array([[[3, 1]], [[0, 5]]]), batch_dims=1),
    ),
    "one_hot": (
        lambda x: mb.one_hot(indices=mb.reduce_argmax(x=x), one_hot_vector_size=7, axis=1, on_value=5.0, off_value=2.0),
        lambda: onnx_op("OneHot", X.argmax(-1), np.array(7), np.float32([2, 5]), axis=1),
    ),
    "upsample_nearest_neighbor by a fraction": (
        lambda x: mb.upsample_nearest_neighbor(x=x, scale_factor_height=1.5),
        lambda: resized((9, 7), "asymmetric", "nearest"),
    ),
}


@pytest.mark.parametrize(
    ("name", "flexible"), [(name, ()) for name in WINDOWS | FIXED] + [(name, (2, 3)) for name in WINDOWS]
)
def test_values(name, flexible):
    build, expected = (WINDOWS | FIXED)[name]
    assert_close(irbridge.run(make_model(build, [X], flexible=flexible), {"x0": X}), [expected()])


def test_offset_corners_samples_the_documented_places():
    ramp = np.float32([0, 1]).reshape(1, 1, 2)
    model = make_model(lambda x: mb.resize_bilinear(x=x, target_size_width=5, sampling_mode="OFFSET_CORNERS"), [ramp])
    assert_close(irbridge.run(model, {"x0": ramp}), [[[[0.1, 0.3, 0.5, 0.7, 0.9]]]])


def test_blocks():
    def build(x):
        batched = mb.space_to_batch(x=x, block_shape=[2, 3], paddings=[[0, 2], [2, 1]])
        return [
            mb.depth_to_space(x=x, block_size=2),
            mb.pixel_shuffle(x=x, upscale_factor=2),
            mb.space_to_depth(x=x, block_size=2),
            mb.pixel_shuffle(x=mb.pixel_unshuffle(x=x, downscale_factor=np.uint32(2)), upscale_factor=2),
            batched,
            mb.batch_to_space(x=batched, block_shape=[2, 3], crops=[[0, 2], [2, 1]]),
        ]

    padded = np.pad(EVEN, [(0, 0), (0, 0), (0, 2), (2, 1)])
    expected = [onnx_op("DepthToSpace", EVEN, blocksize=2, mode=mode) for mode in ("DCR", "CRD")]
    expected += [onnx_op("SpaceToDepth", EVEN, blocksize=2), EVEN]
    expected += [np.concatenate([padded[..., i::2, j::3] for i in range(2) for j in range(3)]), EVEN]
    assert_close(irbridge.run(make_model(build, [EVEN]), {"x0": EVEN}), expected)


@pytest.mark.parametrize(
    ("mode", "function"),
    [("add", np.add), ("sub", np.subtract), ("mul", np.multiply), ("div", np.divide), ("max", np.maximum),
     ("min", np.minimum), ("update", None)],
)  # fmt: skip
def test_scatters(mode, function):
    data, places = floats(2, 4), ints([[3, 0], [1, 1 if function else 2]])

    def build(x, i):
        return [
            mb.scatter(data=x, indices=i, updates=floats(2, 2, 2), axis=1, mode=mode),
            mb.scatter_along_axis(data=x, indices=i, updates=floats(2, 2), axis=1, mode=mode),
            mb.scatter_nd(data=x, indices=[[1, 3], [0, 0]], updates=floats(2), mode=mode),
        ]

    expected = [data.copy() for _ in range(3)]
    indices = np.s_[:, places], ([[0], [1]], places), ([1, 0], [3, 0])
    for result, index, updates in zip(expected, indices, (floats(2, 2, 2), floats(2, 2), floats(2))):
        function.at(result, index, updates) if function else result.__setitem__(index, updates)
    assert_close(irbridge.run(make_model(build, [data, places]), feeds_of([data, places])), expected)


@pytest.mark.parametrize(
    ("sampling", "padding", "theirs", "aligned"),
    [
        ("bilinear", "constant", "zeros", False),
        ("nearest", "border", "border", True),
        ("bilinear", "reflection", "reflection", True),
        ("bilinear", "symmetric", "reflection", False),
    ],
)
def test_resample(sampling, padding, theirs, aligned):
    grid = floats(2, 3, 5, 2)
    given = {"sampling_mode": sampling, "padding_mode": padding, "align_corners": aligned, "padding_value": 1.0}
    given["coordinates_mode"] = "normalized_minus_one_to_one"
    model = make_model(lambda x, at: mb.resample(x=x, coordinates=at, **given), [X, grid])
    options = {"mode": sampling.removeprefix("bi"), "padding_mode": theirs, "align_corners": int(aligned)}
    assert_close(irbridge.run(model, feeds_of([X, grid])), [onnx_op("GridSample", X - 1, grid, **options) + 1])


@pytest.mark.parametrize(
    ("ios", "options", "kept"),
    [
        (16, {"score_threshold": 0.3}, [1, -1, -1, -1]),
        (16, {"score_threshold": 0.95}, [1, -1, -1, -1]),
        (16, {"score_threshold": 0.0, "per_class_suppression": True}, [1, 0, 2, -1]),
        (17, {}, [1, 2, -1, -1]),
    ],
)
def test_non_maximum_suppression(ios, options, kept):
    boxes = np.float32([[[0, 0, 2, 2], [0.1, 0, 2, 2], [5, 5, 1, 1]]])
    scores = np.float32([[[0.8, 0.1], [0.2, 0.9], [0.25, 0.2]]])
    expected = [np.concatenate([x, 0 * x], 1)[:, kept] for x in (boxes, scores)]
    arrays = [x.swapaxes(1, 2) if ios > 16 else x for x in (boxes, scores, *expected)]

    def build(boxes, scores):
        return mb.non_maximum_suppression(boxes=boxes, scores=scores, iou_threshold=0.5, max_boxes=4, **options)

    counts = [[4 - kept.count(-1)]] * (ios < 17)
    assert_close(irbridge.run(make_model(build, arrays[:2], ios), feeds_of(arrays[:2])), [*arrays[2:], [kept], *counts])


SEQUENCE, HIDDEN = floats(5, 2, 3), 4


def recurrent_weights(gates, seed=0):
    return [floats(gates * HIDDEN, *shape, seed=seed) for shape in ((3,), (HIDDEN,), ())]


def in_onnx_order(array, order):
    blocks = np.split(array, len(order))
    return np.concatenate([blocks[index] for index in order])


def onnx_layers(order, *layers):
    """The weight, recurrence and bias operands, with an axis for the directions."""
    weight, recurrence, bias = (np.stack([in_onnx_order(x, order) for x in group]) for group in zip(*layers))
    return weight, recurrence, np.concatenate([bias, np.zeros_like(bias)], 1)


@pytest.mark.parametrize("peeps", [False, True])
def test_bidirectional_lstm(peeps):
    layers, states = [recurrent_weights(4, seed) for seed in (0, 1)], [floats(2, 2, HIDDEN, seed=s) for s in (0, 1)]
    holes = floats(2, 3 * HIDDEN) * peeps
    names = ("weight_ih", "weight_hh", "bias", "peephole")
    given = {name + end: x for end, k in (("", 0), ("_back", 1)) for name, x in zip(names, [*layers[k], holes[k]])}
    given |= {name: np.concatenate(list(state), -1) for name, state in zip(("initial_h", "initial_c"), states)}
    model = make_model(lambda x: mb.lstm(x=x, direction="bidirectional", output_sequence=True, **given), [SEQUENCE])
    holes = np.stack([in_onnx_order(hole, (0, 2, 1)) for hole in holes])
    operands = SEQUENCE, *onnx_layers((0, 2, 1, 3), *layers), None, *states, holes
    y, h, c = onnx_op("LSTM", *operands, outputs=3, hidden_size=HIDDEN, direction="bidirectional")
    expected = [np.concatenate(list(part), -1) for part in (y.swapaxes(0, 1), h, c)]
    assert_close(irbridge.run(model, {"x0": SEQUENCE}), expected)


def test_lstm_clips_its_cell():
    (weight, recurrence, bias), zeros = recurrent_weights(4), np.zeros((2, HIDDEN), np.float32)
    given = {"weight_ih": weight, "weight_hh": recurrence, "bias": bias, "initial_h": zeros, "initial_c": zeros}
    step = SEQUENCE[:1]
    cell = onnx_op("LSTM", step, *onnx_layers((0, 2, 1, 3), (weight, recurrence, bias)), outputs=3, hidden_size=4)[2]
    model = make_model(lambda x: mb.lstm(x=x, clip=0.1, **given)[2], [step])
    assert_close(irbridge.run(model, {"x0": step}), [np.clip(cell[0], -0.1, 0.1)])


@pytest.mark.parametrize("reset_after", [False, True])
def test_gru(reset_after):
    (weight, recurrence, bias), start, first = recurrent_weights(3), floats(2, HIDDEN), floats(3 * HIDDEN, seed=5)
    given = {"weight_ih": weight, "weight_hh": recurrence, "bias": bias, "input_bias": first, "initial_h": start}
    model = make_model(lambda x: mb.gru(x=x, reset_after=reset_after, **given), [SEQUENCE])
    operands = onnx_layers((2, 0, 1), (weight, recurrence, bias))[:2]
    biases = np.concatenate([in_onnx_order(part, (2, 0, 1)) for part in (first, bias)])[None]
    options = {"outputs": 2, "hidden_size": HIDDEN, "linear_before_reset": int(reset_after)}
    last = onnx_op("GRU", SEQUENCE, *operands, biases, None, start[None], **options)[1]
    assert_close(irbridge.run(model, {"x0": SEQUENCE}), [last, last[0]])


def test_a_reversed_rnn_gives_its_steps_in_the_order_of_computing():
    (weight, recurrence, bias), start = recurrent_weights(1), floats(2, HIDDEN)
    given = {"weight_ih": weight, "weight_hh": recurrence, "bias": bias, "initial_h": start, "activation": "relu"}
    model = make_model(lambda x: mb.rnn(x=x, direction="reverse", output_sequence=True, **given), [SEQUENCE])
    operands = SEQUENCE[::-1].copy(), *onnx_layers((0,), (weight, recurrence, bias)), None, start[None]
    y, h = onnx_op("RNN", *operands, outputs=2, hidden_size=HIDDEN, activations=["Relu"])
    assert_close(irbridge.run(model, {"x0": SEQUENCE}), [y[:, 0], h[0]])
