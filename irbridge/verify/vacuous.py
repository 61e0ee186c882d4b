"""Outputs that are empty or have no finite value compare nothing, so the tensors before them are compared."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irbridge.analysis.reachability import downstream, upstream
from irbridge.driver.running import evaluate_model
from irbridge.ir import Array, Model, Node, Value
from irbridge.verify.anchors import Anchor, recorded, run_anchored
from irbridge.verify.comparison import Tolerance


def is_vacuous(array: Array) -> bool:
    return not array.size or (array.dtype.kind not in "biu" and not np.isfinite(array.astype(np.float64)).any())


def tensors_before(
    a: Model, b: Model, inputs: tuple[list[Array], list[Array]], output: Value, tolerance: Tolerance
) -> dict[Value, Anchor]:
    """Returns the last computed floats that hold values on the way to this output of A, and how B matches them."""
    blank: set[Value] = set()
    live = downstream(a.graph, a.graph.inputs)

    def observe(node: Node, operands: Sequence[Array], results: Sequence[Array]) -> None:
        blank.update(y for y, array in zip(node.outputs, results) if is_vacuous(array) or not y.dtype.is_float)

    evaluate_model(a, inputs[0], observe)
    reached = upstream(a.graph, [output], lambda node: () if blank.isdisjoint(node.outputs) else node.inputs)
    last = {x for x in reached - blank if x.producer and x in live}
    anchors = {x: Anchor(array, tolerance) for x, array in recorded(a, inputs[0], last.__contains__)[0].items()}
    run_anchored(b, inputs[1], anchors.values())
    return anchors
