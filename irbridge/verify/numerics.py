"""Finds the cases in which a runtime's own arithmetic would decide the verdict, and not the models."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.build.replay import Replay
from irbridge.driver.running import evaluate_model
from irbridge.ir import Array, Model, Node, Op, Origin, Value
from irbridge.ir.dtypes import FLOAT16

Condition = Callable[[Node, Sequence[Array], Sequence[Array]], bool]
"""It is given a node, its operands and its results."""

_ILL_CONDITIONED = 100
"""A mean of this many standard deviations costs a runtime two of its seven digits."""
_FIXED_DRAW = {"normal": 0.5, "uniform": 0.6915}
"""The same quantile of the two standard distributions."""


def first_node(model: Model, inputs: Sequence[Array], condition: Condition) -> tuple[Origin | None, list[Array]]:
    """Runs the model on the evaluator, and returns the first node that meets the condition, and the outputs."""
    found: list[Origin] = []

    def observe(node: Node, operands: Sequence[Array], results: Sequence[Array]) -> None:
        if not found and condition(node, operands, results):
            found.append(node.origin)

    outputs = evaluate_model(model, inputs, observe)
    return next(iter(found), None), outputs


def computes_in_half(model: Model) -> bool:
    return any(y.dtype is FLOAT16 for node in model.graph.walk() if not node.op.moves_data for y in node.outputs)


def overflows(node: Node, operands: Sequence[Array], results: Sequence[Array]) -> bool:
    """Says whether the node turns finite operands into float16 that is not finite.

    A branch or loop may hide such a node.
    """
    halves = [y for y in results if y.dtype == np.float16 or (node.op.graphs and y.dtype.kind == "f")]
    if all(np.isfinite(y).all() for y in halves):
        return False
    return all(np.isfinite(x).all() for x in operands if x.dtype.kind == "f")


def normalizes(model: Model) -> bool:
    return any(isinstance(node.op, ops.InstanceNorm | ops.LayerNorm) for node in model.graph.nodes)


def cancels(node: Node, operands: Sequence[Array], results: Sequence[Array]) -> bool:
    """Says whether the node normalises values whose mean is far larger than their deviation.

    Runtimes compute `x * factor - mean * factor`, or the variance from the mean square, and both lose digits there.
    """
    if not isinstance(op := node.op, ops.InstanceNorm | ops.LayerNorm) or not operands[0].size:
        return False
    x = operands[0].astype(np.float64)
    axes = tuple(range(op.axis if isinstance(op, ops.LayerNorm) else 2, x.ndim))
    return bool((np.abs(x.mean(axes)) > _ILL_CONDITIONED * np.sqrt(x.var(axes) + op.epsilon)).any())


def random_nodes(model: Model) -> list[Origin]:
    return [node.origin for node in model.graph.walk() if isinstance(node.op, ops.Random)]


def with_fixed_draws(model: Model) -> Model:
    """Returns a copy in which every random number is the same quantile of its distribution."""
    return model.with_graph(_FixedDraws().rebuild(model.graph, [x.type for x in model.graph.inputs]))


class _FixedDraws(Replay):
    def emit(self, b: Builder, node: Node, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        if not isinstance(op, ops.Random):
            return b.emit(op, *operands)
        first, second = op.parameters
        width = second if op.distribution == "normal" else second - first
        return (b.full(op.shape, first + width * _FIXED_DRAW[op.distribution], op.dtype),)
