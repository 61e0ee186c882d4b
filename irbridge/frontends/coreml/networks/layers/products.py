"""Reads matrix products and embeddings."""

from __future__ import annotations

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.frontends.coreml.networks.blobs import (
    integers,
)
from irbridge.frontends.coreml.networks.registry import Parameters, reads
from irbridge.frontends.coreml.networks.weights import weight
from irbridge.ir import Note, Value


def _linear(b: Builder, x: Value, outputs: int, inputs: int, p: Parameters) -> Value:
    if p.int8DynamicQuantize:
        detail = (
            "Core ML rounds its input to 8 bits at run time, in a way that it does not document; here it stays float"
        )
        p.notes.append(Note("warning", str(b.origin), detail))
    bias = [weight(b, p.bias, (outputs,))] if p.hasBias else []
    return b.apply(ops.Linear(), x, weight(b, p.weights, (outputs, inputs)), *bias)


@reads("innerProduct")
def inner_product(b: Builder, x: Value, *, p: Parameters) -> Value:
    if x.rank < 4:
        return _linear(b, x, p.outputChannels, p.inputChannels, p)
    y = _linear(b, b.flatten(x, -3), p.outputChannels, p.inputChannels, p)
    return b.reshape(y, (*x.shape[:-3], p.outputChannels, 1, 1))


@reads("batchedMatmul")
def matmul(b: Builder, x: Value, y: Value | None = None, *, p: Parameters) -> Value:
    if y is None:
        return _linear(b, x, p.weightMatrixSecondDimension, p.weightMatrixFirstDimension, p)
    x = b.with_rank(x, 2) if x.rank == 1 else b.move_axis(x, -1, -2 if p.transposeA else -1)
    y = b.unsqueeze(y, 1) if y.rank == 1 else b.move_axis(y, -1, -2 if p.transposeB else -1)
    return b.matmul(x, y)


@reads("dot")
def dot(b: Builder, x: Value, y: Value, *, p: Parameters) -> Value:
    def product(x: Value, y: Value) -> Value:
        return b.sum(b.mul(x, y), [-3])

    if not p.cosineSimilarity:
        return product(x, y)
    return b.div(product(x, y), b.mul(b.sqrt(product(x, x)), b.sqrt(product(y, y))))


def _embedded(b: Builder, ids: Value, size: int, count: int, p: Parameters) -> Value:
    rows = b.gather(b.transpose(weight(b, p.weights, (size, count)), (1, 0)), integers(b, ids), 0)
    return b.add(rows, weight(b, p.bias, (size,))) if p.hasBias else rows


@reads("embedding", any_type=True)
def embedding(b: Builder, ids: Value, *, p: Parameters) -> Value:
    return b.unsqueeze(_embedded(b, b.squeeze(ids, -3, -2, -1), p.outputChannels, p.inputDim, p), -2, -1)


@reads("embeddingND", any_type=True)
def embedding_nd(b: Builder, ids: Value, *, p: Parameters) -> Value:
    return _embedded(b, b.squeeze(ids, -1), p.embeddingSize, p.vocabSize, p)
