"""Small float networks for the quantiser, each with one thing that is hard to make integer or to run on an NPU."""

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Model, Port, TensorType
from irbridge.ir.dtypes import BOOL, FLOAT32, INT32
from irbridge.ir.graph import Origin
from tests.support import tosa_reference

NETWORKS = {}


class FloatNet(Builder):
    """A builder that names its nodes and their results, and draws samples for its inputs."""

    def __init__(self):
        super().__init__()
        self.random, self._draws = np.random.default_rng(0), {}

    def append(self, op, operands, types):
        self.origin = Origin(f"{op.name.lower()}{sum(node.op.name == op.name for node in self.nodes)}", op.name)
        results = super().append(op, operands, types)
        results[0].name = f"{self.origin.name}_out"
        return results

    def feed(self, *shape, dtype=FLOAT32, draw=lambda random, shape: random.standard_normal(shape)):
        name = f"x{len(self._draws)}"
        self._draws[name] = lambda random: draw(random, shape).astype(dtype.numpy)
        return self.input(TensorType(dtype, shape), name)

    def samples(self, count, seed=1):
        random = np.random.default_rng(seed)
        return [{name: draw(random) for name, draw in self._draws.items()} for _ in range(count)]

    def weight(self, *shape, gains=1):
        values = self.random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        return self.constant((values.T * gains).T, FLOAT32, f"weight{len(self.nodes)}")

    def conv(self, x, outputs, kernel=3, groups=1, gains=1):
        spatial = x.rank - 2
        op = ops.Conv((1,) * spatial, (1,) * spatial, ((kernel // 2,) * 2,) * spatial, groups=groups)
        weight = self.weight(outputs, x.shape[1] // groups, *[kernel] * spatial, gains=gains)
        return self.apply(op, x, weight, self.weight(outputs, gains=0.3 * np.asarray(gains)))

    def linear(self, x, outputs):
        return self.apply(ops.Linear(), x, self.weight(outputs, x.shape[-1]), self.weight(outputs, gains=0.3))

    def model(self, *outputs):
        ports = [Port(f"y{place}") for place in range(len(outputs))]
        return Model(self.finish(outputs), [Port(x.name) for x in self.inputs], ports)


def network(function):
    NETWORKS[function.__name__] = function
    return function


def built(name):
    """The model, and the builder that has its samples."""
    b = FloatNet()
    results = NETWORKS[name](b)
    return b.model(*results if isinstance(results, tuple) else [results]), b


def _resized(name, size, *arguments, source=(6, 6)):
    NETWORKS[name] = lambda b: b.apply(ops.Resize((1, 4, *size), *arguments), b.conv(b.feed(1, 3, *source), 4))


_resized("bilinear_by_2", (12, 12), "linear")
_resized("bilinear_by_4_and_3", (24, 18), "linear", "asymmetric")
_resized("bilinear_with_corners", (12, 14), "linear", "align_corners")
_resized("bilinear_of_a_long_row", (2, 2200), "linear", "half_pixel", source=(3, 1500))
_resized("nearest_by_2", (12, 12), "nearest", "asymmetric", "floor")
_resized("nearest_by_3", (18, 18), "nearest", "asymmetric", "floor")
_resized("nearest_by_a_fraction", (4, 60), "nearest", "half_pixel", source=(6, 40))
_resized("nearest_of_one_pixel", (4, 4), "nearest", source=(1, 1))
_resized("bicubic", (9, 12), "cubic")


def _transposed(name, kernel, strides, pads):
    op = ops.ConvTranspose(strides, (1,) * len(strides), pads)
    shape = (5, 4)[: len(strides)]
    NETWORKS[name] = lambda b: b.apply(op, b.feed(1, 3, *shape), b.weight(3, 4, *kernel), b.weight(4))


_transposed("transposed_by_2", (3, 3), (2, 2), ((1, 0), (1, 0)))
_transposed("transposed_by_1", (3, 2), (1, 1), ((1, 1), (0, 1)))
_transposed("transposed_by_4", (8, 8), (4, 4), ((2, 2), (2, 2)))
_transposed("transposed_unevenly", (2, 5), (3, 2), ((0, -1), (4, 1)))
_transposed("transposed_in_time", (16,), (8,), ((4, 4),))


@network
def nearest_in_a_batch(b):
    return b.apply(ops.Resize((3, 2, 8, 8), "nearest"), b.conv(b.feed(3, 2, 4, 4), 2))


@network
def residual(b):
    x = b.clamp(b.conv(b.feed(1, 3, 8, 8), 8), 0)
    y = b.clamp(b.conv(b.clamp(b.conv(x, 8, groups=8), 0, 6), 8, 1), 0)
    return b.softmax(b.linear(b.mean(b.add(x, y), [2, 3], keep=False), 5), 1)


@network
def gated(b):
    x = b.apply(ops.HardSwish(), b.conv(b.feed(1, 3, 8, 8), 8, gains=3))
    x = b.mul(x, b.apply(ops.HardSigmoid(1 / 6, 0.5), b.conv(b.mean(x, [2, 3]), 8, 1)))
    return b.concat([b.mul(x, b.sigmoid(x)), b.tanh(x), x], 1)


@network
def padded(b):
    x = b.conv(b.feed(1, 3, 6, 7), 4)
    x = b.pad(b.pad(x, {2: (2, 3), 3: (3, 1)}, "reflect"), {2: (1, 1), 3: (0, 2)}, "edge")
    return b.reverse(b.pad(x, {3: (1, 1)}, value=0.7), 1), b.pad(x, {1: (2, 2)}, "reflect")


@network
def pooled(b):
    x = b.conv(b.feed(1, 3, 12, 12), 4)
    wide = ops.AvgPool((1, 1), (1, 1), ((5, 5), (5, 5)), kernel=(11, 11))
    return b.apply(wide, x), b.apply(ops.MaxPool((4, 4), (1, 1), ((0, 0), (0, 0)), kernel=(4, 4)), x)


@network
def shuffled(b):
    x = b.conv(b.feed(1, 3, 6, 6), 8)
    return b.apply(ops.DepthToSpace(2), x), b.gather(x, [5, 0, 1, 7], 1), b.python_slice(x, {3: (1, None, 2)})


@network
def parametric(b):
    x = b.apply(ops.PRelu(), b.conv(b.feed(1, 3, 16), 4), b.reshape(b.weight(4, gains=0.3), (1, 4, 1)))
    variance = b.constant([0.5, 1, 2, 4], FLOAT32)
    x = b.apply(ops.BatchNorm(1e-5), x, b.weight(4), b.weight(4), b.weight(4), variance)
    return b.apply(ops.LeakyRelu(0.1), x)


@network
def transformer(b):
    x = b.add(b.linear(b.feed(1, 6, 8), 16), b.weight(1, 6, 16, gains=5))
    normal = b.apply(ops.LayerNorm(2, 1e-5), x, b.weight(16), b.weight(16))
    heads = [b.transpose(b.reshape(b.linear(normal, 16), (1, 6, 2, 8)), (0, 2, 1, 3)) for _ in range(3)]
    causal = b.constant(np.triu(np.full((1, 1, 6, 6), -np.inf), 1), FLOAT32)
    mixed = b.reshape(b.transpose(b.apply(ops.Attention(8**-0.5), *heads, causal), (0, 2, 1, 3)), (1, 6, 16))
    return b.linear(b.apply(ops.Gelu(), b.linear(b.apply(ops.RmsNorm(2, 1e-5), b.add(x, mixed)), 16)), 4)


@network
def masked_at_run_time(b):
    scores = b.matmul(b.feed(1, 5, 4), b.feed(1, 4, 5))
    keeps = b.feed(1, 1, 5, dtype=INT32, draw=lambda random, shape: np.arange(5).reshape(shape) < random.integers(2, 6))
    return b.softmax(b.add(scores, b.mul(b.sub(1, b.cast(keeps, FLOAT32)), -3.4e38)), 2)


@network
def masked_by_selection(b):
    scores = b.matmul(b.feed(1, 5, 4), b.feed(1, 4, 5))
    return b.softmax(b.select(b.constant(np.tri(5)[None], BOOL), b.mul(scores, 0.5), -np.inf), 2)


@network
def lstm(b):
    zeros = b.constant(np.zeros((1, 8)), FLOAT32)
    return b.emit(ops.Lstm("ifoc"), b.feed(18, 1, 4), b.weight(32, 4), b.weight(32, 8), b.weight(32), zeros, zeros)[1]


@network
def gru(b):
    operands = b.feed(4, 1, 4), b.weight(24, 4), b.weight(24, 8), b.weight(24), b.feed(1, 8), b.weight(8)
    return b.emit(ops.Gru("zrn", reset_after=True), *operands)[0]


@network
def unit_length(b):
    x = b.linear(b.feed(3, 8), 16)
    return b.div(x, b.maximum(b.sqrt(b.sum(b.mul(x, x), [1])), 1e-6))


@network
def log_probabilities(b):
    return b.apply(ops.LogSoftmax(1), b.linear(b.feed(3, 8), 6))


@network
def compared(b):
    x, y = b.linear(b.feed(40, 8), 6), b.linear(b.feed(40, 8), 6)
    return b.select(b.greater(x, y), x, y), b.select(b.greater(x, 0), x, b.mul(y, b.clamp(x, -1, 0)))


@network
def classified(b):
    x = b.linear(b.feed(20, 8), 200)
    return b.apply(ops.ArgMax(1, INT32), x), b.apply(ops.ArgMax(0, INT32), x), b.reduce(ops.ReduceMin, x, [1])


@network
def volume(b):
    return b.apply(ops.InstanceNorm(1e-5), b.conv(b.feed(2, 4, 3, 4, 4), 6, groups=2), b.weight(6), b.weight(6))


def decibels(results, wanted):
    """The signal-to-noise ratio of the worst output."""
    pairs = [(np.asarray(got, float), np.asarray(want, float)) for got, want in zip(results, wanted, strict=True)]
    return min(10 * np.log10(np.square(want).sum() / (np.square(got - want).sum() + 1e-30)) for got, want in pairs)


def decibels_by_sample(got, wanted):
    """Each sample's signal-to-noise ratio about the mean of all, from stacks of results."""
    got, wanted = (np.asarray(each, float).reshape(len(each), -1) for each in (got, wanted))
    return 10 * np.log10(np.square(wanted - wanted.mean()).sum(1) / np.square(got - wanted).sum(1))


def as_codes(port, real):
    if port.scale is None:
        return real
    limits = np.iinfo(port.dtype)
    return np.clip(np.rint(real / port.scale) + port.zero_point, limits.min, limits.max).astype(port.dtype)


def run_as_application(path, report, feeds):
    """Integer TOSA on Arm's reference model, from and to real numbers by the scales in the report."""
    results = tosa_reference.run(path, {port.name: as_codes(port, feeds[port.name]) for port in report.result.inputs})
    ends = zip(report.result.outputs, results.values())
    return [y if port.scale is None else port.scale * (y.astype(float) - port.zero_point) for port, y in ends]
