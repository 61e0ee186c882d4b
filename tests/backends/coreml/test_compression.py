"""Compressed weights stay compressed, with the values that their formulas give."""

import numpy as np
import pytest

import irbridge
from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import TensorType, dtypes
from tests.support import coreml_runtime
from tests.support.coreml_cases import assert_same, convert_and_compare, noise, onnx_model, save_graph

SHAPE = 32, 64
X = noise(2, 64)
MASK = noise(*SHAPE) > 0
COUNT = int(MASK.sum())


def integers(dtype, *shape):
    return noise(*shape, dtype=dtype.numpy, low=dtype.range[0], high=dtype.range[1] + 1)


def scaled(b, dtype, blocks, shape=SHAPE):
    counts = [-(-size // block) if block else 1 for size, block in zip(shape, blocks)]
    data, scale, offset = integers(dtype, *shape), noise(*counts) / 64, integers(dtype, *counts)
    value = b.apply(ops.Dequantize(blocks), b.constant(data, dtype), b.constant(scale), b.constant(offset, dtype))
    owners = np.ix_(*(np.arange(size) // (block or size) for size, block in zip(shape, blocks)))
    return value, (data.astype("f") - offset[owners]) * scale[owners]


def palettised(b, dtype, shape=SHAPE):
    indices, table = integers(dtype, *shape), noise(1 << dtype.bits)
    shaped = b.constant(table.reshape(*[1] * len(shape), -1, 1))
    return b.apply(ops.Palette(), b.constant(indices, dtype), shaped), table[indices]


def palette_of_scaled_vectors(b):
    indices, (table, entries) = integers(dtypes.UINT3, 16, 64), scaled(b, dtypes.INT8, (1, 0, 0, 0), (2, 1, 8, 2))
    vectors = entries[np.arange(16)[:, None] // 8, 0, indices]
    return b.apply(ops.Palette(0), b.constant(indices, dtypes.UINT3), table), vectors.swapaxes(1, 2).reshape(SHAPE)


def scaled_palette(b):
    (weight, dense), scale = palettised(b, dtypes.UINT4), noise(4, 1).repeat(8, 0)
    return b.apply(ops.Dequantize((1, 0)), weight, b.constant(scale)), dense * scale


def shifted_palette_of_vectors(b):
    indices, table, scale = integers(dtypes.UINT2, 16, 64), integers(dtypes.INT8, 2, 1, 4, 2), noise(4, 2) / 64
    packed, offset = (
        b.apply(ops.Palette(0), b.constant(indices, dtypes.UINT2), b.constant(table)),
        integers(dtypes.INT8, 4, 2),
    )
    dense = table[np.arange(16)[:, None] // 8, 0, indices].swapaxes(1, 2).reshape(SHAPE).astype("f")
    weight = b.apply(ops.Dequantize((8, 32)), packed, b.constant(scale), b.constant(offset))
    return weight, (dense - offset.repeat(8, 0).repeat(32, 1)) * scale.repeat(8, 0).repeat(32, 1)


def sparse(b, values, numbers):
    dense = np.zeros(SHAPE, numbers.dtype)
    dense[MASK] = numbers
    return b.apply(ops.Densify(), b.constant(MASK, dtypes.UINT1), values), dense


def scaled_sparse(b):
    data, scale = integers(dtypes.INT4, COUNT), noise(32, 1)
    packed, dense = sparse(b, b.constant(data, dtypes.INT4), data)
    return b.apply(ops.Dequantize((1, 0)), packed, b.constant(scale)), dense * scale


def halves(b):
    data = noise(*SHAPE, dtype="f2")
    return b.cast(b.constant(data), dtypes.FLOAT32, keeps_storage=True), data


# The weight, the specification version that it needs by default, and its operators.
WEIGHTS = {
    "per channel": (lambda b: scaled(b, dtypes.INT8, (1, 0)), 8, "affine_dequantize"),
    "per tensor": (lambda b: scaled(b, dtypes.UINT8, (0, 0)), 8, "affine_dequantize"),
    "int4 blocks": (lambda b: scaled(b, dtypes.INT4, (1, 32)), 9, "blockwise_shift_scale"),
    "short last block": (lambda b: scaled(b, dtypes.UINT4, (1, 24)), 9, "blockwise_shift_scale"),
    "int2": (lambda b: scaled(b, dtypes.INT2, (0, 16)), 9, "blockwise_shift_scale"),
    "palette": (lambda b: palettised(b, dtypes.UINT6), 8, "lut_to_dense"),
    "palette of scaled vectors": (palette_of_scaled_vectors, 9, "lut_to_dense blockwise_shift_scale"),
    "scaled palette": (scaled_palette, 9, "lut_to_dense"),
    "shifted palette of vectors": (shifted_palette_of_vectors, 9, "lut_to_dense"),
    "sparse": (lambda b: sparse(b, b.constant(noise(COUNT)), noise(COUNT)), 8, "sparse_to_dense"),
    "sparse palette": (lambda b: sparse(b, *palettised(b, dtypes.UINT2, (COUNT,))), 9, "lut_to_sparse sparse_to_dense"),
    "sparse with one scale": (
        lambda b: sparse(b, *scaled(b, dtypes.UINT8, (0,), (COUNT,))), 9, "sparse_blockwise_shift_scale sparse_to_dense"
    ),
    "sparse with many scales": (scaled_sparse, 9, "sparse_blockwise_shift_scale sparse_to_dense"),
    "float16": (halves, 8, "cast"),
}  # fmt: skip


def write_layer(name, path, **options):
    b = Builder()
    x, (weight, dense) = b.input(TensorType(dtypes.FLOAT32, X.shape), "x"), WEIGHTS[name][0](b)
    report = save_graph(b, [b.apply(ops.Linear(), x, weight)], path, **options)
    assert_same(coreml_runtime.run(path, {"x": X})["y0"], X @ dense.T)
    return report


def unpacking_operators(path):
    return {name[10:] for name in coreml_runtime.operator_counts(path) if name.startswith("constexpr_")}


def weight_bytes(path):
    return (path / "Data/com.apple.CoreML/weights/weight.bin").read_bytes()


@pytest.mark.parametrize("name", WEIGHTS)
def test_native_forms_survive_a_second_conversion(name, tmp_path):
    first, second, (_, version, operators) = tmp_path / "a.mlpackage", tmp_path / "b.mlpackage", WEIGHTS[name]
    write_layer(name, first)
    assert coreml_runtime.specification(first).specificationVersion == version
    assert unpacking_operators(first) == set(operators.split())
    assert len(weight_bytes(first)) < 0.6 * 4 * np.prod(SHAPE)
    irbridge.convert(first, second)
    assert weight_bytes(second) == weight_bytes(first)


@pytest.mark.parametrize("target", ["ios15", "ios16", "ios18"])
@pytest.mark.parametrize("name", WEIGHTS)
def test_every_deployment_target_gets_the_values(name, target, tmp_path):
    write_layer(name, tmp_path / "m.mlpackage", deployment_target=target)


def test_growth_for_an_old_target_is_reported(tmp_path):
    report = write_layer("int4 blocks", tmp_path / "m.mlpackage", deployment_target="ios17")
    assert [note.kind for note in report.notes] == ["targeted", "dequantized"]


@pytest.mark.parametrize(("target", "count"), [(None, 1), ("ios16", 0)])
def test_quantised_activations(target, count, tmp_path):
    body = "q = QuantizeLinear(x, s, z) t = Transpose<perm=[2,1,0]>(q) y = DequantizeLinear(t, s, z)"
    model = onnx_model("float[2,3,4] x", body, s=np.float32([0.01, 0.02, 0.5]), z=np.uint8([3, 128, 250]))
    counts = coreml_runtime.operator_counts(convert_and_compare(model, tmp_path, deployment_target=target))
    assert counts["quantize"] == counts["dequantize"] == count


def test_a_table_of_bytes_is_gathered_as_bytes(tmp_path):
    body = "rows = Gather(t, i) y = DequantizeLinear(rows, s)"
    model = onnx_model("int64[5] i", body, t=integers(dtypes.UINT8, *SHAPE), s=np.float32(0.1))
    assert len(weight_bytes(convert_and_compare(model, tmp_path))) < 1.1 * np.prod(SHAPE)
