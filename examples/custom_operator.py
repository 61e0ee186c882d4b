"""A model with an operator that no format defines, taken to ONNX, TOSA and Core ML.

    python examples/custom_operator.py build/custom

This file is also a plug-in:

    irbridge convert build/custom/model.onnx -o model.tosa --plugin examples/custom_operator.py
"""

import sys
from pathlib import Path

import numpy as np
import onnx

import irbridge
from irbridge.custom import Operations, Tensor


def snake(ops: Operations, x: Tensor, alpha: Tensor, *, epsilon: float = 1e-9) -> Tensor:
    """The periodic activation of many vocoders. The node's inputs come in order, and its attributes by name."""
    return x + ops.square(ops.sin(alpha * x)) / (alpha + epsilon)


irbridge.register_operator("com.example", "Snake", snake)


def main(folder):
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["" : 20, "com.example" : 1]>
        vocoder (float[1, 4, 16] x) => (float[1, 4, 16] y) { y = com.example.Snake<epsilon = 1e-6>(x, alpha) }"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([[0.5], [1], [2], [4]]), "alpha"))
    Path(folder).mkdir(parents=True, exist_ok=True)
    onnx.save(model, Path(folder, "model.onnx"))
    for name in ("standard.onnx", "model.tosa", "model.mlpackage"):
        print(irbridge.convert(model, Path(folder, name), verify=True))


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "build/custom")
