"""Collects the constants of a file. Each weight is stored once, however many arrangements of it the graph uses."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable

import numpy as np

from irbridge.backends.onnx.dialect import Dialect
from irbridge.backends.onnx.draft import DraftNode, Wire
from irbridge.ir import Array, ArrayTensor, DType, Tensor, dtypes
from irbridge.ir.tensors import ViewTensor

_LARGEST_COMPARED = 16
_SMALLEST_SHARED_BYTES = 1 << 16


def identity_of(tensor: Tensor) -> Hashable:
    """Returns a key that is equal for tensors that are the same arrangement of the same data."""
    if isinstance(tensor, ViewTensor):
        return tensor.base, tensor.shape, None if tensor.keeps_order else (tensor.split, tensor.perm)
    return tensor, tensor.shape, None


class ConstantPool:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._wires: dict[Hashable, Wire] = {}
        self.widened: set[tuple[DType, DType]] = set()
        """This pairs the type of each weight that is stored in a wider type with that wider type."""

    def wire(self, tensor: Tensor, hint: str = "") -> Wire:
        is_small = isinstance(tensor, ArrayTensor) and tensor.size <= _LARGEST_COMPARED
        key = (tensor.dtype, tensor.shape, tensor.array().tobytes()) if is_small else identity_of(tensor)
        if key not in self._wires:
            if (stored := self._dialect.stored(tensor.dtype)) is not tensor.dtype:
                self.widened.add((tensor.dtype, stored))
                tensor = tensor.map(stored, np.asarray)
            self._wires[key] = Wire(hint, tensor)
        return self._wires[key]

    def mapped(self, wire: Wire, dtype: DType, function: Callable[[Array], Array]) -> Wire:
        """Returns a constant with the function applied to each element."""
        assert wire.tensor is not None
        return self._wires.setdefault((wire, function), Wire(wire.hint, wire.tensor.map(dtype, function)))

    def zero_point_of(self, weight: Wire, zero_point: Wire) -> Wire:
        """An int8 weight gets one of its own.

        Under session.x64quantprecision, ONNX Runtime names a uint8 copy after it, and fails if it meets a name twice.
        """
        if weight.tensor is None or zero_point.tensor is None or weight.tensor.dtype is not dtypes.INT8:
            return zero_point
        return Wire(zero_point.hint, zero_point.tensor)

    def integers(self, numbers: Iterable[int]) -> Wire:
        """Returns an int64 vector, as shapes, axes and bounds are."""
        key = tuple(numbers)
        if key not in self._wires:
            self._wires[key] = Wire("", ArrayTensor(np.array(key, np.int64)))
        return self._wires[key]

    def share_weights(self, live: set[Wire | None]) -> list[DraftNode]:
        """Makes all but one arrangement of each weight the results of nodes, which runtimes fold when they load."""
        groups: dict[Tensor, list[Wire]] = {}
        for wire in self._wires.values():
            if wire in live and wire.tensor and wire.tensor.nbytes >= _SMALLEST_SHARED_BYTES:
                groups.setdefault(wire.tensor.base if isinstance(wire.tensor, ViewTensor) else wire.tensor, []).append(
                    wire
                )
        nodes: list[DraftNode] = []
        for base, wires in groups.items():
            if len(wires) > 1:
                stored = next((wire for wire in wires if _keeps_order(wire.tensor)), None) or Wire(wires[0].hint, base)
                nodes += (node for wire in wires if wire is not stored for node in self._derive(wire, stored))
        return nodes

    def _derive(self, wire: Wire, stored: Wire) -> list[DraftNode]:
        view, source = wire.tensor, stored.tensor
        assert view is not None and source is not None
        shape, steps = source.shape, []
        if isinstance(view, ViewTensor) and not view.keeps_order:
            steps += [("Reshape", view.split)] * (view.split != shape) + [("Transpose", view.perm)]
            shape = tuple(view.split[axis] for axis in view.perm)
        steps += [("Reshape", view.shape)] * (view.shape != shape)
        moves_nibbles = view.dtype in (dtypes.INT4, dtypes.UINT4) and len(steps) == 1 and steps[0][0] == "Transpose"
        if not steps or not (moves_nibbles or self._dialect.has_kernel("Reshape", view.dtype)):
            return []
        nodes, operand, wire.tensor = [], stored, None
        for (operator, numbers), result in zip(steps, [*(Wire() for _ in steps[1:]), wire]):
            if operator == "Reshape":
                nodes.append(DraftNode(operator, [operand, self.integers(numbers)], [result], {}, ""))
            else:
                nodes.append(DraftNode(operator, [operand], [result], {"perm": numbers}, ""))
            operand = result
        return nodes


def _keeps_order(tensor: Tensor | None) -> bool:
    return not isinstance(tensor, ViewTensor) or tensor.keeps_order
