"""--kv-cache: the result generates what the source gives for a whole text."""

import numpy as np
import onnx
import pytest
from onnx import helper

import irbridge
from irbridge.analysis import decoder_inputs
from irbridge.errors import UnsupportedError, UsageError
from tests.passes.kv_cache import decoders
from tests.support import coreml_runtime, tosa_reference
from tests.support.networks import residual_network
from tests.support.onnx_runtime import run_onnx

CAPACITY = 8
DECODERS = {
    **{mask: lambda mask=mask: decoders.plain(mask) for mask in decoders.MASKS if mask != "none"},
    "spelled out": lambda: decoders.plain(softmax="spelled out"),
    "sink": lambda: decoders.plain(softmax="sink"),
    "assigned by coordinates": lambda: decoders.plain(assignment="by coordinates"),
    "assigned by rows": lambda: decoders.plain(assignment="by rows"),
    "fused": decoders.fused,
    "stacked": decoders.stacked,
    "merged": decoders.merged,
}


def on_onnx_runtime(path):
    names, state = [x.name for x in onnx.load(path).graph.input], {}
    assert names[:2] == ["input_ids", "position_ids"]

    def step(feeds):
        logits, *new = run_onnx(path, feeds | state).values()
        state.update(zip(names[2:], new, strict=True))
        return logits

    return step


def on_core_ml(path):
    state = {}
    return lambda feeds: coreml_runtime.run(path, feeds, state)["logits"]


def assert_generates(source, step, *texts, atol=1e-4):
    """Each text is given by the lengths of its calls. There is no reset between texts."""
    for seed, counts in enumerate(texts):
        tokens, ends = np.random.default_rng(seed).integers(0, decoders.WORDS, sum(counts)), np.cumsum(counts)[:-1]
        calls = zip(np.split(tokens, ends), np.split(np.arange(len(tokens)), ends))
        logits = [step({"input_ids": ids[None], "position_ids": places[None]}) for ids, places in calls]
        np.testing.assert_allclose(np.concatenate(logits, 1), decoders.whole_text(source, tokens), atol=atol)


@pytest.mark.parametrize("name", DECODERS)
@pytest.mark.parametrize("count", [None, 1, decoders.HEADS])
def test_each_kind_of_decoder(tmp_path, name, count):
    source, path = DECODERS[name](), tmp_path / "m.onnx"
    irbridge.convert(source, path, kv_cache=CAPACITY, dims={"tokens": count} if count else {}, verify=name != "merged")
    texts = [[count] * (CAPACITY // count), [count] * 2] if count else [[3, 1, 2, 1, 1], [2, 1], [CAPACITY]]
    assert_generates(source, on_onnx_runtime(path), *texts)


@pytest.mark.parametrize("make", [lambda: decoders.plain("by positions"), decoders.rotary])
def test_ports_are_found_without_their_names(tmp_path, make):
    irbridge.convert(decoders.anonymous(make()), path := tmp_path / "m.onnx", kv_cache=CAPACITY, verify=True)
    assert_generates(make(), on_onnx_runtime(path), [3, 1, 4])


@pytest.mark.parametrize("name", ["speaker_ids", "composer_ids", "pos_tags"])
def test_an_input_that_is_only_looked_up_stays(tmp_path, name):
    source = decoders.renamed(decoders.with_speakers(), speaker_ids=name)
    irbridge.convert(source, path := tmp_path / "m.onnx", kv_cache=CAPACITY, verify=True)
    feeds = {"input_ids": np.array([[4, 5, 6]]), name: np.array([[9, 9, 2]])}
    pasts = dict.fromkeys(("past_key", "past_value"), np.zeros((1, decoders.HEADS, 0, decoders.SIZE), "f"))
    expected = run_onnx(source, feeds | pasts | {"attention_mask": np.ones((1, 3), np.int64)})["logits"]
    np.testing.assert_allclose(
        run_onnx(path, feeds | {"position_ids": np.arange(3)[None]})["logits"], expected, atol=1e-4
    )


def test_verify_tests_what_was_taken_for_the_positions(tmp_path, monkeypatch):
    monkeypatch.setattr(decoder_inputs, "bounds_attention", lambda graph, x: True)
    with pytest.raises(irbridge.VerificationError, match="'speaker_ids' was taken for the positions"):
        irbridge.convert(decoders.with_speakers(), tmp_path / "m.onnx", kv_cache=CAPACITY, verify=True)


def test_one_more_state_stays_an_input_and_an_output(tmp_path):
    report = irbridge.convert(decoders.with_running_sum(), tmp_path / "m.onnx", kv_cache=CAPACITY, verify=True)
    assert [port.name for port in report.result.outputs] == ["logits", "new_sum"]


def test_outputs_may_be_chosen_without_the_presents(tmp_path):
    source, path = with_output(decoders.plain(), "weights"), tmp_path / "m.onnx"
    irbridge.convert(source, path, kv_cache=CAPACITY, outputs=["logits"], verify=True)
    assert_generates(source, on_onnx_runtime(path), [3, 1, 4])
    assert irbridge.verify(source, path, outputs=["logits"])


def test_a_decoder_may_be_a_classifier(tmp_path):
    options = {"labels": list(map(str, range(decoders.WORDS))), "dims": {"tokens": 1, "batch": 1}, "verify": True}
    report = irbridge.convert(decoders.plain(), tmp_path / "m.mlpackage", kv_cache=CAPACITY, **options)
    assert report.verification.tolerance == 0.03 and report.verification.samples == 4


def test_verify_notices_a_cache_that_forgets(tmp_path):
    irbridge.convert(decoders.plain(), path := tmp_path / "m.onnx", kv_cache=CAPACITY, dims={"tokens": 1})
    model = onnx.load(path)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(np.arange(CAPACITY) < 1)[:, None], "kept"))
    for name in [y.name for y in model.graph.output[1:]]:
        for node in model.graph.node:
            for side in (node.input, node.output):
                side[:] = [f"whole {x}" if x == name else x for x in side]
        model.graph.node.append(helper.make_node("Mul", [f"whole {name}", "kept"], [name]))
    assert irbridge.verify(decoders.plain(), model).first_divergence.node == "key"


@pytest.mark.parametrize(("weight", "node"), [("wq", "q_flat"), ("wv", "v_flat"), ("head", "logits")])
@pytest.mark.parametrize("name", ["m.onnx", "m.mlpackage"])
def test_a_mismatch_is_traced_to_its_layer(tmp_path, name, weight, node):
    spoiled = decoders.plain()
    (tensor,) = (x for x in spoiled.graph.initializer if x.name == weight)
    tensor.raw_data = (onnx.numpy_helper.to_array(tensor) * np.float32(1.3)).tobytes()
    irbridge.convert(spoiled, tmp_path / name, kv_cache=CAPACITY)
    assert irbridge.verify(decoders.plain(), tmp_path / name).first_divergence.node == node


def test_a_decoder_s_data_is_used_or_refused(tmp_path):
    irbridge.convert(source := decoders.plain(), path := tmp_path / "m.onnx", kv_cache=CAPACITY)
    texts = [{"input_ids": np.array([[5, 6, 7]])}, {"input_ids": np.array([[8, 9]])}]
    np.savez(tmp_path / "stack.npz", input_ids=np.ones((3, 1, 4), np.int64))
    assert [irbridge.verify(source, path, data).samples for data in (texts, tmp_path / "stack.npz")] == [8, 12]
    with pytest.raises(UsageError, match="data for 'tokens', which is no input"):
        irbridge.verify(source, path, {"tokens": np.array([[5]])})


@pytest.mark.parametrize("options", [{}, {"precision": "fp16", "weights": "int8"}, {"dims": {"tokens": {1, 3}}}])
def test_core_ml_updates_its_state_in_place(tmp_path, options):
    irbridge.convert(source := decoders.fused(), path := tmp_path / "m.mlpackage", kv_cache=CAPACITY, **options)
    described = coreml_runtime.specification(path).description
    assert [list(x.type.stateType.arrayType.shape) for x in described.state] == [[1, 2, CAPACITY, 16]] * 2
    updates = [op for op in coreml_runtime.load(path).operations if op.op_type == "slice_update"]
    assert [op.x.op.op_type for op in updates] == ["read_state"] * 2
    assert [[user.op_type for user in op.outputs[0].child_ops] for op in updates] == [["coreml_update_state"]] * 2
    assert_generates(source, on_core_ml(path), [3, 1, 3, 1], [1], atol=0.6 if "weights" in options else 0.05)


def test_the_cache_stays_state_in_tosa_and_beyond(tmp_path):
    source, tosa = decoders.plain("window"), tmp_path / "m.tosa"
    irbridge.convert(source, tmp_path / "m.mlpackage", kv_cache=CAPACITY)
    report = irbridge.convert(tmp_path / "m.mlpackage", tosa, dims={"tokens": 1}, verify=True)
    assert report.requirements["extensions"] == ["variable"]
    assert_generates(source, lambda feeds: tosa_reference.run(tosa, feeds)["logits"], [1], atol=0.02)
    irbridge.convert(tosa, path := tmp_path / "m.onnx")
    step = on_onnx_runtime(path)
    assert_generates(source, lambda feeds: step({k: np.int32(x) for k, x in feeds.items()}), [1] * CAPACITY, atol=0.02)
    assert irbridge.verify(source, tosa) and irbridge.verify(tosa, source)


def test_quantisation_leaves_the_positions_alone(tmp_path):
    source, tosa, path = decoders.plain(), tmp_path / "m.tosa", tmp_path / "m.onnx"
    samples = [{"input_ids": [[i * 7 % decoders.WORDS]], "position_ids": [[i % CAPACITY]]} for i in range(96)]
    irbridge.convert(source, tosa, kv_cache=CAPACITY, dims={"tokens": 1}, quantize="int8", calibration=samples)
    irbridge.convert(tosa, path)
    step = on_onnx_runtime(path)
    assert_generates(source, lambda feeds: step({k: np.int32(x) for k, x in feeds.items()}), [1] * CAPACITY, atol=1)


def test_the_result_also_runs_on_its_own_runtime(tmp_path):
    report = irbridge.convert(decoders.plain(), tmp_path / "m.onnx", kv_cache=CAPACITY, verify=True)
    assert report.verification.runtimes[1] == "irbridge's evaluator and ONNX Runtime"


def test_an_encoder_s_mask_stays_an_input(tmp_path):
    report = irbridge.convert(decoders.with_encoder(), tmp_path / "m.onnx", kv_cache=CAPACITY, verify=True)
    assert [port.name for port in report.result.inputs] == ["input_ids", "position_ids", "memory", "valid"]


def test_verify_notices_a_window_that_only_late_tokens_feel(tmp_path):
    irbridge.convert(decoders.plain(), path := tmp_path / "m.onnx", kv_cache=CAPACITY)
    windowed = decoders.plain("window")
    (size,) = (x for x in windowed.graph.initializer if x.name == "three")
    size.raw_data = np.int64(CAPACITY - 1).tobytes()
    assert not irbridge.verify(windowed, path)
    size.raw_data = np.int64(CAPACITY).tobytes()
    assert irbridge.verify(windowed, path, {"input_ids": np.array([[5, 6, 7]])})
    assert irbridge.verify(decoders.merged(), path)


def test_a_call_beyond_the_capacity_is_an_error(tmp_path):
    irbridge.convert(decoders.plain(), path := tmp_path / "m.mlpackage", kv_cache=CAPACITY)
    with pytest.raises(UsageError, match="2 elements from 7 do not lie within 8"):
        irbridge.run(path, {"input_ids": [[1, 2]], "position_ids": [[7, 8]]})


@pytest.mark.parametrize("positions", [[-2, -1], [7, 8], [8, 9], [0, 2]])
def test_positions_out_of_range_give_no_logits(tmp_path, positions):
    irbridge.convert(decoders.plain(), path := tmp_path / "m.onnx", kv_cache=CAPACITY)
    try:
        logits = on_onnx_runtime(path)({"input_ids": np.array([[1, 2]]), "position_ids": np.array([positions])})
    except Exception as error:  # The runtime's exceptions share no base class.
        assert "ONNXRuntimeError" in str(error)
    else:
        assert np.isnan(logits).all()


def with_output(model, name):
    model.graph.output.append(helper.make_empty_tensor_value_info(name))
    return model


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (residual_network()[0], {}, UnsupportedError, "no output is an input with something appended"),
        (decoders.plain(), {"dims": {"past": 4}}, UnsupportedError, "do not pin their length"),
        (decoders.plain(), {"dims": {"total": 4}}, UnsupportedError, "a mask must be"),
        (decoders.plain(), {"dims": {"batch": 2}}, UnsupportedError, "one text needs 1 in place of 2"),
        (decoders.plain(), {"dims": {"tokens": (1, 9)}}, UsageError, "may have 9 tokens"),
        (irbridge.load(decoders.plain(), outputs=["logits", "key"]), {}, UnsupportedError, "no output is the result"),
        (decoders.with_speakers(counts_positions=False), {}, UnsupportedError, "whether 'speaker_ids' holds"),
        (decoders.renamed(decoders.with_speakers(), speaker_ids="pos_ids"), {}, UnsupportedError, "whether 'pos_ids'"),
        (decoders.plain(), {"kv_cache": 40}, UsageError, "pass kv_cache=32 or less"),
        (decoders.fused(), {"kv_cache": 33}, UsageError, "pass kv_cache=32 or less"),
        (decoders.plain(), {"kv_cache": 0}, UsageError, "a number of tokens"),
        (decoders.plain(softmax="reversed"), {}, UnsupportedError, "its Reverse over the cache's length"),
        (with_output(decoders.plain(), "weights"), {}, UnsupportedError, "'weights' grows with the cache"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, model, options, error, message):
    with pytest.raises(error, match=message):
        irbridge.convert(model, tmp_path / "m.onnx", **{"kv_cache": CAPACITY, **options})
