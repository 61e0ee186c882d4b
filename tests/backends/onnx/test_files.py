"""Ports, names, metadata, opsets, and the bytes on disk."""

import json

import numpy as np
import onnx
import pytest
from google.protobuf import text_format
from onnx import helper

import irbridge
from irbridge import ops
from irbridge.backends.onnx import files
from irbridge.build.builder import Builder
from irbridge.ir import Model, Origin, Port, State, TensorType, dims, dtypes
from tests.support.onnx_runtime import make_model, run_onnx

VECTOR = TensorType(dtypes.FLOAT32, (2,))
X = np.float32([1, -2])


def saved(model, path, **options):
    irbridge.save(model, path, **options)
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def test_outputs_that_are_inputs_constants_or_repeated(tmp_path):
    b = Builder()
    x, _ = b.input(VECTOR), b.input(VECTOR)
    y = b.neg(x)
    y.name, names = "constant", ["x", "copy", "constant", "a/b:0", "é", "é"]
    model = Model(b.finish([x, x, b.constant(X * 3), y, y, y]), [Port("x"), Port("unused")], [*map(Port, names)])
    graph = saved(model, path := tmp_path / "m.onnx").graph
    assert ([v.name for v in graph.input], [v.name for v in graph.output]) == (["x", "unused"], names)
    results = run_onnx(path, {"x": X, "unused": X})
    assert [results[name][0] for name in names] == [1, 1, 3, -1, -1, -1]


def test_nodes_and_values_keep_their_names(tmp_path):
    b = Builder()
    x, b.origin = b.input(VECTOR), Origin("/norm", "Rsqrt")
    root = b.rsqrt(x)
    root.name, b.origin = "root", Origin("/scale", "Mul")
    graph = saved(
        Model(b.finish([b.mul(root, b.constant(X, name="gain"))]), [Port("x")], [Port("y")]), tmp_path / "m.onnx"
    ).graph
    assert [node.name for node in graph.node] == ["/norm/Sqrt", "/norm", "/scale"]
    assert list(graph.node[-1].input) == ["root", "gain"]


def test_state_is_a_default_input_and_a_trailing_output(tmp_path):
    b = Builder()
    x, total = b.input(VECTOR), b.input(VECTOR)
    model = Model(b.finish([total, b.add(total, x)]), [Port("x")], [Port("y")], [State("total")])
    graph = saved(model, path := tmp_path / "m.onnx").graph
    assert [v.name for v in (*graph.input, *graph.output)] == ["x", "total", "y", "total_out"]
    first = run_onnx(path, {"x": X})
    np.testing.assert_array_equal(run_onnx(path, {"x": X, "total": first["total_out"]})["total_out"], 2 * X)
    assert irbridge.load(path).states == [State("total")]


def test_metadata_and_ranges_travel(tmp_path):
    b = Builder()
    model = Model(b.finish([b.neg(b.input(VECTOR.with_shape([dims.symbol("n", 1, 8)])))]), [Port("x")], [Port("y")])
    model.metadata, model.dim_ranges = {"author": "x\ny"}, {"n": (1, 8)}
    path = tmp_path / "m.onnx"
    entries = {entry.key: entry.value for entry in saved(model, path).metadata_props}
    assert entries["author"] == "x\ny"
    assert json.loads(entries["irbridge.boundary"])["dim_ranges"] == {"n": [1, 8]}
    assert irbridge.load(path).dim_ranges == {"n": (1, 8)}


@pytest.fixture
def tied(sample):
    """A table of embeddings that is also the last layer's weight."""
    b = Builder()
    table = b.constant(sample("float32", 300, 64), name="table")
    y = b.apply(ops.Linear(), b.gather(table, b.input(TensorType(dtypes.INT64, (1, 2))), 0), table)
    model = Model(b.finish([b.add(y, b.constant(sample("float32", 2, 1)))]), [Port("ids")], [Port("y")])
    feeds = {"ids": np.array([[3, 299]])}
    return model, feeds, irbridge.run(model, feeds)["y"]


def test_a_tied_weight_is_stored_once_and_the_bytes_repeat(tmp_path, tied):
    model, feeds, expected = tied
    for name in "ab":
        saved(model, path := tmp_path / f"{name}.onnx")
    assert path.read_bytes() == (tmp_path / "a.onnx").read_bytes()
    assert path.stat().st_size < 1.1 * 300 * 64 * 4
    np.testing.assert_allclose(run_onnx(path, feeds)["y"], expected, atol=1e-4)


def test_large_weights_go_to_a_data_file(tmp_path, tied, monkeypatch):
    model, feeds, expected = tied
    monkeypatch.setattr(files, "LARGEST_INLINE", 1000)
    for _ in range(2):
        saved(model, path := tmp_path / "m.onnx")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
    assert path.stat().st_size < 1000
    np.testing.assert_allclose(run_onnx(path, feeds)["y"], expected, atol=1e-4)


def test_text_is_the_same_model(tmp_path, tied):
    tied[0].metadata['"}\n'] = "é"
    irbridge.save(tied[0], path := tmp_path / "m.textproto")
    assert text_format.Parse(path.read_text(), onnx.ModelProto()) == saved(tied[0], tmp_path / "m.onnx")


def test_the_opset_rises_only_when_needed_and_never_beyond_the_request(written, sample):
    def dilated(b, x):
        return b.apply(ops.AvgPool((1,), (2,), ((0, 0),), kernel=(2,)), x)

    x = sample("float32", 1, 1, 6)
    results = written(lambda b, x: b.neg(x), x), written(dilated, x), written(dilated, x, opset=13)
    assert [(result.opset, result.proto.ir_version) for result in results] == [(18, 8), (19, 9), (13, 7)]
    with pytest.raises(irbridge.UnsupportedError, match="needs opset 26; raise `opset`"):
        written(lambda b, x: b.bitcast(x, dtypes.INT32), x, opset=20)
    for opset in (10, 99):
        with pytest.raises(irbridge.IRBridgeError, match="between 11 and 26"):
            written(dilated, x, opset=opset)


def test_unread_nodes_are_copied_under_an_opset_that_keeps_their_meaning(tmp_path):
    nodes = [
        helper.make_node("Cast", ["x"], ["text"], to=onnx.TensorProto.STRING),
        helper.make_node("Cast", ["text"], ["number"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Neg", ["number"], ["y"]),
    ]
    source = make_model(nodes, {"x": X}, ["y", "text"], opset=12)
    irbridge.convert(source, path := tmp_path / "m.onnx")
    onnx.checker.check_model(path, full_check=True)
    assert [result.tolist() for result in run_onnx(path, {"x": X}).values()] == [[-1, 2], ["1", "-2"]]
    with pytest.raises(irbridge.UnsupportedError, match="only be copied as opset 12"):
        irbridge.convert(source, path, opset=20)
