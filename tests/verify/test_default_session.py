"""`verify` judges an ONNX result in the session that users get, too."""

import numpy as np
import pytest
from onnx.helper import make_node

import irbridge
from tests.support.onnx_runtime import DEFAULT_SESSION, make_model, run_onnx


def test_verify_sees_what_only_the_default_session_gets_wrong(tmp_path):
    random = np.random.default_rng(0)
    feeds, weight = {"x": random.standard_normal((1, 6, 64), np.float32)}, random.integers(-127, 128, (64, 8), np.int8)
    feeds["x"][..., ::16], weight[::16] = 300, 0
    product = make_node("MatMul", ["x", "w"], ["y"])
    right = make_model([product], feeds, ["y"], {"w": weight.astype(np.float32)}, opset=21)
    unpack = make_node("DequantizeLinear", ["q", "s"], ["w"], axis=1)
    fusable = make_model([unpack, product], feeds, ["y"], {"q": weight, "s": np.ones(8, np.float32)}, opset=21)
    if np.allclose(run_onnx(fusable, feeds, DEFAULT_SESSION)["y"], run_onnx(right, feeds)["y"], atol=1):
        pytest.skip("this ONNX Runtime does not fuse the product")
    found = irbridge.verify(right, fusable, data=feeds)
    assert not found and "default settings" in found.outputs[0].problem
    copied = irbridge.verify(fusable, fusable, data=feeds)
    assert copied and "has that fault too" in copied.warnings[0]
