"""`memory.notes`: memories that go by a path, such as `shared/market/btc.md`.

A note is a chain of memories. A write supersedes the same author's version, and other authors' stay beside it.
"""

from __future__ import annotations

import builtins
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from keepfs.errors import ConflictError, NotFoundError, RefusedError
from keepfs.gate.screen import screen
from keepfs.memory import changes, drafts, write
from keepfs.memory.read import readable
from keepfs.memory.runtime import Part
from keepfs.model import limits, names
from keepfs.model.fields import labels, note_name
from keepfs.model.notes import LINKS, Details, edges_of, file_text, without_edges
from keepfs.model.record import FORGOTTEN, RESTRICTED, Record
from keepfs.model.results import Entry, Saved, View, is_in_view
from keepfs.status.judge import Judge
from keepfs.store.marks import Mark

_DETAILS = ("kind", "tags", "importance", "valid_until", "source", "extra")
_CHECKED_TAIL = 1000  # characters of a note in which a secret could start that an append completes


def _moved_details(version: Record, replaced: Record | None, namespace: str) -> dict[str, Any]:
    """The details that a moved version has. A move onto a note is a save of that note, whose details stay."""
    details = {key: getattr(replaced or version, key) for key in _DETAILS}
    extra = dict(version.extra)
    if isinstance(links := extra.get(LINKS), Mapping) and not names.is_local(namespace):
        extra[LINKS] = {to: kind for to, kind in links.items() if not names.is_local(to.removeprefix("/memory/"))}
        if not extra[LINKS]:
            del extra[LINKS]
    return details | {"extra": extra | without_edges(replaced.extra if replaced else {})}


class Notes(Part):
    """Memories by path. One that was not written as a note goes by the name of its file."""

    _serves_one_user = True

    def read(self, path: str) -> builtins.list[Entry]:
        """Each author's live version, oldest first. Empty if there is no such note."""
        return self._versions(*self._split(path), "live")

    def history(self, path: str) -> builtins.list[Entry]:
        """Every version, oldest first, those under its earlier names included."""
        runtime, versions = self._runtime, self._versions(*self._split(path), "history")

        def families(judge: Judge) -> builtins.list[Entry]:
            family: dict[str, Record] = {}
            for version in reversed(versions):
                if version.path not in family:
                    family |= {record.path: record for record in judge.lineage.chain(version)}
            return readable(judge, runtime.scope, sorted(family.values(), key=lambda record: record.created))

        return [e for e in runtime.read(families, depth=None) if is_in_view(e.status, "history")]

    def list(self, folder: str) -> builtins.list[Entry]:
        """The live versions directly in a folder, oldest first. `note_path` tells the notes apart."""
        return self._versions(names.parse_namespace(folder, self._unchecked.agent), None, "live")

    def names(self, folder: str) -> builtins.list[str]:
        """The names of the notes directly in a folder, sorted. Much faster than `list`."""
        runtime, namespace = self._runtime, names.parse_namespace(folder, self._unchecked.agent)

        def find(judge: Judge) -> builtins.list[str]:
            return sorted(set(judge.catalog.note_names(judge.in_folder(runtime.scope, namespace)).values()))

        return runtime.read(find)

    def write(
        self, path: str, text: str, *, replace_others: bool = False, as_file: bool = False, **details: Unpack[Details]
    ) -> Saved:
        """Add a version. It passes the gate, but is never transient, and is a duplicate only of its last version.

        With `replace_others` it supersedes every author's version, as a key-value store would. With `as_file`, the
        white space around the text is kept, so that the tree gives the file back as it was.
        """
        if unknown := details.keys() - Details.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        runtime, (namespace, name) = self._runtime, self._split(path)
        with runtime.writing():
            versions = self._versions(namespace, name, "live", quick=True)
            replaced = [version for version in versions if replace_others or self._is_own(version)]
            fields = {key: dict(value) if isinstance(value, Mapping) else value for key, value in details.items()}
            extra = details.get("extra", replaced[-1].extra if replaced else None) or {}
            if isinstance(extra, Mapping):  # anything else is for the gate to refuse
                fields["extra"] = without_edges(extra) | (edges_of(text) if as_file else {})
            if fields.get("channel", "") is None:
                del fields["channel"]
            return write.write(
                runtime,
                fields | {"text": text, "namespace": namespace, "note_name": name},
                drafts.NOTE if as_file and not replace_others else drafts.VALUE,
                targets=tuple(reversed(replaced))[: limits.LIST_ITEMS],
                usual_readers=self._readers_at(namespace, name, versions),
            )

    def check(self, path: str, text: str, *, size: int | None = None, append: bool = False) -> None:
        """Raise what `write` or `append` would raise, and store nothing.

        If `text` is only a part of what will be written, `size` is the bytes of the whole.
        """
        namespace, name = self._split(path)
        own = [version for version in self._versions(namespace, name, "live", quick=True) if self._is_own(version)]
        if append and own:
            before = file_text(own[-1])
            size = len(before.encode()) + (len(text.strip().encode(errors="replace")) if size is None else size)
            text = before[before.rfind("\n", 0, -_CHECKED_TAIL) + 1 :] + text
        fields = {"text": text, "namespace": namespace, "note_name": name}
        write.check(self._runtime, fields, size=size, targets=tuple(own)[-limits.LIST_ITEMS :])

    def append(self, path: str, text: str, *, as_file: bool = False) -> Saved:
        """Add lines to this agent's version, or start one. With `as_file` no line feed is put between."""
        with self._runtime.writing():
            own = [version for version in self.read(path) if self._is_own(version)]
            before = "" if not own else file_text(own[-1]) if as_file else f"{own[-1].text}\n"
            return self.write(path, before + text, as_file=as_file)

    def annotate(self, path: str, **details: Unpack[Details]) -> Saved:
        """Change the details of this agent's version. That is no new claim, so its age and warnings stay."""
        with self._runtime.writing():
            return self.write(path, file_text(self._own(path)), as_file=True, **details)

    def delete(self, path: str, *, own_only: bool = False) -> builtins.list[Entry]:
        """Forget every live version, or only this agent's. `restore` undoes it."""
        runtime = self._runtime
        with runtime.writing():
            versions = [version for version in self._existing(path) if not own_only or self._is_own(version)]
            changes.append(runtime, [(version, {"action": FORGOTTEN}) for version in versions])
            return changes.afresh(runtime, versions)

    def move(self, path: str, to: str) -> builtins.list[Entry]:
        """Give every live version a new path. There, each supersedes its own author's version.

        A note that is there keeps its details and its restriction. Links to private notes do not leave `private`.
        """
        runtime, (namespace, name) = self._runtime, self._split(to)
        screen({"namespace": namespace, "note_name": name}, "allow")
        with runtime.writing():
            versions = self._existing(path)
            there = self._versions(namespace, name, "live")
            if versions == there:
                return there
            for folder in (versions[0].namespace, namespace):
                runtime.access.check_write(folder)
            is_same_space = names.space_of(namespace) == names.space_of(versions[0].namespace)
            allowed = self._readers_at(namespace, name, there)
            if allowed and is_same_space:  # its history joins that of the restricted note, and must be hidden too
                self._narrow([version for version in self.history(path) if self._is_own(version)], allowed)
            for version in versions:
                replaced = [other for other in there if other.author in (None, version.author)]
                details = _moved_details(version, replaced[-1] if replaced else None, namespace)
                draft = drafts.copy_of(version, **details, namespace=namespace, note_name=name).replace(
                    restates=version,
                    targets=(version, *replaced) if is_same_space else tuple(replaced),
                    readers=self._within(version, allowed),
                )
                write.store(runtime, draft)
            if not is_same_space:  # a correction cannot reach across spaces
                changes.append(runtime, [(version, {"action": FORGOTTEN}) for version in versions])
            return self.read(to)

    def readers(self, path: str) -> tuple[str, ...]:
        """The only agents that may read it. Empty if it is open to all who may read its folder."""
        return self._readers(self._existing(path))

    def share(self, path: str, agents: str | Sequence[str]) -> None:
        """Keep this agent's versions, past and future, from all but `agents`. With none, open them again."""
        runtime = self._runtime
        readers = labels("agents", screen({"tags": agents}, "allow")["tags"])
        with runtime.writing():
            own = self._own(path)
            if readers and names.is_private(own.namespace):
                raise RefusedError("Refused: a private note cannot be shared. Move it to shared first.", "policy")
            past = self.history(path)
            setter = next(iter(self._readers([own])), runtime.agent)  # the first of the readers set the restriction
            if runtime.agent not in (setter, past[0].author) and self._readers([v for v in past if v.author == setter]):
                raise RefusedError(f"Refused: {setter} restricted this note, and says who may read it.", "policy")
            event = {"action": RESTRICTED, "names": labels("agents", (runtime.agent, *readers)) if readers else ()}
            changes.append(runtime, [(version, event) for version in past if self._is_own(version)])

    def unseen(self, path: str, *, mark: bool = True) -> builtins.list[Entry]:
        """The versions that are new to this agent, oldest first. With `mark` they are new no longer."""
        runtime, versions = self._runtime, self.history(path)
        marker = Mark(runtime.store, runtime.agent, "/".join(filter(None, (runtime.user, *self._split(path)))))
        seen = marker.read()
        new = [version for version in versions if version.id not in seen]
        if mark and new:
            marker.write({version.id for version in versions})
        return new

    def _split(self, path: str) -> tuple[str, str]:
        folder, _, name = str(path).removeprefix("/memory/").rpartition("/")
        return names.parse_namespace(folder or names.SHARED, self._unchecked.agent), note_name("A note's name", name)

    def _versions(self, namespace: str, name: str | None, view: View, *, quick: bool = False) -> builtins.list[Entry]:
        runtime = self._runtime

        def find(judge: Judge) -> builtins.list[Entry]:
            docs = judge.in_folder(runtime.scope, namespace, name, view)
            return sorted(judge.entries(docs).values(), key=lambda e: (e.created, e.id))

        return runtime.read(find, depth="folders" if quick else "files", used=lambda found: [e.path for e in found])

    def _existing(self, path: str) -> builtins.list[Entry]:
        if not (versions := self.read(path)):
            raise NotFoundError(f"There is no note {limits.echo(path)}. List its folder to see what is there.")
        return versions

    def _own(self, path: str) -> Entry:
        if not (own := [version for version in self._existing(path) if self._is_own(version)]):
            raise RefusedError("Refused: the note has no version of yours. Write one first.", "policy")
        if own[1:] and own[-1].conflicts_with:
            raise ConflictError("Your versions of the note conflict. Write the text that holds first.")
        return own[-1]

    def _is_own(self, version: Entry) -> bool:
        """A bare file has no author, so every agent counts it as its own."""
        return version.author in (None, self._unchecked.agent)

    def _readers_at(self, namespace: str, name: str, live: Sequence[Entry]) -> tuple[str, ...]:
        """Who may read a new version at a path. A deleted note counts, as some editors delete a file to save it."""
        runtime = self._runtime

        def last_version(judge: Judge) -> builtins.list[Entry]:
            return [*judge.entries(judge.catalog.newest_version(runtime.scope, namespace, name)).values()]

        return self._readers(live or runtime.read(last_version, depth="folders"))

    def _within(self, version: Entry, allowed: tuple[str, ...]) -> tuple[str, ...]:
        """Those of `allowed` who may read a version now, or else its present readers. Empty stands for everybody."""
        readers = self._readers([version])
        return tuple(agent for agent in allowed if not readers or agent in readers) or readers

    def _narrow(self, versions: Sequence[Entry], allowed: tuple[str, ...]) -> None:
        events = [(version, {"action": RESTRICTED, "names": self._within(version, allowed)}) for version in versions]
        changes.append(self._runtime, events)

    def _readers(self, versions: Sequence[Entry]) -> tuple[str, ...]:
        """The readers of the first of these versions that is restricted."""

        def first(judge: Judge) -> tuple[str, ...]:
            return next(filter(None, (judge.catalog.readers(version.id) for version in versions)), ())

        return self._unchecked.read(first, depth=None) if versions else ()
