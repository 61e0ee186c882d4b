"""The failures that irbridge expects, and how their messages are laid out."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from irbridge.verify.results import Verification

_LONGEST_QUOTE = 200


def printable(text: str) -> str:
    """Spell out control and direction characters, so that text from a model cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quoted(name: object) -> str:
    """A name from a model, as it appears in a message."""
    text = name.decode(errors="replace") if isinstance(name, bytes) else str(name)
    if len(text) > _LONGEST_QUOTE:
        text = text[:_LONGEST_QUOTE] + "..."
    return f"'{printable(text)}'"


class Problem(NamedTuple):
    """One thing that stops a conversion: where it is (`node 'a'`, `input 'x'`), and the cause with a way out."""

    subject: str
    cause: str


class IRBridgeError(Exception):
    """The base of every expected failure. `exit_status` is what the command line returns for it."""

    exit_status = 2
    _for_command_line: str | None = None
    """The message with its flags, once the Python interface has put keywords in their place."""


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
        """One error for all the problems, with a line for each cause."""
        distinct = tuple(dict.fromkeys(problems))
        lines = group_by_cause(distinct)
        error = cls("\n  ".join([f"{headline} ({counted(len(lines), 'problem')})", *lines]))
        error.problems = distinct
        return error


class VerificationError(IRBridgeError):
    """Two models that should compute the same do not. `verification` has the findings."""

    exit_status = 1
    verification: Verification | None = None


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
