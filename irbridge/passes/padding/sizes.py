"""What is known of the sizes that depend on data: a bound while converting, and a value at run time."""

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
    def __init__(self) -> None:
        self.meanings: dict[str, Dim] = {}
        """By a symbol's name: a number, or an expression over symbols that carry their bounds."""
        self.counts: dict[Dim, Value] = {}
        """The int32 scalar that each of those symbols is."""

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
    def __init__(self, b: Builder, counts: dict[Dim, Value]) -> None:
        super().__init__()
        self._b = b
        for symbol, count in counts.items():
            self.bind(symbol, count)

    def constant(self, size: int) -> Value:
        return self._b.scalar(min(max(size, INT32.range[0]), INT32.range[1]), INT32)

    def arithmetic(self, kind: Arithmetic, left: Value, right: Value) -> Value:
        return getattr(self._b, {"min": "minimum", "max": "maximum"}.get(kind, kind))(left, right)


class Site:
    """A node on its way to fixed sizes. Its `shapes` and `result` are the true ones; a rule's operands are padded."""

    def __init__(self, b: Builder, node: Node, sizes: Sizes) -> None:
        self.b, self.node, self.sizes = b, node, sizes
        self.shapes = [tuple(map(sizes.resolved, x.shape)) for x in node.inputs]
        self._counter = _Counter(b, sizes.counts)

    @property
    def result(self) -> Shape:
        return tuple(map(self.sizes.resolved, self.node.output.shape))

    def stored(self, shape: Iterable[Dim]) -> tuple[int, ...]:
        return tuple(map(self.sizes.bound, shape))

    def count(self, size: Dim) -> Value:
        return self._counter.emit(self.sizes.resolved(size))

    def places(self, size: Dim, axis: int = 0, rank: int = 1) -> Value:
        """0, 1, 2... along the whole stored axis."""
        return self.b.iota(self.sizes.bound(size), axis=axis, rank=rank)

    def masked(self, x: Value, shape: Sequence[Dim], fill: float | Value, axes: Iterable[int] | None = None) -> Value:
        """With `fill` in the padding of these axes, or of all."""
        b, padded = self.b, [a for a in (range(x.rank) if axes is None else axes) if isinstance(shape[a], Expr)]
        counts = [b.less(b.iota(x.shape[a], axis=a, rank=x.rank), self.count(shape[a])) for a in padded]
        return b.select(reduce(b.logical_and, counts), x, fill) if counts else x

    def taken(self, x: Value, axis: int, places: Value) -> Value:
        """A place outside the stored axis gives some element."""
        return self.b.gather(x, self.b.clamp(places, 0, dims.fixed(x.shape[axis]) - 1), axis)

    def fitted(self, x: Value, shape: Iterable[Dim]) -> Value:
        """With as much padding as a tensor of this true shape has."""
        for axis, (have, want) in enumerate(zip(dims.fixed_shape(x.shape), self.stored(shape))):
            if have != want:
                x = self.b.slice(x, axis, 0, want) if have > want else self.b.pad(x, {axis: (0, want - have)})
        return x
