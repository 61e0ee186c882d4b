"""The rules for the operators that most models use, by family. Importing a family registers it."""

from irbridge.frontends.onnx.rules import (
    activations,
    arithmetic,
    casts,
    constants,
    control_flow,
    convolution,
    indexing,
    legacy,
    linear_algebra,
    movement,
    normalization,
    packed_weights,
    pooling,
    quantization,
    quantized_operators,
    reductions,
    resize,
    sequences,
)

__all__ = [
    "activations", "arithmetic", "casts", "constants", "control_flow", "convolution", "indexing", "legacy",
    "linear_algebra", "movement", "normalization", "packed_weights", "pooling", "quantization", "quantized_operators",
    "reductions", "resize", "sequences",
]  # fmt: skip
