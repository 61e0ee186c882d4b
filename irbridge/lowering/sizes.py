"""Computes symbolic dimensions at run time, for writers whose format takes sizes as tensors."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Generic, Literal, TypeVar

from irbridge.errors import UnsupportedError, quoted
from irbridge.ir import Dim, Expr, Shape, dims

Handle = TypeVar("Handle")
Arithmetic = Literal["add", "mul", "floordiv", "min", "max"]


class DimEmitter(Generic[Handle]):
    """Computes the sizes of one graph. A handle is whatever the writer uses to refer to a tensor.

    The writer calls `offer` for each input and result as it writes them, and `bind` for a BindDim.
    """

    def __init__(self, outer: DimEmitter[Handle] | None = None) -> None:
        self._sources: dict[Dim, tuple[Handle, int]] = dict(outer._sources) if outer else {}
        self._emitted: dict[Dim, Handle] = dict(outer._emitted) if outer else {}

    def constant(self, size: int) -> Handle:
        raise NotImplementedError

    def size_of(self, tensor: Handle, axis: int) -> Handle:
        raise NotImplementedError

    def arithmetic(self, kind: Arithmetic, left: Handle, right: Handle) -> Handle:
        """The operands may be negative, and "floordiv" rounds down."""
        raise NotImplementedError

    def offer(self, tensor: Handle, shape: Shape) -> None:
        for axis, size in enumerate(shape):
            if isinstance(size, Expr):
                self._sources.setdefault(size, (tensor, axis))

    def bind(self, symbol: Dim, size: Handle) -> None:
        self._emitted[symbol] = size

    def emit(self, size: Dim) -> Handle:
        if size not in self._emitted:
            self._emitted[size] = self._compute(size)
        return self._emitted[size]

    def _compute(self, size: Dim) -> Handle:
        if not isinstance(size, Expr):
            return self.constant(size)
        if size in self._sources:
            return self.size_of(*self._sources[size])
        if (name := dims.symbol_name(size)) is not None:
            raise UnsupportedError(f"no tensor shows the size of dimension {quoted(name)}; {dims.way_to_fix([size])}")
        if atom := size.atom:
            return self.arithmetic(atom.kind, *map(self.emit, atom.operands))  # type: ignore[arg-type]
        *others, (factors, coefficient) = size.terms
        last = Expr(((factors, coefficient),))
        if others:
            return self.arithmetic("add", self.emit(last), self.emit(size - last))
        first = Expr(((factors[:1], 1),))
        rest: Dim = Expr(((factors[1:], coefficient),)) if factors[1:] else coefficient
        return self.arithmetic("mul", self.emit(first), self.emit(rest))


class ShapeEmitter(DimEmitter[Handle]):
    """Also computes whole shapes, for a writer whose sizes are vectors of one element."""

    def __init__(self, outer: ShapeEmitter[Handle] | None = None) -> None:
        super().__init__(outer)
        self._vectors: dict[Shape, Handle] = {}

    def constants(self, sizes: Sequence[int]) -> Handle:
        raise NotImplementedError

    def concatenated(self, parts: Sequence[Handle], length: int) -> Handle:
        raise NotImplementedError

    def constant(self, size: int) -> Handle:
        return self.constants([size])

    def vector(self, sizes: Sequence[Dim]) -> Handle:
        if (key := tuple(sizes)) not in self._vectors:
            parts: list[Handle] = []
            for is_computed, group in groupby(key, lambda size: isinstance(size, Expr)):
                run = tuple(group)
                parts += map(self.emit, run) if is_computed else [self.constants(dims.fixed_shape(run))]
            first, *others = parts or [self.constants([])]
            self._vectors[key] = self.concatenated(parts, len(key)) if others else first
        return self._vectors[key]
