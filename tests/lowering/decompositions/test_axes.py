"""Reductions, sorting, norms, matrix products and recurrences."""

import numpy as np
import pytest

from irbridge import ops
from irbridge.ir import dtypes
from tests.lowering.decompositions.bare_target import check, normal

SIZES = [None, {5: "n", 3: "m"}]


def with_ties(rng, *shape):
    return rng.choice(np.float32([-np.inf, -2, -1, 0, 1, 2, np.inf, np.nan]), shape)


@pytest.mark.parametrize("axes", [(1,), (0, 2), (0, 1, 2)])
def test_reductions(axes):
    rng = np.random.default_rng(0)
    for kind in (ops.ReduceSum, ops.ReduceProd, ops.ReduceMean):
        check(kind(axes), normal(rng, 3, 5, 2))
    check(ops.ReduceMean(axes), normal(rng, 3, 5, 2), symbolic={5: "n"})
    check(ops.ReduceProd(axes), rng.choice(np.int32([-1, 1, 2]), (3, 5, 2)))
    for kind in (ops.ReduceAny, ops.ReduceAll):
        check(kind(axes), rng.random((3, 2, 2)) < 0.6)
    for kind in (ops.ReduceMax, ops.ReduceMin):
        check(kind(axes, True), np.where(rng.random((3, 2, 9)) < 0.7, np.nan, with_ties(rng, 3, 2, 9)))


@pytest.mark.parametrize("op", [ops.ReduceMean((1,)), ops.LayerNorm(1, 1e-5), ops.RmsNorm(1, 1e-5)], ids=repr)
def test_half_precision_sums_do_not_overflow(op):
    check(op, np.random.default_rng(0).uniform(200, 900, (2, 512)).astype(np.float16), rtol=2e-3, atol=1e-3)


@pytest.mark.parametrize("kind", [ops.ArgMax, ops.ArgMin])
@pytest.mark.parametrize("ignore_nan", [False, True])
def test_first_extreme(kind, ignore_nan):
    rng = np.random.default_rng(1)
    check(kind(0, dtypes.INT64, ignore_nan), with_ties(rng, 3, 400))
    check(kind(1, ignore_nan=ignore_nan), rng.choice(np.int32([-(2**31), 0, 2**31 - 1]), (40, 3)))


@pytest.mark.parametrize("size", [1, 2, 7, 33])
def test_running_sums(size):
    rng = np.random.default_rng(size)
    check(ops.CumSum(1), with_ties(rng, 20, size, 2))
    check(ops.CumSum(0), rng.integers(-(2**25), 2**25, size, np.int32))


@pytest.mark.parametrize(("size", "k"), [(1, 1), (5, 3), (40, 40), (100, 2), (1000, 30), (1500, 1100)])
@pytest.mark.parametrize("largest", [False, True])
def test_top_k_is_stable(size, k, largest):
    rng = np.random.default_rng(size)
    check(ops.TopK(0, k, largest), with_ties(rng, size, 3))
    check(ops.TopK(1, k, largest, dtypes.INT64), rng.choice(np.int32([-(2**31), 4, 2**31 - 1]), (2, size)))


@pytest.mark.parametrize("k", [10, 20000])
def test_top_k_of_a_long_axis_is_not_quadratic(k):
    graph = check(ops.TopK(0, k), normal(np.random.default_rng(0), 20000))
    assert max(value.size for node in graph.nodes for value in node.outputs) < 20000 * 40


@pytest.mark.parametrize("symbolic", SIZES)
def test_norms(symbolic):
    rng = np.random.default_rng(2)
    x, vectors = normal(rng, 3, 4, 5, 2) * 3 + 1, normal(rng, 3, 4)
    check(ops.Softmax(2), x * 100, symbolic=symbolic)
    check(ops.LogSoftmax(0), x * 100, symbolic=symbolic)
    check(ops.LayerNorm(2, 1e-3), x, *normal(rng, 2, 5, 2), symbolic=symbolic)
    check(ops.RmsNorm(3, 1e-3), x, normal(rng, 2), symbolic=symbolic)
    check(ops.InstanceNorm(1e-3), x, *vectors[:2], symbolic=symbolic)
    check(ops.BatchNorm(1e-3), x, *vectors, abs(vectors[0]), symbolic=symbolic)
    check(ops.LocalResponseNorm(4, 0.3, 0.75, 2), x, symbolic=symbolic)


@pytest.mark.parametrize("symbolic", SIZES)
@pytest.mark.parametrize(("left", "right"), [((), ()), ((3, 2), (1, 1)), ((1, 2), (3, 1)), ((3, 2), (3, 2))])
def test_matrix_products(left, right, symbolic):
    rng = np.random.default_rng(3)
    check(ops.MatMul(), normal(rng, *left, 5, 4), normal(rng, *right, 4, 6), symbolic=symbolic)
    x, y = (rng.integers(-9999, 9999, shape, np.int32) for shape in ((*left, 5, 4), (*right, 4, 6)))
    check(ops.MatMul(), x, y, symbolic=symbolic)
    check(ops.Linear(), normal(rng, *left, 4), normal(rng, 6, 4), normal(rng, 6), symbolic=symbolic)


@pytest.mark.parametrize("symbolic", SIZES)
def test_attention_and_fourier_transforms(symbolic):
    rng = np.random.default_rng(4)
    check(ops.Attention(0.3), *normal(rng, 3, 3, 2, 5, 4), normal(rng, 1, 1, 5, 5), symbolic=symbolic)
    for op in (ops.Fft2d(), ops.Fft2d(inverse=True)):
        check(op, *normal(rng, 2, 3, 5, 6), symbolic=symbolic, atol=1e-5)
    check(ops.Rfft2d(), normal(rng, 2, 3, 5), symbolic=symbolic, atol=1e-5)


@pytest.mark.parametrize(("length", "symbolic"), [(5, None), (20, None), (5, {5: "time", 3: "batch"})])
@pytest.mark.parametrize("op", [ops.Rnn(), ops.Lstm("iofc"), ops.Gru("rnz"), ops.Gru("zrn", True)], ids=repr)
def test_recurrences(op, length, symbolic):
    rng, rows = np.random.default_rng(5), 4 * len(op.gates)
    weights = normal(rng, rows, 2), normal(rng, rows, 4) / 2, normal(rng, rows)
    rest = [*normal(rng, op.state_count, 3, 4), *normal(rng, int(isinstance(op, ops.Gru)), 4)]
    graph = check(op, normal(rng, length, 3, 2), *weights, *rest, symbolic=symbolic, atol=1e-5)
    assert any(isinstance(node.op, ops.While) for node in graph.nodes) == (length > 5 or bool(symbolic))
