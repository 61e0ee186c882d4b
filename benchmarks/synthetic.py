"""Models of any depth and weight, for measuring growth."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper


def write_chain(path: Path, layers: int, width: int) -> Path:
    """Dense layers with a sigmoid each. The weights are written one at a time, to a file beside the model."""
    graph, rng = onnx.GraphProto(name="chain"), np.random.default_rng(0)
    weights = path.with_suffix(".weights")
    with weights.open("wb") as file:
        for layer in range(layers):
            tensor = graph.initializer.add(name=f"weight{layer}", dims=[width] * 2, data_type=onnx.TensorProto.FLOAT)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=weights.name)
            tensor.external_data.add(key="offset", value=str(file.tell()))
            tensor.external_data.add(key="length", value=str(file.write(rng.random(width * width, np.float32).data)))
            graph.node.add(op_type="MatMul", input=[f"state{layer}", tensor.name], output=[f"sum{layer}"])
            graph.node.add(op_type="Sigmoid", input=[f"sum{layer}"], output=[f"state{layer + 1}"])
    graph.input.append(helper.make_tensor_value_info("state0", onnx.TensorProto.FLOAT, [1, width]))
    graph.output.append(helper.make_tensor_value_info(f"state{layers}", onnx.TensorProto.FLOAT, [1, width]))
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path
