"""Ports, signatures, metadata, and files that are large or damaged."""

import json
import struct
import zipfile

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as generated
from ai_edge_litert.interpreter import Interpreter

import irbridge
from irbridge.formats.flatbuffer.writer import Rows
from irbridge.formats.tflite import description
from irbridge.formats.tflite.reader import read_file
from irbridge.formats.tflite.records import Signature
from irbridge.formats.tflite.schema import SCHEMA
from irbridge.ir.tensors import ArrayTensor, FileTensor
from tests.frontends.tflite.models import (
    Net,
    assert_close,
    constant,
    encoded,
    fed,
    floats,
    integers,
    on_irbridge,
    on_litert,
    on_onnx_runtime,
    single,
)

X, WEIGHT = floats(2, 40), floats(3, 40)


def dense():
    return single("FULLY_CONNECTED", X, constant(WEIGHT), None)


def two_functions():
    signatures = [
        Signature(key="negate", subgraph=1, inputs={"a": 0}, outputs={"b": 1}),
        Signature(key="project", inputs={"features": 0}, outputs={"logits": 2}),
    ]
    return dense().record(single("NEG", X), signatures=signatures)


def classifier():
    net = Net()
    features = net.op(
        "CONV_2D",
        floats(1, 4, 4, 3),
        constant(floats(2, 4, 4, 3, scale=0.2)),
        constant(floats(2)),
        padding="VALID",
        stride_h=1,
        stride_w=1,
    )
    net.op("SOFTMAX", net.op("RESHAPE", features, [1, 2]), beta=1.0)
    return net


def described(net=None):
    pack = (rows := Rows(description.SCHEMA, 0)).pack
    content = pack("Content", properties_type="Image", properties=pack("Image", color_space="RGB"))
    unit = pack("Unit", options_type="Normalization", options=pack("Normalization", mean=[127.5], std=[51.0]))
    inputs = [pack("Tensor", content=content, process_units=[unit])]
    outputs = [pack("Tensor", associated_files=[pack("File", name="labels.txt", type="AXIS_LABELS")])]
    root = pack("Model", author="A lab", subgraphs=[pack("Subgraph", inputs=inputs, outputs=outputs)])
    entry = ArrayTensor(np.frombuffer(rows.finished(root, description.IDENTIFIER, 4), np.uint8))
    files = {"labels.txt": "\ufeffcat\r\ncafé\r\n".encode()}
    return (net or classifier()).record(metadata={description.DESCRIPTION_KEY: entry}, associated_files=files)


def test_the_schema_has_the_numbers_and_fields_of_litert():
    for enum in ("BuiltinOperator", "TensorType"):
        assert all(getattr(getattr(generated, enum), name) == at for name, at in SCHEMA.numbers[enum].items())
    tags = list(SCHEMA.numbers["OptionTag"].items())[1:]
    assert all(getattr(generated.BuiltinOptions, f"{name}Options") == at for name, at in tags)
    for table in dict(tags).keys() - {"ResizeBilinear"}:
        theirs = [name.lower() for name in vars(getattr(generated, f"{table}OptionsT")())]
        assert [name.replace("_", "") for name in SCHEMA.tables[table]] == theirs


@pytest.mark.parametrize("inline_limit", [1 << 30, 0])
def test_weights_stay_in_the_file_also_behind_the_flatbuffer(tmp_path, inline_limit):
    (path := tmp_path / "weights.bin").write_bytes(content := encoded(dense().record(), inline_limit=inline_limit))
    with irbridge.load(path) as model:
        (weight,) = (value.const for value in model.graph.constants())
    assert isinstance(weight, FileTensor) and weight.offset % 16 == 0
    assert bool(generated.Model.GetRootAs(content).Buffers(1).Offset()) == (inline_limit == 0)
    assert_close(on_irbridge(path, {"t0": X}), on_litert(content, {"t0": X}))


def test_a_signature_names_the_ports_and_function_chooses_one():
    content = encoded(two_functions())
    assert_close([irbridge.run(irbridge.load(content), {"features": X})["logits"]], [X @ WEIGHT.T])
    assert_close([irbridge.run(irbridge.load(content, function="negate"), {"a": X})["b"]], [-X])
    with pytest.raises(irbridge.UsageError, match="'project', 'negate'"):
        irbridge.load(content, function="train")


def test_empty_and_repeated_names_become_distinct():
    net = single("ADD", X, -X)
    for record, name in zip(net.subgraph.tensors, ["", "x", "x"]):
        record.name = name
    summary = irbridge.inspect(net.content()).model
    assert [port.name for port in (*summary.inputs, *summary.outputs)] == ["tensor_0", "x", "x_1"]


def test_a_flexible_size_reaches_onnx(tmp_path):
    net = Net()
    x = net.add(floats(1, 1, 1, 3), shape_signature=(1, -1, -1, 3))
    y = net.op("CONV_2D", x, constant(floats(2, 3, 3, 3)), constant(floats(2)), stride_h=2, stride_w=2)
    height = net.op(
        "STRIDED_SLICE", net.op("SHAPE", y, out_type="INT32", results=["INT32"]), [1], [2], [1], results=["INT32"]
    )
    net.op("RESHAPE", y, net.op("CONCATENATION", height, [-1], results=["INT32"]))
    irbridge.convert(net.content(), tmp_path / "m.onnx")
    for feeds in ({"t0": floats(1, 7, 6, 3)}, {"t0": floats(1, 4, 9, 3)}):
        assert_close(on_onnx_runtime(tmp_path / "m.onnx", feeds), on_litert(net.content(), feeds))


def test_a_quantised_port_keeps_its_type_scale_and_zero_point(tmp_path):
    net = single("LOGISTIC", fed(integers(0, 256, 2, 30, dtype=np.uint8), 0.125, 100), results=[("UINT8", 1 / 256, 0)])
    (source := tmp_path / "m.tflite").write_bytes(net.content())
    assert irbridge.convert(source, tmp_path / "m.onnx", verify=True).verification.ok
    for path in (source, tmp_path / "m.onnx"):
        (port,) = irbridge.inspect(path).model.inputs
        assert (port.dtype, port.scale, port.zero_point) == ("uint8", 0.125, 100)
    assert_close(on_onnx_runtime(tmp_path / "m.onnx", net.feeds), on_litert(net.content(), net.feeds), steps=1)


def test_verify_runs_litert_and_finds_a_difference(tmp_path):
    (first := tmp_path / "a.tflite").write_bytes(dense().content())
    (second := tmp_path / "b.tflite").write_bytes(single("FULLY_CONNECTED", X, constant(WEIGHT * 1.1), None).content())
    same = irbridge.verify(first, first)
    assert same.ok and "LiteRT" in str(same)
    assert not irbridge.verify(first, second).ok


def test_a_file_on_which_litert_aborts_is_still_converted_and_verified(tmp_path):
    """TensorFlow gives a constant of zeros the scale 0, which the kernel of SUB does not survive."""
    x = integers(-99, 99, 2, 30, dtype=np.int16)
    net = single("SUB", constant(np.zeros(30, np.int16), 0.0), fed(x, 0.01), results=[("INT16", 0.01, 0)])
    verification = irbridge.convert(net.content(), tmp_path / "m.onnx", verify=True).verification
    assert verification.ok and "it crashed" in verification.warnings[0]
    assert_close(on_onnx_runtime(tmp_path / "m.onnx", net.feeds), [-x])
    assert irbridge.verify(dense().content(), dense().content()).runtimes == ("LiteRT", "LiteRT")


def test_dynamic_range_models_verify_despite_their_rounded_inputs(tmp_path):
    weight = constant(integers(-127, 128, 30, 40, dtype=np.int8), 0.01)
    (source := tmp_path / "m.tflite").write_bytes(single("FULLY_CONNECTED", X, weight, None).content())
    assert "LiteRT" in str(irbridge.convert(source, tmp_path / "m.onnx", verify=True).verification)


def test_labels_and_credits_travel(tmp_path):
    irbridge.convert(encoded(described()), tmp_path / "m.onnx")
    metadata = {entry.key: entry.value for entry in onnx.load(tmp_path / "m.onnx").metadata_props}
    assert (json.loads(metadata["class_labels"]), metadata["author"]) == (["cat", "café"], "A lab")


def test_a_described_classifier_is_one_in_core_ml(tmp_path):
    irbridge.convert(encoded(described()), tmp_path / "m.mlpackage", classifier=True, verify=True)
    model = irbridge.load(tmp_path / "m.mlpackage")
    assert (model.labels, model.outputs[-1].name) == (("cat", "café"), "classLabel")
    with pytest.raises(irbridge.UsageError, match="has no labels"):
        irbridge.convert(classifier().content(), tmp_path / "m.mlpackage", classifier=True)


def test_labels_dequantise_an_integer_output(tmp_path):
    net = single("SOFTMAX", fed(np.int8([[3, 40]]), 0.05), beta=1.0, results=[("INT8", 1 / 256, -128)])
    irbridge.convert(net.content(), tmp_path / "m.onnx", labels=["no", "yes"], verify=True)
    (stored,) = on_litert(net.content(), net.feeds)
    assert_close(on_onnx_runtime(tmp_path / "m.onnx", net.feeds), [(stored + np.float32(128)) / 256])


def test_image_takes_its_normalisation_from_the_metadata(tmp_path):
    irbridge.convert(content := encoded(described()), tmp_path / "m.onnx", images={"t0": {}})
    pixels = integers(0, 256, 1, 4, 4, 3, dtype=np.uint8)
    expected = on_litert(content, {"t0": (pixels - np.float32(127.5)) / 51})
    assert_close(on_onnx_runtime(tmp_path / "m.onnx", {"t0": pixels}), expected, tolerance=1e-4)


@pytest.mark.parametrize("suffix", [".onnx", ".mlpackage", ".tflite"])
def test_image_quantises_the_pixels_for_a_signed_input(tmp_path, suffix):
    x, weight = (
        fed(integers(-128, 128, 1, 8, 8, 3, dtype=np.int8), 0.02, 5),
        integers(-99, 99, 4, 2, 2, 3, dtype=np.int8),
    )
    operands = x, constant(weight, 0.004), constant(np.int32([0] * 4), 0.02 * 0.004)
    content = encoded(described(single("CONV_2D", *operands, stride_h=1, stride_w=1, results=[("INT8", 0.02, 0)])))
    assert irbridge.convert(content, tmp_path / f"m{suffix}", images={"t0": {}}, verify=True).verification.ok
    if suffix == ".onnx":
        pixels = integers(10, 245, 1, 8, 8, 3, dtype=np.uint8)
        expected = on_litert(content, {"t0": np.int8(np.rint((pixels - 127.5) / 51 / 0.02 + 5))})
        assert_close(on_onnx_runtime(tmp_path / "m.onnx", {"t0": pixels}), expected, steps=1)


def test_the_description_is_carried_to_tflite_while_it_is_true(tmp_path):
    irbridge.convert(content := encoded(record := described()), path := tmp_path / "m.tflite")
    key = description.DESCRIPTION_KEY
    assert read_file(path.read_bytes()).metadata[key].tobytes() == record.metadata[key].tobytes()
    with zipfile.ZipFile(path) as archive:
        assert archive.read("labels.txt") == record.associated_files["labels.txt"]
    assert "dropped" in [note.kind for note in irbridge.convert(content, path, outputs=["t3"]).notes]
    assert key not in read_file(path.read_bytes()).metadata


@pytest.mark.parametrize("code", ["CAST", "SHAPE"])
def test_a_port_keeps_a_scale_that_no_operator_uses(code):
    net = single(code, fed(integers(0, 256, 2, 3, dtype=np.uint8), 0.125, 100), results=["INT32"])
    (port,) = Interpreter(model_content=irbridge.export(net.content(), "tflite")).get_input_details()
    assert port["quantization"] == (0.125, 100)


def test_a_damaged_description_is_left_out_with_a_warning():
    record = described()
    record.metadata[description.DESCRIPTION_KEY] = ArrayTensor(
        record.metadata[description.DESCRIPTION_KEY].array()[:40]
    )
    assert "is damaged" in irbridge.inspect(encoded(record)).notes[0].detail


def damaged(change):
    net = dense()
    change(net.subgraph)
    return net.content()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (dense().content()[:-100], r"at byte \d+ lies outside the file"),
        (struct.pack("<I", 1 << 20) + dense().content()[4:], "the root table at byte 1048576"),
        (damaged(lambda graph: setattr(graph.operators[0], "inputs", [0, 7])), "subgraph 0, operator 0: .* tensor 7"),
        (damaged(lambda graph: setattr(graph.tensors[1], "shape", [4, 40])), "tensor 1 .* needs 640 bytes"),
        (damaged(lambda graph: setattr(graph.tensors[1], "data", None)), "node 't2' .* 't1' has no data"),
    ],
    ids=["cut short", "root", "index", "buffer", "missing weight"],
)
def test_a_damaged_file_is_refused_with_the_place(content, message):
    with pytest.raises(irbridge.InvalidModelError, match=message):
        irbridge.load(content)


def test_an_option_that_no_rule_reads_is_not_ignored():
    net = single("FULLY_CONNECTED", X, constant(WEIGHT), None, weights_format="SHUFFLED4x16INT8")
    with pytest.raises(irbridge.UnsupportedError, match="weights_format"):
        irbridge.run(irbridge.load(net.content()), net.feeds)
