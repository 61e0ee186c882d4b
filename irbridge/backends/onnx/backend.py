"""Presents ONNX as a target of the passes."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.backend import Backend, Written
from irbridge.backends.onnx import operators  # noqa: F401
from irbridge.backends.onnx.dialect import OLDEST, Dialect
from irbridge.backends.onnx.kernels import TYPE_OPSETS
from irbridge.backends.onnx.legality import needed_opset
from irbridge.backends.onnx.model_writer import write_model
from irbridge.backends.onnx.operators.default_session import suit_default_session
from irbridge.backends.onnx.operators.packed_weights import use_packed_operators
from irbridge.backends.onnx.operators.residuals import keep_residuals_apart
from irbridge.backends.onnx.rules import RULES
from irbridge.formats.destination import Destination
from irbridge.ir import DType, Model
from irbridge.ir.dtypes import FLOAT32
from irbridge.lowering.rules import NodeContext
from irbridge.lowering.target import QuantizationConstraints
from irbridge.options import WriteOptions

_COMPOSITES = frozenset(
    {ops.Softmax, ops.LogSoftmax, ops.InstanceNorm, ops.Linear, ops.MatMul, ops.Conv, ops.Gather, ops.Round, ops.IsNan}
    | {ops.HardSigmoid, ops.LeakyRelu, ops.Elu, ops.Softplus, ops.Softsign, ops.DynamicQuantize, ops.IntegerMatMul}
)
_OPTIONAL_COMPOSITES = (ops.Gelu, ops.HardSwish, ops.LayerNorm, ops.RmsNorm, ops.Attention)
_GELU_OPSET = 20
_FROM_OTHER_FORMATS = frozenset({ops.Gelu, ops.RmsNorm, ops.ReduceMean, ops.Dequantize})
"""An ONNX source has chosen its own spelling of these. A runtime folds Cast and Mul, but not DequantizeLinear."""


class OnnxBackend(Backend[Dialect]):
    rules = RULES
    quantization = QuantizationConstraints(products_keep_width=(ops.Convolution,), short_blocks=True)

    def __init__(self, model: Model, options: WriteOptions) -> None:
        self.dialect = Dialect(model, options.opset)
        self._compresses = bool(options.weights)
        self._quantizes = bool(options.quantize)
        self.title = f"ONNX opset {options.opset}" if options.opset else "ONNX"
        native = (kind for kind in _OPTIONAL_COMPOSITES if self.dialect.has_kernel(RULES.forms[kind].operator, FLOAT32))
        self.composites = _COMPOSITES.union(native, () if self.dialect.from_onnx else _FROM_OTHER_FORMATS)

    def port_dtype(self, dtype: DType) -> DType:
        return dtype if dtype in TYPE_OPSETS else self.dialect.stored(dtype)

    def prepare(self, model: Model) -> None:
        may_rise = not self.dialect.from_onnx and self.dialect.opset < _GELU_OPSET <= self.dialect.ceiling
        if may_rise and any(type(node.op) is ops.Gelu and node.output.dtype is FLOAT32 for node in model.graph.walk()):
            self.dialect.raise_to(_GELU_OPSET)
        if not self.dialect.from_onnx:
            keep_residuals_apart(model.graph)
        use_packed_operators(model, self.dialect, is_newly_compressed=self._compresses)
        if self._quantizes or self._compresses or not self.dialect.from_onnx:
            suit_default_session(model.graph)

    def write(self, model: Model, destination: Destination) -> Written:
        for subject, operator in self.dialect.narrowed.items():
            model.note("retyped", subject, f"computed in float32, since ONNX Runtime has no float64 {operator}")
        dialect, ends = self.dialect, model.graph.inputs + model.graph.outputs
        by_ports = [TYPE_OPSETS.get(value.dtype, OLDEST) for value in ends]
        dialect.raise_to(
            max([OLDEST, *by_ports, *(needed_opset(NodeContext(node, dialect)) for node in model.graph.walk())])
        )
        return write_model(model, dialect, destination)
