"""What only the builder and the older converters write, against NumPy."""

import numpy as np
import pytest
from coremltools.models import MLModel
from coremltools.models.neural_network import quantization_utils

import irbridge
from tests.frontends.coreml.networks.field_mutation import mutate_fields
from tests.frontends.coreml.networks.legacy import check, inside, network, run
from tests.frontends.coreml.programs import floats
from tests.support import tosa_reference
from tests.support.mutation import fuzz
from tests.support.onnx_runtime import run_onnx

X, OTHER = floats(4, 3, 5), floats(4, 3, 5, seed=1)
VECTOR, ONE = floats(6), np.float32([1])


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


RANK_5 = {
    "flatten": (lambda n: n.add_flatten("l", 1, "x", "y"), X.transpose(1, 2, 0).reshape(-1, 1, 1)),
    "reshape": (
        lambda n: n.add_reshape("l", "x", "y", (2, 6, 5), 1),
        X.transpose(1, 2, 0).reshape(6, 5, 2).transpose(2, 0, 1),
    ),
    "permute to the sequence": (
        lambda n: n.add_permute("l", (3, 1, 2, 0), "x", "y"),
        np.moveaxis(X, 2, 0)[:, None, :, :, None],
    ),
    "repeat": (lambda n: n.add_sequence_repeat("l", 2, "x", "y"), np.stack([X, X])[:, None]),
    "sequence concat": (
        lambda n: n.add_elementwise("l", ["x", "z"], "y", "SEQUENCE_CONCAT"),
        np.stack([X, OTHER])[:, None],
    ),
    "average": (lambda n: n.add_elementwise("l", ["x", "z", "z"], "y", "AVE"), (X + 2 * OTHER) / 3),
    "max": (lambda n: n.add_elementwise("l", ["x", "z"], "y", "MAX"), np.maximum(X, OTHER)),
    "scale": (lambda n: n.add_scale("l", X[:, 0, 0], X[:1], True, "x", "y", [4], [1, 3, 5]), X * X[:, :1, :1] + X[:1]),
    "bias": (lambda n: n.add_bias("l", OTHER, "x", "y", [4, 3, 5]), X + OTHER),
    "constant": (lambda n: n.add_load_constant("l", "y", OTHER, [4, 3, 5]), OTHER),
    "mvn": (lambda n: n.add_mvn("l", "x", "y", False, True, 1e-5), standardised(X, (1, 2))),
    "log sum": (lambda n: n.add_reduce("l", "x", "y", "HW", "logsum", 9.0), np.log(X + 9).sum((1, 2), keepdims=True)),
    "argmax": (lambda n: n.add_reduce("l", "x", "y", "C", "argmax"), X.argmax(0)[None]),
    "power": (lambda n: n.add_unary("l", "x", "y", "power", 3.0, 1.0, 2.0), (2 * X + 1) ** 3),
    "softmax": (lambda n: n.add_softmax("l", "x", "y"), np.exp(X) / np.exp(X).sum(0)),
    "slice": (lambda n: n.add_slice("l", "x", "y", "width", 1, -1, 2), X[:, :, 1:-1:2]),
    "global pool": (
        lambda n: n.add_pooling("l", 0, 0, 0, 0, "MAX", "VALID", "x", "y", is_global=True),
        X.max((1, 2), keepdims=True),
    ),
}
ANY_RANK = {
    "lower": (lambda n: n.add_lower_triangular("l", "x", "y", 1), np.tril(X, 1)),
    "upper": (lambda n: n.add_upper_triangular("l", "x", "y", -1), np.triu(X, -1)),
    "same rank": (lambda n: n.add_rank_preserving_reshape("l", "x", "y", (-1, 0, 2)), X.reshape(10, 3, 2)),
    "fill": (lambda n: n.add_fill_like("l", "x", "y", 2.0), np.full(X.shape, 2)),
    "broadcast": (lambda n: n.add_broadcast_to_static("l", "x", "y", (2, 4, 3, 5)), np.stack([X, X])),
    "range": (lambda n: n.add_range_static("l", "y", end=2, start=0.5, step=0.5), [0.5, 1, 1.5]),
    "pad to": (
        lambda n: n.add_constant_pad("l", ["x"], "y", 0, True, [0, 6, 5, 0, 0, 2]),
        np.pad(X, ((0, 2), (2, 0), (0, 0))),
    ),
    "all": (lambda n: n.add_reduce_max("l", "x", "y", keepdims=False, reduce_all=True), [X.max()]),
}


@pytest.mark.parametrize("name", [*RANK_5, *ANY_RANK])
def test_a_layer(name):
    (add, expected), feeds = (RANK_5 | ANY_RANK)[name], {"x": X, "z": OTHER}
    add(builder := network(feeds, rank_5=name in RANK_5))
    check(builder, feeds, expected)


def test_cosine_similarity():
    feeds = {"x": VECTOR, "z": floats(6, seed=1)}
    (builder := network(feeds, rank_5=True)).add_elementwise("l", ["x", "z"], "y", "COS")
    check(builder, feeds, [[[VECTOR @ feeds["z"] / np.linalg.norm(VECTOR) / np.linalg.norm(feeds["z"])]]])


def test_a_network_of_rank_5_takes_a_sequence():
    w, r, sequence = floats(2, 6), floats(2, 2), floats(4, 1, 6, 1, 1)
    (builder := network({"x": VECTOR}, rank_5=True)).add_simple_rnn(
        "l", r, w, None, 2, 6, "TANH", ["x"], ["y", "h"], True
    )
    states = [np.zeros(2)]
    for x in sequence:
        states.append(np.tanh(w @ x.ravel() + r @ states[-1]))
    check(builder, {"x": sequence}, np.reshape(states[1:], (4, 1, 2, 1, 1)), shapes={"x": sequence.shape})


def test_an_lstm_with_coupled_gates_or_a_forget_bias():
    w, r, feeds = floats(4, 2, 6), floats(4, 2, 2), {"x": VECTOR, "h": floats(2), "c": floats(2, seed=1)}
    i, f, o, z = w @ VECTOR + r @ feeds["h"]
    for option, forget in (
        ("coupled_input_forget_gate", 1 / (1 + np.exp(i))),
        ("forget_bias", 1 / (1 + np.exp(-f - 1))),
    ):
        builder = network(feeds, rank_5=True)
        builder.add_unilstm("l", list(r), list(w), None, 2, 6, list(feeds), ["y", "h2", "c2"], **{option: True})
        cell = forget * feeds["c"] + np.tanh(z) / (1 + np.exp(-i))
        check(builder, feeds, (np.tanh(cell) / (1 + np.exp(-o))).reshape(2, 1, 1))


def weighted():
    builder = network({"x": (x := floats(1, 4, 5, 5))})
    filters = floats(3, 3, 4, 8)
    filters[..., 0] = 0.25
    builder.add_convolution(
        "c", 4, 8, 3, 3, 1, 1, "valid", 1, filters, floats(8), True, input_name="x", output_name="c"
    )
    builder.add_convolution("d", 8, 3, 2, 2, 1, 1, "valid", 1, floats(2, 2, 8, 3), None, False, True, None, "c", "d")
    builder.add_inner_product("p", floats(30, 48), floats(30), 48, 30, True, "d", "y")
    return builder.spec, {"x": x}


@pytest.mark.parametrize("mode", ["_linear_quantization", "_lookup_table_quantization_linear"])
@pytest.mark.parametrize("bits", [1, 3, 4, 5, 7, 8])
def test_quantised_weights_are_those_that_coremltools_decodes(bits, mode, tmp_path):
    spec, feeds = weighted()
    spec = quantization_utils._quantize_spec_weights(spec, bits, mode)
    irbridge.convert(spec.SerializeToString(), tmp_path / "m.onnx")
    assert {"Dequantize", "Palette"} & {node.op.name for node in irbridge.load(spec.SerializeToString()).graph.nodes}
    dense = quantization_utils._quantize_spec_weights(spec, 8, "_dequantize_network")
    np.testing.assert_allclose(run_onnx(tmp_path / "m.onnx", feeds)["y"], run(dense, feeds)["y"], rtol=1e-3, atol=1e-3)


def test_float16_weights_stay_float16(tmp_path):
    spec, feeds = weighted()
    expected, whole = run(spec, feeds)["y"], irbridge.convert(spec.SerializeToString(), tmp_path / "m.tosa").result.size
    halved = quantization_utils._quantize_spec_weights(spec, 16, "_linear_quantization")
    assert irbridge.convert(MLModel(halved, skip_model_load=True), tmp_path / "m.tosa").result.size < 0.85 * whole
    np.testing.assert_allclose(tosa_reference.run(tmp_path / "m.tosa", feeds)["y"], expected, atol=0.2)


def test_an_image_is_preprocessed_and_classified(tmp_path):
    image, mean = np.abs(floats(1, 3, 2, 2)) * 50, floats(3, 2, 2)
    builder = network({"x": image[0]}, rank_5=True, mode="classifier")
    builder.add_softmax("l", "x", "y")
    builder.nn_spec.preprocessing.add(featureName="x").meanImage.meanImage.extend(mean.ravel())
    builder.set_pre_processing_parameters(["x"], is_bgr=True, red_bias=1, blue_bias=-1, image_scale=0.02)
    builder.set_class_labels([f"class {n}" for n in range(12)])
    scores = np.exp((image[0] - mean) * 0.02 + np.reshape([-1, 0, 1], (3, 1, 1)))
    scores = (scores / scores.sum(0)).ravel()
    check(builder, {"x": image}, scores, [scores.argmax()])
    irbridge.convert(builder.spec.SerializeToString(), tmp_path / "m.mlpackage")
    back = irbridge.load(tmp_path / "m.mlpackage")
    assert (back.inputs[0].image, back.labels[11]) == ("BGR", "class 11")


def counting():
    """Sums 1, 2, 3..., leaves out 2, and breaks off after the limit."""
    builder = network({"limit": ONE})
    for name in ("i", "y"):
        builder.add_load_constant_nd(name, name, np.zeros(1), (1,))
    body = inside(builder.add_loop("loop", max_iterations=6).loop.bodyNetwork)
    body.add_elementwise("next", ["i"], "next", "ADD", 1.0)
    body.add_copy("count", "next", "i")
    body.add_equal("is two", ["i"], "is two", 2.0)
    inside(body.add_branch("skip", "is two").branch.ifBranch).add_loop_continue("continue")
    body.add_greater_than("is past", ["i", "limit"], "is past")
    inside(body.add_branch("end", "is past").branch.ifBranch).add_loop_break("break")
    body.add_add_broadcastable("sum", ["y", "i"], "sum")
    body.add_copy("keep", "sum", "y")
    return builder.spec


def test_a_loop_with_break_and_continue(tmp_path):
    irbridge.convert(counting().SerializeToString(), tmp_path / "m.onnx")
    assert [run_onnx(tmp_path / "m.onnx", {"limit": ONE * n})["y"].item() for n in (0, 4, 9)] == [0, 8, 19]


def test_a_custom_layer_is_refused_by_name_and_can_be_cut_off(tmp_path):
    builder = network({"x": X})
    builder.add_activation("relu", "RELU", "x", "r")
    builder.nn_spec.layers.add(name="odd", input=["r"], output=["o"]).custom.className = "Swish"
    builder.add_activation("after", "RELU", "o", "y")
    with pytest.raises(irbridge.UnsupportedError, match=r"\(1 problem\)\n.*'odd'.*'Swish'"):
        irbridge.convert(builder.spec.SerializeToString(), tmp_path / "m.onnx")
    check(builder, {"x": X}, np.maximum(X, 0), outputs=["r"])
    check(builder, {"r": X}, X, inputs=["r"], outputs=["r"])


@pytest.mark.parametrize("mutator", [None, mutate_fields])
def test_mutants_are_read_or_refused(mutator):
    seeds = [counting(), quantization_utils._quantize_spec_weights(weighted()[0], 1, "_linear_quantization")]
    for name, (add, _) in (RANK_5 | ANY_RANK).items():
        add(builder := network({"x": X, "z": X}, rank_5=name in RANK_5))
        seeds.append(builder.spec)
    seeds = [seed.SerializeToString() for seed in seeds]
    _, findings = fuzz(lambda data: irbridge.load(data, source_format="coreml"), seeds, count=2000, mutator=mutator)
    assert not findings, "\n".join(trace for _, trace in findings.values())
