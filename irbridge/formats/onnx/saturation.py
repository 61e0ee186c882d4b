"""On x86 without VNNI, ONNX Runtime adds pairs of products of an unsigned and a signed byte in int16, and saturates."""

from __future__ import annotations

import numpy as np

from irbridge.ir import Value
from irbridge.ir.dtypes import INT8

_LARGEST_SAFE_WEIGHT = 64
"""Two of its products with 255 fit in int16."""


def may_saturate(factor: Value) -> bool:
    """Says whether the weight's products with unsigned bytes may saturate."""
    if factor.dtype is not INT8:
        return False
    return factor.const is None or np.abs(factor.array(), dtype=np.int16).max(initial=0) > _LARGEST_SAFE_WEIGHT
