"""Builds small quantised TFLite models, with one or a few operators each."""

import numpy as np

from irbridge.formats.tflite.records import ModelRecord, Operator, Quantization, Subgraph, TensorRecord
from irbridge.formats.tflite.writer import write_file
from irbridge.ir.tensors import ArrayTensor

SPANS = {"INT8": 256, "UINT8": 256, "INT16": 65536}


class Layers:
    """Tensors are indices. A tensor's `span` is the real range that its type covers."""

    def __init__(self, dtype="INT8", seed=0):
        self.dtype, self.random, self.graph, self.feeds = dtype, np.random.default_rng(seed), Subgraph(), []

    def tensor(self, shape, span=None, dtype=None, *, like=None, quantization=None):
        dtype = dtype or self.dtype
        if like is not None:
            quantization = self[like].quantization
        elif span is not None:
            zero_point = {"INT8": 0, "UINT8": 128}[dtype] + self.random.integers(-20, 20) if dtype != "INT16" else 0
            quantization = Quantization.per_tensor(span * self.random.uniform(0.8, 1.2) / SPANS[dtype], zero_point)
        name = f"t{len(self.graph.tensors)}"
        self.graph.tensors.append(TensorRecord(name=name, type=dtype, shape=tuple(shape), quantization=quantization))
        return len(self.graph.tensors) - 1

    def __getitem__(self, index):
        return self.graph.tensors[index]

    def numbers(self, shape, dtype):
        limits = np.iinfo(dtype.lower())
        return self.random.integers(limits.min, limits.max, shape, dtype.lower(), endpoint=True)

    def input(self, *shape, span=8, dtype=None, values=None, **how):
        index = self.tensor(shape, span, dtype, **how)
        self.graph.inputs = [*self.graph.inputs, index]
        self.feeds.append(self.numbers(shape, self[index].type) if values is None else values)
        return index

    def constant(self, values, dtype="INT32", **how):
        values = np.asarray(values).astype(dtype.lower())
        index = self.tensor(values.shape, dtype=dtype, **how)
        self[index].data = ArrayTensor(values, None)
        return index

    def op(self, code, inputs, output, **options):
        self.graph.operators.append(Operator(code=code, inputs=list(inputs), outputs=[output], options=options))
        return output

    def parameters(self, x, shape, axis=0, values=None, per_channel=True):
        """Returns a weight and a bias, scaled so that the results span about as much as `x` does."""
        count, taps = shape[axis], np.prod(shape) / shape[axis]
        values = self.numbers(shape, "INT8").clip(-127) if values is None else values
        scale = self.random.uniform(0.5, 1, count if per_channel and self.dtype != "UINT8" else 1)
        scale = (scale / np.sqrt(taps) / (values.std() + 1)).astype(np.float32)
        zeros = np.zeros(len(scale), np.int64)
        if self.dtype == "UINT8":
            weight = self.constant(values + np.int16(128), "UINT8", quantization=Quantization.per_tensor(scale[0], 120))
        else:
            weight = self.constant(values, "INT8", quantization=Quantization(scale=scale, zero_point=zeros, axis=axis))
        of_bias = Quantization(scale=scale * self[x].quantization.scale, zero_point=zeros)
        numbers = self.random.uniform(-1, 1, count) / of_bias.scale
        return weight, self.constant(numbers, "INT64" if self.dtype == "INT16" else "INT32", quantization=of_bias)

    def _window(self, x, kernel, stride, dilation, padding):
        stride = np.broadcast_to(stride, 2)
        sizes = np.array(self[x].shape[1:3]) - (0 if padding == "SAME" else (np.array(kernel) - 1) * dilation)
        options = {"padding": padding, "stride_h": int(stride[0]), "stride_w": int(stride[1])}
        return (self[x].shape[0], *(-(-sizes // stride)).tolist()), options

    def conv(self, x, channels, kernel, stride=1, dilation=1, padding="SAME", values=None, **options):
        """Without a number of channels, it is depthwise."""
        depth, (shape, window) = self[x].shape[3], self._window(x, kernel, stride, dilation, padding)
        options |= window | {"dilation_w_factor": dilation, "dilation_h_factor": dilation}
        y = self.tensor((*shape, channels or depth), 8)
        if channels:
            return self.op("CONV_2D", [x, *self.parameters(x, (channels, *kernel, depth), 0, values)], y, **options)
        parameters = self.parameters(x, (1, *kernel, depth), 3)
        return self.op("DEPTHWISE_CONV_2D", [x, *parameters], y, depth_multiplier=1, **options)

    def pool(self, code, x, kernel, stride=1, padding="SAME"):
        shape, window = self._window(x, kernel, stride, 1, padding)
        y = self.tensor((*shape, self[x].shape[3]), like=x)
        return self.op(code, [x], y, filter_height=kernel[0], filter_width=kernel[1], **window)

    def elementwise(self, code, *operands, span=12, dtype=None, **how):
        options = how.pop("options", {})
        shape = np.broadcast_shapes(*(self[x].shape for x in operands))
        return self.op(code, operands, self.tensor(shape, span, dtype, **how), **options)

    def save(self, output, path):
        self.graph.outputs = [output]
        with path.open("wb") as file:
            write_file(ModelRecord(subgraphs=[self.graph]), file)
        return path
