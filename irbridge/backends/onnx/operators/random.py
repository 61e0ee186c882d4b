"""Writes the ops that draw random numbers. ONNX Runtime draws only float32 and float64."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.onnx.draft import Wire
from irbridge.backends.onnx.graph_writer import GraphWriter
from irbridge.backends.onnx.rules import writes
from irbridge.formats.onnx.element_types import CODES
from irbridge.ir import dims
from irbridge.ir.dtypes import FLOAT32, FLOAT64

_FORMS = {"uniform": ("RandomUniform", ("low", "high")), "normal": ("RandomNormal", ("mean", "scale"))}


@writes(ops.Random, "RandomUniform", typed_by=None)
def random(w: GraphWriter, op: ops.Random) -> Wire:
    (operator, names), dtype = _FORMS[op.distribution], FLOAT64 if op.dtype is FLOAT64 else FLOAT32
    attributes = dict(zip(names, map(float, op.parameters)), seed=None if op.seed is None else float(op.seed))
    if op.symbols() or not op.shape:
        like = w.node("Expand", w.constant(0, dtype), w.sizes.vector(op.shape))
        drawn = w.node(f"{operator}Like", like, **attributes)
    else:
        drawn = w.node(operator, shape=dims.fixed_shape(op.shape), dtype=CODES[dtype], **attributes)
    return w.cast(drawn, op.dtype, dtype)
