"""Keeps the rules that users register for custom operators, and applies them."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from irbridge.build.builder import Builder
from irbridge.errors import Remedy, UnsupportedError, UsageError, printable, quoted
from irbridge.ir import Value
from irbridge.ir.dtypes import UNKNOWN

CUSTOM_RULES: dict[tuple[str, str], Callable[..., Any]] = {}
"""The rules are keyed by domain and name. They take precedence over irbridge's own."""


def way_to_define(domain: str, name: str) -> str:
    return (
        f"define {quoted(name)} of the domain {quoted(domain)} with {Remedy('register_operator')}, "
        f"or cut before it with {Remedy('outputs')}"
    )


def apply_custom_rule(
    b: Builder, key: tuple[str, str], operands: Sequence[Value | None], attributes: Mapping[str, Any], count: int
) -> list[Value]:
    """Applies a user's rule to a node with `count` results. A fault in the rule is reported with its line."""
    from irbridge.custom import Operations, Tensor

    if any(x is not None and x.dtype is UNKNOWN for x in operands):
        raise UnsupportedError("")  # The node before it has the cause.
    function, about = CUSTOM_RULES[key], f"{b.origin}: the rule for {quoted('.'.join(filter(None, key)))}"

    def wrapped(item: Any) -> Any:
        return [*map(wrapped, item)] if isinstance(item, list) else Tensor(b, item) if isinstance(item, Value) else item

    try:
        given = function(Operations(b), *map(wrapped, operands), **{name: wrapped(x) for name, x in attributes.items()})
    except UnsupportedError:
        raise
    except Exception as error:
        raise UsageError(f"{about} fails{describe_failure(error)}") from error
    results = list(given) if isinstance(given, tuple | list) else [given]
    if len(results) < count or not all(isinstance(each, Tensor) for each in results):
        raise UsageError(f"{about} must give a tensor for each of the node's outputs, which are {count}")
    return [each._value for each in results[:count]]


def describe_failure(error: BaseException) -> str:
    """Describes an exception, with the last place in its traceback that lies in the user's own code."""
    package = Path(__file__).parents[1]
    frames = [each for each in traceback.extract_tb(error.__traceback__) if package not in Path(each.filename).parents]
    frames = [each for each in frames if not each.filename.startswith("<frozen")]
    place = f" in {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""
    return printable(f"{place}: {type(error).__name__}: {error}")
