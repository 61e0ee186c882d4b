"""Reads the Fourier transform, and the operators that take its complex results apart."""

from __future__ import annotations

from collections.abc import Sequence

from irbridge.build.builder import Builder
from irbridge.frontends.operands import fixed_integers
from irbridge.frontends.tflite.call import Call, Complex
from irbridge.frontends.tflite.registry import reads
from irbridge.ir import Value, dims
from irbridge.ir.types import require
from irbridge.lowering.decompositions.linear_algebra import fourier


@reads("RFFT2D")
def real_fourier(b: Builder, x: Value, lengths: Value) -> Value:
    """The last two axes are cropped or padded to the lengths. Audio models give the first of them size 1."""
    sizes = fixed_integers(b, lengths, "the lengths")
    require(x.rank >= 2 and len(sizes) == 2 and min(sizes) > 0, "it takes matrices, and two lengths")
    height, width = sizes
    for axis, size in zip((-2, -1), sizes):
        x = b.slice(x, axis, 0, dims.minimum(x.shape[axis], size))
    parts: Sequence[Value] = fourier(b, x, None, width, width // 2 + 1, inverse=False)
    if height > 1:
        real, imaginary = (b.move_axis(part, -1, -2) for part in parts)
        parts = [b.move_axis(part, -1, -2) for part in fourier(b, real, imaginary, height, height, inverse=False)]
    return Complex(*parts)


@reads("REAL", "IMAG", "COMPLEX_ABS", stored=True)
def from_complex(call: Call) -> Value:
    b, code = call.b, call.operator.code
    require(call.record(0).type.startswith("COMPLEX"), "the input must be complex")
    if not isinstance(x := call.reader.value(call.operator.inputs[0]), Complex):
        return call.stored(0)  # This raises the refusal.
    real, imaginary = x.parts
    if code == "COMPLEX_ABS":
        return b.sqrt(b.add(b.mul(real, real), b.mul(imaginary, imaginary)))
    return real if code == "REAL" else imaginary
