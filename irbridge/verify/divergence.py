"""Names the node at which two models part.

A tensor of A may lack a match in B merely because B fuses it away. So only unmatched tensors count from which
a path of unmatched tensors leads to an output that differs.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from irbridge import ops
from irbridge.analysis.reachability import producers, upstream
from irbridge.driver.reading import errors_about
from irbridge.ir import Array, Model, Node, Value
from irbridge.options import VerifyOptions
from irbridge.verify.comparison import Tolerance
from irbridge.verify.counterparts import layer_errors
from irbridge.verify.results import Divergence, LayerError, Verification
from irbridge.verify.tracing import Trace

Errors = Mapping[Value, float]
_JUMP = 8
_LONGEST_FUSION = 12


def located(
    result: Verification,
    models: tuple[Model, Model],
    inputs: Sequence[Array],
    trace: Trace,
    failing: Sequence[Value],
    tolerance: Tolerance,
    options: VerifyOptions,
    fault: tuple[Node, Divergence] | None = None,
) -> Verification:
    """Adds the layers' errors and the first divergence. `inputs` are A's, and `fault` is one that is known already."""
    (a, b), errors = models, trace.errors
    nodes = suspects(a, errors, failing, tolerance)
    result = replace(result, layers=layer_errors(a, trace, tolerance))
    if not (nodes or fault):
        unexplained = ["on irbridge's evaluator, every result of the first model has its match in the second"]
        return replace(result, warnings=(*result.warnings, *unexplained * bool(failing)))
    node, found = fault or earliest_beyond(
        first_divergence(nodes, errors, b, tolerance), nodes, result.layers, result.tolerance
    )
    found, layers = reconciled(a, found, result.layers, result.tolerance)
    if (folder := options.save_divergence) is not None:
        from irbridge.verify.excerpt import save_excerpt

        with errors_about(a.label, "save the node"):
            save_excerpt(a, inputs, node.origin, Path(folder))
        found = replace(found, saved=os.fspath(folder))
    return replace(result, first_divergence=found, layers=layers)


def suspects(model: Model, errors: Errors, failing: Iterable[Value], tolerance: Tolerance) -> list[Node]:
    """Returns the nodes whose unmatched results lead to a failing output, in the order in which they run."""
    reached = {value for value in failing if errors.get(value, 0) > 0}
    threshold = min([tolerance.noise or 1e-4, *(errors[value] / 2 for value in reached)])
    return producers(
        model.graph,
        upstream(model.graph, reached, lambda node: (x for x in node.inputs if errors.get(x, 0) > threshold)),
    )


def _plain(name: str) -> str:
    """Returns the part of a name that every format keeps."""
    return re.sub(r"[^0-9A-Za-z]+", "_", name).strip("_")


def first_divergence(nodes: list[Node], errors: Errors, other: Model, tolerance: Tolerance) -> tuple[Node, Divergence]:
    """Picks the first suspect that has a namesake in the other model, or else the first that computes something."""
    names = {_plain(node.origin.name) for node in other.graph.nodes}
    names.update(_plain(value.name) for node in other.graph.nodes for value in node.outputs)
    names.discard("")
    namesakes = [n for n in nodes if _plain(n.origin.name) in names or _plain(n.output.name) in names]
    candidates = namesakes if 2 * len(namesakes) >= len({node.origin for node in nodes}) else []
    computing = [node for node in nodes if not node.op.moves_data and not isinstance(node.op, ops.Dequantize)]
    unfused = [node for node in candidates if node in computing or errors[node.output] != float("inf")]
    node = (unfused or computing or nodes)[0]
    # A fused op may bear the name of its last result, but starts earlier.
    while earlier := [x.producer for x in node.inputs if x.producer in computing and x.producer not in candidates]:
        if _plain(node.origin.name) in names and node.origin.name != node.output.name:
            break
        node = earlier[0]
    position, among = nodes.index(node), set(nodes)
    error = min(errors[value] for later in _fused_with(node, nodes[position:]) for value in later.outputs)
    matched = [
        x for earlier in nodes[: position + 1] for x in earlier.inputs if x in errors and x.producer not in among
    ]
    before = max((errors[value] for value in matched), default=0.0)
    amplifies = node.op.is_discontinuous and before > tolerance.rounding
    kind = "step" if error > max(_JUMP * before, tolerance.rounding) and not amplifies else "drift"
    return node, Divergence(
        node=node.origin.name, operator=node.origin.operator, kind=kind, error=error, input_error=before
    )


def _fused_with(first: Node, following: list[Node]) -> list[Node]:
    """Returns the node and its next few descendants, one of which is what the other model computes."""
    nodes, values = [first], set(first.outputs)
    for node in following[1:]:
        if len(nodes) < _LONGEST_FUSION and not values.isdisjoint(node.inputs):
            nodes.append(node)
            values.update(node.outputs)
    return nodes


def earliest_beyond(
    named: tuple[Node, Divergence], nodes: Sequence[Node], layers: Sequence[LayerError], limit: float
) -> tuple[Node, Divergence]:
    """Names the first suspect whose own error is beyond the limit, unless an earlier node is a wrong step."""
    places = {node.origin.name: place for place, node in enumerate(nodes)}
    before = 0.0
    for name, error in layers:
        if named[1].kind == "step" and places.get(name, -1) >= places[named[1].node]:
            break
        if name in places and error > limit:
            node = nodes[places[name]]
            is_step = places[name] < places[named[1].node] and error > _JUMP * before and not node.op.is_discontinuous
            kind = "step" if is_step else "drift"
            return node, Divergence(
                node=name, operator=node.origin.operator, kind=kind, error=error, input_error=before
            )
        before = max(before, error)
    return named


def reconciled(
    model: Model, found: Divergence, layers: Sequence[LayerError], limit: float
) -> tuple[Divergence, tuple[LayerError, ...]]:
    """Gives the divergent node one figure in both, and counts the layers before it that are beyond the limit too."""
    errors = dict(layers) | {found.node: found.error}
    names = list(dict.fromkeys(node.origin.name for node in model.graph.nodes))
    earlier = sum(errors.get(name, 0) > limit for name in names[: names.index(found.node)])
    listed = tuple(LayerError(name, errors[name]) for name in names if math.isfinite(errors.get(name, math.inf)))
    return replace(found, earlier=earlier), listed
