"""Computes symbolic dimensions in the graph. Each is an int64 vector of one element."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from irbridge.backends.onnx.draft import Wire
from irbridge.ir import Dim, Expr, dims
from irbridge.lowering.sizes import Arithmetic, ShapeEmitter

if TYPE_CHECKING:
    from irbridge.backends.onnx.graph_writer import GraphWriter

_OPERATORS = {"add": "Add", "mul": "Mul", "min": "Min", "max": "Max"}


class RunTimeSizes(ShapeEmitter[Wire]):
    def __init__(self, writer: GraphWriter, outer: RunTimeSizes | None) -> None:
        super().__init__(outer)
        self._writer = writer

    def constants(self, sizes: Sequence[int]) -> Wire:
        return self._writer.integers(sizes)

    def concatenated(self, parts: Sequence[Wire], length: int) -> Wire:
        return self._writer.node("Concat", *parts, axis=0)

    def size_of(self, tensor: Wire, axis: int) -> Wire:
        w = self._writer
        if w.opset >= 15:
            return w.node("Shape", tensor, start=axis, end=axis + 1)
        return w.node("Gather", w.node("Shape", tensor), self.constant(axis))

    def arithmetic(self, kind: Arithmetic, left: Wire, right: Wire) -> Wire:
        w = self._writer
        if kind == "floordiv":  # Div truncates, and Mod has the divisor's sign.
            return w.node("Div", w.node("Sub", left, w.node("Mod", left, right)), right)
        if kind in ("min", "max") and w.opset < 12:
            return w.node("Where", w.node("Less" if kind == "min" else "Greater", left, right), left, right)
        return w.node(_OPERATORS[kind], left, right)

    def _compute(self, size: Dim) -> Wire:
        atom = size.atom if isinstance(size, Expr) and size not in self._sources else None
        if atom and atom.kind == "floordiv" and all(dims.bounds(operand)[0] >= 0 for operand in atom.operands):
            return self._writer.node("Div", *map(self.emit, atom.operands))
        return super()._compute(size)
