"""Mutated models load, or get an IRBridgeError."""

import numpy as np
import pytest
from google.protobuf import text_format
from onnx import helper, numpy_helper

import irbridge
from irbridge.build.builder import Builder
from irbridge.ir.validator import validate
from tests.frontends.onnx import test_control_flow as flow
from tests.frontends.onnx import test_quantized as quantized
from tests.frontends.onnx.cases import f32, floats, i64, integers, node, one_node, open_sizes
from tests.frontends.onnx.node_mutation import conformance_models, mutate_node
from tests.support.mutation import fuzz
from tests.support.onnx_runtime import make_model

X, IMAGE = floats(4, 3), floats(1, 2, 5, 6)


def graphs_with_subgraphs():
    looping = flow.loop([flow.DOUBLE, *flow.WHILE_SMALL], ["three", "yes", "x"], ["z", "rows"], ["a"])
    choosing = flow.branch("c", node("Neg", ["z"], ["t"]), node("Mystery", ["z"], ["e"], domain="acme"))
    yield make_model([looping, choosing], {**flow.OPEN, "c": np.array(True)}, ["y", "rows"], flow.NUMBERS, 20, ["acme"])
    scanning = node("Scan", ["s", "x"], ["y", "z"], body=flow.scan_body(), num_scan_inputs=1)
    yield make_model([scanning], {"x": X}, ["y", "z"], {"s": floats(3)})
    listing = [node("SplitToSequence", ["p"], ["s"]), node("ConcatFromSequence", ["s"], ["r"], axis=1)]
    yield flow.with_functions([node("F", ["x"], ["y"], domain="local")], ("F", ["p"], ["r"], listing))


def seed_models():
    open_image = {"declared": open_sizes({"x": IMAGE})}
    yield one_node("Conv", IMAGE, floats(2, 1, 2, 2), group=2, strides=[2, 1], auto_pad="SAME_UPPER", **open_image)
    yield one_node("MaxPool", IMAGE, outputs=2, kernel_shape=[2, 2], pads=[1, 0, 1, 0], ceil_mode=1)
    yield one_node("Resize", IMAGE, None, f32(1, 1, 2, 1.5), mode="linear", **open_image)
    yield one_node("Slice", IMAGE, i64(-1), i64(0), i64(2), i64(-2), **open_image)
    yield one_node(
        "QLinearMatMul", quantized.BYTES, *quantized.IN, quantized.WEIGHT, *quantized.PER_COLUMN, *quantized.OUT
    )
    packed = integers(np.uint8, 2, 1, 8), floats(2)
    yield one_node("MatMulNBits", floats(1, 16), *packed, K=16, N=2, block_size=16, domain="com.microsoft")
    stored = one_node("Add", floats(1), floats(520))
    parts = numpy_helper.from_array(floats(2), "sparse"), numpy_helper.from_array(i64(1, 5))
    stored.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    stored.graph.initializer.append(helper.make_tensor("typed", 7, [220], [-1] * 220))
    stored.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in ("sparse", "typed"))
    helper.set_model_props(stored, {"irbridge.boundary": '{"version":1,"dim_ranges":{"n":[1,2]},"states":[]}'})
    yield stored
    yield from graphs_with_subgraphs()


def read(data):
    model = irbridge.load(data, source_format="onnx")
    validate(model.graph)
    for constant in model.graph.constants():
        if constant.size < 10_000:
            constant.array()


@pytest.mark.parametrize(("text", "count"), [(False, 3000), (True, 300)])
def test_mutants(text, count):
    seeds = [text_format.MessageToBytes(model) if text else model.SerializeToString() for model in seed_models()]
    for seed in seeds:
        read(seed)
    _, findings = fuzz(read, seeds, count=count, text=text)
    assert not findings, "\n".join(trace for _, trace in findings.values())


def test_each_rule_checks_its_operands_and_attributes():
    """Nothing turns a rule's own exception into an IRBridgeError, so a missing check is a finding."""
    seeds = [model.SerializeToString() for model in (*seed_models(), *conformance_models())]
    _, findings = fuzz(read, seeds, count=4000, mutator=mutate_node)
    assert not findings, "\n".join(trace for _, trace in findings.values())


def test_a_fault_in_a_rule_is_not_blamed_on_the_file(monkeypatch):
    monkeypatch.setattr(Builder, "transpose", lambda *_: [][0])
    with pytest.raises(IndexError):
        irbridge.load(one_node("Transpose", X, perm=[1, 0]))
