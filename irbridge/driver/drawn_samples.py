"""Draws seeded inputs that make sense for what the graph does with them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from irbridge import ops
from irbridge.analysis.caches import cache_lengths
from irbridge.analysis.movement import trace_uses
from irbridge.ir import Array, Dim, Model, Node, Port, Shape, Value, dims
from irbridge.ir.dtypes import BOOL

Uses = list[tuple[Node, int]]
_POSITIVE_ONLY = (ops.Log, ops.Sqrt, ops.Rsqrt, ops.Pow)
_SHIFTS = (ops.ShiftLeft, ops.ShiftRight, ops.LogicalShiftRight)
_PASSING = (ops.Movement, ops.Cast, ops.Bitcast, ops.Select, ops.Minimum, ops.Maximum)
SLIDING = (ops.Conv, ops.IntegerConv, ops.MaxPool, ops.AvgPool, ops.Stft)
_LONGEST = 1 << 16


def usual_sizes(a: Model, b: Model, aligned: Sequence[tuple[Dim, Dim]] = ()) -> dict[str, int]:
    """Picks a size for each open dimension of A that suits its `aligned` one in B. It avoids 1, which hides faults."""
    sizes: dict[str, int] = {}
    for own, other in aligned:
        if (name := dims.symbol_name(own)) and isinstance(other, int):
            sizes.setdefault(name, other)
    pinned, caches = set(sizes), cache_lengths(a.graph)
    windows = [node.outputs[0].shape for node in a.graph.walk() if isinstance(node.op, SLIDING)]
    for value in a.graph.inputs:
        for axis, size in enumerate(value.shape):
            if (name := dims.symbol_name(size)) and name not in sizes:
                twins = [(b, other) for own, other in aligned if own == size]
                usual = 2 if axis == 0 else 64 if value.rank > 3 and size not in caches else 16
                sizes[name] = _allowed_size(filling_windows(name, usual, windows), [(a, size), *twins])
    return with_masks_over_caches(a, sizes, pinned)


def with_masks_over_caches(model: Model, sizes: dict[str, int], pinned: set[str]) -> dict[str, int]:
    caches = cache_lengths(model.graph)
    if len(caches) == 1 and isinstance(total := dims.substitute(next(iter(caches.values())), sizes), int):
        return sizes | dict.fromkeys(_own_mask_lengths(model) - pinned, total)
    return sizes


def filling_windows(name: str, size: int, shapes: Sequence[Shape]) -> int:
    """Doubles the size until none of these shapes is empty, since a waveform is strided down by hundreds."""
    lengths = {length for shape in shapes for length in shape if dims.symbols_in([length]) == [name]}
    while size < _LONGEST and any(dims.is_less(dims.substitute(length, {name: size}), 1) for length in lengths):
        size *= 2
    return size


def _own_mask_lengths(model: Model) -> set[str]:
    """A decoder's mask spans the cache and the new tokens, though its length has a name that no other input shares."""
    masks, others = list[Dim](), list[Dim]()
    for port, value in zip(model.inputs, model.graph.inputs):
        if _is_mask(port):
            masks += value.shape[1:][-1:]
        else:
            others += value.shape
    return set(dims.symbols_in(masks)) - set(dims.symbols_in(others))


def _is_mask(port: Port) -> bool:
    return "mask" in port.name.lower()


def _allowed_size(size: int, symbols: list[tuple[Model, Dim]]) -> int:
    for model, symbol in symbols:
        name = dims.symbol_name(symbol) or ""
        if model.dim_choices and name in model.dim_choices[0]:
            return model.dim_choices[0][name]
        low, high = model.dim_ranges.get(name, (0, None))
        size = max(size, model.dim_defaults.get(name, 0), low)
        size = size if high is None else min(size, high)
    return size


def sample_inputs(model: Model, sizes: Mapping[str, int], seed: int) -> list[Array]:
    rng, users = np.random.default_rng(seed), model.graph.users()
    arrays = []
    for port, value in zip(model.inputs, model.graph.inputs):
        shape = dims.fixed_shape(dims.substitute(size, sizes) for size in value.shape)
        sample = _sample(rng, port, value, shape, _uses(value, users), sizes)
        arrays.append(np.asarray(sample).astype(value.dtype.numpy))
    return arrays


def _uses(start: Value, users: Mapping[Value, list[Node]]) -> Uses:
    """Returns each node that the input's own values reach, with the position of that operand."""
    found = trace_uses(start, users, lambda node: isinstance(node.op, _PASSING))
    return [(node, node.inputs.index(value)) for node, value in found]


def _index_bound(uses: Uses, sizes: Mapping[str, int]) -> int | None:
    bounds: list[Dim] = []
    for node, position in uses:
        if isinstance(node.op, ops.Indexing) and position == 1:
            bounds += node.op.indexed_sizes(node.inputs[0].shape, node.inputs[1].shape)
    known = [size for size in (dims.substitute(bound, sizes) for bound in bounds) if isinstance(size, int)]
    return max(min(known), 1) if known else 1 if bounds else None


def _mask(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Draws a mask of ones that are followed by some zeros."""
    if not shape:
        return np.ones(())
    return np.arange(shape[-1]) < rng.integers((shape[-1] + 1) // 2, shape[-1] + 1, (*shape[:-1], 1))


def _sample(
    rng: np.random.Generator, port: Port, value: Value, shape: tuple[int, ...], uses: Uses, sizes: Mapping[str, int]
) -> Array:
    dtype = value.dtype
    if port.capacity and shape:
        return np.broadcast_to(np.arange(shape[-1]), shape)
    if dtype.is_integer and (bound := _index_bound(uses, sizes)):
        bound = min(bound, dtype.range[1])
        if any(len(node.inputs) == 3 and isinstance(node.op, ops.Indexing) for node, _ in uses):
            return np.resize(rng.permutation(bound), shape)  # A scatter is defined only for distinct indices.
        return rng.integers(0, bound, shape)
    becomes_bool = any(isinstance(node.op, ops.Cast) and node.op.to is BOOL for node, _ in uses)
    if _is_mask(port) or (dtype.is_integer and becomes_bool):
        return _mask(rng, shape)
    if dtype is BOOL:
        return rng.random(shape) < 0.5
    if port.image:
        return rng.integers(0, 256, shape)
    if dtype.is_integer:
        is_amount = any(at == 1 and (node.op.is_division or isinstance(node.op, _SHIFTS)) for node, at in uses)
        is_small = dtype.bits > 16 or is_amount
        low, high = (1, 7) if is_small else dtype.range
        return rng.integers(low, min(high, dtype.range[1]) + 1, shape)
    return _floats(rng, shape, uses)


def quantised_range(model: Model, index: int) -> tuple[float, float] | None:
    """Returns the range of real numbers that an input can hold, if it is quantised at once or is quantised already."""
    port, value = model.inputs[index], model.graph.inputs[index]
    if not port.quantization:
        return _quantiser_range(_uses(value, model.graph.users()))
    (scale, zero_point), (low, high) = port.quantization, (port.original_dtype or value.dtype).range
    return (low - zero_point) * scale, (high - zero_point) * scale


def _quantiser_range(uses: Uses) -> tuple[float, float] | None:
    for node, position in uses:
        if isinstance(node.op, ops.Quantize) and position == 0 and node.op.to.is_integer:
            scale, zero_point = node.inputs[1].scalar(), node.inputs[2].scalar() if node.inputs[2:] else 0
            if scale and zero_point is not None:
                low, high = ((limit - zero_point) * scale for limit in node.op.to.range)
                return low, high
    return None


def within(rng: np.random.Generator, low: float, high: float, shape: tuple[int, ...], deviations: int = 5) -> Array:
    """Draws from a normal distribution, of which the range spans so many standard deviations."""
    return np.clip(rng.normal((low + high) / 2, abs(high - low) / deviations, shape), low, high)


def _floats(rng: np.random.Generator, shape: tuple[int, ...], uses: Uses) -> Array:
    if bounds := _quantiser_range(uses):
        return within(rng, *bounds, shape)
    values = rng.standard_normal(shape)
    is_square = [isinstance(node.op, ops.Pow) and node.inputs[1].scalar() in (2, 3) for node, _ in uses]
    if any(
        isinstance(node.op, _POSITIVE_ONLY) and at == 0 and not square for (node, at), square in zip(uses, is_square)
    ):
        return np.abs(values) + 0.1
    return values


def seeded_data(model: Model, seed: int) -> dict[str, Array]:
    sizes = usual_sizes(model, model)
    return dict(zip((port.name for port in model.inputs), sample_inputs(model, sizes, seed)))
