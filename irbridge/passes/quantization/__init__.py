"""Holds the passes that make, compress and convert quantised models.

`core` holds what the other parts share: quantisation parameters, the channels of a weight, and building QDQ nodes.
Start reading there. On it stand four passes:

- `calibration` quantises a float model from samples, and gives float ops between Quantize and Dequantize (QDQ).
- `weight_only` compresses the weights alone, or expands them again.
- `to_integers` turns QDQ into integer arithmetic, for targets that compute in integers.
- `from_integers` turns integer arithmetic back into QDQ.

A target says what it allows in its `QuantizationConstraints`.
"""
