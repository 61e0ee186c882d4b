"""Holds the rules for the layers of NeuralNetwork.proto, by family. `activations.py` is an easy one to start with."""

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
