"""Splits MIL text into tokens. They are plain strings, and their places are worked out only for a message."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice

from irbridge import limits
from irbridge.errors import InvalidModelError, quoted

END = ""

_TOKEN = r"""
    tensor<\w++,\ ?\[[0-9?,\ ]*+\]>                     # The usual spelling of a tensor type is one token, for speed.
  | [A-Za-z_][\w@]*+
  | "(?:[^"\\\n]++|\\.?)*+"?
  | ->
  | [-+]?[\w.](?:[\w.]++|(?<=[eEpP])[-+])*+
  | \S
  | \Z
"""
_FLAGS = re.VERBOSE | re.ASCII
_WITH_LINES = re.compile(rf"(?:[\s\xa0]++|//[^\n]*+)*+({_TOKEN})", _FLAGS)
# Where the newlines were lost, the comment in the header would swallow the whole program.
_WITHOUT_LINES = rf"(?:[\s\xa0]++|//(?:(?!\{{\s*+func\b).)*+)*+({_TOKEN})"
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|x([0-9a-fA-F]{2})|(.))")
_CONTROLS = dict(zip("abfnrtv0", "\a\b\f\n\r\t\v\0"))
_WHOLE_STRING = re.compile(r'"((?:[^"\\]++|\\.)*+)"')


class BrokenOffError(InvalidModelError):
    """The text ends before the program does."""


class Tokens:
    """A cursor over the tokens. `items[at]` is the next one, and the last two are always `END`."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._pattern = _WITH_LINES if "\n" in text.strip() else re.compile(_WITHOUT_LINES, _FLAGS)
        self.items: list[str] = self._pattern.findall(self._text)
        self._count = self.items.index(END)
        self.items += [END, END]
        self.at = 0
        self._depth = 0

    def peek(self, ahead: int = 0) -> str:
        return self.items[self.at + ahead]

    def take(self) -> str:
        if (token := self.items[self.at]) == END:
            raise self.unexpected("more")
        self.at += 1
        return token

    def accept(self, token: str) -> bool:
        if self.items[self.at] != token:
            return False
        self.at += 1
        return True

    def expect(self, token: str) -> None:
        if self.items[self.at] != token:
            raise self.unexpected(f"'{token}'")
        self.at += 1

    def name(self) -> str:
        token = self.items[self.at]
        if not (token.isascii() and token.replace("@", "_").isidentifier()) or token[0] == "@":
            raise self.unexpected("a name")
        self.at += 1
        return token

    def string(self) -> str:
        if not (found := _WHOLE_STRING.fullmatch(self.items[self.at])):
            raise self.unexpected("a string in double quotes")
        try:
            text = _ESCAPE.sub(_unescaped, found[1]).encode().decode() if "\\" in found[1] else found[1]
        except (ValueError, OverflowError):
            raise self.error("the string has an escape that is no character") from None
        self.at += 1
        return text

    def listed(self, opening: str, closing: str) -> Iterator[None]:
        """Yields before each item of a comma-separated list, for the caller to read that item."""
        self.expect(opening)
        if self.accept(closing):
            return
        self.descend()
        yield
        while self.items[self.at] == ",":
            self.at += 1
            yield
        if self.items[self.at] != closing:
            raise self.unexpected(f"',' or '{closing}'")
        self.at += 1
        self._depth -= 1

    def descend(self) -> None:
        self._depth += 1
        if self._depth > 2 * limits.MAX_NESTING:  # Room for brackets at the deepest level of control flow.
            raise self.error("brackets are nested beyond the limit")

    def ascend(self) -> None:
        self._depth -= 1

    def unexpected(self, wanted: str) -> InvalidModelError:
        token = self.items[self.at]
        return self.error(f"expected {wanted}, but found {quoted(token) if token else 'the end of the text'}")

    def error(self, cause: str, at: int | None = None) -> InvalidModelError:
        at = self.at if at is None else at
        # A cut may leave the last token incomplete, but a whole program ends in a brace.
        broken = at >= self._count or (at == self._count - 1 and self.items[at] != "}")
        return (BrokenOffError if broken else InvalidModelError)(f"{self.place(at)}: {cause}")

    def place(self, at: int) -> str:
        match = next(islice(self._pattern.finditer(self._text), at, None), None)
        offset = match.start(1) if match else len(self._text)
        line, start = self._text.count("\n", 0, offset) + 1, self._text.rfind("\n", 0, offset)
        return f"line {line}, column {offset - start}"


def _unescaped(match: re.Match[str]) -> str:
    if match[4] is not None:
        return _CONTROLS.get(match[4], match[4])
    return chr(int(match[1] or match[2] or match[3], 16))
