"""Holds the generic decompositions, in one module for each family of ops. Importing a module registers its rules.

They lead toward a small set of ops: products and sums, exp, log, rsqrt and the like, comparisons, reductions along one
axis, unit-step slices, Gather, ScatterRows, MatMul and two-dimensional Conv. Three pairs are each other's only
decomposition, so a target needs one of each: Sqrt and Rsqrt, integer Div and FloorDiv, ScatterRows and ScatterND.
`activations.py` is the simplest place to start reading.
"""

from __future__ import annotations

from collections.abc import Sequence

from irbridge.build.builder import Builder
from irbridge.ir.graph import Value
from irbridge.ir.op import Op
from irbridge.lowering.decompositions import (  # noqa: F401
    activations,
    arithmetic,
    bits,
    casts,
    compression,
    convolution,
    fixed_point,
    fixed_point_products,
    gathers,
    linear_algebra,
    movement,
    normalization,
    pooling,
    powers,
    recurrent,
    reductions,
    resize,
    scatters,
    sorting,
    suppression,
    transcendental,
)
from irbridge.lowering.decompositions.registry import decomposes

__all__ = ["decompose", "decomposes"]


def decompose(b: Builder, op: Op, *operands: Value) -> Value | Sequence[Value] | None:
    return decomposes.first_built(b, op, operands)
