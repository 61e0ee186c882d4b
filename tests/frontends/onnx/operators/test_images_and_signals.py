import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import irbridge
from tests.frontends.onnx.operators.single_node import Fixed, check, node_model, normal
from tests.support.onnx_runtime import run_onnx

NAMED = {3: "batch", 7: "height", 11: "boxes"}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(rng, mode, padding_mode, align_corners):
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners, "named": NAMED}
    check("GridSample", [normal(rng, 3, 4, 7, 6), normal(rng, 3, 5, 9, 2) * 2], **options)
    check("GridSample", [normal(rng, 3, 4, 7, 4), np.rint(normal(rng, 3, 5, 9, 2) * 8) / 4], **options)
    if mode != "cubic":
        check("GridSample", [normal(rng, 3, 2, 7, 1, 4), normal(rng, 3, 5, 2, 4, 3)], **options)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("size", [(5, 2, 4, 6), (5, 2, 4, 2, 6)])
def test_affine_grid(rng, size, align_corners):
    check("AffineGrid", [normal(rng, 5, len(size) - 2, len(size) - 1), Fixed(size)], align_corners=align_corners)


def test_deformable_convolution(rng):
    operands = [normal(rng, 3, 4, 7, 6), normal(rng, 6, 2, 2, 2), normal(rng, 3, 16, 4, 5) * 2]
    options = {"group": 2, "offset_group": 2, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    for extra in ([], [normal(rng, 6), normal(rng, 3, 8, 4, 5)]):
        check("DeformConv", [*operands, *extra], named=NAMED, **options)


def boxes_around_the_image(rng):
    corners = rng.uniform(-6, 12, (11, 2))
    return np.float32(np.hstack([corners, corners + rng.uniform(0, 1, (11, 2)) ** 2 * 50]))


@pytest.mark.parametrize("coordinates", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize(("mode", "ratio"), [("avg", 0), ("avg", 1), ("avg", 2), ("max", 2)])
def test_roi_align(rng, mode, ratio, coordinates):
    operands = [normal(rng, 3, 2, 7, 9), boxes_around_the_image(rng), rng.integers(0, 3, 11)]
    options = {"mode": mode, "sampling_ratio": ratio, "coordinate_transformation_mode": coordinates}
    check("RoiAlign", operands, output_height=2, output_width=4, spatial_scale=0.5, named=NAMED, opset=16, **options)


def test_max_roi_pool(rng):
    boxes = np.hstack([np.float32(rng.integers(0, 3, (11, 1))), np.rint(boxes_around_the_image(rng))])
    check("MaxRoiPool", [normal(rng, 3, 2, 7, 9), boxes], pooled_shape=[2, 4], spatial_scale=0.5, named=NAMED, opset=20)


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression(rng, centred):
    operands = [abs(normal(rng, 3, 11, 4)), normal(rng, 3, 2, 11), Fixed([4]), Fixed([0.1], np.float32)]
    for least in ([], [Fixed([0.3], np.float32)], [np.float32([0.3])]):
        check("NonMaxSuppression", [*operands, *least], center_point_box=centred, named=NAMED)
    check("NonMaxSuppression", [*operands[:3], np.float32([0.2])], center_point_box=centred, named=NAMED)


@pytest.mark.parametrize("length", [None, Fixed(4), Fixed(9)], ids=["same", "shorter", "longer"])
@pytest.mark.parametrize(("parts", "inverse", "onesided"), [(1, 0, 0), (1, 0, 1), (2, 0, 0), (2, 1, 0), (2, 1, 1)])
def test_fourier_transforms(rng, parts, inverse, onesided, length):
    x, options = normal(rng, 3, 7, 5, parts), {"inverse": inverse, "onesided": onesided, "named": NAMED}
    if inverse and onesided and length:  # ONNX Runtime does not crop or pad the half spectrum as ONNX specifies.
        options["reference"] = lambda model, feeds: {"out0": ReferenceEvaluator(model).run(None, feeds)[0]}
    check("DFT", [x, length], opset=17, **options)
    check("DFT", [x, length], **options)
    check("DFT", [x, length, Fixed(1)], **options)


@pytest.mark.parametrize(("parts", "onesided"), [(1, 0), (1, 1), (2, 0)])
def test_short_time_transform(rng, parts, onesided):
    x = normal(rng, 3, 50, parts)
    for frame in ([normal(rng, 8)], [None, Fixed(12)]):
        check("STFT", [x, Fixed(5), *frame], onesided=onesided, named={3: "batch", 50: "time"})


@pytest.mark.parametrize("periodic", [0, 1])
@pytest.mark.parametrize("operator", ["HannWindow", "HammingWindow", "BlackmanWindow"])
def test_windows(operator, periodic):
    for size in (Fixed(12), np.array(9)):
        check(operator, [size], periodic=periodic)


def test_hamming_window_has_its_textbook_weights_from_opset_29():
    check("HammingWindow", [Fixed(9)], periodic=0, opset=29, reference=lambda *_: {"out0": np.float32(np.hamming(9))})


@pytest.mark.parametrize("sizes", [(8, 16, 8192), (80, 400, 16000), (40, 512, 22050)])
def test_mel_filters(sizes):
    check("MelWeightMatrix", [*map(Fixed, sizes), Fixed(20, np.float32), Fixed(4000, np.float32)])


@pytest.mark.parametrize("size", [1, 2, 6])
def test_determinants(rng, size):
    x = np.rint(normal(rng, 3, 7, size, size))
    check("Det", [x], named=NAMED, atol=1e-4)


def test_placements(rng):
    x = normal(rng, 3, 7, 4)
    check("CenterCropPad", [x, Fixed([9, 4])], axes=[-1, 1], named=NAMED)
    check("ReverseSequence", [x, np.int64([7, 1, 4])], batch_axis=0, time_axis=1, named=NAMED)
    check("ReverseSequence", [x, rng.integers(0, 4, 7)], named=NAMED)
    for mode, starts in (("linear", [0, 5, 2]), ("circular", [6, 13, 2])):
        check("TensorScatter", [x, normal(rng, 3, 2, 4), np.int64(starts)], mode=mode, opset=24, named=NAMED)
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    check("Col2Im", [normal(rng, 3, 12, 9), Fixed([6, 6]), Fixed([2, 3])], named=NAMED, **window)
    indices = rng.permutation(3 * 14 * 8)[: x.size].reshape(3, 1, 7, 4)
    for shape in ([], [Fixed([3, 1, 15, 9])]):
        check("MaxUnpool", [x[:, None], indices, *shape], kernel_shape=[2, 2], strides=[2, 2], named=NAMED)


@pytest.mark.parametrize(("opset", "atol"), [(None, 0), (13, 1e-4)])
def test_spectra_keep_the_runtimes_own_rounding_where_the_opset_allows(rng, tmp_path, opset, atol):
    model, feeds = node_model("STFT", [normal(rng, 3, 50, 1), Fixed(5), Fixed(normal(rng, 20))], named={50: "time"})
    irbridge.convert(model, tmp_path / "m.onnx", opset=opset)
    got, expected = (run_onnx(each, feeds)["out0"] for each in (tmp_path / "m.onnx", model))
    np.testing.assert_allclose(got, expected, rtol=0, atol=atol)
