"""What the less common operations return. These are kept out of `results`, which every recall has to import."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from keepfs.model.access import Permission
from keepfs.model.record import EDITED
from keepfs.model.results import Entry, Problem
from keepfs.model.value import Value


class Explanation(Value):
    agent: str
    namespace: str
    read: Permission
    write: Permission
    max_memories: int | None
    max_bytes: int | None


IMPORTANCE_BY_PRIORITY = {"urgent": 1.0, "normal": 0.5, "low": 0.1}
"""A message's priority is stored as its importance."""


class Message(Value):
    id: str
    text: str
    sender: str
    to: str
    """An agent, or `@all`."""
    priority: Literal["urgent", "normal", "low"]
    sent: datetime
    expires: datetime | None
    is_read: bool


class Outline(Value):
    """A live memory in brief."""

    id: str
    namespace: str
    name: str
    """Its name as a note."""
    author: str | None
    kind: str
    created: datetime
    valid_until: datetime | None
    size: int
    text: str


class Happening(Value):
    """Something that happened to a memory."""

    at: datetime
    by: str | None
    action: str
    """`written`, `corrected`, `held`, or the action of an event, such as `edited`, `verified` or `forgotten`."""
    entry: Entry


WRITES = ("written", "corrected", "held")


def happenings_of(entry: Entry) -> list[Happening]:
    """All that happened to one version. If it only changed details, what it took over from the last is left out."""
    events = [Happening(at=event.at, by=event.by, action=event.action, entry=entry) for event in entry.events]
    if edit := next((each for each in events if each.action == EDITED), None):
        return [each for each in events if each.at >= edit.at]
    action = "corrected" if entry.supersedes else "written"
    return [Happening(at=entry.created, by=entry.author, action="held" if entry.held else action, entry=entry), *events]


class Proposal(Value):
    """A verifier's opinion of a stale memory. Nothing acts on it."""

    id: str
    verdict: Literal["holds", "outdated", "unsure"]
    reason: str


class Check(Value):
    stale: tuple[Entry, ...]
    changed: tuple[Entry, ...] = ()
    """Their anchored code is different, and nothing shows that they are wrong."""
    unverified: tuple[Entry, ...] = ()
    proposals: tuple[Proposal, ...] = ()


class FileConflict(Value):
    """The core or a file of settings, which two teammates changed differently."""

    path: str
    text: str
    """The version that is in force."""
    copy: str
    """The path of the other version."""
    copy_text: str


class Queue(Value):
    """What waits for a decision."""

    held: tuple[Entry, ...]
    conflicts: tuple[tuple[Entry, ...], ...]
    """The sides of a memory that two teammates edited differently share an id, and differ in `path`."""
    files: tuple[FileConflict, ...] = ()


class Page(Value):
    memories: tuple[Entry, ...]
    next: str | None
    """The `cursor` for the page after this one. None if this is the last."""


class UserKey(Value):
    """A key to a server's memory API that reaches one user."""

    key: str
    """The secret, which is never shown again."""
    id: str
    user: str
    read_only: bool
    expires_at: datetime

    def __repr__(self) -> str:
        return f"<UserKey {self.id}>"


class Pair(Value):
    older: Entry
    newer: Entry


class Alias(Value):
    name: str
    alias: str
    memory: str
    """The id of the memory that shows it. The two names stay merged while that one is live."""


class Consolidation(Value):
    applied: bool
    aliases: tuple[Alias, ...]
    conflicts: tuple[Pair, ...]
    merges: tuple[Pair, ...]
    """Likely rewordings. These are only ever proposed."""
    archived: tuple[Entry, ...]
    named: int
    """Memories in which the extractor, if there is one, found more entities."""


class Entity(Value):
    name: str
    aliases: tuple[str, ...]
    memories: tuple[str, ...]


class Link(Value):
    source: str
    type: str
    target: str
    memories: tuple[str, ...]


class Graph(Value):
    entities: tuple[Entity, ...]
    """The most mentioned first."""
    links: tuple[Link, ...]

    def first(self, count: int) -> Graph:
        """The first `count` entities, and the links among them."""
        kept = {entity.name for entity in self.entities[:count]}
        links = tuple(link for link in self.links if link.source in kept and link.target in kept)
        return Graph(entities=self.entities[:count], links=links)

    def mermaid(self) -> str:
        nodes = {entity.name: f"n{number}" for number, entity in enumerate(self.entities)}
        lines = [f'  {node}["{_mermaid_text(name)}"]' for name, node in nodes.items()]
        for link in self.links:
            arrow = "-.-" if link.type == "related_to" else f"-->|{link.type}|"
            lines.append(f"  {nodes[link.source]} {arrow} {nodes[link.target]}")
        return "\n".join(["flowchart LR", *lines])


def _mermaid_text(name: str) -> str:
    return "".join(char if char.isalnum() or char in " _./-" else f"#{ord(char)};" for char in name)


SESSION_OUTCOMES = ("success", "failure", "aborted")
DURABLE, SUMMARY, FOLLOW_UPS = "output/durable-memory.md", "output/summary.md", "output/follow-ups.md"
"""The files of a session's workspace that are read when it completes."""


class Candidate(Value):
    """A memory that a session would store. After a success, it also has the gate's outcome."""

    text: str
    """If it was refused: its start, without secrets or personal data."""
    kind: str | None = None
    supersedes: tuple[str, ...] = ()
    outcome: Literal["stored", "duplicate", "transient", "held", "refused"] | None = None
    id: str | None = None
    reason: str | None = None


class Session(Value):
    id: str
    task: str
    agent: str
    state: Literal["active", "success", "failure", "aborted"]
    started: datetime
    path: str
    """The folder of its workspace."""
    channel: str
    namespace: str | None = None
    results: tuple[Candidate, ...] = ()


class Extraction(Value):
    candidates: tuple[Candidate, ...]
    follow_ups: str


class Snapshot(Value):
    id: str
    label: str
    created: datetime
    by: str
    path: str


class Difference(Value):
    change: Literal["added", "removed", "changed"]
    path: str
    summary: str
    """The start of a memory's text, or what an event says."""
    diff: str = ""


class Restoration(Value):
    snapshot: Snapshot
    backup: Snapshot
    """A snapshot that was taken just before. Restoring that one undoes this restore."""
    changes: tuple[Difference, ...]


class Purge(Value):
    clean: bool
    """Whether `remaining` is empty. A user's purge is not clean while a server, a replica or git may have some."""
    ids: tuple[str, ...]
    """The memories that were erased, which include exact copies in the same space."""
    changed: tuple[str, ...] = ()
    """The places in which something was erased."""
    searched: int = 0
    remaining: tuple[Problem, ...] = ()
    out_of_reach: tuple[str, ...] = ()


class Use(Value):
    """A memory that hooks often chose for a prompt, a file, a command or an error."""

    memory: Entry
    sessions: int
    candidate: Literal["core", "share"] | None
    """`share` if it is local and no preference. `core` if it is shared, general, and told in a third of sessions."""


class Usage(Value):
    """What this machine's receipts say. They leave out what an agent looked up by itself."""

    since: datetime | None
    """The time of the oldest receipt that is still kept. None if there is none."""
    sessions: int
    often: tuple[Use, ...]
    never: tuple[Entry, ...]
    """The oldest of the live memories that no hook told, though they are older than the last session."""
    never_count: int
