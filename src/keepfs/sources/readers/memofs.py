"""A MemoFS folder: its notes with their history, its core, its graph and its conversations."""

from __future__ import annotations

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from keepfs.errors import InvalidInputError
from keepfs.model import names
from keepfs.model.offers import Place, Settled
from keepfs.model.record import KINDS
from keepfs.sources import documents
from keepfs.sources.json_records import records
from keepfs.sources.markdown import passages_of
from keepfs.sources.readers.chat import Thread
from keepfs.sources.readers.rules import kind_of
from keepfs.sources.units import Fields, Found, ImportContext, Unit, as_list, as_map, labels_of, stated, unreadable

_NOTE_START = re.compile(r"(?m)^## (\d{4}-\d\d-\d\dT\S+)(?: +[—–-] +(.*))?[ \t]*\n\s*?(?=- kind:)")
_HEADER_LINE = re.compile(r"- (kind|tags|confidence|source|writer|metadata):[ \t]*(.*)(?:\n|\Z)")
_PLACEHOLDER = re.compile(
    r"(?im)^[-*] +(?:\[[^\]]*\]|_[^_]*_|\([^)]*\)|tbd|todo|none(?: yet)?|add (?:\w+ ){1,3}here|\.\.\.)?\.?[ \t]*$"
    r"|^(?:# Core Memory|- Project: Unknown|This file stores durable, high-signal memory for the current \S+)[ \t]*$"
)
_EMPTY_SECTION = re.compile(r"(?m)^## (?:Identity|Stable Facts|Preferences|Constraints)\s*(?=^## |\Z)")
_MOST_NOTES_BYTES = 256 * 1024 * 1024
_CHANNELS = {"user": "user", "agent": "agent", "api": "agent", "system": "agent"}
_EDGES_THAT_STATE_NO_FACT = ("supersedes", "mentions")


def read(path: str, context: ImportContext) -> Iterator[Found]:
    inner = os.path.join(path, ".memofs")
    folder = inner if os.path.isdir(inner) else path
    if not os.path.isdir(os.path.join(folder, "memory")):
        raise InvalidInputError(f"{path} is not a MemoFS folder: it has no memory/ in it. Give the .memofs folder.")
    is_private = documents.is_ignored_by_git(os.path.join(folder, "memory"))
    yield from _Folder(folder, context, context.private_unless_asked if is_private else None).read()


class _Folder:
    def __init__(self, folder: str, context: ImportContext, namespace: str | None) -> None:
        self._folder = folder
        self._context = context
        self._namespace = namespace
        self._problems: list[Found] = []
        self._nodes = {str(node.get("id")): node for _, node in self._rows("graph/nodes.jsonl")}
        self._edges = list(
            {str(edge.get("id", at)): (at, edge) for at, edge in self._rows("graph/edges.jsonl")}.values()
        )
        self._actors: dict[str, dict[str, Any]] = {}
        self._retired: dict[str, bool] = {}
        for _, event in self._rows("events/memory-events.jsonl"):
            # A note from MemoFS's command line has no id, and shares its time with its event.
            note = str(as_map(event.get("metadata")).get("id") or event.get("timestamp"))
            action = str(event.get("type")).removeprefix("memory.")
            if action == "created":
                self._actors[note] = as_map(event.get("actor"))
            elif action in ("forgotten", "restored"):
                self._retired[note] = action == "forgotten"
        self._entities: defaultdict[str, list[object]] = defaultdict(list)
        for node in self._nodes.values():
            for note in _notes_of(node):
                self._entities[note].append(node.get("label"))
        self._replaced: defaultdict[str, list[str]] = defaultdict(list)
        self._find_replacements()

    def _find_replacements(self) -> None:
        """Work out which notes replace which. A note is replaced if the graph has superseded all that it stated."""
        elements = {str(edge.get("id")): edge for _, edge in self._edges} | self._nodes
        edges = [edge for _, edge in self._edges if edge.get("type") == "supersedes" and _is_active(edge)]
        outdated = {str(edge.get("to")) for edge in edges}
        standing = {note for key, node in self._nodes.items() if key not in outdated for note in _notes_of(node)}
        for edge in edges:
            old = [note for note in _notes_of(elements.get(str(edge.get("to")), {})) if note not in standing]
            for new in (_notes_of(edge) or _notes_of(elements.get(str(edge.get("from")), {})))[-1:]:
                self._replaced[new] += [note for note in old if note != new]

    def read(self) -> Iterator[Found]:
        parts = {
            "memory/core.md": self._core,
            "memory/notes.md": self._notes,
            "archive": self._archive,
            "graph": self._graph,
        }
        for name, read_part in parts.items():
            try:
                yield from read_part()
            except InvalidInputError as error:
                yield (self._path(name), None), error
        thread = Thread(self._context.replace(namespace=self._namespace or self._context.namespace or "shared"), None)
        for place, message in self._rows("events/conversations.jsonl"):
            yield from thread.add(place, [message])
        yield from self._problems

    def _core(self) -> Iterator[Found]:
        if os.path.lexists(path := self._path("memory/core.md")):
            facts = passages_of(_EMPTY_SECTION.sub("", _PLACEHOLDER.sub("", documents.read_text(path))))
            label = self._context.label(path)
            common = {"source": label, "importance": 0.9, "created": documents.date_of(path)}
            parts: list[Fields | Settled] = [
                self._fields(fact, common | {"kind": _core_kind(fact)}) if isinstance(fact, str) else fact
                for fact in facts
            ]
            yield (path, None), Unit(key=label, parts=tuple(parts), is_loose=True)

    def _notes(self) -> Iterator[Found]:
        if not os.path.lexists(path := self._path("memory/notes.md")):
            return
        text = documents.read_text(path, _MOST_NOTES_BYTES)
        starts = list(_NOTE_START.finditer(text))
        line = 1
        counted = 0  # the offset up to which lines have been counted
        for start, following in zip(starts, [*starts[1:], None], strict=False):
            note = {"timestamp": start[1], "title": start[2]}
            at = start.end()
            while (header := _HEADER_LINE.match(text, at)) and header[1] not in note:
                note[header[1]] = header[2].strip()
                at = header.end()
            note["content"] = text[at : following.start() if following else None].strip()
            with suppress(ValueError, RecursionError):
                note["metadata"] = json.loads(note.get("metadata") or "{}")
            line += text.count("\n", counted, start.start())
            counted = start.start()
            yield (path, line), self._note(note, is_retired=False)

    def _archive(self) -> Iterator[Found]:
        for path in documents.walk(self._path("archive"), (".json",)):
            for _, record in records(path):
                note = as_map(as_map(record).get("note") or as_map(record).get("memory") or record)
                has_text = isinstance(note.get("content"), str)
                yield (path, None), self._note(note, is_retired=True) if has_text else unreadable("It has no content.")

    def _note(self, note: dict[str, Any], *, is_retired: bool) -> Unit:
        metadata = as_map(note.get("metadata"))
        text = note["content"]
        created = note.get("timestamp") or note.get("createdAt")
        key = str(metadata.get("id") or note.get("id") or names.derived_id(ascii((created, text))))
        actor = self._actors.get(key) or self._actors.get(str(created), {})
        channel = _CHANNELS.get(str(actor.get("type")))
        kind = str(note.get("kind")).lower()
        anchors = [*as_list(metadata.get("anchors") or note.get("anchors")), metadata.get("anchor")]
        fields = {
            "kind": kind if kind in KINDS else "note",
            "created": created,
            "author": note.get("writer") or actor.get("id") or ("memofs" if channel == "agent" else None),
            "channel": channel,
            "confidence": note.get("confidence"),
            "source": note.get("source") or "memofs",
            "tags": labels_of(note.get("tags") if note.get("tags") != "none" else None),
            "entities": labels_of(self._entities.get(key)),
            "anchors": [str(anchor["file"]) for anchor in map(as_map, anchors) if anchor.get("file")],
            "extra": stated({"title": note.get("title"), "metadata": stated(metadata, ("id", "anchors", "anchor"))}),
        }
        return Unit(
            key=key,
            parts=(self._fields(text, fields),),
            replaces=tuple(self._replaced.get(key, ())),
            is_retired=is_retired or self._retired.get(key, False),
        )

    def _graph(self) -> Iterator[Found]:
        """The summaries and links that were put into the graph directly, and so are in no note."""
        for key, node in self._nodes.items():
            if node.get("summary") and not _notes_of(node):
                fields = self._of_graph(f"{node.get('label')}: {node['summary']}", node, [node.get("label")])
                unit = Unit(key=f"node {key}", parts=(fields,), is_retired=not _is_active(node))
                yield (self._path("graph/nodes.jsonl"), None), unit
        for place, edge in self._edges:
            ends = [self._nodes.get(str(edge.get(end)), {}) for end in ("from", "to")]
            labels = [node.get("label") for node in ends]
            start, end = labels
            if start and end and edge.get("type") not in _EDGES_THAT_STATE_NO_FACT and not _notes_of(edge):
                text = f"{start} {str(edge.get('type')).replace('_', ' ')} {end}."
                is_retired = not all(map(_is_active, (edge, *ends)))
                key = f"edge {edge.get('id') or text}"
                yield place, Unit(key=key, parts=(self._of_graph(text, edge, labels),), is_retired=is_retired)

    def _of_graph(self, text: str, element: dict[str, Any], entities: list[Any]) -> Fields:
        fields = {
            "kind": "reference",
            "source": "memofs",
            "entities": labels_of(entities, element.get("aliases")),
            "created": element.get("updatedAt") or element.get("createdAt"),
            "valid_until": element.get("validUntil") or element.get("expiresAt"),
        }
        return self._fields(text, fields | {name: element.get(name) for name in ("confidence", "importance")})

    def _fields(self, text: str, fields: Fields) -> Fields:
        return {"text": text, "namespace": self._namespace, **fields}

    def _rows(self, name: str) -> Iterator[tuple[Place, dict[str, Any]]]:
        """The objects in one of the folder's JSON Lines files. A bad line is kept for the report."""
        path = self._path(name)
        if not os.path.isfile(path) or os.path.islink(path):
            return
        for number, row in records(path):
            if isinstance(row, dict):
                yield (path, number), row
            else:
                why = row if isinstance(row, InvalidInputError) else unreadable("It is not an object.")
                self._problems.append(((path, number), why))

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, *name.split("/"))


def _notes_of(element: dict[str, Any]) -> list[str]:
    """The ids of the notes that a node or an edge came from."""
    return [str(ref["sourceId"]) for ref in map(as_map, as_list(element.get("sourceRefs"))) if ref.get("sourceId")]


def _is_active(element: dict[str, Any]) -> bool:
    return element.get("status") not in ("deprecated", "deleted")


def _core_kind(fact: str) -> str:
    heading = ["", *re.findall(r"(?m)^#.* (\w+)$", fact)][-1]
    return {"Constraints": "constraint", "Preferences": "preference"}.get(heading) or kind_of(fact)
