import onnx

import irbridge
from irbridge.build.builder import Builder
from irbridge.ir import Model, Port, TensorType, dtypes
from tests.support.networks import residual_network


def test_an_image_input_is_shown_as_one(tmp_path):
    b = Builder()
    x = b.input(TensorType(dtypes.FLOAT32, (1, 3, 4, 4)), "x")
    report = irbridge.save(Model(b.finish([b.abs(x)]), [Port("x", image="RGB")], [Port("y")]), tmp_path / "m.mlpackage")
    found = irbridge.inspect(tmp_path / "m.mlpackage")
    assert found.to_dict()["inputs"][0]["image"] == "RGB"
    assert "RGB image" in str(found)
    assert "1 operator)" in str(report)


def test_a_target_is_judged_without_the_weights(tmp_path):
    onnx.save(residual_network()[0], tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    irbridge.convert(tmp_path / "m.onnx", tmp_path / "m.mil")
    (tmp_path / "w.bin").unlink()
    (tmp_path / "weights/weight.bin").unlink()
    for name in ("m.onnx", "m.mil"):
        found = irbridge.inspect(tmp_path / name, "tosa")
        assert (len(found.defects), found.problems) == (1, ())
