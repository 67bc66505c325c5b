"""Cut a document into passages, or a file of rules into facts, so that each can be read alone."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import groupby

from keepfs.gate.secrets import find_secrets
from keepfs.memory.feeds import Settled
from keepfs.sources.markdown import Block, item_text, outline
from keepfs.text.passages import passages

PASSAGE_CHARS = 1200
_LONGEST_HEADING = 300
_SECRET = re.compile("\ufdd0([^\ufdd0\ufdd1]*)\ufdd1")  # noncharacters, which no text has
_SENTENCE_BREAK = re.compile(r"(?<=[a-z)`\d][.!?])(?<!e\.g\.)(?<!i\.e\.)(?<!etc\.)(?<!\bvs\.)\s+(?=[A-Z])")
_REFERS_BACK = re.compile(
    r"(?i)(?:but|so|and|or|then|otherwise|instead|however|except|unless|because|also|see|for example|if (?:so|not))\b"
    r"|.*\b(?:its?|th(?:is|at|ese|ose|ey|em|eir|ere)|both|such|instead|otherwise|too)\b"
)
_SHORTEST_FACT_WORDS = 4


def without_cut_secrets(text: str, cut: Callable[[str], list[str]]) -> list[str | Settled]:
    """`cut(text)`, with each piece that has any part of a secret refused: the gate would not know half of one."""
    marked, end = [], 0
    for found in find_secrets(text):
        marked += [text[end : found.start], f"\ufdd0{found.kind.replace(' ', '_')}\ufdd1"]
        end = found.end
    return [_refusal(piece) if end and _is_marked(piece) else piece for piece in cut("".join([*marked, text[end:]]))]


def _is_marked(piece: str) -> bool:
    return "\ufdd0" in piece or "\ufdd1" in piece


def _refusal(piece: str) -> Settled:
    kinds = ", ".join(dict.fromkeys(_SECRET.findall(piece))).replace("_", " ") or "cut in two"
    return Settled(outcome="refused", reason=f"Refused: a part holds a secret ({kinds}). Remove it at the source.")


def passages_of(text: str, title: str | None) -> list[str | Settled]:
    """Each opens with the title and its own headings. An edit changes no passage of another section."""

    def cut(marked: str) -> list[str]:
        own_title, blocks = outline(marked)
        titles = tuple(dict.fromkeys(filter(None, (title, own_title))))
        found = []
        for headings, section in groupby(blocks, key=lambda block: block.headings):
            path = " > ".join((*titles, *headings))[:_LONGEST_HEADING]
            found += [f"# {path}\n\n{body}" if path else body for body in _packed(list(section))]
        return found

    return without_cut_secrets(text, cut)


def _packed(blocks: list[Block]) -> Iterator[str]:
    body, last = "", ""
    for block in blocks:
        for piece in [block.text] if len(block.text) <= PASSAGE_CHARS else _pieces(block):
            if len(body) + len(piece) > PASSAGE_CHARS and len(body) > PASSAGE_CHARS // 6:
                yield body
                body = ""
            body += ("" if not body else "\n" if block.kind == last == "item" else "\n\n") + piece
            last = block.kind
    if body:
        yield body


def _pieces(block: Block) -> list[str]:
    """Every piece of a table has its header, and every piece of code its fences."""
    lines = block.text.split("\n")
    if block.kind == "table" and len(lines) > 2 and len(head := "\n".join(lines[:2])) < PASSAGE_CHARS // 2:
        return [f"{head}\n{rows}" for rows in _runs(lines[2:])]
    if block.kind == "code" and len(lines) > 2 and (fence := re.fullmatch(r"\s*(```+|~~~+)", lines[-1])):
        return [f"{lines[0][:40]}\n{code}\n{fence[1]}" for code in _runs(lines[1:-1])]
    return passages(block.text, PASSAGE_CHARS)


def _runs(lines: list[str]) -> Iterator[str]:
    run = ""
    for line in lines:
        for piece in [line] if len(line) <= PASSAGE_CHARS else passages(line, PASSAGE_CHARS):
            if run and len(run) + len(piece) > PASSAGE_CHARS:
                yield run[:-1]
                run = ""
            run += f"{piece}\n"
    yield run[:-1]


def facts_of(text: str, scope: str = "") -> list[str | Settled]:
    """One for each list item, table row and sentence that stands alone, after its headings and its lead-in."""

    def cut(marked: str) -> list[str]:
        found = []
        for headings, section in groupby(outline(marked)[1], key=lambda block: block.headings):
            path = " > ".join(filter(None, (scope, *(heading.rstrip(":") for heading in headings))))
            for fact in _facts(list(section)):
                gap = "\n" if fact.startswith(("```", "~~~", "    ")) else " "
                found.append(f"{path[:_LONGEST_HEADING]}:{gap}{fact}" if path else fact)
        return found

    return without_cut_secrets(text, cut)


def _facts(blocks: list[Block]) -> Iterator[str]:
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
            items = _rows(block.text) if block.kind == "table" else [item_text(block)]
            yield from (f"{lead} {item}".strip() for item in items if item)


def _statements(paragraph: str) -> list[str]:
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
    header, _, *rows = (
        [cell.strip() for cell in re.split(r"(?<!\\)\|", line.strip().strip("|"))] for line in table.split("\n")
    )
    return [
        "; ".join(f"{name}: {cell}" if name else cell for name, cell in zip(header, row, strict=False) if cell)
        for row in rows
    ]
