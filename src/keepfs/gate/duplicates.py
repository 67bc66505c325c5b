"""Repeats and near-repeats. Only an exact repeat is dropped: a changed number or a "never" is a correction."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from keepfs.index.catalog import Catalog
from keepfs.index.database import part_key
from keepfs.model import names, patterns
from keepfs.model.filters import Scope
from keepfs.model.record import EPISODE, KINDS, Record
from keepfs.model.results import Entry, View, is_in_view
from keepfs.model.times import to_micros
from keepfs.status import history
from keepfs.status.judge import Judge
from keepfs.text.likeness import ALIKE, likeness, opens_alike, outline
from keepfs.text.traits import normalised

_STATEMENTS = tuple(kind for kind in KINDS if kind != EPISODE)
# Bounds that keep a write as fast in a large store as in a small one.
_RAREST_TERMS = 8
_LATEST_PER_TERM = 40
_COMMON = 200
_COMPARED = 8
_MOST_SHOWN = 3
_LONGEST_FRAME = 60


def live_repeat(record: Record, judge: Judge, scope: Scope) -> Entry | None:
    """The live memory that has just this text and thread, in the record's namespace or one inside it.

    A named note does not count, since its next save would take the text away.
    """
    space = names.space_of(record.namespace)
    if record.kind == EPISODE:
        docs = same_import(record, judge.catalog, dated=False) if record.ref else []
    else:
        docs = judge.catalog.with_text(
            record.text, statements_only=True, among="unretired", space=space, thread=record.thread
        )
    for entry in judge.entries(judge.catalog.in_scope(scope, docs) if docs else ()).values():
        if (
            names.is_within(entry.namespace, record.namespace)
            and names.space_of(entry.namespace) == space
            and is_in_view(entry.status, "live")
            and patterns.are_same(entry.applies_to, record.applies_to)
            and record.ref in (None, entry.ref)
            and entry.note_name in (None, record.note_name)
        ):
            return entry
    return None


def twins(entry: Entry, judge: Judge, scope: Scope) -> list[Entry]:
    """The other live copies of a statement, as when two branches each stored it. A correction replaces them all."""
    if entry.kind == EPISODE or entry.note_name:
        return []
    place: dict[str, Any] = {"space": names.space_of(entry.namespace), "namespace": entry.namespace, "ref": entry.ref}
    docs = judge.catalog.with_text(entry.text, statements_only=True, among="unretired", thread=entry.thread, **place)
    copies = judge.entries(judge.admitted(judge.catalog.in_scope(scope, docs).items(), "live")).values()
    others = (c for c in copies if c.id != entry.id and not c.note_name)
    return [c for c in others if patterns.are_same(c.applies_to, entry.applies_to)]


def import_identity(record: Record, *, dated: bool) -> dict[str, Any]:
    """What, besides the text, makes an imported line the same as a memory."""
    identity: dict[str, Any] = {"namespace": record.namespace, "ref": record.ref, "thread": record.thread}
    identity["applies_to"] = part_key(record.applies_to)
    if dated and record.kind == EPISODE:
        identity["created"] = to_micros(record.created)
    return identity


def same_import(record: Record, catalog: Catalog, *, dated: bool) -> list[int]:
    """The memories, of any status, that an import of this same line would have made."""
    return catalog.with_text(record.text, **import_identity(record, dated=dated))


def retired_repeat(record: Record, judge: Judge, scope: Scope) -> Entry | None:
    """A statement of the same space that has just this text, and is not live."""
    space = names.space_of(record.namespace)
    docs = judge.catalog.with_text(record.text, statements_only=record.kind != EPISODE, space=space)
    for doc in judge.catalog.in_scope(scope, docs):
        entry = judge.entries([doc])[doc]
        if not is_in_view(entry.status, "live"):
            return entry
    return None


def unapproved_repeat(record: Record, judge: Judge, scope: Scope) -> Entry | None:
    """A memory of the same space with just this text, which is held or was rejected."""
    space = names.space_of(record.namespace)
    docs = judge.catalog.with_text(record.text, among="once_held", any_case=True, space=space)
    for entry in judge.entries(judge.catalog.in_scope(scope, docs) if docs else ()).values():
        if history.unapproved(entry, entry.events):
            return entry
    return None


def quoted_by_id(record: Record, judge: Judge, scope: Scope) -> Entry | None:
    """The memory that the record only quotes, as in "[ID] its words"."""
    if "[" not in record.text or not (cited := re.search(r"\[([0-9a-z]{12})\]", record.text[:_LONGEST_FRAME])):
        return None
    docs = judge.catalog.in_scope(scope, judge.catalog.with_id(cited[1]))
    return next((entry for entry in judge.entries(docs).values() if only_frames(record.text, entry.text)), None)


def only_frames(text: str, inner: str) -> bool:
    """Whether a text is another with no more than a mark or a label before it, as in "Recalled: ..."."""
    frame, found, rest = normalised(text).rpartition(normalised(inner).rstrip("."))
    is_label = len(frame) <= _LONGEST_FRAME and not frame.rstrip()[-1:].isalnum()
    return bool(found) and is_label and not any(map(str.isalnum, rest))


def similar(record: Record, judge: Judge, scope: Scope, view: View = "live") -> list[Entry]:
    """Statements of the same space that this one may correct, the most alike first."""
    return _nearest(record, judge, scope, view, ALIKE, _MOST_SHOWN) if record.kind != EPISODE else []


def nearest(record: Record, judge: Judge, scope: Scope) -> Iterator[Entry]:
    """The live statements nearest to a record, however unlike. They are looked up only when the result is iterated."""
    yield from _nearest(record, judge, scope, "live", 0, _COMPARED)


def _nearest(record: Record, judge: Judge, scope: Scope, view: View, least: float, most: int) -> list[Entry]:
    """Up to `most` statements with a likeness of at least `least`, among the latest that have its rarest terms."""
    catalog, space = judge.catalog, names.space_of(record.namespace)
    own_terms = catalog.analyzer.terms(record.text)
    own = outline(own_terms)
    frequencies = catalog.frequencies(own[0])
    shared: Counter[int] = Counter()
    for rank, term in enumerate(sorted(frequencies, key=frequencies.__getitem__)[:_RAREST_TERMS]):
        if rank >= 2 and frequencies[term] > _COMMON:
            break
        shared.update(catalog.latest_with(term, _LATEST_PER_TERM))
    length = catalog.columns.length
    likely = sorted(shared, key=lambda doc: shared[doc] ** 2 / length[doc], reverse=True)[: 3 * _COMPARED]
    scope = scope.replace(kinds=_STATEMENTS, namespaces=(space,))
    live: list[int] = []
    while likely and len(live) < most + 1:
        batch, likely = likely[:_COMPARED], likely[_COMPARED:]
        live += judge.admitted(catalog.in_scope(scope, batch).items(), view)
    alike = {
        doc: max(likeness(own, outline(terms)), ALIKE if opens_alike(own_terms, terms) else 0)
        for doc, terms in catalog.terms(live).items()
    }
    best = sorted((doc for doc in live if alike[doc] >= least), key=lambda doc: (alike[doc], doc), reverse=True)
    found: list[Entry] = []
    while best and len(found) < most:
        batch, best = best[: most - len(found)], best[most - len(found) :]
        entries = (e for e in judge.entries(batch).values() if names.space_of(e.namespace) == space)
        entries = (e for e in entries if not patterns.are_apart(e.applies_to, record.applies_to))
        found += [e for e in entries if e.id not in record.supersedes and e.text != record.text]
    return found
