"""Computes symbolic dimensions in the subgraph. Each is an int32 vector of one element.

LiteRT evaluates these operators while it allocates tensors, so they leave the other tensors' sizes static.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from irbridge.backends.tflite.draft import Wire
from irbridge.ir import Dim, dims
from irbridge.ir.dtypes import INT32
from irbridge.lowering.sizes import Arithmetic, ShapeEmitter

if TYPE_CHECKING:
    from irbridge.backends.tflite.graph_writer import GraphWriter

_OPERATORS = {"add": "ADD", "mul": "MUL", "floordiv": "FLOOR_DIV", "min": "MINIMUM", "max": "MAXIMUM"}


class RunTimeSizes(ShapeEmitter[Wire]):
    """A subgraph sees nothing of its caller, so a symbol that none of its tensors shows is `captured` as an input."""

    def __init__(self, writer: GraphWriter, is_nested: bool) -> None:
        super().__init__()
        self._writer, self._is_nested = writer, is_nested
        self._shapes: dict[Wire, Wire] = {}
        self.captured: dict[Dim, Wire] = {}

    def constants(self, sizes: Sequence[int]) -> Wire:
        return self._writer.integers(sizes)

    def concatenated(self, parts: Sequence[Wire], length: int) -> Wire:
        return self._writer.add("CONCATENATION", parts, INT32, (length,), axis=0)

    def size_of(self, tensor: Wire, axis: int) -> Wire:
        w = self._writer
        if tensor not in self._shapes:
            self._shapes[tensor] = w.add("SHAPE", [tensor], INT32, (len(tensor.shape),), out_type="INT32")
        bounds = (w.integers([number]) for number in (axis, axis + 1, 1))
        return w.add("STRIDED_SLICE", [self._shapes[tensor], *bounds], INT32, (1,))

    def arithmetic(self, kind: Arithmetic, left: Wire, right: Wire) -> Wire:
        return self._writer.add(_OPERATORS[kind], [left, right], INT32, (1,))

    def _compute(self, size: Dim) -> Wire:
        if self._is_nested and size not in self._sources and dims.symbol_name(size) is not None:
            return self.capture(size)
        return super()._compute(size)

    def capture(self, symbol: Dim) -> Wire:
        return self.captured.setdefault(symbol, Wire(dtype=INT32, shape=(1,), name=str(symbol)))
