"""What the public functions share: the keywords of the declared options."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from irbridge.errors import IRBridgeError
from irbridge.options import Options

Function = TypeVar("Function", bound=Callable[..., Any])


def takes(*groups: type[Options]) -> Callable[[Function], Function]:
    """Show the options of these groups in the function's signature, in place of its `**options`.

    Its errors name keywords, where the code that raised them names flags.
    """

    def decorate(function: Function) -> Function:
        @wraps(function)
        def called(*arguments: Any, **keywords: Any) -> Any:
            try:
                return function(*arguments, **keywords)
            except IRBridgeError as error:
                from irbridge.api.advice import reword_for_python

                reword_for_python(error)
                raise

        signature = inspect.signature(function)
        own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        added = [
            inspect.Parameter(
                keyword, inspect.Parameter.KEYWORD_ONLY, default=None if each.default == {} else each.default
            )
            for group in groups
            for keyword, each in group.declared.items()
            if keyword not in signature.parameters
        ]
        called.__signature__ = signature.replace(parameters=[*own, *added])  # type: ignore[attr-defined]
        return cast(Function, called)

    return decorate
