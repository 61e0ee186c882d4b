"""Each case breaks one rule in a valid graph. Arm's reference model or its validator refuses it too."""

import re

import pytest

import irbridge
from tests.frontends.tosa import samples
from tests.frontends.tosa.graphs import Block, graph, raw, write
from tests.support import tosa_reference

CONVOLUTIONS, POOLS, MOVES = samples.convolutions, samples.pools_products_and_resizes, samples.movements
BROKEN = [
    (CONVOLUTIONS, "CONV2D", {"stride": [0, 1]}, "stride must be at least 1"),
    (CONVOLUTIONS, "CONV2D", {"pad": [2, 0, 0, 1]}, "the stride 2 must divide"),
    (CONVOLUTIONS, "CONV2D", {"acc_type": "FP32"}, "does not take the types"),
    (CONVOLUTIONS, "DEPTHWISE_CONV2D", {"dilation": [1]}, "dilation must have 2 values"),
    (CONVOLUTIONS, "TRANSPOSE_CONV2D", {"out_pad": [-3, 4, 0, -1]}, "out_pad"),
    (CONVOLUTIONS, "CONV3D", {3: ("FP32", [1])}, "input_zp must be 0"),
    (POOLS, "MAX_POOL2D", {"pad": [3, 0, 0, 1]}, "smaller than the kernel"),
    (POOLS, "MATMUL", {2: ("INT8", [0, 0])}, "A_zp must have the shape [1]"),
    (POOLS, "RESIZE", {3: [5, 2]}, "the border 5"),
    (POOLS, "RESIZE", {"mode": "NEAREST"}, "its output must be int8"),
    (samples.integer_arithmetic, "ADD", {1: ("INT32", [1, 2, 3])}, "one rank"),
    (samples.integer_arithmetic, "ADD", {1: ("INT8", [[1]])}, "input2 must be int32"),
    (samples.integer_arithmetic, "TABLE", {1: ("INT8", [0] * 255)}, "int8[256]"),
    (samples.integer_arithmetic, "CLAMP", {"max_val": raw(-4, "INT8")}, "max_val must not be below"),
    (samples.rescales, "RESCALE", {"output_unsigned": True}, "unsigned"),
    (samples.rescales, "RESCALE", {"per_channel": False}, "shape [1]"),
    (samples.rescales, "RESCALE", {3: ("INT32", [1])}, "input_zp must be 0"),
    (samples.float_arithmetic, "REDUCE_SUM", {"axis": -1}, "the axis must be at least 0"),
    (MOVES, "PAD", {1: [-1, 2, 2, 0, 1, 1]}, "padding must be at least 0"),
    (MOVES, "SLICE", {1: [1, 2, 2]}, "do not lie within"),
    (MOVES, "TRANSPOSE", {"perms": [2, 0, 0]}, "no permutation"),
    (MOVES, "GATHER", {1: ("INT32", [[0, 1]])}, "batch"),
    (samples.control_flow, "WHILE_LOOP", {"cond_graph": "body"}, "must give one bool"),
]


def refusal(folder, content):
    with pytest.raises(irbridge.InvalidModelError) as caught:
        irbridge.load(write(folder, content))
    return str(caught.value)


@pytest.mark.parametrize(("sample", "op", "changes", "rule"), BROKEN)
def test_a_broken_rule_is_named(sample, op, changes, rule, tmp_path):
    """A change sets an attribute, or replaces an operand by a constant or a shape."""
    blocks = sample()
    m = blocks[0]
    operators = m.fields["operators"]
    operator = next(operator for operator in operators if operator["op"] == op)
    for key, value in changes.items():
        if isinstance(key, str):
            operator["attribute"][key] = value
        else:
            operator["inputs"][key] = m.shape(value) if isinstance(value, list) else m.const(*value)
            operators.insert(0, operators.pop())
    message = refusal(tmp_path, graph(*blocks))
    assert re.search(rf"graph\.json.*the {op} that makes 'main\d+'.*{re.escape(rule)}", message)
    with pytest.raises(tosa_reference.Rejected):
        tosa_reference.run(tmp_path / "graph.json", m.feeds)


def chain():
    m = Block()
    total = m.op("ADD", [m.input("FP32", (2,)), m.const("FP32", [1, 2])], "FP32", (2,))
    return m.returning(m.op("ABS", [total], "FP32", (2,)))


@pytest.mark.parametrize(
    ("section", "index", "changes", "cause"),
    [
        ("operators", 1, {"inputs": ["main1", "main4"]}, "depends on its own result"),
        ("operators", 1, {"inputs": ["main1", "ghost"]}, "'ghost' is used"),
        ("operators", 2, {"outputs": ["ghost"]}, "does not declare 'ghost'"),
        ("operators", 2, {"inputs": ["main1"], "outputs": ["main3"]}, "'main3' is defined twice"),
        ("operators", 2, {"attribute_type": "AddAttribute"}, "must be AbsAttribute, not AddAttribute"),
        ("tensors", 3, {"name": "main3"}, "declares 'main3' twice"),
        ("tensors", 1, {"data": [0] * 7}, "of 8 bytes, but has 7"),
        ("tensors", 1, {"data": [0] * 64}, "of 8 bytes, but has 64"),
        ("tensors", 1, {"offset": 64, "size": 8}, "behind the FlatBuffer"),
        ("tensors", 0, {"shape": [0]}, "at least 1"),
        ("tensors", 0, {"shape": [1] * 33}, "beyond the limit"),
        ("tensors", 0, {"shape": [2**31 - 1] * 3}, "beyond the limit"),
    ],
)
def test_a_broken_structure_is_named(section, index, changes, cause, tmp_path):
    m = chain()
    m.fields[section][index] |= changes
    assert cause in refusal(tmp_path, graph(m))


def branches_into(name, target):
    block = Block(name)
    x = block.input("BOOL", ())
    return block.returning(block.op("COND_IF", [x, x], "BOOL", (), then_graph=target, else_graph=target))


def test_a_graph_that_calls_itself(tmp_path):
    assert "nested beyond the limit" in refusal(tmp_path, graph(branches_into("main", "main")))


def test_shared_graphs_cannot_multiply_without_end(tmp_path, monkeypatch):
    monkeypatch.setattr("irbridge.limits.MAX_EXPANDED_NODES", 20_000)
    leaf = Block("level30")
    blocks = [branches_into(f"level{depth}", f"level{depth + 1}") for depth in range(30)]
    with pytest.raises(irbridge.UnsupportedError, match="beyond the limit"):
        irbridge.load(write(tmp_path, graph(*blocks, leaf.returning(leaf.input("BOOL", ())))))
