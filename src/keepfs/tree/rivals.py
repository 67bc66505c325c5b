"""What the writer of a file is told about the memories that it may correct."""

from __future__ import annotations

from keepfs import Saved

_QUOTED_CHARS = 200


def about_rivals(saved: Saved) -> str | None:
    notices = [
        f"It supersedes {old.id}, {old.text[:_QUOTED_CHARS]!r}. If both hold: `keepfs review keep-both {saved.id}`."
        for old in saved.replaced
    ]
    notices += [
        f"It may correct {old.id}, {old.text[:_QUOTED_CHARS]!r}. If so: `keepfs review resolve {saved.id} --over "
        f"{old.id}`. If both hold: `keepfs review keep-both {saved.id} --beside {old.id}`."
        for old in saved.rivals
    ]
    return f"Stored as {saved.id}. {' '.join(notices)}" if notices else None
