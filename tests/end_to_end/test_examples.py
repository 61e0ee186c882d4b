import runpy
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from tests.support import tosa_reference
from tests.support.networks import normal
from tests.support.onnx_runtime import run_onnx

ROOT = Path(__file__).parents[2]


def run_example(name, *arguments):
    runpy.run_path(str(ROOT / "examples" / name))["main"](*arguments)


def assert_tosa_equals_onnx(folder, feeds):
    got, want = tosa_reference.run(folder / "model.tosa", feeds), run_onnx(folder / "model.onnx", feeds)
    np.testing.assert_allclose(*got.values(), *want.values(), atol=1e-4)


def test_quickstart(tmp_path):
    run_example("quickstart.py", tmp_path)
    assert_tosa_equals_onnx(tmp_path, {"image": normal(1, 3, 64, 64)})


@pytest.mark.skipif(not (find_spec("torch") and find_spec("onnxscript")), reason="needs torch and onnxscript")
def test_export_from_pytorch(tmp_path):
    run_example("export_from_pytorch.py", tmp_path)
    assert_tosa_equals_onnx(tmp_path, {"image": normal(1, 3, 32, 32)})


def test_compiled_coreml_to_onnx(tmp_path):
    run_example("compiled_coreml_to_onnx.py", tmp_path)
    scores = run_onnx(tmp_path / "model.onnx", {"features": np.float32([[2, 4, 1]])})["scores"]
    np.testing.assert_allclose(scores, 1 / (1 + np.exp([[1, -1.5]])), rtol=1e-6)


def test_custom_operator(tmp_path):
    run_example("custom_operator.py", tmp_path)
    x, alpha = normal(1, 4, 16), np.float32([[0.5], [1], [2], [4]])
    got = tosa_reference.run(tmp_path / "model.tosa", {"x": x})["y"]
    np.testing.assert_allclose(got, x + np.sin(alpha * x) ** 2 / alpha, atol=1e-5)
