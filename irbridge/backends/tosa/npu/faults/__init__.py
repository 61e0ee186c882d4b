"""Works around the legal TOSA graphs that Vela 5.2 compiles wrongly, with no message.

Most faults arise where Vela merges two neighbouring operators, so the cure is a barrier between them: an operator that
changes no value. Start at `barriers.py`. The other modules each handle one kind of fault.
The tests hold the smallest graph for each fault, and show on the executor that Vela still gets it wrong.
"""

from __future__ import annotations

from collections.abc import Collection

from irbridge.backends.tosa.npu.faults import arithmetic, fusion, regions, reshapes, weights
from irbridge.backends.tosa.npu.faults.barriers import Family, Fault, insert_barriers
from irbridge.ir import Graph
from irbridge.ir.validator import BrokenGraphError

__all__ = ["Family", "avoid_faults"]

FAULTS: tuple[Fault, ...] = (*fusion.FAULTS, *regions.FAULTS, *reshapes.FAULTS)
_MOST_ROUNDS = 64
"""A barrier may stop a fusion that kept another fault away, so the search is repeated until it finds nothing."""


def avoid_faults(graph: Graph, families: Collection[Family]) -> None:
    """Changes a legal integer graph so that Vela compiles it correctly for each of these families of NPUs."""
    if Family.U55 in families:
        arithmetic.round_and_saturate(graph)
    for each in list(graph.graphs()):
        if Family.U55 in families:
            reshapes.flatten_high_ranks(each)
        if Family.U85 in families:
            regions.merge_batches_of_averages(each)
            reshapes.merge_batches_of_reversals(each)
        reshapes.copy_shared_outputs(each)
        faults = [fault for fault in FAULTS if fault.family is None or fault.family in families]
        if all(insert_barriers(each, faults) for _ in range(_MOST_ROUNDS)):
            raise BrokenGraphError("a fault of Vela's asks for barriers without end")
        weights.tell_weights_apart(each)
