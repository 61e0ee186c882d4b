import itertools

import numpy as np
import pytest

from irbridge import ops
from irbridge.ir import dtypes
from irbridge.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT4, INT8, INT16, INT32, UINT4, UINT8, UINT16
from tests.support import tosa_reference

SHAPES = [((3, 4), (4, 5)), ((2, 3, 4), (1, 4, 5)), ((1, 3, 4), (2, 4, 5)), ((2, 1, 3, 3, 4), (1, 2, 1, 4, 5))]


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16, BFLOAT16, INT8, UINT8])
def test_matrix_products_broadcast(bench, dtype):
    for (left, right), operand in itertools.product(SHAPES, (bench.input, bench.constant)):
        bench.expect(bench.b.matmul(bench.input(left, dtype), operand(right, dtype)))
    bench.check(1e-2 if dtype.bits == 16 else 1e-4)


@pytest.mark.parametrize("dtype", [INT8, UINT8])
def test_integer_products_take_any_zero_points(bench, dtype):
    for (left, right), operand, spread in itertools.product(SHAPES, (bench.input, bench.constant), (False, True)):
        shapes = ((*left[:-1], 1), (*right[:-2], 1, right[-1])) if spread else ((1,), (1,))
        zero_points = [operand(shape, dtype) for shape in shapes]
        bench.expect(bench.b.apply(ops.IntegerMatMul(), bench.input(left, dtype), operand(right, dtype), *zero_points))
    bench.check()


def test_rescale_between_any_types(bench):
    b, types = bench.b, {INT8: -3, UINT8: 200, INT16: 0, UINT16: 32768, INT4: 1}
    factors = b.constant([1 << 30, 1500000000, 2000000000], INT32), b.constant([31, 33, 38], INT8)
    for (source, input_zp), (result, output_zp) in itertools.product(types.items(), [*types.items(), (INT32, 7)]):
        bench.expect(b.apply(ops.Rescale(result, input_zp, output_zp, axis=0), bench.input((3, 4), source), *factors))
    bench.check()


def test_an_unsigned_port_is_rescaled_by_one_operator(bench):
    factors = bench.b.constant([1 << 30], INT32), bench.b.constant([30], INT8)
    bench.expect(bench.b.apply(ops.Rescale(INT8, 0, -128), bench.feed([0, 255], UINT8), *factors), [-128, 127])
    assert bench.check().result.operators == {"RESCALE": 1}


def test_gathers(bench):
    b, x = bench.b, bench.input((2, 3, 4, 5))
    for axis, shape in itertools.product(range(4), [(), (3,), (2, 1, 2)]):
        indices = bench.rng.integers(-2, 2, shape).astype(np.int32)
        for given in (bench.feed(indices), b.constant(indices)):
            bench.expect(b.gather(x, given, axis, wraps=True), bench.feeds["x0"].take(indices, axis))
    bench.expect(b.apply(ops.Gather(2, 1), x, bench.feed([[0, 3], [2, 2]], INT16)))
    bench.check()


@pytest.mark.parametrize("dtype", [INT4, UINT4, dtypes.UINT2])
def test_a_sub_byte_table_stays_packed_and_is_stored_once(bench, dtype):
    b, size = bench.b, 1024 * 512
    parts = bench.constant((1024, 512), dtype), bench.constant((1024, 4)), bench.constant((1024, 4), dtype)
    table = b.apply(ops.Dequantize((1, 128)), *parts)
    bench.expect(b.apply(ops.Linear(), b.gather(table, bench.feed([[5, 1000, 0]], INT32), 0), table))
    assert not bench.check(1e-2).notes
    assert bench.path.stat().st_size < dtype.byte_count(size) + 40_000


def test_a_compressed_table_is_gathered_before_it_is_expanded(bench):
    b, indices = bench.b, bench.feed([[5, 299, 0]], INT32)
    for blocks, counts in [((1, 0), (300, 1)), ((0, 0), (1, 1)), ((16, 100), (19, 3))]:
        table = b.apply(ops.Dequantize(blocks), bench.constant((300, 256), INT8), bench.constant(counts))
        bench.expect(b.gather(table, indices, 0))
    table = b.apply(ops.Palette(), bench.constant((300, 256), UINT4), bench.constant((1, 1, 16, 1)))
    bench.expect(b.gather(table, indices, 0))
    bench.check()
    floats = [
        tensor["shape"] for tensor in tosa_reference.main_block(bench.path)["tensors"] if tensor["type"] == "FP32"
    ]
    assert max(map(np.prod, floats)) == 3 * 256


def test_sparse_weights_become_dense_with_a_note(bench):
    mask = np.arange(4096).reshape(64, 64) % 8 == 0
    weight = bench.b.apply(ops.Densify(), bench.b.constant(mask, dtypes.UINT1), bench.constant((512,)))
    bench.expect(bench.b.apply(ops.Linear(), bench.input((2, 64)), weight))
    assert [note.kind for note in bench.check().notes] == ["dequantized"]


def test_a_tied_embedding_is_stored_once(bench):
    b, table = bench.b, bench.constant((500, 64))
    rows = b.gather(table, bench.feed([[1, 499]], INT32), 0)
    bench.expect(b.matmul(rows, b.transpose(table, (1, 0))))
    bench.check()
    assert bench.path.stat().st_size < 1.1 * table.const.nbytes
