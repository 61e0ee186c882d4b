"""Builds HTML in which every string is escaped, unless it was built here."""

from __future__ import annotations

import html
import json
from collections.abc import Iterable
from typing import Any

from irbridge.errors import printable


class Markup(str):
    """Marks a string as being HTML already."""


def joined(parts: Iterable[Any]) -> Markup:
    return Markup("".join(p if isinstance(p, Markup) else html.escape(printable(str(p))) for p in parts))


def tag(name: str, *children: Any, **attributes: Any) -> Markup:
    """An underscore in an attribute's name is a hyphen, and a trailing one is dropped."""
    pairs = "".join(f' {key.rstrip("_").replace("_", "-")}="{joined([str(v)])}"' for key, v in attributes.items())
    return Markup(f"<{name}{pairs}>" + ("" if name in ("input", "meta") else f"{joined(children)}</{name}>"))


def table(headings: Iterable[str], rows: Iterable[Iterable[Any]]) -> Markup:
    head = tag("tr", *(tag("th", heading) for heading in headings))
    return tag("table", head, *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))


def json_block(data: Any, **attributes: Any) -> Markup:
    """Embeds data for a script. With no "<" in it, nothing in it can end the element."""
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return tag("script", Markup(text), type="application/json", **attributes)
