"""Read markdown as people write it, and cut it into passages or facts that can each be read alone."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, Any

from keepfs.errors import InvalidInputError
from keepfs.gate.secrets import find_secrets
from keepfs.model.offers import Settled
from keepfs.model.value import Value
from keepfs.store import frontmatter
from keepfs.text.passages import passages

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_FENCED = re.compile(
    r"\s*---[ \t]*\n((?:[ \t]*\n|#.*\n)*[ \t]*[\w\"'-][^\n:]*:.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE
)
_CODE_SPAN_OR_COMMENT = re.compile(r"(`[^`\n]*`)|<!--(?:(?!<!--).)*?-->", re.DOTALL)
# Text that was pasted from a web page may have a no-break space after a bullet or a heading's marks.
_MARK_AND_NO_BREAK_SPACE = re.compile(r"(?m)^([ \t]*(?:[-*+]|#{1,6}|\d{1,9}[.)]))\xa0")
_KINDS = {"list_item_open": "item", "fence": "code", "code_block": "code", "table_open": "table"}
PASSAGE_CHARS = 1200
_LONGEST_HEADING = 300
# While a text is cut, each secret is replaced by its kind between two noncharacters, which no real text has.
_SECRET = re.compile("\ufdd0([^\ufdd0\ufdd1]*)\ufdd1")
_SENTENCE_BREAK = re.compile(r"(?<=[a-z)`\d][.!?])(?<!e\.g\.)(?<!i\.e\.)(?<!etc\.)(?<!\bvs\.)\s+(?=[A-Z])")
# A sentence that makes sense only after the one before it.
_REFERS_BACK = re.compile(
    r"(?i)(?:but|so|and|or|then|otherwise|instead|however|except|unless|because|also|see|for example|if (?:so|not))\b"
    r"|.*\b(?:its?|th(?:is|at|ese|ose|ey|em|eir|ere)|both|such|instead|otherwise|too)\b"
)
_SHORTEST_FACT_WORDS = 4


class _Block(Value):
    """A top-level piece of a document."""

    kind: str
    """`item` of a list, `code`, `table` or `prose`."""
    text: str
    headings: tuple[str, ...]
    """The headings above it, outermost first. A document's title is not among them."""
    line: int


def front_matter(text: str) -> tuple[dict[str, Any], str]:
    """Split a document into its front matter, with keys in lower case, and its body.

    Several blocks in a row are merged, and a block that is not valid YAML is read as lines of `key: value`.
    """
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


def _outline(text: str) -> tuple[str | None, list[_Block]]:
    """A document's title and its blocks. HTML comments, which no reader sees, are left out.

    The title is the first heading, if that is the only one of level 1.
    """
    lines = text.split("\n")
    spans = list(_spans(text))
    levels = [level for level, *_ in spans if level]
    has_title = bool(levels) and levels[0] == 1 and levels.count(1) == 1
    title = None
    above: dict[int, str] = {}
    blocks = []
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
                blocks.append(_Block(kind=kind, text=source.strip("\n").rstrip(), headings=headings, line=start + 1))
    return title, blocks


def _item_text(block: _Block) -> str:
    """A list item without its bullet, and its further lines moved left to match."""
    bullet = re.match(r"\s*(?:[-*+]|\d+[.)])\s*", block.text)
    width = bullet.end() if bullet else 0
    return re.sub(rf"(?m)^ {{1,{max(width, 1)}}}", "", block.text[width:]).strip()


def _spans(text: str) -> Iterator[tuple[int, str, int, int, str]]:
    """For each top-level block: its heading level or 0, its kind, its first and end lines, and a heading's text."""
    tokens = _parser().parse(_MARK_AND_NO_BREAK_SPACE.sub(r"\1 ", text))
    for at, token in enumerate(tokens):
        if not token.map or token.type in ("hr", "bullet_list_open", "ordered_list_open"):
            continue
        if token.type == "heading_open" and not token.level:
            yield int(token.tag[1]), "", token.map[0], token.map[1], " ".join(tokens[at + 1].content.split())
        elif token.level == (1 if token.type == "list_item_open" else 0):  # an item is nested in its list
            yield 0, _KINDS.get(token.type, "prose"), token.map[0], token.map[1], ""


@cache
def _parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    # Only blocks are needed. With `reference` off, a link's definition is kept as ordinary text.
    return MarkdownIt("commonmark").enable("table").disable(["inline", "text_join", "reference"])


def without_cut_secrets(text: str, cut: Callable[[str], list[str]]) -> list[str | Settled]:
    """Call `cut(text)`, and refuse each piece that holds any part of a secret. The gate would miss half a secret."""
    marked = []
    end = 0
    for found in find_secrets(text):
        marked += [text[end : found.start], f"\ufdd0{found.kind.replace(' ', '_')}\ufdd1"]
        end = found.end
    pieces = cut("".join([*marked, text[end:]]))
    return [_refusal(piece) if marked and _is_marked(piece) else piece for piece in pieces]


def _is_marked(piece: str) -> bool:
    return "\ufdd0" in piece or "\ufdd1" in piece


def _refusal(piece: str) -> Settled:
    kinds = ", ".join(dict.fromkeys(_SECRET.findall(piece))).replace("_", " ") or "cut in two"
    return Settled(outcome="refused", reason=f"Refused: a part holds a secret ({kinds}). Remove it at the source.")


def passages_of(text: str, title: str | None) -> list[str | Settled]:
    """Cut a document into passages, each of which opens with the title and its own headings.

    Sections are cut separately, so an edit changes no passage of another section.
    """

    def cut(marked: str) -> list[str]:
        own_title, blocks = _outline(marked)
        titles = tuple(dict.fromkeys(filter(None, (title, own_title))))
        found = []
        for headings, section in groupby(blocks, key=lambda block: block.headings):
            path = " > ".join((*titles, *headings))[:_LONGEST_HEADING]
            found += [f"# {path}\n\n{body}" if path else body for body in _packed(list(section))]
        return found

    return without_cut_secrets(text, cut)


def _packed(blocks: list[_Block]) -> Iterator[str]:
    """Join a section's blocks into texts of about a passage's length."""
    body = ""
    last_kind = ""
    for block in blocks:
        for piece in [block.text] if len(block.text) <= PASSAGE_CHARS else _pieces(block):
            if len(body) + len(piece) > PASSAGE_CHARS and len(body) > PASSAGE_CHARS // 6:
                yield body
                body = ""
            if body:
                body += "\n" if block.kind == last_kind == "item" else "\n\n"
            body += piece
            last_kind = block.kind
    if body:
        yield body


def _pieces(block: _Block) -> list[str]:
    """Cut a long block. Every piece of a table keeps the header, and every piece of code keeps the fences."""
    lines = block.text.split("\n")
    head = "\n".join(lines[:2])
    if block.kind == "table" and len(lines) > 2 and len(head) < PASSAGE_CHARS // 2:
        return [f"{head}\n{rows}" for rows in _runs(lines[2:])]
    if block.kind == "code" and len(lines) > 2 and (fence := re.fullmatch(r"\s*(```+|~~~+)", lines[-1])):
        return [f"{lines[0][:40]}\n{code}\n{fence[1]}" for code in _runs(lines[1:-1])]
    return passages(block.text, PASSAGE_CHARS)


def _runs(lines: list[str]) -> Iterator[str]:
    """Join consecutive lines into texts of at most a passage's length."""
    run = ""
    for line in lines:
        for piece in [line] if len(line) <= PASSAGE_CHARS else passages(line, PASSAGE_CHARS):
            if run and len(run) + len(piece) > PASSAGE_CHARS:
                yield run[:-1]
                run = ""
            run += f"{piece}\n"
    yield run[:-1]


def facts_of(text: str, scope: str = "") -> list[str | Settled]:
    """Cut a file of rules into facts: its list items, table rows, code blocks and sentences that stand alone.

    Each fact starts with `scope`, its headings, and its lead-in: the sentence with a colon that introduced it.
    """

    def cut(marked: str) -> list[str]:
        found = []
        for headings, section in groupby(_outline(marked)[1], key=lambda block: block.headings):
            path = " > ".join(filter(None, (scope, *(heading.rstrip(":") for heading in headings))))
            for fact in _facts(list(section)):
                gap = "\n" if fact.startswith(("```", "~~~", "    ")) else " "
                found.append(f"{path[:_LONGEST_HEADING]}:{gap}{fact}" if path else fact)
        return found

    return without_cut_secrets(text, cut)


def _facts(blocks: list[_Block]) -> Iterator[str]:
    lead = ""
    for block, following in zip(blocks, [*blocks[1:], None], strict=True):
        if block.kind == "prose":
            *whole, last = _statements(block.text)
            is_lead = following is not None and following.kind != "prose" and last.rstrip("*_").endswith(":")
            lead = last if is_lead else ""
            yield from whole if is_lead else [*whole, last]
        elif block.kind == "code":
            yield f"{lead}\n{block.text}".lstrip("\n")
        else:
            items = _rows(block.text) if block.kind == "table" else [_item_text(block)]
            yield from (f"{lead} {item}".strip() for item in items if item)


def _statements(paragraph: str) -> list[str]:
    """A paragraph's sentences. One that cannot stand alone stays joined to the sentence before it."""
    found: list[str] = []
    for sentence in _SENTENCE_BREAK.split(re.sub(r"\s*\n\s*", " ", paragraph.strip())):
        before = found[-1] if found else ""
        is_open = before.count("`") % 2 or before.count("(") > before.count(")") or before.count('"') % 2
        is_short = min(len(sentence.split()), len(before.split())) < _SHORTEST_FACT_WORDS
        if before and (is_open or is_short or before.endswith("?") or _REFERS_BACK.match(sentence)):
            found[-1] += f" {sentence}"
        else:
            found.append(sentence)
    return found


def _rows(table: str) -> list[str]:
    """Each row of a table as `column: cell; column: cell`."""
    header, _, *rows = (
        [cell.strip() for cell in re.split(r"(?<!\\)\|", line.strip().strip("|"))] for line in table.split("\n")
    )
    return [
        "; ".join(f"{name}: {cell}" if name else cell for name, cell in zip(header, row, strict=False) if cell)
        for row in rows
    ]
