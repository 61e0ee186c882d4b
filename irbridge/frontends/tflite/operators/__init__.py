"""Holds the rules that read TFLite's operators, by family. Importing this package registers all of them."""

from irbridge.frontends.tflite.operators import (  # noqa: F401
    control_flow,
    creation,
    detection,
    elementwise,
    ethos_u,
    indexing,
    linear_algebra,
    mediapipe,
    movement,
    recurrent,
    reductions,
    resize,
    signals,
    slicing,
    windows,
)
from irbridge.frontends.tflite.registry import RULES

__all__ = ["RULES"]
