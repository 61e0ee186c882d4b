"""A small decoder of contrib operators, with its key-value cache as inputs and outputs, in all three formats."""

import numpy as np
import pytest
from onnx import helper

import irbridge
from tests.frontends.onnx.operators.single_node import MICROSOFT, assert_same, narrowed, normal
from tests.support import coreml_runtime, tosa_reference
from tests.support.onnx_runtime import make_model, run_onnx

WIDTH, HEAD, WORDS, LAYERS = 32, 16, 11, 2
CACHES = [f"{kind}{layer}" for layer in range(LAYERS) for kind in ("key", "value")]


def node(operator, inputs, outputs, **attributes):
    return helper.make_node(operator, inputs.split(), [name.strip("_") for name in outputs.split()], **attributes)


def layer_nodes(i):
    cache = f"past_key{i} past_value{i} last total cos sin"
    heads = {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1, "domain": MICROSOFT}
    return [
        node("SimplifiedLayerNormalization", f"x{i} gain", f"normal{i}"),
        *(node("MatMul", f"normal{i} to_{part}{i}", f"{part}{i}") for part in "qkv"),
        node("GroupQueryAttention", f"q{i} k{i} v{i} {cache}", f"mixed{i} key{i} value{i}", **heads),
        node("SkipSimplifiedLayerNormalization", f"mixed{i} x{i} gain", f"h{i} _ _ sum{i}", domain=MICROSOFT),
        node("FusedMatMul", f"h{i} to_q{i}", f"wide{i}", transB=1, domain=MICROSOFT),
        node("FastGelu", f"wide{i}", f"active{i}", domain=MICROSOFT),
        node("Add", f"active{i} sum{i}", f"x{i + 1}"),
    ]


@pytest.fixture(scope="module")
def decoder():
    rng, angles = np.random.default_rng(0), np.outer(np.arange(32), 0.5 ** np.arange(HEAD // 2))
    constants = {"words": normal(rng, WORDS, WIDTH), "gain": normal(rng, WIDTH), "one": np.int64(1), "axes": [1]}
    constants |= {"cos": np.float32(np.cos(angles)), "sin": np.float32(np.sin(angles))}
    for layer in range(LAYERS):
        constants |= {f"to_{part}{layer}": normal(rng, WIDTH, n) / 6 for part, n in zip("qkv", (WIDTH, HEAD, HEAD))}
    nodes = [
        node("ReduceSum", "mask axes", "count"),
        node("Sub", "count one", "last64"),
        node("Cast", "last64", "last", to=6),
        node("Shape", "mask", "shape"),
        node("Gather", "shape one", "total64"),
        node("Cast", "total64", "total", to=6),
        node("Gather", "words tokens", "x0"),
        *(made for layer in range(LAYERS) for made in layer_nodes(layer)),
        node("FusedMatMul", f"x{LAYERS} words", "logits", transB=1, domain=MICROSOFT),
    ]
    inputs = {"tokens": (np.int64, ["batch", "new"]), "mask": (np.int64, ["batch", "all"])}
    inputs |= {f"past_{name}": (np.float32, ["batch", 1, "past", HEAD]) for name in CACHES}
    return make_model(nodes, inputs, ["logits", *CACHES], constants, domains=[MICROSOFT])


def steps(decoder):
    """The feeds and ONNX Runtime's results for a prompt, a continuation of it, and a single token."""
    caches, total = {name: np.zeros((1, 1, 0, HEAD), np.float32) for name in CACHES}, 0
    for tokens in ([3, 1, 4], [1, 5], [9]):
        total += len(tokens)
        feeds = {"tokens": np.int64([tokens]), "mask": np.ones((1, total), np.int64)}
        feeds |= {f"past_{name}": caches[name] for name in CACHES}
        caches = run_onnx(decoder, feeds)
        yield feeds, caches


def test_onnx_keeps_every_size_open(decoder, tmp_path):
    irbridge.convert(decoder, tmp_path / "model.onnx")
    for feeds, expected in steps(decoder):
        assert_same(run_onnx(tmp_path / "model.onnx", feeds), expected, 1e-4)


def test_core_ml_keeps_every_size_open(decoder, tmp_path):
    irbridge.convert(decoder, tmp_path / "model.mlpackage", dims={"batch": 1, "past": (1, 31), "all": (1, 32)})
    for feeds, expected in list(steps(decoder))[1:]:
        assert_same(coreml_runtime.run(tmp_path / "model.mlpackage", narrowed(feeds)), expected, 1e-4)


def test_tosa_takes_pinned_sizes(decoder, tmp_path):
    for feeds, expected in list(steps(decoder))[1:]:
        irbridge.convert(decoder, tmp_path / "model.tosa", shapes={name: x.shape for name, x in feeds.items()})
        assert_same(tosa_reference.run(tmp_path / "model.tosa", narrowed(feeds)), expected, 1e-4)
