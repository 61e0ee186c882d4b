"""A subgraph while it is being written, in which operators refer to tensors directly instead of by index."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from irbridge.formats.tflite.records import Operator, Quantization, Sparsity, TensorRecord
from irbridge.ir import Array, ArrayTensor, DType, Origin, Shape, Tensor
from irbridge.ir.dtypes import INT32


class Scaling(NamedTuple):
    """Says that integers stand for `scale * (integer - zero point)`, with one pair in all or one along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0

    @classmethod
    def of(cls, record: Quantization) -> Scaling:
        return cls(tuple(record.scale.tolist()), tuple(record.zero_point.tolist()), record.axis)

    @property
    def is_per_channel(self) -> bool:
        return len(self.scales) > 1

    def dequantized(self, integers: Array) -> Array:
        along = [-1 if axis == self.axis else 1 for axis in range(integers.ndim)]
        return np.reshape(self.scales, along) * (integers - np.reshape(self.zero_points, along))

    def shifted(self, offset: int) -> Scaling:
        """Returns the scaling under which integers that are greater by `offset` stand for the same numbers."""
        return self._replace(zero_points=tuple(point + offset for point in self.zero_points))


UNIT_SCALING = Scaling((1.0,), (0,))


class Blocks(NamedTuple):
    """Says that each run of `size` integers along the last axis has its own scale."""

    scales: Wire
    size: int


@dataclass(eq=False, kw_only=True)
class Wire:
    """A tensor. A variable's handle has no `dtype`, and a constant has `data`."""

    dtype: DType | None
    shape: Shape
    name: str = ""
    data: Tensor | None = None
    scaling: Scaling | None = None
    blocks: Blocks | None = None
    sparsity: Sparsity | None = None
    is_variable: bool = False
    """The tensor persists between calls, and the operator that takes it updates it in place."""
    producer: DraftOperator | None = None

    @classmethod
    def of_integers(cls, numbers: Sequence[Any]) -> Wire:
        data = ArrayTensor(np.array(numbers, np.int32))
        return cls(dtype=INT32, shape=data.shape, data=data)

    def made_by(self, *codes: str) -> DraftOperator | None:
        return self.producer if self.producer and self.producer.code in codes else None


def reshape_operand(shape: Shape) -> Wire | None:
    """Returns the shape as a constant, which may leave one flexible size to the runtime."""
    sizes = [size if isinstance(size, int) else -1 for size in shape]
    return Wire.of_integers(sizes) if sizes.count(-1) <= 1 else None


@dataclass(eq=False, kw_only=True)
class DraftOperator:
    """An operator. None stands for an optional operand that is left out, and an option may be a `DraftGraph`."""

    code: str
    inputs: list[Wire | None]
    outputs: list[Wire]
    options: dict[str, Any]
    origin: Origin
    foreign: Operator | None = None
    """Holds the source's own record of an operator that is copied as it is."""
    intermediates: Sequence[TensorRecord] = ()

    @classmethod
    def making(cls, like: Wire, code: str, inputs: Sequence[Wire], origin: Origin) -> DraftOperator:
        """Returns an operator without options, whose one result has the type, shape and scaling of `like`."""
        y = Wire(dtype=like.dtype, shape=like.shape, scaling=like.scaling)
        y.producer = cls(code=code, inputs=[*inputs], outputs=[y], options={}, origin=origin)
        return y.producer

    @property
    def name(self) -> str:
        return self.foreign.name if self.foreign else self.code

    def operand(self, index: int = 0) -> Wire:
        wire = self.inputs[index]
        assert wire is not None
        return wire

    @property
    def operands(self) -> list[Wire]:
        return [wire for wire in self.inputs if wire is not None]


@dataclass(eq=False, kw_only=True)
class DraftGraph:
    name: str
    inputs: list[Wire] = field(default_factory=list)
    operators: list[DraftOperator] = field(default_factory=list)
    outputs: list[Wire] = field(default_factory=list)

    def graphs(self) -> Iterator[DraftGraph]:
        """Yields this graph and then all that its operators call."""
        yield self
        for operator in self.operators:
            for option in operator.options.values():
                if isinstance(option, DraftGraph):
                    yield from option.graphs()

    def count_uses(self) -> Counter[Wire]:
        return Counter([*self.outputs, *(wire for operator in self.operators for wire in operator.operands)])

    def convert_operands(self, convert: Callable[[DraftOperator, Wire], Sequence[DraftOperator]]) -> None:
        """Puts the operators that `convert` returns for an operand before its reader, which reads the last one's."""
        operators: list[DraftOperator] = []
        for reader in self.operators:
            for place, x in enumerate(reader.inputs):
                if x and (made := convert(reader, x)):
                    operators += made
                    reader.inputs[place] = made[-1].outputs[0]
            operators.append(reader)
        self.operators = operators

    def remove_dead_operators(self) -> None:
        """Drops the operators whose results nothing uses. One without results, or with variables, has an effect."""
        live, kept = set(self.outputs), []
        for operator in reversed(self.operators):
            has_effect = not operator.outputs or any(wire.is_variable for wire in operator.operands)
            if has_effect or not live.isdisjoint(operator.outputs):
                live.update(operator.operands)
                kept.append(operator)
        self.operators = kept[::-1]
