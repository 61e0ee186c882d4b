"""Build a small convolutional network in ONNX, then convert it to TOSA and Core ML and verify both.

python examples/quickstart.py OUTPUT_FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import irbridge


def classifier() -> onnx.ModelProto:
    rng = np.random.default_rng(0)
    shapes = {"w1": (16, 3, 3, 3), "w2": (16, 1, 3, 3), "w3": (10, 16)}
    weights = [numpy_helper.from_array(rng.normal(0, 0.3, s).astype(np.float32), name) for name, s in shapes.items()]
    nodes = [
        helper.make_node("Conv", ["image", "w1"], ["stem"], strides=[2, 2], pads=[1, 1, 1, 1]),
        helper.make_node("Relu", ["stem"], ["features"]),
        helper.make_node("Conv", ["features", "w2"], ["detail"], group=16, pads=[1, 1, 1, 1]),
        helper.make_node("Add", ["features", "detail"], ["sum"]),
        helper.make_node("GlobalAveragePool", ["sum"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["vector"]),
        helper.make_node("Gemm", ["vector", "w3"], ["logits"], transB=1),
        helper.make_node("Softmax", ["logits"], ["probabilities"]),
    ]
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, 64, 64])
    result = helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, ["batch", 10])
    graph = helper.make_graph(nodes, "classifier", [image], [result], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(classifier(), source := folder / "model.onnx")
    print(
        irbridge.convert(source, folder / "model.tosa", dims={"batch": 1}, verify=True, report=folder / "report.html")
    )
    print(irbridge.convert(source, folder / "model.mlpackage", dims={"batch": (1, 8)}, verify=True))
    print(f"The models and report.html are in {folder}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
