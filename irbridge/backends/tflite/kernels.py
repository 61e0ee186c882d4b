"""Lists the element types and ranks that LiteRT's kernels take, where the values are not quantised.

An operator that is not listed takes every carrier. A test holds the table against LiteRT.
"""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.tflite.rules import Dialect
from irbridge.ir import DType, Node, dtypes

_SIGNED = "int32 int64"
_NUMBERS = f"float32 int8 uint8 int16 {_SIGNED}"
_TABLE = {
    "CEIL FLOOR ROUND EXP LOG SQRT RSQRT SIN COS TANH LOGISTIC GELU ELU LEAKY_RELU HARD_SWISH PRELU POW": "float32",
    "SOFTMAX LOG_SOFTMAX MEAN BATCH_MATMUL FULLY_CONNECTED AVERAGE_POOL_2D": "float32",
    "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV": "float32",
    "ABS SIGN DIV": "float32 int32",
    "FLOOR_DIV BITWISE_XOR RIGHT_SHIFT": "int32",
    "ADD SUB MUL NEG FLOOR_MOD SUM REDUCE_PROD CUMSUM GREATER GREATER_EQUAL": f"float32 {_SIGNED}",
    "EQUAL NOT_EQUAL WHERE": f"bool float32 {_SIGNED}",
    "MAXIMUM MINIMUM REDUCE_MAX REDUCE_MIN PAD MIRROR_PAD TOPK_V2": _NUMBERS,
    "ARG_MAX ARG_MIN": "float32 int8 uint8 int32",
    "MAX_POOL_2D RESIZE_NEAREST_NEIGHBOR": "float32 int8 uint8 int16",
    "TILE DEPTH_TO_SPACE SPACE_TO_DEPTH": f"float32 int8 uint8 {_SIGNED}",
    "DYNAMIC_UPDATE_SLICE": f"bool float32 int8 int16 {_SIGNED}",
}
KERNEL_TYPES = {
    operator: frozenset(map(dtypes.named, names.split()))
    for operators, names in _TABLE.items()
    for operator in operators.split()
}

_IMAGE_RANK, _USUAL_RANK = 4, 5
_ANY_RANK = (ops.Reshape, ops.Identity, ops.Cast, ops.Bitcast, ops.BlockScaled, ops.Unfoldable, ops.DataDependent)


def has_kernel(operator: str, carrier: DType) -> bool:
    return carrier in KERNEL_TYPES.get(operator, (carrier,))


def rank_limit(node: Node, dialect: Dialect) -> int | None:
    """Returns the highest rank that every release of LiteRT and TFLite Micro takes for the node, if there is one."""
    op = node.op
    if isinstance(op, _ANY_RANK) or not (node.inputs and (op.is_elementwise or op.moves_data or _is_product(node))):
        return None
    if dialect.integer_ports and isinstance(op, ops.Slice):  # TFLite Micro's STRIDED_SLICE stops at 4.
        return _IMAGE_RANK if max(op.steps, default=1) > 1 else _USUAL_RANK
    if dialect.npu and isinstance(op, ops.MatMul):  # Vela 5.2 leaves results of a third batch axis unwritten.
        return _IMAGE_RANK
    if not op.is_elementwise:
        return _USUAL_RANK
    # Above rank 4, Vela 5.2 does not see that an Ethos-U55 must broadcast a first operand of one element.
    return _USUAL_RANK if isinstance(op, ops.Add | ops.Sub | ops.Mul) and not dialect.is_u55_or_u65 else _IMAGE_RANK


def _is_product(node: Node) -> bool:
    return isinstance(node.op, ops.MatMul | ops.Linear | ops.Reduce | ops.AlongAxis)
