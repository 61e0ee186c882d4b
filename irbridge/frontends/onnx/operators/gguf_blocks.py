"""Reads DequantizePacked, which decodes the block formats of GGUF files.

Each format is decoded into integers, their scales and, for some, an offset. Of a constant payload those become
constants, so the weight stays compressed. Bytes are decoded by looking them up in tables of 256 rows, since not every
target has operators on bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.onnx.registry import Ints, element_type, reads
from irbridge.frontends.onnx.schemas import reference_implementation
from irbridge.frontends.rules import choice
from irbridge.ir import DType, Value, dims
from irbridge.ir.dtypes import FLOAT32, INT2, INT4, INT8, INT32, UINT2, UINT4, UINT8
from irbridge.ir.tensors import DeferredTensor
from irbridge.ir.types import dims_fit, require

_BYTES = np.arange(256)
_NONLINEAR_LEVELS = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
_DOUBLED_FLOAT4 = [sign * level for sign in (1, -1) for level in (0, 1, 2, 3, 4, 6, 8, 12)]


class _Blocks:
    """Reads fields from a matrix of bytes that has a row for each block. Every result has a row for each block too."""

    def __init__(self, b: Builder, data: Value) -> None:
        self.b, self._data = b, data

    def bytes(self, start: int, count: int = 1) -> Value:
        return self.b.cast(self.b.slice(self._data, 1, start, count), INT32)

    def look_up(self, table: Any, indices: Value, dtype: DType = INT32) -> Value:
        return self.b.gather(self.b.constant(table, dtype), indices, 0)

    def planes(self, table: Any, start: int, count: int, run: int) -> Value:
        """Expands bytes by the table's columns. A run of bytes gives all its first fields, then all its second ones."""
        b, rows = self.b, self._data.shape[0]
        fields = self.look_up(table, b.reshape(self.bytes(start, count), (rows, count // run, run)))
        return b.flatten(b.move_axis(fields, 3, 2), 1)

    def fields(self, bits: int, start: int, count: int, run: int) -> Value:
        """Splits bytes into unsigned fields of this width, lowest first, in the order that `planes` describes."""
        return self.planes(_BYTES[:, None] >> np.arange(0, 8, bits) & (1 << bits) - 1, start, count, run)

    def signed(self, start: int, count: int) -> Value:
        return self.look_up(_BYTES.astype(np.int8), self.bytes(start, count))

    def joined(self, low: Value, high: Value, weight: int, minus: int = 0) -> Value:
        return self.b.add(self.b.add(low, self.b.mul(high, weight)), -minus)

    def half(self, start: int) -> Value:
        """Reads a float16, which is its high byte's value plus one unit in the last place for each step of the low."""
        base, following = ((_BYTES * 256 + low).astype(np.uint16).view(np.float16).astype(np.float32) for low in (0, 1))
        with np.errstate(invalid="ignore"):
            unit = np.nan_to_num(following - base)
        high = self.bytes(start + 1)
        steps = self.times(self.look_up(unit, high, FLOAT32), self.bytes(start))
        return self.b.add(self.look_up(base, high, FLOAT32), steps)

    def single(self, start: int) -> Value:
        """Reads a float32 from its 23 bits of fraction, and from a table by its sign and exponent."""
        b, heads, third = self.b, np.arange(512), self.bytes(start + 2)
        head = self.joined(b.floordiv(third, 128), self.bytes(start + 3), 2)
        fraction = self.joined(self.joined(self.bytes(start), self.bytes(start + 1), 256), b.mod(third, 128), 65536)
        unit = np.where(heads < 256, 1, -1) * 2.0 ** (np.maximum(heads % 256, 1) - 150)
        significand = b.add(fraction, self.look_up((heads % 256 > 0) << 23, head))
        return self.times(self.look_up(unit, head, FLOAT32), significand)

    def times(self, scale: Value, integers: Value) -> Value:
        return self.b.mul(scale, self.b.cast(integers, FLOAT32))

    def centred(self, bits: int, start: int, count: int, run: int, middle: int) -> Value:
        return self.b.sub(self.fields(bits, start, count, run), middle)


class _Decoded(NamedTuple):
    """The elements are `scales * integers + offsets`. Each scale and offset serves an equal run of a block."""

    integers: Value
    scales: Value
    offsets: Value | None = None


def _five_bits(x: _Blocks, start: int, minus: int = 0) -> Value:
    return x.joined(x.fields(4, start + 4, 16, 16), x.fields(1, start, 4, 1), 16, minus)


def _q2_k(x: _Blocks) -> _Decoded:
    scales, minima = x.b.split(x.fields(4, 0, 16, 16), 1, 2)
    return _Decoded(x.fields(2, 16, 64, 32), x.times(x.half(80), scales), x.b.neg(x.times(x.half(82), minima)))


def _q3_k(x: _Blocks) -> _Decoded:
    scales = x.joined(x.fields(4, 96, 8, 8), x.fields(2, 104, 4, 4), 16, minus=32)
    return _Decoded(x.joined(x.fields(2, 32, 64, 32), x.fields(1, 0, 32, 32), 4, minus=4), x.times(x.half(108), scales))


def _with_six_bit_scales(x: _Blocks, integers: Value) -> _Decoded:
    """Q4_K and Q5_K keep 8 scales and 8 minima in 12 bytes. The last four of each borrow the top bits of the first."""

    def eight(start: int, nibbles: Value) -> Value:
        first = x.bytes(start, 4)
        return x.b.concat([x.look_up(_BYTES & 63, first), x.joined(nibbles, x.look_up(_BYTES >> 6, first), 16)], 1)

    scales, minima = map(eight, (4, 8), x.b.split(x.fields(4, 12, 4, 4), 1, 2))
    return _Decoded(integers, x.times(x.half(0), scales), x.b.neg(x.times(x.half(2), minima)))


def _q6_k(x: _Blocks) -> _Decoded:
    integers = x.joined(x.fields(4, 0, 128, 64), x.fields(2, 128, 64, 32), 16, minus=32)
    return _Decoded(integers, x.times(x.half(208), x.signed(192, 16)))


def _iq4_xs(x: _Blocks) -> _Decoded:
    scales = x.joined(x.fields(4, 4, 4, 1), x.fields(2, 2, 2, 1), 16, minus=32)
    return _Decoded(x.look_up(_NONLINEAR_LEVELS, x.fields(4, 8, 128, 16)), x.times(x.half(0), scales))


def _tq1_0(x: _Blocks) -> _Decoded:
    """A byte is a fraction of 256, whose first five digits in base 3 are the values."""
    digits = (_BYTES[:, None] * 3 ** np.arange(5) % 256 * 3 >> 8) - 1
    parts = [x.planes(digits, 0, 32, 32), x.planes(digits, 32, 16, 16), x.planes(digits[:, :4], 48, 4, 4)]
    return _Decoded(x.b.concat(parts, 1), x.half(52))


def _mxfp4(x: _Blocks) -> _Decoded:
    scales = x.look_up(2.0 ** (_BYTES - 128), x.bytes(0), FLOAT32)
    return _Decoded(x.look_up(_DOUBLED_FLOAT4, x.fields(4, 1, 16, 16)), scales)


def _nvfp4(x: _Blocks) -> _Decoded:
    """A scale is an unsigned float with 4 bits of exponent and 3 of fraction, whose NaN counts as 0."""
    exponent, fraction = _BYTES >> 3 & 15, _BYTES & 7
    halved = (fraction + 8 * (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - 11) * (_BYTES != 127)
    return _Decoded(x.look_up(_DOUBLED_FLOAT4, x.fields(4, 4, 32, 8)), x.look_up(halved, x.bytes(0, 4), FLOAT32))


class _Format(NamedTuple):
    elements: int
    block_bytes: int
    storage: DType = INT8
    """This is the narrowest common type that holds the integers."""
    decode: Callable[[_Blocks], _Decoded] | None = None
    """This is None for the formats that look vectors up in GGML's codebooks."""


_FORMATS = {
    "gguf:q1_0": _Format(128, 18, INT2, lambda x: _Decoded(x.look_up([-1, 1], x.fields(1, 2, 16, 1)), x.half(0))),
    "gguf:q2_0": _Format(64, 18, INT4, lambda x: _Decoded(x.centred(2, 2, 16, 1, 1), x.half(0))),
    "gguf:q4_0": _Format(32, 18, INT4, lambda x: _Decoded(x.centred(4, 2, 16, 16, 8), x.half(0))),
    "gguf:q4_1": _Format(32, 20, UINT4, lambda x: _Decoded(x.fields(4, 4, 16, 16), x.half(0), x.half(2))),
    "gguf:q5_0": _Format(32, 22, INT8, lambda x: _Decoded(_five_bits(x, 2, minus=16), x.half(0))),
    "gguf:q5_1": _Format(32, 24, INT8, lambda x: _Decoded(_five_bits(x, 4), x.half(0), x.half(2))),
    "gguf:q8_0": _Format(32, 34, INT8, lambda x: _Decoded(x.signed(2, 32), x.half(0))),
    "gguf:q8_1": _Format(32, 36, INT8, lambda x: _Decoded(x.signed(4, 32), x.half(0))),
    "gguf:q2_k": _Format(256, 84, UINT2, _q2_k),
    "gguf:q3_k": _Format(256, 110, INT4, _q3_k),
    "gguf:q4_k": _Format(256, 144, UINT4, lambda x: _with_six_bit_scales(x, x.fields(4, 16, 128, 32))),
    "gguf:q5_k": _Format(
        256,
        176,
        INT8,
        lambda x: _with_six_bit_scales(x, x.joined(x.fields(4, 48, 128, 32), x.fields(1, 16, 32, 32), 16)),
    ),
    "gguf:q6_k": _Format(256, 210, INT8, _q6_k),
    "gguf:q8_k": _Format(256, 292, INT8, lambda x: _Decoded(x.signed(4, 256), x.single(0))),
    "gguf:iq4_nl": _Format(
        32, 18, INT8, lambda x: _Decoded(x.look_up(_NONLINEAR_LEVELS, x.fields(4, 2, 16, 16)), x.half(0))
    ),
    "gguf:iq4_xs": _Format(256, 136, INT8, _iq4_xs),
    "gguf:tq1_0": _Format(256, 54, INT2, _tq1_0),
    "gguf:tq2_0": _Format(256, 66, INT4, lambda x: _Decoded(x.centred(2, 0, 64, 32, 1), x.half(64))),
    "gguf:mxfp4": _Format(32, 17, INT8, _mxfp4),
    "gguf:nvfp4": _Format(64, 36, INT8, _nvfp4),
    "gguf:iq1_s": _Format(256, 50),
    "gguf:iq1_m": _Format(256, 56),
    "gguf:iq2_xxs": _Format(256, 66),
    "gguf:iq2_xs": _Format(256, 74),
    "gguf:iq2_s": _Format(256, 82),
    "gguf:iq3_xxs": _Format(256, 98),
    "gguf:iq3_s": _Format(256, 110),
}


@reads("DequantizePacked", since=29)
def dequantize_packed(b: Builder, x: Value, *, format: str, shape: Ints, output_dtype: int = 1) -> Value:
    layout, dtype = choice("format", format, _FORMATS), element_type(output_dtype)
    require(dtype.is_float and x.dtype is UINT8 and x.rank == 1, "it decodes a vector of uint8 into floats")
    require(shape and min(shape) >= 0 and shape[-1] % layout.elements == 0, "the shape does not hold whole blocks")
    count = math.prod(shape) // layout.elements
    require(dims_fit(x.shape[0], count * layout.block_bytes), "the number of bytes does not suit the shape")
    if not count:
        return b.full(shape, 0, dtype)
    if layout.decode is None:
        return b.cast(_decoded_by_onnx(b, x, format, shape), dtype)
    integers, scales, offsets = layout.decode(_Blocks(b, b.reshape(x, (count, layout.block_bytes))))
    run = layout.elements // dims.fixed(scales.shape[1])
    runs = (*shape[:-1], shape[-1] // run)

    def stored(part: Value, sizes: Ints) -> Value:
        shaped = b.reshape(part, sizes)
        return b.dense(shaped) or shaped

    integers = stored(b.cast(integers, layout.storage if x.const else INT8), shape)
    y = b.apply(ops.Dequantize((*[1] * len(shape[:-1]), run)), integers, stored(scales, runs))
    if offsets:
        y = b.reshape(b.add(b.reshape(y, (*runs, run)), stored(offsets, (*runs, 1))), shape)
    return b.cast(y, dtype)


def _decoded_by_onnx(b: Builder, x: Value, format: str, shape: Ints) -> Value:
    """The codebooks are part of the onnx package, whose reference implementation expands such a weight to floats."""
    if x.const is None:
        raise x.not_constant(f"a payload in the format {format}")
    if (decode := reference_implementation("DequantizePacked", 29, format=format, shape=shape)) is None:
        raise UnsupportedError(f"the format {format} needs the codebooks of onnx 1.24 or newer; upgrade onnx")
    return b.constant(DeferredTensor(FLOAT32, shape, decode, x.const), name=x.name)
