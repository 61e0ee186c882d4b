"""Reads TOSA, as JSON or as a FlatBuffer, from version 0.41 to the draft of 1.1."""

from irbridge.frontends.tosa.reader import operator_names, read

__all__ = ["operator_names", "read"]
