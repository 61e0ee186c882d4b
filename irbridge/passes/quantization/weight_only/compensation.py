"""Rounds a weight so that the error in the layer's results is least, as GPTQ does (Frantar et al., arXiv 2210.17323).

The columns are rounded one after another, and each makes up for the errors of those before it as far as its input
is correlated with theirs. This is the LDL form of that method (Chee et al., arXiv 2307.13304), which needs no inverse.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from irbridge import ops
from irbridge.ir import Array, Node, dims

_WIDEST_GROUP = 4608
"""Only this many columns make up for each other, which bounds the size of their matrix of correlations."""
_MOST_ROWS = 1 << 15
_ROWS_AT_ONCE = 2048
_COLUMNS_AT_ONCE = 64
_DAMPING = 0.01
_SHRINKAGE = 0.1

Rounder = Callable[[Array], tuple[Array, Array]]
"""Given numbers in units of their scale, returns what is stored for each and the number that it stands for."""


def has_matrix_form(node: Node) -> bool:
    """Says whether each result is a row of the second operand's matrix times one vector of the first's elements."""
    op = node.op
    if isinstance(op, ops.Conv):
        return op.groups == 1 and op.layout is not ops.Layout.DEPTHWISE_LAST and not op.symbols()
    return isinstance(op, ops.Linear)


def _input_rows(node: Node, x: Array, most: int) -> Array:
    """Returns at most `most` of the vectors that the layer multiplies by its weight, ordered as the weight is."""
    op = node.op
    if not isinstance(op, ops.Conv):
        rows = x.reshape(-1, x.shape[-1])
        return rows[:: max(-(-len(rows) // most), 1)]
    kernel = dims.fixed_shape(op.split_weight(node.inputs[1].shape)[2])
    spatial = tuple(range(1, 1 + len(kernel)))
    padded = np.pad(np.moveaxis(x, op.channel_axis, -1), [(0, 0), *map(dims.fixed_shape, op.pads), (0, 0)])
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, op.dilations)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, spatial)  # type: ignore[call-overload]
    windows = windows[:, *(slice(None, None, s) for s in op.strides), :, *(slice(None, None, d) for d in op.dilations)]
    places = windows.shape[: 1 + len(kernel)]
    chosen = np.random.default_rng(0).permutation(math.prod(places))[:most]
    patches = windows[np.unravel_index(chosen, places)]
    return (np.moveaxis(patches, 1, -1) if op.channels_last else patches).reshape(len(chosen), -1)


def _batches(node: Node, samples: Sequence[Array]) -> Iterator[Array]:
    batch: list[Array] = []
    for place, x in enumerate(samples, 1):
        batch.append(_input_rows(node, x, -(-_MOST_ROWS // len(samples))))
        if sum(map(len, batch)) >= _ROWS_AT_ONCE or place == len(samples):
            yield np.concatenate(batch, dtype=np.float32)
            batch = []


@dataclass(frozen=True, kw_only=True)
class _Group:
    columns: Array
    """They are rounded in this order: those with the largest inputs first, while most others can still help."""
    feedback: Array
    """Row k has the share of each earlier column's error that column k takes on."""


class InputStatistics(NamedTuple):
    """Holds what the rounding needs to know of a layer's inputs."""

    gains: Array
    """This is the root mean square of the input that each column meets."""
    groups: list[_Group]

    @classmethod
    def measure(cls, node: Node, samples: Sequence[Array]) -> InputStatistics | None:
        """Returns None if the samples say nothing, because the inputs are all zero or not finite."""
        width = dims.fixed(dims.product(node.inputs[1].shape[1:]))
        parts = np.array_split(np.arange(width), -(-width // _WIDEST_GROUP))
        moments, count = [np.zeros((len(part), len(part)), np.float32) for part in parts], 0
        with np.errstate(all="ignore"):
            for rows in _batches(node, samples):
                count += len(rows)
                for moment, part in zip(moments, parts):
                    block = np.ascontiguousarray(rows[:, part[0] : part[-1] + 1])
                    moment += block.T @ block
        powers = np.concatenate([moment.diagonal() for moment in moments]).astype(np.float64)
        if not 0 < powers.sum() < math.inf:
            return None
        groups = [_group(moment, part, powers.mean(), count) for moment, part in zip(moments, parts)]
        return cls(np.sqrt(powers / count), groups)

    def rounded(self, matrix: Array, scales: Array, rounder: Rounder) -> Array:
        """Returns what is to be stored for a float32 matrix [results, columns] with a scale for each element."""
        stored = np.empty(matrix.shape[::-1], np.int16)
        for group in self.groups:
            columns, feedback = group.columns, group.feedback
            weights, steps = matrix.T[columns], scales.T[columns]
            errors = np.empty_like(weights)
            for start in range(0, len(columns), _COLUMNS_AT_ONCE):
                end = start + _COLUMNS_AT_ONCE
                wanted = weights[start:end] + feedback[start:end, :start] @ errors[:start]
                for k, row in enumerate(wanted, start):
                    stored[columns[k]], value = rounder((row + feedback[k, start:k] @ errors[start:k]) / steps[k])
                    errors[k] = weights[k] - value * steps[k]
        return stored.T


def _group(moment: Array, columns: Array, mean_power: float, count: int) -> _Group:
    """Correlations that few samples show may be chance, so they count for less the fewer samples there are."""
    order = np.argsort(-moment.diagonal(), kind="stable")
    backwards = moment[np.ix_(order[::-1], order[::-1])].astype(np.float64) / mean_power
    shrinkage = _SHRINKAGE + len(order) / count
    np.fill_diagonal(backwards, backwards.diagonal() * (1 + shrinkage) + _DAMPING)
    upper = np.linalg.cholesky(backwards)[::-1, ::-1]
    return _Group(columns=columns[order], feedback=np.ascontiguousarray((upper / upper.diagonal()).T, np.float32))
