"""The operators that ONNX 1.24 added. The expected values follow the specification's formulas and examples."""

import math

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import irbridge
from irbridge.errors import InvalidModelError, UnsupportedError
from tests.frontends.onnx.operators.single_node import Fixed
from tests.support import tosa_reference
from tests.support.networks import normal
from tests.support.onnx_runtime import run_onnx

HAS_CODEBOOKS = onnx.defs.has("DequantizePacked")


def single(operator, operands, outputs=1, named=(), domain="", **attributes):
    """Returns a model of one node and its feeds. No shape is inferred, since the installed onnx may be older."""
    names = ["" if x is None else f"in{index}" for index, x in enumerate(operands)]
    feeds = {name: x for name, x in zip(names, operands) if isinstance(x, np.ndarray)}
    inputs = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), ["n" if size in named else size for size in x.shape]
        )
        for name, x in feeds.items()
    ]
    constants = [numpy_helper.from_array(x.array, name) for name, x in zip(names, operands) if isinstance(x, Fixed)]
    results = [f"out{index}" for index in range(outputs)]
    node = helper.make_node(operator, names, results, domain=domain, **attributes)
    graph = helper.make_graph([node], "test", inputs, [onnx.ValueInfoProto(name=name) for name in results], constants)
    opsets = [helper.make_opsetid("", 29), helper.make_opsetid("ai.onnx.preview", 1)]
    return helper.make_model(graph, opset_imports=opsets), feeds


@pytest.fixture
def check(tmp_path):
    """Converts the node to older operators, and runs those on ONNX Runtime."""

    def check(operator, operands, expected, **options):
        model, feeds = single(operator, operands, len(expected), **options)
        irbridge.convert(model, tmp_path / "m.onnx")
        for got, wanted in zip(run_onnx(tmp_path / "m.onnx", feeds).values(), expected, strict=True):
            assert got.shape == np.shape(wanted)
            np.testing.assert_allclose(got, wanted, rtol=1e-4 if got.dtype.kind == "f" else 0, atol=1e-4)

    return check


def test_gated_activations(check):
    a, b = normal(2, 3, 4)
    check("SwiGLU", [a, b], [a / (1 + np.exp(-0.5 * a)) * b], alpha=0.5)
    check("GeGLU", [a, b], [a / 2 * (1 + np.vectorize(math.erf)(a / 2**0.5)) * b])
    with pytest.raises(InvalidModelError, match="one shape"):
        irbridge.load(single("GeGLU", [a, b[:1]])[0])


@pytest.mark.parametrize("named", [(), [5]])
def test_a_running_log_sum_keeps_early_sums_and_special_values(check, named):
    x = np.float32([[-1000, -999, 0, 1000, 1], [-np.inf, -np.inf, 1, np.inf, np.inf], [1, 2, np.nan, 3, np.inf]])
    with np.errstate(invalid="ignore"):
        check("LogCumSumExp", [x], [np.logaddexp.accumulate(x, 1)], axis=-1, named=named)


@pytest.mark.parametrize(("rows", "named"), [(1, ()), (7, ()), (7, [7])])
@pytest.mark.parametrize("transposed", [0, 1])
def test_grouped_products(check, rows, named, transposed):
    x, weights, bias = normal(rows, 3), normal(4, 3, 5, seed=1), normal(4, 5, seed=2)
    groups = np.random.default_rng(0).integers(4, size=(rows, 2))
    expected = np.einsum("mk,mskn->msn", x, weights[groups]) + bias[groups]
    given = Fixed(weights.swapaxes(1, 2) if transposed else weights)
    check("GroupedMatMul", [x, given, groups, bias], [expected], transB=transposed, named=named)


@pytest.mark.parametrize("past", [None, normal(2, 3, 4, seed=3)])
def test_a_causal_convolution_hands_on_its_last_samples(check, past):
    x, weight = normal(2, 3, 1), normal(3, 1, 3, seed=1)
    samples = np.concatenate([np.zeros((2, 3, 4)) if past is None else past, x], 2)
    y = (samples[..., ::2] * weight[:, 0]).sum(2, keepdims=True)
    expected = [y / (1 + np.exp(-y)), samples[..., 1:]]
    check("CausalConvWithState", [x, Fixed(weight), None, past], expected, dilation=2, activation="silu")


@pytest.mark.parametrize(("length", "named"), [(5, ()), (19, ()), (19, [19])])
@pytest.mark.parametrize(("queries", "values"), [(4, 0), (2, 4)])
def test_the_gated_delta_rule(check, length, named, queries, values):
    heads = values or 2
    sizes = (queries, 3), (2, 3), (heads, 2), (heads, 3), (heads, 1)
    q, k, v, decay, beta = (normal(2, length, *size, seed=seed) / 3 for seed, size in enumerate(sizes))
    past = state = normal(2, heads, 3, 2, seed=9)
    states, outputs = [], []
    for t in range(length):
        key, state = k[:, t].repeat(heads // 2, 1), np.exp(decay[:, t, ..., None]) * state
        update = beta[:, t] * (v[:, t] - np.einsum("bhkv,bhk->bhv", state, key))
        states.append(state := state + key[..., None] * update[:, :, None])
        outputs.append(np.einsum("bhk,bhkv->bhv", q[:, t].repeat(4 // queries, 1), state.repeat(4 // heads, 1)))
    q, k, v, decay, beta, output = (x.reshape(2, length, -1) for x in (q, k, v, decay, beta, np.stack(outputs, 1)))
    expected = [output / 3**0.5, state, np.stack(states, 1)]
    counts = {"q_num_heads": queries, "kv_num_heads": 2, "v_num_heads": values}
    check("LinearAttention", [q, k, v, past, decay, beta], expected, named=named, **counts)


def test_flex_attention_applies_both_modifiers(check):
    def modifier(operator):
        x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
        return helper.make_graph([helper.make_node(operator, ["x"], ["y"])], operator, [x], [y])

    q, k, v = normal(1, 4, 3, 8), normal(1, 2, 5, 8, seed=1), normal(1, 2, 5, 6, seed=2)
    weights = np.exp(np.tanh(q @ k.repeat(2, 1).swapaxes(2, 3) / 8**0.5))
    expected = np.sqrt(weights / weights.sum(3, keepdims=True)) @ v.repeat(2, 1)
    modifiers = {"score_mod": modifier("Tanh"), "prob_mod": modifier("Sqrt")}
    check("FlexAttention", [q, k, v], [expected], domain="ai.onnx.preview", **modifiers)


@pytest.mark.parametrize("word", [np.uint8, np.uint32])
@pytest.mark.parametrize(("radix", "group"), [(8, 1), (256, 1), (3, 5), (3, 39), (200, 8)])
def test_packing_agrees_with_python_integers(check, word, radix, group):
    digits, bits = np.random.default_rng(0).integers(radix, size=(43, 2)).astype(np.uint8), 8 * word().itemsize
    width = (radix**group - 1).bit_length()
    streams = [
        sum(int(digit) * radix ** (at % group) << at // group * width for at, digit in enumerate(row))
        for row in digits.T
    ]
    count = math.ceil(math.ceil(43 / group) * width / bits)
    words = np.array([[stream >> at * bits & 2**bits - 1 for stream in streams] for at in range(count)], word)
    options = {"axis": 0, "radix": radix, "group_size": group}
    check("Pack", [digits], [words], output_type=helper.np_dtype_to_tensor_dtype(words.dtype), **options)
    check("Unpack", [words, Fixed(43)], [digits], **options)


GGUF = {
    "q1_0": (128, 18, 3.11103792),
    "q2_0": (64, 18, 3.53626339),
    "q4_0": (32, 18, 6.05392132),
    "q4_1": (32, 20, 3.70149655),
    "q5_0": (32, 22, 9.21044147),
    "q5_1": (32, 24, -8.59894166),
    "q8_0": (32, 34, 3.34604384),
    "q8_1": (32, 36, 9.66896695),
    "q2_k": (256, 84, 2.15266951),
    "q3_k": (256, 110, -3.72658855),
    "q4_k": (256, 144, 28.4721547),
    "q5_k": (256, 176, 20.0857431),
    "q6_k": (256, 210, 21.0782045),
    "q8_k": (256, 292, -3.42503048),
    "iq4_nl": (32, 18, 13.3160418),
    "iq4_xs": (256, 136, 193.066905),
    "tq1_0": (256, 54, -16.061225),
    "tq2_0": (256, 66, 19.5951632),
    "mxfp4": (32, 17, -327402.44),
    "nvfp4": (64, 36, -5.58490996),
}
"""The elements and the bytes of a block, and the `checksum` of what ONNX 1.24's reference decodes from `payload`."""


def payload(block_bytes):
    """Returns four blocks. Bit 6 is clear in the bytes that can hold an exponent, so no scale overflows."""
    data = (np.arange(4 * block_bytes) ** 2 * 2654435761 >> 9).astype(np.uint8).reshape(4, -1)
    data[:, 1::2] &= 0xBF
    data[:, 0] &= 0xBF
    return data.ravel()


def checksum(y):
    return float((np.cbrt(y.astype(np.float64)).ravel() * np.cos(np.arange(y.size))).sum())


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("name", GGUF)
def test_gguf_formats(name, is_constant):
    elements, block_bytes, expected = GGUF[name]
    data = payload(block_bytes)
    operand, shape = Fixed(data) if is_constant else data, [2, 2 * elements]
    model, feeds = single("DequantizePacked", [operand], format=f"gguf:{name}", shape=shape)
    assert checksum(irbridge.run(irbridge.load(model), feeds)["out0"]) == pytest.approx(expected, rel=1e-6)


def test_a_gguf_weight_stays_compressed(tmp_path):
    data = np.tile(np.frombuffer(np.float16(0.5).tobytes() + bytes(range(0xF0, 0x100)), np.uint8), 2048)
    model, _ = single("DequantizePacked", [Fixed(data)], format="gguf:q4_0", shape=[256, 256])
    irbridge.convert(model, tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").stat().st_size < 1.2 * data.size
    expected = np.tile(np.float32([*range(-8, 8), *[7] * 16]) / 2, (256, 8))
    np.testing.assert_array_equal(run_onnx(tmp_path / "m.onnx", {})["out0"], expected)
    irbridge.convert(model, tmp_path / "m.tosa")
    np.testing.assert_array_equal(*tosa_reference.run(tmp_path / "m.tosa", {}).values(), expected)


def test_a_format_with_codebooks_needs_the_onnx_that_has_them(tmp_path):
    block = np.frombuffer(np.float16(2).tobytes() + bytes(64), np.uint8)
    model, _ = single("DequantizePacked", [Fixed(block)], format="gguf:iq2_xxs", shape=[256])
    if HAS_CODEBOOKS:  # The first vector of this codebook is all 8, and a scale of 0 stands for 1/8.
        np.testing.assert_array_equal(irbridge.run(irbridge.load(model), {})["out0"], np.full(256, 2))
    else:
        with pytest.raises(UnsupportedError, match=r"onnx 1\.24"):
            irbridge.convert(model, tmp_path / "m.tosa")
