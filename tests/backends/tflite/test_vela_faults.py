"""The smallest graph for each fault of Vela 5.2 with TFLite. It goes wrong without the workaround, and right with it.

If a later Vela mends a fault, its test fails, and the workaround can go.
"""

import numpy as np
import pytest

import irbridge
from irbridge import ops
from irbridge.backends.tflite.npu import preparation
from irbridge.build.builder import Builder
from irbridge.ir import Origin
from irbridge.ir.dtypes import INT8, INT16, INT32, UINT8
from irbridge.passes.quantization.core.parameters import QuantParams
from tests.support.graphs import as_model, build
from tests.support.litert import on_litert, on_npu, operators_in
from tests.support.networks import normal
from tests.support.vela import compiled

U55, U85 = "ethos-u55-128", "ethos-u85-256"
CODES, COARSE, CENTRED = QuantParams(INT8, 0.03, 7), QuantParams(INT8, 0.2, -3), QuantParams(INT8, 0.03, 0)
WIDE = QuantParams(INT16, 0.001, 0)
LAST = ops.Layout.CHANNELS_LAST


def codes(*shape, seed=0):
    return CODES.quantized(normal(*shape, seed=seed))


def weight(b, *shape):
    return CENTRED.dequantize(b, b.constant(CENTRED.quantized(normal(*shape))))


def rounded(function, result=COARSE, given=CODES):
    return lambda b, *operands: result.quantize(b, function(b, *(given.dequantize(b, x) for x in operands)))


def sliced_and_padded(b, x):
    return b.apply(ops.Conv((1, 1), (1, 1), ((2, 1), (2, 2)), LAST), b.slice(x, 2, 0, 6), weight(b, 1, 3, 3, 4))


def pooled(b, x):
    return b.apply(ops.MaxPool((1, 1), (1, 1), ((0, 0), (0, 0)), LAST, (2, 2)), x)


def transposed_output(b, x):
    y = COARSE.quantize(b, b.add(CODES.dequantize(b, x), 1))
    rows = b.transpose(COARSE.dequantize(b, y), (0, 2, 1))
    return [y, COARSE.quantize(b, b.matmul(weight(b, 1, 2, 3), rows))]


def reshaped_twice(b, x):
    y = COARSE.quantize(b, b.tanh(CODES.dequantize(b, x)))
    return [b.reshape(y, (1, 1, 16, 2)), b.gather(b.reshape(y, (32,)), [30, 16, 5], 0)]


def mean_of_sums(b, x):
    sums = WIDE.quantize(b, b.sum(WIDE.dequantize(b, x), [1], keep=False))
    return WIDE.quantize(b, b.mean(WIDE.dequantize(b, sums), [1]))


def maximum_of_a_slice(b, x):
    return b.reduce(ops.ReduceMax, b.slice(x, 2, 3, 1), [0, 2, 3])


def reshaped_minimum(b, x):
    return b.reshape(b.reduce(ops.ReduceMin, x, [0, 2]), (15,))


def unsigned_result(b, x):
    return QuantParams(UINT8, 0.03, 128).quantize(b, b.abs(CENTRED.dequantize(b, x)))


def chosen_by_floats(b, real, x, y):
    return CODES.quantize(b, b.select(b.greater(real, 0), CODES.dequantize(b, x), CODES.dequantize(b, y)))


def searched_batch(b, x):
    return b.apply(ops.ArgMax(3, INT32), COARSE.quantize(b, CODES.dequantize(b, x)))


def reshaped_mirror(b, x):
    return b.reshape(b.apply(ops.Pad(((0, 0), (0, 0), (1, 1), (0, 0)), "reflect"), x), (1, 5, 6, 6))


def maximum_of_reversed(b, x):
    return b.reduce(ops.ReduceMax, b.apply(ops.Reverse(3), x), [3])


def mean_of_column(b, x):
    return b.mean(CODES.dequantize(b, CODES.quantize(b, b.sum(x, [1]))), [3])


def joined_magnitude(b, x, y):
    total = COARSE.dequantize(b, COARSE.quantize(b, b.add(x, 0.5)))
    return b.concat([y, CODES.dequantize(b, CODES.quantize(b, b.abs(total)))], 3)


def transposed_activation(b, x):
    leaky = CODES.quantize(b, b.apply(ops.LeakyRelu(0.2), x))
    return b.apply(ops.HardSwish(), CODES.dequantize(b, b.transpose(leaky, (0, 2, 1, 3))))


def padded_transpose(b, x):
    turned = CODES.quantize(b, b.apply(ops.HardSwish(), b.transpose(x, (0, 2, 1, 3))))
    return pooled(b, b.pad(CODES.dequantize(b, turned), {2: (1, 1)}))


def nearest(width, coordinates):
    resize = ops.Resize((1, 2, width, 2), "nearest", coordinates, "floor" if coordinates == "asymmetric" else "half_up")
    return rounded(lambda b, x: b.tanh(b.apply(resize, x)), CODES)


NEIGHBOURS = {
    "a maximum of a slice": (rounded(maximum_of_a_slice, CODES), [codes(2, 11, 12, 4)], (U55, U85)),
    "a padded slice of a batch": (rounded(sliced_and_padded), [codes(3, 3, 7, 4)], (U55, U85)),
    "a tensor that is reshaped twice": (reshaped_twice, [codes(1, 8, 4)], (U55,)),
    "an output that is transposed": (transposed_output, [codes(1, 8, 3)], (U55, U85)),
    "a minimum that is reshaped": (rounded(reshaped_minimum, CODES), [codes(2, 3, 9, 5)], (U55,)),
    "a sum that is reshaped": (mean_of_sums, [WIDE.quantized(normal(2, 4, 9))], (U85,)),
    "a mirror pad that is reshaped": (rounded(reshaped_mirror), [codes(1, 6, 4, 5)], (U55, U85)),
    "a maximum of reversed channels": (rounded(maximum_of_reversed), [codes(2, 3, 4, 4)], (U85,)),
    "a mean of a column": (rounded(mean_of_column, CODES), [codes(1, 7, 1, 5)], (U85,)),
    "a magnitude that is joined": (rounded(joined_magnitude, CODES), [codes(1, 4, 5, 20), codes(1, 4, 5, 3)], (U85,)),
    "activations around a transpose": (rounded(transposed_activation, CODES), [codes(1, 9, 9, 17)], (U85,)),
    "a transpose that is padded": (rounded(padded_transpose, CODES), [codes(1, 17, 18, 24)], (U55,)),
    "a pool that becomes 16 bits": (rounded(pooled, WIDE, CENTRED), [codes(1, 4, 4, 2)], (U85,)),
    "a result that becomes unsigned": (unsigned_result, [codes(1, 4, 4, 2)], (U55, U85)),
    "a boolean from the CPU": (chosen_by_floats, [normal(4, 6), codes(4, 6), codes(4, 6, seed=1)], (U85,)),
}
FORMS = {
    "a sum along two axes": (rounded(lambda b, x: b.sum(x, [0, 2])), [codes(2, 3, 7, 8)], (U55, U85)),
    "a product of rank 5": (rounded(Builder.matmul), [codes(2, 2, 2, 4, 6), codes(2, 2, 2, 6, 3)], (U55, U85)),
    "a number times rank 5": (rounded(Builder.mul), [codes(1, 1, 1, 1, 1), codes(3, 8, 2, 2, 5)], (U55,)),
    "an argmax of a batch": (searched_batch, [codes(2, 4, 6, 8)], (U55,)),
    "an asymmetric resize": (nearest(20, "asymmetric"), [codes(1, 2, 9, 2)], (U85,)),
    "a resize to a sixteenth": (nearest(4, "half_pixel"), [codes(1, 2, 64, 2)], (U85,)),
    "a resize by a fine ratio": (nearest(1499, "half_pixel"), [codes(1, 2, 1500, 2)], (U85,)),
    "a scalar": (rounded(lambda b, x: b.sum(x, [0], keep=False)), [codes(6)], (U55, U85)),
}


def on_each_unit(faults):
    rows = [pytest.param(*row[:2], unit, id=f"{name}, {unit}") for name, row in faults.items() for unit in row[2]]
    return pytest.mark.parametrize(("function", "arrays", "configuration"), rows)


def largest_difference(path, configuration, arrays):
    """Compares the compiled file with the file itself on LiteRT. A failure to compile or to run counts as huge."""
    wanted = on_litert(path.read_bytes(), arrays, "BUILTIN_REF")
    try:
        results = on_npu(compiled(path, configuration).read_bytes(), arrays)
    except (RuntimeError, irbridge.IRBridgeError):
        return np.inf
    return max(np.abs(x.ravel().astype(float) - y.ravel()).max() for x, y in zip(results, wanted, strict=True))


def assert_compiles_rightly(model, arrays, configuration, path):
    report = irbridge.convert(model, path, npu=configuration)
    assert irbridge.verify(model, path)
    assert largest_difference(path, configuration, arrays) <= 2
    assert set(operators_in(path.with_name("m_vela.tflite").read_bytes())) == set(report.requirements["register"])


@on_each_unit(NEIGHBOURS)
def test_neighbours_are_kept_apart(function, arrays, configuration, tmp_path, monkeypatch):
    model, path = as_model(build(function, *arrays)), tmp_path / "m.tflite"
    assert_compiles_rightly(model, arrays, configuration, path)
    for workaround in ("insert_barriers", "convert_crossing_booleans"):
        monkeypatch.setattr(preparation, workaround, lambda graph, unit: None)
    irbridge.convert(model, path, npu=configuration)
    assert largest_difference(path, configuration, arrays) > 2


@on_each_unit(FORMS)
def test_an_operator_takes_another_form(function, arrays, configuration, tmp_path):
    model, path = as_model(build(function, *arrays)), tmp_path / "m.tflite"
    assert_compiles_rightly(model, arrays, configuration, path)
    irbridge.convert(model, path)
    assert largest_difference(path, configuration, arrays) > 2


@pytest.mark.parametrize("configuration", [U55, U85])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_resize_with_aligned_corners_may_end_in_one_element(mode, configuration, tmp_path):
    """Vela's own process would not survive the plain operator."""
    resize, arrays = ops.Resize((1, 5, 1, 3), mode, "align_corners", "half_up"), [codes(1, 2, 9, 3)]
    model = as_model(build(rounded(lambda b, x: b.apply(resize, x), CODES), *arrays))
    report = irbridge.convert(model, tmp_path / "m.tflite", npu=configuration, verify=True)
    assert report.npu_verification.ok and not any(name.startswith("RESIZE") for name in report.result.operators)


def halved_until_small(b, x):
    return b.loop([x], lambda b, y: b.greater(b.reduce(ops.ReduceMax, y, [0]), 9), lambda b, y: [b.floordiv(y, 2)])


def test_an_open_loop_is_refused_for_a_unit_that_vela_compiles_none_for(tmp_path):
    model, path = as_model(build(halved_until_small, counts := np.int32([70, 5]))), tmp_path / "m.tflite"
    with pytest.raises(irbridge.UnsupportedError, match="Vela compiles no loop for an Ethos-U55 or U65"):
        irbridge.convert(model, path, npu=U55)
    irbridge.convert(model, path)
    assert largest_difference(path, U55, [counts]) == np.inf
    assert_compiles_rightly(model, [counts], U85, path)


def test_sizes_must_be_fixed():
    flexible = as_model(build(rounded(Builder.tanh), codes(5, 8), named={5: "batch"}))
    with pytest.raises(irbridge.UnsupportedError, match="dimension 'batch' has no fixed size"):
        irbridge.export(flexible, "tflite", npu=U85)
    found = as_model(build(lambda b, x: b.emit(ops.NonZero(b.new_symbol()), b.greater(x, 0)), np.int32([1, 0])))
    with pytest.raises(irbridge.UnsupportedError, match="pass fixed_size=True"):
        irbridge.export(found, "tflite", npu=U85)


def test_cycles_go_to_source_nodes_whose_names_start_with_a_slash(tmp_path):
    def two_layers(b, x):
        for name in ("/first/Conv", "/second/Conv"):
            b.origin = Origin(name, "Conv")
            x = CODES.quantize(b, sliced_and_padded(b, b.concat([CODES.dequantize(b, x)] * (4 // x.shape[3]), 3)))
        return x

    model = as_model(build(two_layers, codes(1, 8, 8, 4)))
    report = irbridge.convert(model, tmp_path / "m.tflite", npu=U55, verify=True)
    assert set(report.npu_estimate.layer_cycles) == {"/first/Conv", "/second/Conv"}
