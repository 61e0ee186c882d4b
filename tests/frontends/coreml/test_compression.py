"""Compressed weights decode as in coremltools, and stay compressed in the IR."""

import numpy as np
import pytest
from coremltools.converters.mil.mil import types

import irbridge
from tests.frontends.coreml.programs import assert_close, floats, inferred, make_model, mb

SHAPE = (6, 8)
ZEROS = np.zeros((1, 1), np.float32)


def packed(name, *shape):
    dtype = types.string_to_builtin(name)
    low, high = types.type_mapping.builtin_to_range(dtype)
    return np.random.default_rng(shape).integers(low, high + 1, shape).astype(types.nptype_from_builtin(dtype))


MASK = packed("uint1", *SHAPE)
SET = int(MASK.sum())


def sparse(mask_and_values):
    return mb.constexpr_sparse_to_dense(mask=mask_and_values[0], nonzero_data=mask_and_values[1])


def sparse_palette(lut, **options):
    indices = packed("uint2", SET)
    return mb.constexpr_lut_to_sparse(indices_mask=MASK, indices_nonzero_data=indices, lut=lut, **options)


def sparse_scaled(scale, offset=None):
    data = packed("int4", SET)
    return sparse(
        mb.constexpr_sparse_blockwise_shift_scale(data_mask=MASK, nonzero_data=data, scale=scale, offset=offset)
    )


def blockwise(name, offset=None):
    return mb.constexpr_blockwise_shift_scale(data=packed(name, *SHAPE), scale=floats(3, 2), offset=offset)


def palette(bits):
    return mb.constexpr_lut_to_dense(indices=packed(f"uint{bits}", *SHAPE), lut=floats(2, 1, 1 << bits, 1))


def old_palette(bits):
    stream = packed("uint8", 6 * bits)
    return mb.constexpr_lut_to_dense(indices=stream, lut=floats(1 << bits), shape=np.uint32(SHAPE))


CASES = {
    "int4 blocks": (18, lambda: blockwise("int4"), "Dequantize"),
    "uint4 blocks with offsets": (18, lambda: blockwise("uint4", packed("uint4", 3, 2)), "Dequantize"),
    "float offsets": (18, lambda: blockwise("int8", floats(3, 2, seed=1)), "Dequantize"),
    "affine": (
        16,
        lambda: mb.constexpr_affine_dequantize(
            quantized_data=packed("uint8", *SHAPE), zero_point=np.uint8(3), scale=floats(8), axis=-1
        ),
        "Dequantize",
    ),
    "cast": (16, lambda: mb.constexpr_cast(source_val=floats(*SHAPE, dtype="f2"), output_dtype="fp32"), "Cast"),
    **{f"{bits}-bit palette": (18, lambda bits=bits: palette(bits), "Palette") for bits in (1, 2, 3, 4, 6, 8)},
    **{f"old {bits}-bit palette": (16, lambda bits=bits: old_palette(bits), "Palette") for bits in (1, 6)},
    "vector palette": (
        18,
        lambda: mb.constexpr_lut_to_dense(indices=packed("uint3", 3, 8), lut=floats(1, 2, 8, 2), vector_axis=-2),
        "Palette",
    ),
    "quantised table": (
        18,
        lambda: mb.constexpr_lut_to_dense(
            indices=packed("uint2", *SHAPE),
            lut=mb.constexpr_blockwise_shift_scale(data=packed("int8", 1, 1, 4, 1), scale=floats(1, 1, 1, 1)),
        ),
        "Dequantize Palette",
    ),
    "old sparse": (
        16,
        lambda: mb.constexpr_sparse_to_dense(
            nonzero_data=floats(SET), mask=np.packbits(MASK.ravel(), bitorder="little"), shape=np.uint32(SHAPE)
        ),
        "Densify",
    ),
    "sparse palette": (18, lambda: sparse(sparse_palette(floats(1, 1, 4, 1))), "Palette Densify"),
    "sparse grouped vectors": (18, lambda: sparse(sparse_palette(floats(2, 1, 4, 2), vector_axis=1)), "Densify"),
    "sparse with one scale": (18, lambda: sparse_scaled(floats(1, 1), packed("int4", 1, 1)), "Dequantize Densify"),
    "sparse blocks": (18, lambda: sparse_scaled(floats(6, 2)), "Densify Dequantize"),
    "sparse blocks with offsets": (18, lambda: sparse_scaled(floats(6, 2), packed("int4", 6, 2)), "Dequantize"),
    "sparse blocks with float offsets": (18, lambda: sparse_scaled(floats(6, 2), floats(6, 2, seed=1)), "Densify"),
}


def decompressed(build, ios):
    """coremltools decodes one operation at a time, so a table that is itself compressed is decoded first."""

    def with_plain_table():
        op = build().op
        if op.op_type != "constexpr_lut_to_dense" or op.lut.val is not None:
            return op.outputs[0]
        return mb.constexpr_lut_to_dense(indices=op.indices, lut=op.lut.op.materialized_val_inference())

    return inferred(with_plain_table, [], ios)


@pytest.mark.parametrize("name", CASES)
def test_weights(name):
    ios, build, kept = CASES[name]
    source = make_model(lambda x: mb.add(x=x, y=build()), [ZEROS], ios)
    model = irbridge.load(source)
    assert_close(irbridge.run(model, {"x0": ZEROS}), decompressed(build, ios), 1e-6)
    assert [node.op.name for node in model.graph.nodes] == [*kept.split(), "Add"]
    assert any(note.kind == "dequantized" for note in model.notes) == (
        "grouped" in name or "blocks with float" in name or name == "sparse blocks with offsets"
    )
