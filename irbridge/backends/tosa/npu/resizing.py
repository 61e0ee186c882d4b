"""A basic unit doubles an image. Any other resizing is done by picking, or as a product with constant weights."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.backends.tosa.npu.limits import has_floats, lacking
from irbridge.backends.tosa.npu.units import basic_lower, basic_reject
from irbridge.backends.tosa.rules import Lowerer, Site
from irbridge.build.builder import Builder
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.ir import Array, Graph, Node, Value, dims
from irbridge.ir.dtypes import INT8, INT16, INT32, INT48
from irbridge.ir.types import replaced

_LARGEST_MATRIX = 1 << 20
_POINTWISE = ops.Conv((1, 1), (1, 1), ((0, 0), (0, 0)), ops.Layout.CHANNELS_LAST)


def _is_repeating(op: ops.RationalResize, x: Value, factors: tuple[int, ...]) -> bool:
    """By one of these factors along both axes, with pixel centres at halves."""
    forms = [ops.RationalResize((2 * f,) * 2, (2, 2), (1 - f,) * 2, (f - 1,) * 2, op.bilinear) for f in factors]
    return op in forms and x.shape[1:3] != (1, 1)


@basic_reject(ops.RationalResize)
def _other_resize(at: Site, op: ops.RationalResize, x: Value) -> str | None:
    """`spell_out_interpolations` has seen to what follows a bilinear one."""
    is_native = _is_repeating(op, x, (2,) if op.bilinear else (2, 4, 8)) and (x.dtype is INT8 or not op.bilinear)
    return None if is_native or has_floats(at.node) else lacking(at, "such resizing")


@basic_lower(ops.RationalResize)
def _nearest(b: Lowerer, op: ops.RationalResize, x: Value) -> Value | None:
    if op.bilinear or _other_resize(b.site, op, x) is None:
        return None
    for axis in (2, 1):
        x = b.gather(x, op.taps(axis, dims.fixed(x.shape[axis]))[0][:, 0], axis)
    return x


def spell_out_interpolations(graph: Graph) -> None:
    """The unit's own bilinear resize includes a division by the sum of its weights, so it needs just that to follow."""
    users = graph.users()

    def rule(b: Rewriter, node: Node) -> Replacement:
        op = node.op
        if not (isinstance(op, ops.RationalResize) and op.bilinear and node.inputs[0].dtype is INT8):
            return None
        following = users.get(node.output, [])
        is_divided = len(following) == 1 and node.output not in graph.outputs and _divides(following[0], 16)
        return None if is_divided and _is_repeating(op, node.inputs[0], (2,)) else _sums(b, op, node.inputs[0])

    rewrite(graph, rule, literal=True)


def _divides(node: Node, divisor: int) -> bool:
    if node.op != ops.Rescale(INT8):
        return False
    multiplier, shift = (x.scalar() for x in node.inputs[1:])
    return multiplier is not None and shift is not None and multiplier * divisor == 1 << int(shift)


def _sums(b: Builder, op: ops.RationalResize, x: Value) -> Value:
    """Exactly. Sums of int8 by weights that add up to less than 128 fit int16, so they can be convolved again."""
    sizes = dims.fixed_shape(x.shape)
    taps = {axis: op.taps(axis, sizes[axis]) for axis in (1, 2)}
    if max(op.numerators) < 128 and all(len(taps[axis][0]) * sizes[axis] <= _LARGEST_MATRIX for axis in taps):
        return _by_matrix(b, _by_matrix(b, x, 1, *taps[1], is_last=False), 2, *taps[2], is_last=True)
    for axis, (places, weights) in taps.items():
        shares = b.split(b.constant(weights, INT32), 1, 2)
        terms = [b.cast(b.gather(x, at, axis), INT32) for at in places.T]
        x = b.add(*(b.mul(t, b.reshape(s, replaced((1,) * 4, axis, len(places)))) for t, s in zip(terms, shares)))
    return x


def _by_matrix(b: Builder, x: Value, axis: int, places: Array, weights: Array, *, is_last: bool) -> Value:
    matrix = np.zeros((len(places), dims.fixed(x.shape[axis])))
    np.add.at(matrix, (np.arange(len(places))[:, None], places), weights)
    zeros = b.scalar(0, x.dtype, 1), b.scalar(0, INT8, 1)
    op = ops.IntegerConv(_POINTWISE, INT32 if x.dtype is INT8 else INT48)
    sums = b.apply(op, b.move_axis(x, axis, -1), b.constant(matrix[:, None, None], INT8), *zeros)
    one = b.scalar(1 << 14, INT16, 1), b.scalar(14, INT8, 1)
    return b.move_axis(b.apply(ops.Rescale(INT32 if is_last else INT16), sums, *one), -1, axis)
