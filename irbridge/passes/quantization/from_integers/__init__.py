"""From integer arithmetic with fixed-point rescaling to float ops between Dequantize and Quantize."""
