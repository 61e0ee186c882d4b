"""The rules for the layers, by family. Importing a family registers it."""

from irbridge.frontends.coreml.networks.layers import (  # noqa: F401
    activations,
    arithmetic,
    creation,
    indexing,
    movement,
    normalization,
    products,
    recurrent,
    reductions,
    windows,
)
