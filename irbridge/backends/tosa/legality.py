"""Says why a node is no TOSA 1.0 operator at level 8K, by the specification's ERROR_IF, REQUIRE and LEVEL_CHECK rules.

What the IR's own type rules ensure is not repeated.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from irbridge import ops
from irbridge.backends.tosa import level
from irbridge.backends.tosa.accumulators import is_moved_accumulator
from irbridge.backends.tosa.element_types import SIGNED, is_tosa_int4, stored
from irbridge.backends.tosa.operator_choice import OPERATORS, GuardedPow, convolution_of, only_relabels, signature_types
from irbridge.backends.tosa.rules import RULES, NodeContext
from irbridge.errors import Remedy
from irbridge.formats.tosa.records import TYPE_NAMES
from irbridge.formats.tosa.signatures import is_legal
from irbridge.ir import DType, Graph, Node, Op, TensorType, Value, dims
from irbridge.ir.dtypes import BOOL, FLOAT16, INT4, INT8, INT16, INT32, UINT8, UINT16
from irbridge.lowering.by_op import Priority
from irbridge.lowering.retype import Retag


def data_dependent_size() -> str:
    return f"a size depends on the data, and TOSA needs fixed sizes; cut before it with {Remedy('outputs')}"


@lru_cache(4096)
def tensor_objection(type: TensorType) -> str | None:
    if not type.is_static:
        return data_dependent_size()
    if type.rank > level.MAX_RANK:
        return f"a tensor has rank {type.rank}, and TOSA allows {level.MAX_RANK}"
    if 0 in type.shape:
        return "a tensor is empty, and TOSA has no empty tensors; pin sizes of at least 1"
    if dims.fixed(type.size) * max(type.dtype.bits // 8, 1) > level.MAX_TENSOR_BYTES:
        return f"the tensor {type} takes 2 GiB or more, which TOSA does not allow; pin smaller sizes"
    return None if stored(type.dtype) in TYPE_NAMES else f"TOSA has no type {type.dtype}"


def type_objection(node: Node) -> str | None:
    op = node.op
    if (name := OPERATORS.get(type(op))) is None:
        if isinstance(op, Retag):
            return f"TOSA has no type {op.to}"
        return data_dependent_size() if isinstance(op, ops.DataDependent) else f"TOSA has no operator for {op.name}"
    types = signature_types(node)
    if is_legal(name, *types) or only_relabels(node):
        return None
    return f"TOSA has no {op.name} for {' and '.join(dict.fromkeys(dtype.name for dtype in types))}"


@RULES.rejects(Op, priority=Priority.TENSORS)
def _tensors_and_types(at: NodeContext, op: Op, *operands: Value) -> str | None:
    for value in (*at.node.outputs, *operands):
        if reason := tensor_objection(value.type):
            return reason
    return type_objection(at.node)


@RULES.rejects(ops.Opaque, priority=Priority.TENSORS)
def _custom(at: NodeContext, op: ops.Opaque, *operands: Value) -> str | None:
    if op.format != "tosa" or op.payload is None:
        return op.cause or f"{op.operator} has an operand of unknown type"
    return _lists(operands, at.node.outputs)


def _lists(*lists: Sequence[Any]) -> str | None:
    longest = max(map(len, lists))
    return f"it has a list of {longest} tensors, and TOSA allows {level.MAX_LIST}" if longest > level.MAX_LIST else None


@RULES.rejects(ops.If, ops.While)
def _control_flow(at: NodeContext, op: ops.If | ops.While, *operands: Value) -> str | None:
    if _depth(op.graphs) > level.MAX_NESTING:
        return f"control flow is nested more than {level.MAX_NESTING} deep, which TOSA does not allow"
    ends = (value.type for graph in op.graphs for value in (*graph.inputs, *graph.outputs))
    reason = next(filter(None, map(tensor_objection, ends)), None)
    # The reference model counts a branch's condition among its inputs.
    return reason or _lists(operands, at.node.outputs)


def _depth(graphs: Sequence[Graph]) -> int:
    nested = (node.op.graphs for graph in graphs for node in graph.nodes if node.op.graphs)
    return 1 + max(map(_depth, nested), default=0)


@RULES.rejects(ops.Concat)
def _concat(at: NodeContext, op: ops.Concat, *operands: Value) -> str | None:
    if stored(at.node.output.dtype) is INT16:
        return "Arm's validator takes no CONCAT of int16"
    return _lists(operands)


@RULES.rejects(ops.Slice)
def _slice(at: NodeContext, op: ops.Slice, *operands: Value) -> str | None:
    if not all(type(start) is int for start in op.starts):
        return "the slice's start depends on the data"
    if any(step > 1 and size != 1 for step, size in zip(op.steps, op.sizes)):
        return "SLICE has no step"
    return None


@RULES.rejects(ops.Slice, ops.Pad, ops.Tile, ops.Broadcast, ops.Transpose)
def _not_scalar(at: NodeContext, op: ops.Movement, *operands: Value) -> str | None:
    return None if at.node.outputs[0].shape else f"TOSA has no {op.name} of a scalar"


@RULES.rejects(ops.Pad)
def _pad(at: NodeContext, op: ops.Pad, *operands: Value) -> str | None:
    if op.symbols():
        return "the amount of padding depends on the data"
    return None if op.mode == "constant" else f"TOSA has no {op.mode} padding"


@RULES.rejects(ops.Gather)
def _gather(at: NodeContext, op: ops.Gather, data: Value, indices: Value) -> str | None:
    fits = (data.rank, indices.rank, op.axis, op.batch_dims) == (3, 2, 1, 1) and not op.wraps
    return None if fits else "GATHER takes [N, K, C] by [N, W], with no negative index"


@RULES.rejects(ops.Gather, ops.ScatterRows)
def _indices(at: NodeContext, op: ops.Indexing, *operands: Value) -> str | None:
    return None if operands[1].dtype is INT32 else "TOSA's indices are int32"


@RULES.rejects(ops.ArgMax)
def _argmax(at: NodeContext, op: ops.ArgMax, *operands: Value) -> str | None:
    return None if op.dtype is INT32 else "TOSA's indices are int32"


@RULES.rejects(ops.Reduce)
def _reduce(at: NodeContext, op: ops.Reduce, *operands: Value) -> str | None:
    return None if len(op.axes) == 1 else "TOSA reduces one axis at a time"


@RULES.rejects(ops.Cast)
def _cast(at: NodeContext, op: ops.Cast, *operands: Value) -> str | None:
    source = operands[0].dtype
    if op.saturate and op.to.is_float:
        return "CAST does not saturate floats"
    if source.is_float and op.to.is_integer and (op.rounding != "nearest" or op.to in SIGNED):
        return "CAST rounds to the nearest signed integer"
    if source in SIGNED and op.to is not BOOL and (op.to.is_float or op.to.bits > source.bits):
        return "CAST extends the sign"
    return None


@RULES.rejects(ops.Bitcast)
def _bitcast(at: NodeContext, op: ops.Bitcast, *operands: Value) -> str | None:
    return None if only_relabels(at.node) else f"TOSA cannot see the bits of {operands[0].dtype} as {op.to}"


@RULES.rejects(ops.MatMul, ops.IntegerMatMul)
def _matmul(at: NodeContext, op: ops.MatMul | ops.IntegerMatMul, *operands: Value) -> str | None:
    a, b = operands[:2]
    if a.rank != 3 or a.shape[0] != b.shape[0] or a.dtype is not b.dtype:
        return "MATMUL takes two stacks of equally many matrices of one type"
    return None


@RULES.rejects(ops.IntegerMatMul, ops.IntegerConv)
def _zero_points(at: NodeContext, op: ops.IntegerMatMul | ops.IntegerConv, *operands: Value) -> str | None:
    for zero_point in operands[2:4]:
        if zero_point.shape != (1,) or zero_point.const is None:
            return "a zero point in TOSA is one constant"
        if zero_point.dtype is not INT8 and zero_point.scalar():
            return "only int8 has zero points in TOSA"
    return None


@RULES.rejects(ops.AvgPool, ops.QuantizedNegate)
def _attribute_zero_points(at: NodeContext, op: ops.AvgPool | ops.QuantizedNegate, *operands: Value) -> str | None:
    if (op.input_zp or op.output_zp) and at.node.output.dtype is not INT8:
        return "only int8 has zero points in TOSA"
    return None


@RULES.rejects(ops.FixedMul)
def _fixed_mul(at: NodeContext, op: ops.FixedMul, *operands: Value) -> str | None:
    return "MUL shifts only int32" if op.shift and operands[0].dtype is not INT32 else None


def takes_zero_point(dtype: DType, zero_point: int) -> bool:
    """Says whether RESCALE allows this zero point."""
    if dtype in (INT8, UINT8):
        return dtype.range[0] <= zero_point <= dtype.range[1]
    return zero_point == 0 or (dtype is UINT16 and zero_point == 32768)


@RULES.rejects(ops.Rescale)
def _rescale(at: NodeContext, op: ops.Rescale, x: Value, multiplier: Value, _: Value) -> str | None:
    if op.axis not in (None, x.rank - 1):
        return "RESCALE has its channels last"
    if not (takes_zero_point(x.dtype, op.input_zp) and takes_zero_point(op.to, op.output_zp)):
        return "RESCALE takes no such zero point"
    unsigned = (x.dtype in SIGNED) + (op.to in SIGNED)
    if unsigned == 2 or (unsigned and max(x.dtype.bits, op.to.bits) > 16):
        return "RESCALE takes unsigned types only to or from int8 and int16"
    return "double rounding needs 32-bit multipliers" if op.rounding == "double" and multiplier.dtype is INT16 else None


@RULES.rejects(ops.Convolution, ops.IntegerConv)
def _convolution(at: NodeContext, op: ops.Convolution | ops.IntegerConv, *operands: Value) -> str | None:
    conv, (x, weight) = convolution_of(op), operands[:2]
    assert conv is not None
    depthwise, transposed = conv.layout is ops.Layout.DEPTHWISE_LAST, isinstance(conv, ops.ConvTranspose)
    if not conv.channels_last or x.rank not in ((4,) if depthwise or transposed else (4, 5)):
        return f"TOSA has no such convolution over {x.rank - 2} axes"
    if conv.groups > 1 and not depthwise:
        return "TOSA has no grouped convolution"
    kernel = dims.fixed_shape(conv.split_weight(weight.shape)[2])
    if not transposed:
        return _window(conv, kernel) or _uneven(conv, x.shape[1:-1], kernel)
    if max(conv.dilations) > 1 or any(max(pair) >= size for pair, size in zip(fixed_pads(conv), kernel)):
        return "TRANSPOSE_CONV2D has no dilation, and crops less than a kernel"
    return _window(conv, kernel)


@RULES.rejects(ops.Pool)
def _pool(at: NodeContext, op: ops.Pool, *operands: Value) -> str | None:
    x, pads = operands[0], fixed_pads(op)
    if not op.channels_last or x.rank != 4 or max(op.dilations) > 1:
        return "TOSA pools over two axes, with no dilation"
    if any(max(pair) >= size for pair, size in zip(pads, op.kernel)):
        return "a pool's padding must be smaller than its kernel in TOSA"
    if isinstance(op, ops.AvgPool) and op.count_pads and op.is_padded:
        return "AVG_POOL2D does not count padding"
    return _window(op, op.kernel) or _uneven(op, x.shape[1:-1], op.kernel)


def fixed_pads(window: ops.Windowed) -> list[tuple[int, int]]:
    return [(dims.fixed(before), dims.fixed(after)) for before, after in window.pads]


def _window(window: ops.Windowed, kernel: Sequence[int]) -> str | None:
    extent = max(size * dilation for size, dilation in zip(kernel, window.dilations))
    if max(extent, *(abs(pad) for pair in fixed_pads(window) for pad in pair)) > level.MAX_KERNEL:
        return f"a kernel or its padding spans more than {level.MAX_KERNEL} elements, which TOSA does not allow"
    if max(window.strides) > level.MAX_STRIDE:
        return f"a stride is above {level.MAX_STRIDE}, which TOSA does not allow"
    return None


def leftovers(window: ops.Windowed, spatial: Sequence[Any], kernel: Sequence[int]) -> list[int]:
    """Counts, along each axis, the elements of the padded input that lie beyond the last window."""
    axes = zip(spatial, kernel, window.strides, window.dilations, fixed_pads(window))
    return [(size + sum(pads) - (k - 1) * dilation - 1) % stride for size, k, stride, dilation, pads in axes]


def _uneven(window: ops.Windowed, spatial: Sequence[Any], kernel: Sequence[int]) -> str | None:
    return "the windows must end with the padded input" if any(leftovers(window, spatial, kernel)) else None


@RULES.rejects(ops.Fft2d, ops.Rfft2d)
def _fourier(at: NodeContext, op: ops.Fft2d | ops.Rfft2d, *operands: Value) -> str | None:
    sizes = dims.fixed_shape(operands[0].shape[1:])
    if any(size.bit_count() != 1 or size > level.MAX_KERNEL for size in sizes):
        return f"TOSA's Fourier transforms take powers of two up to {level.MAX_KERNEL}"
    return None


def is_resize_axis(size: int, numerator: int, denominator: int, offset: int, border: int) -> bool:
    steps, rest = divmod((size - 1) * numerator - offset + border, denominator)
    return (
        rest == 0
        and max(size, steps + 1) <= level.MAX_RESIZE_SIDE
        and numerator <= min(level.MAX_RESIZE_NUMERATOR, level.MAX_SCALE * denominator)
        and denominator < 16 * numerator
        and -numerator <= offset < 16 * numerator
        and -16 * numerator <= border < numerator
    )


@RULES.rejects(ops.RationalResize)
def _resize(at: NodeContext, op: ops.RationalResize, *operands: Value) -> str | None:
    sizes = dims.fixed_shape(operands[0].shape[1:3])
    legal = all(map(is_resize_axis, sizes, op.numerators, op.denominators, op.offsets, op.borders))
    return None if legal else "the sizes or the scale are beyond RESIZE's limits"


@RULES.rejects(ops.Pow, priority=Priority.LATE)
def _pow(at: NodeContext, op: ops.Pow, *operands: Value) -> str | None:
    is_risky = at.dialect.is_cautious and not isinstance(op, GuardedPow)
    return "POW is undefined for negative, infinite and NaN operands" if is_risky else None


@RULES.rejects(ops.ReduceSum, ops.MatMul, priority=Priority.LATE)
def _half_sums(at: NodeContext, op: Op, x: Value, *others: Value) -> str | None:
    is_half = x.dtype is FLOAT16 and at.node.output.dtype is FLOAT16
    return "the sum would be accumulated in float16" if is_half and at.dialect.is_cautious else None


@RULES.rejects(ops.IntegerConv, priority=Priority.LATE)
def _int4_weight(at: NodeContext, op: ops.IntegerConv, x: Value, weight: Value, *others: Value) -> str | None:
    is_misread = at.dialect.is_cautious and weight.dtype is INT4 and not is_tosa_int4(weight)
    return "TOSA's int4 ends at -7" if is_misread else None


@RULES.rejects(ops.Rescale, priority=Priority.LATE)
def _apart_from_product(at: NodeContext, op: ops.Rescale, x: Value, *factors: Value) -> str | None:
    is_apart = at.dialect.is_cautious and is_moved_accumulator(x, op.axis)
    return "RESCALE belongs right after its product" if is_apart else None
