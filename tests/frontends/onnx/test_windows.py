"""Convolutions, pools and resizes, with fixed and with symbolic sizes."""

import itertools

import numpy as np
import pytest

from tests.frontends.onnx.cases import check_fixed_and_open, check_node, f32, floats, i64, integers

AUTO_PADS = ["VALID", "SAME_UPPER", "SAME_LOWER"]
SIZES = [(7, 8), (9, 6), (10, 11)]


@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize(
    ("operator", "settings"),
    [
        ("MaxPool", {"outputs": 2}),
        ("MaxPool", {"outputs": 2, "storage_order": 1}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1}),
        ("LpPool", {"p": 3}),
    ],
)
def test_pools(operator, settings, ceil_mode):
    windows = [
        {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 2, 1]},
        {"kernel_shape": [2, 3], "strides": [3, 2], "dilations": [2, 1], "pads": [1, 1, 0, 1]},
        {"kernel_shape": [1, 2], "strides": [2, 4]},
        *({"kernel_shape": [3, 4], "strides": [2, 3], "auto_pad": mode} for mode in AUTO_PADS),
    ]
    for size, window in itertools.product(SIZES, windows):
        check_fixed_and_open(operator, floats(2, 2, *size), ceil_mode=ceil_mode, **window, **settings)


def test_the_first_of_equal_maxima_is_indexed():
    check_node("MaxPool", np.zeros((1, 2, 3, 4, 3), np.int8), outputs=2, kernel_shape=[2, 2, 2], pads=[1] * 6)


@pytest.mark.parametrize("operator", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
def test_global_pools(operator):
    check_fixed_and_open(operator, floats(2, 3, 4, 5))


@pytest.mark.parametrize("auto_pad", AUTO_PADS)
def test_convolution_padding(auto_pad):
    for size, strides in itertools.product(SIZES, [[1, 1], [2, 3], [4, 5]]):
        check_fixed_and_open(
            "Conv", floats(1, 4, *size), floats(6, 2, 4, 3), floats(6), auto_pad=auto_pad, strides=strides, group=2
        )


@pytest.mark.parametrize(
    "settings",
    [
        *({"auto_pad": mode} for mode in AUTO_PADS),
        {"auto_pad": "SAME_UPPER", "output_padding": [1, 1]},
        {"auto_pad": "SAME_LOWER", "strides": [4, 5]},
        {"pads": [1, 0, 2, 1], "output_padding": [1, 2], "dilations": [2, 1]},
        {"output_shape": [8, 13]},
        {"output_shape": [8, 13], "auto_pad": "SAME_UPPER"},
        {"output_shape": [10, 17]},
        {"output_shape": [9, 14], "output_padding": [1, 1]},
    ],
)
def test_transposed_convolution(settings):
    settings = {"strides": [2, 3], "group": 2, **settings}
    check_fixed_and_open("ConvTranspose", floats(1, 4, 4, 5), floats(4, 3, 3, 4), floats(6), **settings)


FILTERS = [
    {"mode": "linear"},
    {"mode": "linear", "antialias": 1},
    {"mode": "cubic"},
    {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
    *({"nearest_mode": mode} for mode in ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
]


@pytest.mark.parametrize(
    "coordinates", ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
def test_resize(coordinates):
    targets = [(f32(1, 1, 2, 1.5), None), (f32(1, 1, 0.5, 2.25), None), (None, i64(1, 2, 1, 14))]
    for settings, target in itertools.product(FILTERS, targets):
        if coordinates == "half_pixel_symmetric" and "nearest_mode" in settings:
            continue  # Positions fall on ties here, which float32 error decides in ONNX Runtime.
        x = floats(1, 2, 9, 7)
        check_fixed_and_open("Resize", x, None, *target, coordinate_transformation_mode=coordinates, **settings)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_resize_keeps_the_aspect_ratio(policy):
    settings = {"axes": [3, 2], "keep_aspect_ratio_policy": policy, "mode": "linear"}
    check_node("Resize", floats(1, 2, 4, 7), None, None, i64(10, 9), **settings)


@pytest.mark.parametrize("settings", [{"mode": "linear"}, {"nearest_mode": "floor"}, {}])
def test_resize_in_tensorflow_modes(settings):
    x, roi = floats(1, 2, 5, 6), f32(0, 0, 0.1, -0.25, 1, 1, 0.8, 1.3)
    cropping = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    check_node("Resize", x, roi, None, i64(1, 2, 3, 8), **cropping, **settings)
    uncentred = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "opset": 11}
    check_node("Resize", x, f32(), f32(), i64(1, 2, 8, 4), **uncentred, **settings)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_before_opset_11(mode):
    x = floats(1, 2, 7, 5)
    check_fixed_and_open("Resize", x, f32(1, 1, 0.625, 1.5), opset=10, mode=mode)
    check_fixed_and_open("Upsample", x, f32(1, 1, 2, 2.5), opset=9, mode=mode)
    check_fixed_and_open("Upsample", x, scales=[1.0, 1.0, 3.0, 2.0], opset=7, mode=mode)


def test_a_scale_gives_the_size_that_float32_gives():
    check_fixed_and_open("Resize", floats(1, 1, 10, 9), None, f32(1, 1, 0.7, 1 / 3), mode="linear")


def test_linear_resize_of_integers():
    check_node("Resize", integers(np.uint8, 1, 2, 4, 5), None, f32(1, 1, 2, 2), mode="linear")


@pytest.mark.parametrize(
    ("size", "coordinates", "rounding"), [(56, "asymmetric", "floor"), (53, "half_pixel", "round_prefer_floor")]
)
def test_nearest_decides_ties_in_float32(size, coordinates, rounding):
    settings = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    check_node("Resize", floats(1, 26), None, None, i64(1, size), **settings)
    check_node("Resize", floats(1, 26), None, f32(1, size / 26), **settings)


def test_a_resize_to_the_same_shape_is_a_copy():
    check_node("Resize", floats(1, 1, 4, 4), None, f32(1, 1, 1.2, 1.2), mode="linear")
