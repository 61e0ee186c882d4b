"""Finds where to cut a graph so that some of its nodes are left out."""

from __future__ import annotations

from collections.abc import Iterable, Set

from irbridge.analysis.constness import is_constant
from irbridge.analysis.reachability import downstream, producers, readers, upstream
from irbridge.errors import Remedy
from irbridge.ir import DType, Graph, Node
from irbridge.ir.graph import Origin
from irbridge.passes.obstacles import tensors_before


def advised_cut(graph: Graph, origins: Set[Origin], unheld: Set[DType] = frozenset()) -> str | None:
    """Advises a cut before all of these nodes or after all of them, whichever keeps more of the model.

    The cut passes through no tensor of an `unheld` type.
    """
    refused = {node for node in graph.nodes if any(each.origin in origins for each in _with_nested(node))}
    if not refused:
        return None
    later, earlier = (_cut_off(graph, refused, unheld, forwards=forwards) for forwards in (True, False))
    head, tail = (_weight(node for node in graph.nodes if node not in gone) for gone in (later, earlier))
    if head >= tail and head and (names := tensors_before(graph, later)):
        return f"run the rest on the CPU, and cut it with {Remedy('outputs', list(names))}"
    used = [x for node in graph.nodes if node not in earlier for x in node.inputs]
    starts = [x for x in dict.fromkeys(used) if (x.producer in earlier and not is_constant(x)) or x in graph.inputs]
    if not (tail and all(x.name for x in starts)) or any(x.producer in earlier for x in graph.outputs):
        return None
    return f"run what comes before on the CPU, and cut it with {Remedy('inputs', [x.name for x in starts])}"


def _with_nested(node: Node) -> list[Node]:
    return [node, *(inner for graph in node.op.graphs for inner in graph.walk())]


def _cut_off(graph: Graph, refused: Set[Node], unheld: Set[DType], *, forwards: bool) -> set[Node]:
    if forwards:
        gone = {*refused, *readers(graph, downstream(graph, (y for node in refused for y in node.outputs)))}
    else:
        gone = {*refused, *producers(graph, upstream(graph, (x for node in refused for x in node.inputs)))}
    ends = {x for node in gone for x in (*node.inputs, *node.outputs) if x.dtype in unheld and not is_constant(x)}
    touching = set(producers(graph, ends) if forwards else readers(graph, ends))
    return gone if touching <= gone else _cut_off(graph, gone | touching, unheld, forwards=forwards)


def _weight(nodes: Iterable[Node]) -> int:
    """Counts the elements of the results that are computed, as a measure of the work."""
    results = (x for node in nodes if not node.op.moves_data for x in node.outputs if not is_constant(x))
    return sum(x.size if isinstance(x.size, int) else 1 for x in results)
