"""Branches, loops, sequences and functions."""

from itertools import pairwise

import numpy as np
import pytest
from onnx import AttributeProto, TensorProto, helper

import irbridge
from irbridge import limits
from irbridge.frontends.onnx.context import ModelContext
from tests.frontends.onnx.cases import FLAG, FLOAT, INDEX, assert_like_onnx_runtime, body, floats, i64, node, op_names
from tests.support.onnx_runtime import make_model

X = floats(4, 3)
OPEN = {"x": (np.float32, ["n", 3])}
SEQUENCE = helper.make_sequence_type_proto(helper.make_tensor_type_proto(*FLOAT))


def branch(condition, then, otherwise):
    then, otherwise = (body([step], {}, {step.output[0]: FLOAT}) for step in (then, otherwise))
    return node("If", [condition], ["y"], then_branch=then, else_branch=otherwise)


def loop(nodes, operands, results, collected=()):
    """The body turns `i`, `on` and `a` into `more`, `b` and what it collects."""
    outputs = {"more": FLAG, "b": FLOAT} | dict.fromkeys(collected, FLOAT)
    return node("Loop", operands, results, body=body(nodes, {"i": INDEX, "on": FLAG, "a": FLOAT}, outputs))


ALWAYS, DOUBLE = node("Identity", ["on"], ["more"]), node("Add", ["a", "x"], ["b"])
WHILE_SMALL = [node("ReduceMax", ["b"], ["top"], keepdims=0), node("Less", ["top", "nine"], ["more"])]
NUMBERS = {"three": np.int64(3), "nine": np.float32(9), "yes": True, "one": i64(1), "zero": i64(0)}


@pytest.mark.parametrize("choice", [True, False])
def test_a_branch_on_data_may_change_a_size(choice):
    nodes = [branch("c", node("Neg", ["x"], ["t"]), node("Concat", ["x", "x"], ["e"], axis=0))]
    feeds = {"x": X, "c": np.array([choice])}
    assert "If" in op_names(assert_like_onnx_runtime(make_model(nodes, feeds, ["y"]), feeds))


def test_a_branch_that_pinned_shapes_rule_out_is_not_read():
    nodes = [
        node("Size", ["x"], ["size"]),
        node("Equal", ["size", "three"], ["c"]),
        branch("c", node("Reshape", ["x", "row"], ["t"]), node("Neg", ["x"], ["e"])),
    ]
    model = make_model(nodes, OPEN, ["y"], {"three": np.int64(3), "row": i64(3)})
    assert op_names(assert_like_onnx_runtime(model, {"x": X}, dims={"n": 4})) == ["Neg"]
    with pytest.raises(irbridge.UnsupportedError, match="sizes pick the branch, so pin them"):
        irbridge.run(model, {"x": X})


def test_a_branch_on_data_that_pinned_shapes_break_is_refused_but_valid():
    nodes = [branch("c", node("Reshape", ["x", "row"], ["t"]), node("Neg", ["x"], ["e"]))]
    model = make_model(nodes, {**OPEN, "c": np.array(False)}, ["y"], {"row": i64(1, 3)})
    with pytest.raises(irbridge.UnsupportedError, match="one cannot run with these shapes"):
        irbridge.run(model, {"x": X, "c": np.array(False)}, dims={"n": 4})


@pytest.mark.parametrize(("limit", "test"), [("three", ALWAYS), ("", node("Less", ["i", "three"], ["more"]))])
def test_a_counted_loop_has_fixed_shapes(limit, test):
    nodes = [loop([test, DOUBLE, node("Tanh", ["b"], ["row"])], [limit, "yes", "x"], ["y", "rows"], ["row"])]
    loaded = assert_like_onnx_runtime(make_model(nodes, {"x": X}, ["y", "rows"], NUMBERS), {"x": X})
    assert "While" in op_names(loaded)
    assert all(value.type.is_static for inner in loaded.graph.walk() for value in inner.outputs)


@pytest.mark.parametrize(("count", "start"), [(2, True), (2**63 - 1, True), (5, False), (0, True), (-1, True)])
@pytest.mark.parametrize("as_inputs", [False, True])
def test_a_loop_stops_at_its_count_or_its_condition(count, start, as_inputs):
    controls = {"count": np.array(count), "start": np.array(start)}
    step = loop([DOUBLE, *WHILE_SMALL, node("Neg", ["b"], ["row"])], [*controls, "x"], ["y", "rows"], ["row"])
    step.attribute[0].g.output[2].CopyFrom(helper.make_tensor_value_info("row", TensorProto.FLOAT, X.shape))
    feeds = {"x": X} | (controls if as_inputs else {})
    assert_like_onnx_runtime(make_model([step], feeds, ["y", "rows"], NUMBERS | ({} if as_inputs else controls)), feeds)


def test_the_body_stops_a_loop_that_has_no_condition_input():
    nodes = [loop([DOUBLE, *WHILE_SMALL], ["many", "", "x"], ["y"])]
    assert_like_onnx_runtime(make_model(nodes, {"x": X}, ["y"], {**NUMBERS, "many": np.int64(99)}), {"x": X})


@pytest.mark.parametrize("is_fixed", [True, False])
def test_sizes_that_follow_from_the_turn(is_fixed):
    steps = [
        ALWAYS,
        node("Unsqueeze", ["i", "zero"], ["from"]),
        node("Add", ["from", "one"], ["to"]),
        node("Slice", ["x", "from", "to"], ["row"]),
        node("Concat", ["a", "row"], ["b"], axis=0),
    ]
    feeds = {"x": X} if is_fixed else {"x": X, "count": np.array(3)}
    nodes = [loop(steps, ["three" if is_fixed else "count", "yes", "x"], ["y", "rows"], ["row"])]
    loaded = assert_like_onnx_runtime(make_model(nodes, feeds, ["y", "rows"], NUMBERS), feeds)
    assert [value.type.is_static for value in loaded.graph.outputs] == [is_fixed] * 2


def test_nested_loops_use_values_from_further_out():
    inner = loop([ALWAYS, DOUBLE, node("Neg", ["b"], ["row"])], ["turn", "yes", "outer"], ["next", "rows"], ["row"])
    steps = [inner, node("ReduceSum", ["rows"], ["total"], keepdims=0), node("Identity", ["again"], ["still"])]
    outer = body(steps, {"turn": INDEX, "again": FLAG, "outer": FLOAT}, {"still": FLAG, "next": FLOAT, "total": FLOAT})
    nodes = [node("Loop", ["count", "yes", "x"], ["y", "totals"], body=outer)]
    feeds = {"x": X, "count": np.array(4)}
    assert_like_onnx_runtime(make_model(nodes, feeds, ["y", "totals"], NUMBERS), feeds)


def scan_body():
    nodes = [node("Add", ["a", "row"], ["b"]), node("Mul", ["b", "row"], ["out"])]
    return body(nodes, {"a": FLOAT, "row": FLOAT}, {"b": FLOAT, "out": FLOAT})


@pytest.mark.parametrize("declared", [{"x": X.T}, {"x": (np.float32, [3, "n"])}])
def test_scan_along_other_axes_and_backwards(declared):
    settings = {"scan_input_axes": [-1], "scan_input_directions": [1], "scan_output_axes": [1]}
    step = node("Scan", ["s", "x"], ["y", "z"], body=scan_body(), num_scan_inputs=1, **settings)
    assert_like_onnx_runtime(make_model([step], declared, ["y", "z"], {"s": floats(3)}), {"x": X.T.copy()})


def test_scan_of_opset_8_has_a_batch_axis():
    step = node("Scan", ["", "s", "x"], ["y", "z"], body=scan_body(), num_scan_inputs=1, directions=[1])
    feeds = {"x": floats(2, 4, 3)}
    assert_like_onnx_runtime(make_model([step], feeds, ["y", "z"], {"s": floats(2, 3)}, opset=8), feeds)


def test_sequences_and_optionals_leave_no_nodes():
    nodes = [
        node("SplitToSequence", ["x", "three"], ["parts"]),
        node("SequenceInsert", ["parts", "x", "first"], ["more"]),
        node("SequenceErase", ["more", "middle"], ["fewer"]),
        node("SequenceMap", ["fewer"], ["mapped"], body=body([node("Neg", ["a"], ["b"])], {"a": FLOAT}, {"b": FLOAT})),
        node("Optional", ["mapped"], ["maybe"]),
        node("OptionalGetElement", ["maybe"], ["surely"]),
        node("ConcatFromSequence", ["surely"], ["y"], axis=0),
        node("SequenceLength", ["surely"], ["length"]),
    ]
    constants = {"three": np.int64(3), "first": np.int64(0), "middle": np.int64(-2)}
    loaded = assert_like_onnx_runtime(make_model(nodes, {"x": X}, ["y", "length"], constants), {"x": X})
    assert set(op_names(loaded)) == {"Slice", "Neg", "Concat"}


@pytest.mark.parametrize("new_axis", [0, 1])
@pytest.mark.parametrize(("count", "reads_back"), [("three", False), ("length", False), ("three", True)])
def test_a_loop_that_builds_a_sequence(count, reads_back, new_axis):
    steps = [ALWAYS, node("SequenceAt", ["rows", "i"], ["row"]), node("SequenceInsert", ["a", "row"], ["longer"])]
    if reads_back:
        steps += [node("SequenceAt", ["longer", "i"], ["last"]), node("SequenceInsert", ["longer", "last"], ["b"])]
    else:
        steps += [node("Identity", ["longer"], ["b"])]
    step = loop(steps, [count, "yes", "empty"], ["list"])
    for declared in (step.attribute[0].g.input[2], step.attribute[0].g.output[1]):
        declared.type.CopyFrom(SEQUENCE)
    nodes = [
        node("SplitToSequence", ["x"], ["rows"]),
        node("SequenceLength", ["rows"], ["length"]),
        node("SequenceEmpty", [], ["empty"]),
        step,
        node("ConcatFromSequence", ["list"], ["y"], axis=-1, new_axis=new_axis),
    ]
    loaded = assert_like_onnx_runtime(make_model(nodes, OPEN, ["y"], NUMBERS), {"x": X})
    assert ("While" in op_names(loaded)) != reads_back


def with_functions(nodes, *functions):
    model = make_model(nodes, {"x": X}, ["y"], {"low": np.float32(-0.1)}, domains=["local"])
    imports = model.opset_import
    model.functions.extend(helper.make_function("local", *f[:4], imports, attribute_protos=f[4:]) for f in functions)
    return model


def test_local_functions_with_defaults_and_absent_inputs():
    leaky = node("LeakyRelu", ["p"], ["x"])
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=AttributeProto.FLOAT)
    inner = "Inner", ["p", "q"], ["r"], [leaky, node("Clip", ["x", "q"], ["r"])], helper.make_attribute("slope", 0.5)
    outer = "Outer", ["p"], ["r"], [node("Inner", ["p"], ["r"], domain="local")]
    calls = [
        node("Outer", ["x"], ["t"], name="first", domain="local"),
        node("Inner", ["t", "low"], ["y"], name="second", domain="local", slope=0.25),
    ]
    loaded = assert_like_onnx_runtime(with_functions(calls, inner, outer), {"x": X})
    assert [inner.origin.name for inner in loaded.graph.nodes] == ["first", "second", "second"]


def test_functions_that_never_end_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_EXPANDED_NODES", 2000)

    def calling(name, callee, times):
        names = ["p", "q", "r"][-times - 1 :]
        return name, names[:1], ["r"], [node(callee, [a], [b], domain="local") for a, b in pairwise(names)]

    start = [node("F0", ["x"], ["y"], domain="local")]
    with pytest.raises(irbridge.InvalidModelError, match="nested beyond the limit"):
        irbridge.load(with_functions(start, calling("F0", "F0", 1)))
    doubling = [calling(f"F{level}", f"F{level + 1}", 2) for level in range(28)]
    with pytest.raises(irbridge.InvalidModelError, match="expand beyond the limit"):
        irbridge.load(with_functions(start, *doubling, ("F28", ["p"], ["r"], [node("Neg", ["p"], ["r"])])))


@pytest.mark.parametrize("operator", ["Selu", "Gelu"])
def test_an_operator_without_a_rule_is_read_from_its_schema(operator, monkeypatch):
    find = ModelContext.rule
    monkeypatch.setattr(ModelContext, "rule", lambda self, *key: None if key[1] == operator else find(self, *key))
    loaded = assert_like_onnx_runtime(make_model([node(operator, ["x"], ["y"])], {"x": X}, ["y"]), {"x": X})
    assert len(loaded.graph.nodes) > 2
