"""Integer arithmetic on ONNX Runtime, bit for bit."""

import numpy as np
import pytest

import irbridge
from irbridge import ops
from irbridge.formats.onnx.element_types import CODES
from irbridge.ir.dtypes import INT4, INT8, INT16, INT32, INT48, UINT8
from irbridge.lowering.decompositions import decompose
from irbridge.lowering.decompositions.fixed_point_narrow import fixed_product_in_32_bits, rescale_in_32_bits
from irbridge.ops.windows import Layout

MULTIPLIERS = [1 << 30, 2**31 - 1, 1234567891, 1 << 30, 0, 1518500250]


def assert_is_32_bit(b):
    assert max(value.dtype.bits for node in b.nodes for value in (*node.inputs, *node.outputs)) == 32


@pytest.mark.parametrize("rounding", ["single", "double"])
@pytest.mark.parametrize(("source", "to"), [("int32", INT8), ("int32", INT32), ("int8", INT16), ("uint16", UINT8)])
def test_rescale(written, sample, source, to, rounding):
    shifts = [32, 62, 40, 55, 33, 35] if source == "int32" else [31, 20, 38, 17, 2, 33]
    op = ops.Rescale(to, 0 if source == "int32" else 7, 0 if to is INT32 else 3, rounding, axis=1)

    def rescaled(b, x, *computed):
        constants = b.constant(MULTIPLIERS, INT32), b.constant(shifts, INT8)
        narrow = rescale_in_32_bits(b, op, x, *constants)
        assert_is_32_bit(b)
        return b.apply(op, x, *constants), b.apply(op, x, *computed), narrow

    x = sample(source, 200, 6) >> (np.arange(200)[:, None] % 30).astype(source)
    wide, _, narrow = written(rescaled, x, np.int32(MULTIPLIERS), np.int8(shifts)).results
    np.testing.assert_array_equal(narrow, wide)


def test_rescale_rounds_as_the_specification_says(written):
    def rescaled(b, x):
        parameters = b.constant([1 << 30], INT32), b.constant([32], INT8)
        return [b.apply(ops.Rescale(INT8, rounding=rounding), x, *parameters) for rounding in ("single", "double")]

    single, double = written(rescaled, np.int32([1, 2, -2, -3, 9999])).results
    assert (single.tolist(), double.tolist()) == ([0, 1, 0, -1, 127], [1, 1, -1, -1, 127])


@pytest.mark.parametrize("shift", [0, 1, 14, 15, 31, 40, 63])
def test_fixed_product(written, sample, shift):
    def multiplied(b, x, y):
        narrow = fixed_product_in_32_bits(b, ops.FixedMul(shift), x, y) or decompose(b, ops.FixedMul(shift), x, y)
        assert_is_32_bit(b)
        return b.apply(ops.FixedMul(shift), x, y), narrow

    limit = min(2 ** (15 + shift // 2), 2**31)
    operands = sample("int32", 40, 1, limit=limit), sample("int32", 1, 40, limit=limit - 1)
    np.testing.assert_array_equal(*written(multiplied, *operands).results)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
def test_elementwise_ops_stay_in_32_bits(written, sample, dtype):
    def decomposed(b, x, amount):
        negate = ops.QuantizedNegate(*((-100, 90) if dtype == "int8" else (0, 0)))
        steps = [(ops.ShiftRight(round=True), x, amount), (ops.LogicalShiftRight(), x, amount), (negate, x)]
        steps += [(ops.CountLeadingZeros(), b.apply(ops.ShiftRight(), x, amount))]
        if dtype != "int32":
            steps += [(ops.Table(), x, b.constant(sample(dtype, 256 if dtype == "int8" else 513)))]
            steps += [(ops.FixedMul(), x, x)]
        narrow = [decompose(b, *step) for step in steps]
        assert_is_32_bit(b)
        return narrow + [b.apply(*step) for step in steps]

    results = written(decomposed, sample(dtype, 1, 50), np.arange(np.iinfo(dtype).bits, dtype=dtype)[:, None]).results
    for narrow, direct in zip(results, results[len(results) // 2 :]):
        np.testing.assert_array_equal(narrow, direct)


@pytest.mark.parametrize(("dtype", "kernel"), [("int8", (2, 3)), ("int16", (4, 2)), ("int16", (91, 91))])
def test_average_pool(written, sample, dtype, kernel):
    zero_points = {"input_zp": -7, "output_zp": 20} if dtype == "int8" else {}
    op = ops.AvgPool((2, 1), (1, 1), ((1, 1), (1, 0)), Layout.CHANNELS_LAST, kernel, **zero_points)
    written(lambda b, x: b.apply(op, x), sample(dtype, 1, kernel[0] + 9, kernel[1] + 9, 3))


@pytest.mark.parametrize("bilinear", [False, True])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_resize(written, sample, dtype, bilinear):
    op = ops.RationalResize((2048, 1000), (700, 333), (-500, 20), (500, 0), bilinear)
    written(lambda b, x: b.apply(op, x), sample(dtype, 2, 4, 5, 3))


WINDOW = (2, 1), (1, 1), ((1, 0), (1, 2))
CONVOLUTIONS = [
    (ops.Conv(*WINDOW, Layout.CHANNELS_LAST), (4, 3, 2, 6)),
    (ops.Conv(*WINDOW, Layout.DEPTHWISE_LAST, groups=6), (3, 2, 6, 2)),
    (ops.Conv(*WINDOW, groups=2), (4, 3, 2, 2)),
    (ops.ConvTranspose((2, 2), (1, 1), ((-1, 0), (1, -3)), Layout.CHANNELS_LAST), (4, 3, 2, 6)),
    (ops.ConvTranspose(*WINDOW, groups=2), (6, 2, 3, 3)),
    (ops.Conv((1, 1, 2), (2, 1, 1), ((1, 1),) * 3, Layout.CHANNELS_LAST), (4, 2, 2, 2, 6)),
]


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("source", "weights", "result"), [("int8", INT8, INT32), ("uint8", INT4, INT32), ("int16", INT8, INT48)]
)
@pytest.mark.parametrize(("conv", "shape"), CONVOLUTIONS)
def test_convolution(written, sample, conv, shape, source, weights, result, per_channel):
    outputs, limit = conv.split_weight(shape)[0], 7 if weights is INT4 else None

    def convolved(b, x):
        weight, zero_point = (
            b.constant(sample("int8", *s, limit=limit), weights) for s in (shape, [outputs**per_channel])
        )
        bias = b.constant(np.resize([2**31 - 2**23, -(2**31) + 2**23], outputs), result)
        return b.apply(ops.IntegerConv(conv, result), x, weight, b.constant([100], x.dtype), zero_point, bias)

    written(convolved, sample(source, 2, *[6] * (len(shape) - 1)))


@pytest.mark.parametrize("conv", [ops.Conv((1,), (1,), ((0, 0),)), ops.ConvTranspose((1,), (1,), ((0, 0),))], ids=str)
def test_sums_beyond_float32_are_exact(written, conv):
    def convolved(b, x):
        weight = b.constant(np.full((1, 20001, 1) if isinstance(conv, ops.Conv) else (20001, 1, 1), 127), INT8)
        return b.apply(ops.IntegerConv(conv), x, weight, b.constant([127], INT8), b.constant([-128], INT8))

    assert written(convolved, np.full((1, 20001, 1), -128, np.int8)).results[0].item() == -255 * 255 * 20001


@pytest.mark.parametrize(("dtype", "result"), [("int8", INT32), ("uint8", INT32), ("int16", INT48)])
@pytest.mark.parametrize("zero_point_shapes", [((1,), (1,)), ((1, 3, 1), (1, 1, 4))])
def test_matrix_product(written, sample, dtype, result, zero_point_shapes):
    def multiplied(b, x, y):
        operands = x, y, *(b.constant(sample(dtype, *shape)) for shape in zero_point_shapes)
        return b.apply(ops.IntegerMatMul(result), *operands), decompose(b, ops.IntegerMatMul(result), *operands)

    np.testing.assert_array_equal(*written(multiplied, sample(dtype, 2, 3, 900), sample(dtype, 1, 900, 4)).results)


def test_signed_products_are_written_unsigned_so_that_no_processor_saturates_them(written, sample):
    def multiplied(b, x):
        zero_point = b.constant([5], INT8)
        return b.apply(ops.IntegerMatMul(), x, b.constant(sample("int8", 8, 4)), zero_point, zero_point)

    graph = written(multiplied, sample("int8", 3, 8)).proto.graph
    (product,) = (node for node in graph.node if node.op_type == "MatMulInteger")
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    assert [types[name] for name in product.input[1:]] == [CODES[UINT8]] * 3


@pytest.mark.parametrize("suffix", [".tosa", ".mlpackage"])
def test_a_written_rescale_is_refused_rather_than_narrowed_later(written, sample, suffix):
    def rescaled(b, x):
        return b.apply(ops.Rescale(INT16), x, b.constant([1 << 30], INT32), b.constant([25], INT8))

    path = written(rescaled, sample("int8", 9)).path
    with pytest.raises(irbridge.UnsupportedError, match="does not fit"):
        irbridge.convert(path, path.with_suffix(suffix))
