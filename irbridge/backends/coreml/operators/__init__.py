"""Says for each family of ops what MIL cannot take, what replaces that, and how the rest is written.

Importing the package registers all rules. `reductions.py` is a short place to start reading.
"""

from irbridge.backends.coreml.operators import (  # noqa: F401
    casts,
    compression,
    control_flow,
    elementwise,
    indexing,
    layers,
    movement,
    palettes,
    random,
    recurrent,
    reductions,
    resize,
    windows,
)
