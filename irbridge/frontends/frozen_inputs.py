"""Checks and shapes the values that `--constant` gives to inputs."""

from __future__ import annotations

import math
import os
from typing import Any

import numpy as np

from irbridge.errors import Remedy, UsageError, printable, quoted
from irbridge.ir import Array, DType, Shape, dims
from irbridge.ir.dtypes import UNKNOWN, held_exactly
from irbridge.ir.types import shapes_fit
from irbridge.ir.user_arrays import as_array


def frozen_value(name: str, given: Any, dtype: DType, shape: Shape | None) -> Array:
    """Shapes the given value for an input. One number fills a fixed shape, and a flat list is reshaped."""
    if dtype is UNKNOWN:
        raise UsageError(f"{Remedy('constants')} names {quoted(name)}, which is no numeric tensor")
    try:
        array = as_array(np.load(given) if isinstance(given, str | os.PathLike) else given)
    except (OSError, ValueError, EOFError, UsageError) as error:
        cause = printable(str(getattr(error, "strerror", None) or error))
        raise UsageError(
            f"{Remedy('constants')} cannot read the value of {quoted(name)} as an array: {cause}"
        ) from None
    if (converted := held_exactly(array, dtype)) is None:
        raise UsageError(
            f"input {quoted(name)} is {dtype}, which cannot hold the value that {Remedy('constants')} gives"
        )
    if shape is None or shapes_fit(shape, converted.shape):
        return converted
    known = [size if isinstance(size, int) else -1 for size in shape]
    if converted.size == 1 and -1 not in known:
        return np.full(known, converted.reshape(()))
    count = math.prod(size for size in known if size != -1)
    fills = count and not converted.size % count if -1 in known else converted.size == count
    if converted.ndim <= 1 and known.count(-1) <= 1 and fills:
        return converted.reshape(known)
    cause = f"input {quoted(name)} has shape {list(shape)}, but {Remedy('constants')} gives {list(converted.shape)}"
    if converted.size == 1 and (names := dims.symbols_in(shape)):
        cause += f"; one number fills only a fixed shape, so pass {dims.pin(names)}"
    raise UsageError(cause)
