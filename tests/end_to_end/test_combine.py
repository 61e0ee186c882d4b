"""Several functions in one result: shared weights, shared caches, and conversions that keep them all."""

import numpy as np
import onnx
import pytest

import irbridge
from irbridge.errors import UnsupportedError, UsageError
from tests.passes.kv_cache import decoders
from tests.support import coreml_runtime
from tests.support.coreml_cases import onnx_model
from tests.support.networks import normal
from tests.support.onnx_runtime import run_onnx

CAPACITY, HEARD = 8, 5
SUFFIXES = [".mlpackage", ".tflite"]
SIZES = {"dims": {"heard": HEARD}, "kv_cache": CAPACITY}


def layer(activation="Relu", seed=0):
    return onnx_model(
        "float[n, 128] x", f"h = MatMul(x, w) y = {activation}(h)", w=normal(128, 128, seed=seed, scale=0.1)
    )


def assert_translates(first, step, atol=0.03):
    """Two texts follow each other with no reset, and each gives the logits of the decoder that has no past."""
    for seed, length in enumerate((CAPACITY, 5)):
        tokens = np.random.default_rng(seed).integers(0, decoders.WORDS, (1, length))
        memory = normal(1, HEARD, decoders.WIDTH, seed=seed)
        logits = [first({"input_ids": tokens[:, :3], "memory": memory})]
        logits += [
            step({"input_ids": tokens[:, at : at + 1], "position_ids": np.array([[at]])}) for at in range(3, length)
        ]
        feeds = {"input_ids": tokens, "memory": memory, "position_ids": np.arange(length)[None]}
        expected = run_onnx(decoders.first_call(), feeds | {"attention_mask": np.ones_like(tokens)})["logits"]
        np.testing.assert_allclose(np.concatenate(logits, 1), expected, atol=atol)


def calls(path):
    if path.suffix == ".mlpackage":
        state = {}
        return [
            lambda feeds, name=name: coreml_runtime.run(path, feeds, state, name)["logits"]
            for name in ("first", "step")
        ]
    interpreter = pytest.importorskip("ai_edge_litert.interpreter").Interpreter(str(path))
    return [
        lambda feeds, run=run: run(**feeds)["logits"]
        for run in map(interpreter.get_signature_runner, ("first", "step"))
    ]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_first_call_and_a_step_share_every_cache(tmp_path, suffix):
    sources, path = {"first": decoders.first_call(), "step": decoders.step()}, tmp_path / f"m{suffix}"
    report = irbridge.combine(sources, path, verify=True, **SIZES)
    inputs = {name: [port.name for port in each.result.inputs] for name, each in report.functions.items()}
    assert inputs == {"first": ["input_ids", "memory"], "step": ["input_ids", "position_ids"]}
    assert_translates(*calls(path))
    assert irbridge.verify(decoders.step(), path, function="step")
    assert not irbridge.verify(
        decoders.with_swapped_outputs(decoders.first_call(), "present_key", "present_value"), path
    )
    for other in SUFFIXES[: 1 + (suffix == ".mlpackage")][::-1]:
        again = irbridge.convert(
            path, tmp_path / f"again{other}", verify=True, precision="fp16" if suffix != ".mlpackage" else "keep"
        )
        assert list(again.functions) == ["first", "step"]
    assert_translates(*calls(tmp_path / "again.mlpackage"), atol=0.2)


def test_a_merged_decoder_gives_the_same_two_functions(tmp_path):
    onnx.save(decoders.merged_translator(), source := tmp_path / "merged.onnx")
    irbridge.convert(source, path := tmp_path / "m.mlpackage", verify=True, **SIZES)
    assert_translates(*calls(path))
    assert irbridge.verify(source, path)
    for sources in ({"decoder": source}, {"first": source, "step": source}):
        assert list(irbridge.combine(sources, path, **SIZES).functions) == ["first", "step"]


def test_one_source_serves_with_two_sizes(command, tmp_path):
    onnx.save(decoders.plain(), source := tmp_path / "decoder.onnx")
    path, flags = tmp_path / "m.mlpackage", ("--kv-cache", CAPACITY, "--dim", "first:tokens=4", "--dim", "tokens=1")
    status, text = command("combine", f"first={source}", f"step={source}", "-o", path, *flags, "--verify")
    assert status == 0 and "function step" in text
    (prompt, step), tokens = calls(path), np.array([[3, 1, 4, 1, 5]])
    prompt({"input_ids": tokens[:, :4], "position_ids": np.arange(4)[None]})
    last = step({"input_ids": tokens[:, 4:], "position_ids": np.array([[4]])})
    np.testing.assert_allclose(last, decoders.whole_text(decoders.plain(), tokens[0])[:, 4:], atol=0.03)


def test_unrelated_decoders_keep_their_own_caches(tmp_path):
    other = decoders.plain()
    for tensor in (x for x in other.graph.initializer if len(x.dims) == 2):
        tensor.raw_data = (onnx.numpy_helper.to_array(tensor) * np.float32(1.1)).tobytes()
    report = irbridge.combine(
        {"a": decoders.plain(), "b": other}, tmp_path / "m.tflite", kv_cache=CAPACITY, verify=True
    )
    assert [each.result.states[0].name for each in report.functions.values()] == ["past_key", "b_past_key"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("options", [{}, {"weights": "int8"}, {"precision": "fp16"}])
def test_each_weight_is_stored_once(tmp_path, suffix, options):
    alone = irbridge.convert(layer(), tmp_path / f"a{suffix}", **options)
    both = irbridge.combine({"a": layer(), "b": layer("Tanh")}, tmp_path / f"m{suffix}", verify=True, **options)
    assert both.result.size < 1.25 * alone.result.size


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_converting_keeps_every_function_and_verify_checks_each(tmp_path, suffix):
    path, other = tmp_path / "m.mlpackage", tmp_path / f"other{suffix}"
    irbridge.combine({"z": layer(), "a": layer("Tanh")}, path, rename={"a:y": "bounded"})
    report = irbridge.convert(path, other, dims={"a:n": 3}, report=[tmp_path / "r.json", tmp_path / "r.html"])
    assert [(x.result.inputs[0].shape[0], x.result.outputs[0].name) for x in report.functions.values()] == [
        ("n", "y"),
        (3, "bounded"),
    ]
    assert (tmp_path / "r.a.html").exists() and irbridge.verify(path, other)
    assert not irbridge.convert(path, other, function="a").functions
    assert "default among" in str(irbridge.convert(path, tmp_path / "m.onnx"))
    irbridge.combine({"z": layer(), "a": layer("Tanh", seed=1)}, other)
    assert [y.name for y in irbridge.verify(path, other).outputs if not y.ok] == ["a: bounded"]
    irbridge.combine({"z": layer(), "b": layer()}, other)
    assert "no such function" in str(irbridge.verify(path, other))


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("m.onnx", {}, UsageError, "cannot hold several functions"),
        ("m.mlpackage", {"kv_cache": CAPACITY}, UnsupportedError, "a state has a fixed size; pass dims="),
        ("m.mlpackage", {"dims": {"width": 2}}, UsageError, "'width' suits none of the functions"),
        ("m.mlpackage", {**SIZES, "deployment_target": "ios17"}, UnsupportedError, "iOS 18"),
    ],
)
def test_what_cannot_be_combined_is_refused(tmp_path, name, options, error, message):
    with pytest.raises(error, match=message):
        irbridge.combine({"first": decoders.first_call(), "step": decoders.step()}, tmp_path / name, **options)
    assert not (tmp_path / name).exists()
