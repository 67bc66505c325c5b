"""The parts of a markdown text, each with the earlier parts that govern it, and how safe a cut before it is.

The syntax tree and punctuation decide, so it works in any language. Words only keep an exception with its rule.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import accumulate, islice
from typing import TYPE_CHECKING, NamedTuple

from keepfs.text.leaning import limits_what_precedes
from keepfs.text.passages import SENTENCE_END

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock

HEADING, PROSE, CODE, ROW, RULE = "heading", "prose", "code", "row", "rule"
WHOLE_CHARS = 1200
"""A section or a block of this size is never cut."""
UNSAFE = 1000
"""A seam of this or more has text on both sides that belongs together."""

_LEAVES = {
    "heading_open": HEADING, "paragraph_open": PROSE, "html_block": PROSE, "fence": CODE, "code_block": CODE,
    "tr_open": ROW, "hr": RULE,
}  # fmt: skip
_CONTAINERS = ("bullet_list", "ordered_list", "list_item", "blockquote", "table")
_DEEPEST = 40  # what is nested deeper is read as a paragraph
_LONGEST_HEADING = 300
_LONGEST_LABEL = 80
_LONGEST_OPENING = 200
_LONGEST_LEAD = 400
_MOST_TAGS = 6
_MOST_UNMARKED = 8  # lines without a `>` that continue a quote
# Text that was pasted from a web page may have a no-break or ideographic space after a bullet or a heading's marks.
_MARK_AND_ODD_SPACE = re.compile(r"(?m)^([ \t]*+(?:[-*+]|#{1,6}|\d{1,9}[.)]))[\xa0\u3000]")
_LINE_END = re.compile("\n")
_MARKS = re.compile(r"(?>[\s>]|[-*+]\s|\d{1,9}[.)]\s)*+")
_STRESSED = re.compile(r"[^\w*]{0,8}(\*\*|__)(?:(?!\1).)+\1\W{0,8}(?:\(.*\)\W?)?|#{1,6}\s?\w.*|[\[【].*[\]】]")
_TAG = re.compile(r"(?m)^[ \t]*+<(/?)([A-Za-z][\w-]*+)[^<>\n]*+>[ \t]*+$(?:\s{1,20}<summary>.{0,300}$)?")
_COMMENT_IN_CODE = re.compile(r"[\s>]*+(?://|#|--|/\*|\{/\*|<!--|;|%|[^\x00-\u25ff\w])")


class Span(NamedTuple):
    start: int
    end: int


class Part:
    """A heading, a paragraph, a block of code or a row. A text's parts follow each other with no gap."""

    def __init__(self, kind: str, start: int, level: int = 0, name: str = "") -> None:
        self.kind = kind
        self.start = self.end = start
        self.level = level
        self.name = name
        """What a heading says."""
        self.is_nested = False
        self.above: tuple[Part, ...] = ()
        """The headings and lead-ins that govern it, in the text's order."""
        self.seam = 0
        """The lower, the safer it is to cut the text before this part."""
        self.limits: Part | None = None
        """If it is an exception to the block or the item before it, the first part of that."""


class _Node:
    def __init__(self, kind: str, start: int, part: Part | None = None) -> None:
        self.kind = kind
        self.start = start
        self.part = part
        self.children: list[_Node] = []

    def edge(self, side: int) -> Part:
        """Its first part, or with -1 its last."""
        return self.part or self.children[side].edge(side)


class Outline:
    def __init__(self, text: str) -> None:
        self.text = text
        self.parts: list[Part] = []
        nodes = self._tree()
        for part, following in zip(self.parts, [*self.parts[1:], None], strict=False):
            part.end = following.start if following else len(text)
        self._sections(nodes)
        self._enclose()
        self._tie_exceptions(nodes)

    def of(self, part: Part | Span) -> str:
        return self.text[part.start : part.end]

    def part_at(self, place: int) -> Part:
        return self.parts[self._number_at(place)]

    def _number_at(self, place: int) -> int:
        return bisect_right(self.parts, place, key=lambda part: part.start) - 1

    def said(self, part: Part) -> str:
        """A part's text without the marks of the lists and quotes that it is in."""
        return _bare(self.of(part))

    def is_label(self, part: Part) -> bool:
        """Whether a paragraph only announces what follows."""
        return part.kind == PROSE and _is_label(self.said(part))

    def context(self, part: Part, start: int) -> list[Span]:
        """The text that must be shown with whatever begins at `start` in this part."""
        spans = [span for above in part.above for span in self._lead(above)]
        return [*spans, *self._within(part, start)] if start > part.start else spans

    def shown(self, spans: Sequence[Span], gap: str = "") -> str:
        """These stretches of the text, in order. `gap` is a line that marks where whole lines are missing."""
        text, pieces, end = self.text, [], -1
        for span in sorted(spans):
            if span.end <= end:
                continue
            if end >= 0 and span.start > end:
                if text[end - 1] == "\n":
                    pieces.append(gap if text[span.start - 1] == "\n" else "… ")
                else:
                    pieces.append("…\n" if text[span.start - 1] == "\n" else "… ")
            pieces.append(text[max(span.start, end) : span.end])
            end = span.end
        return "".join(pieces)

    def excerpt(self, span: Span) -> str:
        """A stretch of the text in whole sentences, with what governs it and a remark that ends it. `…` marks gaps."""
        text = self.text
        first = self.part_at(span.start)
        at = self._number_at(span.end - 1)
        last = self.parts[at]
        start = max(first.start, span.start - _LONGEST_OPENING)
        breaks = [found.end() for found in _break(first).finditer(text, start, span.start)]
        start = breaks[-1] if breaks else start if start == first.start else span.start
        end = min(last.end, span.end + _LONGEST_OPENING)
        found = next(
            (f for f in _break(last).finditer(text, max(start, span.end - 8), end) if f.end() >= span.end), None
        )
        is_sentence = len(self.parts) > 1 or SENTENCE_END.search(f"{text[span.end : end]} ")
        end = found.end() if found else end if end == last.end and is_sentence else span.end
        start, end = self._with_excepting_sentences(first, start, last, end)
        spans = [*self.context(first, start), Span(start, end), *self._exceptions(first, at)]
        for after in self.parts[at + 1 : at + 2] if last.kind == CODE else ():
            if after.kind == PROSE and after.seam >= UNSAFE and not after.is_nested and not self.is_label(after):
                spans += [Span(after.start, after.end)] if after.end - after.start <= _LONGEST_OPENING else []
        before = "… " if min(spans).start else ""
        return before + self.shown(spans, "…\n").strip() + (" …" if text[max(s.end for s in spans) :].strip() else "")

    def _with_excepting_sentences(self, first: Part, start: int, last: Part, end: int) -> Span:
        """Widen a stretch until it neither opens with an exception nor stops before one."""
        text = self.text
        earliest, latest = max(first.start, start - _LONGEST_LEAD), min(last.end, end + _LONGEST_LEAD)
        while first.kind == PROSE and start > earliest and limits_what_precedes(text, start):
            ends = (found.end() for found in SENTENCE_END.finditer(text, earliest, start) if found.end() < start)
            start = max(ends, default=earliest)
        while last.kind == PROSE and end < latest and limits_what_precedes(text, end):
            end = found.end() if (found := SENTENCE_END.search(text, end + 1, latest)) else latest
        return Span(start, end)

    def _exceptions(self, first: Part, last_at: int) -> list[Span]:
        """Outside these parts: what they are an exception to, and the exceptions that follow them."""
        rules = [part.limits for part in (*first.above, first) if part.limits]
        spans = [span for rule in rules for span in (*self.context(rule, rule.start), *self._lead(rule))]
        reach, room = self.parts[last_at].start, WHOLE_CHARS
        for at in range(last_at + 1, len(self.parts)):
            part = self.parts[at]
            if part.kind == HEADING or room <= 0:
                break
            # What an exception announces belongs to it.
            is_announced = any(above.limits and above.start == reach for above in part.above)
            if is_announced or (part.limits and part.limits.start <= reach):
                reach = reach if is_announced else part.start
                spans += self._lead(part)
                if self.text.endswith("\n\n", 0, part.start):  # it must still be a block if this is shortened again
                    spans.append(Span(part.start - 1, part.start))
                room -= min(part.end - part.start, _LONGEST_LEAD)
        return spans

    def _lead(self, part: Part) -> list[Span]:
        """A governing part, or of a long one its opening, its labels and its last sentence."""
        if part.end - part.start <= _LONGEST_LEAD or part.kind == HEADING:
            return [Span(part.start, part.end)]
        earliest = max(part.start, part.end - WHOLE_CHARS)
        ends = [f.end() for f in SENTENCE_END.finditer(self.text, earliest, part.end) if f.end() < part.end]
        start = next((end for end in ends if end >= part.end - _LONGEST_LEAD), ends[-1] if ends else earliest)
        return [*self._within(part, start), Span(start, part.end)]

    def _within(self, part: Part, start: int) -> list[Span]:
        """What governs a place inside a part: its opening, and the nearest labels, which in code are the comments."""
        text = self.text
        most = min(start, part.start + _LONGEST_LEAD)
        if part.kind == CODE:
            opening = text.find("\n", part.start, most) + 1
        else:
            first = SENTENCE_END.search(text, min(most, part.start + 4), most)  # past the `1. ` of a step
            opening = first.end() if first else text.rfind(" ", part.start, min(most, part.start + _LONGEST_LABEL)) + 1
        spans, room = [], _LONGEST_LEAD
        end = text.rfind("\n", max(part.start, start - 8 * WHOLE_CHARS), start) + 1
        while end > max(part.start, start - 8 * WHOLE_CHARS) and room > 0:
            line = Span(text.rfind("\n", part.start, end - 1) + 1 or part.start, end)
            said = self.of(line)
            is_label = _COMMENT_IN_CODE.match(said) if part.kind == CODE else _announces(_bare(said))
            if is_label and len(said) <= _LONGEST_LEAD:
                spans.append(line)
                room -= len(said)
            end = line.start
        return [Span(part.start, opening), *spans] if opening > part.start else spans

    def _tree(self) -> list[_Node]:
        text = self.text
        # Most memories are one line, for which the parser is not even imported.
        nodes = self._parsed() if "\n" in text or text.startswith("#") else []
        if not nodes and text.strip():
            self.parts.append(Part(PROSE, 0))
            nodes.append(_Node(PROSE, 0, self.parts[0]))
        return nodes

    def _parsed(self) -> list[_Node]:
        text = self.text
        starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
        tokens = _parser().parse(_MARK_AND_ODD_SPACE.sub(r"\1 ", text).replace("\r", " "))
        path = [_Node("", 0)]
        for at, token in enumerate(tokens):
            name, _, side = token.type.rpartition("_")
            if name in _CONTAINERS and side == "close":
                if (closed := path.pop()).children:
                    path[-1].children.append(closed)
            elif token.map and name in _CONTAINERS:
                path.append(_Node(name, starts[token.map[0]]))
            elif token.map and (kind := _LEAVES.get(token.type)):
                # A container's first part begins with it, since a bullet may stand on a line of its own.
                is_first = len(path) > 1 and not path[-1].children
                start = (path[-1].start if is_first else starts[token.map[0]]) if self.parts else 0
                said = tokens[at + 1].content if kind == HEADING else ""
                if kind == HEADING and (path[1:] or "\n" in said or len(said) > _LONGEST_HEADING):
                    kind = PROSE
                part = Part(kind, start, int(token.tag[1]) if kind == HEADING else 0, " ".join(said.split()))
                part.is_nested = len(path) > 1
                self.parts.append(part)
                path[-1].children.append(_Node(kind, start, part))
        return path[0].children

    def _sections(self, nodes: list[_Node]) -> None:
        """A heading governs until the next of its level, and so does a paragraph that leads into its subsections."""
        open_sections: list[tuple[Part, tuple[Part, ...]]] = []
        heading, body = None, []
        for node in [*nodes, None]:
            if node and node.kind != HEADING:
                body.append(node)
                continue
            outer = open_sections[-1][1] if open_sections else ()
            above = (*outer, heading) if heading else ()
            if heading:
                heading.above = outer
            self._blocks(body, above, 1)
            open_sections.append((heading or Part(HEADING, 0), (*above, *self._introduction(body))))
            if node:
                heading, body = node.edge(0), []
                while open_sections and open_sections[-1][0].level >= heading.level:
                    open_sections.pop()

    def _introduction(self, body: list[_Node]) -> tuple[Part, ...]:
        blocks = [node for node in body if node.kind != RULE]
        if not blocks or (last := blocks[-1].edge(-1)) is not blocks[-1].edge(0) or last.kind != PROSE:
            return ()
        is_all = len(blocks) == 1 and last.end - last.start <= _LONGEST_OPENING
        return (last,) if is_all or _announces(self.said(last)) else ()

    def _blocks(self, nodes: list[_Node], above: tuple[Part, ...], depth: int) -> None:
        """Read blocks as runs: some paragraphs, and then the lists, tables and code that they introduce.

        A lead-in governs its own run only. A stressed label that has paragraphs under it is read as a heading.
        """
        outer: tuple[Part, ...] = ()
        leads: tuple[Part, ...] = ()
        for before, node, after in zip([None, *nodes], nodes, [*nodes[1:], None], strict=False):
            part = node.edge(0)
            is_safe = before is None or RULE in (before.kind, node.kind)
            if is_safe:
                outer = leads = ()
            if node.kind == PROSE:
                said = self.said(part)
                is_label = _is_label(said)
                is_stressed = is_label and bool(_STRESSED.fullmatch(said))
                is_over_label = is_label and after is not None and self.is_label(after.edge(0)) and after.kind == PROSE
                is_heading = is_over_label or (is_stressed and after is not None and after.kind == PROSE)
                if before and before.kind == PROSE:
                    is_safe = not self.is_label(before.edge(0))
                elif before:  # it may be a remark on what came before, such as "Never do this."
                    is_safe = is_safe or is_stressed or (is_label and len(said) <= _LONGEST_LABEL // 2)
                    is_safe = is_safe or (is_label and before.kind != CODE)
                if is_safe and is_heading:
                    outer = ()
                if (before and before.kind != PROSE) or (is_safe and is_stressed):
                    leads = ()
                self._place(node, (*above, *outer, *leads), depth)
                if is_heading:
                    outer, leads = (*outer[-2:], part), ()
                elif is_label or (after and after.kind != PROSE) or (not before and len(said) <= _LONGEST_OPENING):
                    leads = (*leads[:1], *leads[1:][-1:], part)
            else:
                # A block that follows one of another kind has no lead-in, but may be an example of that one's end.
                if before and before.kind not in (PROSE, RULE, node.kind) and before.edge(-1).kind == PROSE:
                    end = before.edge(-1)
                    is_further_list = node.kind.endswith("_list") and not _announces(self.said(end))
                    leads = leads if is_further_list else (*end.above[len(above) + len(outer) :][-3:], end)
                has_remark = after is not None and after.kind == PROSE and not self.is_label(after.edge(0))
                self._place(node, (*above, *outer, *leads), depth + UNSAFE * (has_remark and depth < UNSAFE))
            part.seam = depth + UNSAFE * (not is_safe and depth < UNSAFE)

    def _place(self, node: _Node, above: tuple[Part, ...], depth: int) -> None:
        """Set what governs each part of a block, and the seams inside it."""
        if node.part:
            node.part.above = above
            return
        is_whole = node.kind == "ordered_list" or node.edge(-1).end - node.start <= WHOLE_CHARS
        depth += 1 + UNSAFE * (is_whole and depth < UNSAFE)
        first, *rest = node.children
        if not node.kind.endswith("_list"):  # a table's header, or the opening of an item or a quote, governs all of it
            self._place(first, above, depth)
            if node.kind == "table":
                for row in rest:
                    row.edge(0).above, row.edge(0).seam = (*above, first.edge(0)), depth
            else:
                self._blocks(rest, (*above, first.edge(0)), depth)
            if rest and depth < UNSAFE:
                rest[0].edge(0).seam = depth + UNSAFE
            return
        labels: tuple[Part, ...] = ()
        is_after_label = False
        for item in node.children:
            part = item.edge(0)
            is_label = part is item.edge(-1) and _announces(self.said(part))
            if is_label and not is_after_label:
                labels = ()
            self._place(item, (*above, *labels), depth)
            part.seam = depth + UNSAFE * (is_after_label and depth < UNSAFE)
            labels, is_after_label = (*labels[-2:], part) if is_label else labels, is_label

    def _tie_exceptions(self, nodes: list[_Node]) -> None:
        """A block or an item that opens with such words as "Except" is cut from the one before it last of all."""
        for before, node in zip([None, *nodes], nodes, strict=False):
            self._tie_exceptions(node.children)
            part = node.edge(0)
            may_limit = part.kind == PROSE and limits_what_precedes(self.text, part.start)
            if may_limit and before and before.kind not in (HEADING, RULE):
                part.limits, part.seam = before.edge(0), part.seam + 2 * UNSAFE

    def _enclose(self) -> None:
        """A tag on a line of its own, such as `<bad-example>`, governs all that comes before its closing tag."""
        opened: dict[str, list[Part]] = {}
        until: dict[Part, int] = {}
        for part in self.parts:
            for found in _TAG.finditer(self.text, part.start, part.end) if part.kind == PROSE else ():
                if not found[1]:
                    opened.setdefault(found[2], []).append(tag := Part(PROSE, found.start()))
                    tag.end = found.end() + 1
                elif opened.get(found[2]):
                    until[opened[found[2]].pop()] = found.start()
        waiting = sorted(until, key=lambda tag: -tag.start)
        tags: list[Part] = []
        for part in self.parts if waiting else ():
            while waiting and waiting[-1].start < part.start:
                tags.append(waiting.pop())
            tags = [tag for tag in tags if until[tag] >= part.start][-_MOST_TAGS:]
            part.above = tuple(sorted([*part.above, *tags], key=lambda each: each.start))


@lru_cache(2)  # a text is read several times in a row: for its title, its comments and its pieces
def outline_of(text: str) -> Outline:
    return Outline(text)


def _break(part: Part) -> re.Pattern[str]:
    """Where a part may be cut. A line break in a paragraph may stand anywhere in a sentence."""
    return SENTENCE_END if part.kind == PROSE else _LINE_END


def _bare(text: str) -> str:
    marks = _MARKS.match(text)
    return text[marks.end() if marks else 0 :].rstrip()


def _announces(said: str) -> bool:
    """Whether it ends in a colon, or is one line that is stressed as a whole."""
    if said.rstrip("*_ ").endswith((":", "：")):
        return True
    return len(said) <= _LONGEST_OPENING and bool(_STRESSED.fullmatch(said))


def _is_label(said: str) -> bool:
    """Whether it announces something, or is one short line that is no sentence."""
    is_short = len(said) <= _LONGEST_LABEL and "\n" not in said
    return _announces(said) or (is_short and not SENTENCE_END.search(f"{said} "))


@cache
def _parser() -> MarkdownIt:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import blockquote, paragraph

    def too_deep(state: StateBlock, start: int, end: int, silent: bool) -> bool:
        """At its own limit, the parser would skip the rest of the document."""
        return state.level >= _DEEPEST and paragraph(state, start, end, silent)

    def quote(state: StateBlock, start: int, end: int, silent: bool) -> bool:
        """For each quote the parser would look at all the lines up to a blank one, which takes quadratic time."""
        if silent or not blockquote(state, start, end, True):
            return silent and blockquote(state, start, end, True)
        unmarked = (n for n in range(start, end) if not state.src.startswith(">", state.bMarks[n] + state.tShift[n]))
        return blockquote(state, start, next(islice(unmarked, _MOST_UNMARKED, None), end), False)

    # Only blocks are needed. With `reference` off, a link's definition is kept as ordinary text.
    parser = MarkdownIt("commonmark", {"maxNesting": 2 * _DEEPEST}).enable("table")
    parser.block.ruler.before("table", "too_deep", too_deep)
    parser.block.ruler.at("blockquote", quote, {"alt": ["paragraph", "reference", "blockquote", "list"]})
    return parser.disable(["inline", "text_join", "reference"])
