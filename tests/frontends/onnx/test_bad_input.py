"""Broken models get an error with the place and the cause; valid ones that we cannot read keep their nodes."""

import os

import numpy as np
import onnx
import pytest
from google.protobuf import text_format
from onnx import TensorProto, helper

import irbridge
from irbridge import InvalidModelError, UnsupportedError
from tests.frontends.onnx.cases import FLOAT, body, floats, i64, node, one_node
from tests.support.onnx_runtime import make_model, run_onnx

X, WEIGHT = floats(2, 30), floats(30, 30)


def test_a_cut_at_any_byte_is_invalid():
    data = one_node("MatMul", X, WEIGHT).SerializeToString()
    for length in [*range(150), *range(150, len(data), 97), *range(len(data) - 150, len(data))]:
        with pytest.raises(InvalidModelError):
            irbridge.load(data[:length], source_format="onnx")
    with pytest.raises(InvalidModelError, match=r"byte \d+: .* cut off at 900"):
        irbridge.load(data[:900])


def test_a_cut_at_any_line_of_text_is_invalid():
    lines = text_format.MessageToString(one_node("Add", X, floats(1))).splitlines(keepends=True)
    for count in range(1, len(lines)):
        with pytest.raises(InvalidModelError):
            irbridge.load("".join(lines[:count]).encode())
    with pytest.raises(InvalidModelError, match=r"line 4, column \d+: .*no field named \"inptu\""):
        irbridge.load("".join(lines).replace("input", "inptu").encode())


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("Neg", ["t"], ["y"])], r"node 'y' \(Neg\) uses 't', which is not defined"),
        ([node("Neg", ["x"], ["t"])], "output 'y' is not defined"),
        ([node("Neg", ["x"], ["y"]), node("Abs", ["x"], ["y"], name="again")], "'again'.* 'y' is defined twice"),
        ([node("Neg", ["t"], ["y"]), node("Neg", ["u"], ["t"]), node("Neg", ["t"], ["u"])], "node 't'.* cycle"),
        ([node("Add", ["x"], ["y"])], "input 1 is missing"),
        ([node("Neg", ["x", "x"], ["y"])], "takes at most 1"),
        ([node("Neg", ["x"], ["t", "y"])], "no output 1"),
        ([node("Neg", ["x"], ["y"], axis=1)], "no attribute 'axis'"),
        ([node("Softmax", ["x"], ["y"], axis=1.0)], "has the type FLOAT, and not INT"),
        ([node("Softmax", ["x"], ["y"], axis=2)], "axis 2 is out of range"),
        ([node("Cast", ["x"], ["y"])], "'to' is missing"),
        ([node("Gelu", ["x"], ["y"], approximate="\x1b[2J")], r"approximate is '\\x1b\[2J'"),
        ([node("Gather", ["x", "far"], ["y"])], "the index 5 lies outside an axis of 2"),
        ([node("Trilu", ["x", "x"], ["y"])], "an integer k"),
        ([node("MatMul", ["x", "x"], ["y"])], "cannot multiply"),
        ([node("Neg", ["x"], ["y"], domain="absent")], "no opset for its domain 'absent'"),
    ],
)
def test_broken_graphs(nodes, message):
    model = make_model([], {"x": X}, ["y"], {"far": i64(0, 5)})
    model.graph.node.extend(nodes)
    with pytest.raises(InvalidModelError, match=message):
        irbridge.load(model)


@pytest.mark.parametrize(
    ("shape", "message"), [([30, 31], "needs 3720 bytes"), ([-30, -30], "negative"), ([2**31] * 2, "beyond the limit")]
)
def test_a_shape_that_disagrees_with_its_data(shape, message):
    model = one_node("MatMul", X, WEIGHT)
    model.graph.initializer[0].dims[:] = shape
    with pytest.raises(InvalidModelError, match=f"initializer 'c0'.*{message}"):
        irbridge.load(model.SerializeToString())


def test_a_name_that_is_not_utf8():
    data = make_model([node("Neg", ["x"], ["y"], name="??")], {"x": X}, ["y"]).SerializeToString()
    with pytest.raises(InvalidModelError, match=r"UTF-8|damaged"):
        irbridge.load(data.replace(b"??", b"\xff\xfe"))


@pytest.fixture
def split_model(tmp_path):
    (path := tmp_path / "model" / "m.onnx").parent.mkdir()
    onnx.save(one_node("MatMul", X, WEIGHT), path, save_as_external_data=True, location="w.bin")
    return path


@pytest.mark.parametrize(("damage", "message"), [(os.remove, "missing"), (lambda file: os.truncate(file, 9), "cut")])
def test_a_model_without_its_weights_can_only_be_described(split_model, damage, message):
    damage(split_model.with_name("w.bin"))
    irbridge.inspect(split_model)
    with pytest.raises(InvalidModelError, match=f"'w.bin'.*{message}"):
        irbridge.run(split_model, {"x": X})


def test_external_data_stays_inside_the_folder(split_model, tmp_path):
    outside = split_model.with_name("w.bin").rename(tmp_path / "w.bin")
    model = onnx.load(split_model, load_external_data=False)
    for location in ("../w.bin", str(outside)):
        model.graph.initializer[0].external_data[0].value = location
        split_model.write_bytes(model.SerializeToString())
        with pytest.raises(InvalidModelError, match="inside the model's folder"):
            irbridge.load(split_model)


def test_unreadable_nodes_are_listed_together_and_can_be_cut_off(tmp_path):
    nodes = [
        node("Neg", ["x"], ["t"]),
        node("RandomUniformLike", ["t"], ["noise"], name="dice"),
        node("Add", ["t", "noise"], ["u"], name="innocent"),
        node("Mystery", ["u"], ["y"], name="custom", domain="acme"),
    ]
    model = make_model([], {"x": X}, ["y"], domains=["acme"])
    model.graph.node.extend(nodes)
    with pytest.raises(UnsupportedError) as caught:
        irbridge.convert(model, tmp_path / "m.tosa")
    assert {problem.subject for problem in caught.value.problems} >= {"node 'dice'", "node 'custom'"}
    assert "innocent" not in str(caught.value)
    np.testing.assert_array_equal(irbridge.run(model, {"x": X}, outputs=["t"])["t"], -X)


def test_what_the_ir_cannot_hold_passes_through_to_onnx(tmp_path):
    """Branches of different ranks, which use an outer value and a weight of their own; strings; and a sequence."""
    then = body([node("MatMul", ["t", "own"], ["kept"])], {}, {"kept": FLOAT})
    then.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "own"))
    otherwise = body([node("ReduceSum", ["t"], ["sum"], keepdims=0)], {}, {"sum": FLOAT})
    nodes = [
        node("Neg", ["x"], ["t"]),
        node("If", ["c"], ["picked"], then_branch=then, else_branch=otherwise),
        node("ReduceMax", ["picked"], ["y"], keepdims=0),
        node("Cast", ["text"], ["number"], to=TensorProto.FLOAT),
        node("SequenceConstruct", ["t", "x"], ["list"]),
    ]
    feeds = {"x": X, "c": np.array(True)}
    model = make_model(nodes, feeds, ["y", "number", "list"], {"text": np.array(["1.5"], object)})
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, []))
    onnx.save(model, tmp_path / "a.onnx")
    irbridge.convert(tmp_path / "a.onnx", tmp_path / "b.onnx")
    np.testing.assert_equal(run_onnx(tmp_path / "b.onnx", feeds), run_onnx(model, feeds))


def test_an_opset_that_nothing_here_knows_is_refused():
    model = one_node("Relu", X)
    model.opset_import[0].version = 99
    with pytest.raises(UnsupportedError, match="opset 99 is newer than irbridge"):
        irbridge.run(model, {"x": X})
