"""Says for each family of ops what TFLite cannot take, what replaces that, and how the rest is written.

Importing registers it.
"""

from irbridge.backends.tflite.operators import (  # noqa: F401
    casts,
    control_flow,
    convolution,
    elementwise,
    for_micro,
    for_npu,
    indexing,
    matrices,
    movement,
    pooling,
    quantization,
    reductions,
    resize,
    sizes,
)
