"""Quantised models in which the steps of correct runtimes grow beyond any fixed tolerance."""

import numpy as np
import pytest

import irbridge
from irbridge.verify.sessions import Session
from tests.frontends.tflite.cases import TANH, stored
from tests.frontends.tflite.models import Net, constant, fed, floats, integers, single, variable

STEPS = ("INT8", 0.05, 0)


def deep_network(*, picks):
    """Ten convolutions rank 400 places in each channel, and the best picks an entry of a table, as for keypoints."""
    net = Net()
    x = net.add(fed(np.zeros((1, 20, 20, 16), np.int8), *STEPS[1:]))
    for layer in range(10):
        weight = constant(integers(-127, 128, 16, 3, 3, 16, dtype=np.int8, seed=layer), 0.0012)
        bias = constant(np.zeros(16, np.int32), 0.05 * 0.0012)
        x = net.op("CONV_2D", x, weight, bias, stride_h=1, stride_w=1, padding="SAME", results=[STEPS])
    if not picks:
        return net.content()
    best = net.op(
        "ARG_MAX", net.op("RESHAPE", x, [400, 16], results=[STEPS]), [0], results=["INT32"], output_type="INT32"
    )
    net.op("GATHER", constant(floats(400)), best)
    return net.content()


def test_a_choice_that_rounding_moves_is_no_fault(tmp_path):
    result = irbridge.convert(deep_network(picks=True), tmp_path / "m.onnx", verify=True).verification
    assert any("sensitive to rounding" in warning for warning in result.warnings)


def test_a_runtime_that_is_further_off_than_rounding_still_fails(tmp_path, monkeypatch):
    run = Session.run

    def faulty(self, inputs, **options):
        return [y // 2 if self.model.format == "onnx" else y for y in run(self, inputs, **options)]

    monkeypatch.setattr(Session, "run", faulty)
    monkeypatch.setattr(Session, "run_optimized", lambda self, inputs: None)
    with pytest.raises(irbridge.VerificationError):
        irbridge.convert(deep_network(picks=False), tmp_path / "m.onnx", verify=True)


def test_a_settled_state_is_not_taken_for_its_new_value():
    """After two calls on one sequence, the hidden state is within a step of what it was after the first."""
    hidden = ("INT8", 1 / 128, 0)
    weights = [constant(stored(np.int8, 8, width, seed=at), 0.004) for width in (5, 8) for at in range(4)]
    biases = [constant(np.full(8, bias, np.int32), 0.03 * 0.004) for bias in (0, 20000, 0, 0)]
    states = variable(np.zeros((1, 8), np.int8), *hidden[1:]), variable(np.zeros((1, 8), np.int16), 2.0**-12)
    operands = fed(stored(np.int8, 1, 28, 5), 0.03), *weights, *[None] * 3, *biases, None, None, *states, *[None] * 4
    results = {"results": [hidden], "intermediates": ["FLOAT32"] * 4 + [hidden]}
    model = single("UNIDIRECTIONAL_SEQUENCE_LSTM", *operands, **results, **TANH).content()
    assert irbridge.verify(model, model)
