import numpy as np
import pytest

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.build.replay import Replay
from irbridge.build.rewrite import rewrite
from irbridge.errors import InvalidModelError
from irbridge.ir import TensorType, dtypes
from irbridge.ir.evaluator import evaluate
from irbridge.ir.printer import format_graph
from irbridge.ir.validator import BrokenGraphError, validate
from tests.support.graphs import build, op_counts
from tests.support.networks import normal


def open_input(b, *rest):
    return b.input(TensorType(dtypes.FLOAT32, (b.new_symbol("n"), *rest)), "x")


def test_shape_arithmetic_needs_no_nodes():
    b = Builder()
    x = open_input(b, 6)
    rows = b.mul(b.gather(b.dims(x.shape), [0], 0), 2)
    graph = b.finish([b.reshape(x, b.dims_of(b.concat([rows, b.constant([3], dtypes.INT32)], 0)))])
    rewrite(graph, lambda b, node: None)
    assert op_counts(graph) == {"Reshape": 1}
    assert str(graph.outputs[0].type) == "float32[2*n, 3]"


def test_a_size_from_data_keeps_the_node_that_names_it():
    graph = build(lambda b, n: b.iota(b.dims_of(n, low=0)[0]), np.array([3]))
    rewrite(graph, lambda b, node: None)
    assert evaluate(graph, [np.array([4])])[0].tolist() == [0, 1, 2, 3]


def test_folding_expands_neither_broadcasts_nor_compressed_weights():
    b = Builder()
    data, scale = np.arange(-12, 12, dtype=np.int8).reshape(4, 6), np.abs(normal(4, 2))
    weight = b.apply(ops.Dequantize((1, 3)), b.constant(data), b.constant(scale))
    moved = b.slice(b.unsqueeze(b.transpose(weight, (1, 0)), 0), 2, 1, 2)
    assert moved.made_by(ops.Dequantize)
    np.testing.assert_array_equal(b.dense(moved).array(), (data * scale.repeat(3, 1)).T[None, :, 1:3])
    assert b.full((1000, 1000), 1, dtypes.FLOAT32).made_by(ops.Broadcast)


def test_loops_and_branches_capture_outer_values_and_may_grow():
    b = Builder()
    x = open_input(b)
    positive = b.greater(b.sum(x, [0]), 0)
    (start,) = b.branch(positive, lambda c: [c.neg(x)], lambda c: [c.concat([x, x], 0)])
    first = [b.scalar(0, dtypes.INT32), start]
    _, grown = b.loop(first, lambda c, i, y: c.less(i, 2), lambda c, i, y: [c.add(i, 1), c.concat([y, x], 0)])
    graph = b.finish([grown])
    for each in (graph, graph.clone(), Replay().rebuild(graph, [TensorType(dtypes.FLOAT32, (1,))])):
        validate(each)
        assert evaluate(each, [np.float32([2])])[0].tolist() == [-2, 2, 2]
        assert evaluate(each, [np.float32([-1])])[0].tolist() == [-1] * 4


def test_pinning_a_size_decides_a_branch():
    b = Builder()
    x = open_input(b)
    graph = b.finish(b.branch(b.greater(b.dims(x.shape), 3), lambda c: [c.exp(x)], lambda c: [c.neg(x)]))
    assert op_counts(Replay().rebuild(graph, [TensorType(dtypes.FLOAT32, (5,))])) == {"Exp": 1}


def test_equal_nodes_become_one():
    graph = build(lambda b, x: b.add(*[b.mul(x, b.constant(np.float32([2]))) for _ in range(2)]), normal(3))
    rewrite(graph, lambda b, node: None, share=True)
    assert op_counts(graph) == {"Mul": 1, "Add": 1}


def test_the_validator_finds_a_use_before_its_definition():
    graph = build(lambda b, x: b.exp(b.neg(x)), normal(3))
    graph.nodes.reverse()
    with pytest.raises(BrokenGraphError, match="before its definition"):
        validate(graph)


def test_the_printer_shows_types_and_escapes_names():
    graph = build(lambda b, x: b.add(x, 1), normal(3))
    graph.outputs[0].name = "a\x1b[2J"
    assert "%a\\x1b[2J: float32[3] = Add %x0, float32[1](1.0)" in format_graph(graph)


@pytest.mark.parametrize("shape", [(1,) * 40, (1 << 30, 1 << 30)])
def test_absurd_tensors_are_refused(shape):
    with pytest.raises(InvalidModelError, match="beyond the limit"):
        Builder().input(TensorType(dtypes.FLOAT32, shape))
