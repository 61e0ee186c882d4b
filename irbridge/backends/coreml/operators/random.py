"""Writes the ops that draw random numbers."""

from __future__ import annotations

from irbridge import ops
from irbridge.backends.coreml.graph_writer import GraphWriter
from irbridge.backends.coreml.program import Variable
from irbridge.backends.coreml.rules import RULES
from irbridge.backends.coreml.storage import CARRIERS, stored_shape

_PARAMETERS = {"uniform": ("low", "high"), "normal": ("mean", "stddev")}


@RULES.writes({ops.Random: "random_uniform"})
def random(w: GraphWriter, op: ops.Random) -> Variable:
    numbers = {name: w.literal(x, CARRIERS[op.dtype]) for name, x in zip(_PARAMETERS[op.distribution], op.parameters)}
    seed = -1 if op.seed is None else op.seed % (1 << 31)
    return w.result(f"random_{op.distribution}", shape=w.vector(stored_shape(op.shape)), seed=seed, **numbers)
