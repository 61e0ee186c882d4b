"""The rules for MIL's operations, by family. Importing a family registers it."""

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
