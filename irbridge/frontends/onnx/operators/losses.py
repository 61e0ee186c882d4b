"""Reads the classification losses."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.onnx.registry import reads
from irbridge.frontends.rules import choice
from irbridge.ir import Value
from irbridge.ir.dtypes import BOOL
from irbridge.ir.types import replaced, require, shapes_fit
from irbridge.lowering.decompositions.precision import widen


@reads("NegativeLogLikelihoodLoss", since=12)
def negative_log_likelihood(
    b: Builder,
    x: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Value:
    require(x.rank > 1 and shapes_fit(labels.shape, replaced(x.shape, 1)), "the labels do not suit the input")
    ignored = b.scalar(False, BOOL, labels.rank) if ignore_index is None else b.equal(labels, ignore_index)
    labels = b.select(ignored, 0, labels)
    picked = widen(b, b.squeeze(b.apply(ops.GatherElements(1, True), x, b.unsqueeze(labels, 1)), 1))
    shares = widen(b, b.gather(weights, labels, 0, wraps=True)) if weights else b.full(labels.shape, 1, picked.dtype)
    losses = b.select(ignored, 0, b.neg(b.mul(picked, shares)))
    if choice("reduction", reduction, {"none": False, "sum": True, "mean": True}):
        losses = b.sum(b.reshape(losses, (labels.size,)), [0], keep=False)
    if reduction == "mean":
        losses = b.div(losses, b.sum(b.reshape(b.select(ignored, 0, shares), (labels.size,)), [0], keep=False))
    return b.cast(losses, x.dtype)


@reads("SoftmaxCrossEntropyLoss", since=12)
def softmax_cross_entropy(
    b: Builder,
    x: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Value, Value]:
    logs = b.apply(ops.LogSoftmax(1), x)
    return negative_log_likelihood(b, logs, labels, weights, ignore_index=ignore_index, reduction=reduction), logs
