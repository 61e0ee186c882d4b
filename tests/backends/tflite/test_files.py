"""What a written file declares: its signature, its versions and its variables."""

import numpy as np
import pytest

import irbridge
from irbridge import ops
from irbridge.formats.tflite.reader import read_file
from irbridge.ir import ArrayTensor, Model, Port, State
from tests.passes.kv_cache import decoders
from tests.support.graphs import as_model, build
from tests.support.litert import KERNELS, interpreter, invoke, on_micro
from tests.support.networks import attention_network, normal, residual_network


def test_the_signature_names_every_port_even_if_one_tensor_serves_several():
    model = as_model(build(lambda b, x, unused: [x, y := b.neg(x), y, b.constant(normal(2))], normal(3), normal(1)))
    loaded = interpreter(irbridge.export(model, "tflite"))
    results = loaded.get_signature_runner("serving_default")(x0=(x := normal(3)), x1=normal(1))
    assert [port["name"] for port in loaded.get_output_details()] == ["y0", "y1", "y2", "y3"]
    for name, wanted in zip(("y0", "y1", "y2", "y3"), (x, -x, -x, normal(2))):
        np.testing.assert_array_equal(results[name], wanted)


def test_operators_have_their_lowest_versions():
    def function(b, x, counts):
        dilated = ops.Conv((1, 1), (2, 2), ((0, 0), (0, 0)), groups=4)
        return [b.apply(dilated, x, b.constant(normal(4, 1, 2, 2))), b.add(counts, 1), b.tanh(x)]

    content = irbridge.export(as_model(build(function, normal(1, 4, 5, 5), np.int64([1]))), "tflite")
    versions = {operator.code: operator.version for operator in read_file(content).subgraphs[0].operators}
    assert versions == {"TRANSPOSE": 1, "DEPTHWISE_CONV_2D": 2, "ADD": 4, "TANH": 1}


def test_a_flexible_model_can_be_allocated_before_it_is_resized():
    conv = ops.Conv((2, 2), (1, 1), ((0, 0), (0, 0)))
    graph = build(lambda b, x: b.apply(conv, x, b.constant(normal(2, 3, 7, 7))), normal(1, 3, 9, 9), named={9: "side"})
    loaded = interpreter(irbridge.export(as_model(graph), "tflite"))
    loaded.allocate_tensors()
    assert list(loaded.get_input_details()[0]["shape_signature"]) == [1, 3, -1, -1]


def accumulator():
    """Gives the total and the input of the calls before this one."""
    graph = build(lambda b, x, total, last: [b.mul(total, 2), last, b.add(total, x), x], *[normal(3)] * 3)
    states = [State("total", ArrayTensor(np.float32([1, 2, 3]))), State("last")]
    return irbridge.export(Model(graph, [Port("x")], [Port("doubled"), Port("before")], states), "tflite")


@pytest.mark.parametrize("kernels", KERNELS)
def test_state_lasts_from_call_to_call(kernels):
    loaded = interpreter(accumulator(), kernels)
    calls = [np.stack(invoke(loaded, [np.full(3, n, np.float32)])).tolist() for n in (10, 20, 30)]
    assert calls == [[[2, 4, 6], [0] * 3], [[22, 24, 26], [10] * 3], [[62, 64, 66], [20] * 3]]


def test_variables_start_with_their_values_on_micro():
    assert np.stack(on_micro(accumulator(), [normal(3)])).tolist() == [[2, 4, 6], [0, 0, 0]]


def test_a_cache_is_a_variable(tmp_path):
    report = irbridge.convert(decoders.plain(), tmp_path / "m.tflite", kv_cache=16, dims={"batch": 1}, verify=True)
    assert report.verification.ok
    assert report.result.operators["DYNAMIC_UPDATE_SLICE"] == report.result.operators["ASSIGN_VARIABLE"] > 0


@pytest.mark.parametrize("network", [residual_network, attention_network])
def test_round_trips(network):
    irbridge.testing.assert_round_trip(network()[0], via="tflite")
