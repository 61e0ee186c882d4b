"""Reads softmax and the norms. Channels are the third axis from the end."""

from __future__ import annotations

import math
from collections.abc import Sequence

from irbridge.build.builder import Builder
from irbridge.frontends.coreml.networks.blobs import (
    as_images,
)
from irbridge.frontends.coreml.networks.registry import Parameters, reads
from irbridge.frontends.coreml.networks.weights import weight
from irbridge.frontends.coreml.operators import normalization as mil
from irbridge.ir import Value


@reads("softmax", "softmaxND")
def softmax(b: Builder, x: Value, *, p: Parameters) -> Value:
    return b.softmax(x, -3 if p.kind == "softmax" else p.axis)


def _standardised(b: Builder, x: Value, axes: Sequence[int], epsilon: float | None) -> Value:
    """Without an epsilon, only the mean is taken away."""
    centred = b.sub(x, b.mean(x, axes))
    return centred if epsilon is None else b.div(centred, b.sqrt(b.add(b.mean(b.mul(centred, centred), axes), epsilon)))


@reads("batchnorm")
def batch_norm(b: Builder, x: Value, *, p: Parameters) -> Value:
    epsilon, (gamma, beta) = p.epsilon or 1e-5, (weight(b, given, (p.channels,)) for given in (p.gamma, p.beta))

    def normalised(images: Value) -> Value:
        if not p.computeMeanVar:
            mean, variance = (weight(b, given, (p.channels,)) for given in (p.mean, p.variance))
            return mil.batch_norm(b, images, mean, variance, gamma, beta, epsilon)
        if p.instanceNormalization:
            return mil.instance_norm(b, images, gamma, beta, epsilon)
        scaled = b.mul(_standardised(b, images, (0, 2, 3), epsilon), b.unsqueeze(gamma, 1, 2))
        return b.add(scaled, b.unsqueeze(beta, 1, 2))

    return as_images(b, x, normalised)


@reads("mvn")
def mean_variance_norm(b: Builder, x: Value, *, p: Parameters) -> Value:
    axes = (-3, -2, -1) if p.acrossChannels else (-2, -1)
    return _standardised(b, x, axes, (p.epsilon or 1e-6) if p.normalizeVariance else None)


@reads("l2normalize")
def l2_norm(b: Builder, x: Value, *, p: Parameters) -> Value:
    return mil.l2_norm(b, x, p.epsilon or 1e-6)


@reads("lrn")
def local_response_norm(b: Builder, x: Value, *, p: Parameters) -> Value:
    return as_images(b, x, lambda images: mil.local_response_norm(b, images, p.localSize, p.alpha, p.beta, p.k or 1))


@reads("layerNormalization")
def layer_norm(b: Builder, x: Value, *, p: Parameters) -> Value:
    shape = tuple(p.normalizedShape)
    gamma, beta = (b.reshape(weight(b, given, (math.prod(shape),)), shape) for given in (p.gamma, p.beta))
    return mil.layer_norm(b, x, range(-len(shape), 0), gamma, beta, p.eps)
