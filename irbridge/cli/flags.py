"""Makes flags from the declarations of the options. A command receives each under its Python keyword."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

from irbridge.driver.formats import FORMATS
from irbridge.options import Options
from irbridge.options.declaration import Option

Decorator = Callable[[Any], Any]
FORMAT = click.Choice(list(FORMATS), case_sensitive=False)

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")


def of(group: type[Options], *keywords: str) -> Decorator:
    """Adds the flags for these options of the group to a command. Without keywords it adds all of them."""

    def decorate(command: Any) -> Any:
        for keyword in reversed(keywords or list(group.declared)):
            command = _flag(keyword, group.declared[keyword])(command)
        return command

    return decorate


def _flag(keyword: str, option: Option) -> Decorator:
    def parsed(context: click.Context, parameter: click.Parameter, given: Any) -> Any:
        if given in (None, ()):
            return option.default
        parse = option.parse_all or option.parse
        try:
            return parse(given) if parse else given
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    if isinstance(option.default, bool):
        return click.option(option.flag, keyword, is_flag=True, help=option.help)
    return click.option(
        option.flag,
        keyword,
        type=click.Choice(option.choices) if option.choices else _NUMBER_TYPES.get(option.parse, str),
        multiple=option.parse_all is not None,
        metavar=option.metavar,
        callback=parsed,
        help=option.help + " May be repeated." * (option.parse_all is not None),
    )


_NUMBER_TYPES: dict[Any, type] = {int: int, float: float}
"""click parses these itself, and has the better message."""
