"""What users may have stored. A sample is added for each new version, and none is ever changed."""

import numpy as np
import pytest
from onnx.helper import make_node, set_model_props

import irbridge
from tests.support.networks import normal
from tests.support.onnx_runtime import make_model

RECORD_1 = (
    '{"version":1,"inputs":{"x_1":{"name":"x.1","original_dtype":"float32","perm":[0,2,3,1],"quantization":[0.5,-3]}},'
    '"outputs":{"y_1":{"name":"y:1"}}}'
)
REPORT_1 = {
    "": {"report_version", "irbridge_version", "source", "result", "requirements", "notes", "verification"},
    "result": {"name", "format", "version", "size", "inputs", "outputs", "states", "operators"},
    "verification": {"ok", "models", "runtimes", "outputs", "first_divergence", "warnings", "layers"},
}


def stored_model(record):
    nodes = [make_node("Cast", ["x_1"], ["wide"], to=1), make_node("ReduceMax", ["wide"], ["y_1"])]
    model = make_model(nodes, {"x_1": (np.int8, [1, 4, 5, 2])}, ["y_1"])
    set_model_props(model, {"irbridge.boundary": record})
    return model


def test_boundary_record_1_restores_the_ports():
    found = irbridge.inspect(stored_model(RECORD_1)).model
    x = found.inputs[0]
    assert (x.name, x.dtype, x.shape, x.scale, x.zero_point) == ("x.1", "int8", (1, 4, 5, 2), 0.5, -3)
    assert found.outputs[0].name == "y:1"
    nodes = [make_node("ReduceMax", ["x.1"], ["top"]), make_node("Add", ["top", "top"], ["steps"])]
    data = {"x.1": np.round(normal(1, 2, 4, 5) * 8) / 2}
    original = make_model([*nodes, make_node("Sub", ["steps", "k"], ["y:1"])], data, ["y:1"], {"k": np.float32(3)})
    assert irbridge.verify(original, stored_model(RECORD_1), data).outputs[0].max_error == 0


@pytest.mark.parametrize(("record", "message"), [('{"version":2}', "newer irbridge"), (RECORD_1[:40], "damaged")])
def test_a_record_that_cannot_be_read_is_not_ignored(record, message):
    with pytest.raises(irbridge.IRBridgeError, match=message):
        irbridge.load(stored_model(record))


def test_reports_keep_the_keys_of_version_1(source, tmp_path):
    report = irbridge.convert(source, tmp_path / "m.onnx", verify=True).to_dict()
    assert all(keys <= report.get(part, report).keys() for part, keys in REPORT_1.items())
