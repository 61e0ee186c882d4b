"""Bounds the error that a written TFLite model may add to a quantised result. `verify` holds it to the same."""

ALLOWED_STEPS = {8: 1, 16: 32}
"""These are steps of a result of so many bits. TFLite has no wider values on the way to a 16-bit result, and 32 of
its steps are an eighth of a step of 8 bits."""
