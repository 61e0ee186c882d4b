"""Small quantised graphs, built the way a calibrating quantiser would build them."""

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import Graph, Model, Port, TensorType
from irbridge.ir.dtypes import FLOAT32, INT8, INT32
from irbridge.ir.evaluator import evaluate
from irbridge.ir.graph import Origin


class Net(Builder):
    """A builder that knows sample data for its inputs, and can therefore choose scales."""

    def __init__(self, dtype=INT8, *, symmetric=False, seed=0):
        super().__init__()
        self.dtype, self.symmetric = dtype, symmetric
        self.random = np.random.default_rng(seed)
        self.feeds = {}
        self.origin = Origin("layer")

    def feed(self, array, dtype):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array.astype(dtype.numpy)
        return self.input(TensorType(dtype, array.shape), name)

    def codes(self, *shape, span=6.0, dtype=None):
        """A dequantised input of random codes, among them the two extremes."""
        dtype = dtype or self.dtype
        low, high = dtype.range
        data = self.random.integers(low, high + 1, shape)
        data.flat[0], data.flat[-1] = low, high
        zero_point = (low + high + 1) // 2 + (
            0 if self.symmetric else int(self.random.uniform(-0.3, 0.3) * (high - low))
        )
        return self.dequantize(self.feed(data, dtype), span / (high - low), zero_point)

    def _parameters(self, scale, zero_point, dtype, rank):
        scale, zero_point = np.broadcast_arrays(np.zeros((1,) * rank) + scale, zero_point)
        blocks = tuple(int(size > 1) for size in scale.shape)
        return blocks, self.constant(scale, FLOAT32), self.constant(zero_point, dtype)

    def dequantize(self, x, scale, zero_point=0):
        blocks, *parameters = self._parameters(scale, zero_point, x.dtype, x.rank)
        return self.apply(ops.Dequantize(blocks), x, *parameters)

    def quantize(self, x, scale=None, zero_point=0, dtype=None):
        dtype = dtype or self.dtype
        if scale is None:
            scale, zero_point = self.calibrated(x, dtype)
        blocks, *parameters = self._parameters(scale, zero_point, dtype, x.rank)
        return self.apply(ops.Quantize(blocks, dtype), x, *parameters)

    def calibrated(self, x, dtype):
        """A range a little narrower than the data's, so that some results saturate."""
        (values,) = evaluate(Graph(self.inputs, self.nodes, [x]), list(self.feeds.values()))
        least, most, (low, high) = 0.9 * min(values.min(), 0), 0.9 * max(values.max(), 0), dtype.range
        if self.symmetric:
            return max(-least, most) * 2 / (high - low), (low + high + 1) // 2
        scale = (most - least) / (high - low)
        return scale, round(low - least / scale)

    def rounded(self, x):
        scale, zero_point = self.calibrated(x, self.dtype)
        return self.dequantize(self.quantize(x, scale, zero_point), scale, zero_point)

    def weight(self, *shape, axis=0, dtype=INT8, asymmetric=False, scale=0.01):
        low, high = dtype.range
        each = [size if other == axis else 1 for other, size in enumerate(shape)]
        zero_point = self.random.integers(low, high + 1, each) if asymmetric else (low + high + 1) // 2
        data = self.constant(self.random.integers(low, high + 1, shape), dtype)
        return self.dequantize(data, scale * self.random.uniform(0.3, 1, each), zero_point)

    def floats(self, *shape, spread=1.0):
        return self.constant(spread * self.random.standard_normal(shape), FLOAT32)

    def integer_bias(self, x, weight, numbers):
        scale = x.operands[1].array().item() * weight.operands[1].array().reshape(-1)
        return self.dequantize(self.constant(numbers, INT32), scale)

    def conv(self, x, weight, *bias, kind=ops.Conv, stride=1, dilation=1, pad=1, groups=1):
        axes = x.rank - 2
        op = kind((stride,) * axes, (dilation,) * axes, ((pad, pad),) * axes, groups=groups)
        return self.apply(op, x, weight, *bias)

    def pool(self, kind, x, size, stride=1, pad=0, dilation=1, **attributes):
        axes = x.rank - 2
        op = kind((stride,) * axes, (dilation,) * axes, ((pad, pad),) * axes, kernel=(size,) * axes, **attributes)
        return self.apply(op, x)

    def model(self, *outputs):
        """With each float output quantised."""
        return self.as_it_is(*(self.quantize(y) if y.dtype.is_float else y for y in outputs))

    def as_it_is(self, *outputs):
        return Model(self.finish(outputs), map(Port, self.feeds), [Port(f"y{i}") for i in range(len(outputs))])
