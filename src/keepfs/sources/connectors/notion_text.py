"""Notion's blocks and properties as markdown."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from textwrap import indent
from typing import Any

from keepfs.sources.units import as_list, as_map

Block = dict[str, Any]

_MARKS = {"bulleted_list_item": "- ", "numbered_list_item": "1. ", "toggle": "- ", "quote": "> ", "callout": "> "}
_LINKS = ("bookmark", "embed", "link_preview")
_OWN_PAGES = ("child_page", "child_database")
_DEEPEST = 30
_NOT_CONTENT = ("title", "created_time", "last_edited_time", "created_by", "last_edited_by", "relation", "files")


def markdown(blocks: Iterable[Block], children: Callable[[Block], Iterable[Block]], depth: int = 0) -> str:
    parts = []
    for block in blocks:
        kind = str(block.get("type"))
        body = as_map(block.get(kind))
        inside = children(block) if block.get("has_children") and kind not in _OWN_PAGES and depth < _DEEPEST else ()
        if kind == "table":
            parts.append(_table(inside))
            continue
        own, nested = _own_text(kind, body), markdown(inside, children, depth + 1)
        if mark := _MARKS.get(kind) or (kind == "to_do" and f"- [{'x' if body.get('checked') else ' '}] "):
            margin = mark if mark == "> " else " " * (mark.index(" ") + 1)
            whole = "\n".join(filter(None, (own, nested)))
            parts.append(whole and mark + indent(whole, margin, lambda line: True).removeprefix(margin))
        else:
            parts += [own, nested]
    return "\n\n".join(filter(None, parts))


def _own_text(kind: str, body: Block) -> str:
    text = rich_text(body.get("rich_text") or body.get("title"))
    if kind.startswith("heading_") and kind[-1] in "1234":
        return text and f"{'#' * (int(kind[-1]) + 1)} {' '.join(text.split())}"
    if kind == "code":
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        return f"{fence}{body.get('language') or ''}\n{text}\n{fence}"
    if kind in _OWN_PAGES:
        return ""
    # A file's address is signed and changes every hour, so only its caption is kept.
    link = body.get("url") if kind in _LINKS else body.get("expression")
    return " ".join(str(part) for part in (text, rich_text(body.get("caption")), link) if part)


def _table(rows: Iterable[Block]) -> str:
    cells = [as_list(as_map(row.get("table_row")).get("cells")) for row in rows]
    lines = ["| " + " | ".join(" ".join(rich_text(c).split()).replace("|", "\\|") for c in row) + " |" for row in cells]
    return "\n".join([lines[0], "|" + "---|" * len(cells[0]), *lines[1:]]) if lines else ""


def rich_text(pieces: object, *, links: bool = True) -> str:
    def shown(piece: Block) -> str:
        text, target = str(piece.get("plain_text") or ""), piece.get("href")
        return f"[{text}]({target})" if links and target and target != text and text.strip() else text

    return "".join(shown(as_map(piece)) for piece in as_list(pieces))


def title_of(properties: Block) -> str:
    titles = (as_map(value) for value in properties.values() if as_map(value).get("type") == "title")
    return rich_text(next(titles, {}).get("title"), links=False)


def property_lines(properties: Block) -> str:
    shown = ((name, _value(p)) for name, p in properties.items() if as_map(p).get("type") not in _NOT_CONTENT)
    return "\n".join(f"- {name}: {' '.join(value.split())}" for name, value in sorted(shown) if value)


def tags_of(properties: Block) -> list[str]:
    chosen = (option for value in properties.values() for option in as_list(as_map(value).get("multi_select")))
    return [str(as_map(option).get("name")) for option in chosen]


def _value(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(filter(None, map(_value, value)))
    if not isinstance(value, dict):
        return "" if value is None else ("yes" if value else "no") if isinstance(value, bool) else str(value)
    if value.get("type") in ("rich_text", "title"):
        return rich_text(value.get(value["type"]))
    if "start" in value:
        return " to ".join(str(value[end]) for end in ("start", "end") if value.get(end))
    if "prefix" in value:
        return "-".join(str(value[part]) for part in ("prefix", "number") if value.get(part))
    if "name" in value or value.get("object") == "user":
        return str(value.get("name") or "")
    return _value(value.get(str(value.get("type"))))
