"""The one way from any source into the store: set each unit against its earlier versions, and feed the gate."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import count
from typing import Any, Literal

from keepfs import Memory
from keepfs.errors import InvalidInputError, RefusedError
from keepfs.model import limits, names
from keepfs.model.fields import line as one_line
from keepfs.model.fields import namespace_of_line
from keepfs.model.offers import BY_ITS_SOURCE, Offer, Place, Report, Settled, Shelving
from keepfs.model.record import ARCHIVED, EPISODE, FORGOTTEN, RESTORED, REVISION, UNDONE, VIA
from keepfs.model.value import Value
from keepfs.sources.local import Local
from keepfs.sources.units import Fields, Turn, Unit, failed, stated
from keepfs.system import machine
from keepfs.text.versions import AN_EDIT, COMPARED_CHARS, body_of, digest_of_body, edits

Step = Any
"""What the importer takes: see `Importer.run`."""
Key = tuple[str, str]
"""A space, and a unit's key."""
_COUNTS = ("added", "updated", "unchanged", "retired", "held", "transient", "refused", "unreadable")
_UNCHANGED = Settled(outcome="unchanged")
# A file that is touched, or a passage that only moves down its page, is no new version.
_NOT_CONTENT = ("created", "position", "namespace", "user", "source")


def is_person(memory: Memory) -> bool:
    return memory.agent == machine.login_name() and not memory.user


class Intake:
    """One run of one source into one store. The parts that a unit no longer has are retired.

    `is_mirror` is for a connector, whose parts are passages in one namespace. A stream `retires` nothing, since it
    need not be the same document as the last one.
    """

    def __init__(
        self,
        memory: Memory,
        via: str,
        *,
        namespace: str | None,
        channel: str | None,
        dry_run: bool,
        is_mirror: bool = False,
        retires: bool = True,
    ) -> None:
        self._retires = retires
        self._memory = memory
        self._via = via
        self._namespace = namespace
        self._channel = channel
        self._dry_run = dry_run
        self._is_mirror = is_mirror
        self._of_others: dict[str, list[tuple[Place, Unit]]] = {}
        self._offered: set[str] = set()
        self._last_found: str | None = None
        self._replaced_now: list[Step] = []

    def run(self, found: Iterable[tuple[Place, Any]], *, gone: Callable[[str, bool], bool] | None = None) -> Report:
        """`gone` says of a stored key that was not found whether its source has certainly dropped it.

        It is also told whether most of that key's text was found under another.
        """
        self._importer = self._memory.importer(namespace=self._namespace, channel=self._channel, dry_run=self._dry_run)
        reports = [self._importer.run(self._steps(found, gone))]
        for owner, units in self._of_others.items():
            with Memory.open(self._memory.root, agent=owner, search=False, on_warning=lambda _: None) as theirs:
                reports.append(self._as_owner(theirs, units))
        return summed(reports).replace(source=self._via)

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

    def _steps(
        self, found: Iterable[tuple[Place, Any]], gone: Callable[[str, bool], bool] | None
    ) -> Iterator[tuple[Place, Step]]:
        """A loose fact waits until all that is gone has been retired, since it may only have moved to another file."""
        waiting: list[tuple[Place, Step]] = []
        seen: set[str] = set()
        bodies: set[str] = set()
        for place, value in found:
            if not isinstance(value, (Unit, Turn)):
                yield place, value
                continue
            try:
                steps = self._turn(value) if isinstance(value, Turn) else self._unit(place, value)
            except InvalidInputError as error:
                steps = [error]
            if gone and isinstance(value, Unit):
                seen.add(value.key)
                bodies.update(_start_of_body(str(part.get("text"))) for part in value.parts if isinstance(part, dict))
            for step in steps:
                if isinstance(step, Offer) and step.is_loose and not step.is_update:
                    waiting.append((place, step))
                else:
                    yield place, step
        for key, versions in list(self.ledger.latest.items()) if gone and seen else ():
            moved = [_start_of_body(each.start) in bodies for each in versions if each.standing == "present"]
            if gone and key[1] not in seen and moved and gone(key[1], 2 * sum(moved) >= len(moved)):
                yield from (((key[1], None), step) for each in versions for step in _shelvings(each, is_retired=True))
        here: Place = (self._via, None)
        yield from ((here, step) for step in self._replaced_now if not self._dry_run)
        if waiting:
            yield here, lambda: None  # a function makes the importer store all that came before
        yield from waiting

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
            offer, latest = self._offer(
                key, unit, revision_of(unit, fields), fields, earlier + self._replaced(key, unit)
            )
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
        for revision, part in {revision_of(unit, part): part for part in parts}.items():
            if same := by_revision.get(revision):
                self._last_found = same.id if same.id in self.ledger.stored else self._last_found
                steps += _shelvings(same, is_retired=unit.is_retired) or [_UNCHANGED]
                latest.append(_with_standing(same, is_retired=unit.is_retired))
            elif (unit.is_loose or self._is_mirror) and self.ledger.is_ruled_out(key[0], part):
                steps.append(_UNCHANGED)
            else:
                new.append((revision, part))
        earlier = _without(earlier, latest)
        texts = [str(part.get("text")) for _, part in new]
        pairs = edits(texts, [version.start for version in earlier], AN_EDIT if unit.is_loose else 0)
        for at, (revision, part) in enumerate(new):
            edited = [earlier[pairs[at]]] if at in pairs else []
            dated = part | {"created": unit.updated} if edited and unit.updated else part
            offer, version = self._offer(key, unit, revision, dated, edited + self._replaced(key, unit))
            steps.append(offer.replace(is_update=bool(edited)))
            latest.append(version)
        for at, version in enumerate(earlier):
            if at in pairs.values() and not self._retires:
                continue
            if at in pairs.values():  # its successor may be refused, held or stored already, and supersede nothing
                self._replaced_now += _shelvings(version, is_retired=True)
            elif not self._retires or any(
                isinstance(part, Settled) and part.outcome == "unreadable" for part in unit.parts
            ):
                latest.append(version)
            else:
                steps += _shelvings(version, is_retired=True)
                latest.append(_with_standing(version, is_retired=True))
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
        start, title = str(part.get("text"))[:COMPARED_CHARS], extra.get("title")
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
        bodies: dict[str, str] = {}
        ruled: set[str] = set()
        for line in exported:
            extra = line.get("extra", {})
            if VIA not in extra and not line.get("held"):
                ruled.update(line.get("supersedes", ()))
            if extra.get(VIA) == via and "ref" in line:
                self.stored.add(line["id"])
                replaced.update((line["ref"], old) for old in line.get("supersedes", ()))
                self.latest[space := names.space_of(line["namespace"]), line["ref"]].append(_version(line))
                if line["kind"] != EPISODE:
                    bodies[line["id"]] = digest_of_body(line["text"], space)
                if [e["action"] for e in line.get("events", ()) if e["action"] in (FORGOTTEN, RESTORED)][-1:] == [
                    FORGOTTEN
                ]:
                    ruled.add(line["id"])
        self._ruled_out = {bodies[each] for each in ruled if each in bodies}
        for (_, key), versions in self.latest.items():
            versions[:] = [version for version in versions if (key, version.id) not in replaced]

    def is_ruled_out(self, space: str, part: Fields) -> bool:
        """Whether someone forgot or corrected this text, perhaps while it stood in another file or section."""
        return bool(self._ruled_out) and digest_of_body(str(part.get("text")), space) in self._ruled_out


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
        start=line["text"][:COMPARED_CHARS],
        title=title if isinstance(title := line["extra"].get("title"), str) else None,
        behind=tuple(line.get("supersedes", ())) if line.get("held") else (),
        standing=standing,
    )


def _start_of_body(text: str) -> str:
    return body_of(text)[: COMPARED_CHARS // 2]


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


def revision_of(unit: Unit, part: Fields) -> str:
    content = {name: value for name, value in part.items() if name not in _NOT_CONTENT}
    return names.derived_id(json.dumps([content, unit.readers, unit.replaces], sort_keys=True, default=str))


def summed(reports: list[Report]) -> Report:
    return reports[0].replace(
        **{name: sum(getattr(report, name) for report in reports) for name in _COUNTS},
        problems=tuple(problem for report in reports for problem in report.problems)[: limits.PROBLEMS],
        spaces=dict(sum((Counter(report.spaces) for report in reports), Counter())),
    )
