"""Saves one source node as a small model, with the inputs that it had and the results that it gave."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from irbridge.analysis.reachability import downstream
from irbridge.build.replay import Replay
from irbridge.driver.formats import FORMATS
from irbridge.driver.running import evaluate_model, write_arrays
from irbridge.driver.writing import Output, write_model
from irbridge.formats.destination import Destination
from irbridge.ir import Array, Graph, Model, Node, Origin, Port, Value
from irbridge.ir.liveness import remove_dead_nodes
from irbridge.ir.names import UniqueNames
from irbridge.options import WriteOptions


def _excerpt(model: Model, origin: Origin) -> Graph:
    """Returns a graph of the origin's nodes, and those that make their constants."""
    live = downstream(model.graph, model.graph.inputs)
    own = [node for node in model.graph.nodes if live.isdisjoint(node.inputs) or node.origin == origin]
    made = {value for node in own for value in node.outputs}
    used_outside = {*model.graph.outputs, *(x for n in model.graph.nodes if n.origin != origin for x in n.inputs)}
    graph = Graph([], own, [x for node in own if node.origin == origin for x in node.outputs if x in used_outside])
    remove_dead_nodes(graph)
    graph.inputs = list(dict.fromkeys(x for node in graph.nodes for x in node.inputs if x in live and x not in made))
    return graph


def save_excerpt(model: Model, inputs: Sequence[Array], origin: Origin, folder: Path) -> None:
    """Writes `node` in the model's own format, and `node.npz` with in/NAME and out/NAME."""
    graph = _excerpt(model, origin)
    arrays: dict[Value, Array] = dict(zip(model.graph.inputs, inputs))
    wanted = {*graph.inputs, *graph.outputs}

    def observe(node: Node, operands: Sequence[Array], results: Sequence[Array]) -> None:
        arrays.update((value, array) for value, array in zip(node.outputs, results) if value in wanted)

    evaluate_model(model, inputs, observe)
    names = UniqueNames()
    ports = [[Port(names.claim(x.name or "value")) for x in side] for side in (graph.inputs, graph.outputs)]
    small = Model(
        Replay().rebuild(graph, [x.type.with_shape(arrays[x].shape) for x in graph.inputs]), ports[0], ports[1]
    )
    small.label, small.files = model.label, model.files
    format = FORMATS[model.format or "onnx"]
    write_model(small, Output(folder / f"node{format.suffix}", format), WriteOptions())
    sides = ("in", ports[0], graph.inputs), ("out", ports[1], graph.outputs)
    data = {f"{side}/{port.name}": np.asarray(arrays[x]) for side, each, xs in sides for port, x in zip(each, xs)}
    write_arrays(Destination(folder / "node.npz"), data)
