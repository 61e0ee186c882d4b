"""Pins and cuts a model that is already in memory, as a reader does for a file."""

from __future__ import annotations

from irbridge.build.builder import Builder
from irbridge.build.replay import Replay
from irbridge.errors import UsageError
from irbridge.frontends.scope import DeclaredInput, ModelScope, adopt_flexibility
from irbridge.ir import Model, Value
from irbridge.ir.dtypes import UNKNOWN
from irbridge.ir.liveness import symbols_in_graph, symbols_of
from irbridge.options import ReadOptions


class _NamedReplay(Replay):
    def __init__(self, scope: ModelScope, named: set[Value]) -> None:
        super().__init__()
        self.scope, self.named = scope, named

    def result(self, b: Builder, old: Value, new: Value) -> Value:
        return self.scope.define(old.name, new) if old in self.named and not self.scope.find(old.name) else new


def specialize(model: Model, options: ReadOptions) -> Model:
    """Returns a copy of the model, with a graph of its own, to which the options have been applied."""
    if options.function is not None:
        raise UsageError("a loaded model is one function already; pass `function` to load")
    if options.stage is not None:
        raise UsageError("a loaded model is one graph already; pass `stage` to load")
    if not options.transforms:
        return model.with_graph(model.graph.clone())
    graph, scope = model.graph, ModelScope(options)
    declared = [
        DeclaredInput(port.name, port, x.dtype, None if x.dtype is UNKNOWN else x.shape)
        for port, x in zip(model.inputs, graph.inputs)
    ]
    arguments = scope.declare_inputs(declared)
    for name in set(symbols_in_graph(graph)) - set(symbols_of(model.input_values)):
        scope.b.symbols.claim(name)
    arguments += [scope.declare_state(state, x.type) for state, x in zip(model.states, graph.inputs[len(declared) :])]
    last_with_name = {value.name: value for node in graph.nodes for value in node.outputs if value.name}
    results = _NamedReplay(scope, set(last_with_name.values())).run(scope.b, graph, arguments, scope.sizes)
    cut = scope.finish(list(zip(model.outputs, results)), results[len(model.outputs) :])
    adopt_flexibility(cut, scope.sizes, model.dim_ranges, model.dim_defaults, model.dim_choices)
    copy = model.with_graph(cut.graph)
    copy.inputs, copy.outputs = cut.inputs, cut.outputs
    copy.dim_ranges, copy.dim_defaults, copy.dim_choices = cut.dim_ranges, cut.dim_defaults, cut.dim_choices
    copy.notes += cut.notes
    return copy
