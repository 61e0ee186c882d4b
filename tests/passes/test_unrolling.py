"""A loop with a known number of turns is unrolled for the quantiser and for an NPU."""

import numpy as np
import onnx.parser
import pytest

import irbridge
from irbridge import ops
from irbridge.ir.evaluator import evaluate
from irbridge.lowering.decompositions.recurrent import scan
from irbridge.passes.unrolling import LONGEST_UNROLLED, unroll_counted_loops
from tests.support.float_networks import decibels
from tests.support.graphs import build, op_counts
from tests.support.litert import as_application, on_micro
from tests.support.networks import normal
from tests.support.onnx_runtime import run_onnx

SMOOTHING = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]>
    g (float[20, 4] x) => (float[4] last, float[20, 4] history) <float[4] start = {0, 0, 0, 0}, float half = {0.5}> {
        last, history = Scan (start, x) <num_scan_inputs = 1, body =
            b (float[4] old, float[4] row) => (float[4] new, float[4] shown) {
                faded = Mul (old, half)
                new = Add (faded, row)
                shown = Tanh (new)
            }>
    }""")
SAMPLES = [{"x": normal(20, 4, seed=seed)} for seed in range(4)]


def test_a_quantised_loop_runs_on_micro_and_lies_on_the_npu(tmp_path):
    options = {"quantize": "int8", "calibration": SAMPLES, "npu": "ethos-u55"}
    report = irbridge.convert(SMOOTHING, path := tmp_path / "m.tflite", **options)
    assert report.requirements["register"] == ["ethos-u"]
    results = as_application(on_micro, path.read_bytes(), report, SAMPLES[0])
    assert decibels(results, run_onnx(SMOOTHING, SAMPLES[0]).values()) > 30


def test_an_ethos_u55_takes_it_from_tosa_too(tmp_path):
    options = {"quantize": "int8", "calibration": SAMPLES, "npu": "ethos-u55", "data": SAMPLES[:1]}
    assert irbridge.convert(SMOOTHING, tmp_path / "m.tosa", verify=True, **options).npu_verification.ok


def running_sums(b, x):
    return scan(b, x, [b.full((3,), 0, x.dtype)], lambda b, row, total: [b.add(total, row)], longest_unrolled=1)


def test_a_history_becomes_one_concatenation():
    unroll_counted_loops(graph := build(running_sums, rows := normal(40, 3)))
    assert (op_counts(graph)["Concat"], graph.has(ops.While, ops.ScatterRows)) == (1, False)
    np.testing.assert_allclose(evaluate(graph, [rows])[0], rows.cumsum(0), atol=1e-5)


def drawn_each_turn(b, x):
    def turn(b, count, total):
        return [
            b.add(count, 1),
            b.add(total, b.apply(ops.Random("uniform", (3,), x.dtype, (0, 1), None, ops.Payload(0)))),
        ]

    return b.loop([b.constant(np.int32(0)), b.sum(x, [0], keep=False)], lambda b, count, _: b.less(count, 2), turn)


@pytest.mark.parametrize(("function", "length"), [(running_sums, LONGEST_UNROLLED + 1), (drawn_each_turn, 2)])
def test_a_long_or_random_loop_stays(function, length):
    unroll_counted_loops(graph := build(function, normal(length, 3)))
    assert graph.has(ops.While)
