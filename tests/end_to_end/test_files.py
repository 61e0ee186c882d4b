"""Sources as they come, and destinations that must survive."""

import io
import itertools
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest

import irbridge
from irbridge.formats.destination import Destination
from tests.support.networks import residual_network
from tests.support.onnx_runtime import run_onnx

MODEL, FEEDS = residual_network()


def assert_is_the_network(path):
    np.testing.assert_allclose(irbridge.run(path, FEEDS)["logits"], run_onnx(MODEL, FEEDS)["logits"], atol=1e-4)


@pytest.mark.parametrize("name", ["m.textproto", "m.json", "m.mil"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_text_in_any_encoding_under_any_name(tmp_path, name, encoding):
    irbridge.convert(MODEL, tmp_path / name)
    (tmp_path / "modèle à moi.TXT").write_bytes((tmp_path / name).read_text().replace("\n", "\r\n").encode(encoding))
    assert_is_the_network(tmp_path / "modèle à moi.TXT")


@pytest.mark.parametrize(("name", "other"), [("m.onnx", "x.tosa"), ("m.TOSA", "x.onnx"), ("m.mlpackage", "x")])
def test_content_decides_and_not_the_suffix(tmp_path, name, other):
    irbridge.convert(MODEL, tmp_path / name)
    (tmp_path / name).rename(tmp_path / other)
    assert_is_the_network(f"{tmp_path / other}{'/' * (other == 'x')}")


def archive(name):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as file:
        file.writestr(name, "0")
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html><body>404</body></html>", "HTML"),
        (archive("model.onnx"), "zip archive"),
        (archive("archive/data.pkl"), "PyTorch checkpoint"),
        (pickle.dumps({"weight": [1]}), "pickle"),
        ((20).to_bytes(8, "little") + b'{"__metadata__":{}} ', "safetensors"),
        (b"", "empty"),
    ],
)
def test_other_files_are_named_for_what_they_are(command, tmp_path, content, named):
    (tmp_path / "download.onnx").write_bytes(content)
    status, text = command("convert", tmp_path / "download.onnx", "-o", tmp_path / "m.tosa")
    assert (status, "download.onnx" in text, named in text) == (2, True, True)


@pytest.mark.parametrize("suffix", [".mlir", ".json", ".mil", ".textproto"])
def test_a_text_form_with_control_characters_is_not_taken_for_a_binary(command, tmp_path, suffix):
    (path := tmp_path / f"m{suffix}").write_bytes(b"module {\0\0 func }")
    status, text = command("inspect", path)
    assert (status, "control characters" in text) == (2, True)


def save_with_data(path, location="data.bin"):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(residual_network()[0], path, save_as_external_data=True, location="data.bin", size_threshold=0)
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        next(entry for entry in tensor.external_data if entry.key == "location").value = location
    path.write_bytes(model.SerializeToString())


@pytest.mark.parametrize("name", ["m.onnx", "m.mlpackage"])
def test_a_download_cache_of_links_is_followed(tmp_path, name):
    snapshot, blobs = tmp_path / "snapshots" / "main", tmp_path / "blobs"
    save_with_data(snapshot / "m.onnx")
    irbridge.convert(MODEL, snapshot / "m.mlpackage")
    blobs.mkdir()
    for number, file in enumerate([file for file in snapshot.rglob("*") if file.is_file()]):
        file.rename(blobs / str(number)).chmod(0o444)
        file.symlink_to(os.path.relpath(blobs / str(number), file.parent))
    assert_is_the_network(snapshot / name)


@pytest.mark.parametrize("location", ["../data.bin", "..\\data.bin", "{outside}", "link.bin"])
def test_weights_outside_the_folder_are_not_read(tmp_path, location):
    save_with_data(tmp_path / "model" / "m.onnx", location.format(outside=tmp_path / "data.bin"))
    (tmp_path / "model" / "data.bin").rename(tmp_path / "data.bin")
    (tmp_path / "model" / "link.bin").symlink_to(tmp_path / "data.bin")
    with pytest.raises(irbridge.InvalidModelError, match="the model's folder"):
        irbridge.load(tmp_path / "model" / "m.onnx")


def files_in(folder):
    return {file: file.is_file() and file.read_bytes() for file in folder.rglob("*")}


@pytest.mark.parametrize("name", ["m.onnx", "m.tosa", "m.mlpackage", "m.mil"])
def test_a_full_disk_leaves_the_earlier_result(tmp_path, name):
    resource = pytest.importorskip("resource", reason="Windows cannot limit the size of a process's files")
    irbridge.convert(MODEL, tmp_path / name)
    onnx.save(residual_network(channels=64)[0], tmp_path / "large.onnx")
    before = files_in(tmp_path)
    done = subprocess.run(
        [sys.executable, "-B", "-m", "irbridge", "convert", tmp_path / "large.onnx", "-o", tmp_path / name],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "cannot write" in done.stderr) == (2, True)
    assert files_in(tmp_path) == before


def write_pair(path, version, needed=()):
    return Destination(path, needed).with_weights(
        "weights/w.bin", lambda file: file.write(version), lambda file, name: file.write(version + name.encode())
    )


def version_of_pair(path):
    model = path.read_bytes()
    assert (path.parent / model[1:].decode()).read_bytes() == model[:1]
    return model[:1]


def test_a_model_and_its_weights_match_at_every_instant(tmp_path, monkeypatch):
    write_pair(tmp_path / "m.mil", b"1")
    replace, seen = os.replace, []
    monkeypatch.setattr(
        os, "replace", lambda *names: (replace(*names), seen.append(version_of_pair(tmp_path / "m.mil")))
    )
    assert write_pair(tmp_path / "m.mil", b"2") == "weights/w.bin"
    assert set(seen) == {b"2"}
    assert {file.name for file in tmp_path.rglob("*")} == {"m.mil", "weights", "w.bin"}


@pytest.mark.parametrize("step", range(3))
def test_an_interruption_at_any_step_leaves_a_whole_model(tmp_path, monkeypatch, step):
    write_pair(tmp_path / "m.mil", b"1")
    replace, steps = os.replace, itertools.count()

    def interrupted(*names):
        if next(steps) == step:
            raise KeyboardInterrupt
        replace(*names)

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_pair(tmp_path / "m.mil", b"2")
    assert version_of_pair(tmp_path / "m.mil") == (b"2" if step else b"1")


def test_weights_of_another_model_are_never_replaced(tmp_path):
    write_pair(tmp_path / "a.mil", b"1")
    (tmp_path / "copy.mil").write_bytes((tmp_path / "a.mil").read_bytes())
    names = [
        write_pair(tmp_path / name, version) for name, version in [("b.mil", b"2"), ("b.mil", b"3"), ("a.mil", b"4")]
    ]
    assert names[0] == names[1]
    assert [version_of_pair(tmp_path / name) for name in ("copy.mil", "b.mil", "a.mil")] == [b"1", b"3", b"4"]


@pytest.mark.parametrize("name", ["m.onnx", "m.tosa", "m.mlpackage", "m.mil"])
def test_the_destination_may_be_the_source(tmp_path, name):
    irbridge.convert(MODEL, tmp_path / name)
    irbridge.convert(tmp_path / name, tmp_path / name, verify=True)
    assert_is_the_network(tmp_path / name)
    assert not list(tmp_path.rglob(".irbridge*"))


@pytest.mark.parametrize("name", ["m.mlpackage", "m.onnx"])
def test_a_folder_that_is_no_model_is_not_replaced(tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "thesis.txt").write_text("years of work")
    (tmp_path / name / "Manifest.json").write_text('{"name": "a web app"}')
    with pytest.raises(irbridge.UsageError, match="will not replace"):
        irbridge.convert(MODEL, tmp_path / name)
    assert (tmp_path / name / "thesis.txt").read_text() == "years of work"


@pytest.mark.parametrize(
    ("source", "destination", "format"),
    [
        ("m.onnx", "data.bin", "tosa"),
        ("m.mlpackage", "m.mlpackage/Manifest.json", "tosa"),
        ("m.mlpackage/m.tosa", "m.mlpackage", "coreml"),
    ],
)
def test_no_part_of_the_source_is_replaced(tmp_path, source, destination, format):
    save_with_data(tmp_path / "m.onnx")
    irbridge.convert(MODEL, tmp_path / "m.mlpackage")
    irbridge.convert(MODEL, tmp_path / "m.mlpackage" / "m.tosa")
    with pytest.raises(irbridge.UsageError, match="the source needs"):
        irbridge.convert(tmp_path / source, tmp_path / destination, target_format=format)
    assert_is_the_network(tmp_path / source)
