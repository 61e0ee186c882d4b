"""Operators that stand for many others: split, slice_update, and the loop of a GRU."""

import numpy as np
import pytest
from onnx import helper

import irbridge
from irbridge import ops
from irbridge.ir.dtypes import INT32
from tests.support import coreml_runtime, tosa_reference
from tests.support.graphs import as_model, build
from tests.support.networks import normal
from tests.support.onnx_runtime import make_model, run_onnx


def converted(model, feeds, tmp_path):
    irbridge.convert(model, path := tmp_path / "m.mlpackage")
    for got, want in zip(coreml_runtime.run(path, feeds).values(), run_onnx(model, feeds).values(), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)
    return coreml_runtime.operator_counts(path)


@pytest.mark.parametrize(("used", "counts"), [("abc", {"split": 1}), ("ca", {"slice_by_index": 2})])
def test_a_split_whose_parts_are_all_used_stays_one(tmp_path, used, counts):
    nodes = [helper.make_node("Split", ["x", "sizes"], list("abc"), axis=1)]
    nodes += [helper.make_node("Tanh", [name], [name.upper()]) for name in used]
    model = make_model(nodes, {"x": (np.float32, ("n", 6))}, list(used.upper()), {"sizes": np.int64([1, 3, 2])})
    assert converted(model, {"x": normal(2, 6)}, tmp_path) == counts | {"tanh": len(used)}


def test_a_gru_is_a_loop(tmp_path):
    node = helper.make_node("GRU", list("xwrb"), ["y", "h"], hidden_size=4, linear_before_reset=1)
    weights = {"w": normal(1, 12, 3), "r": normal(1, 12, 4, seed=1), "b": normal(1, 24, seed=2)}
    counts = converted(make_model([node], {"x": (x := normal(12, 2, 3))}, ["y", "h"], weights), {"x": x}, tmp_path)
    assert counts["while_loop"] == 1 and counts["tanh"] == 1


@pytest.mark.parametrize("is_computed", [False, True])
@pytest.mark.parametrize(
    ("name", "run", "options"),
    [
        ("m.mlpackage", coreml_runtime.run, {}),
        ("m.mlpackage", coreml_runtime.run, {"deployment_target": "ios17"}),
        ("m.onnx", run_onnx, {}),
        ("m.tosa", tosa_reference.run, {}),
    ],
)
def test_a_box_is_replaced(tmp_path, name, run, options, is_computed):
    feeds = {"x0": normal(3, 2, 5), "x1": normal(1, 2, 2, seed=1), "x2": np.int32([3])}

    def update(b, x, new, start):
        start = b.reshape(start, ()) if is_computed else b.scalar(3, INT32)
        return b.apply(ops.SliceUpdate((2, 0)), x, new, start, b.scalar(1, INT32))

    report = irbridge.save(as_model(build(update, *feeds.values())), path := tmp_path / name, **options)
    want = feeds["x0"].copy()
    want[1:2, :, 3:5] = feeds["x1"]
    np.testing.assert_array_equal(run(path, feeds)["y0"], want)
    np.testing.assert_array_equal(irbridge.run(path, feeds)["y0"], want)
    assert ("slice_update" in report.result.operators) == (name == "m.mlpackage" and not options)
