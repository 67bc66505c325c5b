"""A memory as its file states it, and the events that are appended about it later."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from types import MappingProxyType
from typing import Any

from keepfs.model.names import DERIVED
from keepfs.model.value import Value

FORMAT = 1  # of the store, its memory and event files, its audit lines and its exports

EPISODE = "episode"
KINDS = ("decision", "constraint", "goal", "preference", "reference", "summary", "note", EPISODE)
NOT_MEMORIES = ("transient", "session", "receipt")
"""The kinds of the lines in a user's export that are not memories."""
CONFIDENCE_BY_CHANNEL = {"user": 1.0, "agent": 0.8, "tool": 0.6, "external": 0.4}
CHANNELS = tuple(CONFIDENCE_BY_CHANNEL)
OUTSIDE = ("tool", "external")
DEFAULT_IMPORTANCE = 0.5
VIA, REVISION = "via", "revision"
"""In the `extra` of what a source brought: that source's name, and a digest of what it said."""
AFTER_PURGE = "after_purge"
"""In the `extra` of a memory that is dated before a purge of its user but was written after it: that purge's time."""
COMMIT_REF = "git-commit:"
"""How the `ref` of an episode from the repository's history starts. The commit's hash follows."""
REVERT, FIX = "revert", "fix"  # the tags of such episodes


class Anchor(Value):
    """The code that a memory is about. `hash` is of that code when the memory was written."""

    file: str
    symbol: str | None = None
    hash: str | None = None

    def __str__(self) -> str:
        return f"{self.file}#{self.symbol}" if self.symbol else self.file


class Record(Value):
    id: str
    text: str
    kind: str
    created: datetime
    namespace: str
    path: str = ""
    """Relative to the folder that holds `.keepfs/`, or absolute if it is outside that. It has forward slashes."""
    author: str | None = None
    worked_for: str | None = None
    """The person whom its author worked for, if that was a coding agent."""
    shared_by: str | None = None
    """Who gave it to the team, if it was local or personal before."""
    source: str | None = None
    channel: str = "user"
    confidence: float = 1.0
    importance: float = DEFAULT_IMPORTANCE
    tags: tuple[str, ...] = ()
    entities: tuple[str, ...] = ()
    anchors: tuple[Anchor, ...] = ()
    applies_to: tuple[str, ...] = ()
    """The folders and patterns that it is for, from the project's root. With none, it is for the whole project."""
    code_evidence: tuple[str, ...] = ()
    """What the text names in the project, and where each thing stood."""
    supersedes: tuple[str, ...] = ()
    cites: tuple[str, ...] = ()
    """The ids of the turns that it was extracted from. It is purged with any of them."""
    valid_until: datetime | None = None
    ref: str | None = None
    """The caller's own name for it, such as a message id."""
    thread: str | None = None
    position: int | None = None
    """Orders the memories of a thread that have the same time."""
    note_name: str | None = None
    """The file name that it goes by in its namespace, if it is a version of a named note."""
    session: str | None = None
    """The session that wrote it."""
    held: str | None = None
    """Why the gate held it for review. It stays in the file after approval, which is an event."""
    extra: Mapping[str, Any] = MappingProxyType({})
    """Fields that keepfs does not know. They are kept and exported."""

    @property
    def is_derived(self) -> bool:
        """Whether it is kept in step with a source in the project. If that is a file, `source` is its path."""
        return f"/memory/{DERIVED}/" in self.path

    @property
    def is_commit(self) -> bool:
        """Whether it tells of a commit. Its anchors are then the files which that changed, and never go stale."""
        return self.kind == EPISODE and (self.ref or "").startswith(COMMIT_REF)

    @property
    def note_path(self) -> str:
        """Its path in `memory.notes`. A memory that has no `note_name` goes by the name of its file."""
        return f"{self.namespace}/{self.note_name or self.path.rpartition('/')[2]}"


class Event(Value):
    """Something that happened to a memory. Its file is never rewritten, so two branches cannot conflict."""

    memory: str
    action: str
    at: datetime
    by: str | None = None
    other: str | None = None
    """The id of the other memory, in a conflict or a supersession."""
    names: tuple[str, ...] = ()
    anchors: tuple[Anchor, ...] | None = None
    """In a verification, the anchors that the memory has from then on."""
    code_evidence: tuple[str, ...] = ()
    """The same for its evidence. It counts only together with `anchors`."""


VERIFIED = "verified"
FORGOTTEN, UNDONE, ARCHIVED, RESTORED = "forgotten", "undone", "archived", "restored"
APPROVED, REJECTED = "approved", "rejected"
ASKS_FIRST, ASKS_NO_MORE = "asks_first", "asks_no_more"  # a person's mark on a constraint, and its removal
CONFLICTED, COMPATIBLE = "conflicted", "compatible"
BY_A_WRITE = ("by a write",)  # the `names` of a mark that `consolidate` has yet to report
EDITED = "edited"  # on a version that changes only details: who changed them, and when
ALIASED, NAMED = "aliased", "named"
RESTRICTED = "restricted"  # to the agents that it names; with no names, open again
IDENTIFIED = "identified"  # ties a bare file's id to the digest of its text, which is in `other`
PURGED = "purged"
BARRED = "barred"  # left by a purge for a passage's revision and body, since its id depends on its clone and place
SUPERSEDED = "superseded"  # left by a purge, in place of the `supersedes` of the correction that it erased
