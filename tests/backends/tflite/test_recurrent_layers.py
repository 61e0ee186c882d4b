"""A recurrent operator of a TFLite source stays one operator, with the source's very results."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import irbridge
from tests.frontends.tflite import cases
from tests.frontends.tflite.cases import CUBE, TANH, lstm_operands
from tests.frontends.tflite.models import Net, assert_close, floats, on_irbridge, on_litert
from tests.support.vela import compiled

LAYERS = cases.RECURRENT | {f"integer {name}": net for name, net in cases.INTEGER_RECURRENT.items()}
LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_copied_with_its_variables(name, tmp_path):
    net, path = LAYERS[name], tmp_path / "m.tflite"
    report = irbridge.convert(net.content(), path)
    assert report.result.operators == report.source.operators
    assert_close(on_litert(path.read_bytes(), net.feeds, 3), on_litert(net.content(), net.feeds, 3), tolerance=0)


@pytest.mark.parametrize("name", cases.INTEGER_RECURRENT)
def test_firmware_needs_only_the_layer_itself(name, tmp_path):
    report = irbridge.convert(cases.INTEGER_RECURRENT[name].content(), tmp_path / "m.tflite", integer_io=True)
    assert report.requirements["register"] == list(report.source.operators)
    assert not [note for note in report.notes if note.kind == "warning"]


def test_vela_is_not_given_the_lstm_that_it_saturates_wrongly(tmp_path):
    (net,) = (net for name, net in cases.INTEGER_RECURRENT.items() if "LSTM" in name)
    report = irbridge.convert(net.content(), tmp_path / "m.tflite", npu="ethos-u55", verify=True)
    assert LSTM not in report.result.operators and report.npu_verification.ok


def flattened_lstm():
    """The RESHAPE could merge with the one that ends the steps of the layer."""
    net, (weights, states) = Net(), lstm_operands()
    hidden = net.op(LSTM, net.op("NEG", CUBE), *weights, *states, cell_clip=0.5, **TANH)
    net.op("RESHAPE", net.op("TRANSPOSE", hidden, [1, 0, 2]), [-1])
    return net, hidden


@pytest.mark.parametrize(("options", "count"), [({}, 1), ({"outputs": ["t1"]}, 0), ({"precision": "fp16"}, 0)])
def test_a_layer_among_others(options, count, tmp_path):
    report = irbridge.convert(flattened_lstm()[0].content(), tmp_path / "m.tflite", verify=True, **options)
    assert report.result.operators.get(LSTM, 0) == count
    assert len(irbridge.load(tmp_path / "m.tflite").states) == 2


def test_a_graph_may_start_at_the_result_of_a_layer(tmp_path):
    (net, hidden), path = flattened_lstm(), tmp_path / "m.tflite"
    irbridge.convert(net.content(), path, inputs=[f"t{hidden}"])
    given = CUBE[..., :4].copy()
    (y,) = on_litert(path.read_bytes(), {"hidden": given, "x": CUBE})
    np.testing.assert_array_equal(y, given.transpose(1, 0, 2).ravel())


def test_functions_still_share_the_states_of_a_layer(tmp_path):
    net, _ = flattened_lstm()
    irbridge.combine({"a": net.content(), "b": net.content()}, tmp_path / "m.tflite")
    interpreter = Interpreter(str(tmp_path / "m.tflite"))
    last = [interpreter.get_signature_runner(name)(**net.feeds) for name in "ab"][-1]
    assert_close(list(last.values()), on_litert(net.content(), net.feeds, calls=2))


@pytest.mark.parametrize("unit", ["ethos-u55", "ethos-u85"])
@pytest.mark.parametrize("name", cases.INTEGER_RECURRENT)
def test_compiled_variables_start_from_their_values_and_persist(name, unit, tmp_path):
    net, path = cases.INTEGER_RECURRENT[name], tmp_path / "m.tflite"
    report = irbridge.convert(net.content(), path, npu=unit)
    result = compiled(path, f"{unit}-256")
    assert set(irbridge.load(result).operators) <= set(report.requirements["register"])
    assert ("READ_VARIABLE" in report.requirements["register"]) == (unit == "ethos-u55")
    for calls in (1, 3):
        assert_close(on_irbridge(result, net.feeds, calls), on_litert(path.read_bytes(), net.feeds, calls), steps=2)


def test_a_long_float_lstm_is_quantised_step_by_step_and_verifies(tmp_path):
    net, (weights, states) = Net(), lstm_operands()
    net.op(LSTM, floats(3, 17, 5), *weights, *states, cell_clip=0.5, **TANH)
    options = {"quantize": "int8", "calibration": [net.feeds], "integer_io": True, "verify": True}
    assert "WHILE" not in irbridge.convert(net.content(), tmp_path / "m.tflite", **options).result.operators
