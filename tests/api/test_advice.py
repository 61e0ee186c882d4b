import os

import numpy as np
import pytest
from onnx.helper import make_node

import irbridge
from irbridge.cli import run_command
from irbridge.cli.wording import as_flags
from irbridge.errors import Placeholder, Remedy
from tests.support.onnx_runtime import make_model, run_onnx

QUOTE = '"' if os.name == "nt" else "'"


@pytest.mark.parametrize(
    ("remedy", "flags", "keywords"),
    [
        (Remedy("shapes"), "--shape", "`shapes`"),
        (Remedy("dequantize", True), "--dequantize", "dequantize=True"),
        (Remedy("target_format", "tosa"), "--to tosa", "target_format='tosa'"),
        (Remedy("dims", {"n": (Placeholder("LOW"), 9)}), "--dim n=LOW..9", "dims={'n': (LOW, 9)}"),
        (Remedy("dims", {"a": 1, "b c": 2}), f"--dim a=1 --dim {QUOTE}b c=2{QUOTE}", "dims={'a': 1, 'b c': 2}"),
        (Remedy("outputs", ["a", "b, c"]), f"--outputs {QUOTE}a,b\\, c{QUOTE}", "outputs=['a', 'b, c']"),
    ],
)
def test_a_remedy_is_a_flag_or_a_keyword(remedy, flags, keywords):
    assert (as_flags(remedy), f"{remedy}") == (flags, keywords)


def saved(folder, nodes, inputs, constants=None):
    model = make_model(nodes, inputs, ["y"], constants)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return str(folder / "m.onnx")


def refusal(capsys, source, target):
    assert run_command(["convert", source, "-o", str(target)]) == 3
    return capsys.readouterr().err


def test_each_interface_gets_advice_in_its_own_words(tmp_path, capsys):
    source = saved(tmp_path, [make_node("Relu", ["x"], ["y"])], {"x": (np.float32, ["batch", "10", "my width"])})
    text = refusal(capsys, source, tmp_path / "m.tosa")
    assert all(flag in text for flag in ("--dim batch=1", "--dim 10=10", f"--dim {QUOTE}my width=N{QUOTE}"))
    with pytest.raises(irbridge.UnsupportedError, match=r"dims={'batch': 1}") as caught:
        irbridge.convert(source, tmp_path / "m.tosa")
    assert "--" not in str(caught.value) + caught.value.problems[0].cause


def test_no_dimension_is_advised_that_no_input_has(tmp_path, capsys):
    nodes = [make_node("NonZero", ["x"], ["found"]), make_node("Squeeze", ["found"], ["y"])]
    text = refusal(capsys, saved(tmp_path, nodes, {"x": (np.float32, [5])}), tmp_path / "m.mlpackage")
    assert "Squeeze names no axes" in text
    assert "--dim" not in text


@pytest.mark.parametrize("value", ["1", "[1]", "axes.npy"])
def test_the_advised_constant_works(tmp_path, capsys, monkeypatch, value):
    monkeypatch.chdir(tmp_path)
    np.save("axes.npy", np.array([1]))
    feeds = {"x": np.arange(6, dtype=np.float32).reshape(2, 3), "axes": np.array([1])}
    nodes = [make_node("Abs", ["axes"], ["along"]), make_node("Unsqueeze", ["x", "along"], ["y"])]
    source = saved(tmp_path, nodes, feeds)
    assert "pass --constant axes=VALUE" in refusal(capsys, source, "m.tosa")
    assert run_command(["convert", source, "-o", "frozen.onnx", "--constant", f"axes={value}", "--verify"]) == 0
    np.testing.assert_array_equal(run_onnx("frozen.onnx", {"x": feeds["x"]})["y"], run_onnx(source, feeds)["y"])


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({"k": 1.5}, "cannot hold"),
        ({"k": [1, 2, 3]}, "has shape"),
        ({"z": 1}, "no input"),
        ({"k": "no.npy"}, "No such"),
    ],
)
def test_an_unsuitable_constant_is_an_error(tmp_path, constants, message):
    source = saved(tmp_path, [make_node("Neg", ["k"], ["y"])], {"k": (np.int32, [2])})
    with pytest.raises(irbridge.UsageError, match=message):
        irbridge.load(source, constants=constants)


def test_one_number_for_a_flexible_input_asks_for_its_sizes(tmp_path):
    source = saved(tmp_path, [make_node("Add", ["x", "k"], ["y"])], dict.fromkeys("xk", (np.float32, ["m", "n"])))
    with pytest.raises(irbridge.UsageError, match=r"pass dims=\{'m': N, 'n': N\}"):
        irbridge.load(source, constants={"k": 2})
    model = irbridge.load(source, constants={"k": 2}, dims={"m": 1, "n": 2})
    assert irbridge.run(model, {"x": np.ones((1, 2))})["y"].tolist() == [[3, 3]]


def test_a_constant_pins_the_dimensions_that_it_shares(tmp_path):
    source = saved(tmp_path, [make_node("Add", ["x", "k"], ["y"])], dict.fromkeys("xk", (np.float32, ["n"])))
    model = irbridge.load(source, constants={"k": [1, 2, 3]})
    assert irbridge.inspect(model).model.inputs[0].shape == (3,)
    assert irbridge.run(model, {"x": np.ones(3)})["y"].tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    "flags", [["-o", "m2.onnx", "--report", "loop/r.json"], ["-o", "x" * 300 + "/m.onnx", "--verify"]]
)
def test_a_path_that_cannot_be_written_is_bad_usage(tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loop").symlink_to("loop")
    assert (
        run_command(["convert", saved(tmp_path, [make_node("Relu", ["x"], ["y"])], {"x": np.ones(2, "f")}), *flags])
        == 2
    )
