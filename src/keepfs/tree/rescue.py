"""Where an unfinished write goes when its file has changed since."""

from __future__ import annotations

from keepfs.memory.facade import Memory
from keepfs.model import names


def rescue(memory: Memory, name: str, text: str) -> str | None:
    """In the writer's private folder, since the note may be restricted."""
    if not text.strip():
        return None
    path = f"/memory/{names.private_namespace(memory.agent)}/recovered/{name}"
    memory.notes.write(path, text, as_file=True)
    return path
