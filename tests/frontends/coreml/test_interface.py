"""Ports, flexible shapes, images, classifiers, functions and metadata, from packages and from text."""

import json

import coremltools as ct
import numpy as np
import pytest

import irbridge
from irbridge.formats.coreml.printer import write_text
from tests.frontends.coreml.programs import convert, floats, get_new_symbol, make_model, mb, text_program


def as_text(model, folder):
    with open(folder / "model.mil", "wb") as file:
        write_text(file, model.get_spec())
    return folder / "model.mil"


@pytest.fixture(params=["package", "text"])
def stored(request, tmp_path):
    def store(model):
        model.save(str(tmp_path / "m.mlpackage"))
        return tmp_path / "m.mlpackage" if request.param == "package" else as_text(model, tmp_path)

    return store


def summing(*shapes):
    @mb.program([mb.TensorSpec(shape) for shape in shapes], opset_version=ct.target.iOS18)
    def program(x, other):
        return mb.add(x=x, y=other, name="y")

    return program


def test_ranges(stored):
    inputs = [ct.TensorType("x", (ct.RangeDim(2, 9, default=3), 4)), ct.TensorType("other", (1, 4))]
    path = stored(convert(summing((get_new_symbol(), 4), (1, 4)), inputs=inputs))
    model = irbridge.load(path)
    assert (model.dim_ranges, model.dim_defaults) == ({"x_0": (2, 9)}, {"x_0": 3})
    assert irbridge.load(path, dims={"x_0": 5}).output_values[0].shape == (5, 4)


def test_sizes_that_agree_in_all_enumerated_shapes_are_one_symbol(stored):
    shapes = {"x": [(1, 8), (2, 4)], "other": [(1, 1), (2, 4)]}
    inputs = [ct.TensorType(name, ct.EnumeratedShapes(choices)) for name, choices in shapes.items()]
    program = summing(*((get_new_symbol(), get_new_symbol()) for _ in range(2)))
    model = irbridge.load(stored(convert(program, inputs=inputs)))
    assert [str(x.type) for x in model.input_values] == ["float32[x_0, x_1]", "float32[x_0, other_1]"]
    assert model.dim_choices == [{"x_0": 1, "x_1": 8, "other_1": 1}, {"x_0": 2, "x_1": 4, "other_1": 4}]


def test_images_and_metadata(stored):
    source = make_model(lambda x: mb.relu(x=x), [floats(1, 3, 4, 5)])
    feature = source._spec.description.input[0].type.imageType
    feature.width, feature.height, feature.colorSpace = 5, 4, feature.BGR
    source.author, source.user_defined_metadata["note"] = "Zoë", '"); \\ \n} // \x1b\U000e0001'
    model = irbridge.load(stored(source))
    assert (model.inputs[0].image, model.input_values[0].shape) == ("BGR", (1, 3, 4, 5))
    assert (model.metadata["author"], model.metadata["note"]) == ("Zoë", source.user_defined_metadata["note"])


@pytest.mark.parametrize(("labels", "best"), [(["cat", "dog", "eel"], 1), ([10, 20, 30], 20)])
def test_classifiers(stored, labels, best):
    scores = np.float32([[0.2, 0.7, 0.1]])
    model = irbridge.load(stored(make_model(lambda x: x, [scores], classifier_config=ct.ClassifierConfig(labels))))
    results = irbridge.run(model, {"x0": scores})
    assert {name: y.tolist() for name, y in results.items()} == {
        "classLabel": [best],
        "classLabel_probs": scores.tolist(),
    }
    assert json.loads(model.metadata["class_labels"]) == labels


def test_functions(tmp_path):
    both, x = ct.utils.MultiFunctionDescriptor(), floats(3)
    for name in ("abs", "sin"):
        make_model(lambda x, name=name: getattr(mb, name)(x=x), [x]).save(str(tmp_path / f"{name}.mlpackage"))
        both.add_function(str(tmp_path / f"{name}.mlpackage"), "main", name)
    both.default_function_name = "sin"
    ct.utils.save_multifunction(both, path := str(tmp_path / "both.mlpackage"))
    np.testing.assert_allclose(irbridge.run(path, {"x0": x})["y0"], np.sin(x), rtol=1e-6)
    np.testing.assert_array_equal(irbridge.run(path, {"x0": x}, function="abs")["y0"], np.abs(x))
    with pytest.raises(irbridge.IRBridgeError, match="'abs', 'sin'"):
        irbridge.load(path, function="cos")


def test_a_pixel_buffer_is_channels_by_height_by_width():
    body = "tensor<uint8, [4, 2, ?]> y = pixel_buffer_to_tensor(input = image);"
    model = irbridge.load(text_program("pixel_buffer<FMT_32BGRA, shape=[2, ?]> image", body))
    assert (str(model.input_values[0].type), model.inputs[0].image) == ("uint8[4, 2, image_1]", "FMT_32BGRA")


def test_a_compiled_bundle_has_its_order_and_images_in_its_metadata(tmp_path):
    inputs = "tensor<fp32, [1]> a, tensor<fp32, [1, 3, 2, 2]> b"
    (tmp_path / "model.mil").write_bytes(text_program(inputs, "tensor<fp32, [1, 3, 2, 2]> y = sub(x = a, y = b);"))
    schema = [{"name": "b", "type": "Image", "colorspace": "RGB"}, {"name": "a", "type": "MultiArray"}]
    (tmp_path / "metadata.json").write_text(json.dumps([{"inputSchema": schema, "license": "MIT"}]))
    model = irbridge.load(tmp_path)
    assert [(port.name, port.image) for port in model.inputs] == [("b", "RGB"), ("a", None)]
    assert model.metadata == {"license": "MIT"}


def test_what_is_not_read_is_named_together_and_can_be_cut_off(tmp_path):
    body = """tensor<fp32, [2]> r = relu(x = x);
    tensor<fp32, [2]> noise = mystery(shape = tensor<int32, [1]>([2]));
    tensor<fp32, [2]> y = add(x = r, y = noise, saturate = bool(true));"""
    source = text_program("tensor<fp32, [2]> x", body)
    with pytest.raises(irbridge.UnsupportedError, match=r"(?s)'noise'.*mystery.*'y'.*'saturate'"):
        irbridge.convert(source, tmp_path / "m.onnx")
    assert irbridge.run(source, {"x": np.float32([-1, 2])}, outputs=["r"])["r"].tolist() == [0, 2]


def test_a_tile_by_zero_is_refused_and_not_made_empty():
    body = "tensor<fp32, [?]> y = tile(x = x, reps = tensor<int32, [1]>([0]));"
    with pytest.raises(irbridge.UnsupportedError, match="count is below 1"):
        irbridge.run(text_program("tensor<fp32, [2]> x", body), {"x": floats(2)})


def test_nearest_neighbours_at_an_undocumented_ratio_are_refused():
    x = floats(1, 2, 2)
    model = make_model(lambda x: mb.resize_nearest_neighbor(x=x, target_size_height=3, target_size_width=2), [x])
    with pytest.raises(irbridge.UnsupportedError, match="does not document"):
        irbridge.run(model, {"x0": x})


@pytest.mark.parametrize(("kind", "words"), [("treeEnsembleRegressor", "TreeEnsembleRegressor"), ("scaler", "Scaler")])
def test_other_kinds_of_model_are_refused_by_name(kind, words):
    model = ct.proto.Model_pb2.Model(specificationVersion=4)
    model.description.input.add(name="x")
    getattr(model, kind).SetInParent()
    with pytest.raises(irbridge.UnsupportedError, match=words):
        irbridge.load(model.SerializeToString())
