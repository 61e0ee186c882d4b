"""Defines the failures that irbridge expects, and the parts of which their messages are made."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from irbridge.ir.loss import Quantization
    from irbridge.verify.results import Verification

_LONGEST_QUOTE = 200


def printable(text: str) -> str:
    """Spells out control and direction characters, so that text from a model cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quoted(name: object) -> str:
    """Returns a name from a model as it should appear in a message."""
    text = name.decode(errors="replace") if isinstance(name, bytes) else str(name)
    if len(text) > _LONGEST_QUOTE:
        text = text[:_LONGEST_QUOTE] + "..."
    return f"'{printable(text)}'"


class Remedy(NamedTuple):
    """Names an option in a message, by its keyword and with any value that is advised.

    The front end that is running words it: `f"pass {Remedy('dims', {'batch': 1})}"` ends in a flag on the command line,
    and in a keyword argument in Python. So a message that holds one must not be built when its module is imported.
    """

    option: str
    value: object = None

    def __str__(self) -> str:
        return _wording.get()(self)


class Placeholder(str):
    """Stands in a `Remedy` for a number that only the user can choose, as the N of `dims={'seq': N}` does."""

    __repr__ = str.__str__


def _as_keyword(remedy: Remedy) -> str:
    return f"`{remedy.option}`" if remedy.value is None else f"{remedy.option}={remedy.value!r}"


_wording: ContextVar[Callable[[Remedy], str]] = ContextVar("irbridge_wording", default=_as_keyword)


@contextmanager
def remedies_worded(wording: Callable[[Remedy], str]) -> Iterator[None]:
    token = _wording.set(wording)
    try:
        yield
    finally:
        _wording.reset(token)


class Problem(NamedTuple):
    """Says what stops a conversion: the subject (`node 'a'`, `input 'x'`), and the cause with a way out."""

    subject: str
    cause: str


class IRBridgeError(Exception):
    """Every expected failure derives from this. `exit_status` is what the command line returns for it."""

    exit_status = 2


class UsageError(IRBridgeError):
    """The options contradict each other or the model, or a file cannot be opened or written."""


class InvalidModelError(IRBridgeError):
    """The source is unreadable, or breaks the rules of its own format."""


class UnsupportedError(IRBridgeError):
    """The source is valid, but irbridge cannot carry it to the target. `problems` lists each obstacle."""

    exit_status = 3
    problems: tuple[Problem, ...] = ()

    @classmethod
    def listing(cls, headline: str, problems: Iterable[Problem]) -> UnsupportedError:
        """Returns one error for all the problems, with a line for each cause."""
        distinct = tuple(dict.fromkeys(problems))
        lines = group_by_cause(distinct)
        error = cls("\n  ".join([f"{headline} ({counted(len(lines), 'problem')})", *lines]))
        error.problems = distinct
        return error


class VerificationError(IRBridgeError):
    """Two models that should compute the same do not. `verification` has the findings."""

    exit_status = 1
    verification: Verification | None = None


class AccuracyError(IRBridgeError):
    """The quantised model has less signal to noise than `min_snr` asks. `quantization` has the figures."""

    exit_status = 1
    quantization: Quantization | None = None


def group_by_cause(problems: Iterable[Problem]) -> list[str]:
    subjects: dict[str, list[str]] = {}
    for subject, cause in problems:
        subjects.setdefault(cause, []).append(subject)
    return [
        f"{first}{f' and {len(rest)} more' if rest else ''}: {printable(cause)}"
        for cause, (first, *rest) in subjects.items()
    ]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
