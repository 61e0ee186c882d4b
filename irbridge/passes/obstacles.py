"""Finds what no lowering can remove: open sizes that a target needs fixed, and inputs of unknown type."""

from __future__ import annotations

from irbridge import ops
from irbridge.analysis.reachability import downstream, producers
from irbridge.errors import Problem, Remedy, quoted
from irbridge.ir import Graph, Model, Node, dims
from irbridge.ir.dtypes import UNKNOWN
from irbridge.ir.liveness import symbols_of
from irbridge.lowering.target import Target


def find_obstacles(model: Model, target: Target, same_format: bool) -> list[Problem]:
    """Lists any obstacles together with the nodes that were not read, so that the user learns of all at once."""
    problems = [] if same_format else unknown_inputs(model)
    problems += unfixed_sizes(model) if target.static_shapes else []
    return problems and problems + opaque_nodes(model.graph)


def unknown_inputs(model: Model) -> list[Problem]:
    return [
        Problem(
            f"input {quoted(port.name)}",
            f"it is no numeric tensor, or its rank is unknown; if so, pass {Remedy('shapes')}",
        )
        for port, value in zip(model.inputs, model.graph.inputs)
        if value.dtype is UNKNOWN
    ]


def opaque_nodes(graph: Graph, *, runnable: bool = True) -> list[Problem]:
    """Lists the nodes that were not read. Without `runnable`, it leaves out those that an executor can run."""
    nodes = (node for node in graph.walk() if runnable or not isinstance(node.op, ops.Compiled))
    return [Problem(str(n.origin), n.op.cause) for n in nodes if isinstance(n.op, ops.Opaque) and n.op.cause]


def unfixed_inputs(model: Model) -> list[Problem]:
    graph, problems = model.graph, []
    for name, value in zip(model.input_names, graph.inputs):
        for symbol in dims.symbols_in(value.shape):
            is_batch = dims.symbol_name(value.shape[0]) == symbol
            remedy = dims.pin([symbol], model.dim_defaults.get(symbol, 1 if is_batch else None))
            cause = f"dimension {quoted(symbol)} has no fixed size; pass {remedy}, or {Remedy('shapes')}"
            problems.append(Problem(f"input {quoted(name)}", cause))
    return problems


def unfixed_sizes(model: Model) -> list[Problem]:
    graph, problems = model.graph, unfixed_inputs(model)
    # Sizes that follow from an unpinned input may well be fixed once that is pinned.
    candidates = [] if problems else [n for n in graph.nodes if not isinstance(n.op, ops.Opaque)]
    if sources := _sources_of_sizes(candidates, set(symbols_of(graph.inputs))):
        cut = Remedy("outputs", list(tensors_before(graph, set(sources))))
        cause = "the output size depends on the data" + (f"; cut before it with {cut}" if cut.value else "")
        problems += [Problem(str(node.origin), cause) for node in sources]
    return problems


def _sources_of_sizes(nodes: list[Node], known: set[str]) -> list[Node]:
    sources = []
    for node in nodes:
        names = set(node.op.defines)
        for graph in node.op.graphs:
            names.update(name for inner in graph.walk() for name in inner.op.defines)
        if names and not names <= known | set(symbols_of(node.inputs)):
            sources.append(node)
            known |= names
    return sources


def tensors_before(graph: Graph, sources: set[Node]) -> list[str]:
    """Returns the named tensors at which the graph can end so that none of these nodes is left."""
    origins = {node.origin for node in sources}
    starts = [node for node in graph.nodes if node.origin in origins or not all(y.type.is_static for y in node.outputs)]
    affected = downstream(graph, (y for node in starts for y in node.outputs))
    wanted = [x for node in producers(graph, affected) for x in node.inputs]
    pending, seen, names = (wanted + graph.outputs)[::-1], set(affected), []
    while pending:
        if (value := pending.pop()) not in seen and value.producer:
            seen.add(value)
            if value.name:
                names.append(value.name)
            else:
                pending += value.operands[::-1]
    return list(dict.fromkeys(names))
