"""How an option is declared. Its keyword, its flag and its checks all follow from the one declaration."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from irbridge.errors import UsageError, quoted


class Option(NamedTuple):
    default: Any
    help: str
    metavar: str | None = None
    flag: str = ""
    """By default the keyword, with hyphens."""
    choices: tuple[str, ...] = ()
    check: Callable[[Any], Any] | None = None
    """From what a caller gave to what is kept. It raises UsageError, and is not asked about the default."""
    parse: Callable[[str], Any] | None = None
    """From the flag's text to what a caller would give. It raises ValueError."""
    parse_all: Callable[[Sequence[str]], Any] | None = None
    """The same for a flag that may be repeated."""
    only_for: str | None = None
    """The one format to which it applies."""
    needs: tuple[str, ...] = ()
    """The keywords of the options, one of which must be given with it."""
    excludes: tuple[str, ...] = ()
    """The keywords of the options that contradict it."""
    keeps_graph: bool = False
    """It asks for no graph other than the source's. Without this, giving it turns the passes on."""


def option(default: Any, help: str, metavar: str | None = None, **facts: Any) -> Any:
    """For the body of an `Options` class. The attribute's name is the keyword."""
    return Option(default, help, metavar, **facts)


class Options:
    """A group of options with their checked values. It is immutable."""

    declared: ClassVar[dict[str, Option]] = {}

    def __init_subclass__(cls) -> None:
        own = {keyword: each for keyword, each in vars(cls).items() if isinstance(each, Option)}
        cls.declared = {k: each._replace(flag=each.flag or f"--{k.replace('_', '-')}") for k, each in own.items()}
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
                raise UsageError(f"{each.flag} needs {' or '.join(self.declared[k].flag for k in each.needs)}")
            for other in self.given.keys() & each.excludes:
                raise UsageError(f"{each.flag} and {self.declared[other].flag} cannot be given together")

    @classmethod
    def taken_from(cls, keywords: dict[str, Any]) -> Self:
        """Removes this group's keywords from the dictionary."""
        return cls(**{keyword: keywords.pop(keyword) for keyword in cls.declared if keyword in keywords})

    @property
    def given(self) -> Mapping[str, Any]:
        """The options that differ from their defaults."""
        return self.__dict__

    @property
    def transforms(self) -> bool:
        """Whether the options ask for a graph other than the source's."""
        return any(not self.declared[keyword].keeps_graph for keyword in self.given)

    def replace(self, **changes: Any) -> Self:
        """A copy with other values, which are not checked again."""
        copy = type(self)()
        merged = {**self.given, **changes}
        copy.__dict__.update({k: v for k, v in merged.items() if not _is_default(v, self.declared[k].default)})
        return copy

    def check_format(self, side: str, name: str, titles: Mapping[str, str]) -> None:
        for keyword in self.given:
            if (each := self.declared[keyword]).only_for not in (None, name):
                raise UsageError(f"{each.flag} applies only when the {side} is {titles[each.only_for or '']}")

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
