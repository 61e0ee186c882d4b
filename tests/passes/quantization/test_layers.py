"""Each kind of layer, in each type of activation, becomes integer ops that are within one step."""

import numpy as np
import pytest

from irbridge import ops
from irbridge.ir.dtypes import BOOL, FLOAT32, INT4, INT8, INT16, INT32, UINT4, UINT8, UINT16
from tests.passes.quantization.judges import assert_within_one_step
from tests.passes.quantization.layers import Net


def convolutions(n):
    x = n.codes(2, 4, 7, 6)
    weight = n.weight(6, 4, 3, 3)
    yield n.conv(x, weight, n.integer_bias(x, weight, n.random.integers(-9999, 9999, 6)))
    yield n.clamp(n.conv(x, n.weight(5, 4, 3, 2, axis=None), n.floats(5), stride=2), 0, 6)
    yield n.conv(x, n.weight(8, 1, 3, 3), n.floats(8), groups=4, dilation=2)
    yield n.conv(x, n.weight(6, 2, 3, 3), n.floats(6), groups=2)
    yield n.conv(n.codes(1, 4, 3, 4, 3), n.weight(4, 1, 2, 2, 2), n.floats(4), groups=4)
    yield n.conv(n.codes(1, 3, 9), n.weight(4, 3, 3))
    yield n.conv(n.codes(1, 2, 4, 5, 3), n.weight(3, 2, 2, 2, 2), n.floats(3))


def weight_types(n):
    x = n.codes(1, 4, 5, 6)
    yield n.conv(x, n.weight(6, 4, 3, 3, dtype=UINT8), n.floats(6))
    yield n.conv(x, n.weight(6, 4, 3, 3, dtype=UINT8, axis=None, asymmetric=True), n.floats(6))
    yield n.conv(x, n.weight(6, 4, 3, 3, dtype=INT4), n.floats(6))
    yield n.conv(x, n.weight(6, 4, 3, 3, dtype=UINT4, asymmetric=True))
    yield n.conv(x, n.dequantize(n.quantize(n.floats(6, 4, 1, 1), 0.02, dtype=INT8), 0.02), pad=0)
    if n.dtype.bits == 8:
        yield n.conv(x, n.weight(6, 4, 3, 3, dtype=UINT8, asymmetric=True), n.floats(6))
        yield n.conv(x, n.weight(4, 1, 3, 3, asymmetric=True), n.floats(4), groups=4)
        yield n.apply(ops.Linear(), x, n.weight(7, 6, asymmetric=True), n.floats(7))
        yield n.conv(x, n.codes(3, 4, 2, 2))


def transposed_convolutions(n):
    x = n.codes(1, 4, 5, 3)
    yield n.conv(x, n.weight(4, 6, 3, 3, axis=1), n.floats(6), kind=ops.ConvTranspose, stride=2)
    yield n.conv(x, n.weight(4, 3, 2, 2, axis=1), n.floats(6), kind=ops.ConvTranspose, stride=2, groups=2)
    yield n.conv(x, n.weight(4, 1, 3, 3, axis=0), kind=ops.ConvTranspose, groups=4, dilation=2)
    yield n.conv(x, n.weight(4, 2, 2, 3, axis=1), kind=ops.ConvTranspose, groups=2, stride=3, pad=2)
    yield n.conv(n.codes(1, 2, 3, 4, 2), n.weight(2, 3, 2, 2, 2, axis=1), kind=ops.ConvTranspose, stride=2, pad=0)


def matrix_products(n):
    x = n.codes(2, 5, 16)
    yield n.apply(ops.Linear(), x, n.weight(7, 16), n.floats(7))
    yield n.clamp(n.add(n.matmul(x, n.weight(16, 3, axis=1)), n.floats(3)), 0)
    yield n.matmul(x, n.weight(2, 16, 4, axis=2))
    yield n.mul(n.matmul(x, n.transpose(n.codes(2, 6, 16), (0, 2, 1))), 0.25)
    yield n.matmul(n.codes(3, 1, 4, 8), n.codes(1, 2, 8, 5, dtype=INT8))


def after_accumulators(n):
    """Exporters of quantisation-aware training quantise only the inputs of convolutions."""
    x = n.codes(1, 4, 6, 6)
    first, second = (n.conv(x, n.weight(4, 4, 3, 3), n.floats(4)) for _ in range(2))
    yield n.apply(ops.BatchNorm(1e-5), first, n.floats(4), n.floats(4), n.floats(4), n.abs(n.floats(4)))
    yield (residual := n.clamp(n.add(first, x), 0))
    yield n.mean(n.clamp(n.add(second, residual), 0, 20), [2, 3])
    yield n.pool(ops.MaxPool, n.clamp(second, 0), 2, 2)
    yield n.apply(ops.LeakyRelu(0.1), second)
    yield n.apply(ops.PRelu(), first, n.floats(4, 1, 1))


def arithmetic(n):
    x, y, row = n.codes(2, 3, 8, 9), n.codes(2, 3, 8, 9, span=2.3), n.codes(1, 3, 1, 1, span=40)
    yield from (n.add(x, y), n.sub(y, x), n.mul(x, y), n.maximum(x, y), n.minimum(y, row), n.mul(row, x))
    yield n.add(x, n.codes(2, 3, 8, 9, span=1e-4))
    yield from (n.add(x, n.floats(3, 1, 1)), n.sub(n.floats(8, 9), x), n.mul(x, n.floats(3, 1, 9)))
    yield from (n.add(x, n.weight(1, 3, 8, 9, axis=None)), n.mul(n.weight(2, 3, 1, 9, axis=1), x))
    yield from (n.div(x, n.floats(9)), n.maximum(x, n.floats(9)), n.add(n.mul(x, y), n.neg(n.abs(row))))
    yield n.quantize(n.add(x, y), 1e-3 if n.dtype.bits == 8 else 1e-5)


def pools(n):
    x = n.codes(1, 3, 9, 8)
    yield from (n.pool(ops.MaxPool, x, 3, 2, 1), n.pool(ops.AvgPool, x, 2, 2), n.pool(ops.AvgPool, x, 3, 2, 1))
    yield from (n.pool(ops.AvgPool, x, 3, 1, 1, count_pads=True), n.pool(ops.AvgPool, n.codes(2, 5, 7, 7), 7))
    yield from (n.mean(x, [2, 3]), n.mean(x, [1], keep=False), n.sum(x, [3]), n.reduce(ops.ReduceMax, x, [2]))
    yield from (n.pool(ops.AvgPool, n.codes(1, 2, *size), 3, 2) for size in ([12], [5, 4, 6]))
    same = [part.scalar() for part in x.operands[1:]]
    yield from (n.quantize(n.pool(ops.AvgPool, x, 3, 2, 1, count_pads=counts), *same) for counts in (False, True))


def resizing(n):
    x = n.codes(1, 2, 5, 6)
    for mode, coordinates, shape in (
        ("nearest", "asymmetric", (1, 2, 10, 12)),
        ("nearest", "half_pixel", (1, 2, 7, 4)),
        ("linear", "half_pixel", (1, 2, 10, 12)),
        ("linear", "align_corners", (1, 2, 9, 13)),
        ("linear", "asymmetric", (1, 2, 3, 6)),
        ("cubic", "half_pixel", (1, 2, 8, 9)),
    ):
        yield n.apply(ops.Resize(shape, mode, coordinates), x)
    yield n.apply(ops.Resize((1, 2, 11), "linear"), n.codes(1, 2, 4))


def movement(n):
    x, y = n.codes(2, 4, 6), n.codes(2, 3, 6, span=11)
    yield n.concat([x, y, n.floats(2, 1, 6)], 1)
    yield from (n.pad(x, {2: (1, 2)}), n.pad(x, {1: (2, 0)}, value=1.234), n.pad(x, {2: (2, 1)}, "reflect"))
    yield n.slice(n.reshape(n.transpose(x, (2, 0, 1)), (6, 8)), 1, 1, 3, 2)
    yield n.gather(n.weight(9, 5), n.feed(np.array([8, 0, 3]), INT32), 0)
    yield n.select(n.feed(n.random.random((2, 1, 6)) < 0.5, BOOL), x, n.floats(1, 4, 1))
    yield n.transpose(n.pad(n.quantize(n.add(x, x)), {0: (1, 0)}, value=3), (1, 0, 2))
    yield n.add(n.concat([x, y], 1), n.pad(x, {1: (0, 3)}, value=0.5))


def functions(n):
    x = n.codes(3, 500, span=12)
    yield from (n.apply(op, x) for op in (ops.Sigmoid(), ops.Tanh(), ops.HardSwish(), ops.LeakyRelu(0.2), ops.Elu()))
    yield n.mul(n.mul(x, 0.5), n.add(n.erf(n.div(x, 2**0.5)), 1))
    yield from (n.floor(x), n.select(n.greater(x, 1), x, n.sin(x)), n.rsqrt(n.add(n.abs(x), 0.1)))
    yield from (
        n.sub(1, x),
        n.clamp(x, -1.01, 2.02),
        n.quantize(n.exp(x), dtype=INT16),
        n.quantize(n.cos(x), dtype=INT8),
    )
    if n.dtype.bits == 8:
        yield n.mul(n.codes(3, 500), n.sigmoid(x))
        yield n.select(n.greater(x, 0.5), n.codes(3, 500), x)


def softmaxes(n):
    yield from (n.softmax(n.codes(9, 33, span=span), 1) for span in (0.5, 20, 3000))
    yield from (n.softmax(n.codes(2, length, span=14), 1) for length in (2, 1000, 5000))
    yield n.softmax(n.codes(2, 7, 3, 3), 1)
    mask = n.constant(np.triu(np.full((6, 6), -np.inf), 1), FLOAT32)
    yield n.softmax(n.add(n.codes(2, 6, 6), mask), 2)


def norms(n):
    x = n.codes(5, 6, 48)
    rows = n.feeds["x0"]
    rows[1] = rows[2] = n.dtype.range[1] - 1  # Rows with no spread, and with the least there can be.
    rows[2, :, 7] += 1
    if n.dtype.bits == 16:  # In float32, the reference itself is too coarse for those.
        rows[1:3] = rows[3:5]
    yield n.apply(ops.LayerNorm(2, 1e-5), x, n.floats(48), n.floats(48))
    yield n.apply(ops.LayerNorm(1, 3.0), x, n.weight(6, 48, axis=None))
    yield n.apply(ops.LayerNorm(1, 1e-12), n.codes(3, 4000))
    yield n.apply(ops.RmsNorm(2, 1e-6), x, n.floats(48))
    if n.dtype.bits == 8:  # Spelled out, and quantised where ONNX Runtime's quantiser does it.
        y = n.codes(40, 384)
        n.feeds[y.operands[0].name][:20] //= 2
        centred = n.sub(y, n.mean(y, [1]))
        variance = n.rounded(n.mean(n.pow(centred, 2), [1]))
        yield from (variance, n.div(centred, n.sqrt(n.rounded(n.add(variance, 1e-5)))))
        yield n.quantize(n.div(n.codes(40, 50), n.codes(40, 1)), 0.05, 9)
    yield n.apply(ops.InstanceNorm(1e-5), n.codes(2, 3, 5, 7), n.floats(3), n.floats(3))


def scales_for_each_channel(n):
    low, high = n.dtype.range
    scale, zero_point = np.array([[0.1], [0.02], [0.5]]) * 255 / (high - low), np.array([[3], [40], [0]])
    yield n.dequantize(n.feed(n.random.integers(low, high, (3, 50)), n.dtype), scale, zero_point)
    yield n.quantize(n.codes(3, 50), scale, zero_point)


FAMILIES = [
    convolutions, weight_types, transposed_convolutions, matrix_products, after_accumulators, arithmetic, pools,
    resizing, movement, functions, softmaxes, norms, scales_for_each_channel,
]  # fmt: skip


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("dtype", "symmetric"), [(INT8, False), (UINT8, False), (INT16, True), (UINT16, False)], ids=str
)
def test_within_one_step(family, dtype, symmetric, tmp_path):
    n = Net(dtype, symmetric=symmetric)
    assert_within_one_step(n.model(*family(n)), n.feeds, tmp_path)
