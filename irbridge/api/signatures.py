"""Shows the declared options to `help()` and `inspect.signature`, as `keywords.py` shows them to type checkers."""

from __future__ import annotations

from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any, TypeVar

from irbridge.options import Options

Function = TypeVar("Function", bound=Callable[..., Any])


def takes(*groups: type[Options]) -> Callable[[Function], Function]:
    """Puts the options of these groups into a function's signature, in place of its `**options`."""

    def decorate(function: Function) -> Function:
        found = signature(function)
        own = [each for each in found.parameters.values() if each.kind is not each.VAR_KEYWORD]
        added = [
            Parameter(keyword, Parameter.KEYWORD_ONLY, default=None if each.default == {} else each.default)
            for group in groups
            for keyword, each in group.declared.items()
            if keyword not in found.parameters
        ]
        function.__signature__ = found.replace(parameters=[*own, *added])  # type: ignore[attr-defined]
        return function

    return decorate
