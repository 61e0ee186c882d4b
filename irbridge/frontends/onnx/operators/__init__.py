"""The rules for the operators that most models use, by family. Importing a family registers it."""

from irbridge.frontends.onnx.operators import (  # noqa: F401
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
from irbridge.frontends.onnx.registry import RULES

CORE_OPERATORS = frozenset(RULES)
"""Any other needs the extended rules, which another thread may be half way through registering."""
