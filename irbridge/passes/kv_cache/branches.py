"""Takes one of the two decoders out of a merged export, whose input flag chooses between them."""

from __future__ import annotations

from irbridge.analysis.caches import branch_switch
from irbridge.build.replay import Replay, builder_after
from irbridge.ir import Graph, Model
from irbridge.ir.dtypes import BOOL
from irbridge.ir.liveness import remove_dead_nodes, symbols_in_graph, symbols_of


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


def branch_model(model: Model, *, with_past: bool) -> Model:
    """Returns one branch of a merged export as a model of its own, without the inputs that only the other uses."""
    graph = chosen_branch(model.graph, with_past=with_past)
    used = {*graph.outputs, *(x for node in graph.nodes for x in node.inputs)}
    missing = set(symbols_in_graph(Graph([], graph.nodes, []))) - set(symbols_of(x for x in graph.inputs if x in used))
    kept = [index for index, x in enumerate(graph.inputs) if x in used or not missing.isdisjoint(symbols_of([x]))]
    branch = model.with_graph(Graph([graph.inputs[index] for index in kept], graph.nodes, graph.outputs))
    branch.inputs = [model.inputs[index] for index in kept]
    return branch
