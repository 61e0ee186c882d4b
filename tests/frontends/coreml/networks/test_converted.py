"""The layers that coremltools writes for each MIL operation compute what that operation does in a program."""

import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb

import irbridge
from tests.frontends.coreml.networks.legacy import converted, run
from tests.frontends.coreml.programs import feeds_of, floats, ints, make_model

X, IMAGE, VOLUME = floats(3, 4, 5), floats(2, 4, 7, 6), floats(1, 4, 5, 4, 6)
SEQUENCE, STATE = floats(5, 2, 3), floats(2, 4)
PLACES = ints([[2, 0], [1, 3]])


def each(names, **arguments):
    return [getattr(mb, name)(**arguments) for name in names.split()]


def unary(x):
    small, positive = mb.mul(x=mb.tanh(x=x), y=0.9), mb.add(x=mb.abs(x=x), y=1.0)
    plain = (
        "ceil floor round sign sin cos tan sinh cosh atan erf exp exp2 square relu relu6 sigmoid softplus softsign silu"
    )
    return [
        *each(plain, x=x),
        *each("asin acos atanh", x=small),
        *each("sqrt", x=positive),
        *each("rsqrt inverse log", x=positive, epsilon=0.25),
        *each("leaky_relu elu thresholded_relu threshold", x=x, alpha=0.3),
        *each("clip clamped_relu sigmoid_hard scaled_tanh linear_activation", x=x, alpha=0.3, beta=0.7),
        *(mb.gelu(x=x, mode=mode) for mode in ("EXACT", "TANH_APPROXIMATION", "SIGMOID_APPROXIMATION")),
        mb.cast(x=mb.mul(x=x, y=3.0), dtype="int32"),
    ]


def binary(x, y):
    above, below = mb.greater(x=x, y=y), mb.less_equal(x=x, y=0.2)
    flags = [*each("equal not_equal less greater_equal", x=mb.round(x=x), y=mb.round(x=y)), mb.logical_not(x=above)]
    flags += each("logical_and logical_or logical_xor", x=above, y=below)
    return [
        *each("add sub mul real_div floor_div mod maximum minimum", x=x, y=y),
        *each("add sub mul real_div maximum", x=x, y=1.5),
        mb.pow(x=mb.abs(x=x), y=y),
        mb.select(cond=above, a=x, b=y),
        *(mb.cast(x=flag, dtype="fp32") for flag in flags),
    ]


def reductions(x):
    names = "l1_norm l2_norm log_sum log_sum_exp max mean min prod sum sum_square".replace(" ", " reduce_")
    return [
        *each(f"reduce_{names}", x=mb.abs(x=x), axes=[0, -1], keep_dims=False),
        *each("reduce_argmax reduce_argmin", x=x, axis=1, keep_dims=True),
        mb.reduce_sum(x=x, axes=[1], keep_dims=True),
        mb.cumsum(x=x, axis=1, exclusive=True, reverse=True),
        mb.argsort(x=x, axis=-1, ascending=True),
        *mb.topk(x=x, k=2, axis=1, ascending=True),
    ]


def movement(x):
    return [
        mb.transpose(x=x, perm=[2, 0, 1]),
        mb.reshape(x=x, shape=[-1, 6]),
        mb.flatten2d(x=x, axis=2),
        mb.squeeze(x=mb.expand_dims(x=x, axes=[0, -1]), axes=[0]),
        mb.concat(values=[x, mb.relu(x=x)], axis=1, interleave=True),
        mb.stack(values=[x, mb.relu(x=x)], axis=-1),
        *mb.split(x=x, split_sizes=[1, 3], axis=1),
        mb.tile(x=x, reps=[2, 1, 3]),
        mb.reverse(x=x, axes=[0, 2]),
        mb.pad(x=x, pad=[1, 0, 0, 2, 1, 1], constant_val=3.0),
        mb.band_part(x=x, lower=1, upper=0),
        mb.sliding_windows(x=x, axis=2, size=2, stride=2),
        mb.slice_by_index(x=x, begin=[1, 3, 0], end=[0, 0, -1], stride=[1, -2, 2], squeeze_mask=[True, False, False]),
        mb.slice_by_size(x=x, begin=[1, 0, 2], size=[2, -1, 2]),
    ]


def indexing(x, places):
    along = mb.tile(x=mb.reshape(x=places, shape=[1, 4, 1]), reps=[3, 1, 5])
    rows = mb.gather_nd(x=x, indices=places)
    return [
        rows,
        mb.gather(x=x, indices=mb.sub(x=places, y=2), axis=2),
        mb.gather(x=floats(4, 6), indices=places),
        mb.gather_along_axis(x=x, indices=along, axis=1),
        *(mb.scatter_along_axis(data=x, indices=along, updates=mb.exp(x=x), axis=1, mode=m) for m in ("update", "div")),
        *(mb.scatter_nd(data=x, indices=places, updates=mb.exp(x=rows), mode=m) for m in ("sub", "max")),
        mb.scatter(data=x, indices=ints([2, 2, 0]), updates=x, mode="add"),
        mb.one_hot(indices=places, one_hot_vector_size=4, axis=1, on_value=2.0, off_value=-1.0),
        mb.reverse_sequence(x=x, lengths=ints([2, 5, 1]), seq_axis=2),
        mb.non_zero(x=mb.relu(x=x)),
    ]


def windows(x):
    filters, bias, window = floats(6, 2, 3, 2), floats(6), {"kernel_sizes": [3, 2], "strides": [2, 2]}
    return [
        mb.conv(x=x, weight=filters, bias=bias, groups=2, strides=[2, 1], pad_type="custom", pad=[1, 0, 2, 1]),
        mb.conv(x=x, weight=filters, groups=2, strides=[2, 3], pad_type="same"),
        mb.conv(x=x, weight=filters, groups=2, dilations=[2, 1]),
        mb.conv(x=x, weight=mb.slice_by_size(x=x, begin=[0] * 4, size=[2, 4, 2, 2]), bias=floats(2)),
        mb.conv_transpose(x=x, weight=floats(4, 3, 3, 2), bias=bias, groups=2, strides=[2, 1], pad_type="same"),
        mb.conv_transpose(x=x, weight=floats(4, 3, 3, 2), dilations=[2, 1], pad_type="custom", pad=[1, 1, 0, 1]),
        *each("max_pool avg_pool l2_pool", x=x, pad_type="same", **window),
        *each("max_pool avg_pool", x=x, pad_type="custom", pad=[1, 1, 0, 0], ceil_mode=True, **window),
        mb.avg_pool(x=x, pad_type="custom", pad=[1, 0, 1, 1], exclude_padding_from_average=True, **window),
    ]


def images(x):
    scale, modes = np.abs(floats(4)) + 0.5, ("STRICT_ALIGN_CORNERS", "ALIGN_CORNERS", "DEFAULT", "OFFSET_CORNERS")
    even = mb.crop(x=x, crop_height=[1, 0], crop_width=[0, 2])
    regions = np.float32([[0.1, 0.2, 0.9, 0.7], [0.5, 0.4, 0.2, 1.3]]).reshape(2, 1, 4, 1, 1)
    return [
        mb.batch_norm(x=x, mean=floats(4), variance=scale, gamma=scale, beta=floats(4, seed=1), epsilon=0.1),
        mb.instance_norm(x=x, gamma=scale, beta=floats(4)),
        *(mb.layer_norm(x=x, axes=axes, gamma=floats(*shape)) for axes, shape in (([2, 3], (7, 6)), ([1], (4,)))),
        mb.l2_norm(x=x),
        mb.local_response_norm(x=x, size=3, alpha=0.5, k=2.0),
        mb.softmax(x=x, axis=2),
        mb.prelu(x=x, alpha=floats(4)),
        mb.softplus_parametric(x=x, alpha=floats(4), beta=scale),
        *(mb.pad(x=x, pad=[1, 2, 0, 3], mode=mode) for mode in ("reflect", "replicate")),
        *each("depth_to_space space_to_depth", x=even, block_size=2),
        mb.pixel_shuffle(x=x, upscale_factor=2),
        mb.upsample_nearest_neighbor(x=x, scale_factor_height=2, scale_factor_width=3),
        *(
            mb.upsample_bilinear(x=x, scale_factor_height=1.5, scale_factor_width=2.0, align_corners=c)
            for c in (True, False)
        ),
        *(mb.resize_bilinear(x=x, target_size_height=4, target_size_width=9, sampling_mode=mode) for mode in modes),
        mb.crop_resize(
            x=x, roi=regions, target_height=3, target_width=2, normalized_coordinates=True, sampling_mode=modes[1]
        ),
    ]


def volumes(x):
    window = {"kernel_sizes": [2, 3, 2], "strides": [2, 1, 2], "pad_type": "custom", "pad": [1, 0, 1, 1, 0, 1]}
    return [
        mb.conv(x=x, weight=floats(6, 2, 2, 3, 2), bias=floats(6), groups=2, strides=[2, 1, 2], pad_type="same"),
        mb.conv_transpose(x=x, weight=floats(4, 3, 2, 3, 2), strides=[2, 1, 1]),
        *each("max_pool avg_pool", x=x, **window),
        mb.reduce_mean(x=x, axes=[2, 3, 4], keep_dims=True),
    ]


def products(x):
    return [
        mb.linear(x=x, weight=floats(2, 5), bias=floats(2)),
        mb.matmul(x=x, y=floats(5, 3)),
        mb.matmul(x=x, y=x, transpose_x=True),
        mb.matmul(x=x, y=x, transpose_y=True),
    ]


def recurrent(x, state):
    def weights(gates, back=""):
        shapes = {"weight_ih": (4 * gates, 3), "weight_hh": (4 * gates, 4), "bias": (4 * gates,)}
        return {name + back: floats(*shape, seed=len(back)) for name, shape in shapes.items()}

    given, both = {"x": x, "initial_h": state}, mb.concat(values=[state, mb.relu(x=state)], axis=1)
    two_ways = {"initial_h": both, "initial_c": both, "direction": "bidirectional", **weights(4), **weights(4, "_back")}
    return [
        *mb.lstm(**given, initial_c=mb.exp(x=state), **weights(4), output_sequence=True, direction="reverse"),
        *mb.lstm(x=mb.abs(x=x), initial_h=state, initial_c=state, **weights(4), peephole=floats(12), clip=0.5),
        *mb.lstm(x=mb.tanh(x=x), **two_ways, output_sequence=True, recurrent_activation="hard_sigmoid"),
        *mb.gru(x=mb.sin(x=x), initial_h=mb.sin(x=state), **weights(3), output_sequence=True),
        *mb.rnn(x=mb.cos(x=x), initial_h=mb.cos(x=state), **weights(1), direction="reverse"),
    ]


def control_flow(x):
    is_positive = mb.greater(x=mb.reduce_sum(x=x), y=0.0)
    chosen = mb.cond(pred=is_positive, _true_fn=lambda: mb.exp(x=x), _false_fn=lambda: mb.sin(x=x))
    count, grown = mb.while_loop(
        _cond=lambda i, y: mb.less(x=i, y=3.0),
        _body=lambda i, y: (mb.add(x=i, y=1.0), mb.concat(values=[y, mb.add(x=x, y=i)], axis=0)),
        loop_vars=(np.float32([0]), x),
    )
    return [chosen, count, mb.reduce_sum(x=grown, axes=[0])]


def suppression(boxes, scores):
    return mb.non_maximum_suppression(
        boxes=mb.abs(x=boxes),
        scores=scores,
        iou_threshold=0.1,
        score_threshold=0.2,
        max_boxes=6,
        per_class_suppression=True,
    )


def sizes(x):
    shape = mb.shape(x=x)
    first = mb.gather(x=shape, indices=[0])
    half = mb.cast(x=mb.real_div(x=mb.cast(x=first, dtype="fp32"), y=2.0), dtype="int32")
    return [
        mb.reshape(x=x, shape=mb.concat(values=[mb.mul(x=first, y=4), ints([5])], axis=0)),
        mb.slice_by_size(x=x, begin=mb.concat(values=[half, ints([0, 1])], axis=0), size=ints([-1, 2, -1])),
        mb.fill(shape=shape, value=2.0),
        mb.range_1d(start=1, end=mb.squeeze(x=first), step=1),
    ]


CASES = {
    unary: [X],
    binary: [X, floats(4, 1, seed=1)],
    reductions: [X],
    movement: [X],
    indexing: [X, PLACES],
    windows: [IMAGE],
    images: [IMAGE],
    volumes: [VOLUME],
    products: [X],
    recurrent: [SEQUENCE, STATE],
    control_flow: [X],
    suppression: [floats(2, 9, 4), floats(2, 9, 3)],
    sizes: [X],
}


@pytest.mark.parametrize("build", CASES, ids=lambda build: build.__name__)
def test_as_in_a_program(build):
    arrays, flexible = CASES[build], [0] * (build is sizes)
    expected = irbridge.run(make_model(build, arrays, ios=15, flexible=flexible), feeds_of(arrays))
    spec = converted(build, arrays, flexible)
    results = run(spec, feeds_of(arrays))
    assert list(results) == list(expected)
    for name, wanted in expected.items():
        assert results[name].shape == wanted.shape, name
        np.testing.assert_allclose(results[name], wanted, rtol=1e-4, atol=1e-4, err_msg=name)


def test_arithmetic_on_shapes_leaves_no_size_to_the_data():
    model = irbridge.load(converted(sizes, [X], [0]).SerializeToString())
    assert "BindDim" not in {node.op.name for node in model.graph.walk()}
