"""Find, for each tensor of one model, the tensor of another that comes nearest to it.

Names do not survive every converter, so tensors are matched by their values. To keep none in memory, each is reduced
to a count sketch: sums of its elements with random signs, which preserve distances to within a few percent.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from functools import cache
from typing import NamedTuple

import numpy as np

from irbridge import ops
from irbridge.driver.running import evaluate_model
from irbridge.ir import Array, Graph, Model, Node, Value
from irbridge.ops.windows import to_channels_first, to_channels_last
from irbridge.verify.comparison import spread

_BUCKETS, _SIGN_ROWS = 251, 4099
_NEAREST_BY_LENGTH = 256
_INFINITE = 1e6
_SKETCH_SLACK, _ROUNDING = 1.25, 1e-6


@cache
def _signs() -> Array:
    return np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (_SIGN_ROWS, _BUCKETS))


def _as_floats(array: Array) -> Array:
    """Infinities and NaNs become large numbers. Masked scores become zero, since they would drown the others."""
    with np.errstate(all="ignore"):
        values = array.astype(np.float32, copy=False)
    if values.size and not max(values.max(), -values.min()) < 1e15:
        return np.where(np.abs(values) < 1e15, values, np.where(values < 0, 0, _INFINITE)).astype(np.float32)
    return values


def _sketch(values: Array) -> Array:
    flat, total = values.reshape(-1), np.zeros(_BUCKETS)
    for start in range(0, flat.size, _signs().size):
        part = flat[start : start + _signs().size]
        rows = np.concatenate([part, np.zeros(-part.size % _BUCKETS, np.float32)]).reshape(-1, _BUCKETS)
        total += np.einsum("ij,ij->j", rows, _signs()[: len(rows)])
    return total


def _forms(array: Array) -> Iterator[Array]:
    """Yields the ways in which another model may hold the same tensor."""
    variants = [_as_floats(array)]
    if array.dtype.kind in "iu" and array.itemsize == 1:
        variants.append(variants[0] + (128 if array.dtype.kind == "i" else -128))
        variants.append(_as_floats(array.view("u1" if array.dtype.kind == "i" else "i1")))
    for values in variants:
        yield values
        for perm in {to_channels_last(array.ndim), to_channels_first(array.ndim)} if array.ndim > 2 else ():
            yield values.transpose(perm)


class _Sketches(NamedTuple):
    """Holds the sketches of all tensors of one size, sorted by their length."""

    lengths: Array
    rows: Array
    identities: Sequence[str]

    def nearest(self, sketch: Array) -> tuple[float, str]:
        """Returns the distance to the nearest tensor, and that tensor's identity."""
        start = max(int(np.searchsorted(self.lengths, np.linalg.norm(sketch))) - _NEAREST_BY_LENGTH, 0)
        squares = np.square(self.rows[start : start + 2 * _NEAREST_BY_LENGTH] - sketch).sum(1)
        return float(np.sqrt(squares.min())), self.identities[start + int(squares.argmin())]


def _identity(values: Array) -> str:
    """Gives a tensor a key that its transposes and reshapes share."""
    flat = values.reshape(-1)
    return f"{flat.size} {np.einsum('i,i', flat, flat, dtype=np.float64):.9e}"


def _unrounded(graph: Graph) -> set[Value]:
    """Finds the floats that are only quantised, perhaps after a clamp. A runtime fuses them away."""
    found: set[Value] = set()
    for value, users in sorted(graph.users().items(), key=lambda item: not item[0].made_by(ops.Clamp)):
        if all(isinstance(n.op, ops.Quantize) or (isinstance(n.op, ops.Clamp) and n.output in found) for n in users):
            found.add(value)
    return {x for x in found.difference(graph.outputs) if not x.made_by(ops.Dequantize)}


def _sketches_by_size(
    model: Model, inputs: Sequence[Array], skipped: Set[Value], in_use: Mapping[int, int]
) -> dict[int, _Sketches]:
    found: dict[int, list[tuple[Array, str]]] = {}

    def add(array: Array) -> None:
        axes = (axis for axis, size in enumerate(array.shape) if size in in_use)
        for part in (array, *(array.take(range(in_use[array.shape[axis]]), axis) for axis in axes)):
            values = _as_floats(part)
            found.setdefault(part.size, []).append((_sketch(values), _identity(values)))

    def observe(node: Node, operands: Sequence[Array], results: Sequence[Array]) -> None:
        for value, array in zip(node.outputs, results):
            if value not in skipped:
                add(array)

    for array in inputs:
        add(array)
    evaluate_model(model, inputs, observe)
    sketches = {}
    for size, pairs in found.items():
        rows, identities = zip(*sorted(pairs, key=lambda pair: np.linalg.norm(pair[0])))
        sketches[size] = _Sketches(np.linalg.norm(rows, axis=1), np.array(rows), identities)
    return sketches


class Trace(NamedTuple):
    errors: dict[Value, float]
    """This maps each result in A that depends on an input to its relative distance from the nearest tensor in B."""
    mutual: set[Value]
    """For these results, that tensor of B has no nearer one in A either."""


def trace_models(
    a: Model,
    b: Model,
    inputs: tuple[Sequence[Array], Sequence[Array]],
    *,
    skips_unrounded: bool = False,
    in_use: Mapping[int, int] = {},
) -> Trace:
    """With `skips_unrounded`, a tensor that B quantises is matched only in its quantised form.

    `in_use` maps the length of an axis that B pads, as that of a cache, to the number of elements that count.
    """
    candidates = _sketches_by_size(b, inputs[1], _unrounded(b.graph) if skips_unrounded else set(), in_use)
    errors: dict[Value, float] = {}
    claims: dict[str, dict[Value, float]] = {}

    def match(value: Value, array: Array) -> None:
        if array.size not in candidates:
            errors[value] = np.inf if array.size else 0.0
            return
        distance, identity = min(candidates[array.size].nearest(_sketch(form)) for form in _forms(array))
        errors[value] = distance and distance / max(spread(_as_floats(array)) * array.size**0.5, 1e-30)
        claims.setdefault(identity, {})[value] = errors[value]

    def observe(node: Node, operands: Sequence[Array], results: Sequence[Array]) -> None:
        if not errors.keys().isdisjoint(node.inputs):
            for value, array in zip(node.outputs, results):
                match(value, array)

    for value, array in zip(a.graph.inputs, inputs[0]):
        match(value, array)
    errors.update(dict.fromkeys(a.graph.inputs, 0.0))
    evaluate_model(a, inputs[0], observe)
    mutual = set()
    for rivals in claims.values():
        limit = _SKETCH_SLACK * min(rivals.values()) + _ROUNDING
        mutual |= {value for value, error in rivals.items() if error <= limit}
    return Trace(errors, mutual)
