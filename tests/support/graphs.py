"""Graphs made with the builder, and a target that takes anything."""

from collections import Counter

from irbridge.build.builder import Builder
from irbridge.ir import Model, Port, TensorType, dtypes
from irbridge.lowering.target import Target


class Permissive(Target):
    title = "anything"

    def objection(self, node):
        return None


def build(function, *arrays):
    """The graph of `function(builder, *inputs)`, with an input of each array's type."""
    b = Builder()
    results = function(b, *[b.input(TensorType(dtypes.of_array(x), x.shape), f"x{i}") for i, x in enumerate(arrays)])
    return b.finish(results if isinstance(results, list | tuple) else [results])


def as_model(graph):
    return Model(graph, [Port(x.name) for x in graph.inputs], [Port(f"y{i}") for i in range(len(graph.outputs))])


def op_counts(graph):
    return Counter(node.op.name for node in graph.walk())
