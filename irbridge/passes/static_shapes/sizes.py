"""Tracks the length at which each padded axis is stored, and its true size at run time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce

from irbridge import limits
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.ir import Dim, Expr, Node, Shape, Value, dims
from irbridge.ir.dtypes import INT32
from irbridge.lowering.sizes import Arithmetic, DimEmitter


class Sizes:
    """Knows which sizes are padded, and how far. Here every symbolic size is; a subclass may leave some open."""

    def __init__(self) -> None:
        self.meanings: dict[str, Dim] = {}
        """Maps a symbol's name to a number, or to an expression over symbols that carry their bounds."""
        self.counts: dict[Dim, Value] = {}
        """The int32 scalar that holds each of those symbols at run time."""

    def is_padded(self, size: Dim) -> bool:
        return isinstance(size, Expr)

    def stored(self, size: Dim) -> Dim:
        """Returns the length of the axis that holds this true size."""
        return self.bound(size)

    def resolved(self, size: Dim) -> Dim:
        return dims.substitute(size, self.meanings)

    def define(self, symbol: Dim, count: Value, most: int = dims.LARGEST_SIZE) -> None:
        if name := dims.symbol_name(symbol):
            low, high = dims.bounds(symbol)
            self.meanings[name] = bounded = dims.symbol(name, min(low, most), min(high, most))
            self.counts[bounded] = count

    def equate(self, symbol: Dim, size: Dim) -> None:
        if name := dims.symbol_name(symbol):
            self.meanings[name] = self.resolved(size)

    def bound(self, size: Dim) -> int:
        if (most := dims.bounds(self.resolved(size))[1]) > limits.MAX_TABLE_ELEMENTS and isinstance(size, Expr):
            raise UnsupportedError("a size comes from the data, and nothing bounds it")
        return most


class _Counter(DimEmitter[Value]):
    def __init__(self, b: Builder, sizes: Sizes) -> None:
        super().__init__()
        self._b, self._sizes = b, sizes
        for symbol, count in sizes.counts.items():
            self.bind(symbol, count)

    def emit(self, size: Dim) -> Value:
        is_open = isinstance(size, Expr) and not self._sizes.is_padded(size)
        return self._b.scalar(size, INT32) if is_open else super().emit(size)

    def constant(self, size: int) -> Value:
        return self._b.scalar(min(max(size, INT32.range[0]), INT32.range[1]), INT32)

    def arithmetic(self, kind: Arithmetic, left: Value, right: Value) -> Value:
        return getattr(self._b, {"min": "minimum", "max": "maximum"}.get(kind, kind))(left, right)


class PaddedNode:
    """A padding rule gets this context. `shapes` and `result` are the true shapes, but the operands are padded."""

    def __init__(self, b: Builder, node: Node, sizes: Sizes) -> None:
        self.b, self.node, self.sizes = b, node, sizes
        self.shapes = [tuple(map(sizes.resolved, x.shape)) for x in node.inputs]
        self._counter = _Counter(b, sizes)

    @property
    def result(self) -> Shape:
        return tuple(map(self.sizes.resolved, self.node.output.shape))

    def stored(self, shape: Iterable[Dim]) -> Shape:
        return tuple(map(self.sizes.stored, shape))

    def true_size(self, size: Dim) -> Value:
        return self._counter.emit(self.sizes.resolved(size))

    def indices(self, size: Dim, axis: int = 0, rank: int = 1) -> Value:
        """Returns 0, 1, 2 and so on along the whole stored axis."""
        return self.b.iota(self.sizes.stored(size), axis=axis, rank=rank)

    def masked(self, x: Value, shape: Sequence[Dim], fill: float | Value, axes: Iterable[int] | None = None) -> Value:
        """Returns `x` with `fill` in the padding of these axes, or of all axes."""
        b, padded = self.b, [a for a in (range(x.rank) if axes is None else axes) if self.sizes.is_padded(shape[a])]
        counts = [b.less(b.iota(x.shape[a], axis=a, rank=x.rank), self.true_size(shape[a])) for a in padded]
        return b.select(reduce(b.logical_and, counts), x, fill) if counts else x

    def gathered(self, x: Value, axis: int, places: Value) -> Value:
        """Gathers along an axis. An index outside the stored axis gives an arbitrary element."""
        return self.b.gather(x, self.b.clamp(places, 0, dims.fixed(x.shape[axis]) - 1), axis)

    def fitted(self, x: Value, shape: Iterable[Dim]) -> Value:
        """Cuts or pads `x` to the stored shape of a tensor with this true shape."""
        for axis, (have, want) in enumerate(zip(dims.fixed_shape(x.shape), map(self.sizes.bound, shape))):
            if have != want:
                x = self.b.slice(x, axis, 0, want) if have > want else self.b.pad(x, {axis: (0, want - have)})
        return x
