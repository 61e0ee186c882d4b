"""Decides which tensors of model A have a counterpart in model B, so that only those are given an error.

Some tensor of B is always the nearest. But where B fuses or rewrites a node, as it does a product with its bias, that
tensor is another node's result, and the distance to it is no error.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from irbridge import ops
from irbridge.errors import IRBridgeError
from irbridge.ir import Model, Value
from irbridge.options import VerifyOptions
from irbridge.verify.comparison import Tolerance
from irbridge.verify.results import LayerError
from irbridge.verify.sessions import with_warmed_states
from irbridge.verify.tracing import Trace, trace_models
from irbridge.verify.trials import Trials

_JUMP = 8
"""An error that is this many times those before it and those after it belongs to no counterpart."""
_UNRELATED = 0.5
"""Unrelated tensors can be this close, so such an error must be much like those around it."""


def layer_errors(model: Model, trace: Trace, tolerance: Tolerance) -> tuple[LayerError, ...]:
    """Lists each source node whose result has a counterpart, in the order in which they run."""
    nodes = [node for node in model.graph.nodes if node.outputs and node.output in trace.errors]
    matched = _with_counterparts(model, trace, tolerance)
    last: dict[str, float | None] = {}
    for node in nodes:
        # Integer arithmetic holds the quantised values, and never the floats that they stand for.
        forms = [node.output, *node.inputs[: isinstance(node.op, ops.Dequantize)]]
        last[node.origin.name] = next((matched[x] for x in forms if x in matched), None)
    return tuple(LayerError(name, error) for name, error in last.items() if error is not None)


def _with_counterparts(model: Model, trace: Trace, tolerance: Tolerance) -> Mapping[Value, float]:
    """Keeps the mutual matches whose errors follow from those before them, or show in those after them."""
    graph, errors = model.graph, trace.errors
    matched = {x: errors[x] for x in graph.outputs if math.isfinite(errors.get(x, math.inf))}

    def level(value: Value, around: float) -> float:
        error = errors.get(value, math.inf)
        limit = max(around, tolerance.rounding / 2) * (_JUMP if error < _UNRELATED else 2)
        if value in trace.mutual and error <= limit:
            matched[value] = error
        return matched.get(value, around)

    before: dict[Value, float] = {}
    for node in graph.nodes:
        around = max((before.get(x, 0.0) for x in node.inputs), default=0.0)
        before.update((y, level(y, around)) for y in node.outputs)
    after: dict[Value, float] = {}
    for node in reversed(graph.nodes):
        around = max((level(y, after.get(y, 0.0)) for y in node.outputs), default=0.0)
        after.update((x, max(around, after.get(x, 0.0))) for x in node.inputs)
    return matched


def compare_layers(a: Model, b: Model, options: VerifyOptions) -> tuple[LayerError, ...]:
    """Runs both models on the first sample that suits them, and gives each layer's error with no verdict."""
    tolerance = Tolerance.suiting(a, b)
    for trial in Trials(a, b, options).usual():
        try:
            inputs = with_warmed_states(a, trial.inputs[0]), with_warmed_states(b, trial.inputs[1])
            return layer_errors(a, trace_models(a, b, inputs, skips_unrounded=bool(tolerance.lossy)), tolerance)
        except IRBridgeError:
            continue
    return ()
