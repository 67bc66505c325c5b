"""Listings for keepfs's own tree. This is not part of the public interface."""

from __future__ import annotations

from datetime import datetime
from sys import intern

from keepfs.memory.facade import Memory
from keepfs.memory.parts import runtime_of
from keepfs.model.times import from_micros
from keepfs.model.value import Value
from keepfs.status.judge import Judge


class Outline(Value):
    """A live memory in brief."""

    id: str
    namespace: str
    name: str
    """As a note."""
    author: str | None
    kind: str
    created: datetime
    valid_until: datetime | None
    size: int
    text: str


def outlines(memory: Memory, folder: str | None = None, *, with_text: bool = False) -> list[Outline]:
    """What `Memory.list` gives for a folder or the project, oldest first, in a fraction of the time and space."""
    runtime = runtime_of(memory)
    scope = runtime.scope.replace(namespaces=(memory.folders._namespace(folder),)) if folder else runtime.scoped({})

    def outline(judge: Judge) -> list[Outline]:
        rows = dict(judge.catalog.select(scope, "oldest"))
        live = [*judge.admitted(rows.items(), "live")]
        ends = {doc: entry.valid_until for doc, entry in judge.entries(filter(rows.get, live)).items()}
        return [
            Outline(
                id=id, namespace=intern(namespace), name=name, author=author and intern(author), kind=intern(kind),
                created=from_micros(created), valid_until=ends.get(doc), size=size, text=text,
            )
            for doc, id, namespace, name, author, kind, created, size, text
            in judge.catalog.outlines(live, with_text=with_text)
        ]  # fmt: skip

    return runtime.read(outline)
