import json
import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import irbridge
from irbridge.cli import progress_bar
from irbridge.report.support_table import support_text
from tests.support import tosa_reference
from tests.support.networks import normal, residual_network
from tests.support.onnx_runtime import make_model, run_onnx

NAMES = ["m.onnx", "m.textproto", "m.tosa", "m.json", "m.mlpackage", "m.mil"]


def content(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_the_summary_shows_the_interface_and_the_needs(command, source, tmp_path):
    status, text = command("convert", source, "-o", tmp_path / "new" / "m.tosa", "--io-layout", "nhwc")
    assert status == 0
    assert all(part in text for part in ["wrote m.tosa (TOSA 1.0.0", "image: float32[1, 8, 8, 3]", "pro_fp", "NHWC"])


@pytest.mark.parametrize("name", NAMES)
def test_every_kind_of_source_gives_the_same_bytes_in_any_thread(source, tmp_path, name, capsys):
    handlers, loaded = list(logging.root.handlers), irbridge.load(source)
    sources = [source, str(source), source.read_bytes(), onnx.load(source), loaded, loaded]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(irbridge.convert, sources, [tmp_path / str(i) / name for i in range(6)]))
    assert all(content(tmp_path / str(i)) == content(tmp_path / "0") != {} for i in range(6))
    assert (capsys.readouterr(), logging.root.handlers) == (("", ""), handlers)


def test_open_dimensions_are_never_assumed(command, tmp_path):
    model, feeds = residual_network(batch="batch")
    onnx.save(model, tmp_path / "net.onnx")
    status, text = command("convert", tmp_path / "net.onnx", "-o", tmp_path / "m.tosa")
    assert status == 3
    assert "input 'image': dimension 'batch' has no fixed size; pass --dim batch=1" in text
    for flag in ("--dim=batch=2", "--shape=image=2,3,8,8"):
        assert command("convert", tmp_path / "net.onnx", "-o", tmp_path / "m.tosa", flag)[0] == 0
        got = tosa_reference.run(tmp_path / "m.tosa", feeds)["logits"]
        np.testing.assert_allclose(got, run_onnx(model, feeds)["logits"], atol=1e-4)


@pytest.mark.parametrize("loaded", [False, True])
def test_cutting_and_pinning(tmp_path, loaded):
    model, _ = residual_network(batch="batch")
    options = {"inputs": ["r0", "x0"], "outputs": ["x1"], "dims": {"batch": 2}}
    irbridge.convert(irbridge.load(model) if loaded else model, tmp_path / "m.tosa", **options)
    feeds = {"r0": normal(2, 8, 8, 8), "x0": normal(2, 8, 8, 8, seed=1)}
    np.testing.assert_allclose(tosa_reference.run(tmp_path / "m.tosa", feeds)["x1"], sum(feeds.values()))


def test_the_cut_that_an_error_offers_works(command, tmp_path):
    nodes = [make_node("Relu", ["x"], ["scores"]), make_node("NonZero", ["scores"], ["y"], "pick")]
    onnx.save(make_model(nodes, {"x": normal(4)}, ["y"]), tmp_path / "net.onnx")
    status, text = command("convert", tmp_path / "net.onnx", "-o", tmp_path / "m.tosa")
    assert status == 3
    assert "node 'pick': the output size depends on the data; cut before it with --outputs scores" in text
    assert command("convert", tmp_path / "net.onnx", "-o", tmp_path / "m.tosa", *text.split()[-2:])[0] == 0


def test_all_obstacles_are_listed_together_as_plain_text(command, tmp_path):
    kinds = {"a\x1b[2J": "Odd", "b": "Odd", "c": "Odder"}
    nodes = [make_node(op, ["x"], [name], name, domain="example") for name, op in kinds.items()]
    onnx.save(make_model(nodes, {"x": normal(4)}, list(kinds), domains=["example"]), tmp_path / "net.onnx")
    for arguments in (["convert", "-o", tmp_path / "m.mlpackage"], ["inspect", "--target", "coreml"]):
        status, text = command(*arguments, tmp_path / "net.onnx")
        assert status == 3
        assert "node 'a\\x1b[2J' and 1 more" in text
        assert "node 'c'" in text
        assert "\x1b" not in text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--shape", "picture=1,3,8,8"], "the inputs are 'image'"),
        (["--shape", "image=1,3,9,9"], "but it is [1, 3, 8, 8]"),
        (["--shape", "image"], "not of the form"),
        (["--dim", "batch=1"], "which no input has"),
        (["--dim", "n=5..2"], "in order"),
        (["--outputs", "nothing"], "no tensor of the model"),
        (["--opset", "17"], "only when the target is ONNX"),
        (["--function", "f"], "only when the source is Core ML"),
        (["--rtol", "1"], "without --verify"),
        (["--report", "r.txt"], "must end in .json or .html"),
    ],
)
def test_bad_usage_is_status_2(command, source, tmp_path, flags, message):
    status, text = command("convert", source, "-o", tmp_path / "m.tosa", *flags)
    assert (status, message in text, (tmp_path / "m.tosa").exists()) == (2, True, False)


def test_inspect_counts_operators_weights_and_work(command, source):
    found = json.loads(command("inspect", source, "--json", "--target", "tosa")[1])
    assert (found["format"], found["operators"]["Conv"], found["target"]["ok"]) == ("onnx", 3, True)
    assert found["inputs"] == [{"name": "image", "dtype": "float32", "shape": [1, 3, 8, 8]}]
    assert found["multiply_accumulates"] == 64 * 8 * 9 * (3 + 8 + 8) + 5 * 8
    stored = sum(len(tensor.raw_data) for tensor in onnx.load(source).graph.initializer)
    assert [(each["dtype"], each["bytes"]) for each in found["weights"]] == [("float32", stored)]
    assert "= Conv(" in command("inspect", source, "--ir")[1]


@pytest.mark.parametrize("prefix", ["", "in/"])
def test_run_evaluates_a_package(command, source, tmp_path, prefix):
    feeds = residual_network()[1]
    irbridge.convert(source, tmp_path / "m.mlpackage")
    np.savez(tmp_path / "in.npz", **{f"{prefix}image": feeds["image"]})
    assert command("run", tmp_path / "m.mlpackage", "--data", tmp_path / "in.npz", "-o", tmp_path / "out.npz")[0] == 0
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["logits"], run_onnx(source, feeds)["logits"], atol=1e-4)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, "no data for input 'image'"),
        ({"image": normal(1, 3, 8, 9)}, "but the data has"),
        ({"image": normal(1, 3, 8, 8), "more": 1}, "'more', which is no input"),
    ],
)
def test_run_checks_its_data(source, feeds, message):
    with pytest.raises(irbridge.UsageError, match=message):
        irbridge.run(source, feeds)


@pytest.mark.parametrize("on_terminal", [False, True])
def test_long_work_shows_a_bar_on_a_terminal_only(command, source, tmp_path, monkeypatch, on_terminal):
    monkeypatch.setattr(progress_bar, "PATIENCE", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: on_terminal)
    assert ("100%" in command("convert", source, "-o", tmp_path / "m.tosa")[1]) == on_terminal


def test_the_page_of_supported_operators_is_current(command):
    page = (Path(__file__).parents[2] / "docs" / "operators.md").read_text()
    assert page.endswith(command("ops")[1]), "run `make docs`"
    assert "| MatMul" in support_text([], ["tosa"])
