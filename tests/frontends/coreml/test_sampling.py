"""affine, crop_resize and conv_quantized, which coremltools cannot evaluate, and random numbers."""

import numpy as np
import onnx
import pytest
from coremltools.converters.mil import Builder as mb

import irbridge
from tests.frontends.coreml.programs import floats, ints, make_model
from tests.frontends.onnx.cases import i64, node, one_node
from tests.support import coreml_runtime
from tests.support.onnx_runtime import make_model as onnx_model
from tests.support.onnx_runtime import run_onnx

IMAGE = floats(2, 3, 5, 6)


def result(build, *arrays, ios=17):
    return irbridge.run(make_model(build, arrays, ios), {f"x{i}": x for i, x in enumerate(arrays)})["y0"]


def test_affine_is_a_grid_and_its_sampling():
    matrix, modes = floats(2, 6), {"sampling_mode": "bilinear", "coordinates_mode": "normalized_minus_one_to_one"}
    settings = {"output_height": 4, "output_width": 3, "padding_mode": "constant", "padding_value": 0.0, **modes}
    got = result(lambda x, m: mb.affine(x=x, transform_matrix=m, align_corners=True, **settings), IMAGE, matrix)
    nodes = [
        node("AffineGrid", ["m", "size"], ["g"], align_corners=1),
        node("GridSample", ["x", "g"], ["y"], align_corners=1),
    ]
    model = onnx_model(nodes, {"x": IMAGE}, ["y"], {"m": matrix.reshape(2, 2, 3), "size": i64(2, 3, 4, 3)})
    np.testing.assert_allclose(got, run_onnx(model, {"x": IMAGE})["y"], atol=1e-5)


def test_crop_resize_is_tensorflow_s():
    boxes = np.float32([[0.1, 0.3, 1.3, 1], [0.9, 0.8, 0.2, -0.1]])
    settings = {"target_height": 4, "target_width": 3, "normalized_coordinates": True, "sampling_mode": "ALIGN_CORNERS"}
    got = result(
        lambda x, r: mb.crop_resize(x=x, boxes=r, box_indices=ints([1, 0]), pad_value=7.0, **settings), IMAGE, boxes
    )
    for crop, (top, left, bottom, right), image in zip(got, boxes, IMAGE[::-1]):
        region, mode = np.float32([0, 0, top, left, 1, 1, bottom, right]), "tf_crop_and_resize"
        model = one_node(
            "Resize",
            image[None],
            region,
            None,
            i64(1, 3, 4, 3),
            mode="linear",
            coordinate_transformation_mode=mode,
            extrapolation_value=7.0,
        )
        np.testing.assert_allclose(crop, run_onnx(model, {"x": image[None]})["y0"][0], atol=1e-5)


@pytest.mark.parametrize("mode", ["DEFAULT", "UNALIGN_CORNERS", "OFFSET_CORNERS", "STRICT_ALIGN_CORNERS"])
def test_cropping_the_whole_image_is_resizing_it(mode):
    whole = np.float32([2.5, 2, 5, 4]).reshape(1, 1, 4, 1, 1)
    settings = {"target_height": 7, "target_width": 4, "box_coordinate_mode": "CENTER_SIZE_WIDTH_FIRST"}
    got = result(lambda x: mb.crop_resize(x=x, roi=whole, sampling_mode=mode, **settings), IMAGE, ios=16)
    resized = result(
        lambda x: mb.resize_bilinear(x=x, target_size_height=7, target_size_width=4, sampling_mode=mode), IMAGE
    )
    np.testing.assert_allclose(got[0], resized, atol=1e-5)


def test_conv_quantized_scales_its_weights():
    codes = np.arange(24, dtype=np.uint8).reshape(2, 3, 2, 2)
    settings = {"quantization_type": "linear", "quant_scale": 0.5, "quant_bias": -3.0}
    expected = run_onnx(one_node("Conv", IMAGE, np.float32(codes * 0.5 - 3)), {"x": IMAGE})["y0"]
    np.testing.assert_allclose(
        result(lambda x: mb.conv_quantized(x=x, weight=codes, **settings), IMAGE), expected, atol=1e-4
    )


def test_random_numbers_pass_to_onnx_with_their_distributions(tmp_path):
    def draw(x):
        shape = ints([4000])
        uniform = [mb.random_uniform(shape=shape, low=1.0, high=3.0, seed=seed) for seed in (1, 2)]
        normal, flags = (
            mb.random_normal(shape=shape, mean=5.0, stddev=2.0, seed=3),
            mb.random_bernoulli(shape=shape, prob=0.2, seed=4),
        )
        return [*uniform, normal, flags, mb.random_categorical(x=x, mode="probs", size=4000, seed=5)]

    chances = np.float32([0.1, 0, 0.6, 0.3])
    irbridge.convert(make_model(draw, [chances]), tmp_path / "m.onnx")
    first, second, normal, flags, classes = run_onnx(tmp_path / "m.onnx", {"x0": chances}).values()
    assert 1 <= first.min() < 1.01 and 2.99 < first.max() <= 3 and (first != second).any()
    np.testing.assert_allclose([normal.mean(), normal.std(), flags.mean()], [5, 2, 0.2], rtol=0.1)
    np.testing.assert_allclose(np.bincount(classes.astype(int)) / 4000, chances, atol=0.03)


def test_random_numbers_pass_to_core_ml_and_equal_draws_stay_two(tmp_path):
    draws = [node("RandomNormalLike", ["x"], [name], mean=1.0, scale=3.0) for name in "ab"]
    nodes = [*draws, node("Sub", ["a", "b"], ["y"]), node("Bernoulli", ["x"], ["z"], seed=7.0)]
    irbridge.convert(onnx_model(nodes, {"x": (np.float32, ["n", 2])}, ["y", "z"]), path := tmp_path / "m.mlpackage")
    function = coreml_runtime.load(path)
    assert [(op.mean.val, op.stddev.val) for op in function.find_ops(op_type="random_normal")] == [(1, 3)] * 2
    assert [op.seed.val for op in function.find_ops(op_type="random_uniform")] == [7]
    irbridge.convert(path, tmp_path / "m.onnx")
    assert [n.op_type for n in onnx.load(tmp_path / "m.onnx").graph.node].count("RandomNormalLike") == 2
    assert run_onnx(tmp_path / "m.onnx", {"x": np.float32([[0, 1]] * 3)})["z"].tolist() == [[0, 1]] * 3
