"""The small networks whose reports are tested, with node names as PyTorch's exporter gives them."""

import numpy as np
from onnx.helper import make_node

from tests.support.networks import normal
from tests.support.onnx_runtime import make_model


class Network:
    def __init__(self):
        self.nodes, self.constants = [], {}

    def add(self, name, *operands, **attributes):
        """The last part of the name, up to an underscore, is the operator. An array becomes a constant."""
        inputs = [
            x if isinstance(x, str) else f"{name.strip('/').replace('/', '.')}.{at}" for at, x in enumerate(operands)
        ]
        self.constants |= {key: x for key, x in zip(inputs, operands) if not isinstance(x, str)}
        self.nodes.append(make_node(name.split("/")[-1].split("_")[0], inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def weight(self, *shape, scale=0.3):
        return normal(*shape, seed=len(self.nodes)) * np.float32(scale)

    def model(self, inputs, output):
        return make_model(self.nodes, inputs, [output], self.constants, opset=17)


def transformer(layers=3):
    """An encoder with spelled-out norms, biased products, and a mask that feeds every layer."""
    net, x = Network(), "x"

    def dense(path, x, inputs, outputs):
        product = net.add(f"{path}/MatMul", x, net.weight(inputs, outputs))
        return net.add(f"{path}/Add", product, net.weight(outputs, scale=0.05))

    def norm(path, x):
        centred = net.add(f"{path}/Sub", x, net.add(f"{path}/ReduceMean", x, axes=[-1]))
        variance = net.add(f"{path}/ReduceMean_1", net.add(f"{path}/Mul", centred, centred), axes=[-1])
        return net.add(
            f"{path}/Div", centred, net.add(f"{path}/Sqrt", net.add(f"{path}/Add", variance, np.float32(1e-5)))
        )

    bias = net.add("/Mul", "mask", np.float32(-2))
    for path in (f"/encoder/layer.{index}" for index in range(layers)):
        query, key, value = (dense(f"{path}/attention/{role}", x, 16, 16) for role in ("query", "key", "value"))
        scores = net.add(f"{path}/attention/MatMul", query, net.add(f"{path}/attention/Transpose", key, perm=[0, 2, 1]))
        weights = net.add(f"{path}/attention/Softmax", net.add(f"{path}/attention/Add", scores, bias), axis=-1)
        x = norm(f"{path}/norm", net.add(f"{path}/Add", x, net.add(f"{path}/attention/MatMul_1", weights, value)))
        hidden = net.add(f"{path}/mlp/Tanh", dense(f"{path}/mlp/up", net.add(f"{path}/mlp/Identity", x), 16, 48))
        x = net.add(f"{path}/Add_1", x, dense(f"{path}/mlp/down", hidden, 48, 16))
    return net.model({"x": (np.float32, (1, "tokens", 16)), "mask": (np.float32, (1, 1, "tokens"))}, x)


def convolutional():
    """Three blocks of two convolutions, whose channels differ enough for the quantiser to even them out."""
    net, x = Network(), "x"
    spread = np.float32([4, 1, 0.2, 1, 2, 0.5, 1, 1])
    for path in (f"/block{index}" for index in range(3)):
        first = net.weight(8, 8, 3, 3, scale=0.15) * spread[:, None, None, None]
        y = net.add(f"{path}/Relu", net.add(f"{path}/Conv", x, first, net.weight(8), pads=[1] * 4))
        x = net.add(f"{path}/Add", x, net.add(f"{path}/Conv_1", y, net.weight(8, 8, 1, 1) / spread[:, None, None]))
    return net.model({"x": (np.float32, (1, 8, 8, 8))}, x)


CALIBRATION = {"x": normal(32, 1, 8, 8, 8)}


def chain(length, first_name="x"):
    """A long run with short cuts, and no modules."""
    names = [first_name, *(f"n{index}" for index in range(1, length + 1))]
    nodes = [
        make_node("Max", [names[at - 1], names[at - 5]], [name], name)
        if at % 5 == 0
        else make_node("Sin", [names[at - 1]], [name], name)
        for at, name in list(enumerate(names))[1:]
    ]
    return make_model(nodes, {first_name: normal(32)}, names[-1:])
