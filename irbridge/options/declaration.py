"""Defines how an option is declared. Its keyword, its flag and its checks all follow from the one declaration."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from irbridge.errors import Remedy, UsageError, quoted


@dataclass(frozen=True, kw_only=True)
class Option:
    default: Any
    help: str
    metavar: str | None = None
    flag: str = ""
    """The flag is the keyword with hyphens, unless this gives another."""
    accepts: str | None = None
    """The type that a caller may pass, where it is not that of the checked value. It goes into `api/keywords.py`."""
    choices: tuple[str, ...] = ()
    check: Callable[[Any], Any] | None = None
    """Turns what a caller gave into what is kept, or raises UsageError. The default is not checked."""
    parse: Callable[[str], Any] | None = None
    """Turns the flag's text into what a caller would give, or raises ValueError."""
    parse_all: Callable[[Sequence[str]], Any] | None = None
    """Takes the place of `parse` for a flag that may be repeated."""
    only_for: tuple[str, ...] = ()
    """The option applies only to these formats, if any are named."""
    needs: tuple[str, ...] = ()
    """One of these options must be given with it."""
    excludes: tuple[str, ...] = ()
    """None of these options may be given with it."""
    keeps_graph: bool = False
    """The option leaves the graph as it is. Any other turns the passes on, even from a format to itself."""


def option(default: Any, help: str, metavar: str | None = None, **facts: Any) -> Any:
    """Declares an option in the body of an `Options` class. The attribute's name is the keyword."""
    return Option(default=default, help=help, metavar=metavar, **facts)


class Options:
    """Holds the checked values of a group of options. It is immutable."""

    declared: ClassVar[dict[str, Option]] = {}

    def __init_subclass__(cls) -> None:
        own = {keyword: each for keyword, each in vars(cls).items() if isinstance(each, Option)}
        cls.declared = {k: replace(each, flag=each.flag or f"--{k.replace('_', '-')}") for k, each in own.items()}
        for keyword, each in own.items():
            setattr(cls, keyword, each.default)

    def __init__(self, **given: Any) -> None:
        for keyword, value in given.items():
            if (each := self.declared.get(keyword)) is None:
                raise TypeError(f"unexpected keyword argument {keyword!r}")
            if value is None and not each.default:
                continue
            if each.choices:
                check_choice(keyword, value, each.choices)
            value = each.check(value) if each.check else value
            if not _is_default(value, each.default):
                self.__dict__[keyword] = value
        for keyword in self.given:
            each = self.declared[keyword]
            if each.needs and self.given.keys().isdisjoint(each.needs):
                raise UsageError(f"{Remedy(keyword)} needs {' or '.join(str(Remedy(k)) for k in each.needs)}")
            for other in self.given.keys() & each.excludes:
                raise UsageError(f"{Remedy(keyword)} and {Remedy(other)} cannot be given together")

    @classmethod
    def taken_from(cls, keywords: Any) -> Self:
        """Makes the group from its own keywords, which it removes from the dictionary."""
        return cls(**{keyword: keywords.pop(keyword) for keyword in cls.declared if keyword in keywords})

    @property
    def given(self) -> Mapping[str, Any]:
        """Maps the keywords to the values that differ from their defaults."""
        return self.__dict__

    @property
    def transforms(self) -> bool:
        """Tells whether the options ask for a graph other than the source's."""
        return any(not self.declared[keyword].keeps_graph for keyword in self.given)

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with other values, which are not checked again."""
        copy = type(self)()
        merged = {**self.given, **changes}
        copy.__dict__.update({k: v for k, v in merged.items() if not _is_default(v, self.declared[k].default)})
        return copy

    def check_format(self, side: str, name: str, titles: Mapping[str, str]) -> None:
        for keyword in self.given:
            if (formats := self.declared[keyword].only_for) and name not in formats:
                listed = " or ".join(titles[format] for format in formats)
                raise UsageError(f"{Remedy(keyword)} applies only when the {side} is {listed}")

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("options are immutable; use `replace`")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self.given.items())})"


def _is_default(value: Any, default: Any) -> bool:
    """Arrays, which some options take, have no plain equality."""
    if value is default or isinstance(default, bool):
        return value is default or bool(value) is default
    return (isinstance(value, str | int) and value == default) or (isinstance(value, dict) and value == {} == default)


def check_choice(name: str, given: object, choices: Sequence[str]) -> None:
    if given not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}, not {quoted(given)}")
