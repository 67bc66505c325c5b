"""The sources that are inside the project, whose memories are derived and so stay current with no command.

They are the files that were imported from it, and the connectors that read nothing else. `memory/following.py` notices
a change and calls this, and `memory/derived.py` keeps the result.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keepfs.errors import InvalidInputError, KeepfsError
from keepfs.gate.secrets import redacted
from keepfs.memory.following import RULES, STATE, NoTimeError, Watch, has_changed
from keepfs.model import names
from keepfs.model.offers import Place, Report, Settled, Whole
from keepfs.model.record import REVISION
from keepfs.sources import documents, formats, project_files
from keepfs.sources.connectors import definitions
from keepfs.sources.connectors.contract import Checkpoint, Gone, Item, Run, Skipped
from keepfs.sources.connectors.definitions import IMPORT, Definition
from keepfs.sources.connectors.run import unit_of
from keepfs.sources.first_purges import without_purged
from keepfs.sources.intake import revision_of
from keepfs.sources.local import Local
from keepfs.sources.rule_places import is_rules_file
from keepfs.sources.units import ImportContext, Unit, stated, unreadable
from keepfs.system.files import UNSETTLED

if TYPE_CHECKING:
    from keepfs.memory.derived import Deriver

FORMATS = (RULES, "markdown")
"""The formats that have one unit for each file, under that file's path."""
_IMPORTS = "@imports"
"""All imported files are one source, so that a rule may stand in several of them, or move between them."""
_PRIVATE_RULES = "@rules-"
_ONLY = " only"
"""An option of an implied definition: the one file to keep of all that it includes."""
_MOST_WARNINGS = 3
_FEW_FILES = 10

_Steps = Iterator[tuple[Place, Any]]


def is_followed(root: str, definition: Definition) -> bool:
    """Whether it reads only what every clone has. Such a source needs no approval, and none of its text is stored."""
    if not names.is_within(_namespace(definition), names.SHARED):
        return False
    if definition.type in (IMPORT, "git"):
        return True
    return definition.type == "folder" and project_files.is_own(root, definition.options.get("path", os.sep))


class Followed:
    def __init__(self, deriver: Deriver, *, also: Iterable[Definition] = ()) -> None:
        """`also` has definitions that are not saved, for a dry run."""
        self._deriver = deriver
        self._root = deriver.root
        self._also = list(also)
        self._asked: Definition | None = None

    def catch_up(self) -> None:
        """Read the sources that have changed."""
        self._pass(None, full=False)

    def run(self, definition: Definition, *, full: bool) -> Report:
        """Read this source now, and say what that changed."""
        self._asked = definition
        source = _IMPORTS if definition.type == IMPORT else definition.name
        return self._pass(source, full=full).replace(source=definition.name, followed=True)

    def _pass(self, asked: str | None, *, full: bool) -> Report:
        deriver, report = self._deriver, Report()
        with deriver.alone() as is_alone:
            if not is_alone:
                return report
            seen: dict[str, Any] | None = self._definitions_seen()
            state, sources = deriver.noted(STATE), self._sources()
            notes = {name: note for name, note in state.get("sources", {}).items() if name in sources}
            for name in deriver.sources() - (sources.keys() if state else set()):
                dropped = deriver.drop(name)
                report = report.replace(retired=dropped) if name == asked else report
            self._note_state(None, notes)
            for name in sources.keys() & {asked} if asked else sorted(sources, key=lambda name: name[0] != "@"):
                try:
                    report = self._update(name, sources[name], notes, is_asked=bool(asked), full=full)
                except NoTimeError:
                    seen = None
            # A run of one source leaves the others for the next read to look at.
            self._note_state(None if asked else seen, notes)
        if seen is None:
            deriver.hand_over()
        return report

    def _update(
        self, name: str, members: list[Definition], notes: dict[str, Any], *, is_asked: bool, full: bool
    ) -> Report:
        """Read a source if it has changed or was asked for, and put what that rested on in `notes`."""
        was = notes.get(name, {})
        now = {"digests": [each.digest for each in members], "copies": self._deriver.copies_stamp(_copied_via(name))}
        is_same = all(was.get(key) == value for key, value in now.items())
        if is_same and not is_asked and not has_changed(self._root, was["seen"]):
            return Report()
        watch = Watch(self._root)
        report = self._read(name, members, watch, full=full or not is_same)
        problems = list(dict.fromkeys(redacted(str(each)) for each in (report.error, *report.problems) if each))
        notes[name] = {**now, "seen": watch.seen, "problems": names.derived_id(ascii(problems))}
        if not is_asked and notes[name]["problems"] != was.get("problems") and _is_worth_a_warning(name, report):
            for problem in problems[:_MOST_WARNINGS]:
                self._deriver.warn(problem)
        return report

    def _definitions_seen(self) -> dict[str, Any]:
        watch = Watch(self._root)
        watch.path(definitions.FILE)
        return watch.seen

    def _note_state(self, definitions_seen: dict[str, Any] | None, notes: Mapping[str, Any]) -> None:
        """With no `definitions_seen`, the next read makes another pass."""
        vias = sorted({RULES, *(via for name in notes for via in _copied_via(name))})
        state = {"definitions": definitions_seen, "copied_via": vias, "copies": self._deriver.copies_stamp(vias)}
        self._deriver.note(STATE, {**state, "sources": notes})

    def _sources(self) -> dict[str, list[Definition]]:
        sources: dict[str, list[Definition]] = {}
        for each in (*definitions.load(self._root).values(), *self._also):
            if is_followed(self._root, each):
                sources.setdefault(_IMPORTS if each.type == IMPORT else each.name, []).append(each)
        for each in self._implied([each for each in sources.get(_IMPORTS, ()) if _format(each) == RULES]):
            space = names.space_of(each.namespace)
            name = _IMPORTS if space == names.SHARED else _PRIVATE_RULES + names.derived_id(space)
            sources.setdefault(name, []).append(each)
        return sources

    def _implied(self, shared: list[Definition]) -> Iterator[Definition]:
        """A file of rules whose text was once stored is followed too, or its stored copies would grow obsolete.

        That includes a person's own, such as CLAUDE.local.md or ~/.claude/CLAUDE.md, which stay private. So does a
        file that git ignores and the `shared` rules include, which is read through those for its scope and lead-in.
        """
        copies = sorted(self._deriver.copies(RULES), key=lambda copy: (copy.created, copy.id))
        latest = {(names.space_of(copy.namespace), copy.ref): copy for copy in copies if copy.ref}
        # A file comes before those that it includes, which take their scope from it.
        for (space, path), copy in sorted(latest.items(), key=lambda each: (not is_rules_file(each[0][1]), each[0])):
            is_inside = not os.path.isabs(os.path.expanduser(path))
            if (space == names.SHARED and is_inside) or (names.is_private(space) and is_rules_file(path)):
                options = {"path": path, "format": RULES, "channel": copy.channel}
                yield Definition(name="", type=IMPORT, namespace=copy.namespace, options=options)
            elif names.is_private(space) and is_inside:
                for each in shared:
                    options = {**each.options, "channel": copy.channel, _ONLY: path}
                    yield Definition(name="", type=IMPORT, namespace=copy.namespace, options=options)

    def _read(self, name: str, members: list[Definition], watch: Watch, *, full: bool) -> Report:
        deriver = self._deriver
        noted = deriver.noted(note := f"cursor-{name}")
        earlier = noted.get("cursor", {})
        run = Run({} if full or noted.get("is_interrupted") else earlier, Path(self._root), deriver.warn)
        run.earlier = earlier
        reading: _Imports | _Connector
        if members[0].type == IMPORT:
            reading = _Imports(self._root, members, self._asked, run, watch, deriver.keys(name))
        else:
            reading = _Connector(members[0], run, watch)
        space = names.space_of(_namespace(members[0]))
        deriver.note(note, {**noted, "is_interrupted": True})  # if it is, the cursor does not say what was written
        try:
            report = deriver.mirror(
                name, space, self._unpurged(name, reading.steps()), reading.is_gone, _copied_via(name)
            )
        except NoTimeError:
            deriver.note(note, noted)
            raise
        deriver.note(note, {"cursor": reading.cursor})
        return report.replace(error=reading.error)

    def _unpurged(self, source: str, steps: _Steps) -> _Steps:
        purged = self._deriver.purged()
        salt = Local(self._root).kept_salt() if purged else None
        for place, step in steps:
            is_in_doubt = salt and isinstance(step, Whole)
            yield place, without_purged(step, _copied_via(source)[0], str(salt), purged) if is_in_doubt else step


class _Imports:
    """One reading of the imported files of one space. Of a folder of notes, it reads only the files that changed."""

    error = None

    def __init__(
        self, root: str, members: list[Definition], asked: Definition | None, run: Run, watch: Watch, derived: set[str]
    ) -> None:
        self._root = root
        self._members = members
        self._asked = asked
        self._watch = watch
        self._label = ImportContext(root=root, namespace=None, agent="").label
        self._ours: set[str] = {*run.earlier.get("files", ()), *derived}
        """The files that this working tree is known to have had. Of any other, its absence says nothing."""
        self._stamps: Mapping[str, int] = run.cursor.get("stamps", {})
        self._new_stamps: dict[str, int] = {}
        self._unchanged: set[str] = set()
        self._wholes: dict[str, tuple[Place, Whole]] = {}
        self._has_failed = False

    @property
    def cursor(self) -> dict[str, Any]:
        return {"files": sorted(self._ours), "stamps": self._new_stamps}

    def steps(self) -> _Steps:
        """A file that several members have belongs to the first. Only the one that was asked for is reported on."""
        reported: set[str] = set()
        for member in self._members:
            is_reported = self._asked in (None, member)
            is_rules = _format(member) == RULES
            for place, value in self._found(member):
                if member.options.get(_ONLY, label := self._label(place[0])) != label:
                    self._watch.path(place[0])
                    continue
                self._note(place[0])
                self._has_failed |= is_rules and isinstance(value, KeepfsError)
                if isinstance(value, KeepfsError):
                    self._unchanged.add(self._label(place[0]))
                for step in _steps_of(value, member, member.options.get("channel", "user")):
                    if isinstance(step, Whole) and step.key not in self._unchanged:
                        self._wholes.setdefault(step.key, (place, step.replace(may_repeat_others=is_rules)))
                        reported.update([step.key] * is_reported)
                    elif is_reported and not isinstance(step, Whole):
                        yield place, step
        for key, (place, whole) in self._wholes.items():
            yield place, whole.replace(is_asked_for=key in reported)

    def _note(self, path: str) -> None:
        self._ours.add(self._label(path))
        self._watch.path(path)
        self._watch.path(os.path.dirname(path))

    def _found(self, member: Definition) -> _Steps:
        given, format = member.options.get("path", ""), _format(member)
        if format not in FORMATS:
            reason = f"{definitions.FILE} gives it a format that cannot be followed. Fix that file."
            yield (self._path(given), None), unreadable(reason)
            return
        is_private = names.is_private(member.namespace)
        context = ImportContext(root=self._root, namespace=member.namespace if is_private else None, agent="")
        for path in self._present(given, is_rules=format == RULES, is_defined=bool(member.name)):
            is_done = path in self._wholes and self._asked != member
            if is_done or not (is_private or project_files.is_own(self._root, path)):
                continue
            for folder in project_files.folders_in(self._path(path)) if format != RULES or path != os.curdir else ():
                self._watch.path(folder)
            for each in [self._path(path)] if format == RULES else self._changed(self._path(path)):
                try:
                    yield from formats.reader(format)(each, context)
                except (InvalidInputError, OSError) as error:
                    yield (each, None), InvalidInputError(getattr(error, "strerror", None) or str(error))

    def _present(self, given: str, *, is_rules: bool, is_defined: bool) -> list[str]:
        """The path itself, or if it is missing whatever has taken its place."""
        is_there = os.path.lexists(path := self._path(given))
        self._watch.path(path)
        if is_rules or not is_there:
            self._watch.history()  # a commit may bring a file of rules to any folder, or tell of a rename
        if is_there:
            return [given]
        self._watch.path(os.path.dirname(path))
        if given in self._ours or project_files.was_committed(self._root, given):
            self._ours.add(given)
        elif not is_defined:
            return []
        return project_files.successors(self._root, given, is_rules=is_rules)

    def _changed(self, path: str) -> list[str]:
        """The notes to read again, or if they are many the whole folder."""
        files = list(documents.walk(path, documents.SUFFIXES)) if os.path.isdir(path) else [path]
        stamps = {file: self._watch.path(file) for file in files}
        self._new_stamps |= stamps
        changed = [file for file in files if stamps[file] == UNSETTLED or stamps[file] != self._stamps.get(file)]
        if not self._stamps or len(changed) > _FEW_FILES:
            return [path]
        self._unchanged.update(map(self._label, stamps.keys() - changed))
        return changed

    def _path(self, label: str) -> str:
        return os.path.normpath(os.path.join(self._root, os.path.expanduser(label)))

    def is_gone(self, key: str) -> bool:
        """A file that could not be read may still say the same, and so may those that it includes."""
        if key in self._unchanged or key not in self._ours or not project_files.is_in_sight(self._path(key)):
            return False
        return not (self._has_failed and os.path.lexists(self._path(key)))


class _Connector:
    """One run of a connector. A failure ends it, and retires nothing that the connector did not say is gone."""

    def __init__(self, definition: Definition, run: Run, watch: Watch) -> None:
        self._definition = definition
        self.run = run
        run.watch = watch
        self.cursor = dict(run.cursor)
        self.error: str | None = None
        self._is_full = not run.cursor
        self._skipped: set[str] = set()
        self._may_be_gone: Callable[[str], bool] = lambda _: False

    def steps(self) -> _Steps:
        try:
            connector = definitions.start(self._definition.type, self._definition.options)
            for found in connector.read(self.run):
                if isinstance(found, Checkpoint):
                    self.cursor = dict(found.cursor)
                elif isinstance(found, Unit):  # a commit, which is the same memory under another hash
                    for step in _steps_of(found, self._definition, "external"):
                        is_whole = isinstance(step, Whole)
                        yield (found.key, None), step.replace(may_repeat_others=True) if is_whole else step
                else:
                    yield from self._item(found)
        except (KeepfsError, OSError) as error:
            self.error = redacted(str(error))
            return
        if self._is_full or getattr(connector, "reads_everything", False):
            self._may_be_gone = getattr(connector, "is_gone", lambda _: True)

    def _item(self, found: Item | Gone | Skipped) -> _Steps:
        place: Place = (str(getattr(found, "url", None) or found.key), None)
        try:
            if isinstance(found, Skipped):
                raise InvalidInputError(found.reason)
            unit = unit_of(self._definition, found)
        except InvalidInputError as error:
            self._skipped.add(found.key)
            yield place, unreadable(redacted(str(error)))
        else:
            yield from ((place, step) for step in _steps_of(unit, self._definition, "external"))

    def is_gone(self, key: str) -> bool:
        return key not in self._skipped and self._may_be_gone(key)


def _steps_of(unit: object, definition: Definition, channel: str) -> Iterator[Any]:
    """A unit as a `Whole`. A part that names another namespace is one person's own, and is left out."""
    if not isinstance(unit, Unit):
        yield unit
        return
    yield from (part for part in unit.parts if isinstance(part, Settled))
    parts = (stated(part) for part in unit.parts if not isinstance(part, Settled))
    parts = (part for part in parts if part.get("namespace", definition.namespace) == definition.namespace)
    common = {"namespace": _namespace(definition), "channel": channel}
    marked = (part | common | {"extra": {**part.get("extra", {}), REVISION: revision_of(unit, part)}} for part in parts)
    yield Whole(key=unit.key, parts=tuple(marked))


def _format(definition: Definition) -> str:
    return definition.options.get("format", RULES)


def _namespace(definition: Definition) -> str:
    return names.parse_namespace(definition.namespace, "-")


def _copied_via(source: str) -> tuple[str, ...]:
    """The `via` of the stored copies of a source's text. An export that was imported again has the last."""
    return (
        *(FORMATS if source.startswith((_IMPORTS, _PRIVATE_RULES)) else [f"connector/{source}"]),
        f"{names.DERIVED}/{source}",
    )


def _is_worth_a_warning(source: str, report: Report) -> bool:
    """Any agent may be the one that reads, so nothing is said of someone's private rules."""
    has_failures = report.error or report.refused or report.unreadable or report.held
    return bool(has_failures) and not source.startswith(_PRIVATE_RULES)
