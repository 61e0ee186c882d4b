import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import irbridge
from tests.support import tosa_reference
from tests.support.networks import attention_network, normal
from tests.support.onnx_runtime import make_model, run_onnx

NORM = {name: np.abs(normal(6, seed=seed)) + 0.5 for seed, name in enumerate(["scale", "bias", "mean", "variance"])}


def converted_operators(tmp_path, model, feeds):
    irbridge.convert(model, tmp_path / "m.onnx")
    for got, want in zip(*(run_onnx(each, feeds).values() for each in (tmp_path / "m.onnx", model))):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)
    return [node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node]


@pytest.mark.parametrize(("op", "weight"), [("Conv", (6, 2, 3, 2)), ("ConvTranspose", (4, 3, 3, 2))])
def test_norm_factor_and_offset_fold_into_a_grouped_convolution(tmp_path, op, weight):
    nodes = [
        make_node(op, ["x", "w", "b"], ["c"], group=2),
        make_node("BatchNormalization", ["c", *NORM], ["n"]),
        make_node("Mul", ["k", "n"], ["m"]),
        make_node("Add", ["m", "k"], ["y"]),
    ]
    feeds, constants = {"x": normal(2, 4, 5, 7)}, NORM | {"w": normal(*weight), "b": normal(6), "k": normal(6, 1, 1)}
    assert converted_operators(tmp_path, make_model(nodes, feeds, ["y"], constants), feeds) == [op]


def test_a_result_with_another_user_is_not_folded_into(tmp_path):
    nodes = [make_node("Conv", ["x", "w"], ["c"]), make_node("BatchNormalization", ["c", *NORM], ["y"])]
    feeds = {"x": normal(1, 2, 4, 4)}
    model = make_model(nodes, feeds, ["y", "c"], NORM | {"w": normal(6, 2, 1, 1)})
    assert converted_operators(tmp_path, model, feeds) == ["Conv", "BatchNormalization"]


@pytest.mark.parametrize(("fill", "left"), [(0, ["Conv"]), (1, ["Pad", "Conv"])])
def test_only_zero_padding_folds_into_a_convolution(tmp_path, fill, left):
    nodes = [make_node("Pad", ["x", "pads", "fill"], ["p"]), make_node("Conv", ["p", "w"], ["y"], pads=[1, 0, 0, 1])]
    constants = {"pads": [0, 0, 1, 2, 0, 0, 0, 1], "fill": np.float32(fill), "w": normal(3, 2, 3, 3)}
    feeds = {"x": normal(1, 2, 4, 5)}
    assert converted_operators(tmp_path, make_model(nodes, feeds, ["y"], constants), feeds) == left


@pytest.mark.parametrize("name", ["m.onnx", "m.tosa", "m.mlpackage"])
def test_a_tied_weight_is_stored_once(tmp_path, name):
    model, feeds = attention_network(vocabulary=4000)
    report = irbridge.convert(model, tmp_path / name)
    assert 4000 * 16 * 4 < report.result.size < 1.2 * 4000 * 16 * 4
    run = {"m.onnx": run_onnx, "m.tosa": tosa_reference.run}.get(name, irbridge.run)
    narrow = feeds if name == "m.onnx" else {key: array.astype(np.int32) for key, array in feeds.items()}
    np.testing.assert_allclose(run(tmp_path / name, narrow)["logits"], run_onnx(model, feeds)["logits"], atol=1e-3)


@pytest.mark.parametrize(("merged", "split"), [((6, 4, 5), (2, 3, 5, 4)), ((3, 2, 4, 5), (6, 5, 4))])
def test_batch_axes_are_not_regrouped_around_a_transpose(tmp_path, merged, split):
    perm = [*range(len(merged) - 2), len(merged) - 1, len(merged) - 2]
    nodes = [
        make_node("Reshape", ["x", "merged"], ["m"]),
        make_node("Transpose", ["m"], ["t"], perm=perm),
        make_node("Reshape", ["t", "split"], ["y"]),
    ]
    feeds = {"x": normal(*split[:-2], 4, 5)}
    model = make_model(nodes, feeds, ["y"], {"merged": list(merged), "split": list(split)})
    assert converted_operators(tmp_path, model, feeds) == ["Transpose"]


LENGTH = 70
"""A mask of this size is too large to be taken for a single number."""
CAUSAL = np.tri(LENGTH, dtype=bool)


@pytest.mark.parametrize(
    ("visible", "is_fed", "hidden", "left"),
    [
        (np.ones_like(CAUSAL), False, -np.inf, []),
        (CAUSAL, False, -np.inf, ["Add"]),
        (np.tril(CAUSAL, -1), False, -np.inf, ["Add", "IsNaN"]),
        (np.tril(CAUSAL, -1), True, np.finfo(np.float32).min, ["Add"]),
        (np.tril(CAUSAL, -1), True, -np.inf, ["Add", "IsNaN"]),
    ],
)
def test_a_guard_against_nan_stays_only_where_a_whole_row_can_be_masked(tmp_path, visible, is_fed, hidden, left):
    nodes = [
        make_node("MatMul", ["q", "k"], ["product"]),
        make_node("Div", ["product", "two"], ["scaled"]),
        make_node("Where", ["visible", "zero", "hidden"], ["mask"]),
        make_node("Add", ["mask", "scaled"], ["scores"]),
        make_node("Softmax", ["scores"], ["weights"]),
        make_node("IsNaN", ["weights"], ["lost"]),
        make_node("Where", ["lost", "zero", "weights"], ["y"]),
    ]
    feeds = {"q": normal(2, LENGTH, 4), "k": normal(2, 4, LENGTH)}
    constants = {"two": np.float32(2), "zero": np.float32(0), "hidden": np.float32(hidden)}
    (feeds if is_fed else constants)["visible"] = visible
    found = converted_operators(tmp_path, make_model(nodes, feeds, ["y"], constants), feeds)
    assert [name for name in found if name in ("Add", "IsNaN")] == left
