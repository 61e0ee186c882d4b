"""Decompositions: an op as a formula over simpler ones. They know no format, and a legal node never meets one."""

from __future__ import annotations

from irbridge.lowering.by_op import ByOp

decomposes = ByOp()
"""A rule gives the result, or a tuple of them. It may raise UnsupportedError to say why it cannot."""
