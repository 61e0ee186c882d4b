"""Operations against the value inference of coremltools, which is their definition."""

import numpy as np
import pytest

import irbridge
from tests.frontends.coreml.programs import assert_close, feeds_of, floats, inferred, ints, make_model, mb

X, IMAGE = floats(3, 4, 5), floats(2, 3, 4, 5)
FRACTIONS = np.abs(np.tanh(X)) * np.float32(0.9) + np.float32(0.05)
WHOLE, DIVISORS = ints([[7, -7, 6], [-1, 0, 9]]), ints([2, 3, -4])
UNARY = (
    "abs acos asin atan atanh ceil cos cosh erf exp exp2 floor relu relu6 round sigmoid sign sin sinh softplus "
    "softsign sqrt square tan tanh inverse log rsqrt identity"
)
BINARY = "add sub mul real_div floor_div mod maximum minimum equal not_equal greater greater_equal less less_equal"
REDUCTIONS = "l1_norm l2_norm log_sum log_sum_exp max mean min prod sum sum_square"
SLICES = [
    {"begin": [1, -3, 0], "end": [3, 99, -1]},
    {"begin": [2, 3, 4], "end": [0, 0, 0], "stride": [-1, -2, -3], "end_mask": [False, True, False]},
    {"begin": [-1, 9, 1], "end": [0, 3, 5], "begin_mask": [False, True, False], "squeeze_mask": [True, False, False]},
    {"begin": [0, 1, 0], "end": [3, 3, 5], "stride": [2, 1, 2]},
]


def updates(x):
    shapes = [np.empty(X.shape)[index].shape for index in (np.s_[1:3, -3:, :-1], np.s_[2:0:-1, 3::-2, 4:0:-3])]
    shapes += [(3, 4), (2, 2, 3)]
    return [mb.slice_update(x=x, update=floats(*shape), **bounds) for shape, bounds in zip(shapes, SLICES)]


def activations(x):
    both = (mb.clamped_relu, mb.linear_activation, mb.scaled_tanh, mb.sigmoid_hard, mb.clip)
    return [
        *(op(x=x, alpha=0.3, beta=0.8) for op in both),
        mb.clamped_relu(x=x, alpha=-2.0, beta=0.5),
        *(op(x=x, alpha=0.3) for op in (mb.elu, mb.leaky_relu, mb.threshold)),
        *(mb.gelu(x=x, mode=mode) for mode in ("EXACT", "TANH_APPROXIMATION", "SIGMOID_APPROXIMATION")),
        mb.prelu(x=x, alpha=floats(3)),
        mb.softplus_parametric(x=x, alpha=floats(3), beta=floats(3, seed=1)),
        mb.softmax(x=x, axis=1),
    ]


def logic(x):
    p, q = mb.greater(x=x, y=0.0), mb.less(x=x, y=0.5)
    return [op(x=p, y=q) for op in (mb.logical_and, mb.logical_or, mb.logical_xor)] + [
        mb.logical_not(x=p),
        mb.select(cond=p, a=x, b=floats(5)),
        mb.cast(x=mb.mul(x=x, y=3.0), dtype="int32"),
    ]


CASES = {
    "unary": (lambda x: [getattr(mb, name)(x=x) for name in UNARY.split()], [FRACTIONS]),
    "epsilons": (lambda x: [op(x=x, epsilon=0.25) for op in (mb.log, mb.rsqrt, mb.inverse)], [FRACTIONS]),
    "default epsilons": (lambda x: [mb.log(x=x), mb.rsqrt(x=x), mb.inverse(x=x)], [np.zeros(2, np.float32)]),
    "ties": (lambda x: [mb.round(x=x), mb.thresholded_relu(x=x, alpha=0.5)], [np.float32([0.5, 1.5, -2.5, 0.25])]),
    "binary": (lambda x, y: [getattr(mb, name)(x=x, y=y) for name in BINARY.split()], [X, floats(4, 1)]),
    "integer binary": (
        lambda x, y: [getattr(mb, name)(x=x, y=y) for name in BINARY.split() if name != "real_div"],
        [WHOLE, DIVISORS],
    ),
    "power": (lambda x, y: mb.pow(x=x, y=y), [FRACTIONS, X]),
    "activations": (activations, [IMAGE]),
    "logic": (logic, [X]),
    "reductions": (
        lambda x: [
            getattr(mb, f"reduce_{name}")(x=x, **options)
            for name in REDUCTIONS.split()
            for options in ({"axes": [0, -1]}, {"keep_dims": True})
        ],
        [FRACTIONS],
    ),
    "integer mean": (lambda x: mb.reduce_mean(x=x, axes=[0]), [ints([[7, -7], [0, 0]])]),
    "ranking": (
        lambda x: [
            mb.reduce_argmax(x=x, axis=1),
            mb.reduce_argmin(x=x, keep_dims=True),
            mb.argsort(x=x, axis=1),
            mb.argsort(x=x, ascending=True),
            *mb.topk(x=x, k=2, axis=0),
            mb.topk(x=x, k=3, ascending=True, return_indices=False),
            mb.cumsum(x=x, axis=1, reverse=True),
        ],
        [X],
    ),
    "norms": (
        lambda x: [
            mb.layer_norm(x=x, axes=[0, 1, 2, 3]),
            mb.layer_norm(x=x, axes=[3, 1], gamma=floats(3, 5), beta=floats(3, 5, seed=1), epsilon=0.1),
            mb.layer_norm(x=x, axes=[-1], gamma=floats(5)),
            mb.l2_norm(x=x, epsilon=3.0),
        ],
        [IMAGE],
    ),
    "products": (
        lambda x: [
            mb.linear(x=x, weight=floats(2, 5), bias=floats(2)),
            mb.matmul(x=x, y=floats(2, 5), transpose_y=True),
            mb.matmul(x=x, y=floats(2, 1, 4, 2), transpose_x=True),
            mb.matmul(x=x, y=floats(5, 1)),
            mb.einsum(values=(x, floats(5, 4, 2)), equation="chw,whr->chr"),
        ],
        [X],
    ),
    "attention": (
        lambda q, k: [
            mb.scaled_dot_product_attention(query=q, key=k, value=floats(3, 2, 6), attn_mask=mask)
            for mask in (None, floats(4, 2), np.array([True, False]))
        ],
        [X, floats(3, 2, 5)],
    ),
    "shapes": (
        lambda x: [
            mb.reshape(x=x, shape=[-1, 0]),
            mb.reshape(x=x, shape=[0, 0, -1, 0]),
            mb.flatten2d(x=x, axis=-1),
            mb.squeeze(x=mb.expand_dims(x=x, axes=[-1, 1])),
            mb.transpose(x=x, perm=[-1, 0, 1]),
            mb.reverse(x=x),
            mb.reverse(x=x, axes=[-2]),
            mb.stack(values=[x, x], axis=-2),
            mb.concat(values=[x, floats(3, 1, 5)], axis=1),
            mb.tile(x=x, reps=[2, 1, 3]),
            mb.shape(x=x),
            *(
                mb.pad(x=x, pad=[1, 0, 2, 3], mode=mode, constant_val=2.0)
                for mode in ("constant", "reflect", "replicate")
            ),
        ],
        [X],
    ),
    "slices": (
        lambda x: [
            *(mb.slice_by_index(x=x, **bounds) for bounds in SLICES),
            mb.slice_by_size(x=x, begin=[1, -3, 2], size=[-1, 2, 1]),
            *mb.split(x=x, num_splits=2, axis=1),
            *mb.split(x=x, split_sizes=[1, 4], axis=-1),
        ],
        [X],
    ),
    "slice updates": (updates, [X]),
    "creation": (
        lambda x: [
            mb.fill_like(ref_tensor=x, value=2),
            mb.fill(shape=[2, 3], value=1.5),
            mb.range_1d(start=1.0, end=-1.0, step=-0.3),
            mb.band_part(x=x, lower=1, upper=0),
            mb.band_part(x=x, upper=2),
            mb.non_zero(x=mb.relu(x=x)),
        ],
        [X],
    ),
    "gathers": (
        lambda x, i: [
            mb.gather(x=x, indices=i, axis=-1),
            mb.gather(x=x, indices=i, axis=2, batch_dims=1),
            mb.gather_along_axis(x=mb.reshape(x=x, shape=[3, 20]), indices=i, axis=1),
        ],
        [X, ints([[0, 4], [2, 2], [1, 3]])],
    ),
    "run-time parameters": (
        lambda x, p: [
            mb.slice_by_index(x=x, begin=mb.sub(x=p, y=3), end=[3, 4, 4]),
            mb.slice_by_size(x=x, begin=[0, 1, 1], size=mb.sub(x=p, y=[2, 0, 0])),
            mb.slice_update(x=x, update=floats(2, 2, 2), begin=p, end=mb.add(x=p, y=2)),
            mb.reshape(x=x, shape=mb.sub(x=p, y=[2, 0, 3])),
            mb.tile(x=x, reps=p),
            mb.fill(shape=p, value=3.0),
            mb.pad(x=x, pad=mb.concat(values=[p, p], axis=0)),
            mb.range_1d(start=8, end=mb.reduce_min(x=p), step=-3),
        ],
        [X, ints([1, 2, 3])],
    ),
    "quantisation": (
        lambda x: [
            (
                q := mb.quantize(
                    input=x, scale=floats(4) ** 2, zero_point=np.uint8([120] * 4), axis=1, output_dtype="uint8"
                )
            ),
            mb.dequantize(input=q, scale=floats(3), zero_point=np.uint8([1, 2, 3]), axis=0),
            mb.quantize(input=x, scale=0.01, output_dtype="int8"),
        ],
        [X],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    build, arrays = CASES[name]
    assert_close(irbridge.run(make_model(build, arrays), feeds_of(arrays)), inferred(build, arrays))


def test_negative_indices_count_from_the_end_before_ios17():
    arrays = [X, ints([-1, 2])]

    def build(x, indices):
        return mb.gather(x=x, indices=indices, axis=1)

    assert_close(irbridge.run(make_model(build, arrays, 16), feeds_of(arrays)), inferred(build, arrays, 16))


def test_an_epsilon_that_fp16_lacks_does_not_vanish():
    arrays = [np.zeros(2, np.float16)]
    model = make_model(lambda x: mb.log(x=x, epsilon=np.float32(1e-20)), arrays)
    assert_close(irbridge.run(model, feeds_of(arrays)), [np.log([1e-20] * 2)], 1e-3)


def test_shape_arithmetic_stays_symbolic_through_16_bit_integers():
    def build(x):
        length = mb.cast(x=mb.gather(x=mb.cast(x=mb.shape(x=x), dtype="int16"), indices=0), dtype="int32")
        return mb.reshape(x=x, shape=mb.concat(values=[mb.mul(x=length, y=2), -1], axis=0))

    model = irbridge.load(make_model(build, [X], flexible=[0]))
    assert str(model.output_values[0].type) == "float32[2*x0_0, 10]"
    assert_close(irbridge.run(model, {"x0": X}), [X.reshape(6, 10)])
