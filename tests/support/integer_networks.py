"""Builds seeded random graphs of integer operators, to find what an NPU's compiler gets wrong."""

import math

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Graph, Model, Port, TensorType
from irbridge.ir.dtypes import INT8, INT16, INT32, INT48
from irbridge.ir.evaluator import evaluate
from irbridge.ir.graph import Origin

LAST = ops.Layout.CHANNELS_LAST
LAYERS = (
    *("conv", "conv", "conv", "pool", "pool", "rescale", "rescale", "sum_of_two", "sum_of_two", "product", "wide"),
    *("wide", "bounded", "table", "regroup", "regroup", "permute", "permute", "part", "part", "join", "join"),
    *("padding", "padding", "repeat", "flip", "reduction", "matrix_product", "resize", "convert", "choose"),
    *("unstack", "stack", "fork"),
)


class IntegerNetwork(Builder):
    """Each layer takes a value and returns a new one. Scales follow the sample data, so that nothing overflows."""

    def __init__(self, seed):
        super().__init__()
        self.random, self.feeds, self.values = np.random.default_rng(seed), {}, []
        self.origin = Origin("layer")

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def numbers(self, shape, dtype):
        return self.random.integers(*(dtype.range if dtype.bits < 32 else (-50_000, 50_000)), shape)

    def feed(self, shape, dtype):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = self.numbers(shape, dtype).astype(dtype.numpy)
        return self.input(TensorType(dtype, tuple(shape)), name)

    def peak(self, x):
        (array,) = evaluate(Graph(self.inputs, self.nodes, [x]), list(self.feeds.values()))
        return int(np.abs(array.astype(np.int64)).max()) + 1

    def other(self, x, shape=None):
        """Returns an earlier value, a new input or a constant that suits `x`."""
        shape = tuple(shape or x.shape)
        known = [y for y in self.values if y.type == (x.dtype, shape) and y is not x]
        if known and self.pick(True, True, False):
            return self.pick(*known)
        if self.pick(True, False, False):
            return self.constant(self.numbers(shape, x.dtype), x.dtype)
        return self.feed(shape, x.dtype)

    def partner(self, x):
        return self.other(x, [self.pick(size, size, size, size, 1) for size in x.shape])

    def zero_point(self, dtype):
        return self.pick(0, -128, int(self.random.integers(-60, 60))) if dtype is INT8 else 0

    def scaled(self, x, to, factor, *, per_channel=False):
        bits = 15 if x.dtype is INT48 else 31
        factors = factor * self.random.uniform(0.3, 1, x.shape[-1]) if per_channel else np.array([factor])
        fraction, exponent = np.frexp(np.minimum(factors, 1 << 19))
        rounding = self.pick("single", "single", "double") if bits == 31 else "single"
        op = ops.Rescale(
            to, self.zero_point(x.dtype), self.zero_point(to), rounding, x.rank - 1 if per_channel else None
        )
        multiplier = self.constant(np.ldexp(fraction, bits).astype(np.int64), INT16 if bits == 15 else INT32)
        return self.apply(op, x, multiplier, self.constant(np.minimum(bits - exponent, 62), INT8))

    def rescale(self, x, to=None):
        to = to or self.pick(INT8, INT8, INT8, INT16, INT32)
        factor = min(to.range[1], 50_000) / (self.peak(x) + 128) * self.random.uniform(0.8, 1.5)
        return self.scaled(x, to, min(factor, 64), per_channel=self.pick(True, False, False))

    def narrow(self, x):
        return x if x.dtype.bits <= 16 else self.rescale(x, self.pick(INT8, INT8, INT16))

    def image(self, x):
        x = self.narrow(x)
        return self.with_rank(x, 4) if x.rank <= 4 else self.reshape(x, (-1, *x.shape[-3:]))

    def window(self, x, dilation=1):
        """Returns a kernel that fits the image, with its strides and its pads."""
        kernel = [self.pick(1, 1, 2, 3, 3, 4, 5, 9) for _ in range(2)]
        strides = tuple(self.pick(1, 1, 1, 1, 2, 2, 3, 4, 5) for _ in range(2))
        is_padded = self.pick(True, False)
        pads = tuple((self.pick(0, k // 2) * is_padded, self.pick(0, k // 2) * is_padded) for k in kernel)
        sizes = [size + sum(pair) for size, pair in zip(x.shape[1:3], pads)]
        if any((k - 1) * dilation >= size for k, size in zip(kernel, sizes)):
            return self.window(x, dilation)
        return tuple(kernel), strides, pads

    def conv(self, x):
        x, kind = self.image(x), self.pick("plain", "plain", "depthwise", "transposed")
        dilation = 1 if kind == "transposed" else self.pick(1, 1, 1, 2, 3)
        (kernel, strides, pads), depth = self.window(x, dilation), x.shape[3]
        outputs = depth * self.pick(1, 1, 2) if kind == "depthwise" else self.pick(1, 4, 16, 19)
        if kind == "depthwise":
            conv = ops.Conv(strides, (dilation,) * 2, pads, ops.Layout.DEPTHWISE_LAST, depth)
        elif kind == "plain" or x.size > 2000:
            conv = ops.Conv(strides, (dilation,) * 2, pads, LAST)
        else:
            conv = ops.ConvTranspose(self.pick(strides, (2, 2)), (1, 1), tuple((p, 0) for p, _ in pads), LAST)
        shape = (*kernel, depth, outputs // depth) if kind == "depthwise" else (outputs, *kernel, depth)
        wide, weight = INT32 if x.dtype is INT8 else INT48, self.constant(self.numbers(shape, INT8), INT8)
        zeros = self.constant([self.zero_point(x.dtype)], x.dtype), self.constant([0], INT8)
        bias = self.constant(self.numbers(outputs, INT16), wide)
        sums = self.apply(ops.IntegerConv(conv, wide), x, weight, *zeros, bias)
        return sums if wide is INT32 and self.random.random() < 0.15 else self.rescale(sums)

    def pool(self, x):
        x = self.image(x)
        kernel, strides, pads = self.window(x)
        if self.pick(True, False):
            return self.apply(ops.MaxPool(strides, (1, 1), pads, LAST, kernel), x)
        zeros = {"input_zp": self.zero_point(x.dtype), "output_zp": self.zero_point(x.dtype)}
        return self.apply(ops.AvgPool(strides, (1, 1), pads, LAST, kernel, **zeros), x)

    def sum_of_two(self, x):
        x = self.narrow(x)
        top = 1 << (19 if x.dtype is INT8 else 13)
        factors = self.pick((1, 1), (3, 3), (1, 7), (4445, 6683), (top, top * 0.37), (top * 0.6, top), (1.7, 90.2))
        terms = [self.scaled(each, INT32, factor) for each, factor in zip((x, self.partner(x)), factors)]
        combine = self.pick(self.add, self.add, self.sub, self.maximum, self.minimum)
        return self.rescale(combine(*terms[:: self.pick(1, -1)]), self.pick(x.dtype, x.dtype, None))

    def product(self, x):
        x = self.narrow(x)
        operands = x, self.pick(x, self.partner(x), self.partner(x))
        operands = self.pick(operands, [self.scaled(each, INT32, 1) for each in operands])
        return self.rescale(self.apply(ops.FixedMul(), *operands))

    def wide(self, x):
        x = x if x.dtype is INT32 else self.pick(self.cast(x, INT32), self.rescale(x, INT32))
        x = x if self.peak(x) < 1 << 20 else self.rescale(x, INT32)
        amount = self.constant(self.random.integers(0, 6, self.pick(x.shape, (1,) * x.rank)), INT32)
        op = self.pick(ops.Add(), ops.Sub(), ops.Maximum(), ops.Minimum(), ops.FixedMul(21), ops.Abs(), ops.Neg(), None)
        if op is None:
            return self.apply(self.pick(ops.ShiftLeft(), ops.ShiftRight(), ops.ShiftRight(round=True)), x, amount)
        return self.apply(op, x) if op in (ops.Abs(), ops.Neg()) else self.apply(op, x, self.partner(x))

    def bounded(self, x):
        x = self.narrow(x)
        return self.clamp(x, x.dtype.range[0] // self.pick(1, 2, 200), x.dtype.range[1] // self.pick(1, 2))

    def table(self, x):
        x = self.narrow(x)
        if x.dtype is INT8:
            return self.apply(ops.Table(), x, self.constant(self.numbers(256, INT8), INT8))
        y = self.apply(ops.Table(), x, self.constant(self.numbers(513, INT16) // 4, INT16))
        return self.pick(y, self.scaled(y, INT16, 1 / 128))

    def axis(self, x):
        return int(self.random.integers(x.rank))

    def regroup(self, x):
        axis = self.axis(x)
        merged = (*x.shape[:axis], math.prod(x.shape[axis : axis + 2]), *x.shape[axis + 2 :])
        apart = (*x.shape[:axis], self.pick(1, math.gcd(x.shape[axis], 12)), -1, *x.shape[axis + 1 :])
        return self.reshape(x, self.pick(merged, apart if x.rank < 6 else merged, x.shape[::-1]))

    def permute(self, x):
        return self.transpose(x, self.random.permutation(x.rank).tolist())

    def part(self, x):
        axis = self.axis(x)
        start = int(self.random.integers(x.shape[axis]))
        return self.slice(x, axis, start, int(self.random.integers(x.shape[axis] - start)) + 1)

    def join(self, x):
        parts = [x, self.pick(x, self.other(x), self.other(x), self.other(x))]
        return self.concat(parts[:: self.pick(1, -1)], self.axis(x))

    def fork(self, x):
        """Reads a rescaled tensor twice in another shape, as a norm or a gate does."""
        y = self.pick(self.regroup, self.regroup, self.part, self.permute)(self.rescale(x))
        first, second = (self.part(y) if self.pick(True, False, False) else y for _ in range(2))
        self.values.append(getattr(self, self.pick(*LAYERS[:14]))(first))
        return getattr(self, self.pick(*LAYERS[5:14]))(second)

    def unstack(self, x):
        """Takes one of several tensors, as attention takes its queries, keys and values."""
        leading = self.pick((3,), (3, 1), (1, 3))[: max(6 - x.rank, 0)]
        if 3 not in leading:
            return x
        whole = self.feed((*leading, *x.shape), x.dtype)
        return self.reshape(self.slice(whole, leading.index(3), self.pick(0, 1, 2), 1), x.shape)

    def stack(self, x):
        shape = (*self.pick((1,), (1, 1))[: max(6 - x.rank, 0)], *x.shape)
        return self.concat([self.reshape(part, shape) for part in (self.other(x), x)], self.pick(0, 0, len(shape) - 1))

    def padding(self, x):
        axes = (1, 2) if x.rank == 4 and self.pick(True, False) else [self.axis(x)]
        pads = {axis: (self.pick(0, 1, 1, 2), self.pick(0, 1)) for axis in axes}
        return self.pad(x, pads, value=self.zero_point(x.dtype))

    def repeat(self, x):
        axis = self.axis(x)
        return self.apply(ops.Tile(tuple(self.pick(2, 3) if at == axis else 1 for at in range(x.rank))), x)

    def flip(self, x):
        return self.reverse(x, self.axis(x))

    def reduction(self, x):
        kind = self.pick(ops.ReduceMax, ops.ReduceMin, ops.ReduceSum, ops.ReduceSum, ops.ArgMax)
        if kind is ops.ArgMax:
            y = self.apply(ops.ArgMax(self.axis(x), dtype=INT32), self.narrow(x))
            return self.with_rank(y, max(y.rank, 1))
        x = self.scaled(self.narrow(x), INT32, self.pick(1, 1, 2.3)) if kind is ops.ReduceSum else self.narrow(x)
        return self.reduce(kind, x, [self.axis(x)])

    def matrix_product(self, x):
        x = x if x.dtype is INT8 else self.rescale(x, INT8)
        x = self.with_rank(x, 3) if x.rank <= 3 else self.reshape(x, (-1, *x.shape[-2:]))
        y = self.pick(self.transpose(x, (0, 2, 1)), self.other(x, (x.shape[0], x.shape[2], 5)))
        zeros = (self.constant([self.zero_point(INT8)], INT8) for _ in range(2))
        return self.rescale(self.apply(ops.IntegerMatMul(), x, y, *zeros))

    def resize(self, x):
        x = self.image(x if x.dtype is INT8 else self.rescale(x, INT8))
        n, d, offset, border = self.pick((4, 2, -1, 1), (4, 2, -1, 1), (2, 1, 0, 0), (6, 2, -2, 2), (8, 2, -3, 3))
        y = self.apply(ops.RationalResize((n, n), (d, d), (offset,) * 2, (border,) * 2, self.pick(True, False)), x)
        return y if y.dtype is INT8 else self.pick(self.rescale(y), self.scaled(y, INT8, 1 / n**2))

    def convert(self, x):
        return self.cast(x, self.pick(INT8, INT16, INT32))

    def choose(self, x):
        return self.select(self.pick(self.greater, self.equal)(x, self.partner(x)), x, self.other(x))


def integer_network(seed):
    """Returns a model of a few layers, and data for its inputs."""
    b = IntegerNetwork(seed)
    shape = b.pick(1, 1, 1, 2), b.pick(1, 4, 7, 12), b.pick(1, 6, 9), b.pick(1, 3, 16, 20)
    b.values.append(b.feed(shape[b.pick(0, 0, 0, 1, 2) :], b.pick(INT8, INT8, INT8, INT16)))
    for _ in range(b.random.integers(2, 8)):
        x, layer = b.pick(b.values[-1], b.values[-1], b.values[-1], b.pick(*b.values)), b.pick(*LAYERS)
        y = getattr(b, layer)(x)
        if y.size < 20_000 and y.producer:
            b.values.append(y)
    made = [x for x in dict.fromkeys(b.values) if x.producer] or [b.rescale(b.values[0])]
    used = {x for node in b.nodes for x in node.inputs}
    outputs = [x for x in made if x not in used or x is made[-1] or b.random.random() < 0.12]
    return Model(b.finish(outputs), map(Port, b.feeds), [Port(f"y{at}") for at in range(len(outputs))]), b.feeds
