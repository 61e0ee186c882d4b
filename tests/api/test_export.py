import numpy as np
import pytest

import irbridge
from tests.support import coreml_runtime, tosa_reference
from tests.support.coreml_cases import onnx_model
from tests.support.networks import residual_network
from tests.support.onnx_runtime import run_onnx


def test_each_result_is_whole_without_any_file(tmp_path):
    model, feeds = residual_network()
    proto, content, package = (irbridge.export(model, name, verify=True) for name in ("onnx", "tosa", "coreml"))
    (tmp_path / "m.tosa").write_bytes(content)
    package.save(str(tmp_path / "m.mlpackage"))
    results = (
        run_onnx(proto, feeds),
        tosa_reference.run(tmp_path / "m.tosa", feeds),
        coreml_runtime.run(tmp_path / "m.mlpackage", feeds),
    )
    for result in results:
        np.testing.assert_allclose(result["logits"], run_onnx(model, feeds)["logits"], atol=1e-4)


def test_options_apply_and_warnings_are_not_lost():
    model = onnx_model("int32[n] x", "y = Mul(x, k)", k=np.int32(1 << 25))
    with pytest.warns(UserWarning, match="beyond 2"):
        package = irbridge.export(model, "coreml", dims={"n": 5})
    assert list(package.get_spec().description.input[0].type.multiArrayType.shape) == [5]
    with pytest.raises(irbridge.UsageError, match="one of onnx, tosa, coreml"):
        irbridge.export(model, "caffe")
