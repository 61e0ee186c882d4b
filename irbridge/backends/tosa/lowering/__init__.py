"""Lowering to TOSA's forms and types, by op family. Importing a family registers it.

The generic decompositions are imported only by the rules that need them, since plain networks need none.
"""

from irbridge.backends.tosa.lowering import (  # noqa: F401
    arithmetic,
    casts,
    fixed_point,
    matrices,
    movement,
    resize,
    unsigned,
    widening,
    windows,
    zero_points,
)
