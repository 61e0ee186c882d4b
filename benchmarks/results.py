"""How fast a converted ONNX model runs beside its source, on ONNX Runtime."""

import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

_RUNS = 15


def node_count(path: Path) -> int:
    return sum(node.op_type != "Constant" for node in onnx.load(path, load_external_data=False).graph.node)


def _feeds(session: ort.InferenceSession, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A trip through another format may have narrowed the inputs' types."""
    codes = {port.name: onnx.TensorProto.DataType.Value(port.type[7:-1].upper()) for port in session.get_inputs()}
    return {name: arrays[name].astype(onnx.helper.tensor_dtype_to_np_dtype(code)) for name, code in codes.items()}


def best_times(paths: list[Path], arrays: dict[str, np.ndarray]) -> list[float]:
    """The least CPU seconds of each model on one thread. They take turns, so that a slow minute hits all alike."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    sessions = [ort.InferenceSession(path, options, providers=["CPUExecutionProvider"]) for path in paths]
    times: list[list[float]] = [[] for _ in paths]
    for _ in range(_RUNS):
        for session, own in zip(sessions, times):
            feeds = _feeds(session, arrays)
            start = time.process_time()
            session.run(None, feeds)
            own.append(time.process_time() - start)
    return list(map(min, times))
