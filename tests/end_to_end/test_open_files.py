"""Windows can neither delete nor replace a file that is open or mapped. These tests hold Linux to the same rule."""

import gc
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import irbridge
from irbridge.formats import destination
from irbridge.formats.tosa import tools
from irbridge.ir import source_file
from tests.support.networks import normal, residual_network

NAMES = ["m.onnx", "m.tosa", "m.mlpackage", "m.mil"]


def held_under(path):
    """The files at or under the path that this process has open or mapped. Only Linux lists them."""
    if sys.platform != "linux":
        return []
    opened = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    mapped = [line.split(None, 5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()]
    return [name for name in opened + mapped if Path(name).is_relative_to(os.path.realpath(path))]


@pytest.fixture(autouse=True)
def as_on_windows(monkeypatch, tmp_path):
    violations = []

    def guard(module, name):
        original = getattr(module, name)

        def guarded(*arguments, **keywords):
            if not keywords.get("dir_fd"):
                violations.extend(held for path in arguments for held in held_under(path))
            return original(*arguments, **keywords)

        monkeypatch.setattr(module, name, guarded)

    for module, name in ((os, "replace"), (os, "rename"), (os, "unlink"), (shutil, "rmtree")):
        guard(module, name)
    monkeypatch.setattr(destination, "_exchange", lambda *_: False)
    monkeypatch.setattr(source_file, "_OPEN_FILES_CAN_BE_REPLACED", False)
    monkeypatch.delattr(os, "symlink")
    gc.disable()
    yield
    left_open = held_under(tmp_path)
    gc.enable()
    assert (violations, left_open, list(tmp_path.glob(".*"))) == ([], [], [])


def written(folder, name):
    path, network = folder / name, residual_network(channels=32)[0]
    if name.endswith(".onnx"):
        onnx.save(network, path, save_as_external_data=True, location=f"{name}.data", size_threshold=256)
    else:
        irbridge.convert(network, path)
    return path


def outputs_of(model):
    (result,) = irbridge.run(model, {"image": normal(1, 3, 8, 8)}).values()
    return result


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("verify", [False, True])
def test_converting_in_place(tmp_path, name, verify):
    before = outputs_of(path := written(tmp_path, name))
    irbridge.convert(path, path, verify=verify, report=[tmp_path / "r.html"] * verify)
    np.testing.assert_allclose(outputs_of(path), before, atol=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_a_loaded_model_outlives_the_replacement_of_its_files(tmp_path, name):
    with irbridge.load(path := written(tmp_path, name)) as model:
        before = outputs_of(model)
        irbridge.save(model, path, precision="fp16")
        assert np.array_equal(outputs_of(model), before)
        assert not np.array_equal(outputs_of(path), before)


def test_a_closed_model_works_until_its_files_change(tmp_path):
    with irbridge.load(path := written(tmp_path, "m.tosa")) as model:
        before = outputs_of(model)
    assert np.array_equal(outputs_of(model), before)
    irbridge.convert(path, path, precision="fp16")
    with pytest.raises(irbridge.InvalidModelError, match="changed after the model was loaded"):
        outputs_of(model)


def test_no_function_leaves_a_file_open(tmp_path):
    path = written(tmp_path, "m.onnx")
    assert irbridge.inspect(path, "tosa").problems == ()
    assert irbridge.verify(path, path)
    assert irbridge.testing.assert_round_trip(path, via=["tosa", "coreml"])
    assert irbridge.export(path, "tosa", quantize="int8", calibration=iter(normal(32, 3, 8, 8)), verify=True)


def test_a_failure_leaves_no_file_open(tmp_path):
    path = written(tmp_path, "m.onnx")
    with pytest.raises(irbridge.UsageError) as unknown_name:
        irbridge.load(path, outputs=["absent"])
    with pytest.raises(irbridge.VerificationError) as mismatch:
        irbridge.convert(path, tmp_path / "half.onnx", precision="fp16", verify=True, rtol=0, atol=0)
    assert (held_under(tmp_path), bool(unknown_name.traceback), bool(mismatch.traceback)) == ([], True, True)


def test_without_the_compiled_part_of_coremltools(tmp_path, monkeypatch):
    path = written(tmp_path, "m.mlpackage")
    import coremltools

    monkeypatch.setattr(coremltools.models.utils, "_ModelPackage", None)
    monkeypatch.setattr(coremltools.models.model, "_ModelPackage", None)
    monkeypatch.setattr(coremltools.models.model, "_MLModelProxy", None)
    monkeypatch.setitem(sys.modules, "coremltools.libmodelpackage", None)
    with pytest.raises(irbridge.UsageError, match=r"no compiled part.*irbridge\.convert"):
        irbridge.export(path, "coreml")
    monkeypatch.setattr(sys, "platform", "darwin")
    result = irbridge.verify(path, path)
    assert (result.ok, list(result.runtimes)) == (True, ["irbridge's evaluator"] * 2)


def test_arms_programs_are_found_with_the_suffix_of_windows(tmp_path, monkeypatch):
    (tool := tmp_path / "tosa_tools/bin/tosa-translate.exe").parent.mkdir(parents=True)
    tool.touch()
    (tmp_path / "tosa_tools/__init__.py").touch()
    monkeypatch.delitem(sys.modules, "tosa_tools", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "platform", "win32")
    assert tools.find_tool("tosa-translate") == tool
