"""Defines matrix products, attention and Fourier transforms."""

from __future__ import annotations

import numpy as np

from irbridge.ir import dims
from irbridge.ir.dims import Shape
from irbridge.ir.dtypes import BOOL, INT32, Array, DType
from irbridge.ir.op import Op, SignUse
from irbridge.ir.types import TensorType, TypeRuleError, broadcast_shapes, dims_fit, require, shapes_fit
from irbridge.ops.normalization import softmax


def _product_shape(a: TensorType, b: TensorType) -> Shape:
    if not (a.rank == b.rank >= 2 and dims_fit(a.shape[-1], b.shape[-2])):
        raise TypeRuleError(f"cannot multiply the matrices {a} and {b}")
    return (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])


class MatMul(Op):
    """Multiplies [..., M, K] by [..., K, N] of the same rank, broadcasting. `result` is set if its type is wider."""

    ignores_zero_sign = True
    is_modular = True
    on_unsigned = SignUse.WRAPPING
    result: DType | None = None

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require(a.dtype is b.dtype and a.dtype.kind in "iuf", "matrices must be numbers of one type")
        return TensorType(self.result or a.dtype, _product_shape(a, b))

    def evaluate(self, a: Array, b: Array) -> Array:
        return a @ b


class Linear(Op):
    """A dense layer, which maps x [..., K] to [..., N] by a weight [N, K] and an optional bias [N]."""

    ignores_zero_sign = True

    def infer(self, x: TensorType, weight: TensorType, bias: TensorType | None = None) -> TensorType:
        if not (x.rank and weight.rank == 2 and dims_fit(x.shape[-1], weight.shape[1]) and x.dtype is weight.dtype):
            raise TypeRuleError(f"the weight {weight} does not suit the input {x}")
        require(x.dtype.is_float, "a linear layer takes floats")
        require(bias is None or bias.fits(x.with_shape(weight.shape[:1])), "the bias does not suit the weight")
        return x.with_shape((*x.shape[:-1], weight.shape[0]))

    def evaluate(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        return x @ weight.T if bias is None else x @ weight.T + bias


class IntegerMatMul(Op):
    """Takes (a, b, a_zero_point, b_zero_point), and multiplies the matrices exactly, less their zero points.

    A zero point has its operand's type. It is [1], or has the operand's rank and size 1 along K.
    """

    depends_on_type = True
    result: DType = INT32

    def infer(self, a: TensorType, b: TensorType, a_zp: TensorType, b_zp: TensorType) -> TensorType:
        shape = _product_shape(a, b)
        for x, zp, inner in ((a, a_zp, -1), (b, b_zp, -2)):
            require(x.dtype.is_integer and zp.dtype is x.dtype, "operands are integers, with zero points of their type")
            spreads = zp.rank == x.rank and zp.shape[inner] == 1 and broadcast_shapes(x.shape, zp.shape)
            require(zp.shape == (1,) or spreads, "a zero point does not suit its operand")
        return TensorType(self.result, shape)

    def evaluate(self, a: Array, b: Array, a_zp: Array, b_zp: Array) -> Array:
        # float64 holds these sums exactly, and has fast matrix products.
        return ((a.astype(np.float64) - a_zp) @ (b.astype(np.float64) - b_zp)).astype(np.int64)


class Attention(Op):
    """Computes softmax(scale * query @ key.T + mask) @ value, of [..., L, E], [..., S, E], [..., S, V] and maybe a
    mask.

    All have one rank of 3 or more, and the first three the same batch axes. The float mask broadcasts to [..., L, S].
    """

    ignores_zero_sign = True
    scale: float

    def infer(
        self, query: TensorType, key: TensorType, value: TensorType, mask: TensorType | None = None
    ) -> TensorType:
        require(query.rank == key.rank == value.rank >= 3, "query, key and value must have one rank of 3 or more")
        require(query.dtype is key.dtype is value.dtype and query.dtype.is_float, "attention takes one float type")
        batches_fit = shapes_fit(query.shape[:-2], key.shape[:-2]) and shapes_fit(key.shape[:-1], value.shape[:-1])
        require(batches_fit and dims_fit(query.shape[-1], key.shape[-1]), "query, key and value do not suit each other")
        if mask is not None:
            scores = (*query.shape[:-1], key.shape[-2])
            fits = mask.rank == query.rank and shapes_fit(broadcast_shapes(scores, mask.shape), scores)
            require(fits and mask.dtype is query.dtype is not BOOL, "the mask does not suit the scores")
        return query.with_shape((*query.shape[:-1], value.shape[-1]))

    def evaluate(self, query: Array, key: Array, value: Array, mask: Array | None = None) -> Array:
        scores = self.scale * (query @ key.swapaxes(-1, -2))
        return softmax(scores if mask is None else scores + mask, -1) @ value


class Fft2d(Op):
    """Computes the 2-D Fourier transform of real and imaginary parts [N, H, W]. Neither direction is normalised."""

    inverse: bool = False
    local_bound: bool = False

    def infer(self, real: TensorType, imaginary: TensorType) -> tuple[TensorType, TensorType]:
        require(real.rank == 3 and real.dtype.is_float and real.fits(imaginary), "both parts must be float [N, H, W]")
        return real, real

    def evaluate(self, real: Array, imaginary: Array) -> tuple[Array, Array]:
        x = real.astype(np.float64) + 1j * imaginary
        y = np.fft.ifft2(x, norm="forward") if self.inverse else np.fft.fft2(x)
        return y.real, y.imag


class Rfft2d(Op):
    """Computes the 2-D Fourier transform of real [N, H, W], as real and imaginary parts [N, H, W//2 + 1]."""

    local_bound: bool = False

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        require(x.rank == 3 and x.dtype.is_float, "the input must be float [N, H, W]")
        half = x.with_shape((*x.shape[:2], x.shape[2] // 2 + 1))
        return half, half

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        y = np.fft.rfft2(x.astype(np.float64))
        return y.real, y.imag


class Stft(Op):
    """Takes a real signal [N, T] and a window [W], and gives the spectra [N, frames, W//2 + 1, 2], `step` apart.

    It stays whole where it can: some models take the phase of bins that hold only a runtime's rounding errors.
    """

    step: int

    def infer(self, x: TensorType, window: TensorType) -> TensorType:
        require(x.rank == 2 and window.rank == 1 and x.dtype is window.dtype, "it takes [N, T] and a window alike")
        size = window.shape[0]
        require(self.step > 0 and not dims.is_less(x.shape[1], size), "the frames do not suit the signal")
        return x.with_shape((x.shape[0], (x.shape[1] - size) // self.step + 1, size // 2 + 1, 2))

    def evaluate(self, x: Array, window: Array) -> Array:
        frames = np.lib.stride_tricks.sliding_window_view(x, len(window), 1)[:, :: self.step]
        y = np.fft.rfft(frames.astype(np.float64) * window)
        return np.stack([y.real, y.imag], -1)
