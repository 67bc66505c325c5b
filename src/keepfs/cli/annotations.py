"""Findings as GitHub Actions' workflow commands, which it shows beside the lines of a pull request."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from keepfs import Entry, Memory
from keepfs.text.quotes import printable

_TEXT_CHARS = 1000


def workflow_commands(memory: Memory, entries: Sequence[Entry], *, changed_fails: bool) -> Iterator[str]:
    """One line for each memory: at the code that changed or, if that file is gone, at the memory's own."""
    root = memory.code_root
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    changes = memory.code_changes(*(entry.path for entry in entries))
    for entry in entries:
        change = next((each for each in changes[entry.id] if (root / each.file).is_file()), None)
        file = root / change.file if change else memory.root / entry.path
        properties = {
            "file": os.path.relpath(file, top).replace(os.sep, "/"),
            "line": str((change and change.line) or 1),
            "title": f"Memory {entry.id} is stale"
            if entry.status.drift == "stale"
            else f"The code of memory {entry.id} has changed",
        }
        text = entry.text if len(entry.text) <= _TEXT_CHARS else f"{entry.text[:_TEXT_CHARS]}…"
        advice = f'If it still holds, run `keepfs verify {entry.id}`. If not, `keepfs edit {entry.id} "..."`.'
        message = "\n".join(map(printable, [f"{entry.drift_reason}.", "", *text.split("\n"), "", advice]))
        level = "error" if entry.status.drift == "stale" or changed_fails else "notice"
        listed = ",".join(f"{name}={_property(value)}" for name, value in properties.items())
        yield f"::{level} {listed}::{_data(message)}"


def _data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
