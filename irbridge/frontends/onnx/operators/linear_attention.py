"""Reads the layers of Mamba and Gated DeltaNet, which carry a state of fixed size from one call to the next."""

from __future__ import annotations

import math
from collections.abc import Sequence

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.onnx.operators.heads import split_heads
from irbridge.frontends.onnx.operators.loops import CountedLoop, Iteration, run_loop, unroll_loop
from irbridge.frontends.onnx.registry import NodeFacts, reads
from irbridge.frontends.rules import choice
from irbridge.ir import Value, dims
from irbridge.ir.dtypes import BOOL, FLOAT32, INT64
from irbridge.ir.types import require, shapes_fit
from irbridge.lowering.decompositions.movement import repeated

_MOST_UNROLLED_TOKENS = 16
_TAKES_DECAY_AND_BETA = {
    "linear": (False, False),
    "gated": (True, False),
    "delta": (False, True),
    "gated_delta": (True, True),
}


@reads("CausalConvWithState", since=27)
def causal_convolution(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    past: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Value, Value]:
    """Reads a depthwise convolution over the past samples and the new ones. The last samples are the next state."""
    require(x.rank == weight.rank == 3 and dilation > 0, "it takes tensors of rank 3 and a positive dilation")
    batch, channels, length = x.shape
    history = (dims.fixed(weight.shape[2]) - 1) * dilation
    require(history >= 0, "the kernel is empty")
    require(past is None or shapes_fit(past.shape, (batch, channels, history)), "the state does not suit the kernel")
    samples = b.pad(x, {2: (history, 0)}) if past is None else b.concat([past, x], 2)
    convolution = ops.Conv((1,), (dilation,), ((0, 0),), groups=dims.fixed(weight.shape[0]))
    y = x if length == 0 else b.apply(convolution, samples, weight, *filter(None, [bias]))
    if choice("activation", activation, {"none": False, "silu": True, "swish": True}):
        y = b.apply(ops.Silu(), y)
    return y, b.slice(samples, 2, length, history)


@reads("LinearAttention", since=27)
def linear_attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    past: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    *,
    kv_num_heads: int,
    q_num_heads: int,
    chunk_size: int = 64,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    v_num_heads: int = 0,
    node: NodeFacts,
) -> Sequence[Value]:
    """Reads the recurrence token by token, in float32. `chunk_size` only tunes a runtime's speed."""
    wanted = choice("update_rule", update_rule, _TAKES_DECAY_AND_BETA)
    require(wanted == (bool(decay), bool(beta)), f"decay and beta do not suit the rule '{update_rule}'")
    heads, output_heads = v_num_heads or kv_num_heads, v_num_heads or q_num_heads
    are_grouped = min(heads, output_heads, kv_num_heads) > 0 and output_heads % kv_num_heads == 0
    require(are_grouped and (q_num_heads == kv_num_heads or not v_num_heads), "the numbers of heads do not suit")

    def per_head(x: Value, given: int, needed: int) -> Value:
        require(x.rank == 3 and shapes_fit(x.shape[:2], query.shape[:2]), "the inputs differ in batch or length")
        return repeated(b, split_heads(b, b.cast(x, FLOAT32), given), 1, needed // given)

    queries, keys = per_head(query, q_num_heads, output_heads), per_head(key, kv_num_heads, heads)
    values = per_head(value, heads, heads)
    gates = decay and b.exp(per_head(decay, heads, heads))
    rates = beta and per_head(beta, 1 if beta.shape[-1:] == (1,) else heads, heads)
    batch, _, length, key_size = keys.shape
    shape = batch, heads, key_size, values.shape[3]
    require(0 not in shape[1:] and (past is None or shapes_fit(past.shape, shape)), "the state does not suit the heads")
    queries = b.mul(queries, scale or 1 / math.sqrt(dims.fixed(key_size)))

    def iteration(inner: Builder, index: Value, carried: Sequence[Value]) -> Iteration:
        def row(x: Value) -> Value:
            return inner.gather(x, inner.reshape(index, (1,)), 2)

        state = inner.mul(carried[0], inner.move_axis(row(gates), 2, 3)) if gates else carried[0]
        update = inner.mul(row(rates), inner.sub(row(values), inner.matmul(row(keys), state))) if rates else row(values)
        state = inner.add(state, inner.mul(inner.move_axis(row(keys), 2, 3), update))
        output = inner.matmul(inner.reshape(row(queries), (batch, heads, output_heads // heads, key_size)), state)
        collected = [inner.reshape(output, (batch, output_heads * shape[3])), state]
        return Iteration(
            goes_on=inner.scalar(True, BOOL), carried=[state], collected=collected if node.wants(2) else collected[:1]
        )

    initial = b.full(shape, 0, FLOAT32) if past is None else b.reshape(b.cast(past, FLOAT32), shape)
    loop = CountedLoop(
        limit=b.dims([length], INT64, ()), start=b.scalar(True, BOOL), initial=[initial], iteration=iteration
    )
    is_short = isinstance(length, int) and 0 < length <= _MOST_UNROLLED_TOKENS
    last, outputs, *trajectory = unroll_loop(b, loop) if is_short else run_loop(b, loop, collects=True)
    states = [last, *(b.move_axis(x, 0, 1) for x in trajectory)]
    return [b.cast(b.move_axis(outputs, 0, 1), query.dtype), *(b.cast(x, (past or query).dtype) for x in states)]
