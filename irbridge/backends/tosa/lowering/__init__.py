"""Lowers ops to TOSA's forms and types, in one module for each family. Importing a module registers its rules.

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
