"""Constructs that coremltools accepts and devices are reported not to."""

import numpy as np
import pytest

import irbridge
from irbridge.build.builder import Builder
from irbridge.ir import Model, Port, State, TensorType, dims, dtypes
from tests.support import coreml_runtime
from tests.support.coreml_cases import convert_and_compare, noise, onnx_model


def operations(folder):
    return list(coreml_runtime.load(folder / "m.mlpackage").operations)


FORMS = {
    "power of two": ("float[3] x", "y = Pow(two, x)", {"two": np.float32(2)}, {}, lambda op: op.op_type == "pow"),
    "computed coordinates": (
        "float[3, 4] x, int32[2, 2] i", "j = Cast<to=7>(i)\ny = GatherND(x, j)", {}, {"i": np.int32([[2, -1], [0, 1]])},
        lambda op: op.op_type == "gather_nd",
    ),
    "scalar index": (
        "float[2, 3, 2, 2, 4] x", "y = Gather<axis=4>(x, i)", {"i": np.int64(2)}, {},
        lambda op: op.op_type == "gather" and op.indices.rank == 0,
    ),
    "norm of a volume": (
        "float[1, 2, 3, 4, 5] x", "y = BatchNormalization(x, s, s, s, s)", {"s": np.float32([1, 2])}, {},
        lambda op: op.op_type == "batch_norm" and op.x.rank == 5,
    ),
    "computed padding": (
        "float[2, n] x", "s = Shape(x)\np = Concat<axis=0>(z, s)\ny = Pad(x, p)", {"z": np.int64([0, 0])}, {"n": 3},
        lambda op: op.op_type == "pad",
    ),
    "flexible mask": (
        "float[1, 2, n, 4] x, float[1, 1, n, n] m", "y = Attention(x, x, x, m)", {}, {"n": 3},
        lambda op: op.op_type == "scaled_dot_product_attention",
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", FORMS)
def test_a_safe_form_is_written(tmp_path, name):
    inputs, body, constants, run, is_unsafe = FORMS[name]
    convert_and_compare(onnx_model(inputs, body, opset=23, **constants), tmp_path, run)
    assert not any(map(is_unsafe, operations(tmp_path)))


def test_an_unused_input_has_a_consumer(tmp_path):
    convert_and_compare(onnx_model("float[3] x, float[2] idle", "y = Relu(x)"), tmp_path, {})
    assert all(each.child_ops for each in coreml_runtime.load(tmp_path / "m.mlpackage").inputs.values())


def risks(report):
    return [note.subject for note in report.notes if note.kind == "device_risk"]


@pytest.mark.parametrize(("factor", "expected"), [(1 << 24, []), (1 << 25, ["node 'y'"])])
def test_wide_integers_are_noted(tmp_path, factor, expected):
    model = onnx_model("int32[3] x", "y = Mul(x, k)", k=np.int32(factor))
    assert risks(irbridge.convert(model, tmp_path / "m.mlpackage")) == expected


def accumulator(*lengths):
    b = Builder()
    *inputs, old = (b.input(TensorType(dtypes.FLOAT16, (n,)), f"x{i}") for i, n in enumerate([*lengths, 1]))
    new = b.add(old, b.sum(b.concat(inputs, 0), [0]))
    return Model(b.finish([new, new]), [Port(x.name) for x in inputs], [Port("y")], [State("total")])


def test_an_output_is_read_back_from_its_state(tmp_path):
    irbridge.save(accumulator(2), tmp_path / "m.mlpackage")
    function, state = coreml_runtime.load(tmp_path / "m.mlpackage"), {}
    (update,) = (op for op in function.operations if op.op_type == "coreml_update_state")
    assert update.value not in function.outputs
    totals = [coreml_runtime.run(tmp_path / "m.mlpackage", {"x0": np.float16([1, 2])}, state)["y"] for _ in range(2)]
    assert np.ravel(totals).tolist() == [3, 6]


def test_state_with_a_fixed_and_a_ranged_input_is_noted(tmp_path):
    assert risks(irbridge.save(accumulator(dims.symbol("n"), 2), tmp_path / "m.mlpackage")) == ["input 'x1'"]


def test_a_flexible_output_image_has_a_range(tmp_path):
    b = Builder()
    x = b.input(TensorType(dtypes.FLOAT32, (1, 3, dims.symbol("h"), 8)), "x")
    irbridge.save(Model(b.finish([b.abs(x)]), [Port("x")], [Port("y", image="RGB")]), tmp_path / "m.mlpackage")
    image = coreml_runtime.specification(tmp_path / "m.mlpackage").description.output[0].type.imageType
    assert (image.width, image.height, image.imageSizeRange.heightRange.upperBound) == (8, 1, -1)


def test_an_optional_input_keeps_its_default(tmp_path):
    irbridge.convert(onnx_model("float[3] x, float[1] k", "y = Mul(x, k)"), tmp_path / "a.mlpackage")
    specification = coreml_runtime.specification(tmp_path / "a.mlpackage")
    optional = specification.description.input[1].type
    optional.isOptional, optional.multiArrayType.floatDefaultValue = True, 0.25
    irbridge.convert(specification.SerializeToString(), tmp_path / "b.mlpackage")
    kept = coreml_runtime.specification(tmp_path / "b.mlpackage").description.input[1].type
    assert (kept.isOptional, kept.multiArrayType.floatDefaultValue) == (True, 0.25)


def test_default_ranges_admit_an_empty_cache_and_a_minute_of_sound(tmp_path):
    body = "y = Concat<axis=2>(past, token)\ny2 = Abs(sound)"
    model = onnx_model("float[1, 2, old, 4] past, float[1, 2, 1, 4] token, float[1, samples] sound", body)
    convert_and_compare(model, tmp_path, {"old": 0, "samples": 4, "sound": noise(1, 960_000)})
