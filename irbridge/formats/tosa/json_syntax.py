"""Parses the JSON that flatc reads: it allows bare words, single quotes, comments, trailing commas, hex and nan."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

import numpy as np

from irbridge import limits
from irbridge.errors import InvalidModelError, quoted

_GAP = r"(?:\s++|//[^\n]*+|/\*.*?\*/)*+"
_STRING = r""""(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'"""
_TOKEN = re.compile(rf"{_GAP}({_STRING}|[\w.+$-]++|.|\Z)", re.S | re.A)
_PLAIN_KEY = re.compile(r'\s*+(?:"(\w++)"|(\w++))\s*+:', re.A)
_FLAT_LIST = re.compile(r"\[[^][{}]{0,512}+\]")
_DIGIT_LIST = re.compile(r"\[\s*+\d", re.A)
_ESCAPE = re.compile(r"\\(?:u[dD][89abAB]\w\w\\u\w{4}|u\w{4}|x[0-9a-fA-F]{2}|.)", re.A)
_WORDS = {"true": True, "false": False, "null": None}
_BYTE_LIST_STEP = 1 << 18
_LONGEST_NUMBER = 400


class JsonObject(dict[str, tuple[Any, int]]):
    """Maps each key to its value and its position in the text. A long list of the numbers 0 to 255 is bytes."""

    __slots__ = ()


def place(text: str, position: int) -> str:
    line, column = text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position)
    return f"line {line}, column {column}"


def parse(text: str) -> Any:
    """Parses a whole text. A bare word that is no number or keyword becomes a string."""
    parser = _Parser(text)
    value = parser.value(parser.token(), 0)
    if rest := parser.token():
        raise parser.unexpected(rest, "the end of the text")
    return value


def number(word: str) -> int | float | None:
    if len(word) <= _LONGEST_NUMBER and word.isascii() and "_" not in word:
        is_hex = word.lstrip("+-")[:2].lower() == "0x"
        with suppress(ValueError):
            return int(word, 16 if is_hex else 10)
        with suppress(ValueError, OverflowError):
            return float.fromhex(word) if is_hex else float(word)
    return None


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._start = self._end = 0  # These delimit the last token.

    def token(self) -> str:
        """Returns the next token, which is empty at the end of the text."""
        found: Any = _TOKEN.match(self._text, self._end)
        self._start, self._end = found.span(1)
        return found[1]

    def _error(self, cause: str) -> InvalidModelError:
        return InvalidModelError(f"{place(self._text, self._start)}: {cause}")

    def unexpected(self, token: str, expected: str) -> InvalidModelError:
        if token in ('"', "'") or self._text.startswith("/*", self._start):
            return self._error(f"{'a comment' if token == '/' else 'a string'} is never closed")
        return self._error(f"expected {expected}, but {f'found {quoted(token)}' if token else 'the text ends'}")

    def value(self, token: str, depth: int) -> Any:
        if token in ("{", "["):
            if depth >= limits.MAX_NESTING:
                raise self._error(f"brackets are nested beyond the limit of {limits.MAX_NESTING}")
            return self._object(depth + 1) if token == "{" else self._list(depth + 1)
        if token in _WORDS:
            return _WORDS[token]
        parsed = None if token[:1] in "\"'" else number(token)
        return self._name(token, "a value") if parsed is None else parsed

    def _name(self, token: str, expected: str) -> str:
        if len(token) > 1 and token[0] in "\"'":
            return self._unescaped(token[1:-1]) if "\\" in token else token[1:-1]
        if not token.isascii() or not (token[:1].isalpha() or token.startswith(("_", "$"))):
            raise self.unexpected(token, expected)
        return token

    def _unescaped(self, body: str) -> str:
        """Resolves a string's escapes. One of the form \\xNN is one byte of UTF-8."""

        def replace(found: re.Match[str]) -> str:
            if found[0][1] == "x" and found[0][2:]:
                return bytes.fromhex(found[0][2:]).decode(errors="surrogateescape")
            return "'" if found[0] == "\\'" else json.loads(f'"{found[0]}"')

        try:
            return _ESCAPE.sub(replace, body).encode(errors="surrogateescape").decode()
        except ValueError:
            raise self._error("a string has an unknown escape, or one that is no character") from None

    def _object(self, depth: int) -> JsonObject:
        members = JsonObject()
        while (key := self._key()) is not None:
            token = self.token()
            if key in members:
                raise self._error(f"the key {quoted(key)} is repeated")
            position = self._start
            members[key] = self.value(token, depth), position
            if not self._continues("}"):
                break
        return members

    def _key(self) -> str | None:
        """Returns the next key of an object, or None at its closing brace."""
        if plain := _PLAIN_KEY.match(self._text, self._end):
            self._end = plain.end()
            return plain[1] or plain[2]
        if (token := self.token()) == "}":
            return None
        key = self._name(token, "a key")
        if (token := self.token()) != ":":
            raise self.unexpected(token, "':'")
        return key

    def _continues(self, closer: str) -> bool:
        if (token := self.token()) not in (",", closer):
            raise self.unexpected(token, f"',' or '{closer}'")
        return token == ","

    def _list(self, depth: int) -> list[Any] | bytes:
        if (quick := self._plain_list()) is not None:
            return quick
        items = []
        while (token := self.token()) != "]":
            items.append(self.value(token, depth))
            if not self._continues("]"):
                break
        return items

    def _plain_list(self) -> list[Any] | bytes | None:
        """Parses the common kinds of list in one step, for speed. Returns None for any other list."""
        if short := _FLAT_LIST.match(self._text, self._start):
            with suppress(ValueError):
                items = None if "\\" in short[0] else json.loads(short[0])
                self._end = self._end if items is None else short.end()
                return items
        elif _DIGIT_LIST.match(self._text, self._start) and (end := self._text.find("]", self._end)) > 0:
            data = _byte_list(self._text, self._end, end)
            self._end = self._end if data is None else end + 1
            return data
        return None


def _byte_list(text: str, start: int, end: int) -> bytes | None:
    pieces = []
    while start < end:
        stop = text.find(",", start + _BYTE_LIST_STEP, end) + 1 or end
        if (piece := _bytes_in(text[start:stop].encode(errors="replace"))) is None:
            return None
        pieces.append(piece)
        start = stop
    return b"".join(pieces)


def _bytes_in(raw: bytes) -> bytes | None:
    """Parses text such as `1, 2, 3`, with or without a last comma. Returns None unless it holds only bytes."""
    compact = raw.translate(None, b" \t\r\n")
    if not compact or compact.translate(None, b"0123456789,"):
        return None if compact else b""
    characters = np.frombuffer(b",,," + compact.removesuffix(b",") + b",", np.uint8)
    commas = np.flatnonzero(characters == ord(","))[2:]
    lengths, ends = np.diff(commas) - 1, commas[1:]
    is_digit = np.frombuffer(raw + b",", np.uint8) >= ord("0")
    splits_a_number = np.count_nonzero(is_digit[:-1] > is_digit[1:]) != len(ends)
    if splits_a_number or lengths.min() < 1 or lengths.max() > 3:
        return None
    digits = np.maximum(characters, ord("0")).astype(np.uint16) - ord("0")  # A comma counts as 0.
    values = digits[ends - 1] + 10 * digits[ends - 2] + 100 * digits[ends - 3] * (lengths == 3)
    return values.astype(np.uint8).tobytes() if values.max() < 256 else None
