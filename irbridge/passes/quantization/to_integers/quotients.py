"""Divides by a function of an 8-bit tensor, as a spelled-out norm does, by looking its reciprocal up."""

from __future__ import annotations

import math

import numpy as np

from irbridge import ops
from irbridge.ir import Node, Value
from irbridge.ir.dtypes import INT32
from irbridge.passes.quantization.core.chains import ElementwiseChain
from irbridge.passes.quantization.core.parameters import QuantParams, dequantized_from, to_signed
from irbridge.passes.quantization.to_integers import arithmetic
from irbridge.passes.quantization.to_integers.lookups import gathered
from irbridge.passes.quantization.to_integers.region import Region, rounds
from irbridge.passes.quantization.to_integers.requantize import requantize
from irbridge.passes.quantization.to_integers.scaled import Scaled
from irbridge.passes.quantization.to_integers.tables import find_chain, tabulated


@rounds(ops.Div)
def _quotient(r: Region, node: Node, qparams: QuantParams) -> Value | None:
    b, (dividend, divisor) = r.b, node.inputs
    chain = None if divisor.producer is None or find_chain(node) else find_chain(divisor.producer)
    if chain is None or chain.source.dtype.bits != 8:
        return None
    if divisor.producer and dequantized_from(divisor) and not r.constraints.gathers:
        chain = ElementwiseChain(divisor.operands[0], (divisor.producer,))  # So that verification finds its integers.
    (x,) = arithmetic.aligned(b, [r.scaled(dividend)])
    # The divisor may be 0. Both factors are cut down to where the result saturates anyway, to leave bits for the rest.
    most = (1 << qparams.dtype.bits) * qparams.scale / x.scale.item()
    reciprocals = np.clip(np.nan_to_num(1 / tabulated(chain).astype(np.float64)), -most, most)
    quantized, largest = to_signed(b, chain.source), float(np.abs(reciprocals).max()) or 1.0
    limit = gathered(r, quantized, np.ceil(np.minimum(most / np.abs(reciprocals), x.peak.max())), INT32)
    cut = b.maximum(b.minimum(x.data, limit), b.sub(0, limit))
    unit = largest / 2**30
    shift = min(max(math.ceil(math.log2(2 * most / unit)) - 28, 0), 62)
    product = b.apply(ops.FixedMul(shift), cut, gathered(r, quantized, reciprocals / unit, INT32))
    scale = x.scale.item() * unit * 2**shift
    error = x.error.max() * largest + x.reach.max() * unit / 2 + scale / 2
    return requantize(b, Scaled.of(product, scale, 1.01 * 2**28).with_error(error), qparams)
