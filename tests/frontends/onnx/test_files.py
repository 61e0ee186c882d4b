"""Where weights lie, what kinds of source there are, and the model's interface."""

import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from google.protobuf import text_format
from onnx import TensorProto, helper, numpy_helper

import irbridge
from irbridge.ir.tensors import FileTensor
from tests.frontends.onnx.cases import FLOAT, assert_like_onnx_runtime, body, floats, i64, node, one_node
from tests.support.onnx_runtime import make_model, run_onnx

X, WEIGHT = floats(2, 80), floats(80, 80)


def weights_everywhere():
    def constant(name, seed):
        return node("Constant", [], [name], value=numpy_helper.from_array(floats(80, 80, seed=seed)))

    then = body([constant("t", 1)], {}, {"t": FLOAT})
    otherwise = body([node("Neg", ["own"], ["e"])], {}, {"e": FLOAT})
    otherwise.initializer.append(numpy_helper.from_array(floats(80, 80, seed=2), "own"))
    nodes = [
        constant("k", 3),
        node("If", ["c"], ["picked"], then_branch=then, else_branch=otherwise),
        node("MatMul", ["x", "w"], ["p"]),
        node("MatMul", ["p", "k"], ["q"]),
        node("MatMul", ["q", "picked"], ["y"]),
    ]
    feeds = {"x": X / 400, "c": np.array(True)}
    return make_model(nodes, feeds, ["y"], {"w": WEIGHT}), feeds


@pytest.mark.parametrize("external", [False, True])
def test_weights_stay_on_disk(tmp_path, external):
    model, feeds = weights_everywhere()
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=external, convert_attribute=True)
    loaded = assert_like_onnx_runtime(path, feeds)
    assert len(loaded.files) == 1 + external
    assert [type(value.const) for value in loaded.graph.constants()].count(FileTensor) == 3
    assert sum(value.const.size == 6400 for value in loaded.graph.constants()) == 4


@pytest.mark.parametrize("count", [5, 9001])
@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    "dtype",
    ["f4", "f8", "f2", "i1", "u2", "i4", "u4", "i8", "u8", "?", "bfloat16", "float8_e5m2", "int4", "uint2"],
)
def test_every_data_field(tmp_path, dtype, raw, count):
    array = (np.arange(count) % 7 - 3).astype(getattr(ml_dtypes, dtype, dtype))
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    model = make_model([], {}, ["w"], opset=25)
    model.graph.initializer.append(
        numpy_helper.from_array(array, "w") if raw else helper.make_tensor("w", code, [count], array)
    )
    onnx.save(model, tmp_path / "m.onnx")
    for source in (model, model.SerializeToString(), tmp_path / "m.onnx"):
        values = irbridge.load(source).graph.outputs[0].array()
        np.testing.assert_array_equal(values.astype(np.float64), array.astype(np.float64))


@pytest.mark.parametrize("size", [4, 80])
@pytest.mark.parametrize("indices", [i64(1, 2, 14), np.array([[0, 1], [0, 2], [3, 2]])])
def test_sparse_initializer(indices, size):
    model = make_model([node("Add", ["x", "w"], ["y"])], {"x": floats(size)}, ["y"])
    parts = numpy_helper.from_array(floats(3), "w"), numpy_helper.from_array(indices)
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [size, size]))
    assert_like_onnx_runtime(model, {"x": floats(size)})


def numbered(text, separator):
    return "a title\n\n" + "\n".join(f"{n}{separator}{line}" for n, line in enumerate(text.split("\n"), 1))


@pytest.mark.parametrize("separator", [None, "\n", "\t", "| "])
def test_text_with_or_without_line_numbers(tmp_path, separator):
    model = one_node("MatMul", X, WEIGHT)
    text = text_format.MessageToString(model)
    (path := tmp_path / "m.txt").write_text(numbered(text, separator) if separator else text)
    loaded = irbridge.load(path)
    np.testing.assert_allclose(irbridge.run(loaded, {"x": X})["y0"], run_onnx(model, {"x": X})["y0"], atol=1e-4)
    assert [note.kind for note in loaded.notes] == ["warning"] * bool(separator)


def test_unsorted_nodes_and_what_their_subgraphs_use():
    model, feeds = weights_everywhere()
    model.graph.node[1].attribute[0].g.node[0].input[0] = "k"
    model.graph.node.reverse()
    assert_like_onnx_runtime(model, feeds | {"c": np.array(False)})


def test_the_interface():
    declared = {"x": (np.float32, ["batch", None]), "unused": (np.int8, ["?", "?"]), "w": WEIGHT}
    model = make_model([node("MatMul", ["x", "w"], ["y"])], declared, ["y", "x"], {"w": WEIGHT})
    helper.set_model_props(model, {"licence": "none"})
    loaded = irbridge.load(model)
    types = [str(value.type) for value in loaded.graph.inputs]
    assert types == ["float32[batch, x_1]", "int8[unused_0, unused_1]"]
    assert [port.name for port in loaded.inputs + loaded.outputs] == ["x", "unused", "y", "x"]
    assert (loaded.metadata, loaded.operators, loaded.version) == ({"licence": "none"}, {"MatMul": 1}, "opset 20")
    assert loaded.graph.nodes[-1].origin == ("y", "MatMul")


def test_the_boundary_record_restores_names_ranges_and_state():
    nodes = [node("Add", ["old", "x"], ["new"]), node("Neg", ["new"], ["y"])]
    model = make_model(nodes, {"x": X, "z": (np.int8, ["n"]), "old": X}, ["y", "new"], {"old": X * 2})
    record = {
        "version": 1,
        "inputs": {"x": {"name": "x:0"}},
        "states": [{"name": "total", "input": "old", "output": "new"}],
        "dim_ranges": {"n": [1, 8]},
    }
    helper.set_model_props(model, {"irbridge.boundary": json.dumps(record)})
    loaded, state = irbridge.load(model), {}
    assert ([s.name for s in loaded.states], loaded.dim_ranges, loaded.metadata) == (["total"], {"n": (1, 8)}, {})
    results = [irbridge.run(loaded, {"x:0": X, "z": np.int8([1])}, state=state)["y"] for _ in range(2)]
    np.testing.assert_allclose(results, [X * -3, X * -4], rtol=1e-6)


def test_reading_does_not_import_onnx_and_leaves_it_working(tmp_path):
    onnx.save(one_node("MatMul", X, WEIGHT), tmp_path / "m.onnx")
    script = """
import sys, irbridge
irbridge.load(sys.argv[1])
assert "onnx" not in sys.modules
import onnx
model = onnx.load(sys.argv[1])
onnx.checker.check_model(model)
assert isinstance(model.graph, onnx.GraphProto) and irbridge.load(model).operators == {"MatMul": 1}
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "m.onnx"], check=True)


def test_an_input_of_unknown_rank_asks_for_its_shape():
    model = one_node("Relu", X)
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", TensorProto.FLOAT, None))
    (relu,) = irbridge.load(model).graph.nodes
    assert relu.op.cause == "input 'x' has no declared rank; give its shape with `shapes`"
    assert_like_onnx_runtime(model, {"x": X}, shapes={"x": X.shape})
