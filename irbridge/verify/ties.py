"""Tells near ties from faults. Ranking, thresholds and rounding turn the least difference into another result."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from irbridge import ops
from irbridge.analysis.reachability import downstream
from irbridge.driver.running import evaluate_model
from irbridge.ir import Array, Graph, Model, Node, Op, Origin, Value
from irbridge.ir.evaluator import evaluate_op
from irbridge.verify import layerwise
from irbridge.verify.anchors import Anchor, Decision, recorded, run_anchored
from irbridge.verify.comparison import Tolerance, compare

Agreement = Callable[[list[Array], list[Array]], list[bool]]
"""Tells for each output of A whether that of B agrees."""

_SHAKES = tuple(product(range(3), (1, -1)))
"""Each seed is tried in both directions, since one alone leaves a tied pair in its order half of the time."""


def _decides(op: Op) -> bool:
    return op.is_discontinuous or (isinstance(op, ops.Cast) and not op.to.is_float)


def _deciding_operands(graph: Graph) -> dict[Value, Origin]:
    live = downstream(graph, graph.inputs)
    return {
        x: node.origin
        for node in graph.nodes
        if _decides(node.op)
        for x in node.inputs
        if x in live and x.dtype.is_float
    }


def near_ties(
    a: Model, b: Model, inputs: tuple[list[Array], list[Array]], tolerance: Tolerance, agree: Agreement
) -> tuple[list[bool], list[Origin]]:
    """Returns whether near ties explain a difference in each output of A, and the nodes at which they may lie.

    They do if B gives A's result once its deciding operands, which agree with A's, are A's very own; and if rounding
    is seen to change that output. Without the second, a fault that only the real runtime shows would be excused.
    """
    if not (deciding := _deciding_operands(a.graph)):
        return [False] * len(a.graph.outputs), []
    quantized = set(layerwise.quantized_tensors(a.graph) if tolerance.quantised else ())
    arrays, expected = recorded(a, inputs[0], lambda x: x in deciding or x in quantized)
    floats = Tolerance.of_floats(a, b)
    anchors = {
        x: layerwise.quantized_anchor(y, floats) if x in quantized else Anchor(y, tolerance) for x, y in arrays.items()
    }
    anchored = agree(expected, run_anchored(b, inputs[1], [*anchors.values(), *_decisions(a.graph, arrays, floats)]))
    if not any(anchored):
        return anchored, []
    stable = agree(expected, evaluate_model(b, inputs[1]))
    for seed, direction in _SHAKES:
        if any(x and y for x, y in zip(anchored, stable)):
            shaken = _shaken(a, inputs[0], set(deciding), direction * tolerance.rounding, seed)
            stable = [was and compare("", x, y, tolerance).ok for was, x, y in zip(stable, shaken, expected)]
    origins = dict.fromkeys(origin for x, origin in deciding.items() if x in anchors and anchors[x].is_matched)
    return [agrees and not is_stable for agrees, is_stable in zip(anchored, stable)], list(origins)


def _decisions(graph: Graph, arrays: Mapping[Value, Array], floats: Tolerance) -> Iterator[Decision]:
    """B may round a threshold, or spell a rounding out in a narrow type, so the same operand does not suffice there."""
    for node in graph.nodes:
        known = all(x in arrays or x.const is not None for x in node.inputs) and any(x in arrays for x in node.inputs)
        if not (known and node.op.is_elementwise and _decides(node.op)):
            continue
        operands = [arrays[x] if x in arrays else x.array() for x in node.inputs]
        at = next(place for place, x in enumerate(node.inputs) if x in arrays)
        exact, lower, upper = (
            evaluate_op(node.op, [*operands[:at], operands[at] * factor, *operands[at + 1 :]], [node.output.type])[0]
            for factor in (1, 1 - floats.rounding, 1 + floats.rounding)
        )
        if (close := (lower != exact) | (upper != exact)).any():
            yield Decision(exact, close, floats)


def _shaken(model: Model, inputs: Sequence[Array], operands: set[Value], rounding: float, seed: int) -> list[Array]:
    rng = np.random.default_rng(seed)

    def shake(values: Sequence[Value], arrays: Sequence[Array]) -> list[Array]:
        return [
            (array * (1 + rounding * rng.uniform(-1, 1, array.shape))).astype(array.dtype) if x in operands else array
            for x, array in zip(values, arrays)
        ]

    def observe(node: Node, given: Sequence[Array], results: Sequence[Array]) -> list[Array]:
        return shake(node.outputs, results)

    return evaluate_model(model, shake(model.graph.inputs, inputs), observe)
