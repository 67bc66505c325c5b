"""Read markdown as people write it, and cut it only where each piece keeps its sense."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from itertools import pairwise, takewhile
from typing import Any

from keepfs.errors import InvalidInputError
from keepfs.gate.secrets import withheld
from keepfs.model.offers import LEFT_OUT, Settled
from keepfs.store import frontmatter
from keepfs.text.outline import CODE, HEADING, PROSE, RULE, UNSAFE, WHOLE_CHARS, Part, Span, outline_of
from keepfs.text.passages import SENTENCE_END, cuts

_FENCED = re.compile(
    r"\s*+---[ \t]*\n((?>[ \t]*+\n|#[^\n]*\n)*+[ \t]*+[\w\"'-][^\n:]*+:.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE
)
_PROPERTY = re.compile(r"(?m)^[\"']?(\w[^\n:\"']*+)[\"']?:(.*+(?>\n(?!\w[^\n:]*+:).*+)*+)")
_CODE_SPAN = r"`[^`\n]*+`"
_HTML_COMMENT = r"<!--(?>(?!<!--|-->).)*+-->"
# Obsidian's comments, and the properties that Logseq keeps for itself.
_NOTE_COMMENT = r"(?<!\S)%%(?>(?!%%).)*+%%|^[ \t]*+(?:id|collapsed):: [\w-]++$\n?"
_HIDDEN_OR_CODE = re.compile(r"(?m)`|<!--|%%|^[ \t]*+(?:id|collapsed)::")
_LONGEST_PIECE = 6000  # what belongs together is cut only beyond this
_LONGEST_SUBTITLE = 90
_LONGEST_SCRAP = 32  # bytes, which is about as many words in any script
_FIELD = re.compile(r"[^:：]{1,30}[:：].{0,60}|.{0,30}\d{4}.{0,20}")
_LINK = re.compile(r"!?\[[^\[\]]*+\]\([^()]*+\)")
_FENCE = re.compile(r"[ \t>]*+(?:```+|~~~+)")


def front_matter(text: str) -> tuple[dict[str, Any], str]:
    """Split a document into its front matter, with keys in lower case, and its body.

    Several blocks in a row are merged. A block that is not valid YAML, as one with `*.py` is, is read by its lines.
    """
    fields: dict[str, Any] = {}
    while fenced := _FENCED.match(text):
        try:
            found = frontmatter.parse(fenced[0])[0]
        except InvalidInputError:
            found = {}
        lines = re.sub(r"(?m)^[ \t]++(?=[\w-]++:)", "", fenced[1])
        if not (found := found or {key: _loose_value(value) for key, value in _PROPERTY.findall(lines)}):
            break
        fields = {str(key).strip().lower(): value for key, value in found.items()} | fields
        text = text[fenced.end() :]
    return fields, text


def _loose_value(value: str) -> str | list[str]:
    if items := re.findall(r"(?m)^[ \t]*+- (.*)", value):
        return [item.partition(" #")[0].strip().strip("\"'") for item in items]
    value = " ".join(value.split())
    is_list = value.startswith("[") and value.endswith("]") and not value.startswith("[[")
    return re.sub("[\"']", "", value[1:-1]) if is_list else value.strip("\"'")


def with_properties(text: str, body: str, without: Collection[str]) -> str:
    """The `body` of a text, and below its title the properties that have a value and are not in `without`."""
    head = re.sub(r"(?m)^---[ \t]*$", "", text[: len(text) - len(body)])
    lines = [
        re.sub(r"\n#.*", "", found[0]).rstrip()
        for found in _PROPERTY.finditer(head)
        if found[1].strip().lower() not in without and found[2].strip(" \n[]\"'")
    ]
    if re.search(r"(?m)^#", head):  # so that it is counted among the comments that are left out
        lines.append("<!-- -->")
    end = title.end() if (title := re.match(r"\s*+# .*+", body)) else 0
    return "\n\n".join([body[:end], "\n".join(lines), body[end:].lstrip("\n")]).lstrip("\n") if lines else body


def _outside_code(text: str) -> Iterator[tuple[Span, bool]]:
    """The whole text in stretches, each with whether it is outside the blocks of code."""
    end = 0
    for part in outline_of(text).parts:
        if part.kind == CODE:
            yield from ((Span(end, part.start), True), (Span(part.start, part.end), False))
            end = part.end
    yield Span(end, len(text)), True


def prose_of(text: str) -> str:
    """The text with blanks in place of its code, so that all else stays where it is."""
    return "".join(
        re.sub(_CODE_SPAN if is_prose else r".+", lambda code: " " * len(code[0]), text[span.start : span.end])
        for span, is_prose in _outside_code(text)
    )


def without_comments(text: str, *, is_note: bool = False) -> tuple[str, list[Settled]]:
    """The text without what its readers do not see, and a notice if there was any. A rule in a comment is off."""
    if not any(mark in text for mark in (("<!--", "%%", "::") if is_note else ("<!--",))):
        return text, []
    pattern = re.compile(f"(?ms){_CODE_SPAN}|({_HTML_COMMENT}{f'|{_NOTE_COMMENT}' if is_note else ''})")
    kept, end = [], 0
    for span, is_prose in _outside_code(text):
        at = max(span.start, end)
        # A comment that opens in prose may close after a block of code.
        while is_prose and (opening := _HIDDEN_OR_CODE.search(text, at, span.end)):
            found = pattern.match(text, opening.start())
            at = found.end() if found else opening.end()
            if found and found[1]:
                kept.append(text[end : found.start()])
                end = at
    return "".join([*kept, text[end:]]), [left_out("Its comments and hidden properties were left out.")] if kept else []


def left_out(reason: str) -> Settled:
    return Settled(outcome=LEFT_OUT, reason=reason)


def passages_of(text: str, title: str | None = None, *, name: str = "") -> list[str | Settled]:
    """Cut a document into its sections, word for word, each below its title, its headings and what leads into it.

    A long section is cut between blocks, and an edit changes no piece of another section. A heading that only repeats
    the `name` of the file says nothing, and is not shown.
    """
    text, in_text = withheld(without_comments(text)[0])
    title, in_title = withheld(title or "")
    return [*_Cutter(text, title, name).pieces(), *map(left_out, filter(None, (in_title, in_text)))]


def is_scrap(text: str) -> bool:
    """Whether a text is only such lines as a date or a status, which mean nothing by themselves."""
    if len(text) > WHOLE_CHARS:
        return False
    lines = [line.strip(" \t>*_-+") for line in _LINK.sub("", text).split("\n")]
    return all(
        not SENTENCE_END.search(f"{line} ") and (len(line.encode()) <= _LONGEST_SCRAP or _FIELD.fullmatch(line))
        for line in lines
    )


class _Cutter:
    def __init__(self, text: str, title: str, name: str) -> None:
        self._outline = outline_of(text)
        self._title = title
        self._name = name.lower()
        self._joints: set[Part] = set()
        """The parts that follow a scrap or begin one, before which there is no cut."""
        # What stands right under a title is mostly about the document, and is not worth repeating in all its pieces.
        self._not_carried: set[Part] = set()
        for part in takewhile(lambda part: part.level < 2, self._outline.parts):
            said = self._outline.said(part) if part.kind == PROSE else ""
            is_aside = len(said) > _LONGEST_SUBTITLE or _FIELD.fullmatch(said) or _LINK.match(said) or "\n" in said
            if is_aside and not said.rstrip("*_").endswith((":", "：")):
                self._not_carried.add(part)

    def pieces(self) -> Iterator[str]:
        for section in self._joined(list(self._sections())):
            for run in self._runs(section):
                yield from self._written(run)

    def _sections(self) -> Iterator[list[Part]]:
        """Each heading with its own text, unless its subsections carry all of that."""
        parts = self._outline.parts
        starts = [at for at, part in enumerate(parts) if part.kind == HEADING or not at]
        for start, end in pairwise([*starts, len(parts)]):
            carried = set(parts[end].above) - self._not_carried if end < len(parts) else ()
            own = [part for part in parts[start:end] if part.kind != RULE]
            if not all(part in carried and part.end - part.start <= WHOLE_CHARS // 4 for part in own):
                yield parts[start:end]

    def _joined(self, sections: list[list[Part]]) -> list[list[Part]]:
        """The sections, with each that is only a scrap joined to the next, or at the end to the one before."""
        parts = self._outline.parts
        place = {part: at for at, part in enumerate(parts)}
        spans: list[Span] = []
        is_open = False
        for section in sections:
            start, end = place[section[0]], place[section[-1]] + 1
            is_scrap = self._is_scrap(section)
            if spans and (is_open or (is_scrap and section is sections[-1])):
                self._joints.update(parts[spans[-1].end : start + 1])
                start = spans.pop().start
            spans.append(Span(start, end))
            is_open = is_scrap and parts[end - 1].end - parts[start].start < WHOLE_CHARS // 2
        return [parts[start:end] for start, end in spans]

    def _is_scrap(self, section: list[Part]) -> bool:
        body = [part for part in section if part.kind not in (HEADING, RULE)]
        if not body:
            return len(section[0].name.encode()) <= _LONGEST_SCRAP * 2 // 3
        # Below the head of a document, a list is content however short its items are.
        is_head = section[0].level < 2 and section[0] in self._outline.parts[:3]
        is_plain = all(part.kind == PROSE and (is_head or not part.is_nested) for part in body) or not body[1:]
        return is_plain and body[0].kind == PROSE and is_scrap(self._outline.text[body[0].start : body[-1].end])

    def _runs(self, parts: list[Part]) -> list[list[Part]]:
        """Cut at the safest seams, and no more often than the size demands."""
        seams = {at: parts[at].seam for at in range(1, len(parts)) if parts[at - 1].kind != HEADING}
        seams = {at: seam for at, seam in seams.items() if parts[at] not in self._joints}
        safest = min(seams.values(), default=0)
        most = WHOLE_CHARS if safest < UNSAFE else _LONGEST_PIECE
        if not seams or _size(parts) <= most:
            return [parts]
        runs: list[list[Part]] = []
        for start, end in pairwise([0, *(at for at, seam in seams.items() if seam == safest), len(parts)]):
            for at, run in enumerate(self._runs(parts[start:end])):
                is_small = runs and min(_size(runs[-1]), _size(run)) <= WHOLE_CHARS // 8 and not at
                if runs and run[-1].end - runs[-1][0].start <= most + (WHOLE_CHARS if is_small else 0):
                    runs[-1] += run
                else:
                    runs.append(run)
        return runs

    def _written(self, run: list[Part]) -> Iterator[str]:
        outline = self._outline
        while run and run[-1].kind == RULE:
            run.pop()
        if not (run := run[next((at for at, part in enumerate(run) if part.kind != RULE), len(run)) :]):
            return
        first = run[0]
        above = [part for part in first.above if part not in self._not_carried or not self._is_under(first, part)]
        # The headings that govern all of the run go on its first line.
        headings = [part for part in run if part.kind == HEADING]
        lead = [*above, *takewhile(lambda part: part.kind == HEADING, run)]
        path = list(takewhile(lambda part: part.kind == HEADING and all(part in (h, *h.above) for h in headings), lead))
        names = [part.name for part in path if part.name.lower() != self._name]
        names = [name for name in names if not f"{self._title} (".startswith(f"{name} (")]
        heading = " > ".join(filter(None, [self._title, *names]))
        rest = [part for part in run if part not in path]
        hidden = {part.start for part in (*path, *first.above) if part in path or part not in above}
        if not rest:
            yield from [f"# {heading}"] if heading else []
            return
        last = rest[-1]
        inner = cuts(outline.of(last), _LONGEST_PIECE) if last.end - last.start > _LONGEST_PIECE else []
        starts = [rest[0].start, *(last.start + cut for cut in inner)]
        # A paragraph must not seem to follow directly on an earlier one. A bullet or a row does follow its lead-in.
        has_lead = any(part.kind == PROSE for part in above[-1:])
        gap = "…\n\n" if first.kind == PROSE and not first.is_nested and has_lead else ""
        fence = _FENCE.match(outline.text, last.start) if last.kind == CODE else None
        for start, end in pairwise([*starts, last.end]):
            context = outline.context(first, first.start)
            context += outline.context(last, start) if start > last.start else []
            body = outline.shown([*(span for span in context if span.start not in hidden), Span(start, end)], gap)
            body = body.lstrip("\n").rstrip() + (f"\n{fence[0]}" if fence and end < last.end else "")
            if not heading and "\n" not in body:
                body = re.sub(r"^\s*[-*+]\s+", "", body)
            if any(map(str.isalnum, body)) or names or len(body) > len("- [ ]"):
                yield f"# {heading}\n\n{body}" if heading else body

    @staticmethod
    def _is_under(part: Part, lead: Part) -> bool:
        """Whether a heading stands between a lead-in and this part."""
        return any(above.kind == HEADING and above.start > lead.start for above in (*part.above, part))


def _size(parts: list[Part]) -> int:
    return parts[-1].end - parts[0].start
