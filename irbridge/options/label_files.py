"""Reads the labels of a classifier from the files and the Python objects in which people keep them."""

from __future__ import annotations

import ast
import csv
import json
import operator
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from irbridge.errors import UsageError, printable, quoted

_Label = TypeVar("_Label")

_LITERAL = re.compile(r"""\s*(?:\w+\s*=\s*)?([\[{]\s*(?:["'\[{]|-?\d+\s*[,:]|[\]}]\s*$).*)""", re.DOTALL)
"""This matches the start of a list or a dictionary, but not a first label such as [PAD]."""
_NUMBER_FIRST = re.compile(
    r"""["']?(?P<number>[0-9]{1,9})(?:\.0)?["']?(?:\s*[:,;=|]\s*|[.)]\s+|\s+-\s+|\s+)(?P<label>.+)"""
)
_NUMBER_LAST = re.compile(r"(?P<label>.+?)\s*[:,;=\t]\s*(?P<number>[0-9]{1,9})")
_IN_QUOTES = re.compile(r"""(["'])(.*)\1,?""")
_WAY_OUT = "if the numbers are part of the labels, save them as a JSON list"


def checked_labels(given: Any) -> tuple[str, ...] | tuple[int, ...]:
    """Returns the labels in the order of the classes. `given` is a path, a sequence, an array or a dictionary."""
    if not isinstance(given, str | os.PathLike):
        return _from_object(given)
    try:
        with open(given, encoding="utf-8-sig") as file:
            return _from_text(file.read())
    except OSError as error:
        cause = f"cannot read the labels: {error.strerror}"
    except UnicodeDecodeError:
        cause = "the labels are not UTF-8 text; save the file as that"
    except UsageError as error:
        cause = str(error)
    raise UsageError(f"{printable(os.fspath(given))}: {cause}")


def _from_text(text: str) -> tuple[str, ...] | tuple[int, ...]:
    if "\0" in text:
        raise UsageError("the labels are not UTF-8 text; save the file as that")
    if literal := _LITERAL.fullmatch(text):
        return _from_object(_parsed(literal[1]))
    lines = [line.strip() for line in text.rstrip().split("\n")]
    if numbered := _from_numbered_lines(_two_columns([line.rstrip(",;") for line in lines if line.strip(",;")])):
        return numbered
    if "" in lines:
        raise UsageError(f"line {lines.index('') + 1} is empty; each class needs a label, one on a line")
    return tuple(lines)


def _parsed(text: str) -> Any:
    try:
        try:
            return json.loads(text)
        except ValueError:
            return ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        place = f" (line {error.lineno}: {error.msg})" if isinstance(error, SyntaxError) else ""
        raise UsageError(f"it starts as a list or a dictionary, but is neither JSON nor Python{place}") from None


def _two_columns(lines: list[str]) -> list[str]:
    """Reduces a table with a heading such as "index,mid,display_name" to its first column and that of the labels."""
    for separator in ",;\t":
        heading = lines[0].lower().split(separator) if len(lines) > 1 and lines[1][0].isdigit() else []
        named = [place for place, title in enumerate(heading) if place and re.search("name|label", title)]
        if len(heading) > 2 and named and not heading[0].isdigit():
            rows = csv.reader(lines[1:], delimiter=separator)
            return ["\t".join(row[:1] + row[named[-1] :][:1]) for row in rows]
    return lines


def _from_numbered_lines(lines: Sequence[str]) -> tuple[str, ...] | None:
    """Returns None if the numbers are no positions of classes, as in "30 km/h" or "1 star", "2 stars"."""
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        matches = [pattern.fullmatch(line) for line in lines]
        pairs = [(int(match["number"]), _unquoted(match["label"])) for match in matches if match]
        numbers = [number for number, _ in pairs]
        counts_classes = 2 * len(pairs) > len(lines) and min(numbers) <= 1 and max(numbers) <= 2 * len(set(numbers))
        if not counts_classes or 2 * len({label.rstrip("s") for _, label in pairs}) <= len(pairs):
            continue
        # Lines above class 0 are a heading. One above class 1 could be the label of class 0.
        start = next(place for place, match in enumerate(matches) if match) if min(numbers) == 0 else 0
        for line in (line for line, match in zip(lines[start:], matches[start:]) if not match):
            raise UsageError(f"the lines are numbered, but {quoted(line)} is not; {_WAY_OUT}")
        try:
            return tuple(_in_order(pairs))
        except UsageError as error:
            raise UsageError(f"the lines are numbered, but {error}; {_WAY_OUT}") from None
    return None


def _unquoted(label: str) -> str:
    match = _IN_QUOTES.fullmatch(label)
    return match[2].replace(match[1] * 2, match[1]) if match else label


def _in_order(pairs: Iterable[tuple[int, _Label]]) -> list[_Label]:
    """Sorts labels by their numbers, which count from 0 or from 1 without a gap."""
    ordered = sorted(pairs, key=operator.itemgetter(0))
    for expected, (number, _) in enumerate(ordered, 1 if ordered and ordered[0][0] == 1 else 0):
        if number != expected:
            raise UsageError(f"class {expected} has no label" if number > expected else f"class {number} is repeated")
    return [label for _, label in ordered]


def _from_mapping(given: Mapping[Any, Any]) -> list[Any]:
    """It maps numbers to labels or labels to numbers. A Hugging Face configuration holds the former as `id2label`."""
    if isinstance(inner := given.get("id2label"), Mapping):
        given = inner
    for pairs in (list(given.items()), [(number, label) for label, number in given.items()]):
        if all(re.fullmatch("[0-9]{1,9}", str(number)) for number, _ in pairs):
            labels = _in_order((int(number), label) for number, label in pairs)
            # Keras' index of ImageNet gives each class a WordNet identifier and then its name.
            return [label[-1] if isinstance(label, list | tuple) and label else label for label in labels]
    raise UsageError("a dictionary of labels must map the classes' numbers to labels, or hold such an 'id2label'")


def _from_object(given: Any) -> tuple[str, ...] | tuple[int, ...]:
    if isinstance(given, Mapping):
        given = _from_mapping(given)
    given = _plain(given)
    labels = (
        list(map(_plain, given)) if isinstance(given, Iterable) and not isinstance(given, set | bytes | str) else []
    )
    if all(isinstance(row, list | tuple) for row in labels):
        if len(labels) > 1 and (width := max(map(len, labels))) > 1:
            raise UsageError(f"the labels are a table of {len(labels)} rows and {width} columns; pass one column")
        labels = [label for row in labels for label in row]
    if labels and all(isinstance(label, str) for label in labels):
        for label in (label for label in labels if label.encode(errors="replace").decode() != label):
            raise UsageError(f"a label must be a string of valid Unicode, not {quoted(label)}")
        return tuple(map(str, labels))
    if labels and all(isinstance(label, int) and abs(label) < 2**31 for label in labels):
        return tuple(map(int, labels))
    raise UsageError("labels must be a file, or a list of strings or of 32-bit integers in the order of the classes")


def _plain(given: Any) -> Any:
    """Turns the arrays and scalars of NumPy, PyTorch and pandas into Python's own lists and values."""
    return given.tolist() if hasattr(given, "tolist") else given
