"""The one way from any source into the store: set each unit against its earlier versions, and feed the gate."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count, product
from typing import Any, Literal

from keepfs import Memory
from keepfs.errors import InvalidInputError, RefusedError
from keepfs.model import limits, names
from keepfs.model.fields import line as one_line
from keepfs.model.fields import namespace_of_line
from keepfs.model.offers import BY_ITS_SOURCE, Offer, Place, Report, Settled, Shelving
from keepfs.model.record import ARCHIVED, FORGOTTEN, RESTORED, REVISION, UNDONE, VIA
from keepfs.model.value import Value
from keepfs.sources.local import Local
from keepfs.sources.units import Fields, Turn, Unit, failed, stated
from keepfs.system import machine

_COMPARED_CHARS = 400
_MOST_COMPARISONS = 250_000

Step = Any
"""What the importer takes: see `Importer.run`."""
Key = tuple[str, str]
"""A space, and a unit's key."""
_COUNTS = ("added", "updated", "unchanged", "retired", "held", "transient", "refused", "unreadable")
_UNCHANGED = Settled(outcome="unchanged")
_AN_EDIT = 0.6  # two loose facts that share this much of their words are taken for versions of one
# A file that is touched, or a passage that only moves down its page, is no new version.
_NOT_CONTENT = ("created", "position", "namespace", "user", "source")


def is_person(memory: Memory) -> bool:
    return memory.agent == machine.login_name() and not memory.user


class Intake:
    """One run of one source into one store. With `is_mirror`, the parts that a unit no longer has are retired."""

    def __init__(
        self,
        memory: Memory,
        via: str,
        *,
        namespace: str | None,
        channel: str | None,
        dry_run: bool,
        is_mirror: bool = False,
    ) -> None:
        self._memory = memory
        self._via = via
        self._namespace = namespace
        self._channel = channel
        self._dry_run = dry_run
        self._is_mirror = is_mirror
        self._of_others: dict[str, list[tuple[Place, Unit]]] = {}
        self._offered: set[str] = set()
        self._last_found: str | None = None

    def run(self, found: Iterable[tuple[Place, Any]]) -> Report:
        self._importer = self._memory.importer(namespace=self._namespace, channel=self._channel, dry_run=self._dry_run)
        reports = [self._importer.run(self._steps(found))]
        for owner, units in self._of_others.items():
            with Memory.open(self._memory.root, agent=owner, search=False, on_warning=lambda _: None) as theirs:
                reports.append(self._as_owner(theirs, units))
        return _summed(reports).replace(source=self._via)

    def _as_owner(self, theirs: Memory, units: list[tuple[Place, Unit]]) -> Report:
        found = [(place, unit.replace(owner=None)) for place, unit in units]
        try:
            return Intake(theirs, self._via, namespace=None, channel=self._channel, dry_run=self._dry_run).run(found)
        except RefusedError as error:  # the policy lets that agent write nothing
            return self._memory.importer(dry_run=True).run((place, failed(error)) for place, _ in units)

    @property
    def last_stored(self) -> str | None:
        """The id of a memory that this run has stored, or else of one that it found stored."""
        return self._importer.last_stored or self._last_found

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self._via, self._memory.export(namespace=self._namespace if self._is_mirror else None))

    @cached_property
    def _salt(self) -> str:
        return Local(str(self._memory.root)).salt(keep=not self._dry_run)

    def key(self, key: str, fields: Fields | None = None) -> Key:
        fields = fields or {}
        return names.space_of(namespace_of_line(fields, self._namespace, self._memory.agent)), key

    def _steps(self, found: Iterable[tuple[Place, Any]]) -> Iterator[tuple[Place, Step]]:
        for place, value in found:
            if not isinstance(value, (Unit, Turn)):
                yield place, value
                continue
            try:
                steps = self._turn(value) if isinstance(value, Turn) else self._unit(place, value)
            except InvalidInputError as error:
                steps = [error]
            yield from ((place, step) for step in steps)

    def _turn(self, turn: Turn) -> list[Step]:
        keys = (turn.key, *turn.former_keys)
        # A turn that states its id has made that from its key alone.
        seeds = keys if turn.fields.get("id") else (ascii((self._salt, self.key(key, turn.fields))) for key in keys)
        id, *former = map(names.derived_id, seeds)
        if turn.is_withdrawn:
            return [Shelving(id=each, is_retired=True, is_once=True) for each in (id, *former)]
        return [Offer(fields={"id": id, **stated(turn.fields)}, former_ids=tuple(former))]

    def _unit(self, place: Place, unit: Unit) -> list[Step]:
        if unit.owner not in (None, self._memory.agent) and is_person(self._memory):
            names.folder_name(owner := one_line("The agent's name", unit.owner, limits.LABEL_CHARS))
            self._of_others.setdefault(owner, []).append((place, unit))
            return []
        parts = [stated(part) for part in unit.parts if not isinstance(part, Settled)]
        key = self.key(unit.key, parts[0] if parts else None)
        settled: list[Step] = [part for part in unit.parts if isinstance(part, Settled)]
        if (earlier := self.ledger.latest.get(key)) or not unit.past:
            return settled + self._against(key, unit, parts, earlier or [])
        # The unit is new, and brings its past: each version supersedes the one before.
        offers, earlier = [], []
        for fields in (*map(stated, unit.past), *parts):
            offer, latest = self._offer(key, unit, _revision(unit, fields), fields, earlier + self._replaced(key, unit))
            offers.append(offer)
            earlier = self.ledger.latest[key] = [latest]
        return [*(offer.replace(is_retired=False) for offer in offers[:-1]), offers[-1]]

    def _against(self, key: Key, unit: Unit, parts: list[Fields], earlier: list[Version]) -> list[Step]:
        """The steps that turn a unit's stored versions into its present parts."""
        steps: list[Step] = []
        latest: list[Version] = []
        new: list[tuple[str, Fields]] = []
        # Of two copies, as two branches leave them, every clone keeps the same one.
        by_revision = {version.revision: version for version in sorted(earlier, key=lambda version: version.id)}
        for revision, part in {_revision(unit, part): part for part in parts}.items():
            if same := by_revision.get(revision):
                self._last_found = same.id if same.id in self.ledger.stored else self._last_found
                steps += _shelvings(same, is_retired=unit.is_retired) or [_UNCHANGED]
                latest.append(_with_standing(same, is_retired=unit.is_retired))
            else:
                new.append((revision, part))
        earlier = _without(earlier, latest)
        least = _AN_EDIT if unit.is_loose else 0
        edits = _edits([str(part.get("text")) for _, part in new], earlier, least) if new and earlier else {}
        for at, (revision, part) in enumerate(new):
            edited = [edits[at]] if at in edits else []
            dated = part | {"created": unit.updated} if edited and unit.updated else part
            offer, version = self._offer(key, unit, revision, dated, edited + self._replaced(key, unit))
            steps.append(offer.replace(is_update=bool(edited)))
            latest.append(version)
        for version in _without(earlier, edits.values()):
            steps += _shelvings(version, is_retired=True) if self._is_mirror else []
            latest.append(_with_standing(version, is_retired=True) if self._is_mirror else version)
        self.ledger.latest[key] = latest
        return steps

    def _replaced(self, key: Key, unit: Unit) -> list[Version]:
        return [version for other in unit.replaces for version in self.ledger.latest.get((key[0], other), ())]

    def _offer(self, key: Key, unit: Unit, revision: str, part: Fields, over: list[Version]) -> tuple[Offer, Version]:
        # A text that comes back after an edit is a new memory, and so needs another id.
        ids = (names.derived_id(ascii((self._salt, self._via, key, revision, again))) for again in count())
        new_id = next(each for each in ids if each not in self.ledger.stored and each not in self._offered)
        self._offered.add(new_id)
        supersedes = [each for version in over for each in (version.id, *version.behind)][: limits.LIST_ITEMS]
        extra = {**part.get("extra", {}), VIA: self._via, REVISION: revision}
        offer = Offer(
            fields=stated({**part, "id": new_id, "ref": unit.key, "supersedes": supersedes, "extra": extra}),
            readers=unit.readers,
            is_retired=unit.is_retired,
            is_loose=unit.is_loose,
            is_passage=self._is_mirror,
        )
        start, title = str(part.get("text"))[:_COMPARED_CHARS], extra.get("title")
        # If the gate refuses this version, the next one must supersede what this one would have.
        return offer, Version(id=new_id, revision=revision, start=start, title=title, behind=tuple(supersedes[:8]))


class Version(Value):
    """One stored memory of a source."""

    id: str
    revision: str
    start: str
    """The start of its text."""
    title: str | None = None
    behind: tuple[str, ...] = ()
    """If it is held: the ids that it would supersede, which are still live."""
    standing: Literal["present", "retired", "decided"] = "present"
    """`decided` means that someone forgot or restored it, which its source does not overrule."""


class Ledger:
    """What a source has brought so far. It is read from the memories, so it follows a `git pull` or a checkout."""

    def __init__(self, via: str, exported: Iterable[Mapping[str, Any]]) -> None:
        self.stored: set[str] = set()
        self.latest: defaultdict[Key, list[Version]] = defaultdict(list)
        replaced: set[tuple[str, str]] = set()
        for line in exported:
            extra = line.get("extra", {})
            if extra.get(VIA) == via and "ref" in line:
                self.stored.add(line["id"])
                replaced.update((line["ref"], old) for old in line.get("supersedes", ()))
                self.latest[names.space_of(line["namespace"]), line["ref"]].append(_version(line))
        for (_, key), versions in self.latest.items():
            versions[:] = [version for version in versions if (key, version.id) not in replaced]


def _version(line: Mapping[str, Any]) -> Version:
    shelvings = [e for e in line.get("events", ()) if e["action"] in (ARCHIVED, FORGOTTEN, RESTORED, UNDONE)]
    standing: Any = "present"
    if shelvings and tuple(shelvings[-1].get("names", ())) != BY_ITS_SOURCE:
        standing = "decided"
    elif shelvings and shelvings[-1]["action"] == ARCHIVED:
        standing = "retired"
    return Version(
        id=line["id"],
        revision=str(line["extra"].get(REVISION)),
        start=line["text"][:_COMPARED_CHARS],
        title=title if isinstance(title := line["extra"].get("title"), str) else None,
        behind=tuple(line.get("supersedes", ())) if line.get("held") else (),
        standing=standing,
    )


def _edits(texts: Sequence[str], earlier: Sequence[Version], least: float) -> dict[int, Version]:
    """The earlier version that each new text is an edit of, by the text's index. A pair is at least `least` alike."""
    if len(texts) * len(earlier) > _MOST_COMPARISONS:
        return {} if least else dict(zip(range(len(texts)), earlier, strict=False))
    new, old = [_words(text[:_COMPARED_CHARS]) for text in texts], [_words(version.start) for version in earlier]
    alike = {
        (at, of): len(new[at] & old[of]) / (len(new[at] | old[of]) or 1)
        for at, of in product(range(len(new)), range(len(old)))
    }
    paired: dict[int, int] = {}
    taken: set[int] = set()
    for at, of in sorted(alike, key=alike.__getitem__, reverse=True):
        if alike[at, of] >= least and at not in paired and of not in taken:
            paired[at] = of
            taken.add(of)
    return {at: earlier[of] for at, of in paired.items()}


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def _shelvings(version: Version, *, is_retired: bool) -> list[Step]:
    if version.standing != ("present" if is_retired else "retired"):
        return []
    return [Shelving(id=each, is_retired=is_retired) for each in (version.id, *version.behind)]


def _without(versions: list[Version], others: Iterable[Version]) -> list[Version]:
    ids = {version.id for version in others}
    return [version for version in versions if version.id not in ids]


def _with_standing(version: Version, *, is_retired: bool) -> Version:
    if version.standing == "decided":
        return version
    return version.replace(standing="retired" if is_retired else "present")


def _revision(unit: Unit, part: Fields) -> str:
    content = {name: value for name, value in part.items() if name not in _NOT_CONTENT}
    return names.derived_id(json.dumps([content, unit.readers, unit.replaces], sort_keys=True, default=str))


def _summed(reports: list[Report]) -> Report:
    return reports[0].replace(
        **{name: sum(getattr(report, name) for report in reports) for name in _COUNTS},
        problems=tuple(problem for report in reports for problem in report.problems)[: limits.PROBLEMS],
        spaces=dict(sum((Counter(report.spaces) for report in reports), Counter())),
    )
