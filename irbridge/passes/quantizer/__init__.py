"""Moved to `passes.quantization.calibration`."""
