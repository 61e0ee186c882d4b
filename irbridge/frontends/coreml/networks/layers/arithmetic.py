"""Reads arithmetic, comparisons and logic among blobs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.formats.coreml.schema import Message
from irbridge.frontends.coreml.networks.blobs import (
    as_sizes,
    flags,
    for_arithmetic,
    of_one_type,
)
from irbridge.frontends.coreml.networks.registry import Parameters, reads
from irbridge.frontends.coreml.networks.weights import weight
from irbridge.ir import Value
from irbridge.ir.dtypes import FLOAT32, INT32
from irbridge.ir.types import require

_ON_SIZES_TOO: dict[str, Callable[..., Value]] = {
    "add": Builder.add,
    "multiply": Builder.mul,
    "max": Builder.maximum,
    "min": Builder.minimum,
    "addBroadcastable": Builder.add,
    "subtractBroadcastable": Builder.sub,
    "multiplyBroadcastable": Builder.mul,
    "maxBroadcastable": Builder.maximum,
    "minBroadcastable": Builder.minimum,
    "modBroadcastable": Builder.mod,
    "floorDivBroadcastable": Builder.floordiv,
}
_COMPARISONS: dict[str, Callable[..., Value]] = {
    "equal": Builder.equal,
    "notEqual": Builder.not_equal,
    "lessThan": Builder.less,
    "lessEqual": Builder.less_equal,
    "greaterThan": Builder.greater,
    "greaterEqual": Builder.greater_equal,
}
_LOGIC = {"logicalAnd": ops.And(), "logicalOr": ops.Or(), "logicalXor": ops.Xor()}


@reads(*_ON_SIZES_TOO, any_type=True)
def arithmetic(b: Builder, x: Value, *others: Value, p: Parameters) -> Value:
    if not others and p.kind in ("add", "multiply"):
        others = (b.scalar(p.alpha, FLOAT32),)
    require(len(others) == 1 or not p.kind.endswith("Broadcastable"), "it takes two inputs")
    return reduce(partial(_ON_SIZES_TOO[p.kind], b), for_arithmetic(b, [x, *others]))


@reads("divideBroadcastable")
def divide(b: Builder, x: Value, y: Value) -> Value:
    return b.div(x, y)


@reads("powBroadcastable")
def power(b: Builder, x: Value, y: Value) -> Value:
    return b.pow(x, y)


@reads("average")
def average(b: Builder, x: Value, *others: Value) -> Value:
    return b.div(reduce(b.add, others, x), 1 + len(others))


@reads(*_COMPARISONS, any_type=True)
def comparison(b: Builder, x: Value, y: Value | None = None, *, p: Parameters) -> Value:
    if y is None and p.kind == "greaterThan" and p.alpha == 0 and x.dtype.is_float:
        # coremltools truncates by this test. For a quotient of sizes, the ceiling shows that it always holds.
        ceiling = as_sizes(b, b.ceil(x))
        x = ceiling if ceiling.dtype is INT32 else x
    return _COMPARISONS[p.kind](b, *for_arithmetic(b, [x, y or b.scalar(p.alpha, FLOAT32)]))


@reads(*_LOGIC, any_type=True)
def logic(b: Builder, x: Value, y: Value, *, p: Parameters) -> Value:
    return b.apply(_LOGIC[p.kind], flags(b, x), flags(b, y))


@reads("logicalNot", any_type=True)
def logical_not(b: Builder, x: Value) -> Value:
    return b.logical_not(flags(b, x))


@reads("whereBroadcastable", any_type=True)
def where(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    return b.select(flags(b, condition), *of_one_type(b, [x, y]))


def _spread(b: Builder, message: Message, shape: Sequence[int]) -> Value:
    require(len(shape) in (1, 3), "a scale or bias has the shape [1], [C], [1, H, W] or [C, H, W]")
    return b.reshape(weight(b, message, (math.prod(shape),)), (*shape, 1, 1)[:3])


@reads("bias")
def bias(b: Builder, x: Value, *, p: Parameters) -> Value:
    return b.add(x, _spread(b, p.bias, p.shape))


@reads("scale")
def scale(b: Builder, x: Value, *, p: Parameters) -> Value:
    y = b.mul(x, _spread(b, p.scale, p.shapeScale))
    return b.add(y, _spread(b, p.bias, p.shapeBias)) if p.hasBias else y
