"""Finds the slices and concatenations that Vela would mishandle.

In place of the copy that each of them is, Vela lets the operator beside it read or write a region of the larger
tensor. Some later rewrites forget that region. A barrier takes the region in the operator's place.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import dropwhile

from irbridge import ops
from irbridge.backends.tosa.legality import fixed_pads
from irbridge.backends.tosa.npu.faults.barriers import Barrier, Family, Fault, Neighbours
from irbridge.backends.tosa.npu.faults.fusion import ACTIVATIONS, is_fused_sum
from irbridge.build.rewrite import Rewriter, rewrite
from irbridge.ir import Graph, Node, Op, Shape, Value, dims
from irbridge.ir.dtypes import INT32
from irbridge.lowering.windows import window_of

_WRITTEN_IN_PARTS = (ops.Concat, ops.Pad, ops.Tile, ops.Broadcast)
_UNARY = (ops.Abs, ops.CountLeadingZeros, ops.BitNot, ops.Not)
_LONGEST_STRIDE, _WIDEST_DILATION, _LARGEST_PADDED_POOL = 3, 2, 8


def _is_joined(around: Neighbours, x: Value) -> bool:
    """Says whether a value may be written as a region of a larger tensor."""
    return any(isinstance(user.op, ops.Concat | ops.Pad) or _is_padded_apart(user) for user, _ in around.reads(x))


def _is_padded_apart(node: Node) -> bool:
    """Vela pads a convolution's input as a tensor of its own if a whole window may lie in the padding."""
    if not isinstance(node.op, ops.IntegerConv):
        return False
    conv = node.op.conv
    kernel = dims.fixed_shape(conv.split_weight(node.inputs[1].shape)[2])
    return any(max(pads) > (taps - 1) * step for pads, taps, step in zip(fixed_pads(conv), kernel, conv.dilations))


def _wide_rescale(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """Vela turns a 32-bit rescale into multiplications, and drops its region's offset.

    It first splits the rescale of a tensor that is written or read in parts, so a region on either side is at risk.
    """
    is_wide = isinstance(node.op, ops.Rescale) and INT32 in (node.inputs[0].dtype, node.output.dtype)
    if is_wide and not _is_fused(around, node):
        if isinstance(around.maker(node.inputs[0]), (ops.Slice, *_WRITTEN_IN_PARTS)):
            yield Barrier(node, 0)
        is_sliced = any(isinstance(user.op, ops.Slice) for user, _ in around.reads(node.output))
        if is_sliced or _is_joined(around, node.output):
            yield Barrier(node)


def _is_fused(around: Neighbours, rescale: Node) -> bool:
    """Says whether a rescale is sure to be part of a convolution or an addition before Vela assigns regions."""
    x, y = rescale.inputs[0], rescale.output
    if x.dtype.bits > 16:
        return around.is_private(x) and (x.made_by(ops.IntegerConv) is not None or _is_fused_addition(around, x))
    return around.is_private(y) and _is_fused_addition(around, around.users[y][0].outputs[0])


def _is_fused_addition(around: Neighbours, total: Value) -> bool:
    if not (total.made_by(ops.Add) or total.made_by(ops.Sub)) or not around.is_private(total):
        return False
    last = around.users[total][0].op
    is_narrowed = isinstance(last, ops.Rescale) and last.axis is None and last.to.bits <= 16
    return is_narrowed and all(map(around.is_private, total.operands)) and is_fused_sum(*total.operands)


def _copied_rescale(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """Vela copies a rescale for each elementwise reader, with the reader's shape and region but the operand's own.

    A copy for a range of channels also keeps the multipliers of the first ones.
    """
    if isinstance(node.op, ops.Rescale) and not _is_fused(around, node):
        reads = list(around.reads(node.output))
        is_reshaped = any(view.shape != node.output.shape for _, view in reads)
        is_split = node.op.axis is not None and any(isinstance(user.op, ops.Slice) for user, _ in reads)
        is_kept = any(isinstance(user.op, ops.IntegerConv) for user, _ in reads)
        if (is_reshaped or is_split) and not is_kept and _reader_count(around, node.output) > 1:
            yield Barrier(node)


def _reader_count(around: Neighbours, x: Value) -> int:
    """Counts the readers that a value has once Vela has dropped the slices and copied the rescales after it."""
    while len(reads := list(around.reads(x))) == 1 and isinstance(reads[0][0].op, ops.Slice | ops.Rescale):
        x = reads[0][0].output
    return len(reads)


def _rescale_of_parts(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """Vela gives each part of a rescale's operand a rescale of its own.

    Each has the multipliers of the first channels, and all write to the same place in a region of a larger tensor.
    """
    is_split = isinstance(node.op, ops.Rescale) and isinstance(around.maker(node.inputs[0]), _WRITTEN_IN_PARTS)
    if is_split and (vars(node.op)["axis"] is not None or _is_joined(around, node.output)):
        yield Barrier(node, 0)


def _sliced_window(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """When Vela splits a convolution or a pool that reads a region, it forgets the padding at the top and the left."""
    if _is_split_window(node) and isinstance(around.maker(node.inputs[0]), ops.Slice):
        yield Barrier(node, 0)


def _joined_window(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """The parts of a split convolution, pool or resize may forget the region of their result."""
    maker = around.source(node.inputs[0]).producer if isinstance(node.op, ops.Rescale) else node
    is_split = maker is not None and (_is_split_window(maker) or isinstance(maker.op, ops.RationalResize))
    if is_split and node.output.dtype.bits <= 32 and _is_joined(around, node.output):
        yield Barrier(node)


def _widened_parts(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """A rescale to 32 bits leaves results unwritten, if it is moved into a resize or a pool that is split."""
    if isinstance(node.op, ops.Rescale) and node.output.dtype is INT32:
        maker = around.maker(node.inputs[0])
        is_unrolled = isinstance(maker, ops.Pool) and max(maker.strides) > _LONGEST_STRIDE
        if is_unrolled or (isinstance(maker, ops.RationalResize) and not maker.bilinear):
            yield Barrier(node, 0)


def _is_split_window(node: Node) -> bool:
    if (window := window_of(node.op)) is None:
        return False
    x = node.inputs[0]
    return (
        x.shape[0] != 1
        or x.rank > 4
        or max(window.strides) > _LONGEST_STRIDE
        or max(window.dilations) > _WIDEST_DILATION
        or isinstance(window, ops.ConvTranspose)
        or (isinstance(window, ops.AvgPool) and max(window.kernel) > _LARGEST_PADDED_POOL)
        or (window.layout is ops.Layout.DEPTHWISE_LAST and node.output.shape[-1] != x.shape[-1])
    )


def _regions_of_a_reduction(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """Vela reshapes a reduction to three axes, and drops its regions."""
    if isinstance(node.op, ops.Reduce | ops.ArgMax):
        if isinstance(around.maker(node.inputs[0]), ops.Slice):
            yield Barrier(node, 0)
        if _is_joined(around, node.output):
            yield Barrier(node)


def _widened_slice_in_a_sum(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """An Ethos-U85's sum takes over the rescale that widens its operand, and drops that rescale's region."""
    is_of_slice = isinstance(node.op, ops.Rescale | ops.Cast) and isinstance(around.maker(node.inputs[0]), ops.Slice)
    if is_of_slice and any(isinstance(user.op, ops.ReduceSum) for user, _ in around.reads(node.output)):
        yield Barrier(node, 0)


def _regions_of_a_product(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """Vela builds an Ethos-U55's matrix product from operations on columns, which ignore most regions."""
    if isinstance(node.op, ops.IntegerMatMul):
        yield from (Barrier(node, at) for at in (0, 1) if isinstance(around.maker(node.inputs[at]), ops.Slice))
    if isinstance(around.unscaled_maker(node), ops.IntegerMatMul) and _is_joined(around, node.output):
        yield Barrier(node)


def _joined_transpose(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """An Ethos-U55 transposes in several operations. With an activation fused into them, they lose their region."""
    is_fused = isinstance(node.op, ACTIVATIONS) and isinstance(around.maker(node.inputs[0]), ops.Transpose)
    if is_fused and _is_joined(around, node.output):
        yield Barrier(node)


def _joined_unary(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """Chained to the operation before it, an operation with one operand loses the region of its result."""
    if isinstance(around.unscaled_maker(node), _UNARY) and _is_joined(around, node.output):
        yield Barrier(node)


def _is_divided_apart(op: Op | None) -> bool:
    """Says whether an Ethos-U85 computes an average as a sum, a multiplication and a shift."""
    if not isinstance(op, ops.AvgPool):
        return False
    is_large = max(op.kernel) > _LARGEST_PADDED_POOL and op.is_padded
    return is_large or max(op.strides) > _LONGEST_STRIDE


def merge_batches_of_averages(graph: Graph) -> None:
    """Pools the images of a batch side by side as channels, where Vela would divide the sums apart.

    Those sums keep the offset of each image's result, and so overwrite other tensors.
    """

    def rule(b: Rewriter, node: Node) -> Value | None:
        if not _is_divided_apart(node.op) or (x := node.inputs[0]).shape[0] == 1:
            return None
        y = b.apply(node.op, b.reshape(b.move_axis(x, 0, 2), (1, *x.shape[1:3], -1)))
        return b.move_axis(b.reshape(y, (*y.shape[1:3], x.shape[0], -1)), 2, 0)

    rewrite(graph, rule, literal=True)


def _batched_slice(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """Vela recurses without end if it must split the batch of a region that has more leading ones than its reader."""
    is_batched = isinstance(node.op, ops.Slice) and math.prod(dims.fixed_shape(node.output.shape)[:-3]) > 1
    if is_batched and _other_ranks(around, node.output):
        yield Barrier(node)


def _slice_of_high_rank(around: Neighbours, node: Node) -> Iterator[Barrier]:
    """An Ethos-U85 reads too little of a region that is seen at two ranks, if one of them is above 4."""
    ranks = _other_ranks(around, node.output) if isinstance(node.op, ops.Slice) else []
    if ranks and max(node.output.rank, *ranks) > 4:
        yield Barrier(node)


def _other_ranks(around: Neighbours, x: Value) -> list[int]:
    """Lists the ranks at which a value is read with more or fewer leading axes of size 1."""
    views = (view for _, view in around.reads(x) if view.rank != x.rank)
    return [view.rank for view in views if _without_leading_ones(view.shape) == _without_leading_ones(x.shape)]


def _without_leading_ones(shape: Shape) -> Shape:
    return tuple(dropwhile(lambda size: size == 1, shape))


FAULTS = (
    Fault(_wide_rescale, Family.U55),
    Fault(_copied_rescale),
    Fault(_rescale_of_parts),
    Fault(_sliced_window),
    Fault(_regions_of_a_reduction),
    Fault(_widened_slice_in_a_sum, Family.U85),
    Fault(_regions_of_a_product, Family.U55),
    Fault(_joined_window),
    Fault(_widened_parts, Family.U55),
    Fault(_joined_transpose, Family.U55),
    Fault(_joined_unary, Family.U85),
    Fault(_batched_slice),
    Fault(_slice_of_high_rank, Family.U85),
)
