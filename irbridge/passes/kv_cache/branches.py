"""Takes one of the two decoders out of a merged export, whose input flag chooses between them."""

from __future__ import annotations

from irbridge.analysis.caches import branch_switch
from irbridge.build.replay import Replay, builder_after
from irbridge.ir import Graph
from irbridge.ir.dtypes import BOOL
from irbridge.ir.liveness import remove_dead_nodes


def chosen_branch(graph: Graph, *, with_past: bool = True) -> Graph:
    """Returns a graph with the same inputs, or the graph itself if it is no merged export."""
    if (switch := branch_switch(graph)) is None:
        return graph
    b = builder_after(graph)
    arguments = [b.input(x.type, x.name) for x in graph.inputs]
    arguments[switch] = b.full(arguments[switch].shape, with_past, BOOL)
    branch = b.finish(Replay().run(b, graph, arguments))
    remove_dead_nodes(branch)
    return branch
