"""Looks rows up in a compressed table."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.build.compressed import is_compressed_constant
from irbridge.ir import Value
from irbridge.ir.types import replaced


def rows_before_decompressing(b: Builder, op: ops.Gather, table: Value, indices: Value) -> Value | None:
    """Only the rows that are asked for are expanded, not the whole table."""
    if op.batch_dims or not is_compressed_constant(table):
        return None
    data, *parameters = table.operands
    axis, ones = op.axis, (1,) * indices.rank
    if (
        table.made_by(ops.Palette)
        and parameters[0].shape[axis] == parameters[0].shape[-1] == 1
        and indices.rank + table.rank > 1
    ):
        palette = b.reshape(parameters[0], replaced(parameters[0].shape, axis, *ones))
        return b.apply(ops.Palette(), b.apply(op, data, indices), palette)
    if (dequantize := table.made_by(ops.Dequantize)) is None:
        return None
    block = dequantize.blocks[axis]
    if op.wraps and block > 1:
        return None
    if block:
        parameters = [b.apply(op, parameter, b.div(indices, block)) for parameter in parameters]
    else:
        parameters = [b.reshape(parameter, replaced(parameter.shape, axis, *ones)) for parameter in parameters]
    blocks = (*dequantize.blocks[:axis], *(min(block, 1),) * indices.rank, *dequantize.blocks[axis + 1 :])
    return b.apply(ops.Dequantize(blocks), b.apply(op, data, indices), *parameters)
