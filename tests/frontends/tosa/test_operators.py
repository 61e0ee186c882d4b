import numpy as np
import pytest

import irbridge
from irbridge import ops
from irbridge.formats.tosa.signatures import OPERATORS
from irbridge.frontends import tosa
from tests.frontends.tosa import samples
from tests.frontends.tosa.graphs import (
    PROPAGATE,
    Block,
    assert_same,
    compiled,
    evaluate,
    graph,
    on_reference_model,
    write,
)
from tests.support import tosa_reference

DRAFT = (1, 1, 0, True)


@pytest.mark.parametrize("sample", samples.RELEASED)
def test_json_and_binary_agree_with_the_reference_model(sample, tmp_path):
    blocks = sample()
    expected, path = on_reference_model(tmp_path, *blocks), write(tmp_path, graph(*blocks))
    for source in (path, compiled(path), compiled(path).read_bytes()):
        assert_same(evaluate(source, blocks[0].feeds)[: len(expected)], expected)


def test_the_samples_cover_every_operator():
    used = {op["op"] for sample in samples.RELEASED for block in sample() for op in block.fields["operators"]}
    assert set(OPERATORS) - used == {"CUSTOM", "VARIABLE_READ", "VARIABLE_WRITE"}
    assert set(OPERATORS) <= set(tosa.operator_names())


@pytest.mark.parametrize("sample", [samples.convolutions, samples.integer_arithmetic, samples.movements])
def test_each_operator_is_one_node(sample, tmp_path):
    (block,) = sample()
    model = irbridge.load(write(tmp_path, graph(block)))
    written = [op["op"] for op in block.fields["operators"] if not op["op"].startswith("CONST")]
    assert [node.origin.operator for node in model.graph.nodes] == written


@pytest.mark.parametrize("sample", samples.RELEASED)
def test_a_second_trip_changes_no_byte(sample, tmp_path):
    source = compiled(write(tmp_path, graph(*sample())))
    irbridge.convert(source, tmp_path / "once.tosa")
    irbridge.convert(tmp_path / "once.tosa", tmp_path / "twice.tosa")
    assert (tmp_path / "once.tosa").read_bytes() == (tmp_path / "twice.tosa").read_bytes()
    before, after = (tosa_reference.operator_counts(path) for path in (source, tmp_path / "once.tosa"))
    assert dict(before, IDENTITY=0) == dict(after, IDENTITY=0)


def test_parameters_that_are_given_at_run_time(tmp_path):
    m, shape = Block(), (1, 4, 5, 2)
    x, wide = m.input("INT8", shape), m.input("INT32", shape)
    zero_points = m.input("INT8", (1,), [-100]), m.input("INT8", (1,), [90])
    scale = m.input("INT32", (1,), [1500000000]), m.input("INT8", (1,), [31])
    flags = {"scale32": True, "rounding_mode": "SINGLE_ROUND"}
    m.returning(
        m.op("AVG_POOL2D", [x, *zero_points], "INT8", (1, 5, 3, 2), acc_type="INT32", **samples.POOL),
        m.op("NEGATE", [x, *zero_points], "INT8", shape),
        m.op("RESCALE", [x, *scale, *zero_points], "INT8", shape, **flags),
        m.op("RESCALE", [x, *scale, *zero_points], "INT8", shape, input_unsigned=True, **flags),
        m.op("RESCALE", [x, *scale, *zero_points], "INT8", shape, output_unsigned=True, **flags),
        m.op("MUL", [wide, wide, m.input("INT8", (1,), [13])], "INT32", shape),
        m.op("PAD", [x, m.shape([0, 0, 1, 0, 0, 2, 0, 0]), zero_points[0]], "INT8", (1, 5, 7, 2)),
    )
    assert_same(evaluate(write(tmp_path, graph(m)), m.feeds), on_reference_model(tmp_path, m))


def test_operators_of_the_draft(tmp_path):
    m = Block()
    x, image, zero = m.input("FP32", (2, 4, 3)), m.input("FP32", (1, 4, 5, 2)), m.const("FP32", [0])
    window = [m.shape(samples.POOL[key]) for key in ("kernel", "stride", "pad")]
    wide = m.op("CAST", [m.input("INT32", (3,))], "INT64", (3,))
    m.returning(
        m.op("ARGMIN", [x], "INT32", (2, 3), axis=1, **PROPAGATE),
        m.op("MATMUL_T", [x, m.input("FP32", (1, 5, 3)), zero, zero], "FP32", (2, 4, 5)),
        m.op("ROW_GATHER", [x, m.const("INT32", [[2, 0], [1, 1]]), m.const("INT32", [2])], "FP32", (2, 4, 3)),
        m.op("MAX_POOL2D_ADAPTIVE", [image, *window], "FP32", (1, 5, 3, 2), **PROPAGATE),
        m.op("AVG_POOL2D_ADAPTIVE", [image, zero, zero, *window], "FP32", (1, 5, 3, 2), acc_type="FP32"),
        m.op("CAST", [m.input("INT8", (4,), [-1, -128, 0, 5])], "INT32", (4,), input_unsigned=True),
        m.op("CAST", [m.op("ADD", [wide, wide], "INT64", (3,))], "INT32", (3,)),
    )
    expected = on_reference_model(tmp_path, m, version=DRAFT)
    assert_same(evaluate(write(tmp_path, graph(m, version=DRAFT)), m.feeds), expected)


def test_shape_arithmetic_follows_a_dynamic_size(tmp_path):
    (m,) = samples.dynamic_shapes()
    path = write(tmp_path, graph(m, version=DRAFT))
    for batch in (1, 5):
        x = np.arange(batch * 12, dtype=np.float32).reshape(batch, 3, 4)
        assert_same(evaluate(path, {"main1": x}), [x.reshape(-1, 4)])
    assert irbridge.load(path, shapes={"main1": (7, 3, 4)}).output_values[0].shape == (21, 4)


def test_a_shift_above_62_gives_the_zero_point(tmp_path):
    m = Block()
    scale = m.const("INT32", [1 << 30, 1 << 30]), m.const("INT8", [31, 70])
    operands = m.input("INT32", (2,), [20, 2**31 - 1]), *scale, m.const("INT32", [0]), m.const("INT8", [3])
    m.returning(m.op("RESCALE", operands, "INT8", (2,), scale32=True, per_channel=True, rounding_mode="SINGLE_ROUND"))
    assert evaluate(write(tmp_path, graph(m)), m.feeds)[0].tolist() == [13, 3]


def test_a_variable_is_a_state(tmp_path):
    model = irbridge.load(write(tmp_path, graph(*samples.accumulator())))
    (state,) = model.states
    assert (state.name, state.initial.array().tolist()) == ("total", [10, 20])
    assert model.graph.outputs[1] is model.graph.outputs[0]


@pytest.mark.parametrize(("condition", "expected"), [(True, [20, 40]), (False, [10, 20])])
def test_a_branch_assigns_to_a_variable(condition, expected, tmp_path):
    m, then, otherwise = map(Block, ("main", "then", "otherwise"))
    total, inner = (block.variable("total", "FP32", [10.0, 20.0]) for block in (m, then))
    then.emit("IDENTITY", [then.op("ADD", [inner, inner], "FP32", (2,))], [inner])
    m.emit("COND_IF", [m.input("BOOL", (), condition)], [], then_graph="then", else_graph="otherwise")
    m.returning(m.op("IDENTITY", [total], "FP32", (2,)))
    assert evaluate(write(tmp_path, graph(m, then, otherwise)), m.feeds)[0].tolist() == expected


def test_operators_may_come_in_any_order(tmp_path):
    (m,) = samples.movements()
    expected = on_reference_model(tmp_path, m)
    m.fields["operators"].reverse()
    assert_same(evaluate(write(tmp_path, graph(m)), m.feeds), expected)


def custom_graph():
    m = Block()
    x = m.op("ABS", [m.input("FP32", (2,), [-1, 2])], "FP32", (2,))
    attributes = {"operator_name": "warp", "domain_name": "com.example", "implementation_attrs": [1, 2, 3]}
    return m.returning(m.op("CUSTOM", [x], "INT8", (5,), **attributes)), attributes


def test_custom_survives_a_trip_to_tosa(tmp_path):
    m, attributes = custom_graph()
    irbridge.convert(write(tmp_path, graph(m)), tmp_path / "out.tosa")
    assert tosa_reference.main_block(tmp_path / "out.tosa")["operators"][-1]["attribute"] == attributes


def test_custom_is_refused_elsewhere_and_can_be_cut_off(tmp_path):
    path = write(tmp_path, graph(custom_graph()[0]))
    with pytest.raises(irbridge.UnsupportedError, match=r"CUSTOM operator .* 'warp'"):
        irbridge.convert(path, tmp_path / "out.onnx")
    assert [type(node.op) for node in irbridge.load(path, outputs=["main2"]).graph.nodes] == [ops.Abs]


def test_block_scaled_types_are_named(tmp_path):
    m = Block()
    results = [m.tensor("FP6E2M3", (32,)), m.tensor("FP8UE8M0", (1,))]
    m.returning(*m.emit("CAST_TO_BLOCK_SCALED", [m.input("FP32", (32,))], results, block_size="BLOCK_SIZE_32"))
    with pytest.raises(irbridge.UnsupportedError, match="FP6E2M3"):
        irbridge.convert(write(tmp_path, graph(m, version=DRAFT)), tmp_path / "out.tosa")
