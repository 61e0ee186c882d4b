"""Holds the rules for MIL's operations, by family. `activations.py` is an easy one to start with."""

from irbridge.frontends.coreml.operators import (  # noqa: F401
    activations,
    boundary,
    compression,
    control_flow,
    convolution,
    creation,
    elementwise,
    indexing,
    linear_algebra,
    lists,
    normalization,
    random,
    recurrent,
    reductions,
    resizing,
    sampling,
    shapes,
    slicing,
    suppression,
)
