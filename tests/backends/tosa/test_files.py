import numpy as np
import pytest

import irbridge
from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import ArrayTensor, Model, Port, State, TensorType
from irbridge.ir.dtypes import BFLOAT16, BOOL, FLOAT32, INT8, INT32, INT64, UINT8
from tests.support import tosa_reference


def varied_graph(bench):
    b, x, unused = bench.b, bench.input((1, 2, 4, 4)), bench.input((2,), UINT8)
    weight = bench.constant((2, 2, 3, 3))
    conv = ops.Conv((1, 1), (1, 1), ((1, 1), (1, 1)))
    y = b.clamp(b.apply(conv, x, weight), 0)
    (chosen,) = b.branch(bench.feed(True), lambda b: [b.apply(conv, y, weight)], lambda b: [y])
    count, total = b.loop(
        [b.scalar(0, INT32), x], lambda b, i, _: b.less(i, 3), lambda b, i, total: [b.add(i, 1), b.add(total, chosen)]
    )
    for value in (y, y, x, weight, b.scalar(7, INT64), count, total):
        bench.expect(value)
    return unused


@pytest.mark.parametrize("suffix", [".tosa", ".json"])
def test_outputs_may_be_inputs_constants_or_repeated(bench, suffix):
    varied_graph(bench)
    bench.path = bench.path.with_suffix(suffix)
    report = bench.check()
    assert [port.name for port in report.result.inputs] == list(bench.feeds)
    assert [port.name for port in report.result.outputs] == list(bench.results)


def test_a_second_trip_changes_no_byte(bench, tmp_path):
    varied_graph(bench)
    model = bench.model()
    model.metadata["author"] = "someone"
    irbridge.save(model, bench.path)
    irbridge.convert(bench.path, tmp_path / "again.tosa")
    assert (tmp_path / "again.tosa").read_bytes() == bench.path.read_bytes()
    assert irbridge.load(tmp_path / "again.tosa").metadata == {"author": "someone"}


def test_an_output_with_the_name_of_its_input(tmp_path):
    b = Builder()
    x = b.input(TensorType(FLOAT32, (2,)))
    irbridge.save(Model(b.finish([x]), [Port("x")], [Port("x")]), tmp_path / "m.tosa")
    assert tosa_reference.run(tmp_path / "m.tosa", {"x": [1, 2]})["x"].tolist() == [1, 2]
    assert [port.name for port in irbridge.load(tmp_path / "m.tosa").outputs] == ["x"]


def test_state_is_a_variable(tmp_path):
    b = Builder()
    x, old = b.input(TensorType(FLOAT32, (2,))), b.input(TensorType(FLOAT32, (2,)))
    state = State("total", ArrayTensor(np.array([10, 20], np.float32)))
    model = Model(b.finish([b.mul(old, 2), b.add(old, x)]), [Port("x")], [Port("y")], [state])
    report = irbridge.save(model, tmp_path / "m.tosa")
    assert tosa_reference.run(tmp_path / "m.tosa", {"x": [1, 2]})["y"].tolist() == [20, 40]
    assert report.requirements["extensions"] == ["variable"]


@pytest.mark.parametrize(
    ("dtype", "profiles", "extensions"),
    [(FLOAT32, ["pro_fp"], []), (INT8, ["pro_int"], []), (BFLOAT16, ["pro_fp"], ["bf16"])],
)
def test_the_reported_requirements_suffice(bench, dtype, profiles, extensions):
    x = bench.input((2, 3), dtype)
    bench.expect(bench.b.clamp(bench.b.mul(x, x), 1))
    assert bench.save().requirements == {"level": "8K", "profiles": profiles, "extensions": extensions}
    tosa_reference.validate(bench.path, ",".join(profiles), ",".join(extensions))


def test_long_lists_and_high_ranks_inside_the_graph(bench):
    b, x = bench.b, bench.input((2, 128))
    bench.expect(b.concat([b.add(x, index) for index in range(130)], 0))
    bench.expect(b.reshape(b.exp(b.transpose(b.reshape(x, (2,) * 8), (7, 0, 5, 2, 4, 1, 6, 3))), (256,)))
    bench.check()


def nested_branches(b, condition, x, depth):
    if not depth:
        return [b.exp(x)]
    return b.branch(condition, lambda b: nested_branches(b, condition, x, depth - 1), lambda b: [x])


def test_the_deepest_nesting(bench):
    bench.expect(*nested_branches(bench.b, bench.feed(True), bench.input((2,)), 5))
    bench.check()


@pytest.mark.parametrize(
    ("shape", "build", "cause"),
    [
        ((1,) * 7, lambda b, x: b.exp(x), "rank 7"),
        ((1,) * 7, lambda b, x: x, "rank 7"),
        ((1 << 15, 1 << 14), lambda b, x: b.exp(x), "2 GiB"),
        ((0, 3), lambda b, x: b.exp(x), "empty"),
        ((3,), lambda b, x: b.apply(ops.NonZero(b.new_symbol()), x), "depends on the data"),
        ((1,), lambda b, x: nested_branches(b, b.cast(x, BOOL), x, 6)[0], "nested"),
    ],
)
def test_refusals_give_the_cause(tmp_path, shape, build, cause):
    b = Builder()
    y = build(b, b.input(TensorType(FLOAT32, shape)))
    with pytest.raises(irbridge.UnsupportedError, match=cause):
        irbridge.save(Model(b.finish([y]), [Port("x")], [Port("y")]), tmp_path / "m.tosa")
    assert not list(tmp_path.iterdir())


def test_the_longest_lists(bench):
    parts = [bench.input((1,)) for _ in range(64)]
    bench.expect(bench.b.concat(parts, 0))
    chosen = bench.b.branch(bench.feed(True), lambda b: [b.exp(x) for x in parts[1:]], lambda b: parts[1:])
    carried = bench.b.loop(
        [parts[0], *chosen], lambda b, x, *_: b.less(x, 5), lambda b, *values: [b.add(x, 1) for x in values]
    )
    bench.expect(bench.b.concat(carried, 0))
    bench.check()
