"""Messages are written with flags. A caller in Python gets the keywords that stand for them."""

from __future__ import annotations

import re
import shlex

from irbridge.errors import IRBridgeError, UnsupportedError
from irbridge.options import Options
from irbridge.options.declaration import Option
from irbridge.options.values import parse_names

_UNDECLARED = {
    "--verify": "verify=True",
    "--to": "target_format",
    "--evaluator": "own_runtimes=False",
    "--plugin": "`irbridge.register_operator`",
}
_WORD = r"(?:'[^'\n]*'|[^\s'])+?(?=[,;:.]?(?:\s|$))"
_MODEL_TEXT_OR_FLAG = re.compile(
    rf"(?<!\w)'[^'\n]*'(?!\w)|(?<![\w-])(--[a-z-]+)((?: {_WORD} \1(?= ))*)( {_WORD})?", re.M
)
_PLACEHOLDER = r"[A-Z]+(\.[a-z]+)?"


def reword_for_python(error: IRBridgeError) -> None:
    if error._for_command_line is None:
        error._for_command_line, error.args = str(error), (with_keywords(str(error)),)
        if isinstance(error, UnsupportedError):
            error.problems = tuple(each._replace(cause=with_keywords(each.cause)) for each in error.problems)


def with_keywords(message: str) -> str:
    options = {
        each.flag: (keyword, each) for group in Options.__subclasses__() for keyword, each in group.declared.items()
    }

    def reworded(found: re.Match[str]) -> str:
        flag, rest = found[1], found[0].removeprefix(found[1] or "")
        if flag is None:
            return found[0]
        if flag not in options:
            return _UNDECLARED.get(flag, flag) + with_keywords(rest)
        keyword, option = options[flag]
        is_last = not message[found.end() :].partition("\n")[0]
        value = _value(option, [word for word in _words(rest) if word != flag], is_last)
        if value is not None:
            return f"{keyword}={value}"
        return (f"{keyword}=True" if isinstance(option.default, bool) else f"`{keyword}`") + with_keywords(rest)

    return _MODEL_TEXT_OR_FLAG.sub(reworded, message)


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:  # An apostrophe, so it is prose.
        return []


def _value(option: Option, words: list[str], is_last: bool) -> str | None:
    """The words after a flag as Python, or None if they only carry the sentence on."""
    if not words or isinstance(option.default, bool):
        return None
    if all("=" in word for word in words):
        pairs = (word.rpartition("=") for word in words)
        return "{" + ", ".join(f"{name!r}: {_literal(value)}" for name, _, value in pairs) + "}"
    if option.parse_all is parse_names:
        return repr(parse_names(words)) if is_last else None
    is_value = words[0] in option.choices or re.fullmatch(rf"{_PLACEHOLDER}|[a-z]*\d+", words[0])
    return _literal(words[0]) if is_value and len(words) == 1 else None


def _literal(text: str) -> str:
    if re.fullmatch(r"\w+\.\.\w+|\d+(,\d+)+", text):
        return f"({', '.join(re.split(r'[.][.]|,', text))})"
    return text if re.fullmatch(r"\d+|[A-Z]+", text) else repr(text)
