"""Values at the ends of their types, in every target, against ONNX Runtime."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx.helper import make_node

import irbridge
from tests.support import coreml_runtime, tosa_reference
from tests.support.onnx_runtime import make_model, run_onnx

RUNNERS = {"m.onnx": run_onnx, "m.tosa": tosa_reference.run, "m.mlpackage": coreml_runtime.run}
ZEROS = np.float32([-0.0, 0.0, 1.0])


def half(*values):
    return np.float16(values)


def norm_after_convolution(x, weight, scale, mean, variance):
    nodes = [make_node("Conv", ["x", "w"], ["c"]), make_node("BatchNormalization", ["c", "s", "b", "m", "v"], ["y"])]
    constants = {
        "w": half(weight).reshape(1, 1, 1, 1),
        "s": half(scale),
        "b": half(0),
        "m": half(mean),
        "v": half(variance),
    }
    return nodes, {"x": half(*x).reshape(1, 1, 1, -1)}, constants


CASES = {
    "a folded bias would overflow": norm_after_convolution([699, 700, 702], 1, 1, 700, 1e-4),
    "a folded weight would underflow": norm_after_convolution([20000, 30000], 1e-3, 0.01, 0, 10000),
    "a folded factor would overflow float32": (
        [make_node("Conv", ["x", "w"], ["c"]), make_node("Mul", ["c", "k"], ["y"])],
        {"x": np.float32([[[[1e-25, 2e-25]]]])},
        {"w": np.float32([[[[1e25]]]]), "k": np.float32(1e20)},
    ),
    "alpha is beyond float16": (
        [make_node("Gemm", ["x", "w"], ["y"], alpha=1e5)],
        {"x": half([1e-3, 2e-3])},
        {"w": half([1], [1])},
    ),
    "adding zero": (
        [make_node("Add", ["x", "z"], ["a"]), make_node("Reciprocal", ["a"], ["y"])],
        {"x": ZEROS},
        {"z": np.float32(0)},
    ),
    "zeros of both signs": (
        [make_node("Mul", ["x", "z"], ["a"]), make_node("Reciprocal", ["a"], ["y"])],
        {"x": np.float32([1, 2])},
        {"z": np.float32([0.0, -0.0])},
    ),
    "one-hot of the largest index": (
        [make_node("OneHot", ["x", "n", "v"], ["y"])],
        {"x": np.int32([2**31 - 1, -1, 1])},
        {"n": np.float32(3), "v": np.float32([0, 1])},
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", RUNNERS)
@pytest.mark.parametrize("case", CASES)
def test_values(tmp_path, case, name):
    nodes, feeds, constants = CASES[case]
    model = make_model(nodes, feeds, ["y"], constants)
    irbridge.convert(model, tmp_path / name)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(RUNNERS[name](tmp_path / name, feeds)["y"], run_onnx(model, feeds)["y"], rtol=4e-3)


@pytest.mark.parametrize("name", RUNNERS)
@pytest.mark.parametrize(("direction", "expected"), [("LEFT", [6, 0, 0]), ("RIGHT", [1, 0, 0])])
def test_a_shift_by_the_width_or_more_leaves_nothing(tmp_path, name, direction, expected):
    feeds = {"x": np.uint8([3, 3, 3]), "n": np.uint8([1, 8, 200])}
    irbridge.convert(
        make_model([make_node("BitShift", ["x", "n"], ["y"], direction=direction)], feeds, ["y"]), tmp_path / name
    )
    assert RUNNERS[name](tmp_path / name, feeds)["y"].tolist() == expected


def test_adding_zero_is_dropped_where_nothing_can_tell(tmp_path):
    nodes = [make_node("Add", ["x", "z"], ["a"]), make_node("Softmax", ["a"], ["y"])]
    report = irbridge.convert(make_model(nodes, {"x": ZEROS}, ["y"], {"z": np.float32(0)}), tmp_path / "m.mlpackage")
    assert report.result.operators == {"softmax": 1}


@pytest.mark.parametrize("name", ["m.onnx", "m.mlpackage"])
def test_a_computed_zero_in_a_shape_copies(tmp_path, name):
    nodes = [
        make_node("Shape", ["x"], ["n"], start=1, end=2),
        make_node("Sub", ["n", "three"], ["rest"]),
        make_node("Concat", ["any", "rest"], ["shape"], axis=0),
        make_node("Reshape", ["x", "shape"], ["y"]),
    ]
    irbridge.convert(
        make_model(nodes, {"x": (np.float32, [2, "n", 4])}, ["y"], {"three": [3], "any": [-1]}), tmp_path / name
    )
    shapes = [RUNNERS[name](tmp_path / name, {"x": np.ones((2, n, 4), np.float32)})["y"].shape for n in (3, 5)]
    assert shapes == [(8, 3), (20, 2)]


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
@pytest.mark.parametrize("kernel", [[3], [3, 1], [1, 3]])
def test_a_padded_quantised_average_along_one_axis(tmp_path, kernel, dtype):
    nodes = [
        make_node("QuantizeLinear", ["x", "s", "z"], ["q"]),
        make_node("DequantizeLinear", ["q", "s", "z"], ["a"]),
        make_node("AveragePool", ["a"], ["b"], kernel_shape=kernel, pads=[size // 2 for size in kernel] * 2),
        make_node("QuantizeLinear", ["b", "t", "z"], ["y"]),
    ]
    feeds = {"x": np.random.default_rng(0).standard_normal((1, 4, *[6] * len(kernel)), np.float32)}
    model = make_model(nodes, feeds, ["y"], {"s": np.float32(0.03), "t": np.float32(0.02), "z": dtype(0)}, opset=21)
    irbridge.convert(model, tmp_path / "m.tosa")
    np.testing.assert_allclose(tosa_reference.run(tmp_path / "m.tosa", feeds)["y"], run_onnx(model, feeds)["y"], atol=1)


def test_texts_written_to_one_folder_at_once_keep_their_own_weights(tmp_path):
    feeds = {"x": np.ones((1, 300), np.float32)}
    models = {
        tmp_path / f"{k}.mil": make_model(
            [make_node("MatMul", ["x", "w"], ["y"])], feeds, ["y"], {"w": np.full((300, 300), k, "f")}
        )
        for k in range(1, 7)
    }
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(irbridge.convert, models.values(), models))
    assert [irbridge.run(path, feeds)["y"][0, 0] for path in models] == [300 * k for k in range(1, 7)]
