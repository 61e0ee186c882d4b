"""Puts the recurrent operators of a TFLite source back in place of the steps that they were read as.

No other format has their options or their integer arithmetic, so the IR has no op for them. Copied, they give the
source's very results, and stay one operator, which TFLite Micro knows.
"""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.tflite.rules import Dialect
from irbridge.formats.tflite.passthrough import RecurrentLayer, SourceFacts
from irbridge.ir import Graph, Model, Node, Value
from irbridge.ir.liveness import remove_dead_nodes

_PLAIN_LSTM_OPERANDS = [*range(9), *range(12, 16), 18, 19]
"""An LSTM has these if it has all four gates, and no peepholes, projection or layer normalisation."""


def restore_recurrent_layers(model: Model, dialect: Dialect) -> None:
    source: SourceFacts | None = model.native.get("tflite")
    layers = [x for x in (source.recurrent_layers if source else ()) if _suits(x, dialect)]
    restored = {layer.origin.name for layer in layers if _restore(model, layer)}
    if restored:
        remove_dead_nodes(model.graph)
        model.withdraw_notes("dynamic_range", restored)


def bytes_within_layers(graph: Graph) -> int:
    """Returns the size of the restored layers' weights, which are no constants of the graph."""
    contents = (node.op.payload.content for node in graph.nodes if isinstance(node.op, ops.Opaque) and node.op.payload)
    layers = (content for content in contents if isinstance(content, RecurrentLayer))
    return sum(record.data.nbytes for layer in layers for record in layer.inputs if record and record.data)


def _suits(layer: RecurrentLayer, dialect: Dialect) -> bool:
    """TFLite Micro has the plain LSTM and SVDF, without dynamic-range weights."""
    if dialect.npu:  # Vela has only the LSTM, and saturates its two products apart where LiteRT saturates their sum.
        return False
    if not dialect.integer_ports:
        return True
    given = {at: record.type for at, record in enumerate(layer.inputs) if record}
    is_lstm = layer.operator.code == "UNIDIRECTIONAL_SEQUENCE_LSTM" and list(given) == _PLAIN_LSTM_OPERANDS
    return (is_lstm or layer.operator.code == "SVDF") and (given[0] == "FLOAT32") == (given[1] == "FLOAT32")


def _restore(model: Model, layer: RecurrentLayer) -> bool:
    """Adds the layer's node, unless the graph was cut or changed there, or another function shares its state."""
    graph, first = model.graph, len(model.inputs)
    named = {x.name: x for x in (*model.input_values, *(y for node in graph.nodes for y in node.outputs))}
    places = {state.name: at for at, state in enumerate(model.states) if not state.is_shared}
    if not (named.keys() >= {*layer.operands, *layer.results} and places.keys() >= {*layer.states}):
        return False
    results = [named[name] for name in layer.results]
    ends = [y.producer for y in results if y.producer and y.made_by(ops.Identity) and y.producer.origin == layer.origin]
    if len(ends) < len(results):
        return False
    states = [graph.inputs[first + places[name]] for name in layer.states]
    types = tuple(value.type for value in (*results, *states))
    op = ops.Opaque("tflite", layer.operator.code, "", types, ops.Payload(layer))
    node = Node(op, (*(named[name] for name in layer.operands), *states), types, layer.origin)
    graph.nodes.insert(min(map(graph.nodes.index, ends)), node)
    for end, result in zip(ends, node.outputs):
        end.inputs = (result,)
    new_states: tuple[Value, ...] = node.outputs[len(results) :]
    for name, value in zip(layer.states, new_states):
        graph.outputs[len(model.outputs) + places[name]] = value
    return True
