"""The one way in which tests make a graph with the builder and compare its results, and a target for anything."""

from collections import Counter

import numpy as np

from irbridge.build.builder import Builder
from irbridge.ir import Model, Port, TensorType, dims, dtypes
from irbridge.lowering.target import Target


class Permissive(Target):
    title = "anything"

    def objection(self, node):
        return None


def type_of(example, named=None):
    """A type, or that of an array. `named` maps sizes to the names that stand for them."""
    if isinstance(example, TensorType):
        return example
    shape = (dims.symbol(named[size]) if size in (named or ()) else size for size in example.shape)
    return TensorType(dtypes.of_array(example), tuple(shape))


def build(function, *examples, named=None, literal=False):
    """The graph of `function(builder, *inputs)`, or of one op. The inputs x0, x1, ... have the examples' types."""
    b = Builder(literal=literal)
    inputs = [b.input(type_of(example, named), f"x{i}") for i, example in enumerate(examples)]
    results = function(b, *inputs) if callable(function) else b.emit(function, *inputs)
    return b.finish(results if isinstance(results, list | tuple) else [results])


def as_model(graph):
    """Its outputs are y0, y1, ..."""
    return Model(graph, [Port(x.name) for x in graph.inputs], [Port(f"y{i}") for i in range(len(graph.outputs))])


def assert_results(results, expected, rtol=1e-4, atol=1e-4):
    """The same types and shapes. Integers must be exact."""
    for index, (got, wanted) in enumerate(zip(results, expected, strict=True)):
        about = f"result {index}"
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), about
        if dtypes.of_array(wanted).is_float:
            np.testing.assert_allclose(got.astype(np.float64), wanted.astype(np.float64), rtol, atol, err_msg=about)
        else:
            np.testing.assert_array_equal(got, wanted, about)


def op_counts(graph):
    return Counter(node.op.name for node in graph.walk())
