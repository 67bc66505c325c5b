"""A LangGraph store. Each item is a named note that holds its value as JSON."""

from __future__ import annotations

import asyncio
import operator
import warnings
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from keepfs.errors import InvalidInputError, KeepfsWarning, RefusedError
from keepfs.extras import needs_framework
from keepfs.frameworks import _shelf
from keepfs.frameworks._shelf import Labels, Note, Shelf, home
from keepfs.gate.screen import screen
from keepfs.memory.facade import Memory
from keepfs.model import limits
from keepfs.model.times import format_time, parse_time, system_clock
from keepfs.model.users import NOT_GIVEN

with needs_framework("langgraph"):
    from langgraph.store.base import BaseStore, GetOp, Item, ListNamespacesOp, Op, PutOp, Result, SearchItem, SearchOp

__all__ = ["KeepfsStore"]

_EQUALITIES = {"$eq": operator.eq, "$ne": operator.ne}
_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_LONGEST_TTL_MINUTES = 10**9


class _RefusedValueError(RefusedError, ValueError):
    """A refusal that is also a ValueError, which is what LangGraph's own stores raise."""


class KeepfsStore(BaseStore):
    """A store for `graph.compile(store=...)`. A `query` is ranked by keepfs's recall, so it needs no embedding model.

    Items are kept in `namespace`, or with `user` in `users/<user>/langgraph`, or else in `stores/langgraph`.
    """

    supports_ttl = True

    def __init__(self, memory: Memory, *, namespace: str | None = None, user: str = NOT_GIVEN) -> None:
        self.namespace = home(memory, "langgraph", namespace, user)
        self.ttl_config = {"refresh_on_read": False}
        self._memory = memory
        self._shelf = Shelf(memory, self.namespace)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """As in LangGraph's own stores, reads see none of the batch's writes, and the last write to a key wins."""
        ops = list(ops)
        puts = {(*op.namespace, op.key): op for op in ops if isinstance(op, PutOp)}
        try:
            results = [self._read(op) for op in ops]
            texts = {path: self._as_text(op.value) for path, op in puts.items() if op.value is not None}
            for path, op in puts.items():
                self._write(path, op, texts.get(path))
        except RefusedError as error:
            raise _RefusedValueError(str(error), error.cause) from None
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, list(ops))

    def _read(self, op: Op) -> Result:
        if isinstance(op, GetOp):
            note = self._shelf.get((*op.namespace, op.key))
            fields = _item_fields(note) if note else None
            return Item(**fields) if fields else None
        if isinstance(op, SearchOp):
            return self._search(op)
        if isinstance(op, ListNamespacesOp):
            return self._namespaces(op)
        if isinstance(op, PutOp):
            return None
        raise InvalidInputError(f"Unknown operation type: {type(op).__name__}. Upgrade keepfs to use it.")

    def _search(self, op: SearchOp) -> list[SearchItem]:
        prefix = tuple(op.namespace_prefix)
        notes = _in_order(self._shelf.under(prefix))
        scores = self._scores(op.query, prefix, notes) if op.query and notes else {}
        items = [
            SearchItem(**fields, score=scores.get(note.path))
            for note in notes
            if (fields := _item_fields(note)) and _has_fields(fields["value"], op.filter or {})
        ]
        items.sort(key=lambda item: (item.score is None, -(item.score or 0)))
        return items[op.offset : op.offset + op.limit]

    def _scores(self, query: str, prefix: Labels, notes: list[Note]) -> dict[Labels, float | None]:
        hits = self._memory.recall(query, k=min(len(notes), limits.HITS), namespace=self._shelf.namespace(prefix))
        by_id = {hit.id: hit.score for hit in hits}
        # Recall gives only one of several equal texts, which here are different items.
        by_text = {note.entry.text.casefold(): by_id[note.entry.id] for note in notes if note.entry.id in by_id}
        indexed = (note for note in notes if not _shelf.details_of(note.entry).get("unindexed"))
        return {note.path: by_id.get(note.entry.id, by_text.get(note.entry.text.casefold())) for note in indexed}

    def _namespaces(self, op: ListNamespacesOp) -> list[Labels]:
        found = {note.path[:-1] for note in self._shelf.under(())}
        for condition in op.match_conditions or ():
            found = {labels for labels in found if _has_labels(labels, condition.match_type, condition.path)}
        return sorted({labels[: op.max_depth] for labels in found})[op.offset : op.offset + op.limit]

    def _as_text(self, value: Mapping[str, Any]) -> str:
        """A value as JSON. It is refused if the gate's redaction would leave it invalid."""
        if not isinstance(value, Mapping):
            raise InvalidInputError(f'A value must be a dict, not {type(value).__name__}. Wrap it: {{"text": ...}}.')
        text = _shelf.to_json(dict(value))
        if self._memory.config.get("gate.personal_data") == "redact":
            redacted = screen({"text": text}, "redact")["text"]
            try:
                _shelf.from_json(redacted)
            except ValueError:
                raise RefusedError(
                    "Refused: a number in the value is personal data, and only text can be redacted. "
                    "Nothing was stored. Give it as a string."
                ) from None
        return text

    def _write(self, path: Labels, op: PutOp, text: str | None) -> None:
        old = self._shelf.get(path)
        if text is None:
            self._shelf.remove([old] if old else [])
            return
        since = None
        if old:
            # `since` is when the key was first put. With the same value it stays as it is, so the write adds no file.
            is_repeat = old.text == text and op.ttl is None and not old.entry.valid_until
            since = _shelf.details_of(old.entry).get("since") if is_repeat else format_time(_created(old))
        self._shelf.put(path, text, valid_until=_expiry(op.ttl), json=True, since=since, unindexed=op.index is False)


def _expiry(ttl: float | None) -> datetime | None:
    if ttl is None:
        return None
    if not 0 <= ttl <= _LONGEST_TTL_MINUTES:
        raise InvalidInputError(f"ttl must be 0 to {_LONGEST_TTL_MINUTES:,} minutes, or None to keep the item.")
    return system_clock() + timedelta(minutes=ttl)


def _created(note: Note) -> datetime:
    since = _shelf.details_of(note.entry).get("since")
    return parse_time(note.entry.path, since) if since else note.entry.created


def _in_order(notes: list[Note]) -> list[Note]:
    """Oldest first, a namespace at a time. An update keeps its place, so that it does not upset paging."""
    groups: dict[Labels, list[Note]] = {}
    for note in sorted(notes, key=lambda note: (_created(note), note.path)):
        groups.setdefault(note.path[:-1], []).append(note)
    return [note for group in groups.values() for note in group]


def _item_fields(note: Note) -> dict[str, Any] | None:
    """The arguments for LangGraph's Item, or None with a warning if an edit by hand broke the note's JSON.

    A memory that holds prose reads as {"text": ...}.
    """
    text = note.text
    try:
        value = _shelf.from_json(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        if _shelf.details_of(note.entry).get("json"):
            warnings.warn(f"Skipped {note.entry.path}: it is no longer a JSON object. Fix it.", KeepfsWarning, 2)
            return None
        value = {"text": text}
    times = {"created_at": _created(note), "updated_at": note.entry.created}
    return {"namespace": note.path[:-1], "key": note.path[-1], "value": value, **times}


def _has_fields(value: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    """Whether a value passes the `filter` of a search."""
    return all(_meets(value.get(name), condition) for name, condition in wanted.items())


def _meets(value: Any, condition: Any) -> bool:
    if isinstance(condition, dict):
        if any(str(name).startswith("$") for name in condition):
            return all(_compares(value, name, operand) for name, operand in condition.items())
        return isinstance(value, dict) and _has_fields(value, condition)
    if isinstance(condition, (list, tuple)):
        return isinstance(value, list) and len(value) == len(condition) and all(map(_meets, value, condition))
    return bool(value == condition)


def _compares(value: Any, name: str, operand: Any) -> bool:
    if name in _EQUALITIES:
        return bool(_EQUALITIES[name](value, operand))
    if name not in _ORDERINGS:
        raise InvalidInputError(f"Unsupported operator: {name}. Use one of: {', '.join(_EQUALITIES | _ORDERINGS)}.")
    try:
        return bool(_ORDERINGS[name](float(value), float(operand)))
    except (TypeError, ValueError, OverflowError):
        # One item that lacks the field must not fail the search for all the others.
        return isinstance(value, str) and isinstance(operand, str) and bool(_ORDERINGS[name](value, operand))


def _has_labels(namespace: Sequence[str], end: str, pattern: Sequence[str]) -> bool:
    """Whether the namespace has this `prefix` or `suffix`, in which `*` is any label."""
    if end not in ("prefix", "suffix"):
        raise InvalidInputError(f"Unsupported match type: {end}. Use prefix or suffix.")
    if len(pattern) > len(namespace):
        return False
    labels = namespace if end == "prefix" else namespace[len(namespace) - len(pattern) :]
    return all(wanted in ("*", label) for wanted, label in zip(pattern, labels, strict=False))
