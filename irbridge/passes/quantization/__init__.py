"""Turn float ops between Dequantize and Quantize into integer ops, and move quantisation out of the boundary."""

from irbridge.passes.quantization.boundary import drop_boundary_quantization
from irbridge.passes.quantization.fuse import fuse_quantization

__all__ = ["drop_boundary_quantization", "fuse_quantization"]
