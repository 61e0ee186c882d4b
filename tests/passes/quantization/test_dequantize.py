import numpy as np
import onnx
import pytest

import irbridge
from irbridge import ops
from irbridge.ir.dtypes import FLOAT32, INT4, INT8, INT32, UINT1, UINT2, UINT8
from irbridge.ir.tensors import DeferredTensor
from irbridge.passes.quantization.weight_only.expansion import expand_compressed
from tests.passes.quantization.judges import on_onnx_runtime
from tests.passes.quantization.layers import Net

RANDOM = np.random.default_rng(0)
CODES, SCALES = RANDOM.integers(0, 4, (6, 8)), RANDOM.uniform(0.5, 1, (6, 2))
MASK, TABLE = CODES > 0, np.array([-1.5, 0.25, 2, 7])


@pytest.fixture(autouse=True)
def same_numbers_in_any_order():
    RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state


def blockwise(n):
    return n.apply(ops.Dequantize((1, 4)), n.constant(CODES, INT4), n.constant(SCALES, FLOAT32))


def palette(n):
    return n.apply(ops.Palette(), n.constant(CODES, UINT2), n.constant(TABLE.reshape(1, 1, 4, 1), FLOAT32))


def sparse_and_quantised(n):
    return n.dequantize(n.apply(ops.Densify(), n.constant(MASK, UINT1), n.constant(CODES[MASK], INT8)), 0.5)


def dense_file(model, folder):
    report = irbridge.save(model, folder / "m.onnx", dequantize=True)
    assert [note.kind for note in report.notes] == ["dequantized"]
    graph = onnx.load(folder / "m.onnx").graph
    assert {tensor.data_type for tensor in graph.initializer if np.prod(tensor.dims) > 8} == {onnx.TensorProto.FLOAT}
    return folder / "m.onnx"


@pytest.mark.parametrize(
    ("weight", "values"),
    [(blockwise, CODES * SCALES.repeat(4, 1)), (palette, TABLE[CODES]), (sparse_and_quantised, CODES * 0.5)],
)
def test_a_compressed_weight_becomes_dense(weight, values, tmp_path):
    n = Net()
    model = n.as_it_is(n.apply(ops.Linear(), n.feed(np.eye(8), FLOAT32), weight(n)))
    np.testing.assert_allclose(on_onnx_runtime(dense_file(model, tmp_path), n.feeds)[0], values.T, rtol=1e-6)


def test_embeddings_that_are_dequantised_after_the_lookup(tmp_path):
    n, rows = Net(), np.array([[5, 0], [2, 2]])
    indices = n.feed(rows, INT32)
    codes, scales = (n.gather(part, indices, 0) for part in (n.constant(CODES, UINT8), n.constant(SCALES, FLOAT32)))
    model = n.as_it_is(n.dequantize(codes, 0.5, 1), n.apply(ops.Dequantize((1, 1, 4)), codes, scales))
    whole, by_block = on_onnx_runtime(dense_file(model, tmp_path), n.feeds)
    np.testing.assert_allclose(whole, (CODES[rows] - 1) * 0.5)
    np.testing.assert_allclose(by_block, (CODES * SCALES.repeat(4, 1))[rows], rtol=1e-6)


def test_nothing_is_expanded_before_it_is_written():
    n, reads = Net(), []
    lazy = DeferredTensor(INT8, (1000, 1000), lambda: reads.append(1))
    model = n.as_it_is(n.apply(ops.Linear(), n.feed(np.ones((1, 1000)), FLOAT32), n.dequantize(n.constant(lazy), 0.5)))
    expand_compressed(model)
    assert [node.op.name for node in model.graph.nodes] == ["Linear"]
    assert reads == []
    assert "from 1 to 4 MB" in model.notes[0].detail
