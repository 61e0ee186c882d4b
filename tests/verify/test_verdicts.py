"""What "ok" is worth: refusals, small faults, near ties, outputs without values, and many samples."""

import sys
import types

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import irbridge
from irbridge.build.builder import Builder
from irbridge.ir import Model, Port, State, TensorType, dtypes
from irbridge.runtimes import onnx_runtime
from irbridge.verify.comparison import Tolerance
from irbridge.verify.ties import near_ties
from tests.support.coreml_cases import onnx_model
from tests.support.networks import normal
from tests.support.onnx_runtime import make_model, run_onnx

TARGETS = ["m.onnx", "m.tosa", "m.mlpackage"]


def test_a_result_that_its_runtime_refuses_fails_and_a_source_falls_back():
    good, bad = (onnx_model("int8[4] x", "y = Relu(x)", opset=opset) for opset in (20, 13))
    refused = irbridge.verify(good, bad)
    assert not refused
    assert "ONNX Runtime refuses" in refused.outputs[0].problem
    forgiven = irbridge.verify(bad, good)
    assert forgiven
    assert "could not run" in forgiven.warnings[0]


def test_a_missing_kernel_falls_back_with_a_warning():
    model = onnx_model("double[4] x", "y = Elu(x)")
    result = irbridge.verify(onnx_model("double[4] x", "y = Atan(x)"), onnx_model("double[4] x", "y = Atan(x)"))
    assert (result.ok, result.runtimes[1]) == (True, "irbridge's evaluator")
    assert not irbridge.verify(model, onnx_model("double[4] x", "y = Atan(x)"))


def byte_product(operator, weight=127, dtype=np.int8):
    """Inputs near 255 meet large weights of one sign, which is where pairs of products leave int16."""
    shapes = ((1, 16, 4, 4), (4, 16, 2, 2)) if "Conv" in operator else ((5, 64), (64, 4))
    constants = {"w": np.full(shapes[1], weight, dtype), "s": np.float32(1), "ys": np.float32(9000)}
    constants |= {"z": np.uint8(0), "wz": dtype(0)}
    operands = ["x", "s", "z", "w", "s", "wz", "ys", "z"] if operator.startswith("QLinear") else ["x", "w"]
    feeds = {"x": np.random.default_rng(0).integers(200, 256, shapes[0], np.uint8)}
    return make_model([make_node(operator, operands, ["y"], "product")], feeds, ["y"], constants), feeds


@pytest.mark.parametrize("operator", ["MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv"])
def test_mixed_byte_products_are_judged_on_any_processor(tmp_path, operator):
    source, feeds = byte_product(operator)
    irbridge.convert(source, tmp_path / "m.tosa")
    assert irbridge.verify(source, tmp_path / "m.tosa", data=feeds)
    assert not irbridge.verify(byte_product(operator, 100)[0], tmp_path / "m.tosa", data=feeds)


def test_the_evaluator_takes_over_only_where_the_runtime_saturates():
    model, feeds = byte_product("MatMulInteger")
    is_exact = (run_onnx(model, feeds)["y"] == 127 * feeds["x"].sum(1, keepdims=True)).all()
    assert irbridge.verify(model, model).runtimes[0] == ("ONNX Runtime" if is_exact else "irbridge's evaluator")


def test_saturation_is_named_and_spares_safe_weights(monkeypatch):
    monkeypatch.setattr(onnx_runtime, "_saturates_here", lambda: True)
    risky, _ = byte_product("MatMulInteger")
    warning = irbridge.verify(risky, risky).warnings[0]
    assert "saturates" in warning and "'product'" in warning
    for safe, _ in (byte_product("MatMulInteger", 64), byte_product("MatMulInteger", 255, np.uint8)):
        assert set(irbridge.verify(safe, safe).runtimes) == {"ONNX Runtime"}


def quantised_chain(spoiled=None, factor=1.0):
    rng, nodes, constants = np.random.default_rng(0), [], {"s": np.float32(0.04), "z": np.int8(-3)}
    for i in range(5):
        constants[f"w{i}"] = rng.integers(-127, 128, (8, 8, 3, 3)).astype(np.int8)
        constants[f"ws{i}"] = np.float32(0.0016 * (factor if i == spoiled else 1))
        nodes += [
            make_node("QuantizeLinear", [f"x{i}", "s", "z"], [f"q{i}"]),
            make_node("DequantizeLinear", [f"q{i}", "s", "z"], [f"d{i}"]),
            make_node("DequantizeLinear", [f"w{i}", f"ws{i}"], [f"f{i}"]),
            make_node("Conv", [f"d{i}", f"f{i}"], [f"x{i + 1}"], f"conv{i}", pads=[1] * 4),
        ]
    nodes += [
        make_node("QuantizeLinear", ["x5", "s", "z"], ["q"]),
        make_node("DequantizeLinear", ["q", "s", "z"], ["y"]),
    ]
    return make_model(nodes, {"x0": normal(1, 8, 8, 8)}, ["y"], constants)


@pytest.mark.parametrize("name", TARGETS)
def test_a_small_quantised_fault_is_found_in_its_layer(tmp_path, name):
    warnings = irbridge.convert(quantised_chain(), tmp_path / name, verify=True).verification.warnings
    assert all("has that fault too" in text for text in warnings)  # Without VNNI, the source itself saturates.
    irbridge.convert(quantised_chain(2, 1.05), tmp_path / name)
    result = irbridge.verify(quantised_chain(), tmp_path / name)
    assert (result.ok, result.first_divergence.node) == (False, "conv2")


def amplifier(scale=1.0, last=1.0):
    """Halves go to the even code in ONNX and upwards in TOSA, and the second layer makes much of that step."""
    body = """a = DequantizeLinear(x, half, zero)\nb = DequantizeLinear(w, half, zero)
        s = Add(a, b)\nq = QuantizeLinear(s, one, zero)\nrounded = DequantizeLinear(q, one, zero)
        part = Sub(rounded, a)\nrest = Sub(part, b)
        r = QuantizeLinear(rest, fine, zero)\ny = DequantizeLinear(r, last, zero)"""
    numbers = {"one": 1, "half": 0.5, "fine": 0.01 * scale, "last": 0.01 * last}
    return onnx_model(
        "int8[200] x, int8[200] w", body, zero=np.int8(0), **{k: np.float32(v) for k, v in numbers.items()}
    )


def test_steps_that_add_up_are_a_warning_and_hide_no_fault(tmp_path):
    result = irbridge.convert(amplifier(), tmp_path / "m.tosa", verify=True).verification
    assert result.ok and "the steps add up" in result.warnings[0]
    for faulty in (amplifier(scale=1.2), amplifier(last=1.5)):
        irbridge.convert(faulty, tmp_path / "m.tosa")
        assert not irbridge.verify(amplifier(), tmp_path / "m.tosa")


def detector(last="Identity"):
    body = f"s = MatMul(x, w)\nv, i = TopK<axis=0>(s, k)\nj = Squeeze(i, one)\nb = Gather(boxes, j)\ny = {last}(b)"
    return onnx_model("float[3000, 8] x, float[3000, 4] boxes", body, w=normal(8, 1), k=[200], one=[1])


def test_near_ties_are_told_from_faults(tmp_path):
    result = irbridge.convert(detector(), tmp_path / "m.mlpackage", precision="fp16", verify=True).verification
    assert result.ok
    assert "near ties" in result.warnings[0]
    irbridge.convert(detector("Neg"), tmp_path / "m.mlpackage", precision="fp16")
    assert not irbridge.verify(detector(), tmp_path / "m.mlpackage")


def test_rounding_is_seen_to_turn_a_single_tied_pair_wherever_it_lies():
    """As when only an outside runtime orders the pair the other way, so that the evaluator shows no difference."""
    model = irbridge.load(onnx_model("float[64] x", "v, y = TopK(x, k)", k=[64]))

    def is_excused(x):
        return near_ties(model, model, ([x], [x]), Tolerance(), lambda a, b: [np.array_equal(*a, *b)])[0] == [True]

    scores = np.arange(1, 65, dtype=np.float32)
    assert not is_excused(scores)
    assert all(is_excused(np.where(scores == tied, tied - 1, scores)) for tied in scores[1:])


def test_a_fault_that_changes_a_count_is_traced():
    result = irbridge.verify(above(0, gain=2.0), above(0, gain=-2.0))
    assert not result.ok and result.first_divergence.operator == "Mul"


def above(threshold, gain=1.0, scale=1.0):
    body = "s = Mul(x, gain)\nhit = Greater(s, threshold)\nkept = Compress(x, hit)\ny = Mul(kept, scale)"
    return onnx_model("float[40] x", body, **{k: np.float32(v) for k, v in locals().items() if k != "body"})


def test_an_empty_output_is_filled_by_other_inputs():
    assert irbridge.verify(above(6), above(6)).warnings == ()
    assert not irbridge.verify(above(6), above(6, scale=2))


def test_an_output_that_stays_empty_is_no_silent_agreement():
    assert "1 of 1 agree" in irbridge.verify(above(1e9, 2), above(1e9, 2)).warnings[0]
    assert irbridge.verify(above(1e9, 2), above(1e9, 2.2)).first_divergence.node == "s"


def test_every_sample_counts():
    plain, capped = (
        onnx_model("float[4] x", "y = Relu(x)"),
        onnx_model("float[4] x", "y = Clip(x, a, b)", a=np.float32(0), b=np.float32(6)),
    )
    samples = normal(8, 4)
    assert irbridge.verify(plain, capped, {"x": samples}).samples == 8
    samples[5, 2] = 7
    result = irbridge.verify(plain, capped, {"x": samples})
    assert not result
    assert "sample 5" in str(result)


def test_both_ends_of_a_range_are_tried():
    whole = onnx_model("float[n] x", "y = ReduceSum(x)")
    first = onnx_model("float[n] x", "s = Slice(x, a, b)\ny = ReduceSum(s)", a=[0], b=[50])
    assert irbridge.verify(whole, first, dims={"n": (1, 50)})
    assert "n=64" in str(irbridge.verify(whole, first, dims={"n": (1, 64)}))


def test_data_outside_a_declared_range(tmp_path):
    model, data = onnx_model("float[n, 2] x", "y = Relu(x)"), {"x": normal(9, 2)}
    irbridge.convert(model, tmp_path / "m.mlpackage", dims={"n": (1, 4)})
    with pytest.raises(irbridge.UsageError, match=r"'n' 9, outside its range 1\.\.4"):
        irbridge.verify(model, tmp_path / "m.mlpackage", data)
    with pytest.warns(UserWarning, match="outside its range"):
        assert irbridge.run(tmp_path / "m.mlpackage", data)["y"].shape == (9, 2)


def test_data_that_a_narrowed_port_cannot_hold(tmp_path):
    model = onnx_model("int64[2] x", "y = Neg(x)")
    irbridge.convert(model, tmp_path / "m.mlpackage")
    result = irbridge.verify(model, tmp_path / "m.mlpackage", {"x": np.array([1, 2**40])})
    assert not result
    assert all(
        f"{side} of m.mlpackage is int32 in place of int64" in str(result) for side in ("input 'x'", "output 'y'")
    )


def test_ports_are_paired_as_the_map_says():
    first, second = (
        onnx_model("float[3] a, float[3] b", "y = Sub(a, b)"),
        onnx_model("float[3] q, float[3] p", "y = Sub(p, q)"),
    )
    assert not irbridge.verify(first, second)
    assert irbridge.verify(first, second, port_map={"a": "p"})
    with pytest.raises(irbridge.UsageError, match="no two inputs"):
        irbridge.verify(first, second, port_map={"a": "y"})


def running_total(image=None):
    b = Builder()
    x, old = (b.input(TensorType(dtypes.FLOAT16, (1, 3, 2, 2)), name) for name in ("x", "total"))
    new = b.add(old, x)
    return Model(b.finish([b.neg(new), new]), [Port("x", image=image)], [Port("y")], [State("total")])


def test_a_stateful_model_reaches_onnx_runtime(tmp_path):
    result = irbridge.save(running_total(), tmp_path / "m.onnx", verify=True).verification
    assert (result.ok, result.runtimes[1]) == (True, "ONNX Runtime")
    assert onnx.load(tmp_path / "m.onnx").graph.initializer


class Device:
    """Stands in for Core ML: it computes `running_total` on a picture."""

    def __init__(self, specification):
        self.get_spec = lambda: specification

    def make_state(self):
        held = {"total": np.zeros((1, 3, 2, 2), np.float16)}
        return types.SimpleNamespace(held=held, read_state=held.get)

    def predict(self, feeds, state):
        state.held["total"] = state.held["total"] + np.moveaxis(np.asarray(feeds["x"].convert("RGB")), -1, 0)[::-1]
        return {"y": -state.held["total"]}


def test_core_ml_gets_pictures_state_and_the_chosen_units(tmp_path, monkeypatch):
    import coremltools

    irbridge.save(running_total("BGR"), tmp_path / "m.mlpackage")
    specification, chosen = coremltools.utils.load_spec(str(tmp_path / "m.mlpackage")), []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(
        coremltools.models, "MLModel", lambda path, compute_units: chosen.append(compute_units) or Device(specification)
    )
    result = irbridge.verify(running_total("BGR"), tmp_path / "m.mlpackage", compute_units="cpu-ne")
    assert (result.ok, result.runtimes[1], chosen) == (True, "Core ML", [coremltools.ComputeUnit.CPU_AND_NE])


@pytest.mark.parametrize(("right", "wrong"), [("y = Less(x, k)", "y = Less(x, j)"), ("y = Round(x)", "y = Floor(x)")])
def test_a_close_call_at_a_threshold_is_no_fault(tmp_path, right, wrong):
    model, other = (onnx_model("float[6] x", body, k=np.float32(0.3001), j=np.float32(0.4)) for body in (right, wrong))
    data = {"x": np.float32([0.30005, 0.50001, 0.35, -2, 1.7, 3])}
    irbridge.convert(model, tmp_path / "m.mlpackage", precision="fp16", verify=True, data=data)
    assert not irbridge.verify(other, tmp_path / "m.mlpackage", data)
