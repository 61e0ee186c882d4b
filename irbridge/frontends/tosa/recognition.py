"""Describes how a TOSA file is recognised."""

from irbridge.frontends.recognition import CERTAIN, LEADING_COMMENTS, Recogniser

MLIR_START = (
    LEADING_COMMENTS
    + r"""(?:module\s*(?:[{@]|attributes\b)|"?(?:func\.func|builtin\.module)\b|#\w+ = (?:loc\(|affine_|#))"""
)

RECOGNISER = Recogniser(binary={rb".{4}TOSA": CERTAIN}, text={LEADING_COMMENTS + r"\{": CERTAIN, MLIR_START: CERTAIN})
