"""Works around the regions of tensors that Vela mishandles on an Ethos-U55.

In place of the copy that a slice or a concatenation is, Vela lets the operator beside it read or write a region.
Where that goes wrong, an operator that changes no value is put between them, and takes the region instead.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import dropwhile

from irbridge import ops
from irbridge.analysis.movement import look_through
from irbridge.backends.tosa.operator_choice import only_relabels
from irbridge.build.rewrite import Rewriter, rewrite
from irbridge.ir import DType, Graph, Node, Shape, Value, dims
from irbridge.ir.dtypes import INT8, INT16, INT32

_BY_REGION = (ops.Slice, ops.Concat, ops.Pad)


def shield_regions(graph: Graph) -> None:
    _shield_batched_slices(graph)
    _shield_wide_rescales(graph)


def _shield_batched_slices(graph: Graph) -> None:
    """Vela recurses without end if it must split the batch of a region that has more leading ones than its reader."""
    users = graph.users()

    def is_read_at_another_rank(part: Value) -> bool:
        shapes = (x.shape for x, _ in _reads(part, users) if x.rank != part.rank)
        return any(_without_leading_ones(shape) == _without_leading_ones(part.shape) for shape in shapes)

    slices = (node for node in graph.nodes if isinstance(node.op, ops.Slice))
    batched = (node for node in slices if math.prod(dims.fixed_shape(node.output.shape)[:-3]) > 1)
    _shield(graph, before=set(), after={node for node in batched if is_read_at_another_rank(node.output)})


def _shield_wide_rescales(graph: Graph) -> None:
    """Vela turns a 32-bit RESCALE into multiplications, and drops its region's offset, with no message.

    That is `RewriteRescale` in `graphir_optimiser.cpp`. The rescale of a tensor that is written or read in parts is
    split into one for each part before, so a region on either side is at risk.
    """
    users = graph.users()
    rescales = {node for node in graph.nodes if isinstance(node.op, ops.Rescale)}
    private = {value for value, nodes in users.items() if len(nodes) == 1}.difference(graph.outputs)
    rescales -= {fused for node in rescales for fused in _fused_rescales(node, private)}
    wide = [node for node in rescales if INT32 in (node.inputs[0].dtype, node.output.dtype)]
    before = {node for node in wide if _comes_by_region(node.inputs[0])}
    after = {node for node in wide if any(isinstance(user.op, _BY_REGION) for _, user in _reads(node.output, users))}
    _shield(graph, before, after)


def _fused_rescales(last: Node, private: set[Value]) -> list[Node]:
    """Returns the rescales that Vela is sure to fuse into the producer of `last`. A `private` value has one user."""
    assert isinstance(last.op, ops.Rescale)
    sums, dtype = last.inputs[0], last.output.dtype
    if sums not in private:
        return []
    if sums.made_by(ops.IntegerConv):
        return [last]
    if not (sums.made_by(ops.Add) or sums.made_by(ops.Sub)) or last.op.axis is not None or dtype not in (INT8, INT16):
        return []
    terms = [x.producer for x in sums.operands if x.producer and x in private and _is_whole_multiple(x, dtype)]
    return [*terms, last] if len(terms) == 2 else []


def _is_whole_multiple(term: Value, source: DType) -> bool:
    """Says whether a term is a rescale by a whole 16-bit number, which the NPU's addition applies itself."""
    rescale = term.made_by(ops.Rescale)
    if rescale is None or rescale.axis is not None or term.operands[0].dtype is not source:
        return False
    multiplier, shift = (x.array().item() for x in term.operands[1:])
    return bool(multiplier % (1 << shift) == 0 and multiplier >> shift <= INT16.range[1])


def _is_free(node: Node) -> bool:
    """Says whether the node vanishes before Vela assigns regions."""
    return isinstance(node.op, ops.Reshape | ops.Identity) or only_relabels(node)


def _reads(value: Value, users: Mapping[Value, Sequence[Node]]) -> Iterator[tuple[Value, Node]]:
    """Yields each operator that Vela sees reading the value, with the reshaped form that it reads."""
    for user in users.get(value, ()):
        yield from _reads(user.output, users) if _is_free(user) else [(value, user)]


def _comes_by_region(x: Value) -> bool:
    x = look_through(x, where=_is_free)
    return x.producer is not None and isinstance(x.producer.op, _BY_REGION)


def _without_leading_ones(shape: Shape) -> Shape:
    return tuple(dropwhile(lambda size: size == 1, shape))


def _shield(graph: Graph, before: set[Node], after: set[Node]) -> None:
    def rule(b: Rewriter, node: Node) -> Value | None:
        if node not in before and node not in after:
            return None
        x, *others = node.inputs
        (result,) = b.append(node.op, (_unchanged(b, x) if node in before else x, *others), [node.output.type])
        return _unchanged(b, result) if node in after else result

    if before or after:
        rewrite(graph, rule, literal=True)


def _unchanged(b: Rewriter, x: Value) -> Value:
    """Adds an operator that changes no value. TOSA has CLAMP only up to 16 bits, and MAXIMUM only for 32."""
    signed = b.bitcast(x, {8: INT8, 16: INT16, 32: INT32}[x.dtype.bits])
    low, high = signed.dtype.range
    if signed.dtype is INT32:
        copy = b.maximum(signed, low)
    else:
        (copy,) = b.append(ops.Clamp(low, high), (signed,), [signed.type])
    return b.bitcast(copy, x.dtype)
