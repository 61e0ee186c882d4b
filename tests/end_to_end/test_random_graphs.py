"""Random small graphs, in which the passes meet each other, on each target's outside software against ONNX Runtime.

IRBRIDGE_GRAPHS=1000 tries more of them.
"""

import os
import random

import numpy as np
import pytest
from onnx.helper import make_node

import irbridge
from tests.support import coreml_runtime, tosa_reference
from tests.support.networks import normal
from tests.support.onnx_runtime import make_model, run_onnx

RUNTIMES = {"m.onnx": run_onnx, "m.tosa": tosa_reference.run, "m.mlpackage": coreml_runtime.run}


class RandomGraph:
    """Every value has rank 4, and is known for the sample input, so that the next step can suit its shape."""

    def __init__(self, seed):
        self.rng, self.nodes, self.constants = random.Random(seed), [], {}
        equal = self.rng.random() < 0.3
        shape = [self.rng.choice([1, 2]), *(4 if equal else self.rng.randint(1, 7) for _ in range(3))]
        self.values = {"x": normal(*shape, seed=seed)}
        steps = [self.unary, self.binary, self.binary, self.convolve, self.convolve, self.pool, self.normalise]
        steps += [self.reduce, self.rearrange, self.cut, self.join, self.pad, self.resize, self.multiply]
        for _ in range(self.rng.randint(3, 9)):
            name = self.rng.choice(list(self.values)[-2:])
            self.rng.choice(steps)(name, self.values[name].shape)

    def model(self, batch):
        names = list(self.values)
        outputs = list(dict.fromkeys([names[-1], self.rng.choice(names[1:])]))
        return make_model(
            self.nodes, {"x": (np.float32, [batch, *self.values["x"].shape[1:]])}, outputs, self.constants
        )

    def add(self, op, *operands, **attributes):
        names = [x if isinstance(x, str) else f"k{len(self.nodes)}_{i}" for i, x in enumerate(operands)]
        constants = {name: np.asarray(x) for name, x in zip(names, operands) if not isinstance(x, str)}
        node = make_node(op, names, [f"v{len(self.nodes)}"], **attributes)
        feeds = {name: self.values[name] for name in names if name in self.values}
        self.values |= run_onnx(make_model([node], feeds, node.output, constants), feeds)
        self.nodes.append(node)
        self.constants |= constants
        return node.output[0]

    def weight(self, *shape):
        return normal(*shape, seed=self.rng.randrange(1000), scale=0.5)

    def pair(self, low, high):
        return [self.rng.randint(low, high) for _ in range(2)]

    def unary(self, x, shape):
        self.add(self.rng.choice(["Relu", "Sigmoid", "Tanh", "Abs", "Neg", "HardSwish", "Gelu", "Elu", "Softplus"]), x)

    def binary(self, x, shape):
        alike = [
            n
            for n, y in self.values.items()
            if all(1 in sizes or len(set(sizes)) == 1 for sizes in zip(y.shape, shape))
        ]
        constant = self.weight(*(self.rng.choice([1, size]) for size in shape[self.rng.randint(1, 4) :]))
        operands = [x, self.rng.choice(alike) if self.rng.random() < 0.5 else constant]
        self.add(self.rng.choice(["Add", "Add", "Mul", "Sub", "Max"]), *self.rng.sample(operands, 2))

    def convolve(self, x, shape):
        groups = self.rng.choice([1, 1, shape[1], *[2] * (shape[1] % 2 == 0)])
        outputs, kernel = groups * self.rng.randint(1, 3), self.pair(1, 3)
        bias, window = [self.weight(outputs)] * self.rng.randint(0, 1), {"group": groups, "strides": self.pair(1, 2)}
        if self.rng.random() < 0.25 and max(shape) < 12:
            self.add("ConvTranspose", x, self.weight(shape[1], outputs // groups, *kernel), *bias, **window)
            return
        dilations = self.pair(1, 2)
        needed = [max((k - 1) * d + 1 - size, 0) for k, d, size in zip(kernel, dilations, shape[2:])]
        weight = self.weight(outputs, shape[1] // groups, *kernel)
        self.add("Conv", x, weight, *bias, dilations=dilations, pads=self.pair(0, 2) + needed, **window)

    def pool(self, x, shape):
        kernel = [self.rng.randint(1, min(size, 3)) for size in shape[2:]]
        pads = [self.rng.randint(0, k // 2) for k in kernel * 2]
        op, more = self.rng.choice([("MaxPool", {}), ("AveragePool", {"count_include_pad": self.rng.randint(0, 1)})])
        self.add(op, x, kernel_shape=kernel, pads=pads, strides=self.pair(1, 2), **more)

    def normalise(self, x, shape):
        if self.rng.random() < 0.5:
            self.add("BatchNormalization", x, *(np.abs(self.weight(shape[1])) + 0.5 for _ in range(4)))
        else:
            self.add(self.rng.choice(["Softmax", "LogSoftmax"]), x, axis=self.rng.randint(-3, -1))

    def reduce(self, x, shape):
        self.add(
            self.rng.choice(["ReduceMean", "ReduceMax", "ReduceSum"]),
            x,
            self.rng.sample([1, 2, -1], self.rng.randint(1, 2)),
        )

    def rearrange(self, x, shape):
        if self.rng.random() < 0.6:
            self.add("Transpose", x, perm=[0, *self.rng.sample([1, 2, 3], 3)])
        else:
            self.add("Reshape", x, [0, shape[3], -1, shape[1]])

    def cut(self, x, shape):
        axis = self.rng.randint(1, 3)
        if self.rng.random() < 0.3:
            self.add("Gather", x, [self.rng.randrange(-shape[axis], shape[axis]) for _ in range(3)], axis=axis)
        else:
            step = self.rng.choice([1, 2, -1, -2])
            self.add("Slice", x, [self.rng.randrange(shape[axis])], [2**62 if step > 0 else -(2**62)], [axis], [step])

    def join(self, x, shape):
        other = self.rng.choice([name for name, y in self.values.items() if y.shape == shape])
        self.add("Concat", x, other, axis=self.rng.randint(1, 3))

    def pad(self, x, shape):
        mode = self.rng.choice(["constant", "constant", "edge", *["reflect"] * (min(shape[2:]) > 2)])
        self.add("Pad", x, [0, 0, *self.pair(0, 2), 0, 0, *self.pair(0, 2)], mode=mode)

    def resize(self, x, shape):
        scales = np.float32([1, 1, *(self.rng.choice([0.5, 1.5] if size > 3 else [2, 3]) for size in shape[2:])])
        mode, places = self.rng.choice(["nearest", "linear"]), self.rng.choice(["half_pixel", "asymmetric"])
        self.add("Resize", x, "", scales, mode=mode, coordinate_transformation_mode=places)

    def multiply(self, x, shape):
        other = self.add("Transpose", x, perm=[0, 1, 3, 2]) if self.rng.random() < 0.3 else self.weight(shape[3], 3)
        self.add("Tanh", self.add("MatMul", x, other))


@pytest.mark.parametrize("seed", range(int(os.environ.get("IRBRIDGE_GRAPHS", 40))))
def test_every_target_computes_what_onnx_runtime_does(tmp_path, seed):
    graph = RandomGraph(seed)
    feeds = {"x": graph.values["x"]}
    model = graph.model("batch" if seed % 2 else len(feeds["x"]))
    want = run_onnx(model, feeds)
    for name, run in RUNTIMES.items():
        irbridge.convert(model, tmp_path / name, shapes={"x": feeds["x"].shape} if name == "m.tosa" else None)
        for got in (run(tmp_path / name, feeds), irbridge.run(tmp_path / name, feeds)):
            assert list(got) == list(want)
            for output, array in want.items():
                np.testing.assert_allclose(got[output], array, atol=1e-4 * (1 + np.abs(array).max()), strict=True)
