"""--image, --mean and --std, and picture files as data."""

import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image

import irbridge
from irbridge.errors import UnsupportedError, UsageError
from tests.support import coreml_runtime, tosa_reference
from tests.support.networks import normal
from tests.support.onnx_runtime import make_model, run_onnx

MEAN, STD = np.float32([0.4, 0.5, 0.6]), np.float32([0.2, 0.3, 0.25])
IMAGE = {"images": {"x": {"mean": MEAN, "std": STD}}}
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
RUNNERS = {".onnx": run_onnx, ".tosa": tosa_reference.run, ".mlpackage": coreml_runtime.run}


def network(shape=(1, 3, 6, 8), pad=0, first=None, channels=3, dtype=np.float32):
    """A convolution. `first` is an operator before it, with its attributes."""
    kind, attributes = first or ("Identity", {})
    nodes = [
        helper.make_node(kind, ["x"], ["planes"], **attributes),
        helper.make_node("Conv", ["planes", "w", "b"], ["y"], pads=[pad] * 4),
    ]
    return make_model(nodes, {"x": (dtype, shape)}, ["y"], {"w": normal(4, channels, 3, 3), "b": normal(4)})


def planes(pixels=PIXELS):
    return pixels.transpose(2, 0, 1)[None]


def expected(model, pixels=PIXELS, arrange=planes):
    return run_onnx(model, {"x": arrange((pixels / np.float32(255) - MEAN) / STD)})["y"]


def result(path, pixels):
    return RUNNERS[path.suffix](path, {"x": pixels.view(np.int8) if path.suffix == ".tosa" else pixels})["y"]


@pytest.mark.parametrize("suffix", RUNNERS)
@pytest.mark.parametrize("pad", [0, 1])
def test_the_network_gets_normalised_pixels(tmp_path, suffix, pad):
    model, path = network(pad=pad), tmp_path / f"m{suffix}"
    report = irbridge.convert(model, path, verify=True, **IMAGE)
    np.testing.assert_allclose(result(path, planes()), expected(model), atol=1e-4)
    if suffix == ".mlpackage":
        image = coreml_runtime.specification(path).description.input[0].type.imageType
        assert (image.width, image.height, image.colorSpace) == (8, 6, 20)
        assert report.result.operators == {"conv": 1} | ({"sub": 1} if pad else {})


@pytest.mark.parametrize("suffix", RUNNERS)
@pytest.mark.parametrize("shape", [(1, 6, 8, 3), (6, 8, 3), (3, 6, 8)])
def test_other_layouts(tmp_path, suffix, shape):
    if len(shape) == 4:
        model = network(shape, first=("Transpose", {"perm": [0, 3, 1, 2]}))
    else:
        model = make_model([helper.make_node("Tanh", ["x"], ["y"])], {"x": (np.float32, shape)}, ["y"])

    def arrange(pixels):
        return (pixels if shape[-1] == 3 else planes(pixels)).reshape(shape)

    irbridge.convert(model, path := tmp_path / f"m{suffix}", verify=True, **IMAGE)
    want = expected(model, arrange=arrange)
    np.testing.assert_allclose(result(path, (planes if suffix == ".mlpackage" else arrange)(PIXELS)), want, atol=1e-4)
    np.testing.assert_allclose(irbridge.run(path, {"x": Image.fromarray(PIXELS)})["y"], want, atol=1e-4)


@pytest.mark.parametrize("middle", ["m.onnx", "m.tosa"])
def test_an_image_comes_back_from_another_format_and_layout(tmp_path, middle):
    irbridge.convert(model := network(pad=1), tmp_path / middle, io_layout="nhwc", verify=True, **IMAGE)
    irbridge.convert(tmp_path / middle, path := tmp_path / "m.mlpackage", io_layout="nchw", verify=True)
    assert coreml_runtime.specification(path).description.input[0].type.imageType.colorSpace == 20
    np.testing.assert_allclose(result(path, planes()), expected(model), atol=1e-4)
    assert irbridge.verify(model, path)


def test_a_network_that_takes_uint8_gets_the_pixels_as_they_are(tmp_path):
    model = network(first=("Cast", {"to": onnx.TensorProto.FLOAT}), dtype=np.uint8)
    irbridge.convert(model, path := tmp_path / "m.mlpackage", images={"x": {"color": "bgr"}}, verify=True)
    assert coreml_runtime.specification(path).description.input[0].type.imageType.colorSpace == 30
    np.testing.assert_allclose(result(path, planes()), run_onnx(model, {"x": planes()})["y"], atol=1e-2)


def test_verify_notices_a_wrong_normalisation(tmp_path):
    irbridge.convert(model := network(), path := tmp_path / "m.onnx", **IMAGE)
    written = onnx.load(path)
    written.metadata_props[0].value = written.metadata_props[0].value.replace("0.5,", "0.45,")
    assert not irbridge.verify(model, written)


def saved(picture, path, **options):
    picture.save(path, **options)
    return path


def test_pictures_as_people_save_them(tmp_path):
    irbridge.convert(model := network(), path := tmp_path / "m.onnx", **IMAGE)
    picture, turned = Image.fromarray(PIXELS), Image.Exif()
    turned[0x0112] = 6
    grey, palette = np.repeat(PIXELS[..., :1], 3, 2), picture.quantize(16)
    flat = np.broadcast_to(np.uint8([10, 200, 90]), (6, 8, 3))
    framed = np.pad(np.broadcast_to(flat[0, 0], (60, 120, 3)), ((0, 0), (40, 40), (0, 0)))
    files = {
        saved(picture.convert("RGBA"), tmp_path / "alpha.PNG"): PIXELS,
        saved(picture.transpose(Image.Transpose.ROTATE_90), tmp_path / "turned.png", exif=turned): PIXELS,
        saved(palette, tmp_path / "palette.gif"): np.asarray(palette.convert("RGB")),
        saved(Image.fromarray(grey[..., 0].astype(np.uint16) * 257), tmp_path / "deep.png"): grey,
        saved(Image.fromarray(framed), tmp_path / "wide.bmp"): flat,
    }
    for file, pixels in files.items():
        np.testing.assert_allclose(irbridge.run(path, file)["y"], expected(model, pixels), atol=1e-4, err_msg=file.name)


def test_a_picture_is_given_in_the_network_s_channel_order(tmp_path, command):
    onnx.save(model := network(), source := tmp_path / "source.onnx")
    picture = saved(Image.fromarray(PIXELS), tmp_path / "p.png")
    flags = "--image", "x=BGR", "--mean", "0.4, 0.5, 0.6", "--std", "[0.2,0.3,0.25]", "--verify", "--data", picture
    assert command("convert", source, "-o", tmp_path / "m.tosa", *flags)[0] == 0
    assert command("run", tmp_path / "m.tosa", "--data", picture, "-o", tmp_path / "out.npz")[0] == 0
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], expected(model, PIXELS[..., ::-1]), atol=1e-4)
    status, text = command("run", source, "--data", picture, "-o", tmp_path / "out.npz")
    assert status == 2 and "--image" in text
    picture.write_bytes(picture.read_bytes()[:60])
    status, text = command("run", tmp_path / "m.tosa", "--data", picture, "-o", tmp_path / "out.npz")
    assert status == 2 and "p.png: cannot read it as a picture" in text


def test_a_flexible_image_takes_the_nearest_listed_size(tmp_path):
    model, path = network((1, 3, "h", "w")), tmp_path / "m.mlpackage"
    irbridge.convert(model, path, dims={"h": {6, 20}, "w": {8, 30}}, verify=True, **IMAGE)
    sizes = coreml_runtime.specification(path).description.input[0].type.imageType.enumeratedSizes.sizes
    assert [(size.height, size.width) for size in sizes] == [(6, 8), (6, 30), (20, 8), (20, 30)]
    assert irbridge.run(path, {"x": Image.new("RGB", (9, 18))})["y"].shape == (1, 4, 18, 6)


@pytest.mark.parametrize("suffix", RUNNERS)
def test_calibration_on_a_folder_of_pictures(tmp_path, suffix):
    (folder := tmp_path / "photos").mkdir()
    for seed in range(4):
        saved(Image.fromarray(np.roll(PIXELS, seed, 1)), folder / f"{seed}.png")
    model, path = network(pad=1), tmp_path / f"m{suffix}"
    report = irbridge.convert(model, path, quantize="int8", calibration=folder, **IMAGE)
    want = expected(model)
    np.testing.assert_allclose(result(path, planes()), want, atol=0.03 * np.abs(want).max())
    if suffix == ".tosa":
        report = irbridge.convert(model, path, quantize="int8", calibration=folder, integer_io=True, **IMAGE)
        assert report.requirements["profiles"] == ["pro_int"]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (network(), {"images": {"z": {}}}, "'z', which is no input; the inputs are 'x'"),
        (network(), {"images": {"x": {"color": "gray"}}}, "needs 1 channels"),
        (network(), {"images": {"x": {"color": "cmyk"}}}, "one of rgb, bgr, gray"),
        (network(), {"images": {"x": {}}, "mean": [0.5, 0.5]}, "`mean` has 2 numbers"),
        (network(), {"images": {"x": {}}, "std": 0}, "`std` must be positive"),
        (network(), {"images": {"x": {}}, "mean": float("nan")}, "finite"),
        (network(), {"mean": 0.5}, "`mean` needs `images`"),
        (network((1, 5, 6, 3), channels=5), {"images": {"x": {}}}, "needs 1 or 3 channels"),
    ],
)
def test_mistakes(tmp_path, model, options, message):
    with pytest.raises(UsageError, match=message):
        irbridge.convert(model, tmp_path / "m.onnx", **options)


def test_core_ml_takes_one_picture_at_a_time(tmp_path):
    with pytest.raises(UnsupportedError, match=r"dims={'n': 1}"):
        irbridge.convert(network(("n", 3, 6, 8)), tmp_path / "m.mlpackage", **IMAGE)


def test_pixels_reach_a_network_that_is_quantised_already(tmp_path):
    model, path = network(pad=1), tmp_path / "m.tosa"
    samples = [{"x": planes((PIXELS / np.float32(255) - MEAN) / STD)}]
    irbridge.convert(model, tmp_path / "int8.onnx", quantize="int8", calibration=samples)
    report = irbridge.convert(tmp_path / "int8.onnx", path, integer_io=True, **IMAGE)
    (port,), want = report.result.outputs, expected(model)
    unsigned = result(path, planes()).view(np.uint8)  # The ONNX file's type, whose bits TOSA keeps in int8.
    got = (unsigned.astype(np.float32) - port.zero_point) * port.scale
    np.testing.assert_allclose(got, want, atol=0.03 * np.abs(want).max())
    assert report.requirements["profiles"] == ["pro_int"]
