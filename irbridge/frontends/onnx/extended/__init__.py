"""The rules for ONNX Runtime's contrib operators, and for the standard ones that expand into many ops."""

from irbridge.frontends.onnx.extended import (  # noqa: F401
    attention,
    contrib_attention,
    contrib_layers,
    determinant,
    einsum,
    group_query_attention,
    losses,
    ngrams,
    placement,
    recurrent,
    regions,
    sampling,
    signals,
)
