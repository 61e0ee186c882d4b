"""Rearrangements, gathers, scatters and compressed data."""

import numpy as np
import pytest

from irbridge import ops
from irbridge.ir import dtypes
from tests.lowering.decompositions.bare_target import check, normal

COMBINES = ["replace", "add", "mul", "max", "min"]
X = normal(np.random.default_rng(0), 3, 7, 4)
sizes = pytest.mark.parametrize("symbolic", [None, {7: "n", 3: "m"}])


@sizes
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pads(mode, symbolic):
    check(ops.Pad(((0, 0), (2, 3), (1, 0)), mode, 1.5), X, symbolic=symbolic)
    check(ops.Pad(((8, 3), (0, 7), (4, 4)), mode), X, symbolic=symbolic)


@sizes
@pytest.mark.parametrize("step", [2, 3, 9, -1, -2])
@pytest.mark.parametrize("start", [None, 1, 2, -1])
def test_strided_slices(start, step, symbolic):
    check(lambda b, x: b.python_slice(x, {0: (1, None, 1), 1: (start, None, step), 2: (1, 4, 2)}), X, symbolic=symbolic)


@sizes
def test_repeats_and_shuffles(symbolic):
    check(ops.Tile((2, 3, 1)), X, symbolic=symbolic)
    check(lambda b, x, y: b.broadcast(y, x.shape), X, X[:1, :, :1], symbolic=symbolic)
    check(lambda b, x: b.iota(x.shape[1], dtypes.FLOAT32), X, symbolic=symbolic)
    for op in (ops.DepthToSpace(2), ops.DepthToSpace(2, True), ops.SpaceToDepth(2)):
        check(op, normal(np.random.default_rng(0), 3, 8, 2, 4), symbolic=symbolic)


@sizes
def test_gathers(symbolic):
    rng = np.random.default_rng(1)
    for axis, batch_dims in ((1, 0), (1, 1), (2, 1)):
        check(ops.Gather(axis, batch_dims, True), X, rng.integers(-4, 4, (3, 2, 5)), symbolic=symbolic)
    for axis, shape in ((0, (5, 7, 4)), (1, (2, 9, 2)), (2, (3, 7, 1))):
        check(ops.GatherElements(axis, True), X, rng.integers(-3, 3, shape, np.int8), symbolic=symbolic)
    for batch_dims, depth in ((0, 1), (0, 3), (1, 2)):
        check(
            ops.GatherND(batch_dims, True),
            X,
            rng.integers(-3, 3, (3, 5, depth), np.int32),
            symbolic=symbolic and {7: "n"},
        )


def check_scatter(op, indices, updates):
    check(op, X, indices, updates)
    check(lambda b, x, updates: b.apply(op, x, b.constant(indices), updates), X, updates)


@pytest.mark.parametrize("combine", COMBINES)
@pytest.mark.parametrize(("axis", "shape"), [(0, (9, 7, 4)), (1, (2, 5, 3)), (2, (3, 7, 1))])
def test_scattered_elements_with_repeats(combine, axis, shape):
    rng = np.random.default_rng(2)
    check_scatter(ops.ScatterElements(axis, combine, True), rng.integers(-3, 3, shape), normal(rng, *shape))


@pytest.mark.parametrize("combine", COMBINES)
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_scattered_slices_with_repeats(combine, depth):
    rng = np.random.default_rng(3)
    updates = normal(rng, 2, 6, *X.shape[depth:])
    check_scatter(ops.ScatterND(combine, True), rng.integers(-3, 3, (2, 6, depth), np.int32), updates)


def test_rows_go_up_to_a_scatter_by_coordinates():
    indices = np.int32([[6, 0], [1, 2], [3, 0]])
    check(ops.ScatterRows(), X, indices, -X[:, :2], has=ops.ScatterND, lacks=ops.ScatterRows)


@pytest.mark.parametrize("blocks", [(0, 0, 0), (0, 1, 0), (1, 1, 2), (2, 3, 0)])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint16])
def test_quantisation(blocks, dtype):
    rng = np.random.default_rng(4)
    counts = [-(-size // block) if block else 1 for size, block in zip(X.shape, blocks)]
    scale, zero_point = np.float32(2.0 ** rng.integers(-2, 2, counts)), rng.integers(0, 9, counts, dtype)
    check(ops.Dequantize(blocks), rng.integers(0, 127, X.shape, dtype), scale, zero_point)
    check(ops.Quantize(blocks, dtypes.of_array(zero_point)), np.rint(X * 400) / 8, scale, zero_point)


@pytest.mark.parametrize("x", [X, abs(X), X * 0])
def test_dynamic_quantisation(x):
    check(ops.DynamicQuantize(), x)


def stored_bytes(graph):
    return sum(value.const.nbytes for value in graph.constants())


@pytest.mark.parametrize("dtype", [dtypes.INT4, dtypes.INT8, dtypes.FLOAT8E4M3])
def test_a_quantised_weight_stays_small(dtype):
    rng = np.random.default_rng(5)
    data, scale = rng.integers(-8, 8, (32, 128)), normal(rng, 32, 2)
    graph = check(lambda b: b.apply(ops.Dequantize((1, 64)), b.constant(data, dtype), b.constant(scale)))
    assert stored_bytes(graph) < 1.4 * dtype.byte_count(data.size)


@pytest.mark.parametrize(("groups", "width"), [((1, 1), 1), ((4, 2), 1), ((2, 1), 2)])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_palettised_weight_stays_small(groups, width, axis):
    rng = np.random.default_rng(6)
    indices, table = rng.integers(0, 16, (64, 96)), normal(rng, *groups, 16, width)
    graph = check(lambda b: b.apply(ops.Palette(axis), b.constant(indices, dtypes.UINT4), b.constant(table)))
    assert stored_bytes(graph) < indices.size


def test_sparse_data():
    mask = X > 0
    check(lambda b, values: b.apply(ops.Densify(), b.constant(mask, dtypes.UINT1), values), X[mask])
