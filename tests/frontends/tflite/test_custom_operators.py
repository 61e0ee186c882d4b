"""MediaPipe's operators, and those that irbridge does not know."""

import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers

import irbridge
from irbridge.frontends.custom_rules import CUSTOM_RULES
from tests.frontends.tflite.models import (
    Net,
    assert_close,
    assert_reads_as_litert,
    constant,
    fed,
    floats,
    on_irbridge,
    single,
)

IMAGE = floats(1, 4, 6, 3)
POOL = struct.pack("<10i", 1, 2, 2, 2, 2, 0, 0, 0, 0, 0)


def declaring(net, *shapes):
    """XNNPACK, which has these operators, takes their results' shapes from the file."""
    results = [index for operator in net.subgraph.operators for index in operator.outputs]
    for index, shape in zip(results, shapes):
        net.subgraph.tensors[index].shape = shape
    return net


def transposed_convolution(size=4):
    operands = IMAGE, constant(floats(2, size, size, 3)), constant(floats(2))
    return declaring(single("Convolution2DTransposeBias", *operands, custom=struct.pack("<3i", 1, 2, 2)), (1, 8, 12, 2))


def unpooling():
    net = Net()
    pooled = net.op("MaxPoolingWithArgmax2D", IMAGE, custom=POOL, results=["FLOAT32"] * 2)
    net.op("MaxUnpooling2D", *pooled, custom=POOL)
    return declaring(net, (1, 2, 3, 3), (1, 2, 3, 3), IMAGE.shape)


def cropping():
    """The corners of a rectangle of 4 by 2 around (5, 6), whose long side points down."""
    net, corners = Net(), np.float32([[[6, 4, 9], [6, 8, 9], [4, 8, 9], [4, 4, 9]]])
    size = {"output_height": 2, "output_width": 4}
    options = {"subset_idxs": [0, 1, 2, 3], "left_rotation_idx": 0, "right_rotation_idx": 1, **size}
    options |= {"target_rotation_radians": 0.0, "scale_x": 1.0, "scale_y": 1.0}
    matrix = net.op("Landmarks2TransformMatrix", corners, custom=options, version=2)
    points = net.op("TransformLandmarks", np.float32([[[0, 0, 7], [4, 2, 8]]]), matrix, custom=b"", version=2)
    return net.gives(points, net.op("TransformTensorBilinear", floats(1, 7, 9, 3), matrix, custom=size, version=2))


@pytest.mark.parametrize("size", [2, 4])
def test_transposed_convolution_with_a_bias(size):
    assert_reads_as_litert(transposed_convolution(size), kernels="AUTO")


def test_unpooling_puts_each_maximum_back():
    net, tiles = unpooling(), IMAGE.reshape(1, 2, 2, 3, 2, 3)
    expected = np.where(tiles == tiles.max((2, 4), keepdims=True), tiles, 0).reshape(IMAGE.shape)
    assert_close(on_irbridge(net.content(), net.feeds), [expected])


def test_a_crop_follows_its_landmarks():
    net = cropping()
    image = list(net.feeds.values())[-1]
    turned = np.rot90(np.pad(image, ((0, 0), (0, 1), (0, 0), (0, 0)))[:, 4:8, 4:6], axes=(1, 2))
    assert_close(on_irbridge(net.content(), net.feeds), [np.float32([[[6, 4, 7], [4, 8, 8]]]), turned])


def test_resampling_interpolates_and_fades_outside():
    places = np.indices((4, 6))[::-1].transpose(1, 2, 0)[None].astype(np.float32) + np.float32([0.25, 0])
    net, shifted = (
        single("Resampler", IMAGE, places, custom=b""),
        np.pad(IMAGE, ((0, 0), (0, 0), (0, 1), (0, 0)))[:, :, 1:],
    )
    assert_close(on_irbridge(net.content(), net.feeds), [0.75 * IMAGE + 0.25 * shifted])


def test_unknown_operators_are_reported_together_and_can_be_cut_off(tmp_path):
    net = Net()
    known = net.op("ABS", IMAGE)
    net.gives(net.op("NEG", net.op("Mystery", known, custom={})), net.op("FlexErf", known, custom=b""))
    with pytest.raises(irbridge.UnsupportedError) as refusal:
        irbridge.convert(net.content(), tmp_path / "m.onnx")
    assert ["custom operator 'Mystery'" in p.cause for p in refusal.value.problems] == [True, False]
    assert "Flex operator 'FlexErf'" in refusal.value.problems[1].cause
    assert_close(list(irbridge.run(irbridge.load(net.content(), outputs=["t1"]), net.feeds).values()), [np.abs(IMAGE)])


@pytest.fixture
def register():
    yield lambda name, rule: irbridge.register_operator("tflite", name, rule)
    CUSTOM_RULES.clear()


def test_a_registered_rule_gets_real_numbers_and_named_options(register):
    register("Scale", lambda ops, x, *, factors: x * factors[1])
    x = np.int8([-4, 0, 6])
    net = single("Scale", fed(x, 0.5, 2), custom={"factors": [1.0, 3.0]}, results=[("INT8", 0.25, 1)])
    assert_close(on_irbridge(net.content(), net.feeds), [(x - 2) * 6 + 1])


def test_a_registered_rule_gets_the_attributes_of_a_flex_operator(register):
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    attributes = {
        b"T": b"\x30\x01",
        b"alpha": b"\x25" + struct.pack("<f", 0.5),
        b"mode": field(2, b"SAME"),
        b"sizes": field(1, field(3, b"\x01\xac\x02" + b"\xff" * 9 + b"\x01")),
    }
    node = field(2, b"Thing") + b"".join(field(5, field(1, name) + field(2, x)) for name, x in attributes.items())
    builder, seen = flexbuffers.Builder(), {}
    with builder.Vector():
        builder.String("Thing")
        builder.String("?" * len(node))
    register("FlexThing", lambda ops, x, **given: seen.update(given) or x)
    irbridge.load(single("FlexThing", IMAGE, custom=bytes(builder.Finish()).replace(b"?" * len(node), node)).content())
    assert seen == {"alpha": 0.5, "mode": "SAME", "sizes": [1, 300, -1]}
