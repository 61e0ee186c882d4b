"""The options of reading and writing, checked once."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from irbridge.errors import UsageError, quoted

FORMATS = ("onnx", "tosa", "coreml")
PRECISIONS = ("keep", "fp32", "fp16")
IO_LAYOUTS = ("keep", "nhwc", "nchw")
READING_KEYWORDS = ("source_format", "shapes", "dims", "inputs", "outputs", "function")


class ReadOptions(NamedTuple):
    shapes: Mapping[str, tuple[int, ...]] = {}
    dims: Mapping[str, int] = {}
    """Named dimensions that are pinned."""
    ranges: Mapping[str, tuple[int, int]] = {}
    """Named dimensions that are bounded."""
    inputs: tuple[str, ...] | None = None
    outputs: tuple[str, ...] | None = None
    function: str | None = None

    @classmethod
    def checked(
        cls,
        shapes: Mapping[str, Iterable[int]] | None = None,
        dims: Mapping[str, int | tuple[int, int]] | None = None,
        inputs: Iterable[str] | None = None,
        outputs: Iterable[str] | None = None,
        function: str | None = None,
    ) -> ReadOptions:
        pinned, ranges = {}, {}
        for name, given in (dims or {}).items():
            sizes = _sizes(given if isinstance(given, Iterable) else (given, given), f"dimension {quoted(name)}")
            if len(sizes) != 2 or sizes[0] > sizes[1]:
                raise UsageError(f"dimension {quoted(name)} needs a size, or a lower and an upper bound in order")
            if sizes[0] == sizes[1]:
                pinned[name] = sizes[0]
            else:
                ranges[name] = sizes[0], sizes[1]
        fixed = {name: _sizes(shape, f"the shape of {quoted(name)}") for name, shape in (shapes or {}).items()}
        return cls(fixed, pinned, ranges, _names(inputs), _names(outputs), function)


class WriteOptions(NamedTuple):
    precision: str = "keep"
    dequantize: bool = False
    io_layout: str = "keep"
    integer_io: bool = False
    opset: int | None = None
    deployment_target: str | None = None

    def checked(self, target_format: str) -> WriteOptions:
        check_choice("precision", self.precision, PRECISIONS)
        check_choice("io_layout", self.io_layout, IO_LAYOUTS)
        if self.opset is not None and target_format != "onnx":
            raise UsageError("--opset applies only when the target is ONNX")
        if self.deployment_target is not None and target_format != "coreml":
            raise UsageError("--deployment-target applies only when the target is Core ML")
        return self

    @property
    def transforms(self) -> bool:
        """Whether the options ask for a graph other than the source's."""
        return self.precision != "keep" or self.io_layout != "keep" or self.dequantize or self.integer_io


def check_choice(name: str, given: object, choices: tuple[str, ...]) -> None:
    if given not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}, not {quoted(given)}")


def _sizes(given: Any, what: str) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, given))
    except TypeError:
        raise UsageError(f"{what} must be made of integers, not {quoted(given)}") from None
    if min(sizes, default=0) < 0:
        raise UsageError(f"{what} has a negative size")
    return sizes


def _names(given: Iterable[str] | None) -> tuple[str, ...] | None:
    if given is None:
        return None
    return tuple(dict.fromkeys([given] if isinstance(given, str) else given)) or None
