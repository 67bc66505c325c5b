"""What the tree says about rivals: to the writer of a file, and in the details of one that may be outdated."""

from __future__ import annotations

from collections.abc import Iterable

from keepfs import Saved
from keepfs.model.record import Record

_QUOTED_CHARS = 200


def as_fields(newer: Iterable[Record]) -> list[dict[str, str]]:
    return [{"id": each.id, "created": each.created.isoformat(), "text": each.text} for each in newer]


def about_rivals(saved: Saved) -> str | None:
    notices = [
        f"It supersedes {old.id}, {old.text[:_QUOTED_CHARS]!r}. If both hold: `keepfs review keep-both "
        f"{saved.id} --beside {old.id}`."
        for old in saved.replaced
    ]
    notices += [
        f"It may correct {old.id}, {old.text[:_QUOTED_CHARS]!r}. If so: `keepfs review resolve {saved.id} --over "
        f"{old.id}`. If both hold: `keepfs review keep-both {saved.id} --beside {old.id}`."
        for old in saved.rivals
    ]
    return f"Stored as {saved.id}. {' '.join(notices)}" if notices else None
