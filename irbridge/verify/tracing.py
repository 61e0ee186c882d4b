"""Find, for each tensor of one model, the tensor of another that comes nearest to it.

Names do not survive every converter, so tensors are matched by their values. To keep none in memory, each is reduced
to a count sketch: sums of its elements with random signs, which preserve distances to within a few percent.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from irbridge.driver.running import evaluate_model
from irbridge.ir import Array, Model, Node, Value
from irbridge.ops.windows import to_channels_first, to_channels_last
from irbridge.verify.comparison import spread

_BUCKETS, _SIGN_ROWS = 251, 4099
_NEAREST_BY_LENGTH = 256
_INFINITE = 1e6


@cache
def _signs() -> Array:
    return np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (_SIGN_ROWS, _BUCKETS))


def _as_floats(array: Array) -> Array:
    """Infinities, NaNs and the huge numbers that stand for them become ordinary large ones."""
    with np.errstate(all="ignore"):
        values = array.astype(np.float32, copy=False)
    if values.size and not max(values.max(), -values.min()) < 1e15:
        return np.where(np.abs(values) < 1e15, values, np.where(values < 0, -_INFINITE, _INFINITE)).astype(np.float32)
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
    """The sketches of all tensors of one size, sorted by their length."""

    lengths: Array
    rows: Array

    def distance_to(self, sketch: Array) -> float:
        middle = int(np.searchsorted(self.lengths, np.linalg.norm(sketch)))
        near = self.rows[max(middle - _NEAREST_BY_LENGTH, 0) : middle + _NEAREST_BY_LENGTH]
        return float(np.sqrt(np.square(near - sketch).sum(1).min()))


def _sketches_by_size(model: Model, inputs: Sequence[Array]) -> dict[int, _Sketches]:
    found: dict[int, list[Array]] = {}

    def observe(node: Node | None, operands: Sequence[Array], results: Sequence[Array]) -> None:
        for array in results:
            found.setdefault(array.size, []).append(_sketch(_as_floats(array)))

    observe(None, (), inputs)
    evaluate_model(model, inputs, observe)
    stacks = {size: np.array(sorted(rows, key=np.linalg.norm)) for size, rows in found.items()}
    return {size: _Sketches(np.linalg.norm(rows, axis=1), rows) for size, rows in stacks.items()}


def nearest_errors(a: Model, a_inputs: Sequence[Array], b: Model, b_inputs: Sequence[Array]) -> dict[Value, float]:
    """Maps each result in A that depends on an input to its relative distance from the nearest tensor in B."""
    candidates, errors = _sketches_by_size(b, b_inputs), dict.fromkeys(a.graph.inputs, 0.0)

    def observe(node: Node, operands: Sequence[Array], results: Sequence[Array]) -> None:
        if errors.keys().isdisjoint(node.inputs):
            return
        for value, array in zip(node.outputs, results):
            if array.size not in candidates:
                errors[value] = np.inf if array.size else 0.0
                continue
            distance = min(candidates[array.size].distance_to(_sketch(form)) for form in _forms(array))
            errors[value] = distance and distance / max(spread(_as_floats(array)) * array.size**0.5, 1e-30)

    evaluate_model(a, a_inputs, observe)
    return errors
