"""Turns any chain of elementwise functions of one quantised tensor into a table that the evaluator fills."""

from __future__ import annotations

import numpy as np

from irbridge import ops
from irbridge.analysis.constness import is_constant
from irbridge.build.builder import Builder
from irbridge.ir import Array, Node, Value
from irbridge.ir.dtypes import BOOL, INT8, INT16
from irbridge.passes.quantization.core.chains import ElementwiseChain
from irbridge.passes.quantization.core.parameters import QuantParams, dequantized_from, is_sign_change, to_signed
from irbridge.passes.quantization.to_integers.lookups import look_up
from irbridge.passes.quantization.to_integers.region import Region, rounds, scales
from irbridge.passes.quantization.to_integers.requantize import requantize
from irbridge.passes.quantization.to_integers.scaled import Scaled, StaysFloat

_LONGEST_CHAIN, _HUGE = 64, 1e8
_NEED_NO_TABLE = (ops.Dequantize, ops.Cast, ops.Clamp)
_EXACT_IN_INTEGERS = (*_NEED_NO_TABLE, ops.Add, ops.Sub, ops.Mul, ops.Neg, ops.Abs, ops.LeakyRelu, ops.PRelu)


def tabulated(chain: ElementwiseChain) -> Array:
    """Returns the chain's result for every value of its quantised source, in rising order."""
    low, high = chain.source.dtype.range
    return chain.results(np.arange(low, high + 1))


def _has_huge_number(chain: ElementwiseChain) -> bool:
    """Beside a number as large as a mask's, 32 bits hold nothing else."""
    return any(abs(x.scalar() or 0) > _HUGE for node in chain.nodes for x in node.inputs if x.dtype.is_float)


def _uses_only(chain: ElementwiseChain, kinds: tuple[type, ...]) -> bool:
    return all(isinstance(node.op, kinds) for node in chain.nodes if node.output.dtype.is_float)


def find_chain(last: Node) -> ElementwiseChain | None:
    """The chain reaches through earlier tables, so x * sigmoid(x) is one table even with a quantised sigmoid."""
    nodes: dict[Node, None] = {}
    sources: set[Value] = set()

    def visit(x: Value, is_quantized: bool, depth: int) -> bool:
        node = x.producer
        if node in nodes:
            return True
        if is_quantized and not (is_sign_change(x) or (x.dtype is INT8 and _is_fixed_table(x))):
            sources.add(x)
            return len(sources) == 1
        if node is None or depth + len(nodes) > _LONGEST_CHAIN:
            return False
        if is_quantized or dequantized_from(x):
            found = visit(node.inputs[0], True, depth + 1)
        else:
            varying = [operand for operand in node.inputs if not (operand.size == 1 and is_constant(operand))]
            found = node.op.is_elementwise and all(visit(operand, False, depth + 1) for operand in varying)
        nodes[node] = None
        return found

    return ElementwiseChain(sources.pop(), tuple(nodes)) if visit(last.output, False, 0) and sources else None


def _is_fixed_table(x: Value) -> bool:
    return bool(x.made_by(ops.Table)) and x.operands[1].const is not None


@rounds(ops.Elementwise)
def quantized_table(r: Region, node: Node, qparams: QuantParams) -> Value | None:
    chain = find_chain(node)
    if chain is None or _uses_only(chain, _NEED_NO_TABLE):
        return None
    if chain.source.dtype.bits == qparams.dtype.bits == 8:
        source, entries = to_signed(r.b, chain.source), qparams.quantized(tabulated(chain))
        is_identity = np.array_equal(entries, np.arange(-128, 128))  # As where only the scale is multiplied.
        return source if is_identity else r.b.apply(ops.Table(), source, r.b.constant(entries, INT8))
    if _uses_only(chain, _EXACT_IN_INTEGERS) and not _has_huge_number(chain):
        return None
    spare = 1 << 16 - qparams.dtype.bits
    quantized = np.nan_to_num(tabulated(chain).astype(np.float64) / qparams.scale) + qparams.zero_point
    found = look_up(r, to_signed(r.b, chain.source), np.clip(quantized, *qparams.dtype.range) * spare, 0.9 * spare)
    return requantize(r.b, found, QuantParams(qparams.dtype, spare, 0))


def table_of_truth(b: Builder, node: Node) -> Value | None:
    """Compares a function of an 8-bit tensor with a number, by a table."""
    is_comparison = node.op.is_elementwise and node.output.dtype is BOOL and node.inputs[0].dtype.is_float
    if not is_comparison or (chain := find_chain(node)) is None or chain.source.dtype.bits != 8:
        return None
    return b.cast(b.apply(ops.Table(), to_signed(b, chain.source), b.constant(tabulated(chain), INT8)), BOOL)


@scales(ops.Elementwise)
def _table_of_values(r: Region, node: Node) -> Scaled | None:
    if (chain := find_chain(node)) is None:
        if len(node.inputs) > 1 or not node.inputs[0].dtype.is_float:
            return None
        r.scaled(node.inputs[0])
        raise StaysFloat(
            "a table needs an input that has one scale and 8 or 16 bits, and its input is not quantised so"
        )
    values = tabulated(chain).astype(np.float64)
    if not np.isfinite(values).all():
        raise StaysFloat("its result is not quantised, and is not finite for every input")
    unit = float(np.abs(values).max()) / INT16.range[1] or 1.0
    return look_up(r, to_signed(r.b, chain.source), values / unit, 16 if r.bits == 8 else 0.5).times(unit)
