"""Weight files and packages: against Apple's own libraries, and when they are broken."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import coremltools as ct
import numpy as np
import pytest

import irbridge
from irbridge.formats.coreml.blobs import BlobReader, BlobWriter
from irbridge.formats.coreml.package import write_package
from irbridge.formats.coreml.printer import write_text
from irbridge.ir import ArrayTensor, dtypes
from irbridge.ir.source_file import SourceFile
from tests.frontends.coreml.programs import floats, make_model, mb

WEIGHT, X = floats(4, 3), floats(2, 3)
DATA = "Data/com.apple.CoreML"
INTEGERS = ["int4", "uint1", "uint2", "uint3", "uint4", "uint6", "int8", "uint8", "int16", "uint16", "int32", "uint32"]


def test_blobs_are_the_bytes_that_apple_writes(tmp_path):
    apple = pytest.importorskip("coremltools.libmilstoragepython", reason="coremltools has no compiled part here")
    tensors = {"float": ArrayTensor(floats(5, 7)), "fp16": ArrayTensor(floats(3, dtype=np.float16))}
    for name in INTEGERS:
        dtype = dtypes.named(name)
        tensors[name] = ArrayTensor(np.linspace(*dtype.range, 21).reshape(3, 7).astype(dtype.numpy), dtype)
    theirs, ours = apple._BlobStorageWriter(str(tmp_path / "theirs.bin")), BlobWriter()
    for name, tensor in tensors.items():
        flat = tensor.array().ravel()
        assert getattr(theirs, f"write_{name}_data")(flat.view("u2") if name == "fp16" else flat) == ours.add(tensor)
    del theirs
    with open(tmp_path / "ours.bin", "wb") as file:
        ours.write(file)
    assert (tmp_path / "ours.bin").read_bytes() == (tmp_path / "theirs.bin").read_bytes()
    reader = BlobReader(SourceFile(tmp_path / "theirs.bin"))
    for tensor, offset in ours.offsets.items():
        np.testing.assert_array_equal(reader.tensor(offset, tensor.dtype, tensor.shape).array(), tensor.array())


@pytest.fixture(scope="module")
def source():
    return make_model(lambda x: mb.matmul(x=x, y=WEIGHT, transpose_y=True), [X])


@pytest.fixture
def package(source, tmp_path):
    source.save(str(tmp_path / "m.mlpackage"))
    return tmp_path / "m.mlpackage"


def assert_computes(path):
    np.testing.assert_allclose(irbridge.run(path, {"x0": X})["y0"], X @ WEIGHT.T, rtol=1e-5)


def test_coremltools_opens_our_package(source, tmp_path):
    blobs = BlobWriter()
    blobs.add(ArrayTensor(WEIGHT))
    write_package(tmp_path / "m.mlpackage", source.get_spec(), blobs)
    assert_computes(ct.models.MLModel(str(tmp_path / "m.mlpackage"), skip_model_load=True))


def test_the_manifest_is_followed(package):
    (package / DATA).rename(package / "Data/other")
    manifest = package / "Manifest.json"
    manifest.write_text(manifest.read_text().replace("com.apple.CoreML/", "other/").replace("CoreML\\/", "\\/"))
    assert_computes(package)
    assert_computes(package / "Data/other/model.mlmodel")


def test_a_stage_of_a_compiled_pipeline_reaches_the_weights_around_it(source, tmp_path):
    (stage := tmp_path / "model0").mkdir()
    shutil.copy(Path(source.weights_dir, "weight.bin"), tmp_path)
    with open(stage / "model.mil", "wb") as file:
        write_text(file, source.get_spec(), "../weight.bin")
    with pytest.raises(irbridge.InvalidModelError, match="inside the model's folder"):
        irbridge.load(stage)
    (tmp_path / "coremldata.bin").touch()
    assert_computes(stage)
    assert_computes(tmp_path)
    (tmp_path / "model1").mkdir()
    with pytest.raises(irbridge.UnsupportedError, match=r"stage 1 is a compiled model.*stage=0"):
        irbridge.load(tmp_path)
    assert irbridge.load(tmp_path, stage=0).output_names == irbridge.load(stage).output_names


def test_a_download_cache_of_links(package, tmp_path):
    (store := tmp_path / "blobs").mkdir()
    for index, file in enumerate([path for path in package.rglob("*") if path.is_file()]):
        file.symlink_to(file.rename(store / str(index)))
    assert_computes(package)


def test_a_model_without_weights_is_described_but_not_run(package):
    shutil.rmtree(package / DATA / "weights")
    assert irbridge.inspect(package).to_dict()["operators"]["matmul"] == 1
    with pytest.raises(irbridge.InvalidModelError, match=r"weight\.bin' is missing"):
        irbridge.run(package, {"x0": X})


@pytest.mark.parametrize(
    ("place", "content", "message"),
    [
        (4, b"\x07", "no Core ML weight file"),
        (64, b"\0", "no blob starts at offset 64"),
        (68, b"\x01", "holds fp16, but the program declares fp32"),
        (72, b"\x2c", r"has 44 bytes, but fp32\[4, 3\] has 48"),
        (82, b"\x01", "lie outside"),
        (150, None, "lie outside"),
    ],
)
def test_broken_weights(package, place, content, message):
    with open(package / DATA / "weights/weight.bin", "r+b") as file:
        file.seek(place)
        file.write(content) if content else file.truncate()
    with pytest.raises(irbridge.InvalidModelError, match=message):
        irbridge.load(package)


@pytest.mark.parametrize("path", ["@model_path/../../../own.bin", "{folder}/own.bin", "@model_path/{folder}/own.bin"])
def test_weights_cannot_lie_outside(package, tmp_path, source, path):
    shutil.copy(package / DATA / "weights/weight.bin", tmp_path / "own.bin")
    model = source.get_spec()
    for operation in model.mlProgram.functions["main"].block_specializations["CoreML8"].operations:
        if "val" in operation.attributes and operation.attributes["val"].HasField("blobFileValue"):
            operation.attributes["val"].blobFileValue.fileName = path.format(folder=tmp_path)
    (package / DATA / "model.mlmodel").write_bytes(model.SerializeToString())
    with pytest.raises(irbridge.InvalidModelError, match="inside the model's folder"):
        irbridge.load(package)


def test_neither_the_manifest_nor_a_link_leads_outside(package, tmp_path):
    weights = package / DATA / "weights/weight.bin"
    os.symlink(weights.rename(tmp_path / "own.bin"), weights)
    with pytest.raises(irbridge.InvalidModelError, match="leads out"):
        irbridge.load(package)
    manifest = json.loads((package / "Manifest.json").read_text())
    manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"] = "../../own.bin"
    (package / "Manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(irbridge.InvalidModelError, match="inside the model's folder"):
        irbridge.load(package)


def test_reading_does_not_import_coremltools_and_leaves_it_importable(package):
    script = (
        "import sys, irbridge; irbridge.load(sys.argv[1]); assert 'coremltools' not in sys.modules;"
        "import coremltools; print(coremltools.utils.load_spec(sys.argv[1]).specificationVersion)"
    )
    done = subprocess.run([sys.executable, "-c", script, package], capture_output=True, text=True, check=True)
    assert done.stdout == "9\n"
