"""Compares quantised tensors by their integers, which rounds nothing."""

from __future__ import annotations

from functools import reduce

import numpy as np

from irbridge.build.builder import Builder
from irbridge.ir import Node, Value
from irbridge.ir.dtypes import BOOL, INT32
from irbridge.passes.quantization.core.parameters import dequantized_from, to_signed
from irbridge.passes.quantization.to_integers.tables import find_chain, tabulated

_MOST_THRESHOLDS = 8


def with_equal_qparams(b: Builder, node: Node) -> Value | None:
    if not node.op.is_comparison:
        return None
    first, second = map(dequantized_from, node.inputs)
    if first is None or first != second:
        return None
    return b.apply(node.op, *(to_signed(b, x.operands[0]) for x in node.inputs))


def by_thresholds(b: Builder, node: Node) -> Value | None:
    """Compares a function of a 16-bit tensor with a number, by the few inputs at which the answer flips."""
    is_comparison = node.op.is_elementwise and node.output.dtype is BOOL and node.inputs[0].dtype.is_float
    if not is_comparison or (chain := find_chain(node)) is None or chain.source.dtype.bits != 16:
        return None
    flips = np.flatnonzero(np.diff(tabulated(chain).astype(np.int8), prepend=0))
    if not 0 < len(flips) <= _MOST_THRESHOLDS:
        return None
    quantized = b.cast(to_signed(b, chain.source), INT32)
    return reduce(b.logical_xor, (b.greater_equal(quantized, int(place) - (1 << 15)) for place in flips))
