"""Writes compressed weights as `constexpr_*` operators, bit for bit, and the quantisation of activations."""

from __future__ import annotations

from typing import Any

import numpy as np

from irbridge import ops
from irbridge.analysis.movement import look_through
from irbridge.backends.coreml import versions
from irbridge.backends.coreml.graph_writer import GraphWriter
from irbridge.backends.coreml.program import Operation, Variable
from irbridge.backends.coreml.rules import RULES, Dialect, Lowerer, NodeContext
from irbridge.build.builder import Builder
from irbridge.build.compressed import is_compressed_constant
from irbridge.ir import DType, Node, Op, Value, dims, dtypes
from irbridge.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT4, INT8, UINT4, UINT8
from irbridge.ir.tensors import DeferredTensor
from irbridge.lowering.by_op import Priority
from irbridge.lowering.retype import Retag

_FLOATS = (FLOAT16, FLOAT32)
_BYTES = (INT8, UINT8)
_BLOCKWISE = (INT4, UINT4, *_BYTES, *_FLOATS)
_INDEX_TYPES = {1 << bits: dtypes.integer(bits, signed=False) for bits in (1, 2, 3, 4, 6, 8)}
"""This gives the type of the indices by the length of the table."""


def _varying_axes(scale: Value) -> list[int]:
    return [axis for axis, size in enumerate(scale.shape) if size != 1]


def _is_affine(quantized: DType, x: Value, scale: Value, *zero_point: Value) -> bool:
    """Says whether it has 8 bits, and constant parameters for the whole tensor or for each index of one axis."""
    axes = _varying_axes(scale)
    if quantized not in _BYTES or scale.dtype not in _FLOATS or len(axes) > 1:
        return False
    fits = all(scale.shape[axis] == x.shape[axis] for axis in axes) and all(z.dtype is quantized for z in zero_point)
    return fits and all(parameter.const is not None for parameter in (scale, *zero_point))


def _is_constexpr(ios: int, x: Value) -> bool:
    """Says whether an operator of iOS 18 can take it: a constant, or the result of another such operator."""
    if x.const is not None:
        return True
    return is_compressed_constant(x) and x.producer is not None and RULES.objection(x.producer, Dialect(ios)) is None


def _has_whole_blocks(op: ops.BlockScaled, x: Value, scale: Value) -> bool:
    return all(count == 1 or count * block == size for size, count, block in zip(x.shape, scale.shape, op.blocks))


def _is_blockwise(ios: int, op: ops.Dequantize, x: Value, scale: Value, *zero_point: Value) -> bool:
    if ios < 18 or not x.rank or x.dtype not in _BLOCKWISE or scale.dtype not in _FLOATS:
        return False
    is_constant = all(z.const is not None for z in zero_point) and _is_constexpr(ios, x) and _is_constexpr(ios, scale)
    return is_constant and _has_whole_blocks(op, x, scale)


@RULES.rejects(ops.Dequantize)
def dequantize_form(at: NodeContext, op: ops.Dequantize, x: Value, *parameters: Value) -> str | None:
    if _is_blockwise(at.dialect.ios, op, x, *parameters):
        return None
    if _is_affine(x.dtype, x, *parameters):
        return versions.too_old("8-bit data", 17 if x.const is None else 16, at.dialect.ios)
    return "Core ML has no such dequantisation"


@RULES.rejects(ops.Quantize)
def quantize_form(at: NodeContext, op: ops.Quantize, x: Value, scale: Value, *zero_point: Value) -> str | None:
    if not _is_affine(op.to, x, scale, *zero_point) or not scale.array().all():
        return "Core ML has no such quantisation"
    return versions.too_old("8-bit data", 17, at.dialect.ios)


@RULES.lowers(ops.Dequantize)
def nearest_stored_form(b: Lowerer, op: ops.Dequantize, *operands: Value) -> Value | None:
    """Uses wider integers with the same values, or whole blocks whose excess is cut off afterwards."""
    x, scale, *zero_point = operands
    if b.dialect.ios < 16 or any(part.const is None for part in operands) or not x.dtype.is_integer or x.dtype.bits > 8:
        return None
    stored = dtypes.integer(4 if b.dialect.ios >= 18 and x.dtype.bits <= 4 else 8, signed=x.dtype.kind == "i")
    if stored is not x.dtype:
        data, *offsets = (_as(b, part, stored) if part.dtype is x.dtype else part for part in (x, *zero_point))
        return b.apply(op, data, scale, *offsets)
    if b.dialect.ios < 18 or _has_whole_blocks(op, x, scale):
        return None
    sizes = zip(x.shape, scale.shape, op.blocks)
    pads = {axis: (0, count * block - size) for axis, (size, count, block) in enumerate(sizes) if count != 1}
    whole = b.apply(op, b.dense(b.pad(x, pads)) or x, scale, *zero_point)
    return b.append(ops.Slice((0,) * x.rank, x.shape, (1,) * x.rank), [whole], [b.node.output.type])[0]


def _takes_cast(x: Value, dtype: DType) -> bool:
    """Tells whether a compressed weight can be unpacked in another float type, since that holds its scales or table."""
    if not (x.made_by(ops.Dequantize) or x.made_by(ops.Palette)) or x.dtype not in _FLOATS or dtype not in _FLOATS:
        return False
    if not is_compressed_constant(x) or any(part.const is None for part in x.operands[1:]):
        return False
    if x.made_by(ops.Palette) or dtype is FLOAT32:
        return True
    scales, half = np.abs(x.operands[1].array()), np.finfo(np.float16)
    return bool(((scales == 0) | ((scales >= half.smallest_normal) & (scales <= half.max))).all())


@RULES.rejects(ops.Cast, priority=Priority.EARLY)
def cast_weight(at: NodeContext, op: ops.Cast, x: Value) -> str | None:
    """A layer then reads its compressed weight directly, as in the packages that coremltools compresses."""
    return "a compressed weight is unpacked in its reader's type" if _takes_cast(x, op.to) else None


@RULES.lowers(ops.Cast, priority=Priority.EARLY)
def unpacked_in_type(b: Lowerer, op: ops.Cast, x: Value) -> Value | None:
    if x.producer is None or not _takes_cast(x, op.to):
        return None
    data, *parameters = x.operands
    return b.apply(
        x.producer.op, data, *(_as(b, part, op.to) if part.dtype is x.dtype else part for part in parameters)
    )


def unpack_bfloat16_as_float32(b: Builder, node: Node) -> Value | None:
    """The `constexpr_*` operators lack bfloat16, and its carrier is float32 anyway."""
    if not (node.op.decompresses and node.output.dtype is BFLOAT16):
        return None
    parts = [look_through(part, Retag) for part in node.inputs]
    if not all(part.const is not None or is_compressed_constant(part) for part in parts):
        return None
    widened = (_as(b, part, FLOAT32) if part.dtype is BFLOAT16 else part for part in parts)
    return b.apply(Retag(BFLOAT16), b.apply(node.op, *widened))


def _as(b: Builder, x: Value, dtype: DType) -> Value:
    assert x.const is not None
    return b.constant(x.const.map(dtype, np.asarray), name=x.name)


def _packed(w: GraphWriter, x: Value) -> Variable:
    """Returns the data in its own type, in which only `constexpr_*` operators take it."""
    return w.stored(x) if x.const is None else w.constant(x, x.dtype)


def _affine_parameters(w: GraphWriter, quantized: DType, scale: Value, *zero_point: Value) -> dict[str, Any]:
    axes = _varying_axes(scale)
    shape = dims.fixed_shape(scale.shape[axis] for axis in axes)
    offset = w.constant(zero_point[0], quantized, shape) if zero_point else w.literal(np.zeros(shape), quantized)
    arguments = {"scale": w.constant(scale, scale.dtype, shape), "zero_point": offset}
    return arguments | {"axis": axes[0]} if axes else arguments


@RULES.writes({ops.Quantize: "quantize"})
def quantize(w: GraphWriter, op: ops.Quantize, x: Value, *parameters: Value) -> Variable:
    operand, arguments = w.get(x), _affine_parameters(w, op.to, *parameters)
    return w.op("quantize", op.to, operand.shape, input=operand, output_dtype=op.to.name, **arguments)


@RULES.writes({ops.Dequantize: "dequantize"})
def dequantize(w: GraphWriter, op: ops.Dequantize, x: Value, scale: Value, *zero_point: Value) -> Variable:
    if _is_blockwise(w.ios, op, x, scale, *zero_point):
        return _blockwise(w, x, scale, *zero_point)
    arguments = _affine_parameters(w, x.dtype, scale, *zero_point)
    if x.const is None:
        return w.result("dequantize", input=w.cast(w.stored(x), x.dtype), **arguments)
    return w.result("constexpr_affine_dequantize", quantized_data=_packed(w, x), **{"axis": 0} | arguments)


def _blockwise(w: GraphWriter, x: Value, scale: Value, *zero_point: Value) -> Variable:
    if x.made_by(ops.Densify) and scale.const and not zero_point and x.operands[1].const:
        return _from_sparse(
            w,
            "constexpr_sparse_blockwise_shift_scale",
            x.operands[0],
            scale.dtype,
            nonzero_data=_packed(w, x.operands[1]),
            scale=_packed(w, scale),
        )
    parameters = dict(zip(("scale", "offset"), (_packed(w, part) for part in (scale, *zero_point))))
    return w.result("constexpr_blockwise_shift_scale", data=_packed(w, x), **parameters)


def _bit_stream(x: Value, dtype: DType) -> Variable:
    """The operators of iOS 16 take sub-byte data as plain bytes."""
    assert x.const is not None
    shape = (dtype.byte_count(x.const.size),)
    return Variable(UINT8, shape, x.name, DeferredTensor(UINT8, shape, lambda data: dtypes.pack(data, dtype), x.const))


@RULES.rejects(ops.Palette)
def palette_form(at: NodeContext, op: Op, indices: Value, table: Value) -> str | None:
    entries = table.shape[-2]
    if entries not in _INDEX_TYPES or table.dtype not in (*_BYTES, *_FLOATS) or not indices.rank:
        return "Core ML has no such palette"
    if at.dialect.ios >= 18 and indices.const is not None and _is_constexpr(at.dialect.ios, table):
        return None
    if indices.const is None or table.const is None or table.size != entries or entries == 8:
        return versions.too_old("this palette", 18, at.dialect.ios) or "Core ML's palettes are constants"
    return versions.too_old("this palette", 16 if table.dtype.is_float else 17, at.dialect.ios)


@RULES.writes({ops.Palette: "constexpr_lut_to_dense"})
def palette(w: GraphWriter, op: ops.Palette, indices: Value, table: Value) -> Variable:
    index_type, shape = _INDEX_TYPES[dims.fixed(table.shape[-2])], w.node.output.shape
    if w.ios >= 18:
        arguments: dict[str, Any] = {"indices": w.constant(indices, index_type), "lut": _packed(w, table)}
        arguments |= {"vector_axis": op.vector_axis} if table.shape[-1] != 1 else {}
    else:
        lut = w.constant(table, table.dtype, table.shape[-2:-1])
        arguments = {"indices": _bit_stream(indices, index_type), "lut": lut, "shape": np.array(shape, np.uint32)}
    return w.op("constexpr_lut_to_dense", table.dtype, shape, **arguments)


@RULES.rejects(ops.Densify)
def sparse_form(at: NodeContext, op: Op, mask: Value, values: Value) -> str | None:
    if (
        mask.const is None
        or not _is_constexpr(at.dialect.ios, values)
        or values.dtype not in _BLOCKWISE
        or not mask.rank
    ):
        return "Core ML has no such sparse data"
    needed = 18 if values.const is None or values.dtype.bits < 8 else 16 if values.dtype.is_float else 17
    return versions.too_old("this sparse weight", needed, at.dialect.ios)


@RULES.writes({ops.Densify: "constexpr_sparse_to_dense"})
def densify(w: GraphWriter, op: Op, mask: Value, values: Value) -> Variable:
    if values.const is None and (joint := _jointly_compressed(w, mask, values)):
        return joint
    if w.ios >= 18:
        arguments: dict[str, Any] = {"mask": _packed(w, mask)}
    else:
        arguments = {"mask": _bit_stream(mask, mask.dtype), "shape": np.array(mask.shape, np.uint32)}
    return w.op("constexpr_sparse_to_dense", values.dtype, mask.shape, nonzero_data=_packed(w, values), **arguments)


def _jointly_compressed(w: GraphWriter, mask: Value, values: Value) -> Variable | None:
    """Non-zero values that share one table or one scale have operators of their own."""
    data, *parameters = values.operands
    ones = (1,) * mask.rank
    if any(part.const is None for part in values.operands) or parameters[0].shape[0] != 1:
        return None
    if values.made_by(ops.Dequantize):
        scales = dict(zip(("scale", "offset"), (w.constant(part, part.dtype, ones) for part in parameters)))
        operator = "constexpr_sparse_blockwise_shift_scale"
        return _from_sparse(w, operator, mask, values.dtype, nonzero_data=_packed(w, data), **scales)
    if not values.made_by(ops.Palette) or parameters[0].shape[-1] != 1:
        return None
    entries = dims.fixed(parameters[0].size)
    indices, lut = w.constant(data, _INDEX_TYPES[entries]), w.constant(parameters[0], values.dtype, (*ones, entries, 1))
    return _from_sparse(w, "constexpr_lut_to_sparse", mask, values.dtype, indices_nonzero_data=indices, lut=lut)


def _from_sparse(w: GraphWriter, operator: str, mask: Value, dtype: DType, **arguments: Variable) -> Variable:
    """The operator decodes the non-zero values, and passes the mask on."""
    has_table = "lut" in arguments
    count = arguments["indices_nonzero_data" if has_table else "nonzero_data"].shape
    passed_mask, values = Variable(mask.dtype, mask.shape), Variable(dtype, count)
    arguments["indices_mask" if has_table else "data_mask"] = _packed(w, mask)
    w.operations.append(Operation(operator, arguments, (passed_mask, values)))
    return w.op("constexpr_sparse_to_dense", dtype, mask.shape, nonzero_data=values, mask=passed_mask)
