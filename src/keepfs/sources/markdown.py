"""Markdown as people keep it: lenient front matter, and blocks under their headings."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

from keepfs.errors import InvalidInputError
from keepfs.model.value import Value
from keepfs.store import frontmatter

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_FENCED = re.compile(
    r"\s*---[ \t]*\n((?:[ \t]*\n|#.*\n)*[ \t]*[\w\"'-][^\n:]*:.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE
)
_CODE_SPAN_OR_COMMENT = re.compile(r"(`[^`\n]*`)|<!--(?:(?!<!--).)*?-->", re.DOTALL)
_KINDS = {"list_item_open": "item", "fence": "code", "code_block": "code", "table_open": "table"}


class Block(Value):
    kind: str
    """`item` of a list, `code`, `table` or `prose`."""
    text: str
    headings: tuple[str, ...]
    """Outermost first. A document's one top heading is its title, and not among them."""
    line: int


def front_matter(text: str) -> tuple[dict[str, Any], str]:
    """The fields, with keys in lower case, and the body. Doubled blocks and invalid YAML lose nothing."""
    fields: dict[str, Any] = {}
    while text.lstrip().startswith("---") and (fenced := _FENCED.match(text)):
        try:
            found = frontmatter.parse(fenced[0])[0]
        except InvalidInputError:
            found = {}
        found = found or {
            key: value.strip().strip("[]\"'") for key, value in re.findall(r"(?m)^[ \t]*([\w-]+):(.*)", fenced[1])
        }
        if not found:
            break
        fields = {str(key).strip().lower(): value for key, value in found.items()} | fields
        text = text[fenced.end() :]
    return fields, text


def outline(text: str) -> tuple[str | None, list[Block]]:
    """The title, if one heading is above all the rest, and the blocks. Comments, which no reader sees, are left out."""
    lines = text.split("\n")
    spans = list(_spans(text))
    levels = [level for level, *_ in spans if level]
    has_title = bool(levels) and levels[0] == 1 and levels.count(1) == 1
    title, above, blocks = None, dict[int, str](), []
    for level, kind, start, end, content in spans:
        if level == 1 and has_title:
            title = content
        elif level:
            above = {outer: name for outer, name in above.items() if outer < level} | {level: content}
        else:
            source = "\n".join(lines[start:end])
            if kind != "code" and "<!--" in source:
                source = _CODE_SPAN_OR_COMMENT.sub(lambda found: found[1] or "", source)
            if source.strip():
                headings = tuple(filter(None, above.values()))
                blocks.append(Block(kind=kind, text=source.strip("\n").rstrip(), headings=headings, line=start + 1))
    return title, blocks


def item_text(block: Block) -> str:
    """A list item without its bullet, and its further lines moved left to match."""
    bullet = re.match(r"\s*(?:[-*+]|\d+[.)])\s*", block.text)
    width = bullet.end() if bullet else 0
    return re.sub(rf"(?m)^ {{1,{max(width, 1)}}}", "", block.text[width:]).strip()


def _spans(text: str) -> Iterator[tuple[int, str, int, int, str]]:
    """Of each top block: its level if it is a heading, its kind, its lines, and a heading's words."""
    tokens = _parser().parse(text)
    for at, token in enumerate(tokens):
        if not token.map or token.type in ("hr", "bullet_list_open", "ordered_list_open"):
            continue
        if token.type == "heading_open" and not token.level:
            yield int(token.tag[1]), "", token.map[0], token.map[1], " ".join(tokens[at + 1].content.split())
        elif token.level == (token.type == "list_item_open"):
            yield 0, _KINDS.get(token.type, "prose"), token.map[0], token.map[1], ""


@cache
def _parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    # Only the blocks are wanted, and a link's definition is text like any other.
    return MarkdownIt("commonmark").enable("table").disable(["inline", "text_join", "reference"])
