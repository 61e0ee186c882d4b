"""Parses a ModelProto in protobuf's text format, also as it comes when copied from a code viewer."""

from __future__ import annotations

import re
from typing import NamedTuple

from google.protobuf import text_format

from irbridge import limits
from irbridge.errors import InvalidModelError, printable
from irbridge.formats.onnx.protos import Message, ModelProto

_MOST_TITLE_LINES = 10
_LONGEST_CAUSE = 160
_NUMBER_BEFORE_LINE = re.compile(r"\s*(\d{1,9})(?:[ \t:|]|$)")
_STRING_COMMENT_OR_BRACKET = re.compile(r"""("(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?|#.*)|[{<}>]""")
_KNOWN_ESCAPES = re.compile(r"""(?:[^\\]++|\\(?![4-7][0-7]{2})[0-7xuUabfnrtv\\'"])*+""")


class ParsedText(NamedTuple):
    model: Message
    had_line_numbers: bool


def parse_text(text: str) -> ParsedText:
    lines = _without_line_numbers(text.split("\n"))
    text = text if lines is None else "\n".join(lines)
    _check_tokens(text)
    try:
        return ParsedText(text_format.Parse(text, ModelProto()), lines is not None)
    except text_format.ParseError as error:
        place = f"line {error.GetLine()}, column {error.GetColumn()}: " if error.GetLine() else ""
        # The library's message repeats the place and quotes the whole line, which may hold megabytes of weights.
        cause = re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error), flags=re.DOTALL)
        raise InvalidModelError(place + printable(cause[:_LONGEST_CAUSE])) from None
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidModelError(f"the text has a bad value: {printable(str(error)[:_LONGEST_CAUSE])}") from None


def _without_line_numbers(lines: list[str]) -> list[str] | None:
    """Blanks out line numbers before or above the lines. It returns None unless all after a title count from 1."""
    numbers = (_NUMBER_BEFORE_LINE.match(line) for line in lines[:_MOST_TITLE_LINES])
    title = next((index for index, number in enumerate(numbers) if number and number[1] == "1"), None)
    if title is None or any("{" in line or "[" in line for line in lines[:title]):
        return None
    kept, expected, may_lack_number = [""] * title, 1, False
    for line in lines[title:]:
        number = _NUMBER_BEFORE_LINE.match(line)
        if number and int(number[1]) == expected:
            line, expected = " " * number.end() + line[number.end() :], expected + 1
            may_lack_number = not line.strip()
        elif line.strip():
            if not may_lack_number:
                raise InvalidModelError(f"line {len(kept) + 1}: the text has line numbers, but {expected} is missing")
            may_lack_number = False
        kept.append(line)
    return kept


def _check_tokens(text: str) -> None:
    """Checks the text first, since protobuf's parser recurses, keeps unknown escapes, and names no place at a cut."""
    opened: list[int] = []
    for found in _STRING_COMMENT_OR_BRACKET.finditer(text):
        if found[1] is None and found[0] in "{<":
            opened.append(found.start())
            if len(opened) > 3 * limits.MAX_NESTING:
                raise InvalidModelError(f"line {_line_at(text, opened[-1])}: messages are nested beyond the limit")
        elif found[1] is None:
            del opened[-1:]
        elif found[1][0] != "#" and not _KNOWN_ESCAPES.fullmatch(found[1]):
            raise InvalidModelError(f"line {_line_at(text, found.start())}: a string has an unknown escape")
    if opened:
        raise InvalidModelError(f"line {_line_at(text, opened[-1])}: the text breaks off before this message is closed")


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1
