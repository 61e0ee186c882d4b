"""The backend's own rewrites of the nodes that it objects to."""

from irbridge.lowering.target import ByOp

LOWERINGS = ByOp()
"""`rule(builder, op, node)` gives the replacement, or None. Each does one step, since new nodes are offered again."""
