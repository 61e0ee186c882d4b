"""Parses the types and values of MIL text."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from irbridge import limits
from irbridge.formats.coreml import types, values
from irbridge.formats.coreml.lexer import Tokens
from irbridge.formats.coreml.schema import Message, mil
from irbridge.ir import dtypes

_CONSTRUCTORS = frozenset({"tensor", "list", "tuple", "dict", "state", "pixel_buffer", "tensor_buffer"})
_TYPE_WORDS = _CONSTRUCTORS | types.BY_TEXT.keys()
_BOOLS = {"true": True, "false": False}


def starts_type(token: str) -> bool:
    return token in _TYPE_WORDS or token.startswith("tensor<")


def _number(token: str, element: types.ElementType) -> Any:
    """Parses a number of this type. Raises ValueError, KeyError or OverflowError if the token is not one."""
    if element.dtype.is_float:
        return float.fromhex(token) if "x" in token or "X" in token else float(token)
    if element.dtype is dtypes.BOOL:
        return _BOOLS[token]
    number, (low, high) = int(token), element.dtype.range
    if not low <= number <= high:
        raise OverflowError(token)
    return number


class ValueParser:
    """Parses types and values. A type whose <...> was stripped stays empty, and its value is read by its brackets."""

    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.first_stripped: int | None = None
        """The token at which a type was first found stripped."""
        self._known_types: dict[str, Message] = {}

    def note_stripped(self) -> None:
        if self.first_stripped is None:
            self.first_stripped = self.tokens.at

    def type(self, target: Message) -> None:
        tokens, word = self.tokens, self.tokens.peek()
        if word in self._known_types:
            tokens.at += 1
            target.CopyFrom(self._known_types[word])
        elif word in types.BY_TEXT or word.startswith("tensor<"):
            self._known_types[word] = self._one_token_type(word)
            self.type(target)
        elif word not in _CONSTRUCTORS:
            raise tokens.unexpected("a type")
        elif tokens.peek(1) == "<":
            tokens.at += 1
            self._constructed_type(word, target)
        else:
            self._stripped_type(word, target)

    def _one_token_type(self, word: str) -> Message:
        name, _, sizes = word.removeprefix("tensor<").removesuffix("]>").replace(" ", "").partition(",[")
        if name not in types.BY_TEXT:
            raise self.tokens.error(f"'{name[:40]}' is no element type")
        shape, value_type = [self._size_in(size) for size in sizes.split(",")] if sizes else [], mil.ValueType()
        self._set_tensor_type(value_type, types.BY_TEXT[name], shape)
        return value_type

    def _set_tensor_type(self, target: Message, element: types.ElementType, shape: list[int | None]) -> None:
        if len(shape) > limits.MAX_RANK:
            raise self.tokens.error(f"rank {len(shape)} is beyond the limit of {limits.MAX_RANK}")
        types.set_tensor_type(target, element.dtype, shape)

    def _size_in(self, text: str) -> int | None:
        if text != "?" and not (text.isascii() and text.isdigit() and len(text) < 19):
            raise self.tokens.unexpected("sizes that are whole numbers or '?'")
        return None if text == "?" else int(text)

    def _size(self) -> int | None:
        size = self._size_in(self.tokens.peek())
        self.tokens.at += 1
        return size

    def _sizes(self) -> list[int | None]:
        return [self._size() for _ in self.tokens.listed("[", "]")]

    def _constructed_type(self, word: str, target: Message) -> None:
        tokens = self.tokens
        if word == "tuple":
            target.tupleType.SetInParent()
            for _ in tokens.listed("<", ">"):
                self.type(target.tupleType.types.add())
            return
        tokens.expect("<")
        tokens.descend()
        if word == "state":
            self.type(target.stateType.wrappedType)
        elif word == "dict":
            self.type(target.dictionaryType.keyType)
            tokens.expect(",")
            self.type(target.dictionaryType.valueType)
        elif word == "list":
            self.type(target.listType.type)
            tokens.expect(",")
            types.set_dimension(target.listType.length, self._size())
        else:
            self._array_type(word, target)
        tokens.ascend()
        tokens.expect(">")

    def _array_type(self, word: str, target: Message) -> None:
        tokens, element = self.tokens, types.BY_TEXT.get("uint8" if word == "pixel_buffer" else self.tokens.peek())
        if element is None:
            raise tokens.unexpected("an element type")
        if word == "pixel_buffer":
            values.set_string(target.tensorType.attributes[types.PIXEL_FORMAT], tokens.name())
        else:
            tokens.at += 1
        tokens.expect(",")
        if word != "tensor":
            tokens.expect("shape")
            tokens.expect("=")
        self._set_tensor_type(target, element, self._sizes())
        # The strides and the interleaving of a buffer say where its elements lie in memory, not what they are.
        while word != "tensor" and tokens.accept(","):
            if not (tokens.accept("strides") or tokens.accept("interleave_factors")):
                raise tokens.unexpected("'strides' or 'interleave_factors'")
            tokens.expect("=")
            self._sizes()

    def _stripped_type(self, word: str, target: Message) -> None:
        """Skips a type that lost all text from '<' to '>'. A nested one leaves debris such as `tuple>>, tuple>>>`."""
        tokens = self.tokens
        tokens.at += 1
        if not tokens.peek():
            raise tokens.unexpected("'<'")
        self.note_stripped()
        while (token := tokens.peek()) in (">", ",", "?") or token.isdigit() or self._is_debris(token):
            tokens.at += 1
        if word == "state":
            target.stateType.SetInParent()
        elif word == "pixel_buffer":
            values.set_string(target.tensorType.attributes[types.PIXEL_FORMAT], "")

    def _is_debris(self, token: str) -> bool:
        return token in _TYPE_WORDS and self.tokens.peek(-1) == ","

    def value(self, target: Message) -> None:
        self.type(target.type)
        self.tokens.expect("(")
        self._literal(target)
        self.tokens.expect(")")

    def _literal(self, target: Message) -> None:
        """Reads a literal into `target`, which already has its type."""
        tokens, kind, immediate = self.tokens, target.type.WhichOneof("type"), target.immediateValue
        if tokens.accept("BLOBFILE"):
            self._blob(target)
        elif kind == "tensorType":
            self._tensor(target)
        elif kind == "dictionaryType" or (kind is None and tokens.peek() == "{"):
            self._dictionary(target)
        elif kind == "listType" or (kind is None and tokens.peek() == "["):
            immediate.list.SetInParent()
            for _ in tokens.listed("[", "]"):
                self._member(immediate.list.values.add(), target.type.listType.type)
        elif kind == "tupleType" or (kind is None and tokens.peek() == "("):
            self._tuple(target)
        elif kind is None:
            self._untyped_scalar(target)
        else:
            raise tokens.error("a state has no literal")

    def _member(self, target: Message, value_type: Message) -> None:
        target.type.CopyFrom(value_type)
        self._literal(target)

    def _dictionary(self, target: Message) -> None:
        tokens, kind, dictionary = self.tokens, target.type.dictionaryType, target.immediateValue.dictionary
        dictionary.SetInParent()
        for _ in tokens.listed("{", "}"):
            pair = dictionary.values.add()
            tokens.expect("{")
            self._member(pair.key, kind.keyType)
            tokens.expect(",")
            self._member(pair.value, kind.valueType)
            tokens.expect("}")

    def _tuple(self, target: Message) -> None:
        kinds = iter(target.type.tupleType.types)
        target.immediateValue.tuple.SetInParent()
        for _ in self.tokens.listed("(", ")"):
            if (kind := next(kinds, None)) is None and target.type.HasField("tupleType"):
                raise self.tokens.error("the tuple has more items than its type")
            self._member(target.immediateValue.tuple.values.add(), mil.ValueType() if kind is None else kind)

    def _untyped_scalar(self, target: Message) -> None:
        token = self.tokens.peek()
        whole = token.lstrip("+-").isdigit()
        name = "string" if token[:1] == '"' else "bool" if token in _BOOLS else "int64" if whole else "fp64"
        target.type.tensorType.dataType = types.BY_TEXT[name].code
        self._tensor(target)

    def _blob(self, target: Message) -> None:
        tokens, start, fields = self.tokens, self.tokens.at, {}
        for _ in tokens.listed("(", ")"):
            key, field = tokens.name(), mil.Value()
            tokens.expect("=")
            self.value(field)
            fields[key] = values.read_plain(field) if field.immediateValue.HasField("tensor") else None
        path, offset = fields.get("path"), fields.get("offset")
        if len(fields) != 2 or not isinstance(path, str) or not isinstance(offset, int) or offset < 0:
            raise tokens.error("BLOBFILE takes a string 'path' and an unsigned 'offset'", start)
        target.blobFileValue.fileName, target.blobFileValue.offset = path, offset

    def _tensor(self, target: Message) -> None:
        tokens, start = self.tokens, self.tokens.at
        items: list[Any] = []
        element, sizes = types.read_tensor_type(target.type.tensorType)
        shape = self._nested(element, items)
        if shape != sizes:
            if not _may_fill(shape, sizes or ()):
                declared = ", ".join("?" if size is None else str(size) for size in sizes or ())
                raise tokens.error(f"the literal has the shape {list(shape)}, but its type has [{declared}]", start)
            if None in (sizes or ()) and (len(shape) > 1 or element.field == "bytes"):
                target.type.tensorType.ClearField("dimensions")
                types.set_tensor_type(target.type, element.dtype, shape)
        if element.field in ("strings", "ints", "bools"):
            getattr(target.immediateValue.tensor, element.field).values.extend(items)
            return
        with np.errstate(over="ignore"):
            values.set_elements(target, np.array(items, element.dtype.numpy), element.dtype)

    def _nested(self, element: types.ElementType, items: list[Any]) -> tuple[int, ...]:
        """Appends the elements of a literal to `items`, and returns its shape."""
        tokens, start = self.tokens, self.tokens.at
        if tokens.items[start] == "[":
            shapes = [self._nested(element, items) for _ in tokens.listed("[", "]")]
            if len(set(shapes)) > 1:
                raise tokens.error("the rows of the literal differ in shape", start)
            return len(shapes), *(shapes[0] if shapes else ())
        if element is types.STRING:
            items.append(tokens.string())
            return ()
        try:
            items.append(_number(tokens.items[start], element))
        except (ValueError, KeyError, OverflowError):
            raise tokens.unexpected(f"a value of type {element.text}") from None
        tokens.at += 1
        return ()


def _may_fill(shape: tuple[int, ...], sizes: types.Sizes) -> bool:
    """Other writers than Apple's may give the elements as one flat list, and an empty list hides its inner sizes."""
    if None in sizes:
        return len(shape) == len(sizes) and all(size in (None, found) for size, found in zip(sizes, shape))
    count = math.prod(size or 0 for size in sizes)
    return math.prod(shape) == count and (len(shape) <= 1 or count == 0)
