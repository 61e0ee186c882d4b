import itertools
import random

import numpy as np
import pytest
from onnx.helper import make_node

import irbridge
from irbridge import ops
from irbridge.build.rewrite import rewrite
from irbridge.ir.evaluator import evaluate
from irbridge.ir.validator import validate
from irbridge.lowering.rank import reduce_rank
from irbridge.passes import layout
from tests.support import tosa_reference
from tests.support.graphs import Permissive, build
from tests.support.networks import normal, residual_network
from tests.support.onnx_runtime import make_model, run_onnx

LAST, FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


@pytest.mark.parametrize(("io_layout", "transposes"), [("keep", 1), ("nchw", 1), ("nhwc", 0)])
def test_a_residual_network_transposes_at_most_its_input(tmp_path, io_layout, transposes):
    model, feeds = residual_network(channels=8, size=8)
    irbridge.convert(model, tmp_path / "m.tosa", io_layout=io_layout)
    image = feeds["image"].transpose(LAST) if io_layout == "nhwc" else feeds["image"]
    got = tosa_reference.run(tmp_path / "m.tosa", {"image": image})["logits"]
    np.testing.assert_allclose(got, run_onnx(model, feeds)["logits"], atol=1e-4)
    assert tosa_reference.operator_counts(tmp_path / "m.tosa")["TRANSPOSE"] == transposes


def test_io_layout_goes_by_the_graph_and_not_by_sizes(tmp_path):
    nodes = [
        make_node("Transpose", ["already"], ["x"], perm=FIRST),
        make_node("Conv", ["x", "w"], ["y"]),
        make_node("Neg", ["unrelated"], ["z"]),
    ]
    feeds = {"already": normal(1, 3, 3, 3), "unrelated": normal(1, 3, 3, 3, seed=1)}
    model = make_model(nodes, feeds, ["y", "z"], {"w": normal(3, 3, 1, 1)})
    irbridge.convert(model, tmp_path / "m.onnx", io_layout="nhwc")
    got, want = run_onnx(tmp_path / "m.onnx", feeds), run_onnx(model, feeds)
    np.testing.assert_allclose(got["y"], want["y"].transpose(LAST), atol=1e-5)
    np.testing.assert_array_equal(got["z"], want["z"])
    assert irbridge.verify(model, tmp_path / "m.onnx")


def random_graph(seed, x):
    rng = random.Random(seed)
    pool = ops.MaxPool((1, 1), (1, 1), ((0, 1), (1, 0)), ops.Layout.CHANNELS_LAST, (2, 2))

    def function(b, first):
        values = [first]
        for step in range(8):
            y, z = rng.choice(values[-3:]), rng.choice(values)
            if step % 3 == 1:
                values.append(b.transpose(b.apply(pool, b.transpose(y, LAST)), FIRST))
            else:
                values.append(rng.choice([b.sub, lambda y, z: b.softmax(y, 1), lambda y, z: b.reverse(y, 2)])(y, z))
        return [values[-1], rng.choice(values[1:])]

    graph = build(function, x)
    rewrite(graph, lambda b, node: None, share=True)
    return graph


def transposes(graph):
    return sum(isinstance(node.op, ops.Transpose) for node in graph.nodes)


@pytest.mark.parametrize("seed", range(25))
def test_the_cut_is_as_good_as_trying_everything(seed):
    x = normal(2, 3, 3, 3)
    graph = random_graph(seed, x)
    free = [i for i, node in enumerate(graph.nodes) if node.op.permuted(LAST)]
    best = transposes(graph)
    for choice in itertools.product([False, True], repeat=len(free)):
        trial = graph.clone()
        layout._move(trial, {trial.nodes[i] for i in itertools.compress(free, choice)}, LAST)
        best = min(best, transposes(trial))
    want = evaluate(graph, [x])
    layout.assign_layouts(graph, Permissive())
    validate(graph)
    assert transposes(graph) <= best
    np.testing.assert_allclose(evaluate(graph, [x]), want, atol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda b, x: b.transpose(x, (6, 0, 5, 1, 4, 2, 3)),
        lambda b, x: b.add(x, b.constant(normal(2, 1, 2, 1, 2, 1, 2))),
        lambda b, x: b.python_slice(x, {1: (1, None, 1), 5: (None, None, -2)}),
        lambda b, x: b.pad(b.concat([x, x], 3), {0: (1, 0), 5: (2, 1)}, "reflect"),
        lambda b, x: b.broadcast(b.mean(x, [1, 4]), x.shape),
        lambda b, x: b.gather(b.softmax(x, 2), [[1, 0]], 5),
        lambda b, x: b.matmul(x, b.move_axis(x, -1, -2)),
    ],
)
def test_high_ranks_run_on_lower_ones(function):
    x = normal(2, 3, 2, 2, 2, 3, 2)
    graph = build(function, x)
    (want,) = evaluate(graph, [x])
    rewrite(graph, lambda b, node: reduce_rank(b, node, 4), again=True)
    assert all(node.output.rank <= 4 or isinstance(node.op, ops.Reshape) for node in graph.nodes)
    np.testing.assert_allclose(evaluate(graph, [x])[0], want, rtol=1e-5, atol=1e-6)
