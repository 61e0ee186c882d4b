"""Warns of a concatenation whose one scale wipes out a part, as a detector's boxes do its scores.

The signal-to-noise ratio of the whole does not show it, since the large part dominates that too.
"""

from __future__ import annotations

from irbridge import ops
from irbridge.analysis.movement import trace_uses
from irbridge.errors import Remedy, counted, quoted
from irbridge.ir import Model, Value
from irbridge.passes.quantization.calibration.placement import Placement
from irbridge.passes.quantization.calibration.sharing import Observed, SharedQuantParams

_FEWEST_STEPS = 8


def warn_of_lost_parts(model: Model, placement: Placement, observed: Observed, shared: SharedQuantParams) -> None:
    for node in placement.nodes:
        if not (isinstance(node.op, ops.Concat) and node.output in placement.rounded):
            continue
        parts = [x for x in dict.fromkeys(node.inputs) if x in observed.histograms]
        spans = {x: high - low for x in parts for low, high in [observed.histograms[x].limits] if high > low}
        smallest = min(spans, key=spans.__getitem__, default=None)
        if smallest is None or (steps := round(spans[smallest] / shared[node.output].scale)) >= _FEWEST_STEPS:
            continue
        if _keeps_parts_apart(node.output, placement):
            part = quoted(smallest.name) if smallest.name else "a part"
            ways = [f"end before it with {Remedy('outputs', [x.name for x in parts])}"] * all(x.name for x in parts)
            ways.append(f"where floats are allowed pass {Remedy('keep_float', [node.origin.name])}")
            loss = f"joins {part} with far larger values, and their one scale leaves it {counted(steps, 'step')}"
            model.note("warning", str(node.origin), f"{loss}; {', or '.join(ways)}")


def _keeps_parts_apart(joined: Value, placement: Placement) -> bool:
    """A layer that reads the whole weighs each part, so the loss at the outputs tells what a small one was worth."""
    uses = [node for node, _ in trace_uses(joined, placement.users, lambda node: node.op.moves_data)]
    moved = {joined, *(y for node in uses if node.op.moves_data for y in node.outputs)}
    return any(isinstance(n.op, ops.Slice | ops.Indexing) for n in uses) or bool(moved & set(placement.graph.outputs))
