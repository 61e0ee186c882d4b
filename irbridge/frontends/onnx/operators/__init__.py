"""Holds the rules, with a module for each family of operators. `activations.py` is an easy one to start with.

Importing a family registers it. The common ones are imported here, and a rare one when a model needs it.
"""

from __future__ import annotations

from importlib import import_module

from irbridge.frontends.onnx.operators import (  # noqa: F401
    activations,
    arithmetic,
    casts,
    constants,
    convolution,
    indexing,
    linear_algebra,
    movement,
    normalization,
    pooling,
    quantization,
    reductions,
)
from irbridge.frontends.onnx.registry import RULES, Rule

RARE_FAMILIES = {
    "attention": "Attention FlexAttention",
    "bit_packing": "Pack Unpack",
    "control_flow": "If Loop Scan",
    "determinant": "Det",
    "einsum": "Einsum",
    "fused_normalization": "EmbedLayerNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization",
    "gguf_blocks": "DequantizePacked",
    "group_query_attention": "GroupQueryAttention",
    "linear_attention": "CausalConvWithState LinearAttention",
    "losses": "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss",
    "multi_head_attention": "Attention MultiHeadAttention QAttention",
    "ngrams": "TfIdfVectorizer",
    "packed_weights": "GatherBlockQuantized MatMulNBits",
    "quantized_operators": """QGemm QLinearAdd QLinearAveragePool QLinearConcat QLinearGlobalAveragePool
        QLinearLeakyRelu QLinearMatMul QLinearMul QLinearSigmoid QLinearSoftmax QLinearWhere""",
    "random": "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
    "recurrent": "DynamicQuantizeLSTM GRU LSTM RNN",
    "regions": "MaxRoiPool NonMaxSuppression RoiAlign",
    "resize": "Resize Upsample",
    "rotary_embedding": "RotaryEmbedding",
    "sampling": "AffineGrid DeformConv GridSample",
    "sequences": """ConcatFromSequence Optional OptionalGetElement OptionalHasElement SequenceAt SequenceConstruct
        SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap SplitToSequence""",
    "signals": "BlackmanWindow DFT HammingWindow HannWindow MelWeightMatrix STFT",
}
"""This lists the operators of each rare family, in whatever domain."""


def find_rule(domain: str, operator: str, opset: int) -> Rule | None:
    for family, operators in RARE_FAMILIES.items():
        if operator in operators.split():
            import_module(f"{__name__}.{family}")  # It waits while another thread is half way through the family.
    return RULES.find((domain, operator), opset)


def operator_names() -> list[str]:
    """Lists the operators that have a rule. One outside the standard domain has its domain as a prefix."""
    for family in RARE_FAMILIES:
        import_module(f"{__name__}.{family}")
    return sorted(f"{domain}.{operator}" if domain else operator for domain, operator in RULES)
