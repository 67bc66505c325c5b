"""What reading and writing return. `as_dict()` on any of these is what the CLI prints with `--json`."""

from __future__ import annotations

from collections.abc import Container, Mapping
from datetime import datetime
from types import MappingProxyType
from typing import Literal

from keepfs.model.names import Place
from keepfs.model.record import Anchor, Event, Record
from keepfs.model.value import Value


class Status(Value):
    """Four independent dimensions. It is computed from the files on every read, and never stored."""

    validity: Literal["current", "superseded", "expired"] = "current"
    dispute: Literal["none", "conflicted"] = "none"
    drift: Literal["none", "changed", "stale"] = "none"
    lifecycle: Literal["active", "unverified", "pending_verification", "archived"] = "active"


View = Literal["live", "history", "all"]
"""`history` adds superseded and expired memories; `all` adds archived and held ones too."""


def is_in_view(status: Status, view: View) -> bool:
    if view != "all" and status.lifecycle in ("archived", "pending_verification"):
        return False
    return view != "live" or status.validity == "current"


class Entry(Record):
    """A memory, and how it stands now. Its anchors are those last verified, in the files that hold them now."""

    status: Status
    user: str | None = None
    """The id of the user whom it is about. None for the project's and the agent's own memories."""
    place: Place = "shared"
    """Who has it: the team, one person in this project, or one person in every project."""
    affirmed: datetime
    """When it was written, or last said again or verified."""
    asks_first: bool = False
    """Whether a person marked this constraint, so that a host asks them before what it warns of."""
    superseded_by: tuple[str, ...] = ()
    conflicts_with: tuple[str, ...] = ()
    drift_reason: str | None = None
    """What is different in the project, if it is stale or changed."""
    drifted_files: tuple[str, ...] = ()
    """The files whose change made it stale or changed."""
    newer: tuple[Record, ...] = ()
    """Its marked rivals that were said later, the latest first. Show them before this one."""
    events: tuple[Event, ...] = ()
    banners: tuple[str, ...] = ()
    """One warning for each dimension of the status that is not the default. It says what is wrong and what to do."""


def must_wait(entry: Entry, offered: Container[str], told: Container[str]) -> bool:
    """Whether a newer rival was offered too and has not been told, as when it did not fit. Both hold paths."""
    return any(newer.path in offered and newer.path not in told for newer in entry.newer)


class Hit(Entry):
    """A memory that answers a query."""

    score: float
    """Orders the hits of one query. It does not compare across queries."""
    relevance: float
    """From 0 to 1: the estimated probability that it answers the query. This is what `min_relevance` tests."""
    excerpt: bool = False
    """Whether `text` is only the best passage of a longer memory."""
    signals: Mapping[str, float] = MappingProxyType({})
    """With `explain`: the score is the sum of the `+` signals times each of the `x` signals."""


class Saved(Value):
    """What the gate did with a text. A transient one has no id and no file."""

    outcome: Literal["stored", "duplicate", "transient", "held"]
    id: str | None = None
    path: str | None = None
    place: Place | None = None
    reason: str | None = None
    applies_to: tuple[str, ...] = ()
    anchors: tuple[Anchor, ...] = ()
    valid_until: datetime | None = None
    """As it was given, inherited or found in the text. The same goes for `anchors`."""
    rivals: tuple[Entry, ...] = ()
    """Memories that this one seems to correct. Each pair is marked, until `review.resolve` or `review.keep_both`."""
    replaced: tuple[Entry, ...] = ()
    """The memory that it superseded unasked, since it says so itself. `review.keep_both` undoes that."""
    similar: tuple[Entry, ...] = ()
    """Live memories that are like it, its rivals first. If it corrects one, remember it again with `supersedes`."""

    @property
    def only_similar(self) -> list[Entry]:
        """Those of `similar` that are not marked as its rivals."""
        return [entry for entry in self.similar if all(entry.id != rival.id for rival in self.rivals)]


class Added(Value):
    """What became of some messages."""

    turns: tuple[Saved, ...]
    """One for each message that was kept, or several for a very long one. One that was sent before is a `duplicate`."""
    thread: str | None
    skipped: int = 0
    """Messages with no speech: system prompts, and the calls and results of tools."""
    notices: tuple[str, ...] = ()
    """What was withheld, and from which message."""
    job: str | None = None
    """The id of the job that extracts facts from the new turns, if a model is configured."""


class Section(Value):
    name: str
    ids: tuple[str, ...]
    omitted: int
    """Memories left out for lack of room; for `core`, lines."""
    expand: str | None
    """The command that shows what was left out."""


class Briefing(Value):
    text: str
    tokens: int
    ids: tuple[str, ...]
    sections: tuple[Section, ...]
    handovers: tuple[str, ...] = ()
    """The sessions whose hand-overs it tells."""


class Problem(Value):
    """A file or an imported line that could not be used."""

    path: str
    message: str
    line: int | None = None

    def __str__(self) -> str:
        place = f"{self.path}, line {self.line}" if self.line else self.path
        return f"{place}: {self.message}"


class ImportReport(Value):
    added: int = 0
    unchanged: int = 0
    held: int = 0
    transient: int = 0
    refused: int = 0
    unreadable: int = 0
    problems: tuple[Problem, ...] = ()
    """Why lines were not stored: the first 1,000."""


class Overview(Value):
    project: str
    root: str
    format: int
    agent: str
    mode: str
    """The mode that a recall has now, which is `lexical` while the model is missing."""
    mode_reason: str
    memories: int
    """Live ones: current, and neither forgotten nor held."""
    retired: int
    attention: Mapping[str, int]
    """How many are held, conflicted, stale and unverified."""
    changed: int = 0
    """How many have anchored code that is different now. They need no decision."""
    kinds: Mapping[str, int]
    namespaces: Mapping[str, int]
    places: Mapping[str, int]
    """How many live memories are shared, local and personal. The other counts leave out the personal ones."""
    personal_root: str | None
    """The folder of the personal store, if it was asked for."""
    problems: tuple[Problem, ...]
    index: str


class Checkup(Value):
    ok: bool
    memories: int
    problems: tuple[Problem, ...]
    """Faults that a person must fix, since keepfs never rewrites a file that someone may have edited."""
    notes: tuple[Problem, ...]
    """Things that are only worth a look, and things that were repaired."""


class Embedded(Value):
    model: str
    embedded: int
    """Memories that had no vector yet."""
    mode: str


class CoreText(Value):
    text: str
    sha256: str
    """Give this to `write`, which then fails instead of overwriting someone's newer edit."""
