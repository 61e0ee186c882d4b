"""Writes branches and loops, which call subgraphs, and the operators that are copied from a TFLite source."""

from __future__ import annotations

from collections.abc import Sequence

from irbridge import ops
from irbridge.backends.tflite.draft import Scaling, Wire
from irbridge.backends.tflite.element_types import CARRIERS
from irbridge.backends.tflite.graph_writer import GraphWriter
from irbridge.backends.tflite.rules import RULES, NodeContext
from irbridge.formats.tflite.passthrough import ForeignOperator, RecurrentLayer
from irbridge.formats.tflite.records import DTYPES, TensorRecord
from irbridge.ir import Dim, Graph, Value
from irbridge.ir.dtypes import INT32
from irbridge.lowering.by_op import Priority


def _subgraph(w: GraphWriter, role: str, graph: Graph) -> GraphWriter:
    """Gives each result a tensor of its own, unless it is the input in the same place, which a loop passes on."""
    inner = GraphWriter(w.dialect, f"{w.origin.name or w.draft.name}/{role}", graph, is_nested=True)
    draft = inner.draft
    draft.inputs = [inner.declare(value) for value in graph.inputs]
    inner.write_nodes()
    for index, value in enumerate(graph.outputs):
        wire = inner.handed_out(value)
        is_passed_on = role == "body" and draft.inputs[index] is wire
        is_own = wire.producer is not None and wire not in draft.outputs
        draft.outputs.append(wire if is_passed_on or is_own else inner.copy(wire))
    return inner


def _capture_sizes(writers: Sequence[GraphWriter]) -> list[Dim]:
    """Gives all the subgraphs a trailing input for each outer size that any of them needs."""
    symbols = list(dict.fromkeys(symbol for inner in writers for symbol in inner.sizes.captured))
    for inner in writers:
        inner.draft.inputs += map(inner.sizes.capture, symbols)
    return symbols


def _results(w: GraphWriter, inner: Sequence[Wire]) -> list[Wire]:
    pairs = zip(w.node.outputs, inner)
    return [Wire(dtype=CARRIERS[y.dtype], shape=y.shape, scaling=wire.scaling) for y, wire in pairs]


@RULES.writes({ops.If: "IF"})
def branch(w: GraphWriter, op: ops.If, condition: Value, *arguments: Value) -> list[Wire]:
    then, otherwise = _subgraph(w, "then", op.then), _subgraph(w, "else", op.otherwise)
    sizes = [w.sizes.emit(symbol) for symbol in _capture_sizes([then, otherwise])]
    options = {"then_subgraph_index": then.draft, "else_subgraph_index": otherwise.draft}
    return w.add_operator("IF", [condition, *arguments, *sizes], _results(w, then.draft.outputs), **options).outputs


@RULES.writes({ops.While: "WHILE"})
def loop(w: GraphWriter, op: ops.While, *initial: Value) -> list[Wire]:
    test, body = _subgraph(w, "condition", op.condition), _subgraph(w, "body", op.body)
    sizes = [w.sizes.emit(symbol) for symbol in _capture_sizes([test, body])]
    body.draft.outputs += body.draft.inputs[len(initial) :]
    results = _results(w, body.draft.outputs)
    spare = [Wire(dtype=INT32, shape=(1,)) for _ in sizes]
    options = {"cond_subgraph_index": test.draft, "body_subgraph_index": body.draft}
    w.add_operator("WHILE", [*initial, *sizes], results + spare, **options)
    # What the body only passes on is used directly, so that it keeps its static size.
    unchanged = zip(initial, op.body.inputs, op.body.outputs, results)
    return [w.get(given) if old is new else result for given, old, new, result in unchanged]


@RULES.rejects(ops.Opaque, priority=Priority.TENSORS)
def _foreign_form(at: NodeContext, op: ops.Opaque, *operands: Value) -> str | None:
    is_held = all(CARRIERS.get(value.dtype) is value.dtype for value in (*operands, *at.node.outputs))
    is_copied = op.format == "tflite" and op.payload and is_held
    return None if is_copied else op.cause or "an operand's type is not known"


@RULES.writes({ops.Opaque: ""})
def foreign(w: GraphWriter, op: ops.Opaque, *operands: Value) -> list[Wire]:
    """Its operands and results keep the scales that the source gave them."""
    assert op.payload is not None
    source: ForeignOperator = op.payload.content
    if isinstance(source, RecurrentLayer):
        return _recurrent_layer(w, source, operands)
    given = map(w.get, operands)
    inputs = [_as_declared(w, next(given), record) if record else None for record in source.inputs]
    return _copy(w, "CUSTOM", source, inputs)


def _copy(w: GraphWriter, code: str, source: ForeignOperator, inputs: Sequence[Wire | None]) -> list[Wire]:
    results = [Wire(dtype=y.dtype, shape=y.shape, scaling=_scaling(r)) for y, r in zip(w.node.outputs, source.outputs)]
    operator = w.add_operator(code, inputs, results)
    operator.foreign, operator.intermediates = source.operator, source.intermediates
    return results


def _recurrent_layer(w: GraphWriter, layer: RecurrentLayer, operands: Sequence[Value]) -> list[Wire]:
    computed, states = iter(operands), iter(layer.states)

    def wire(record: TensorRecord) -> Wire:
        if record.data is None and not record.is_variable:
            return _as_declared(w, w.get(next(computed)), record)
        return Wire(
            dtype=DTYPES[record.type],
            shape=tuple(record.shape),
            name=next(states) if record.is_variable else record.name,
            data=record.data,
            scaling=_scaling(record),
            is_variable=record.is_variable,
        )

    inputs = [wire(record) if record else None for record in layer.inputs]
    return [*_copy(w, layer.operator.code, layer, inputs), *(x for x in inputs if x and x.is_variable)]


def is_updated_in_place(new_state: Value) -> bool:
    """Says whether a state is a variable tensor of a recurrent layer, which needs no operator to read or write it."""
    op = new_state.made_by(ops.Opaque)
    if not (op and op.payload and isinstance(layer := op.payload.content, RecurrentLayer) and new_state.producer):
        return False
    return new_state in new_state.producer.outputs[len(layer.results) :]


def _scaling(record: TensorRecord) -> Scaling | None:
    return Scaling.of(record.quantization) if record.quantization and record.quantization.scale.size else None


def _as_declared(w: GraphWriter, wire: Wire, record: TensorRecord) -> Wire:
    return w.with_scaling(wire, scaling) if (scaling := _scaling(record)) else wire
