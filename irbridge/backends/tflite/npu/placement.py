"""Says which TFLite operators Vela places on an Ethos-U, after the report of `vela --supported-ops-report`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from irbridge.backends.tflite.draft import DraftOperator
from irbridge.ir import dims
from irbridge.ir.dtypes import BOOL, INT8, INT32, INT64, UINT16, UINT32
from irbridge.options.npus import Unit

_ALL_UNITS_TAKE = """
    ABS ADD ARG_MAX AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION CONV_2D DEPTHWISE_CONV_2D ELU EXP FULLY_CONNECTED GELU
    HARD_SWISH LEAKY_RELU LOG LOGISTIC MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL NEG PAD PADV2 PRELU QUANTIZE
    REDUCE_MAX REDUCE_MIN RELU RELU6 RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR RSQRT SLICE
    SOFTMAX STRIDED_SLICE SUB SUM TANH TILE TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM
"""
_THE_U85_TAKES = """
    ASSIGN_VARIABLE CAST DIV EQUAL GATHER GREATER GREATER_EQUAL LOGICAL_AND LOGICAL_NOT LOGICAL_OR NOT_EQUAL
    READ_VARIABLE REDUCE_ALL REDUCE_ANY REVERSE_V2 SELECT_V2 VAR_HANDLE
"""
_ON_ALL_UNITS, _ON_THE_U85 = frozenset(_ALL_UNITS_TAKE.split()), frozenset(_THE_U85_TAKES.split())
_WITH_32_BITS = frozenset({"ADD", "SUB", "MUL", "NEG", "SUM", "RESHAPE", "TRANSPOSE", "MIRROR_PAD", "ARG_MAX"})
LARGEST_PADDED_POOL, LARGEST_PADDED_STRIDE = 8, 3
_DEEPEST_ARG_MAX, _LONGEST_MEAN, _MOST_SOFTMAX_ROWS = 127, 4096, 1 << 16


def reason_for_cpu(operator: DraftOperator, npu: Unit) -> str | None:
    """Returns why Vela will leave the operator to the CPU, or None if it will not."""
    code, is_u55, unit = operator.code, npu.is_u55_or_u65, f"an {npu.title}"
    tensors = [wire for wire in (*operator.operands, *operator.outputs) if wire.dtype is not None]
    computed = [wire for wire in tensors if wire.data is None]
    if any(wire.dtype and wire.dtype.is_float for wire in tensors):
        return "an NPU has no floats"
    if code not in _ON_ALL_UNITS and (is_u55 or code not in _ON_THE_U85):
        return f"{unit} lacks it" + " (an Ethos-U85 has it)" * (code in _ON_THE_U85)
    if any(not wire.shape for wire in computed):
        return "Vela places no scalar on the NPU"
    for wire in computed:
        needs_u85 = wire.dtype is BOOL or (wire.dtype in (INT32, INT64) and code not in _WITH_32_BITS)
        if wire.dtype in (UINT16, UINT32) or (is_u55 and needs_u85):
            return f"{unit} does not run it on {wire.dtype}"
    if code == "CAST" and operator.operand().dtype is INT32 and not operator.operand().scaling:
        return "Vela takes it only with scales, which would make the arithmetic in int32 next to it wrong"
    limit = _LIMITS.get(code)
    return f"{unit} {broken}" if limit and (broken := limit(operator, is_u55)) else None


def _shapes(operator: DraftOperator, index: int = 0) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return dims.fixed_shape(operator.operand(index).shape), dims.fixed_shape(operator.outputs[0].shape)


def _numbers(operator: DraftOperator, index: int) -> list[int] | None:
    data = operator.operand(index).data
    return data.array().ravel().tolist() if data else None


def _window(operator: DraftOperator, is_u55: bool) -> str | None:
    options = operator.options
    is_padded, stride = options["padding"] == "SAME", max(options["stride_h"], options["stride_w"])
    kernel = max(options.get("filter_height", 0), options.get("filter_width", 0))
    if operator.code == "AVERAGE_POOL_2D" and is_padded and kernel > LARGEST_PADDED_POOL:
        return f"pads an average of at most {LARGEST_PADDED_POOL} elements a side"
    is_plain = not is_padded and operator.code != "DEPTHWISE_CONV_2D"
    is_plain = is_plain and max(options.get("dilation_h_factor", 1), options.get("dilation_w_factor", 1)) == 1
    if is_u55 and stride > LARGEST_PADDED_STRIDE and not is_plain:
        return f"takes strides up to {LARGEST_PADDED_STRIDE} there"
    return None


def _transposed(operator: DraftOperator, is_u55: bool) -> str | None:
    strides = operator.options["stride_h"], operator.options["stride_w"]
    is_row = strides == (1, 2) and operator.operand(1).shape[1] == operator.operand(2).shape[1] == 1
    return "takes only strides of 1 or 2" if is_u55 and strides not in ((1, 1), (2, 2)) and not is_row else None


def _resize(operator: DraftOperator, is_u55: bool) -> str | None:
    (x, y), is_linear, corners = (
        _shapes(operator),
        operator.code == "RESIZE_BILINEAR",
        operator.options["align_corners"],
    )
    if x[1:3] == (1, 1) or not (is_u55 or is_linear):
        return None
    factors = {(new - corners) / max(old - corners, 1) for old, new in zip(x[1:3], y[1:3]) if (old, new) != (1, 1)}
    if not is_u55:
        return None if all(n >= 1 and math.log2(n).is_integer() for n in factors) else "interpolates by powers of two"
    is_centred = is_linear and operator.options["half_pixel_centers"]
    fits = y[1:3] == (2 * x[1], 2 * x[2]) if is_centred else len(factors) == 1 and factors.pop() in (2, 4, 8)
    return None if fits else "does not resize by this factor"


def _transpose(operator: DraftOperator, is_u55: bool) -> str | None:
    x, perm = _shapes(operator)[0], _numbers(operator, 1) or []
    nhwc = (*range(4 - len(x)), *(axis + 4 - len(x) for axis in perm))
    fits = nhwc == (0, 1, 3, 2) or (nhwc == (0, 2, 1, 3) and math.prod(x[:-3]) == 1)
    is_wide = operator.operand().dtype is INT32
    return "swaps only neighbouring axes of int32" if is_u55 and is_wide and not fits else None


def takes_mean(x: Sequence[int], axes: Sequence[int]) -> bool:
    is_batched = len(x) > 3 and math.prod(x[:-3]) > 1
    is_deep = len(x) - 1 in axes and len(x) > 2 and min(x[-3:]) > 1
    return not (is_batched or is_deep or max(x[axis] for axis in axes) > _LONGEST_MEAN)


def _mean(operator: DraftOperator, is_u55: bool) -> str | None:
    return None if takes_mean(_shapes(operator)[0], _numbers(operator, 1) or []) else "takes no such mean"


def _arg_max(operator: DraftOperator, is_u55: bool) -> str | None:
    x = _shapes(operator)[0]
    fits = _numbers(operator, 1) == [len(x) - 1] and x[-1] <= _DEEPEST_ARG_MAX
    return f"searches only a last axis of up to {_DEEPEST_ARG_MAX}" if is_u55 and not fits else None


def _matrix_product(operator: DraftOperator, is_u55: bool) -> str | None:
    return "multiplies only 8-bit matrices" if is_u55 and operator.operand().dtype is not INT8 else None


def _softmax(operator: DraftOperator, is_u55: bool) -> str | None:
    return "takes fewer rows" if math.prod(_shapes(operator)[0][-3:-1]) > _MOST_SOFTMAX_ROWS else None


def _strided_slice(operator: DraftOperator, is_u55: bool) -> str | None:
    steps = _numbers(operator, 3) or []
    is_spatial = all(step == 1 for step in (*steps[:-3], steps[-1]))
    return None if is_spatial and _numbers(operator, 1) is not None else "steps only along the height and the width"


def _gather(operator: DraftOperator, is_u55: bool) -> str | None:
    return None if operator.options["axis"] == operator.options["batch_dims"] else "gathers only along the first axis"


_LIMITS: dict[str, Callable[[DraftOperator, bool], str | None]] = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "AVERAGE_POOL_2D", "MAX_POOL_2D"), _window),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), _resize),
    "TRANSPOSE_CONV": _transposed,
    "TRANSPOSE": _transpose,
    "MEAN": _mean,
    "ARG_MAX": _arg_max,
    "BATCH_MATMUL": _matrix_product,
    "SOFTMAX": _softmax,
    "STRIDED_SLICE": _strided_slice,
    "GATHER": _gather,
}
