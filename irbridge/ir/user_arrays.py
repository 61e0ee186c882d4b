"""Turns what a caller passes as data into NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from irbridge.errors import UsageError, printable
from irbridge.ir.dtypes import Array


def is_torch_tensor(given: Any) -> bool:
    return hasattr(given, "detach") and hasattr(given, "is_floating_point")


def as_array(given: Any) -> Array:
    """Accepts what NumPy does, and PyTorch tensors that need a gradient, lie on a GPU or have a type NumPy lacks."""
    try:
        if is_torch_tensor(given):
            given = given.detach().cpu()
            if given.is_floating_point() and given.element_size() < 4:
                given = given.float()
        return np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"cannot read it as an array: {printable(str(error))}") from None
