"""Turns a function in memory into protobuf messages, and plans its weights for the blob file."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from irbridge.backends.coreml.program import Block, Operation, Variable
from irbridge.errors import UnsupportedError
from irbridge.formats.coreml import blobs, types, values
from irbridge.formats.coreml.identifiers import sanitized
from irbridge.formats.coreml.schema import Message, mil
from irbridge.ir import Array, DType, Shape, Tensor
from irbridge.ir.dtypes import INT16, INT32, UINT16, UINT32
from irbridge.ir.names import UniqueNames

# Both as coremltools has them.
_SMALLEST_BLOB = 10
_BLOBS_SINCE_IOS_18 = (INT16, UINT16, INT32, UINT32)


class Encoder:
    """Encodes one function. `names` holds those of the ports. Each constant is declared once, in the top block."""

    def __init__(self, main: Message, names: UniqueNames, ios: int, weights: blobs.BlobWriter) -> None:
        self.blobs = weights
        self.operators: Counter[str] = Counter()
        self.origins: Counter[tuple[str, str]] = Counter()
        self._main, self._names, self._ios = main, names, ios
        self._literals: dict[Any, str] = {}
        self._types: dict[tuple[DType, Shape], Message] = {}

    def block(self, block: Block, message: Message) -> None:
        for variable in block.inputs:
            self.declare(variable, message.inputs.add())
        for operation in block.operations:
            self._operation(operation, message)
        message.outputs.extend(variable.name for variable in block.outputs)

    def declare(self, variable: Variable, message: Message) -> None:
        """Fills in a `NamedValueType`."""
        message.name = self._name(variable)
        key = variable.dtype, variable.shape
        if (type := self._types.get(key)) is None:
            type = self._types[key] = mil.ValueType()
            types.set_tensor_type(type, *key)
        message.type.CopyFrom(type)

    def _name(self, variable: Variable) -> str:
        if not variable.name:
            maker = variable.operation.type if variable.operation else "value"
            variable.name = self._names.claim(sanitized(variable.hint) if variable.hint else maker)
        return variable.name

    def _operation(self, operation: Operation, block: Message) -> None:
        self.operators[operation.type] += 1
        self.origins[operation.origin.name, operation.type] += 1
        if operation.is_constexpr:
            self._constexpr(operation, block.operations.add())
            return
        # The constants that it takes are declared before it, and so are those of its blocks.
        bound = {key: self._bind(key, argument) for key, argument in operation.arguments.items()}
        nested = [mil.Block() for _ in operation.blocks]
        for inner, inner_message in zip(operation.blocks, nested):
            self.block(inner, inner_message)
        message = block.operations.add()
        if operation.custom:
            operation.custom(message, bound["operands"], [self._name(result) for result in operation.results])
            return
        inputs = message.inputs
        for key, names in bound.items():
            arguments = inputs[key].arguments
            for name in names:
                arguments.add().name = name
        if nested:
            message.blocks.extend(nested)
        self._finish(message, operation.type, operation.results)

    def _finish(self, message: Message, type: str, results: Any) -> None:
        message.type = type
        for result in results:
            self.declare(result, message.outputs.add())
        values.set_string(message.attributes["name"], results[0].name if results else self._names.claim(type))

    def _constexpr(self, operation: Operation, message: Message) -> None:
        """The operands are given in place: as attributes in the operators of iOS 16, as arguments in later ones."""
        as_attributes = self._ios < 18 or operation.type == "constexpr_affine_dequantize"
        for key, argument in operation.arguments.items():
            if type(argument) is Variable and argument.tensor is None:
                message.inputs[key].arguments.add().name = argument.name
            else:
                self._set_value(
                    message.attributes[key] if as_attributes else message.inputs[key].arguments.add().value, argument
                )
        self._finish(message, operation.type, operation.results)

    def _bind(self, parameter: str, argument: Any) -> list[str]:
        kind = type(argument)
        if kind is Variable:
            return [argument.name or self._constant(parameter, argument)]
        if kind is list:
            return [item.name or self._constant(parameter, item) for item in argument]
        if parameter in ("begin", "end") and np.min(argument) < 0:  # Never shared: coremltools resolves them in place.
            return [self._declare_constant(parameter, argument)]
        key = parameter, kind, argument
        if (name := self._literals.get(key)) is None:
            name = self._literals[key] = self._declare_constant(parameter, argument)
        return [name]

    def _constant(self, parameter: str, variable: Variable) -> str:
        variable.name = self._declare_constant(sanitized(variable.hint) if variable.hint else parameter, variable)
        return variable.name

    def _declare_constant(self, hint: str, data: Any) -> str:
        message = self._main.operations.add()
        message.type = "const"
        value, output = message.attributes["val"], message.outputs.add()
        self._set_value(value, data)
        output.name = name = self._names.claim(hint)
        output.type.CopyFrom(value.type)
        values.set_string(message.attributes["name"], name)
        return name

    def _set_value(self, value: Message, data: Any) -> None:
        if isinstance(data, str):
            values.set_string(value, data)
        elif not isinstance(data, Variable):
            values.set_array(value, _parameter(data))
        elif (tensor := data.tensor) is not None and self._is_blob(tensor):
            shape: Any = data.shape
            values.set_blob(value, tensor.dtype, shape, self.blobs.add(tensor), blobs.WEIGHTS_PATH)
        elif tensor is not None:
            values.set_array(value, tensor.array().reshape(data.shape), tensor.dtype)  # type: ignore[arg-type]

    def _is_blob(self, tensor: Tensor) -> bool:
        if tensor.size < _SMALLEST_BLOB or types.BY_DTYPE[tensor.dtype].blob_code is None:
            return False
        return self._ios >= 18 or tensor.dtype not in _BLOBS_SINCE_IOS_18


def _parameter(data: Any) -> Array:
    """Python's integers are int32."""
    array = np.asarray(data)
    if isinstance(data, np.ndarray) or array.dtype.kind in "bf" or array.dtype == np.uint32:
        return array
    if array.min() < INT32.range[0] or array.max() > INT32.range[1]:
        raise UnsupportedError(f"Core ML's sizes and steps are int32, which does not hold {data}")
    return array.astype(np.int32)
