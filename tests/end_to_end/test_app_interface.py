"""--labels, --rename, --metadata, and enumerated sizes."""

import numpy as np
import onnx
import pytest
from onnx import helper

import irbridge
from irbridge.errors import UnsupportedError, UsageError
from tests.support import coreml_runtime, tosa_reference
from tests.support.networks import normal
from tests.support.onnx_runtime import make_model, run_onnx

LABELS, X, WEIGHT = ["cat", "dog, «big»", "eel"], normal(1, 5), normal(5, 3, seed=1)
SOFTMAX = np.exp(X @ WEIGHT) / np.exp(X @ WEIGHT).sum()


def scorer(last="Identity", batch=1):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["logits"]), helper.make_node(last, ["logits"], ["y"])]
    return make_model(nodes, {"x": (np.float32, (batch, 5))}, ["y"], {"w": WEIGHT})


def classified(path):
    described, results = coreml_runtime.specification(path).description, coreml_runtime.run(path, {"x": X})
    kinds = {feature.name: feature.type.WhichOneof("Type") for feature in described.output}
    assert kinds[described.predictedProbabilitiesName] == "dictionaryType"
    return results[described.predictedFeatureName], results[described.predictedProbabilitiesName]


@pytest.mark.parametrize("labels", [LABELS, [7, 30, 11]])
@pytest.mark.parametrize("last", ["Identity", "Softmax", "LogSoftmax", "Sigmoid"])
def test_a_classifier_gives_a_label_and_probabilities(tmp_path, last, labels):
    report = irbridge.convert(scorer(last), path := tmp_path / "m.mlpackage", labels=labels, verify=True)
    label, probabilities = classified(path)
    assert label == labels[SOFTMAX.argmax()]
    want = 1 / (1 + np.exp(-X @ WEIGHT)) if last == "Sigmoid" else SOFTMAX
    np.testing.assert_allclose(probabilities, want[0], rtol=1e-5)
    assert any(note.kind == "softmax" for note in report.notes) == (last in ("Identity", "LogSoftmax"))
    assert irbridge.verify(path, scorer(last))


def test_a_softmax_that_is_spelled_out_is_not_repeated(tmp_path):
    irbridge.convert(scorer("Softmax"), tmp_path / "m.tosa")
    irbridge.convert(tmp_path / "m.tosa", tmp_path / "m.mlpackage", labels=LABELS)
    np.testing.assert_allclose(classified(tmp_path / "m.mlpackage")[1], SOFTMAX[0], rtol=1e-5)


@pytest.mark.parametrize(("middle", "run"), [("m.onnx", run_onnx), ("m.tosa", tosa_reference.run)])
def test_labels_travel_and_come_back(tmp_path, middle, run):
    irbridge.convert(scorer(), first := tmp_path / middle, labels=LABELS, verify=True)
    np.testing.assert_allclose(*run(first, {"x": X}).values(), SOFTMAX, rtol=1e-5)
    for _ in range(2):
        irbridge.convert(first, path := tmp_path / "m.mlpackage", verify=True)
        assert classified(path)[0] == LABELS[SOFTMAX.argmax()]
        irbridge.convert(path, first, verify=True)
    assert irbridge.load(first).labels == tuple(LABELS) and len(irbridge.load(first).outputs) == 2
    irbridge.convert(first, path, labels=[4, 5, 6], rename={"classLabel": "best"})
    assert coreml_runtime.run(path, {"x": X})["best"] == 4 + SOFTMAX.argmax()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cat\r\n dog, «big» \r\neel\r\n\r\n".encode("utf-8-sig"), None),
        ("cat\rdog, «big»\reel".encode(), None),
        (b"cat\n\neel", "line 2 is empty"),
        (b"cat\ndog", "has 2 labels, but output 'y' is float32[1, 3]"),
        ("cat\ndog\neel".encode("utf-16"), "not UTF-8"),
        ("cat\ndog\neel".encode("utf-16-le"), "not UTF-8"),
        (b"cat\ndog\nb\xe4r", "not UTF-8"),
    ],
)
def test_label_files(tmp_path, command, content, message):
    onnx.save(scorer(), tmp_path / "s.onnx")
    (tmp_path / "labels.txt").write_bytes(content)
    status, text = command(
        "convert", tmp_path / "s.onnx", "-o", tmp_path / "m.onnx", "--labels", tmp_path / "labels.txt"
    )
    assert (status == 2 and message in text) if message else irbridge.load(tmp_path / "m.onnx").labels == tuple(LABELS)


def test_only_core_ml_needs_a_batch_of_one(tmp_path):
    irbridge.convert(scorer(batch="n"), tmp_path / "m.onnx", labels=LABELS, verify=True)
    np.testing.assert_allclose(run_onnx(tmp_path / "m.onnx", {"x": X.repeat(3, 0)})["y"], SOFTMAX.repeat(3, 0), 1e-5)
    with pytest.raises(UnsupportedError, match=r"dims={'n': 1}"):
        irbridge.convert(scorer(batch="n"), tmp_path / "m.mlpackage", labels=LABELS)


def difference(shape=(2,)):
    return make_model([helper.make_node("Sub", ["a", "b"], ["y"])], dict.fromkeys("ab", (np.float32, shape)), ["y"])


@pytest.mark.parametrize(
    ("name", "run"), [("m.onnx", run_onnx), ("m.tosa", tosa_reference.run), ("m.mlpackage", coreml_runtime.run)]
)
def test_names_and_metadata(tmp_path, name, run):
    metadata = {"author": "Ada", "license": "MIT", "description": "a=b, «c»", "version": "1.2.3", "own": ""}
    renames, path = {"a": "b", "b": "a", "y": "gap"}, tmp_path / name
    irbridge.convert(difference(("n",)), path, shapes={"a": (2,)}, rename=renames, metadata=metadata, verify=True)
    np.testing.assert_array_equal(run(path, {"b": np.float32([5, 7]), "a": np.float32([1, 2])})["gap"], [4, 5])
    assert irbridge.load(path).metadata == metadata
    if name == "m.onnx":
        written = onnx.load(path)
        assert (written.doc_string, written.model_version) == ("a=b, «c»", 0x0001_0002_0000_0003)
        assert {entry.key: entry.value for entry in written.metadata_props}["model_license"] == "MIT"
    if name == "m.mlpackage":
        own = coreml_runtime.specification(path).description.metadata
        assert (own.author, own.license, own.shortDescription, own.versionString) == tuple(metadata.values())[:4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rename": {"c": "d"}}, "'c', which is no input or output"),
        ({"rename": {"a": "y"}}, "two inputs, outputs or states the name 'y'"),
        ({"rename": {"a": ""}}, "empty name"),
        ({"metadata": {"irbridge.boundary": "{}"}}, "irbridge's own"),
        ({"metadata": {"key": "\udcff"}}, "valid Unicode"),
        ({"labels": ["a", 1]}, "list of strings"),
        ({"dims": {"n": [1, 2, 3]}}, "a set of sizes"),
        ({"dims": {"n": set(range(1, 200))}}, "the limit is 128"),
    ],
)
def test_mistakes(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        irbridge.convert(difference(("n",)), tmp_path / "m.onnx", **options)


def listed_shapes(path):
    described = coreml_runtime.specification(path).description
    arrays = [feature.type.multiArrayType for feature in (*described.input, *described.output)]
    return [[tuple(each.shape) for each in array.enumeratedShapes.shapes] for array in arrays]


def test_enumerated_sizes_reach_the_outputs_and_travel(tmp_path, command):
    onnx.save(difference(("n", "seq")), source := tmp_path / "s.onnx")
    assert command("convert", source, "-o", tmp_path / "m.onnx", "--dim", "seq=8, 4,16", "--dim", "n=1")[0] == 0
    irbridge.convert(tmp_path / "m.onnx", path := tmp_path / "m.mlpackage", verify=True)
    assert listed_shapes(path) == [[(1, 4), (1, 8), (1, 16)]] * 3
    a, b = normal(2, 1, 8)
    np.testing.assert_array_equal(coreml_runtime.run(path, {"a": a, "b": b})["y"], a - b)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"dims": {"seq": {4, 8}}}, "dims={'n': N}"),
        ({"dims": {"seq": {4, 8}, "n": 1}, "deployment_target": "ios17"}, "iOS 18"),
    ],
)
def test_sizes_that_core_ml_cannot_enumerate_become_a_range(tmp_path, options, advice):
    report = irbridge.convert(difference(("n", "seq")), path := tmp_path / "m.mlpackage", **options)
    assert listed_shapes(path) == [[]] * 3 and any(advice in note.detail for note in report.notes)
    assert coreml_runtime.run(path, dict.fromkeys("ab", normal(1, 6)))["y"].shape == (1, 6)
