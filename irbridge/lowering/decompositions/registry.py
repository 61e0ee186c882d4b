"""Registers decompositions, which spell an op as a formula over simpler ones. A legal node is never decomposed."""

from __future__ import annotations

from irbridge.lowering.by_op import ByOp

decomposes = ByOp()
"""A rule gives the result, or a tuple of them. It may raise UnsupportedError to say why it cannot."""
