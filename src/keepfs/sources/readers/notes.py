"""Any markdown or text file, or a folder of them: notes, ADRs, a memory bank, an Obsidian vault or a Logseq graph."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise
from urllib.parse import unquote

from keepfs.errors import InvalidInputError
from keepfs.model.offers import Settled
from keepfs.model.value import Value
from keepfs.sources import documents
from keepfs.sources.markdown import (
    front_matter,
    is_scrap,
    left_out,
    passages_of,
    prose_of,
    with_properties,
    without_comments,
)
from keepfs.sources.units import Fields, Found, ImportContext, Unit, labels_of, unreadable
from keepfs.text.outline import HEADING, PROSE, Outline, outline_of

_DATES = ("updated", "modified", "date", "created")
_HEAD_CHARS = 120
_TAG = re.compile(r"(?<!\S)#([^\W\d][\w/-]*)")
_LOGSEQ_PROPERTIES = re.compile(r"(?:- )?(?>[ \t]*+[\w-]++:: .*+\n?)++")
_STATUS_SECTION = re.compile(r"(?im)^(?:#+ +status[ \t]*$|[-*_ ]{0,4}status[*_]{0,2}:)[\s*_:]{0,8}(.*)")
_NOT_IN_FORCE = re.compile(r"(?i)supersed|superced|deprecat|reject|obsolet|withdraw|propos|draft")


class Note(Value):
    """A document, and what its properties say about it."""

    text: str
    title: str | None
    """None if its first heading is its title."""
    author: str | None
    updated: datetime
    tags: list[str]
    aliases: list[str]
    links: list[str]
    notices: list[Settled]
    """What was left out of its text."""


def read(path: str, context: ImportContext) -> Iterator[Found]:
    errors: list[OSError] = []
    files = list(documents.walk(path, documents.SUFFIXES, on_error=errors.append)) if os.path.isdir(path) else [path]
    yield from (((e.filename, None), unreadable(f"The folder cannot be read: {e.strerror}.")) for e in errors)
    ignored = documents.ignored_by_git(path if os.path.isdir(path) else os.path.dirname(path), files)
    for file in files:
        label = context.label(file)
        try:
            note = note_at(file)
        except InvalidInputError as error:
            yield (file, None), error
            continue
        if note is None:
            yield (file, None), Unit(key=label, parts=(left_out("It was left out, as it is marked private."),))
            continue
        common: Fields = {
            "kind": "reference",
            "source": label,
            "author": note.author,
            "created": note.updated,
            "tags": note.tags,
            "namespace": context.private_unless_asked if file in ignored else None,
        }
        parts = [
            common | {"text": piece, "entities": labels_of(note.aliases, documents.wiki_links(piece))}
            if isinstance(piece, str)
            else piece
            for piece in [*passages_of(note.text, None if file == context.stream else note.title), *note.notices]
        ]
        yield (file, None), Unit(key=label, parts=tuple(parts), is_loose=True)


def note_at(path: str) -> Note | None:
    """Read a document. None if its properties say that it is private."""
    whole = documents.read_text(os.path.realpath(path))
    about, body = front_matter(whole)
    if found := _LOGSEQ_PROPERTIES.match(body):
        pairs = re.findall(r"([\w-]+):: (.*)", re.sub(r"\[\[|\]\]", "", found[0]))
        about = {key.lower(): value.strip() for key, value in pairs} | about
    if str(about.get("private")).lower() in ("true", "yes"):
        return None
    outline = outline_of(body)
    # In Logseq, every heading of a page but the first is in a bullet.
    titles = [
        part for part in outline.parts if part.level == 1 or (part.kind == PROSE and outline.said(part)[:2] == "# ")
    ]
    heading = titles[0].name if len(titles) == 1 and titles[0] is outline.parts[0] else None
    name = unquote(os.path.splitext(os.path.basename(path))[0]).replace("___", "/")  # as Logseq spells a page's name
    title = " ".join(str(about.get("title") or ("" if heading else name)).split())
    status = about["status"] if isinstance(about.get("status"), str) else None
    caveat = _caveat(status, outline, name)
    # A property that no field holds is content, and so is a status that may name what replaces this document.
    held = ["title", "tags", "aliases", "author", "authors", *[key for key in _DATES if about.get(key)][:1]]
    held += ["status"] if labels_of(status) == [status] and not caveat else []
    text, notices = without_comments(with_properties(whole, body, held if body.strip() else ()), is_note=True)
    prose = prose_of(text)
    tags = labels_of(about.get("tags"), _TAG.findall(prose), None if caveat else status)
    return Note(
        text=text,
        title=f"{title or heading}{caveat}" if title or caveat else None,
        author=next(iter(labels_of(about.get("author"), about.get("authors"))), None),
        updated=documents.date_of(path, *map(about.get, _DATES)),
        tags=[tag.lstrip("#") for tag in tags],
        aliases=labels_of(about.get("aliases"), about.get("alias")),
        links=documents.wiki_links(prose),
        notices=notices,
    )


def _caveat(status: str | None, outline: Outline, name: str) -> str:
    """A suffix such as " (superseded)" for the title of a document that may not be in force, or else "".

    The title opens every passage. Without the suffix, a dropped decision would pass for one that holds.
    """
    if not status and (section := _STATUS_SECTION.search(prose_of(outline.text))):
        status = section[1]
    if word := re.match(r"[A-Za-z]+\b", status or ""):
        return f" ({word[0].lower()})" if _NOT_IN_FORCE.match(word[0]) else ""
    if status:
        return f" ({status.strip('*_ ')})" if is_scrap(status) else ""
    # In any language, a record of a decision is numbered or dated, and its first section is its status.
    starts = [at for at, part in enumerate(outline.parts) if part.kind == HEADING and part.level > 1][:2]
    if starts and not re.search(r"\d", name + outline.text[: outline.parts[starts[0]].start][:_HEAD_CHARS]):
        return ""
    for start, end in pairwise(starts):
        heading, first = outline.parts[start : start + 2]
        said = re.sub(r"\]\([^()]*+\)", "]", outline.said(first))
        if (
            end == start + 2
            and first.kind == PROSE
            and not first.is_nested
            and not re.search(r"[\n`]|\[\[", said)
            and is_scrap(said)
        ):
            return f" ({heading.name}: {said.strip('*_ ')})"
    return ""
