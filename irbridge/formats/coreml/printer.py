"""Prints MIL text as Apple's compiler does, except that inputs keep their order, which the compiler would sort."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO

from irbridge.errors import UnsupportedError, quoted
from irbridge.formats.coreml import text_attributes, types, values
from irbridge.formats.coreml.blobs import MODEL_PATH, WEIGHTS_NAME, WEIGHTS_PATH
from irbridge.formats.coreml.identifiers import IDENTIFIER
from irbridge.formats.coreml.schema import OPSET_BY_NAME, Message

_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
_FIRST_WITH_BARE_SCALARS = 18


def write_text(file: BinaryIO, model: Message, weights_name: str = WEIGHTS_NAME) -> None:
    """Prints the program of a `Model` message, with its description in attributes.

    Blob values with the path `WEIGHTS_PATH` refer to `weights_name`, which is relative to the text's folder.
    """
    for piece in _Printer(model, weights_name).program():
        file.write(piece.encode())


def string_literal(text: str) -> str:
    if text.isprintable() and '"' not in text and "\\" not in text:
        return f'"{text}"'
    return f'"{"".join(_ESCAPES.get(c) or (c if c.isprintable() else _escaped(ord(c))) for c in text)}"'


def _escaped(code: int) -> str:
    return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"


def _float_literal(number: float) -> str:
    if not math.isfinite(number):
        return str(number)
    digits, exponent = number.hex().split("p")
    return f"{digits.rstrip('0').rstrip('.')}p{exponent}"


def _plain_literal(data: Any) -> str:
    match data:
        case bool():
            return "true" if data else "false"
        case int():
            return str(data)
        case float():
            return _float_literal(data)
        case str():
            return string_literal(data)
        case dict():
            return _braces(_braces(map(_plain_literal, pair)) for pair in data.items())
    return f"[{', '.join(map(_plain_literal, data))}]"


def _braces(items: Iterable[str]) -> str:
    return f"{{{', '.join(items)}}}"


def _name(name: str) -> str:
    if not IDENTIFIER.fullmatch(name):
        raise UnsupportedError(f"{quoted(name)} is no name that MIL text allows")
    return name


def _size(dimension: Message) -> str:
    return "?" if (size := types.size_of(dimension)) is None else str(size)


def _bracketed(attributes: Mapping[str, str]) -> str:
    return f"[{', '.join(f'{_name(key)} = {text}' for key, text in sorted(attributes.items()))}]" if attributes else ""


class _Printer:
    def __init__(self, model: Message, weights_name: str) -> None:
        self._program, self._description = model.mlProgram, model.description
        self._weights_path = MODEL_PATH + weights_name
        newest = max(OPSET_BY_NAME[function.opset].ios for function in self._program.functions.values())
        self._bare_scalars = newest >= _FIRST_WITH_BARE_SCALARS
        self._string = self._scalar_type("string")
        self._types: dict[bytes, str] = {}

    def program(self) -> Iterator[str]:
        attributes = self._attributes(self._program)
        if description := text_attributes.description_text(self._description):
            attributes[text_attributes.DESCRIPTION] = f"{self._string}({string_literal(description)})"
        yield f"program({'1.3' if self._bare_scalars else '1.0'})\n"
        yield f"{_bracketed(attributes)}\n{{\n" if attributes else "{\n"
        for name, function in sorted(self._program.functions.items()):
            attributes = self._attributes(function) | self._flexible_shapes(name)
            block = function.block_specializations[function.opset]
            yield f"    func {_name(name)}<{OPSET_BY_NAME[function.opset].tag}>"
            yield from self._block(block, function.inputs, attributes, " " * 8)
            yield ";\n"
        yield "}"

    def _flexible_shapes(self, function: str) -> dict[str, str]:
        if not (sections := text_attributes.flexible_sections(self._description, function)):
            return {}
        kinds = ", ".join(f"tuple<{self._string}, {kind.format(string=self._string)}>" for _, kind, _ in sections)
        data = ", ".join(f'("{key}", {_plain_literal(data)})' for key, _, data in sections)
        return {text_attributes.FLEXIBLE_SHAPES: f"tuple<{kinds}>(({data}))"}

    def _block(self, block: Message, inputs: Message, attributes: Mapping[str, str], indent: str) -> Iterator[str]:
        yield f"({self._declarations(inputs)}){' ' if attributes else ''}{_bracketed(attributes)} {{\n"
        for operation in block.operations:
            yield f"{indent}    {self._statement(operation)}"
            for nested in operation.blocks:
                yield f"\n{indent}        "
                yield from self._block(nested, nested.inputs, self._attributes(nested), indent + " " * 8)
            yield ";\n"
        yield f"{indent}}} -> ({', '.join(map(_name, block.outputs))})"

    def _statement(self, operation: Message) -> str:
        results, inputs = self._declarations(operation.outputs), operation.inputs
        arguments = ", ".join(f"{_name(key)} = {self._argument(inputs[key].arguments)}" for key in sorted(inputs))
        call = f"{_name(operation.type)}({arguments}){_bracketed(self._attributes(operation))}"
        return f"{results} = {call}" if results else call

    def _argument(self, bindings: Message) -> str:
        texts = [self._value(item.value) if item.HasField("value") else _name(item.name) for item in bindings]
        return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"

    def _declarations(self, named_types: Message) -> str:
        return ", ".join(f"{self._type(item.type)} {_name(item.name)}" for item in named_types)

    def _attributes(self, owner: Message) -> dict[str, str]:
        return {key: self._value(value) for key, value in owner.attributes.items()}

    def _scalar_type(self, element: str) -> str:
        return element if self._bare_scalars else f"tensor<{element}, []>"

    def _type(self, value_type: Message) -> str:
        if (key := value_type.SerializeToString()) not in self._types:
            self._types[key] = self._spell_type(value_type)
        return self._types[key]

    def _spell_type(self, value_type: Message) -> str:
        match value_type.WhichOneof("type"):
            case "listType":
                return f"list<{self._type(value_type.listType.type)}, {_size(value_type.listType.length)}>"
            case "tupleType":
                return f"tuple<{', '.join(map(self._type, value_type.tupleType.types))}>"
            case "dictionaryType":
                kind = value_type.dictionaryType
                return f"dict<{self._type(kind.keyType)}, {self._type(kind.valueType)}>"
            case "stateType":
                return f"state<{self._type(value_type.stateType.wrappedType)}>"
        tensor = value_type.tensorType
        element, sizes = types.BY_CODE[tensor.dataType].text, ", ".join(map(_size, tensor.dimensions))
        if types.PIXEL_FORMAT in tensor.attributes:
            return f"pixel_buffer<{_name(values.read_plain(tensor.attributes[types.PIXEL_FORMAT]))}, shape=[{sizes}]>"
        return f"tensor<{element}, [{sizes}]>" if sizes else self._scalar_type(element)

    def _value(self, value: Message) -> str:
        return f"{self._type(value.type)}({self._literal(value)})"

    def _literal(self, value: Message) -> str:
        if value.HasField("blobFileValue"):
            blob = value.blobFileValue
            path = string_literal(self._weights_path if blob.fileName == WEIGHTS_PATH else blob.fileName)
            return f"BLOBFILE(path = {self._string}({path}), offset = {self._scalar_type('uint64')}({blob.offset}))"
        immediate = value.immediateValue
        match immediate.WhichOneof("value"):
            case "list":
                return f"[{', '.join(map(self._literal, immediate.list.values))}]"
            case "tuple":
                return f"({', '.join(map(self._literal, immediate.tuple.values))})"
            case "dictionary":
                pairs = immediate.dictionary.values
                return _braces(_braces((self._literal(pair.key), self._literal(pair.value))) for pair in pairs)
        dtype, array = values.read_array(value)
        return _plain_literal((array.astype(float) if dtype.is_float else array).tolist())
