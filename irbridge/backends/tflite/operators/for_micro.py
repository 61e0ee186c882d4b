"""Forms for the ops whose usual operator TFLite Micro lacks."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.tflite.operators.movement import DepthToPixels, PixelsToDepth
from irbridge.backends.tflite.rules import RULES, Lowerer, NodeContext
from irbridge.ir import Op, Value, dims
from irbridge.ir.dtypes import INT16
from irbridge.lowering.by_op import Priority
from irbridge.ops.windows import Layout


@RULES.rejects(ops.Tile, priority=Priority.UNIT)
def _tile(at: NodeContext, op: ops.Tile, x: Value) -> str | None:
    is_lacking = at.dialect.integer_ports and (not at.dialect.npu or x.dtype is INT16) and not op.symbols()
    return "TFLite Micro has BROADCAST_TO, but no TILE" if is_lacking else None


@RULES.lowers(ops.Tile, priority=Priority.UNIT)
def _by_broadcasting(b: Lowerer, op: ops.Tile, x: Value) -> Value | None:
    if not _tile(b.context, op, x):
        return None
    for axis, count in enumerate(op.repeats):
        rows = b.reshape(x, (dims.product(x.shape[:axis]), 1, dims.product(x.shape[axis:])))
        tiled = b.broadcast(rows, (rows.shape[0], count, rows.shape[2]))
        x = b.reshape(tiled, (*x.shape[:axis], x.shape[axis] * count, *x.shape[axis + 1 :]))
    return x


@RULES.rejects(ops.Pad, ops.ReduceMax, DepthToPixels, PixelsToDepth, priority=Priority.UNIT)
def _without_16_bit_kernel(at: NodeContext, op: Op, x: Value) -> str | None:
    is_lacking = at.dialect.integer_ports and not at.dialect.npu and x.dtype is INT16 and x.type.is_static
    return "TFLite Micro lacks it for int16" if is_lacking and vars(op).get("mode") != "constant" else None


@RULES.lowers(DepthToPixels, PixelsToDepth, priority=Priority.UNIT)
def _by_transposing(b: Lowerer, op: ops.BlockShuffle, x: Value) -> Value:
    from irbridge.lowering.decompositions.movement import block_shuffle

    return block_shuffle(b, op, x)


@RULES.lowers(ops.ReduceMax, priority=Priority.UNIT)
def _by_pooling(b: Lowerer, op: ops.ReduceMax, x: Value) -> Value | None:
    if not _without_16_bit_kernel(b.context, op, x) or len(op.axes) > 1:
        return None
    (axis,) = op.axes
    image = b.reshape(x, (1, dims.product(x.shape[:axis]), x.shape[axis], dims.product(x.shape[axis + 1 :])))
    pool = ops.MaxPool((1, 1), (1, 1), ((0, 0), (0, 0)), Layout.CHANNELS_LAST, (1, dims.fixed(x.shape[axis])))
    return b.reshape(b.apply(pool, image), b.node.output.shape)
