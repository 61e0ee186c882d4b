import numpy as np
import pytest
from onnx import TensorProto, helper

import irbridge
from tests.frontends.onnx.operators.single_node import MICROSOFT, Fixed, assert_same, check, node_model, normal
from tests.support import tosa_reference
from tests.support.onnx_runtime import run_onnx

BATCH, LENGTH, PAST = 3, 5, 7
NAMED = {BATCH: "batch", LENGTH: "length", PAST: "past"}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("mode", range(4))
@pytest.mark.parametrize("softcap", [0.0, 1.5])
@pytest.mark.parametrize("is_causal", [0, 1])
def test_standard_attention_with_a_past(rng, is_causal, softcap, mode):
    new, past = normal(rng, 2, BATCH, LENGTH, 16), normal(rng, 2, BATCH, 2, PAST, 8)
    operands = [normal(rng, BATCH, LENGTH, 32), *new, normal(rng, LENGTH, 12), *past]
    options = {"is_causal": is_causal * (mode != 2), "softcap": softcap, "qk_matmul_output_mode": mode}
    check("Attention", operands, 4, named=NAMED, q_num_heads=4, kv_num_heads=2, **options)


@pytest.mark.parametrize("is_causal", [0, 1])
def test_standard_attention_with_hidden_keys(rng, is_causal):
    heads = [normal(rng, BATCH, 2, LENGTH, 4), normal(rng, BATCH, 2, PAST, 4), normal(rng, BATCH, 2, PAST, 6)]
    check("Attention", [*heads, rng.random((BATCH, 1, LENGTH, PAST)) < 0.3], named=NAMED, is_causal=is_causal)
    check("Attention", [*heads, None, None, None, np.int64([7, 6, 2])], named=NAMED, is_causal=is_causal, opset=24)


@pytest.mark.parametrize(("left", "right"), [(0, 0), (2, 1), (-1, 1), (1, -1)])
def test_a_sliding_window_is_a_banded_mask(rng, left, right):
    heads, ahead = list(normal(rng, 3, BATCH, 2, LENGTH, 4)), np.arange(LENGTH) - np.arange(LENGTH)[:, None]
    band = ((left < 0) | (ahead >= -left)) & ((right < 0) | (ahead <= right))
    expected, window = run_onnx(*node_model("Attention", [*heads, band])), {"left_window_size": left}
    check("Attention", heads, opset=25, named=NAMED, reference=lambda *_: expected, right_window_size=right, **window)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("turned", [4, 8])
def test_rotary_embeddings(rng, turned, interleaved):
    tables, positions = normal(rng, 2, 20, turned // 2), rng.integers(0, 20, (BATCH, LENGTH))
    options = {"interleaved": interleaved, "rotary_embedding_dim": turned, "num_heads": 2, "named": NAMED}
    for x in (normal(rng, BATCH, LENGTH, 16), normal(rng, BATCH, 2, LENGTH, 8)):
        check("RotaryEmbedding", [x, *tables, positions], **options)
        check("RotaryEmbedding", [x, *tables[:, positions]], **options)
        for given in (positions, np.int64([4])):
            check("RotaryEmbedding", [x, given, *tables], domain=MICROSOFT, **options)


def test_a_cache_length_that_is_data_is_taken_from_the_declared_result(rng, tmp_path):
    operands = [normal(rng, 1, 1, 64), None, None, *normal(rng, 2, 1, 1, PAST, 16), np.int32([PAST]), np.int32([8])]
    model, feeds = node_model("GroupQueryAttention", operands, 3, domain=MICROSOFT, num_heads=2, kv_num_heads=1)
    model.graph.output[1].CopyFrom(helper.make_tensor_value_info("out1", TensorProto.FLOAT, [1, 1, 8, 16]))
    irbridge.convert(model, tmp_path / "model.tosa")
    assert_same(tosa_reference.run(tmp_path / "model.tosa", feeds), run_onnx(model, feeds))


def test_rotary_embedding_finds_the_heads_from_its_tables(rng):
    check("RotaryEmbedding", [normal(rng, 1, LENGTH, 24), np.int64([2]), *normal(rng, 2, 9, 4)], domain=MICROSOFT)


def key_masks(rng, keys):
    flags = [rng.integers(0, 2, shape, np.int32) for shape in ((BATCH, keys), (BATCH, LENGTH, keys))]
    for mask in flags:
        mask[..., 0] = 1
    return [None, np.int32([keys, 1, 3]), *flags]


@pytest.mark.parametrize("unidirectional", [0, 1])
def test_attention_with_packed_weights(rng, unidirectional):
    x, weight, bias = normal(rng, BATCH, LENGTH, 8), Fixed(normal(rng, 8, 24) / 3), Fixed(normal(rng, 24))
    options = {"domain": MICROSOFT, "num_heads": 2, "unidirectional": unidirectional, "named": NAMED}
    for mask in key_masks(rng, PAST + LENGTH):
        check("Attention", [x, weight, bias, mask, normal(rng, 2, BATCH, 2, PAST, 4)], 2, **options)
    added, spans = normal(rng, 1, 2, LENGTH, LENGTH), np.int32([5, 4, 3, 0, 1 - unidirectional, 0])
    options |= {"qkv_hidden_sizes": [6, 6, 12], "scale": 0.3, "mask_filter_value": -3.0, "named": None}
    check("Attention", [x, weight, bias, spans, None, added], **options)


@pytest.mark.parametrize("unidirectional", [0, 1])
def test_multi_head_attention(rng, unidirectional):
    parts, bias, past = normal(rng, 3, BATCH, LENGTH, 8), Fixed(normal(rng, 24)), normal(rng, 2, BATCH, 2, PAST, 4)
    options = {"domain": MICROSOFT, "num_heads": 2, "unidirectional": unidirectional, "named": NAMED}
    for mask in key_masks(rng, PAST + LENGTH):
        check("MultiHeadAttention", [*parts, bias, mask, normal(rng, 1, 2, LENGTH, 12), *past], 3, **options)
    check("MultiHeadAttention", [*parts], **options)
    options["unidirectional"] = 0
    check("MultiHeadAttention", [parts[0], *past, bias], **options)
    check("MultiHeadAttention", [parts[0], normal(rng, BATCH, PAST, 8), normal(rng, BATCH, PAST, 12)], **options)


CACHES = {
    "a padded prompt": (LENGTH, 0, [4, 2, 3], LENGTH),
    "a prompt into a fixed cache": (LENGTH, 11, [4, 4, 4], LENGTH),
    "a token into a growing cache": (1, PAST, [7, 2, 4], PAST + 1),
    "a token into a fixed cache": (1, PAST, [4, 2, 0], 5),
    "more of one prompt": (LENGTH, PAST, [11], 12),
}


@pytest.mark.parametrize("cache", CACHES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_rotary": 1, "scale": 0.2},
        {"do_rotary": 1, "rotary_interleaved": 1, "softcap": 2.0},
        {"local_window_size": 3},
        {"smooth_softmax": 1},
        {"causal": 0},
    ],
    ids=str,
)
def test_group_query_attention(rng, options, cache):
    length, past, last, total = CACHES[cache]
    if "local_window_size" in options:  # The rows of padding have no specified result.
        last = [max(position, length - 1) for position in last]
    packed, pasts = normal(rng, len(last), length, 128), normal(rng, 2, len(last), 2, past, 16)
    rest = [*pasts, np.int32(last), np.array(total, np.int32), *normal(rng, 2 * ("do_rotary" in options), 20, 8)]
    for operands in (np.split(packed, [64, 96], 2), [packed, None, None]):
        heads = {"num_heads": 4, "kv_num_heads": 2}
        check("GroupQueryAttention", [*operands, *rest], 3, domain=MICROSOFT, named=NAMED, **heads, **options)


@pytest.mark.parametrize("cache", CACHES)
def test_group_query_attention_with_positions_a_bias_and_a_sink(rng, cache):
    length, past, last, total = CACHES[cache]
    batch = len(last)
    operands = [
        *(normal(rng, batch, length, 64), None, None, *normal(rng, 2, batch, 1, past, 16)),
        *(np.int32(last), Fixed(total, np.int32), *normal(rng, 2, 20, 8), rng.integers(0, 20, (batch, length))),
        *(normal(rng, batch, 1, length, total), normal(rng, 2)),
    ]
    check("GroupQueryAttention", operands, 3, domain=MICROSOFT, num_heads=2, kv_num_heads=1, do_rotary=1)
