"""Run-time sizes and control flow."""

import numpy as np
import pytest

from irbridge import ops
from irbridge.ir import dims
from irbridge.ir.dtypes import INT32

BATCH, LENGTH = dims.symbol("batch"), dims.symbol("length")


def test_exact_constant_forms_need_no_size_arithmetic(written, sample):
    def rearranged(b, x):
        shapes = (BATCH, LENGTH, 2, 3), (BATCH * LENGTH, 6), (BATCH, 1, LENGTH, 6)
        slices = (1, None, 1), (None, -1, 1), (None, None, 2), (-3, None, 1)
        return [*(b.reshape(x, shape) for shape in shapes), *(b.python_slice(x, {1: bounds}) for bounds in slices)]

    result = written(rearranged, sample("float32", 2, 5, 6), shapes=[(BATCH, LENGTH, 6)])
    assert result.operators == ["Reshape", "Reshape", "Unsqueeze", *["Slice"] * 4]
    assert [size.dim_param for size in result.proto.graph.input[0].type.tensor_type.shape.dim] == [
        "batch",
        "length",
        "",
    ]
    for length in (0, 1, 4):
        result.run(sample("float32", 3, length, 6))


@pytest.mark.parametrize("opset", [11, 14, None])
def test_computed_sizes(written, sample, opset):
    def sized(b, x):
        sizes = [(LENGTH - 7) // 2, dims.minimum(BATCH, LENGTH), dims.maximum(LENGTH, 4) * BATCH, (LENGTH + 1) // 2]
        bounds = (-3, None, 1), (None, -1, 1), (1, 3, 1), (-2, -1, 1), (None, None, -2), (1, -1, 3)
        slices = [b.python_slice(x, {1: each}) for each in bounds]
        padded = b.pad(x, {1: (BATCH, 1)}), b.apply(ops.Tile((1, BATCH)), x), b.reshape(x, (LENGTH, BATCH))
        return [b.dims(sizes), b.iota(LENGTH), b.full((LENGTH, 2), 3, x.dtype), *slices, *padded]

    result = written(sized, sample("float32", 2, 5), shapes=[(BATCH, LENGTH)], opset=opset)
    for length in (1, 2, 8):
        result.run(sample("float32", 3, length))


def test_pads_that_depend_on_the_size(written, sample):
    window = (2,), (1,), ((1, LENGTH % 2),)

    def windows(b, x):
        pools = (b.apply(kind(*window, kernel=(3,)), x) for kind in (ops.MaxPool, ops.AvgPool))
        return [
            *pools,
            *(
                b.apply(kind(*window), x, b.constant(sample("float32", 2, 2, 3)))
                for kind in (ops.Conv, ops.ConvTranspose)
            ),
        ]

    written(windows, sample("float32", 1, 2, 7), shapes=[(1, 2, LENGTH)]).run(sample("float32", 1, 2, 8))


def test_a_size_that_comes_from_data(written, sample):
    result = written(lambda b, x, count: b.slice(x, 0, 0, b.dims_of(count, 0)[0]), sample("float32", 9), np.int32([4]))
    assert result.run(sample("float32", 9), np.int32([0]))[0].shape == (0,)


@pytest.mark.parametrize("opset", [11, None])
def test_branches_may_return_outer_values_and_constants_twice(written, sample, opset):
    def branching(b, condition, x):
        def then(t):
            doubled = t.concat([x, x], 0)
            return doubled, doubled, t.constant([1], INT32)

        return b.branch(condition, then, lambda t: (x, t.neg(x), t.dims([LENGTH])))

    result = written(branching, np.array([True]), sample("float32", 3), shapes=[(1,), (LENGTH,)], opset=opset)
    assert result.operators == ["If"]
    assert result.run(np.array([False]), sample("float32", 4))[2] == 4


@pytest.mark.parametrize("opset", [11, None])
def test_a_loop_tests_first_and_sees_sizes_grow(written, sample, opset):
    def growing(b, x, limit):
        def is_short(t, y, count):
            return t.less(t.dims(y.shape), limit)

        return b.loop(
            [x, b.scalar(0, INT32)], is_short, lambda t, y, count: [t.concat([y, x], 0), t.add(count, y.shape[0])]
        )

    result = written(growing, sample("float32", 2), np.int32([7]), opset=opset)
    assert (result.results[0].shape, result.results[1]) == ((8,), 2 + 4 + 6)
    assert result.run(sample("float32", 2), np.int32([1]))[1] == 0
    (loop,) = (node for node in result.proto.graph.node if node.op_type == "Loop")
    assert len(loop.output) == 2
