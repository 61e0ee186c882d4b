"""What is legal in ONNX, and what becomes of the rest."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.backend import Backend, Written
from irbridge.backends.onnx import operators  # noqa: F401
from irbridge.backends.onnx.dialect import NEWEST, OLDEST, Dialect
from irbridge.backends.onnx.kernels import OPERATORS, TYPE_OPSETS
from irbridge.backends.onnx.model_writer import write_model
from irbridge.backends.onnx.operators.packed_weights import use_packed_operators
from irbridge.backends.onnx.registry import FORMS, LOWERINGS, OBJECTIONS, OPSETS
from irbridge.build.builder import Builder
from irbridge.build.rewrite import Replacement
from irbridge.formats.destination import Destination
from irbridge.ir import DType, Model, Node, dtypes
from irbridge.ir.dtypes import FLOAT32, FLOAT64, INT32, INT48, INT64, UINT8, UINT32, UINT64
from irbridge.lowering.retype import compute_in
from irbridge.options import WriteOptions

_WORKING_TYPES = (UINT8, INT32, INT64, UINT32, FLOAT32, FLOAT64)
_ALWAYS_WRITABLE = {dtype for dtype, opset in TYPE_OPSETS.items() if opset == OLDEST} | {INT48, dtypes.UNKNOWN}

_OPTIONAL_COMPOSITES = (ops.Gelu, ops.LayerNorm, ops.RmsNorm)
_PICKING = (ops.Maximum, ops.Minimum, ops.Clamp, ops.MaxPool, ops.Resize)
_SIGN_BLIND = (ops.Neg, ops.ReduceSum, ops.CumSum, ops.BlockShuffle)
"""Ops that give the same bits on int64 as on uint64."""
_ROUNDED_IN_FLOAT32 = (
    *(ops.Acos, ops.Acosh, ops.Asin, ops.Asinh, ops.Atan, ops.Atanh, ops.Cosh, ops.Sinh, ops.Tan, ops.Erf),
    *(ops.Convolution, ops.AvgPool),
)
"""Ops that ONNX Runtime lacks in float64, and that have no exact and compact formula over those that it has."""


class OnnxBackend(Backend):
    def __init__(self, model: Model, options: WriteOptions) -> None:
        self._dialect = Dialect(model, options.opset)
        self._narrowed: dict[str, str] = {}
        self.title = f"ONNX opset {options.opset}" if options.opset else "ONNX"
        native = (kind for kind in _OPTIONAL_COMPOSITES if self._dialect.has_kernel(FORMS[kind].operator, FLOAT32))
        self.composites = frozenset(native)

    def port_dtype(self, dtype: DType) -> DType:
        return dtype if dtype in TYPE_OPSETS else self._dialect.stored(dtype)

    def prepare(self, model: Model) -> None:
        use_packed_operators(model, self._dialect)

    def objection(self, node: Node) -> str | None:
        op, dialect = node.op, self._dialect
        if (form := FORMS.get(type(op))) is None:
            return f"ONNX has no operator for {op.name}"
        if (objection := OBJECTIONS.first(dialect, node)) is not None:
            return str(objection)
        if (needed := self._needed_opset(node)) > dialect.ceiling:
            if needed > NEWEST:
                return f"ONNX has no {form.operator} for these types"
            return f"this {form.operator} needs opset {needed}; raise --opset, or leave it out"
        if (dtype := self._type_without_kernel(node)) is not None:
            return f"{form.operator} does not run on {dtype} in opset {dialect.opset}"
        return None

    def _needed_opset(self, node: Node) -> int:
        needed = OPSETS.first(self._dialect, node) or OLDEST
        for value in node.inputs + node.outputs:
            if value.dtype not in _ALWAYS_WRITABLE:
                dtype = value.dtype if value.const is None else self._dialect.stored(value.dtype)
                needed = max(needed, TYPE_OPSETS.get(dtype, NEWEST + 1))
        return needed

    def _type_without_kernel(self, node: Node) -> DType | None:
        form = FORMS.get(type(node.op))
        if form is None or form.typed_by is None:
            return None
        dtype = node.inputs[form.typed_by].dtype
        return None if self._dialect.has_kernel(form.operator, dtype) else dtype

    def lower(self, b: Builder, node: Node) -> Replacement:
        for lowering in LOWERINGS.of(type(node.op)):
            if (results := lowering(b, self._dialect, node)) is not None:
                return results
        dtype = self._type_without_kernel(node)
        if dtype is None or OBJECTIONS.first(self._dialect, node) is not None:
            return None
        working = self._working_type(node, dtype)
        return compute_in(b, node, {dtype: working}) if working else None

    def _working_type(self, node: Node, dtype: DType) -> DType | None:
        op, operator = node.op, FORMS[type(node.op)].operator
        if operator not in OPERATORS:
            return None
        for working in _WORKING_TYPES:
            # Only ops that pick among their elements compute the same on integers when those are held in floats.
            same_kind = working.is_float == dtype.is_float or op.moves_data or isinstance(op, _PICKING)
            if same_kind and dtypes.holds(working, dtype) and self._dialect.has_kernel(operator, working):
                return working
        if dtype is UINT64 and (op.moves_data or isinstance(op, _SIGN_BLIND)):
            return INT64 if self._dialect.has_kernel(operator, INT64) else None
        if dtype is FLOAT64 and isinstance(op, _ROUNDED_IN_FLOAT32):
            self._narrowed[node.origin.name] = operator
            return FLOAT32
        return None

    def write(self, model: Model, destination: Destination) -> Written:
        for subject, operator in self._narrowed.items():
            model.note("retyped", subject, f"computed in float32, since ONNX Runtime has no float64 {operator}")
        dialect, ends = self._dialect, model.graph.inputs + model.graph.outputs
        by_ports = [TYPE_OPSETS.get(value.dtype, OLDEST) for value in ends]
        dialect.raise_to(max([OLDEST, *by_ports, *map(self._needed_opset, model.graph.walk())]))
        return write_model(model, dialect, destination)
