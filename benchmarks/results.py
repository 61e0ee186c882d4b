"""How fast a converted model runs beside its source, on ONNX Runtime or LiteRT."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

import irbridge

_RUNS = 15


def node_count(path: Path) -> int:
    if path.suffix == ".tflite":
        return sum(irbridge.inspect(path).model.operators.values())
    return sum(node.op_type != "Constant" for node in onnx.load(path, load_external_data=False).graph.node)


def _feeds(session: ort.InferenceSession, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A trip through another format may have narrowed the inputs' types."""
    codes = {port.name: onnx.TensorProto.DataType.Value(port.type[7:-1].upper()) for port in session.get_inputs()}
    return {name: arrays[name].astype(onnx.helper.tensor_dtype_to_np_dtype(code)) for name, code in codes.items()}


def _on_onnx_runtime(path: Path, arrays: dict[str, np.ndarray]) -> Callable[[], object]:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return partial(session.run, None, _feeds(session, arrays))


def _on_litert(path: Path, arrays: dict[str, np.ndarray]) -> Callable[[], object]:
    """Only the time counts, so the data is poured into whatever layout the converter chose."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    for port, array in zip(interpreter.get_input_details(), arrays.values()):
        interpreter.set_tensor(port["index"], np.resize(array, port["shape"]).astype(port["dtype"]))
    return interpreter.invoke


def best_times(paths: list[Path], arrays: dict[str, np.ndarray]) -> list[float]:
    """The least CPU seconds of each model on one thread. They take turns, so that a slow minute hits all alike."""
    calls = [(_on_litert if path.suffix == ".tflite" else _on_onnx_runtime)(path, arrays) for path in paths]
    times: list[list[float]] = [[] for _ in paths]
    for _ in range(_RUNS):
        for call, own in zip(calls, times):
            start = time.process_time()
            call()
            own.append(time.process_time() - start)
    return list(map(min, times))
