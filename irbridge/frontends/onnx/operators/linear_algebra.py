"""Reads matrix products."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.build.compressed import is_weight
from irbridge.errors import UnsupportedError
from irbridge.frontends.onnx.operators.activations import fused_activation
from irbridge.frontends.onnx.registry import (
    MICROSOFT,
    reads,
)
from irbridge.ir import Value, dims
from irbridge.ir.dtypes import INT32
from irbridge.ir.types import require, shapes_fit


@reads("MatMul")
def matmul(b: Builder, x: Value, y: Value) -> Value:
    return b.matmul(x, y)


@reads("Gemm")
def gemm(
    b: Builder,
    x: Value,
    y: Value,
    addend: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
) -> Value:
    """`broadcast` had to be set, before opset 7, for an addend smaller than the result. Opset 29 frees x's rank."""
    require(x.rank and y.rank == 2, "it takes matrices")
    if not (x.dtype.is_float or (alpha.is_integer() and beta.is_integer())):
        raise UnsupportedError("fractional factors on integer matrices are not supported")
    x = b.move_axis(x, -1, -2) if transA and x.rank > 1 else x
    addend = b.scale(addend, beta) if addend and beta else None
    if x.dtype.is_float and (transB or is_weight(y)):
        weight = y if transB else b.transpose(y, (1, 0))
        if addend and alpha == 1 and addend.shape in (weight.shape[:1], (1, weight.shape[0])):
            return b.apply(ops.Linear(), x, weight, b.reshape(addend, weight.shape[:1]))
        product = b.apply(ops.Linear(), x, weight)
    else:
        product = b.matmul(x, b.transpose(y, (1, 0)) if transB else y)
    result = b.add(b.scale(product, alpha), addend) if addend else b.scale(product, alpha)
    require(shapes_fit(result.shape, product.shape), "the addend is larger than the product")
    return result


@reads("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_product(
    b: Builder,
    x: Value,
    y: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(matrix: Value, swaps: int, batch_is_inside: int) -> Value:
        matrix = b.move_axis(matrix, 0, -2) if batch_is_inside else matrix
        return b.move_axis(matrix, -1, -2) if swaps and matrix.rank > 1 else matrix

    return b.scale(b.matmul(arranged(x, transA, transBatchA), arranged(y, transB, transBatchB)), alpha)


@reads("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    b: Builder,
    x: Value,
    y: Value,
    addend: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    """None of the activations that can be fused has a third parameter."""
    product = gemm(b, x, y, addend, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return fused_activation(
        b, product, activation, tuple(p for p in (activation_alpha, activation_beta) if p is not None)
    )


@reads("GroupedMatMul", since=29)
def grouped_matmul(
    b: Builder, x: Value, weights: Value, groups: Value, bias: Value | None = None, *, transB: int = 0
) -> Value:
    """A few rows gather their groups' weights. For more, a product with all groups needs far less memory than that."""
    require(x.rank == groups.rank == 2 and weights.rank == 3, "it takes two matrices and a stack of weights")
    require(shapes_fit(x.shape[:1], groups.shape[:1]), "each row needs its group indices")
    count, outputs = weights.shape[0], weights.shape[1 if transB else 2]
    require(bias is None or shapes_fit(bias.shape, (count, outputs)), "the bias does not suit the weights")
    if dims.is_less(groups.size, count):
        chosen = b.gather(weights, groups, 0)
        products = b.matmul(chosen, b.unsqueeze(x, 1, 3)) if transB else b.matmul(b.unsqueeze(x, 1, 2), chosen)
        y = b.reshape(products, (*groups.shape, outputs))
        return b.add(y, b.gather(bias, groups, 0)) if bias else y
    stacked = b.flatten(weights if transB else b.move_axis(weights, 1, 2), 2)
    products = b.apply(ops.Linear(), x, stacked, *([b.reshape(bias, (bias.size,))] if bias else []))
    places = b.add(b.mul(b.iota(x.shape[0], rank=2), count), b.cast(groups, INT32))
    return b.gather(b.reshape(products, (x.shape[0] * count, outputs)), places, 0)
