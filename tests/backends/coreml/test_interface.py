"""Ports, names, the description, deployment targets and the files."""

import coremltools as ct
import numpy as np
import onnx
import pytest
from coremltools.converters.mil import Builder as mb

import irbridge
from irbridge.build.builder import Builder
from irbridge.ir import Model, Port, TensorType, dims, dtypes
from tests.support import coreml_runtime
from tests.support.coreml_cases import convert_and_compare, noise, onnx_model
from tests.support.coreml_runtime import operator_counts, specification

RELU = "float[2] x", "y = Relu(x)"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.mlpackage"


def test_forbidden_names_change_without_collisions_and_come_back(path, tmp_path):
    inputs, outputs = ["a.b", "a_b", "state"], ["a_b", "1", "x\n(", "relu"]
    b = Builder()
    first, second, _ = (b.input(TensorType(dtypes.FLOAT32, (2,)), name) for name in inputs)
    y = b.clamp(b.sub(first, second), 0)
    model = Model(b.finish([second, y, y, b.constant([7.0, 8], y.dtype)]), map(Port, inputs), map(Port, outputs))
    irbridge.save(model, path)
    results = coreml_runtime.run(path, dict(zip(inputs, ([5, 1], [2, 3], [0, 0]))))
    assert [x.name for x in specification(path).description.input] == ["a_b_1", "a_b", "state_"]
    assert [y.tolist() for y in results.values()] == [[2, 3], [3, 0], [3, 0], [7, 8]]
    back = irbridge.load(path)
    assert ([port.name for port in back.inputs], [port.name for port in back.outputs]) == (inputs, outputs)


@pytest.mark.parametrize(
    ("dtype", "target", "stored"),
    [
        ("bool", None, np.int32), ("int64", None, np.int32), ("double", None, np.float32), ("int8", None, np.int32),
        ("int8", "ios26", np.int8), ("float16", None, np.float16), ("float16", "ios15", np.float32),
    ],
)  # fmt: skip
def test_port_types(dtype, target, stored, tmp_path):
    model = onnx_model(f"{dtype}[2,3] x, {dtype} s", "y0 = Transpose(x) y1 = Identity(s)")
    described = specification(convert_and_compare(model, tmp_path, deployment_target=target)).description
    arrays = [feature.type.multiArrayType for feature in (*described.input, *described.output)]
    assert {coreml_runtime.ARRAY_TYPES[array.dataType] for array in arrays} == {stored}
    assert [list(array.shape) for array in arrays] == [[2, 3], [1], [3, 2], [1]]


@pytest.mark.parametrize(
    ("target", "version"), [(None, 8), ("iOS15", 6), ("macos13", 7), ("macOS 15", 9), ("ios26", 10)]
)
def test_deployment_targets(target, version, path):
    irbridge.convert(onnx_model(*RELU), path, deployment_target=target)
    assert specification(path).specificationVersion == version


def test_an_unknown_deployment_target_lists_the_known(path):
    with pytest.raises(irbridge.IRBridgeError, match=r"ios15.*macos26.*'ios14'"):
        irbridge.convert(onnx_model(*RELU), path, deployment_target="ios14")


def test_a_model_without_inputs_needs_ios_18(path, tmp_path):
    model = onnx_model("", "y = Neg(c)", c=noise(12))
    assert specification(convert_and_compare(model, tmp_path)).specificationVersion == 9
    with pytest.raises(irbridge.UnsupportedError, match="deployment_target='ios18'"):
        irbridge.convert(model, path, deployment_target="ios17")


def test_a_port_of_rank_6_is_refused(path):
    with pytest.raises(irbridge.UnsupportedError, match="input 'x': has rank 6"):
        irbridge.convert(onnx_model("float[1,2,1,2,1,2] x", "y = Flatten(x)"), path)
    assert not path.exists()


def test_empty_tensors(path, tmp_path):
    model = onnx_model("float[0,3] e, float[2,3] x", "y0 = Concat<axis=0>(e, x) y1 = Relu(e)")
    convert_and_compare(model, tmp_path)
    assert [n.subject for n in irbridge.convert(model, path).notes if n.kind == "warning"] == [
        "input 'e'",
        "output 'y1'",
    ]


def test_output_is_deterministic_and_a_shared_weight_stored_once(tmp_path):
    model = onnx_model("float[2,32] x", "a = MatMul(x, w) b = Tanh(a) y = MatMul(b, w)", w=noise(32, 32))
    first, second = tmp_path / "a.mlpackage", tmp_path / "b.mlpackage"
    irbridge.convert(model, first)
    irbridge.convert(model, second)
    files = [{file.name: file.read_bytes() for file in path.rglob("*") if file.is_file()} for path in (first, second)]
    assert files[0] == files[1]
    assert 4096 < len(files[0]["weight.bin"]) < 8192


def test_metadata_travels(path):
    model = onnx_model(*RELU)
    onnx.helper.set_model_props(model, {"author": "A", "task": "B"})
    irbridge.convert(model, path)
    metadata = specification(path).description.metadata
    assert (metadata.author, metadata.userDefined["task"]) == ("A", "B")


def test_an_image_classifier_stays_one(path, tmp_path):
    @mb.program([mb.TensorSpec((1, 3, 4, 6))])
    def program(x):
        return mb.reduce_mean(x=x, axes=[2, 3])

    image = ct.ImageType("x", (1, 3, 4, 6), color_layout=ct.colorlayout.BGR)
    options = {"classifier_config": ct.ClassifierConfig(["a", "b", "c"]), "skip_model_load": True}
    source = ct.convert(program, inputs=[image], pass_pipeline=ct.PassPipeline.EMPTY, **options)
    irbridge.convert(source, tmp_path / "m.mil")
    irbridge.convert(tmp_path / "m.mil", path)
    before, after = source.get_spec().description, specification(path).description
    for field in ("input", "output", "predictedFeatureName", "predictedProbabilitiesName"):
        assert getattr(after, field) == getattr(before, field)
    written = coreml_runtime.main_block(path).operations[-1]
    expected = source.get_spec().mlProgram.functions["main"].block_specializations["CoreML5"].operations[-1]
    assert written.outputs == expected.outputs and written.inputs["classes"] == expected.inputs["classes"]


def test_a_pixel_buffer_with_enumerated_sizes(path, tmp_path):
    b = Builder()
    x = b.input(TensorType(dtypes.UINT8, (1, dims.symbol("h"), dims.symbol("w"))), "x")
    model = Model(b.finish([b.sqrt(b.cast(x, dtypes.FLOAT32))]), [Port("x", image="FMT_L8")], [Port("y")])
    model.dim_choices, model.dim_defaults = [{"h": 2, "w": 3}, {"h": 4, "w": 1}], {"h": 4, "w": 1}
    assert not irbridge.save(model, tmp_path / "m.mil").notes
    assert "pixel_buffer<FMT_L8" in (tmp_path / "m.mil").read_text()
    irbridge.convert(tmp_path / "m.mil", path)
    image = specification(path).description.input[0].type.imageType
    assert [(size.height, size.width) for size in (image, *image.enumeratedSizes.sizes)] == [(4, 1), (2, 3), (4, 1)]
    assert coreml_runtime.run(path, {"x": np.full((1, 1, 2, 3), 225)})["y"].tolist() == [[[15] * 3] * 2]
    assert "cast" not in operator_counts(path)
    assert irbridge.load(path).graph.inputs[0].type == x.type


def test_an_operator_without_meaning_in_the_ir_is_copied(path):
    @mb.program([mb.TensorSpec((1, 2, 3))], opset_version=ct.target.iOS16)
    def program(x):
        return mb.resize_nearest_neighbor(x=x, target_size_height=5, target_size_width=4)

    options = {"minimum_deployment_target": ct.target.iOS16, "compute_precision": ct.precision.FLOAT32}
    source = ct.convert(program, pass_pipeline=ct.PassPipeline.EMPTY, skip_model_load=True, **options)
    irbridge.convert(source, path)
    (resize,) = coreml_runtime.load(path).find_ops(op_type="resize_nearest_neighbor")
    assert (resize.target_size_height.val, resize.target_size_width.val) == (5, 4)
    with pytest.raises(irbridge.UnsupportedError, match="deployment_target='ios16'"):
        irbridge.convert(source, path, deployment_target="ios18")
