"""Prints irbridge/api/keywords.py. A type checker runs no code, so it needs the declared options spelled out."""

from __future__ import annotations

from collections.abc import Iterable

from irbridge.driver.formats import FORMATS
from irbridge.options import Options, ReadOptions, VerifyOptions, WriteOptions

TEMPLATE = '''\
"""Gives the keywords their types. `make keywords` writes this file from the declarations in `irbridge.options`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, TypedDict

from irbridge.api.types import Images, Labels, Names, PerChannel, Reports, Samples, Sizes

FormatName: TypeAlias = {formats}


class ReadKeywords(TypedDict, total=False):
{reading}


class WriteKeywords(ReadKeywords, total=False):
{writing}


class VerifyKeywords(ReadKeywords, total=False):
{verifying}


class ConvertKeywords(WriteKeywords, VerifyKeywords, total=False):
    data: Samples | None


class ExportKeywords(ConvertKeywords, total=False):
    verify: bool
    report: Reports
'''


def literal(choices: Iterable[str]) -> str:
    return "Literal[" + ", ".join(f'"{choice}"' for choice in choices) + "]"


def fields(group: type[Options]) -> str:
    lines = []
    for keyword, option in group.declared.items():
        if option.choices:
            type = literal(option.choices) + " | None" * (option.default is None)
        else:
            type = option.accepts or group.__annotations__[keyword] + " | None" * (option.default == {})
        if keyword != "data":  # `verify` takes it by position too.
            lines.append(f"    {keyword}: {type}")
    return "\n".join(lines)


def text() -> str:
    groups = {"reading": ReadOptions, "writing": WriteOptions, "verifying": VerifyOptions}
    return TEMPLATE.format(formats=literal(FORMATS), **{name: fields(group) for name, group in groups.items()})


if __name__ == "__main__":
    print(text(), end="")
