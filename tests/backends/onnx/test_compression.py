"""Compressed weights and quantised activations stay as small as they were."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper

import irbridge
from irbridge import ops
from irbridge.ir import dtypes
from irbridge.ir.dtypes import INT4, INT8, UINT4, UINT8
from tests.support.onnx_runtime import make_model, run_onnx

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def same_numbers_in_any_order():
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


def integers(b, dtype, shape):
    return b.constant(RNG.integers(*dtype.range, shape, endpoint=True), dtype)


def quantised(b, dtype, shape, blocks, zero_point=True, scales="float32"):
    counts = [-(-size // block) if block else 1 for size, block in zip(shape, blocks)]
    parts = [integers(b, dtype, shape), b.constant(RNG.uniform(0.01, 0.02, counts).astype(scales))]
    return b.apply(ops.Dequantize(blocks), *parts, *[integers(b, dtype, counts)] * zero_point)


def stored_bytes(result):
    return sum(len(tensor.raw_data) for tensor in result.proto.graph.initializer)


def fused_operators(path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path.with_name("fused.onnx"))
    ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]


@pytest.mark.parametrize("dtype", [INT4, UINT4, INT8, UINT8, dtypes.INT16, dtypes.UINT3], ids=str)
@pytest.mark.parametrize("blocks", [(0, 0, 0), (1, 0, 0), (1, 4, 1), (1, 0, 1), (2, 4, 0)], ids=str)
@pytest.mark.parametrize("opset", [11, None])
def test_dequantize(written, sample, dtype, blocks, opset):
    result = written(lambda b, x: b.mul(x, quantised(b, dtype, (6, 10, 3), blocks)), sample("float32", 1), opset=opset)
    if opset is None and blocks != (2, 4, 0):
        assert result.operators == ["DequantizeLinear", "Mul"]


@pytest.mark.parametrize("dtype", [INT4, UINT4], ids=str)
def test_a_blockwise_layer_is_standard_and_fuses(written, sample, dtype):
    def layer(b, x):
        return b.apply(ops.Linear(), x, quantised(b, dtype, (64, 128), (1, 32)))

    result = written(layer, sample("float32", 3, 128))
    assert (result.operators, result.opset) == (["DequantizeLinear", "MatMul"], 21)
    assert stored_bytes(result) == 64 * 128 // 2 + 64 * 4 * 4.5
    assert fused_operators(result.path) == ["MatMulNBits"]


@pytest.mark.parametrize("scales", ["float32", "float16"])
@pytest.mark.parametrize("zero_point", [False, True])
@pytest.mark.parametrize("dtype", [INT4, UINT4, UINT8], ids=str)
def test_a_tied_embedding_is_stored_once_and_never_expanded(written, dtype, zero_point, scales):
    def model(b, ids):
        table = quantised(b, dtype, (2048, 96), (1, 32), zero_point, scales)
        return b.apply(ops.Linear(), b.gather(table, ids, 0, wraps=True), table)

    result = written(model, np.array([[5, -1, 2047]]))
    assert [name for name in result.operators if name != "Reshape"] == ["GatherBlockQuantized", "MatMulNBits"]
    assert stored_bytes(result) < 1.4 * dtype.byte_count(2048 * 96)


def test_the_source_keeps_its_packed_operator_bit_for_bit(tmp_path, sample):
    weights = {"w": sample("uint8", 8, 3, 8), "s": sample("float32", 8, 3), "z": sample("uint8", 8, 2) & [255, 15]}
    weights["z"] = weights["z"].astype(np.uint8)
    node = helper.make_node(
        "MatMulNBits", ["x", *weights], ["y"], domain="com.microsoft", K=48, N=8, bits=4, block_size=16
    )
    feeds = {"x": sample("float32", 2, 48)}
    source = make_model([node], feeds, ["y"], weights, domains=["com.microsoft"])
    irbridge.convert(source, path := tmp_path / "m.onnx")
    graph = onnx.load(path).graph
    assert [node.op_type for node in graph.node] == ["MatMulNBits"]
    assert {tensor.raw_data for tensor in graph.initializer} == {x.tobytes() for x in weights.values()}
    np.testing.assert_array_equal(run_onnx(path, feeds)["y"], run_onnx(source, feeds)["y"])


@pytest.mark.parametrize("dtype", [INT8, UINT8, dtypes.UINT16, INT4], ids=str)
@pytest.mark.parametrize(("blocks", "counts"), [((0, 0), (1, 1)), ((0, 1), (1, 6)), ((1, 4), (5, 2))])
@pytest.mark.parametrize("zero_point", [False, True])
def test_quantize(written, sample, dtype, blocks, counts, zero_point):
    def round_trip(b, x):
        parameters = [b.constant(np.full(counts, 1 / 8, np.float32)), *[integers(b, dtype, counts)] * zero_point]
        return b.apply(ops.Dequantize(blocks), b.apply(ops.Quantize(blocks, dtype), x, *parameters), *parameters)

    assert written(round_trip, sample("float32", 5, 6)).operators == ["QuantizeLinear", "DequantizeLinear"]


def test_a_qdq_convolution_still_fuses(written, sample):
    def layer(b, x):
        unit, parameters = (0,) * 4, (b.scalar(0.125, dtypes.FLOAT32, 4), b.scalar(128, UINT8, 4))

        def rounded(y):
            return b.apply(ops.Dequantize(unit), b.apply(ops.Quantize(unit, UINT8), y, *parameters), *parameters)

        weight = quantised(b, INT8, (4, 3, 1, 1), (1, 0, 0, 0), zero_point=False)
        return rounded(b.apply(ops.Conv((1, 1), (1, 1), ((0, 0), (0, 0))), rounded(x), weight))

    assert "QLinearConv" in fused_operators(written(layer, sample("float32", 1, 3, 4, 4)).path)


def test_dynamic_quantisation(written, sample):
    def layer(b, x):
        data, scale, zero_point = b.emit(ops.DynamicQuantize(), x)
        operands = data, integers(b, UINT8, (8, 4)), b.reshape(zero_point, (1,)), integers(b, UINT8, (1, 4))
        return b.apply(ops.IntegerMatMul(), *operands), scale

    assert written(layer, sample("float32", 3, 8)).operators == ["DynamicQuantizeLinear", "MatMulInteger"]


@pytest.mark.parametrize(("bits", "stored"), [(1, 4), (2, 4), (3, 4), (4, 4), (6, 8), (8, 8)])
@pytest.mark.parametrize(("groups", "length", "axis"), [((1, 1), 1, 0), ((4, 2), 1, 0), ((2, 1), 2, 0), ((1, 2), 2, 1)])
def test_palette(written, sample, bits, stored, groups, length, axis):
    table = sample("float16", *groups, 2**bits, length)

    def lookup(b, x):
        indices = integers(b, dtypes.integer(bits, signed=False), (64, 32))
        return b.mul(x, b.apply(ops.Palette(axis), indices, b.constant(table)))

    assert stored_bytes(written(lookup, sample("float16", 1))) < 64 * 32 * stored // 8 + table.nbytes + 500


def test_sparse_weights(written, sample):
    mask = RNG.random((64, 32)) < 0.1

    def expanded(b, x):
        return b.mul(
            x, b.apply(ops.Densify(), b.constant(mask, dtypes.UINT1), b.constant(sample("float32", mask.sum())))
        )

    assert stored_bytes(written(expanded, sample("float32", 1))) < mask.size
