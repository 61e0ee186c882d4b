import numpy as np
import pytest

import irbridge
from irbridge.formats.tosa import schema_history as history
from irbridge.formats.tosa.schema_v1 import V1
from tests.frontends.tosa import samples
from tests.frontends.tosa.graphs import (
    Block,
    assert_same,
    compiled,
    evaluate,
    graph,
    on_reference_model,
    random,
    raw,
    write,
)
from tests.support import tosa_reference

V0_80, DRAFT = (0, 80, 0, False), (1, 1, 0, True)


def old_block(name="main"):
    return Block(name, history.V0_80.attribute_table)


def run_old(folder, *blocks):
    return evaluate(compiled(write(folder, graph(*blocks, version=V0_80)), history.V0_80), blocks[0].feeds)


@pytest.fixture(scope="module")
def released_results(tmp_path_factory):
    return on_reference_model(tmp_path_factory.mktemp("released"), samples.network(V1))


@pytest.mark.parametrize("version", samples.VERSIONS)
def test_an_old_file_computes_what_its_twin_in_1_0_does(version, released_results, tmp_path):
    content, feeds = samples.network_in(version)
    path = write(tmp_path, content)
    for source in (path, compiled(path, samples.VERSIONS[version][0])):
        assert_same(evaluate(source, feeds), released_results)


def test_an_upgraded_file_passes_the_strict_validator(released_results, tmp_path):
    content, feeds = samples.network_in("0.60")
    irbridge.convert(write(tmp_path, content), tmp_path / "new.tosa")
    assert_same(list(tosa_reference.run(tmp_path / "new.tosa", feeds).values()), released_results)


def absolute_value(type):
    m = Block()
    return m.returning(m.op("ABS", [m.input(type, (2,))], type, (2,)))


def test_type_numbers_that_fit_two_layouts_are_refused_by_name(tmp_path):
    """8 is FP32 in the old numbering and FP16 in the new."""
    path = compiled(write(tmp_path, graph(absolute_value("FP32"), version=DRAFT)), history.JANUARY_2025)
    with pytest.raises(irbridge.UnsupportedError, match="pre-release layout of early 2025"):
        irbridge.load(path)


@pytest.mark.parametrize(("type", "more"), [("FP32", {}), ("INT32", {}), ("FP16", {"shapes": []})])
def test_the_released_numbering_is_recognised_under_a_draft_stamp(type, more, tmp_path):
    m = absolute_value(type)
    m.fields |= more
    model = irbridge.load(compiled(write(tmp_path, graph(m, version=DRAFT))))
    assert model.input_values[0].dtype.numpy == m.feeds["main1"].dtype


def test_a_rounding_enum_is_not_taken_for_the_old_flag(tmp_path):
    fields = "input_zp output_zp scale32:bool double_round:uint per_channel:bool"
    content, _ = samples.network_in("January 2025")
    rescale = next(op for op in content["regions"][0]["blocks"][0]["operators"] if op["op"] == "RESCALE")
    rescale["attribute"]["double_round"] = 1
    path = compiled(write(tmp_path, content), history.JANUARY_2025.revised({}, {"RescaleAttribute": fields}))
    with pytest.raises(irbridge.InvalidModelError):
        irbridge.load(path)


def test_a_later_version_is_refused(tmp_path):
    with pytest.raises(irbridge.UnsupportedError, match=r"TOSA 1\.2\.0"):
        irbridge.load(write(tmp_path, graph(absolute_value("FP32"), version=(1, 2, 0, False))))


def test_fully_connected(tmp_path):
    m, weight = old_block(), random((4, 3), "INT8")
    operands = m.input("INT8", (2, 3)), m.const("INT8", weight), m.const("INT32", [2_000_000_001, 0, 1, 2])
    m.returning(m.op("FULLY_CONNECTED", operands, "INT32", (2, 4), input_zp=7, weight_zp=-120))
    expected = (m.feeds["main1"].astype(int) - 7) @ (weight.astype(int) + 120).T + [2_000_000_001, 0, 1, 2]
    assert_same(run_old(tmp_path, m), [expected])


def test_unsigned_tensors_stay_unsigned(tmp_path):
    m = old_block()
    flags = {"multiplier": [1 << 30], "shift": [30], "scale32": True}
    signed = m.op("RESCALE", [m.input("UINT8", (3,), [0, 130, 255])], "INT8", (3,), input_zp=128, **flags)
    m.returning(signed, m.op("RESCALE", [signed], "UINT8", (3,), output_zp=200, **flags))
    assert [y.tolist() for y in run_old(tmp_path, m)] == [[-128, 2, 127], [72, 202, 255]]


def test_an_unsigned_zero_point_of_a_signed_tensor(tmp_path):
    m = old_block()
    flags = {"multiplier": [1 << 30], "shift": [30], "scale32": True, "input_unsigned": True}
    m.returning(m.op("RESCALE", [m.input("INT8", (2,), [-1, 100])], "INT8", (2,), input_zp=200, **flags))
    assert run_old(tmp_path, m)[0].tolist() == [55, -100]


@pytest.mark.parametrize("stored", ["FP16", "FP32"])
def test_bounds_of_a_narrow_float_in_either_width(stored, tmp_path):
    m, bounds = old_block(), {"min_val": raw(-1.5, stored), "max_val": raw(2, stored)}
    m.returning(m.op("CLAMP", [m.input("FP16", (3,), [-4, 1, 4])], "FP16", (3,), **bounds))
    path = compiled(write(tmp_path, graph(m, version=(0, 100, 0, True))), history.MARCH_2024)
    assert evaluate(path, m.feeds)[0].tolist() == [-1.5, 1, 2]


@pytest.mark.parametrize("entry_type", ["int16", "int"])
def test_a_table_from_before_0_30_is_not_misread(entry_type, tmp_path):
    m = old_block()
    m.returning(m.op("TABLE", [m.input("INT8", (2,), [-128, 5])], "INT8", (2,), table=list(range(127, -129, -1))))
    schema = history.V0_50.revised({}, {"TableAttribute": f"table:[{entry_type}]"})
    path = compiled(write(tmp_path, {"version": {}, "blocks": [m.fields]}), schema)
    if entry_type == "int16":
        assert evaluate(path, m.feeds)[0].tolist() == [127, -6]
    else:
        with pytest.raises(irbridge.UnsupportedError, match=r"before TOSA 0\.30"):
            evaluate(path, m.feeds)


def test_bfloat16_of_four_bytes(tmp_path):
    m = old_block()
    constant = m.emit("CONST", [], [m.tensor("BF16", (2,), data=raw([1.5, -3], "FP32"))])
    m.returning(m.op("ADD", [m.input("BF16", (2,), [1, 1]), constant], "BF16", (2,)))
    assert run_old(tmp_path, m)[0].astype(float).tolist() == [2.5, -2]


def test_what_early_converters_wrote_against_the_rules(tmp_path):
    m = old_block()
    x = m.input("INT32", (1, 1, 5, 1), np.arange(5).reshape(1, 1, 5, 1))
    clamped = m.op("CLAMP", [x], "INT32", (1, 1, 5, 1), min_int=2, max_int=2**31 - 1)
    added = m.op("ADD", [clamped, m.const("INT32", [10])], "INT32", (1, 1, 5, 1))
    window = {"kernel": [1, 2], "stride": [1, 2], "pad": [0] * 4}
    pooled = m.op("MAX_POOL2D", [m.op("CAST", [added], "INT8", (1, 1, 5, 1))], "INT8", (1, 1, 2, 1), **window)
    m.returning(m.op("RESHAPE", [pooled], "INT8", (2,), new_shape=[-1]))
    assert run_old(tmp_path, m)[0].tolist() == [12, 13]


def test_sibling_blocks_and_outer_constants(tmp_path):
    m, then, otherwise = map(old_block, ("main", "then", "otherwise"))
    outer, x = m.const("FP32", [5.0]), m.input("FP32", (1,), [2])
    for block, op in ((then, "ADD"), (otherwise, "SUB")):
        block.returning(block.op(op, [block.input("FP32", (1,)), outer], "FP32", (1,)))
    m.returning(
        m.op("COND_IF", [m.input("BOOL", (), False), x], "FP32", (1,), then_branch="then", else_branch="otherwise")
    )
    content = graph(m, version=(0, 60, 0, False))
    content["regions"][0]["blocks"] += [then.fields, otherwise.fields]
    assert evaluate(write(tmp_path, content), m.feeds)[0].tolist() == [-3]


def test_a_rescale_without_multipliers(tmp_path):
    m = old_block()
    m.returning(m.op("RESCALE", [m.input("INT8", (2,))], "INT8", (2,), scale32=True))
    with pytest.raises(irbridge.InvalidModelError, match="one length, of at least 1"):
        run_old(tmp_path, m)
