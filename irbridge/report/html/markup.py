"""Builds HTML in which every string is escaped, unless it was built here."""

from __future__ import annotations

import html
import json
from collections.abc import Container, Iterable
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


def bullets(lines: Iterable[str]) -> Markup:
    items = joined(tag("li", line) for line in lines)
    return tag("ul", items) if items else items


def table(headings: Iterable[str], rows: Iterable[Iterable[Any]], wrapping: Container[int]) -> Markup:
    """Only the `wrapping` columns break their lines, so no number is split. A table that is too wide scrolls."""

    def cell(place: int, content: Any) -> Markup:
        return tag("td", content, class_="name") if place in wrapping else tag("td", content)

    head = tag("tr", *(tag("th", heading) for heading in headings))
    body = (tag("tr", *(cell(place, content) for place, content in enumerate(row))) for row in rows)
    return tag("div", tag("table", head, *body), class_="scrolls")


def json_block(data: Any, **attributes: Any) -> Markup:
    """Embeds data for a script. With no "<" in it, nothing in it can end the element."""
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    return tag("script", Markup(text), type="application/json", **attributes)
