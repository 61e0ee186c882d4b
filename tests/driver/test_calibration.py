import numpy as np
import pytest

import irbridge
from irbridge import progress
from irbridge.driver import calibration
from irbridge.ir import Graph, Model, Port, State
from tests.support.float_networks import FloatNet, built


def convert(model, path, samples, **options):
    return irbridge.convert(model, path, quantize="int8", calibration=samples, **options)


def test_every_way_of_giving_samples_gives_the_same_file(tmp_path):
    model, b = built("residual")
    samples, folder = b.samples(8), tmp_path / "samples"
    folder.mkdir()
    np.savez(tmp_path / "stack.npz", x0=[each["x0"] for each in samples])
    for index, each in enumerate(samples):
        np.save(folder / f"{index}.npy", each["x0"])
    written = set()
    for given in (samples, iter(samples), tmp_path / "stack.npz", folder):
        convert(model, tmp_path / "m.tosa", given)
        written.add((tmp_path / "m.tosa").read_bytes())
    assert len(written) == 1


def test_the_evaluator_stands_in_for_onnx_runtime(tmp_path, monkeypatch):
    model, b = built("gated")
    used, session = [], calibration._session
    monkeypatch.setattr(calibration, "_session", lambda *given: used.append(session(*given)) or used[-1])
    first, count = convert(model, tmp_path / "m.tosa", b.samples(8), integer_io=True), len(used)
    monkeypatch.setattr(calibration, "find_spec", lambda name: None)
    second = convert(model, tmp_path / "m.tosa", b.samples(8), integer_io=True)
    assert len(used) == count > 0
    assert second.result.outputs[0].scale == pytest.approx(first.result.outputs[0].scale, rel=0.01)
    assert second.quantization.outputs[0].snr_db == pytest.approx(first.quantization.outputs[0].snr_db, abs=0.5)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (None, "`quantize` needs `calibration`"),
        ([], "holds no sample"),
        ("missing.npz", "missing.npz"),
        ([{"other": np.zeros((1, 3, 8, 8))}], "no data for input 'x0'"),
        ([{"x0": np.zeros((1, 8, 8, 3))}], r"sample 0.*has shape \[1, 3, 8, 8\], but the data has \[1, 8, 8, 3\]"),
        ([{"x0": np.full((1, 3, 8, 8), number)} for number in (1, np.nan)], "sample 1: input 'x0' holds NaN"),
        ([{"x0": np.full((1, 3, 8, 8), 1e300)}], "NaN or infinity"),
    ],
)
def test_bad_samples_are_named(samples, message, tmp_path):
    with pytest.raises(irbridge.UsageError, match=message):
        convert(built("residual")[0], tmp_path / "m.tosa", samples)
    assert not list(tmp_path.iterdir())


def test_samples_that_the_model_turns_into_nan_are_named(tmp_path):
    b = FloatNet()
    with pytest.raises(irbridge.UsageError, match="sample 0: the float model gives NaN for it in output 'y0'"):
        convert(b.model(b.log(b.linear(b.feed(4, 4), 4))), tmp_path / "m.onnx", b.samples(2))


def test_few_samples_get_a_warning_and_each_is_a_step_of_progress(tmp_path):
    steps = {}

    class Listener:
        def begin(self, label, total):
            self.current = steps[label] = [0, total]

        def advance(self, amount):
            self.current[0] += amount

    model, b = built("residual")
    with progress.listening(Listener()):
        report = convert(model, tmp_path / "m.tosa", iter(b.samples(3)))
    assert steps["Calibrating"] == [3, 3]
    assert "has only 3 samples" in str(report)


def test_state_carries_over_from_sample_to_sample(tmp_path):
    b = FloatNet()
    x, old = b.feed(4), b.feed(4)
    total = b.add(x, old)
    model = Model(Graph([x, old], b.nodes, [total, total]), [Port("x")], [Port("sum")], [State("total")])
    convert(model, tmp_path / "m.onnx", [{"x": np.float32([1, 1, 1, 0])}] * 10)
    state = {}
    sums = [irbridge.run(tmp_path / "m.onnx", {"x": np.ones(4)}, state=state)["sum"][0] for _ in range(10)]
    np.testing.assert_allclose(sums, np.arange(1, 11), atol=0.25)
