"""Ways to spell an op, and lookalikes that must stay as they are."""

import math

import numpy as np
import pytest

from irbridge import ops
from irbridge.ir import Op
from irbridge.ir.evaluator import evaluate
from irbridge.passes.raising.composites import recover_composites
from irbridge.passes.simplification import simplify
from tests.support.graphs import build, op_counts
from tests.support.networks import normal

EVERYTHING = {kind for kind in vars(ops).values() if isinstance(kind, type) and issubclass(kind, Op)}


def centred(b, x, axes=(-1,)):
    return b.sub(x, b.mean(x, axes))


def layer_norm(b, x):
    unit = b.div(centred(b, x), b.sqrt(b.add(b.mean(b.pow(centred(b, x), 2), [-1]), 1e-5)))
    return b.add(b.mul(unit, b.constant(normal(4))), b.constant(normal(4, seed=1)))


def layer_norm_by_moments(b, x):
    variance = b.sub(b.mean(b.mul(x, x), [-1]), b.pow(b.mean(x, [-1]), 2))
    return b.add(b.mul(centred(b, x), b.pow(b.add(variance, 1e-3), -0.5)), b.constant(normal(4)))


def norm_by_sums(b, x, count=4, mean_axis=-1):
    moved = centred(b, x, [mean_axis])
    return b.mul(b.rsqrt(b.add(b.div(b.sum(b.mul(moved, moved), [-1]), count), 1e-6)), moved)


def tanh_gelu(b, x, cubic=0.044715):
    inner = b.mul(b.add(x, b.mul(b.pow(x, 3), cubic)), math.sqrt(2 / math.pi))
    return b.mul(b.mul(x, 0.5), b.add(b.tanh(inner), 1))


def softmax(b, x, axis=1, sum_axis=1):
    powers = b.exp(b.sub(x, b.reduce(ops.ReduceMax, x, [axis])))
    return b.mul(b.reciprocal(b.sum(powers, [sum_axis])), powers)


def attention(b, x):
    scores = b.matmul(b.mul(x, 0.5), b.mul(b.transpose(b.exp(x), (0, 2, 1)), 0.3))
    return b.matmul(softmax(b, b.add(scores, b.constant(normal(4, 4))), 2, 2), x)


def raised(function, x, **how):
    graph = build(function, x, **how)
    (want,) = evaluate(graph, [x])
    simplify(graph)
    before = op_counts(graph)
    recover_composites(graph, EVERYTHING)
    np.testing.assert_allclose(evaluate(graph, [x])[0], want, rtol=1e-5, atol=2e-6)
    return before, op_counts(graph)


@pytest.mark.parametrize("named", [None, {2: "batch"}])
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (layer_norm, "LayerNorm"),
        (layer_norm_by_moments, "LayerNorm"),
        (norm_by_sums, "LayerNorm"),
        (lambda b, x: b.mul(x, b.reciprocal(b.sqrt(b.add(b.mean(b.mul(x, x), [1, 2]), 1e-6)))), "RmsNorm"),
        (lambda b, x: b.div(x, b.sqrt(b.mean(b.mean(b.pow(x, 2), [1]), [2]))), "RmsNorm"),
        (lambda b, x: b.mul(b.mul(x, b.add(b.erf(b.div(x, math.sqrt(2))), 1)), 0.5), "Gelu"),
        (lambda b, x: b.mul(x, b.add(b.mul(b.erf(b.mul(x, 0.7071068)), 0.5), 0.5)), "Gelu"),
        (tanh_gelu, "Gelu"),
        (lambda b, x: b.mul(b.sigmoid(x), x), "Silu"),
        (lambda b, x: b.div(x, b.add(b.exp(b.neg(x)), 1)), "Silu"),
        (lambda b, x: b.div(b.mul(x, b.clamp(b.add(x, 3), 0, 6)), 6), "HardSwish"),
        (lambda b, x: b.mul(b.apply(ops.HardSigmoid(1 / 6, 0.5), x), x), "HardSwish"),
        (lambda b, x: b.div(b.clamp(b.add(x, 3), 0, 6), 6), "HardSigmoid"),
        (softmax, "Softmax"),
        (lambda b, x: b.div(b.exp(x), b.sum(b.exp(x), [0])), "Softmax"),
        (attention, "Attention Exp"),
        (lambda b, x: norm_by_sums(b, x, mean_axis=1), "ReduceMean RmsNorm Sub"),
        (lambda b, x: softmax(b, x, sum_axis=2), "ReduceMax Softmax Sub"),
    ],
)
def test_a_spelling_becomes_its_op(function, expected, named):
    assert sorted(raised(function, normal(2, 4, 4, scale=2), named=named)[1].elements()) == expected.split()


@pytest.mark.parametrize(
    "function",
    [
        lambda b, x: tanh_gelu(b, x, cubic=0.0448),
        lambda b, x: b.mul(x, b.sigmoid(b.mul(x, 1.702))),
        lambda b, x: b.div(x, b.sqrt(b.add(b.mean(b.mul(x, x), [1]), 1e-6))),
        lambda b, x: b.div(x, b.add(b.sqrt(b.mean(b.mul(x, x), [2])), 1e-2)),
        lambda b, x: norm_by_sums(b, x, count=3),
        lambda b, x: b.div(b.mul(x, b.clamp(b.add(x, 3), 0, 5)), 6),
        lambda b, x: b.mul(b.sub(b.add(x, 1.5 * 2**23), 1.5 * 2**23), b.sigmoid(x)),
        lambda b, x: b.mul(b.sqrt(b.mul(x, x)), b.sigmoid(x)),
        lambda b, x: b.mul(b.mul(x, b.constant(normal(4))), b.sigmoid(x)),
    ],
)
def test_a_lookalike_stays(function):
    before, after = raised(function, normal(2, 4, 4, scale=2))
    assert after == before
