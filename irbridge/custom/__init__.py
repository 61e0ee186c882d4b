"""Custom operators. A rule is `function(ops, *inputs, **attributes)`; these are the types of its arguments."""

from irbridge.custom.operations import Operations
from irbridge.custom.tensors import Tensor

__all__ = ["Operations", "Tensor"]
