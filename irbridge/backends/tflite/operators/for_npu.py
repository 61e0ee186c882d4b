"""Forms that keep an op on an NPU, where Vela would leave its usual operator to the CPU or fail on it."""

from __future__ import annotations

from fractions import Fraction

from irbridge import ops
from irbridge.backends.tflite.npu.placement import LARGEST_PADDED_POOL, LARGEST_PADDED_STRIDE
from irbridge.backends.tflite.operators.pooling import zero_padded_average
from irbridge.backends.tflite.operators.resize import coordinates_of
from irbridge.backends.tflite.operators.windows import padding_of
from irbridge.backends.tflite.rules import RULES, Lowerer, NodeContext
from irbridge.ir import Value, dims
from irbridge.ir.dtypes import BOOL, INT16, INT32
from irbridge.lowering.by_op import Priority
from irbridge.lowering.windows import padded_input
from irbridge.ops.windows import Layout
from irbridge.passes.quantization.core.parameters import dequantized_from

_LONGEST_SLICED, _MOST_CHANNELS, _WIDEST_KERNEL = 32, 1 << 16, 64
_LONGEST_RESIZE_STEP, _FINEST_RESIZE_STEP = 16, 2048
"""An Ethos-U85 has 4 bits for the whole part of a step, and 11 for its denominator."""


def _is_on_image(op: ops.Windowed, x: Value) -> bool:
    return op.layout is Layout.CHANNELS_LAST and x.rank == 4 and x.type.is_static


def _padding(op: ops.Conv | ops.Pool, x: Value, *weight: Value) -> str | None:
    kernel = op.kernel if isinstance(op, ops.Pool) else dims.fixed_shape(op.split_weight(weight[0].shape)[2])
    return padding_of(op, x.shape[1:3], kernel)


@RULES.rejects(ops.Conv, ops.Pool, priority=Priority.UNIT)
def _padded_window(at: NodeContext, op: ops.Conv | ops.Pool, x: Value, *parameters: Value) -> str | None:
    if not (at.dialect.npu and _is_on_image(op, x)) or _padding(op, x, *parameters[:1]) != "SAME":
        return None
    is_large = isinstance(op, ops.AvgPool) and max(op.kernel) > LARGEST_PADDED_POOL
    is_strided = at.dialect.is_u55_or_u65 and max(op.strides) > LARGEST_PADDED_STRIDE
    return "the NPU does not pad such a window" if is_large or is_strided else None


@RULES.lowers(ops.Conv, ops.Pool, priority=Priority.UNIT)
def _padded_apart(b: Lowerer, op: ops.Conv | ops.Pool, x: Value, *parameters: Value) -> Value | None:
    from irbridge.lowering.decompositions.precision import lowest

    if not _padded_window(b.context, op, x, *parameters):
        return None
    if isinstance(op, ops.AvgPool):
        return zero_padded_average(b, op, x)
    fill = lowest(x.dtype) if isinstance(op, ops.MaxPool) else 0
    return b.apply(op.without_pads(), padded_input(b, op, x, fill), *parameters)


@RULES.rejects(ops.ConvTranspose, priority=Priority.UNIT)
def _transposed_strides(at: NodeContext, op: ops.ConvTranspose, x: Value, weight: Value, *bias: Value) -> str | None:
    if not (at.dialect.npu and _is_on_image(op, x)):
        return None
    is_row = op.strides == (1, 2) and x.shape[1] == weight.shape[1] == 1
    has_strides = op.strides in ((1, 1), (2, 2)) or is_row or not at.dialect.is_u55_or_u65
    has_gaps = any(map(dims.is_less, weight.shape[1:3], op.strides))
    return None if has_strides and not has_gaps else "the NPU has no such transposed convolution"


@RULES.lowers(ops.ConvTranspose, priority=Priority.UNIT)
def _by_zero_insertion(b: Lowerer, op: ops.ConvTranspose, *operands: Value) -> Value | None:
    from irbridge.lowering.decompositions.convolution import by_zero_insertion

    return by_zero_insertion(b, op, *operands) if _transposed_strides(b.context, op, *operands) else None


def _is_read_on_u85(op: ops.Resize, axis: int, size: int, is_aligned: bool) -> bool:
    """Vela 5.2 takes every other mode for half-pixel centres, and does not check that the step fits its registers."""
    count = dims.fixed(op.shape[axis])
    shrink = is_aligned and size > 1 and count > 1
    step = Fraction(size - shrink, count - shrink)
    unit = step.denominator * (1 if is_aligned else 2)
    places = [min(int(i * step + Fraction(1 if is_aligned else step, 2)), size - 1) for i in range(count)]
    fits = step < _LONGEST_RESIZE_STEP and unit <= _FINEST_RESIZE_STEP
    return fits and places == op.taps(axis, size)[0][:, 0].tolist()


@RULES.rejects(ops.Resize, priority=Priority.UNIT)
def _nearest_factor(at: NodeContext, op: ops.Resize, x: Value) -> str | None:
    if not (at.dialect.npu and op.mode == "nearest" and x.type.is_static and (mode := coordinates_of(op, x.shape))):
        return None
    if at.dialect.is_u85:
        is_read = all(_is_read_on_u85(op, axis, dims.fixed(x.shape[axis]), mode == "align_corners") for axis in (1, 2))
        return None if is_read else "Vela 5.2 would make the NPU read other elements"
    factors = {divmod(dims.fixed(new), dims.fixed(old)) for old, new in zip(x.shape[1:3], op.shape[1:3])}
    is_whole = not any(rest for _, rest in factors)
    is_native = factors in ({(2, 0)}, {(4, 0)}, {(8, 0)}) or x.shape[1:3] == (1, 1)
    return "the NPU repeats elements only 2, 4 or 8 times" if is_whole and not is_native else None


@RULES.rejects(ops.Resize, priority=Priority.UNIT)
def _corners_together(at: NodeContext, op: ops.Resize, x: Value) -> str | None:
    is_aligned = at.dialect.npu and coordinates_of(op, x.shape) == "align_corners"
    is_single = is_aligned and any(new == 1 != old for old, new in zip(x.shape[1:3], op.shape[1:3]))
    return "Vela 5.2 cannot align two corners with one element" if is_single else None


@RULES.rejects(ops.Resize, priority=Priority.UNIT)
def _batch_of_images(at: NodeContext, op: ops.Resize, x: Value) -> str | None:
    is_batch = at.dialect.is_u55_or_u65 and x.type.is_static and x.rank == 4 and x.shape[0] != 1
    return "Vela 5.2 fails to resize a batch" if is_batch and coordinates_of(op, x.shape) else None


@RULES.lowers(ops.Resize, priority=Priority.UNIT)
def _image_by_image(b: Lowerer, op: ops.Resize, x: Value) -> Value | None:
    if not _batch_of_images(b.context, op, x):
        return None
    single = op.replace(shape=(1, *op.shape[1:]))
    return b.concat([b.apply(single, image) for image in b.split(x, 0, dims.fixed(x.shape[0]))], 0)


@RULES.rejects(ops.Reverse, priority=Priority.UNIT)
def _short_reversal(at: NodeContext, op: ops.Reverse, x: Value) -> str | None:
    is_short = dims.is_less(x.shape[op.axis], _LONGEST_SLICED + 1)
    return "the NPU has no REVERSE_V2" if at.dialect.is_u55_or_u65 and is_short else None


@RULES.lowers(ops.Reverse, priority=Priority.UNIT)
def _slices_in_reverse(b: Lowerer, op: ops.Reverse, x: Value) -> Value | None:
    if not (_short_reversal(b.context, op, x) and x.type.is_static):
        return None
    return b.concat(b.split(x, op.axis, dims.fixed(x.shape[op.axis]))[::-1], op.axis)


@RULES.rejects(ops.Broadcast, priority=Priority.UNIT)
def _broadcast(at: NodeContext, op: ops.Broadcast, x: Value) -> str | None:
    is_tiled = at.dialect.npu and x.dtype is not INT16 and not op.symbols()
    return "an NPU has TILE, but no BROADCAST_TO" if is_tiled else None


@RULES.rejects(ops.ArgMax, priority=Priority.UNIT)
def _wide_search(at: NodeContext, op: ops.ArgMax, x: Value) -> str | None:
    while x.made_by(ops.Transpose) or x.made_by(ops.Reshape) or dequantized_from(x):
        x = x.operands[0]
    return "Vela refuses a model with an ARG_MAX of more than 8 bits" if at.dialect.npu and x.dtype.bits > 8 else None


@RULES.lowers(ops.ArgMax, priority=Priority.UNIT)
def _by_scores(b: Lowerer, op: ops.ArgMax, x: Value) -> Value | None:
    """Each maximum scores its distance from the end, so the highest score tells the first."""
    if not _wide_search(b.context, op, x):
        return None
    size, hits = x.shape[op.axis], b.cast(b.equal(x, b.reduce(ops.ReduceMax, x, [op.axis])), INT32)
    scores = b.mul(hits, b.sub(size, b.iota(size, axis=op.axis, rank=x.rank)))
    return b.cast(b.sub(size, b.reduce(ops.ReduceMax, scores, [op.axis], keep=False)), op.dtype)


@RULES.rejects(ops.Pad, priority=Priority.EARLY)
def _mirrored_axis(at: NodeContext, op: ops.Pad, x: Value) -> str | None:
    is_spatial = all(pair == (0, 0) for pair in (*op.pads[:-3], *op.pads[-1:]))
    is_misread = at.dialect.npu and op.mode == "reflect" and not is_spatial
    return "Vela 5.2 mirrors only the height and the width, and leaves other padding unwritten" if is_misread else None


@RULES.rejects(ops.If, ops.While, priority=Priority.UNIT)
def _boolean_ports(at: NodeContext, op: ops.If | ops.While, *operands: Value) -> str | None:
    """Vela 5.2 converts a subgraph's booleans on the NPU, even if that has none. A loop's condition is one."""
    ports = (x for graph in op.graphs for x in (*graph.inputs, *graph.outputs))
    if not (at.dialect.is_u55_or_u65 and any(x.dtype is BOOL for x in ports)):
        return None
    what = "loop" if isinstance(op, ops.While) else "branch that takes or gives booleans"
    return f"Vela compiles no {what} for an Ethos-U55 or U65, not even for the CPU"


@RULES.rejects(ops.Linear, priority=Priority.UNIT)
def _many_inputs(at: NodeContext, op: ops.Linear, x: Value, weight: Value, *bias: Value) -> str | None:
    is_beyond = at.dialect.npu and dims.bounds(x.shape[-1])[0] > _MOST_CHANNELS and dequantized_from(x)
    return f"Vela 5.2 fails on a dense layer of more than {_MOST_CHANNELS:,} inputs" if is_beyond else None


@RULES.lowers(ops.Linear, priority=Priority.UNIT)
def _inputs_as_taps(b: Lowerer, op: ops.Linear, x: Value, weight: Value, *bias: Value) -> Value | None:
    """Each input vector becomes one row of an image, under a kernel that is as wide as that image."""
    if not _many_inputs(b.context, op, x, weight):
        return None
    count = dims.fixed(x.shape[-1])
    widths = range(-(-count // _MOST_CHANNELS), _WIDEST_KERNEL + 1)
    if (taps := next((width for width in widths if count % width == 0), None)) is None:
        return None
    conv = ops.Conv((1, 1), (1, 1), ((0, 0), (0, 0)), Layout.CHANNELS_LAST)
    rows, filters = b.reshape(x, (1, -1, taps, count // taps)), b.reshape(weight, (-1, 1, taps, count // taps))
    return b.reshape(b.apply(conv, rows, filters, *bias), b.node.output.shape)


@RULES.rejects(ops.ReduceSum, priority=Priority.UNIT)
def _several_axes(at: NodeContext, op: ops.ReduceSum, x: Value) -> str | None:
    return "Vela 5.2 gets a sum along several axes wrong" if at.dialect.npu and len(op.axes) > 1 else None


@RULES.lowers(ops.ReduceSum, priority=Priority.UNIT)
def _along_merged_axes(b: Lowerer, op: ops.ReduceSum, x: Value) -> Value | None:
    """One sum after the other would round in between, so the axes are moved together and become one."""
    if not _several_axes(b.context, op, x):
        return None
    first, count = op.axes[0], dims.product(x.shape[axis] for axis in op.axes)
    later = [axis for axis in range(first, x.rank) if axis not in op.axes]
    together = b.transpose(x, (*range(first), *op.axes, *later))
    rows = b.reshape(together, (*x.shape[:first], count, *(x.shape[axis] for axis in later)))
    return b.reshape(b.apply(op.replace(axes=(first,)), rows), b.node.output.shape)


@RULES.rejects(ops.ArgMax, priority=Priority.UNIT)
def _searched_batch(at: NodeContext, op: ops.ArgMax, x: Value) -> str | None:
    is_batch = at.dialect.is_u55_or_u65 and op.axis == x.rank - 1 and dims.product(x.shape[:-3]) != 1
    return "Vela 5.2 fails to search a batch" if is_batch else None


@RULES.lowers(ops.ArgMax, priority=Priority.UNIT)
def _row_by_row(b: Lowerer, op: ops.ArgMax, x: Value) -> Value | None:
    if not _searched_batch(b.context, op, x):
        return None
    return b.reshape(b.apply(op.replace(axis=1), b.flatten(x, -1)), b.node.output.shape)
