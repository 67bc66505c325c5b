"""basic-memory: a memory for each observation and relation of a note, and passages for its prose."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Any

from keepfs.errors import InvalidInputError
from keepfs.model.offers import Settled
from keepfs.model.record import KINDS
from keepfs.sources import documents
from keepfs.sources.markdown import front_matter, passages_of, without_comments
from keepfs.sources.units import Fields, Found, ImportContext, Unit, labels_of, stated
from keepfs.text.outline import HEADING, PROSE, outline_of

_BULLET = re.compile(r"\s*[-*+]\s+(.+)")
_OBSERVATION = re.compile(r"\[(?![ xX-]\]|[\d:.]+\])([^\[\]()]+)\](?![(\[])\s*(.+)")
_RELATION = re.compile(r"(?:\"([^\"]+)\"|'([^']+)'|([\w-]*))\s*\[\[([^\[\]]+)\]\]\s*(\(.*\))?")
_TAG = re.compile(r"(?<!\S)#([^\W\d][\w/-]*)")
_KINDS = {"requirement": "constraint", "rule": "constraint", "principle": "constraint"}
_OWN_HEADINGS = ("observations", "relations")
_LONGEST_LEAD = 400
_OWN_KEYS = ("title", "type", "permalink", "tags", "created", "modified", "date", "author")


def read(path: str, context: ImportContext) -> Iterator[Found]:
    notes = documents.walk(path, (".md",)) if os.path.isdir(path) else [path]
    for note in notes:
        try:
            yield (note, None), _unit(note, context)
        except InvalidInputError as error:
            yield (note, None), error


def _unit(path: str, context: ImportContext) -> Unit:
    about, body = front_matter(documents.read_text(os.path.realpath(path)))
    body, notices = without_comments(body)
    title = str(about.get("title") or os.path.splitext(os.path.basename(path))[0])
    tags = labels_of(about.get("tags"), [about.get("type")] if about.get("type") != "note" else [])
    common = {
        "kind": "reference",
        "source": context.label(path),
        "author": about.get("author") if isinstance(about.get("author"), str) else None,
        "created": documents.date_of(path, *map(about.get, ("modified", "created", "date"))),
        "extra": stated({"metadata": stated(about, without=_OWN_KEYS)}),
    }
    found: list[Fields | Settled] = []
    outline = outline_of(body)
    prose = []
    governing = {above for part in outline.parts for above in part.above}
    for part in outline.parts:
        said = outline.of(part)
        # An item that governs others, or runs over several lines, stays with its text.
        bullet = _BULLET.fullmatch(said.strip()) if part.kind == PROSE and part not in governing else None
        leads = [above.name or " ".join(outline.said(above).split()) for above in part.above] if bullet else []
        own = [at + 1 for at, each in enumerate(leads) if each.lower() in _OWN_HEADINGS]
        lead = " > ".join(dict.fromkeys([title, *leads[max(own, default=0) :]]))
        if bullet and len(lead) <= _LONGEST_LEAD and (fact := _fact(title, lead, bullet[1].strip())):
            found.append(fact)
            said = said[len(said.rstrip()) + 1 :]
        prose.append(said)
    # A heading with nothing left under it has gone into the facts.
    rest = outline_of("".join(prose))
    in_use = {above for part in rest.parts if part.kind != HEADING for above in part.above}
    emptied = {part.name for part in governing if part.kind == HEADING}
    kept = (rest.of(part) for part in rest.parts if part in in_use or part.name not in emptied)
    pieces = passages_of("".join(kept), title)
    found += [{"text": each} if isinstance(each, str) else each for each in [*pieces, *notices]]

    def completed(part: dict[str, Any]) -> Fields:
        entities = labels_of([title], part.get("entities"), documents.wiki_links(part["text"]))
        return common | part | {"tags": labels_of(tags, part.get("tags")), "entities": entities}

    parts = tuple(part if isinstance(part, Settled) else completed(part) for part in found)
    return Unit(key=str(about.get("permalink") or context.label(path)), parts=parts, is_loose=True)


def _fact(title: str, lead: str, bullet: str) -> Fields | None:
    """The memory for a list item that is a relation or an observation. None if the item is ordinary prose."""
    if relation := _RELATION.fullmatch(bullet):
        verb = (relation[1] or relation[2] or relation[3] or "links_to").replace("_", " ")
        target = relation[4].partition("|")[0].strip()
        remark = f" {relation[5]}" if relation[5] else ""
        above = "" if lead == title else f"{lead}: "
        return {"text": f"{above}{title} {verb} {target}{remark}.", "entities": [target]}
    observation = _OBSERVATION.fullmatch(bullet)
    tags = _TAG.findall(bullet)
    if not observation and (not tags or re.match(r"\[[ xX-]\]", bullet)):
        return None
    category = observation[1].strip().lower() if observation else ""
    said = observation[2] if observation else bullet
    kind = category if category in KINDS else _KINDS.get(category, "reference")
    # Tags at the end are only labels, and are cut off. A tag inside the sentence is also one of its words.
    said = re.sub(r"(?:\s#[^\W\d][\w/-]*){1,64}(?=\s\(.*\)$|$)", "", said)
    return {
        "text": f"{lead.rstrip(':')}: {said}",
        "kind": kind,
        "tags": [category, *tags] if category != kind else tags,
    }
