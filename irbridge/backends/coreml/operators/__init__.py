"""By op family: what MIL cannot take, what replaces that, and how the rest is written. Importing registers it all."""

from irbridge.backends.coreml.operators import (  # noqa: F401
    casts,
    compression,
    control_flow,
    elementwise,
    indexing,
    layers,
    movement,
    random,
    recurrent,
    reductions,
    resize,
    windows,
)
