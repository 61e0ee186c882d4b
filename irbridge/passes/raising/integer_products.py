"""Recovers products of dynamically quantised tensors from the forms of a target that needs constant zero points."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from irbridge import ops
from irbridge.analysis.constness import is_zero
from irbridge.build.rewrite import Replacement, Rewriter, rewrite
from irbridge.ir import Graph, Node, Value, dims, dtypes
from irbridge.ir.dtypes import FLOAT32, INT32
from irbridge.lowering.windows import is_pointwise
from irbridge.ops.windows import Pads
from irbridge.passes.quantization.core.channels import Channels
from irbridge.passes.quantization.core.parameters import is_unit_rescale
from irbridge.passes.raising.rules import either_way

_MOST_TERMS = INT32.range[1] // 255**2


class _OffsetBytes(NamedTuple):
    """A value has the elements of these 8-bit integers plus the offset, in their order, though not in their shape."""

    integers: Value
    offset: int

    def fit(self, dtype: dtypes.DType) -> bool:
        low, high = (bound + self.offset for bound in self.integers.dtype.range)
        return dtype is FLOAT32 or (dtype.is_integer and dtype.range[0] <= low and high <= dtype.range[1])


def raise_integer_products(graph: Graph) -> None:
    def rule(b: Rewriter, node: Node) -> Replacement:
        if isinstance(node.op, ops.Sub) and node.output.dtype is INT32:
            return _with_zero_point(b, *node.inputs)
        return _from_floats(b, node) if isinstance(node.op, ops.Linear | ops.MatMul | ops.Conv) else None

    rewrite(graph, rule, share=True)


def _offset_bytes(x: Value) -> _OffsetBytes | None:
    found = None
    if x.made_by(ops.Bitcast) and (narrow := _origin(x.operands[0])).made_by(ops.Cast) and narrow.dtype.is_integer:
        wrapped = narrow.operands[0]
        found = _offset_bytes(wrapped) if wrapped.dtype.is_integer else None
    elif x.made_by(ops.Cast) or x.made_by(ops.Reshape):
        found = _offset_bytes(x.operands[0])
    elif (rescale := x.made_by(ops.Rescale)) and is_unit_rescale(x):
        found = _offset_bytes(x.operands[0])
        found = found and found._replace(offset=found.offset + rescale.output_zp - rescale.input_zp)
    if found and found.fit(x.dtype):
        return found
    return _OffsetBytes(x, 0) if x.dtype.is_integer and x.dtype.bits == 8 else None


def _data_and_zero_point(b: Rewriter, x: Value, zero_point: Value) -> tuple[Value, Value] | None:
    """Returns 8-bit data and a zero point that have the same difference."""
    x, perm = _untransposed(x)
    data, zero = _offset_bytes(x), _offset_bytes(zero_point)
    if not (data and zero and data.offset == zero.offset and data.integers.dtype is zero.integers.dtype):
        return None
    integers = b.transpose(b.reshape(data.integers, x.shape), perm)
    return (integers, b.reshape(zero.integers, (1,))) if zero_point.size == 1 else None


def _from_floats(b: Rewriter, node: Node) -> Value | None:
    """Recognises a float product of centred quantised values and a weight whose scale is 1."""
    op, (centred, weight, *bias) = node.op, node.inputs
    if not (centred.made_by(ops.Sub) and weight.made_by(ops.Dequantize)):
        return None
    if node.output.dtype is not FLOAT32 or not all(map(is_zero, bias)):
        return None
    data, scale, *given = weight.operands
    if data.const is None or scale.const is None or data.dtype.bits != 8 or not data.dtype.is_integer:
        return None
    outputs = weight.rank - 1 if isinstance(op, ops.MatMul) else 0
    if scale.size not in (1, scale.shape[outputs]) or scale.size not in (1, weight.shape[outputs]):
        return None
    zero_point = b.reshape(given[0], (-1,)) if given else b.scalar(0, data.dtype, 1)
    if (scale.array() != 1).any() or zero_point.dtype is not data.dtype or not _is_short(data, outputs):
        return None
    if centred.shape != centred.operands[0].shape or not (pair := _data_and_zero_point(b, *centred.operands)):
        return None
    if isinstance(op, ops.Conv):
        is_plain = op.layout is not ops.Layout.DEPTHWISE_LAST
        return b.cast(b.apply(ops.IntegerConv(op), pair[0], data, pair[1], zero_point), FLOAT32) if is_plain else None
    matrix = data if isinstance(op, ops.MatMul) else b.transpose(data, (1, 0))
    return b.cast(_product(b, pair[0], matrix, pair[1], zero_point), FLOAT32)


def _is_short(weight: Value, outputs: int) -> bool:
    """Says whether int32 holds every sum."""
    return dims.fixed(weight.size) <= _MOST_TERMS * dims.fixed(weight.shape[outputs])


def _product(b: Rewriter, x: Value, y: Value, x_zp: Value, y_zp: Value) -> Value:
    rank = max(x.rank, y.rank)
    y_zp = y_zp if y_zp.size == 1 else b.with_rank(y_zp, rank)
    sums = b.apply(ops.IntegerMatMul(), b.with_rank(x, rank), b.with_rank(y, rank), x_zp, y_zp)
    return b.reshape(sums, sums.shape[rank - x.rank :]) if y.rank == 2 else sums


@dataclass(frozen=True, kw_only=True)
class _Product:
    """Describes an integer product with a constant matrix [K, N]. `x` is [..., K]."""

    x: Value
    matrix: Value
    x_zp: Value
    matrix_zp: Value


def _matrix_product(b: Rewriter, sums: Value) -> _Product | None:
    """The result may have been reshaped since, as long as its last axis is N."""
    source = sums.operands[0] if sums.made_by(ops.Reshape) else sums
    conv = source.made_by(ops.IntegerConv)
    if not (conv or source.made_by(ops.IntegerMatMul)) or source.shape[-1:] != sums.shape[-1:]:
        return None
    x, weight, x_zp, weight_zp, *bias = source.operands
    if weight.const is None or not all(map(is_zero, bias)) or x_zp.size != 1:
        return None
    if conv and is_pointwise(conv.conv, weight):
        matrix = b.transpose(b.flatten(weight, 1), (1, 0))
    elif not conv and dims.product(weight.shape[:-2]) == 1:
        matrix = b.reshape(weight, weight.shape[-2:])
    else:
        return None
    return _Product(
        x=b.reshape(x, (*sums.shape[:-1], x.shape[-1])), matrix=matrix, x_zp=x_zp, matrix_zp=b.reshape(weight_zp, (-1,))
    )


def _with_zero_point(b: Rewriter, sums: Value, correction: Value) -> Value | None:
    """(x - z) * y is x * y - z * (1 * y), and x * (y - z) is x * y - (x * 1) * z."""
    if correction.made_by(ops.FixedMul) not in (None, ops.FixedMul()):
        return None
    for totals, zero_point in (*either_way(correction, ops.FixedMul), *either_way(correction, ops.Mul)):
        if zero_point.const is None and (result := _with_input_zero_point(b, sums, totals, zero_point)):
            return result
        if zero_point.const is not None and (result := _with_weight_zero_point(b, sums, totals, zero_point)):
            return result
    return None


def _with_input_zero_point(b: Rewriter, sums: Value, totals: Value, zero_point: Value) -> Value | None:
    if (product := _matrix_product(b, sums)) is None:
        return _convolution_with_zero_point(b, sums, totals, zero_point)
    x, matrix, x_zp, matrix_zp = product.x, product.matrix, product.x_zp, product.matrix_zp
    if x_zp.scalar() != 0 or matrix_zp.const is None or not (pair := _data_and_zero_point(b, x, zero_point)):
        return None
    columns = matrix.array().sum(0, np.int64) - matrix_zp.array().astype(np.int64) * dims.fixed(matrix.shape[0])
    given = b.dense(totals)
    if given is None or totals.size != totals.shape[-1] or (given.array().ravel() != columns).any():
        return None
    return _product(b, pair[0], matrix, pair[1], matrix_zp)


def _with_weight_zero_point(b: Rewriter, sums: Value, totals: Value, zero_point: Value) -> Value | None:
    product, ones = _matrix_product(b, sums), _matrix_product(b, totals)
    if not (product and ones and zero_point.size == zero_point.shape[-1] == sums.shape[-1]):
        return None
    same_input = _origin(product.x) is _origin(ones.x) and _origin(product.x_zp) is _origin(ones.x_zp)
    if not same_input or product.matrix_zp.scalar() != 0 or ones.matrix_zp.scalar() != 0:
        return None
    offsets, (low, high) = zero_point.array().ravel(), product.matrix.dtype.range
    if (
        product.x.shape != ones.x.shape
        or (ones.matrix.array() != 1).any()
        or (offsets.clip(low, high) != offsets).any()
    ):
        return None
    return _product(b, product.x, product.matrix, product.x_zp, b.constant(offsets, product.matrix.dtype))


def _origin(x: Value) -> Value:
    return x.operands[0] if x.made_by(ops.Reshape) else x


def _convolution_with_zero_point(b: Rewriter, result: Value, totals: Value, zero_point: Value) -> Value | None:
    sums, perm = _untransposed(result)
    op = sums.made_by(ops.IntegerConv)
    if op is None or not isinstance(op.conv, ops.Conv) or op.conv.is_padded:
        return None
    x, weight, x_zp, weight_zp, *bias = sums.operands
    if x_zp.scalar() != 0 or weight.const is None or weight_zp.const is None or (given := b.dense(totals)) is None:
        return None
    channels = Channels(op.conv, weight)
    wanted = channels.along_result(channels.sums(weight.array()) - channels.taps * weight_zp.array().astype(np.int64))
    if not np.array_equal(given.array(), wanted.transpose(perm)):
        return None
    x, pads = _without_padding(b, x, zero_point, op.conv)
    if not (pair := _data_and_zero_point(b, x, zero_point)):
        return None
    whole = op.replace(conv=op.conv.replace(pads=pads))
    return b.transpose(b.apply(whole, pair[0], weight, pair[1], weight_zp, *bias), perm)


def _untransposed(x: Value, then: tuple[int, ...] | None = None) -> tuple[Value, tuple[int, ...]]:
    """Returns the source of any transpose, and the permutation that does that transpose and `then`."""
    then = tuple(range(x.rank)) if then is None else then
    transpose = x.made_by(ops.Transpose)
    return (x.operands[0], tuple(transpose.perm[axis] for axis in then)) if transpose else (x, then)


def _without_padding(b: Rewriter, x: Value, zero_point: Value, conv: ops.Conv) -> tuple[Value, Pads]:
    """Padding with a number that is not a constant is padding with 0 between two exclusive ors."""

    def flipped(value: Value, perm: tuple[int, ...] | None) -> tuple[Value, tuple[int, ...]] | None:
        value, perm = _untransposed(value, perm)
        for data, bits in either_way(value, ops.BitXor):
            if bits.size == 1 and _offset_bytes(bits) == _offset_bytes(zero_point):
                return _untransposed(data, perm)
        return None

    padded, perm = flipped(x, None) or (x, ())
    pad = padded.made_by(ops.Pad)
    if perm and pad and pad == ops.Pad(pad.pads) and (source := flipped(padded.operands[0], perm)):
        pads = [pad.pads[axis] for axis in perm]
        if pads.pop(conv.channel_axis) == pads.pop(0) == (0, 0):
            return b.transpose(*source), tuple(pads)
    return x, conv.pads
