"""Runs a model on ONNX Runtime on the CPU, with its optimiser off and with its default settings."""

from __future__ import annotations

import os
from collections import defaultdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from irbridge.formats.onnx.saturation import may_saturate
from irbridge.ir import Array, Model, Value
from irbridge.ir.dtypes import UINT8
from irbridge.ir.graph import Origin
from irbridge.options import VerifyOptions
from irbridge.runtimes import Call, Runtime, is_binary_file, stored_names


def _accepts(source: Any, model: Model) -> bool:
    is_binary = is_binary_file(source) or hasattr(source, "SerializeToString")
    return is_binary and bool(find_spec("onnxruntime"))


def open_session(content: str | bytes, *, optimized: bool = False) -> Any:
    """Opens a file or a serialised model. Idle threads do not spin, since NumPy works between the calls."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _load(source: Any, model: Model, _: VerifyOptions, *, optimized: bool = False) -> Call:
    session = open_session(
        os.fspath(source) if isinstance(source, Path) else source.SerializeToString(), optimized=optimized
    )
    count = len(model.outputs)

    def call(inputs: list[Array]) -> list[Array]:
        feeds = dict(zip(stored_names(model.inputs), inputs))
        if not model.states:
            return list(session.run(stored_names(model.outputs), feeds))
        # States are trailing inputs with defaults, and trailing outputs.
        old = [each.name for each in session.get_overridable_initializers()][-len(model.states) :]
        return list(session.run(None, feeds | dict(zip(old, session.run(None, feeds)[count:]))))

    return call


_BYTE_PRODUCTS = frozenset(
    {"MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "QLinearMatMul", "QGemm"}
    | {"ConvInteger", "QLinearConv", "QAttention", "DynamicQuantizeLSTM"}
)
_PROBE = """<ir_version: 8, opset_import: ["": 13]>
probe (uint8[2, 64] x, int8[64, 2] w) => (int32[2, 2] y) { y = MatMulInteger(x, w) }"""


def _saturates_here() -> bool:
    from onnx import parser

    x, w = np.full((2, 64), 255, np.uint8), np.full((64, 2), 127, np.int8)
    (sums,) = open_session(parser.parse_model(_PROBE).SerializeToString()).run(None, {"x": x, "w": w})
    return not np.array_equal(sums, x.astype(np.int32) @ w)


def _saturation(model: Model) -> str | None:
    """The option session.x64quantprecision is no remedy here, since it acts through the optimiser."""
    operands = defaultdict[Origin, list[Value]](list)
    for node in model.graph.walk():
        if node.origin.operator in _BYTE_PRODUCTS:
            operands[node.origin] += node.inputs
    for origin, values in operands.items():
        if any(value.dtype is UINT8 for value in values) and any(map(may_saturate, values)):
            flaw = f"on this processor it saturates products of unsigned and signed bytes, as in {origin}"
            return flaw if _saturates_here() else None
    return None


_LACKS = (
    r"NOT_IMPLEMENTED|Could not find an implementation|Unsupported model IR version|only \*guarantees\* support"
    r"|is not a registered function|Numpy_type|corresponding Numpy type|MLDataType|(?i:not (yet |currently )?(supported"
    r"|implemented)|unsupported|only supports?)"
)
RUNTIME = Runtime(
    title="ONNX Runtime",
    accepts=_accepts,
    load=_load,
    lacks=_LACKS,
    known_flaw=_saturation,
    load_optimized=partial(_load, optimized=True),
)
