"""ONNX Runtime on the CPU, with its optimisations off."""

from __future__ import annotations

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from irbridge.driver.runtimes import Runtime, is_binary_file, stored_names
from irbridge.ir import Array, Model


def _accepts(source: Any, model: Model) -> bool:
    return (is_binary_file(source) or hasattr(source, "SerializeToString")) and bool(find_spec("onnxruntime"))


def _run(source: Any, model: Model, inputs: list[Array]) -> list[Array]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    content = os.fspath(source) if isinstance(source, Path) else source.SerializeToString()
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return list(session.run(stored_names(model.outputs), dict(zip(stored_names(model.inputs), inputs))))


RUNTIME = Runtime("ONNX Runtime", _accepts, _run)
