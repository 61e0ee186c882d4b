"""MLIR text, out and in."""

import numpy as np
import pytest

import irbridge
from irbridge.formats.tosa import mlir
from tests.support import tosa_reference
from tests.support.coreml_cases import noise, onnx_model
from tests.support.onnx_runtime import run_onnx

GENERIC = """// From another compiler.
func.func @forward(%a: tensor<2x3xf32>) -> tensor<3x2xf32> {
  %0 = "tosa.transpose"(%a) <{perms = array<i32: 1, 0>}> : (tensor<2x3xf32>) -> tensor<3x2xf32>
  return %0 : tensor<3x2xf32>
}"""


def test_text_holds_the_graph_its_names_and_its_metadata(tmp_path):
    model = onnx_model("float[1,3,5,5] x, int64[2] i", "c = Conv(x, w) y = Relu(c) y2 = Add(i, i)", w=noise(4, 3, 3, 3))
    model.graph.node[1].name = name = '/é\\"relu"'
    model.metadata_props.add(key="author", value='A "B" \\22')
    for folder in "ab":
        irbridge.convert(model, path := tmp_path / folder / "m.mlir")
    assert path.read_bytes() == (tmp_path / "a/m.mlir").read_bytes() and b"tosa.conv2d" in path.read_bytes()
    tosa_reference.tool(
        "tosa-translate", "--serialize", "--retain-graph-input-output-names", path, "-o", tmp_path / "m.tosa"
    )
    feeds = {"x": noise(1, 3, 5, 5), "i": np.int64([1, 2])}
    got = tosa_reference.run(tmp_path / "m.tosa", feeds, strict=False)
    np.testing.assert_allclose(got["y"], run_onnx(model, feeds)["y"], atol=1e-5)
    back = irbridge.load(path)
    assert back.metadata == {"author": 'A "B" \\22'} and back.inputs[1].original_dtype.name == "int64"
    assert name in {node.origin.name for node in back.graph.nodes}


def test_text_from_elsewhere_is_known_by_its_content():
    (y,) = irbridge.run(GENERIC.encode(), {"TosaInput_0": (x := noise(2, 3))}).values()
    np.testing.assert_array_equal(y, x.T)


def test_the_older_syntax_of_attributes_is_read():
    text = """func.func @main(%a: tensor<2x3xf32>) -> tensor<1xf32> {
      %0 = tosa.const_shape  {values = dense<6> : tensor<1xindex>} : () -> !tosa.shape<1>
      %1 = tosa.reshape %a, %0 : (tensor<2x3xf32>, !tosa.shape<1>) -> tensor<6xf32>
      %2 = tosa.reduce_max %1 {axis = 0 : i32, nan_mode = IGNORE} : (tensor<6xf32>) -> tensor<1xf32>
      return %2 : tensor<1xf32>
    }"""
    (y,) = irbridge.run(text.encode(), {"TosaInput_0": np.float32([[1, np.nan, 7], [2, 3, 4]])}).values()
    assert y.tolist() == [7]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (GENERIC.replace("1, 0>", "1, 0"), r"line 3, column \d+"),
        (GENERIC.replace('"tosa.transpose"', "tosa.transpose"), "--mlir-print-op-generic"),
        (GENERIC.replace("tosa.", "linalg."), "other dialects"),
        (GENERIC.replace("array<i32: 1, 0>", "dense_resource<__elided__>"), "constants were left out"),
        ("module {}", "no function"),
    ],
)
def test_what_cannot_be_translated_says_why(text, cause):
    with pytest.raises(irbridge.IRBridgeError, match=cause):
        irbridge.load(text.encode())


def test_without_arm_s_tool_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(mlir, "find_tool", lambda name: None)
    with pytest.raises(irbridge.UsageError, match=r"irbridge\[tosa\]"):
        irbridge.convert(onnx_model("float[2] x", "y = Relu(x)"), tmp_path / "m.mlir")
    assert not list(tmp_path.iterdir())
