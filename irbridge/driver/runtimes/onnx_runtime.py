"""ONNX Runtime on the CPU, with its optimisations off."""

from __future__ import annotations

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from irbridge.driver.runtimes import Call, Runtime, is_binary_file, stored_names
from irbridge.ir import Array, Model
from irbridge.options import VerifyOptions


def _accepts(source: Any, model: Model) -> bool:
    is_binary = is_binary_file(source) or hasattr(source, "SerializeToString")
    return is_binary and bool(find_spec("onnxruntime"))


def _load(source: Any, model: Model, _: VerifyOptions) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    content = os.fspath(source) if isinstance(source, Path) else source.SerializeToString()
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    count = len(model.outputs)

    def call(inputs: list[Array]) -> list[Array]:
        feeds = dict(zip(stored_names(model.inputs), inputs))
        if not model.states:
            return list(session.run(stored_names(model.outputs), feeds))
        # States are trailing inputs with defaults, and trailing outputs.
        old = [each.name for each in session.get_overridable_initializers()][-len(model.states) :]
        return list(session.run(None, feeds | dict(zip(old, session.run(None, feeds)[count:]))))

    return call


_LACKS = (
    r"NOT_IMPLEMENTED|Could not find an implementation|Unsupported model IR version|only \*guarantees\* support"
    r"|is not a registered function|Numpy_type|corresponding Numpy type|MLDataType|(?i:not (yet |currently )?(supported"
    r"|implemented)|unsupported|only supports?)"
)
RUNTIME = Runtime("ONNX Runtime", _accepts, _load, _LACKS)
