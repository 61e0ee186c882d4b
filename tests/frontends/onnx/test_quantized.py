"""Quantised operators, the standard ones and those of ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from irbridge.build.compressed import is_compressed_constant
from tests.frontends.onnx.cases import assert_like_onnx_runtime, check_node, floats, i64, integers, node, op_names
from tests.support.onnx_runtime import make_model

MICROSOFT = {"domain": "com.microsoft"}
BYTES, WEIGHT, IMAGE = integers(np.uint8, 3, 8), integers(np.int8, 8, 4) // 2, integers(np.uint8, 1, 4, 5, 6)
IN, OUT = (np.float32(0.02), np.uint8(120)), (np.float32(0.05), np.uint8(131))
PROBABILITY = np.float32(1 / 256), np.uint8(0)
PER_COLUMN = abs(floats(4)) / 200 + 0.001, np.zeros(4, np.int8)
BIAS = integers(np.int32, 4) * 9
KERNEL = integers(np.int8, 4, 2, 3, 3) // 2


@pytest.mark.parametrize(
    ("operator", "operands", "settings"),
    [
        ("QLinearConv", [IMAGE, *IN, KERNEL, *PER_COLUMN, *OUT, BIAS], {"group": 2, "pads": [1, 0, 1, 2]}),
        ("QLinearMatMul", [BYTES, *IN, WEIGHT, *PER_COLUMN, *OUT], {}),
        ("QGemm", [BYTES, *IN, WEIGHT, *PER_COLUMN, BIAS, *OUT], {"alpha": 0.5, **MICROSOFT}),
        ("QGemm", [BYTES, *IN, WEIGHT.T, *PER_COLUMN, BIAS], {"transB": 1, **MICROSOFT}),
        ("QLinearAdd", [BYTES, *IN, BYTES[0], *OUT, *OUT], MICROSOFT),
        ("QLinearMul", [BYTES, *IN, BYTES[0], *IN, *OUT], MICROSOFT),
        ("QLinearSigmoid", [BYTES, *IN, *PROBABILITY], MICROSOFT),
        ("QLinearLeakyRelu", [BYTES, *IN, *OUT], {"alpha": 0.3, **MICROSOFT}),
        ("QLinearGlobalAveragePool", [IMAGE, *IN, *OUT], {"channels_last": 1, **MICROSOFT}),
        ("QLinearAveragePool", [IMAGE, *IN, *OUT], {"kernel_shape": [2, 3], "pads": [1, 1, 0, 1], **MICROSOFT}),
        ("QLinearWhere", [BYTES > 100, BYTES, *IN, BYTES[::-1], *OUT, *OUT], MICROSOFT),
        ("QuantizeLinear", [floats(3, 8), np.float32(0.001), np.int16(5)], MICROSOFT),
        ("QuantizeLinear", [floats(3, 8), abs(floats(3, 3)), BYTES[:, :3]], {"opset": 21, "block_size": 3}),
        ("DynamicQuantizeMatMul", [floats(2, 3, 8), WEIGHT, *PER_COLUMN, floats(4)], MICROSOFT),
        ("MatMulIntegerToFloat", [BYTES, WEIGHT, IN[0], PER_COLUMN[0], IN[1], PER_COLUMN[1], floats(4)], MICROSOFT),
    ],
)
def test_requantising_is_within_one_step(operator, operands, settings):
    check_node(operator, *operands, steps=1, **settings)


@pytest.mark.parametrize("opset", [11, 13])
def test_quantized_softmax_follows_the_opset_that_it_names(opset):
    nodes = [node("QLinearSoftmax", ["x", *"abcd"], ["y"], opset=opset, axis=2, **MICROSOFT)]
    model = make_model(nodes, {"x": IMAGE}, ["y"], dict(zip("abcd", IN + PROBABILITY)), domains=["com.microsoft"])
    assert_like_onnx_runtime(model, {"x": IMAGE}, steps=1)


def test_quantized_concat_is_a_float_concat_between_conversions():
    nodes = [node("QLinearConcat", [*"cd", "x", *"ab", "x", *"cd"], ["y"], axis=-1, **MICROSOFT)]
    model = make_model(nodes, {"x": BYTES}, ["y"], dict(zip("abcd", IN + OUT)), domains=["com.microsoft"])
    loaded = assert_like_onnx_runtime(model, {"x": BYTES}, steps=1)
    assert op_names(loaded) == ["Dequantize", "Dequantize", "Concat", "Quantize"]


def test_integer_products_are_exact():
    check_node("MatMulInteger", integers(np.uint8, 2, 3, 8), integers(np.uint8, 8, 4), IN[1], integers(np.uint8, 4))
    check_node("MatMulInteger", BYTES, WEIGHT[:, 0])
    check_node("ConvInteger", IMAGE, KERNEL.view(np.uint8), IN[1], OUT[1], group=2, auto_pad="SAME_LOWER")


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("depth", [64, 40])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_matmul_n_bits_stays_packed(bits, depth, has_zero_points):
    blocks = -(-depth // 16)
    zero_points = integers(np.uint8, 5 * -(-blocks * bits // 8)) if has_zero_points else None
    constants = integers(np.uint8, 5, blocks, 2 * bits), floats(5 * blocks) / 16, zero_points, None, floats(5)
    settings = {"K": depth, "N": 5, "bits": bits, "block_size": 16, **MICROSOFT}
    (linear,) = check_node("MatMulNBits", floats(2, 3, depth), *constants, **settings).graph.outputs
    assert is_compressed_constant(weight := linear.operands[1])
    assert weight.operands[0].dtype.name == f"uint{bits}"


def test_matmul_n_bits_with_float_zero_points_and_reordered_blocks():
    blocks = np.random.default_rng(0).permutation(np.arange(32, dtype=np.int32) // 16)
    constants = integers(np.uint8, 4, 2, 8), floats(8), floats(8, seed=1) + 8, blocks
    check_node("MatMulNBits", floats(3, 32), *constants, K=32, N=4, block_size=16, **MICROSOFT)


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("storage", ["int4", "uint4", "packed", "bytes"])
def test_gather_block_quantized(storage, has_zero_points):
    def stored(name, length):
        if storage in ("packed", "bytes"):
            data = integers(np.uint8, 6, length if storage == "bytes" else (length + 1) // 2)
            return helper.make_tensor(name, TensorProto.UINT8, data.shape, data)
        numbers = integers(np.uint8, 6, length).astype(int) % 16 - 8 * (storage == "int4")
        return helper.make_tensor(name, getattr(TensorProto, storage.upper()), numbers.shape, numbers)

    operands, bits = ["table", "x", "scales", "zero_points"][: 3 + has_zero_points], 8 if storage == "bytes" else 4
    nodes = [node("GatherBlockQuantized", operands, ["y"], block_size=16, bits=bits, **MICROSOFT)]
    model = make_model(nodes, {"x": i64(5, -2, 0)}, ["y"], {"scales": floats(6, 3)}, 21, ["com.microsoft"])
    model.graph.initializer.extend([stored("table", 48), stored("zero_points", 3)])
    loaded = assert_like_onnx_runtime(model, {"x": i64(5, -2, 0)})
    assert op_names(loaded) == ["Dequantize", "Gather"]
