"""Defines the types of the arguments of a custom operator's rule, which is `function(ops, *inputs, **attributes)`."""

from irbridge.custom.operations import Operations
from irbridge.custom.tensors import Tensor

__all__ = ["Operations", "Tensor"]
