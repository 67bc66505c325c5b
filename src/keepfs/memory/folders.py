"""`memory.folders`: namespaces as folders. A folder exists while it holds a live memory, or once it was made."""

from __future__ import annotations

import builtins
import os
from collections import Counter
from contextlib import suppress
from sys import intern

from keepfs.errors import ConflictError, InvalidInputError
from keepfs.gate.screen import screen
from keepfs.memory import changes
from keepfs.memory.runtime import Part, Runtime
from keepfs.model import names
from keepfs.model.access import Access
from keepfs.model.filters import Scope
from keepfs.model.reports import Outline
from keepfs.model.results import Entry
from keepfs.model.times import from_micros
from keepfs.status.judge import Judge
from keepfs.store.store import MEMORY

_MARKER = ".keep"  # git keeps no empty folder


class Folders(Part):
    _serves_one_user = True

    def list(self, folder: str) -> dict[str, int]:
        """The folders directly inside this one, each with the number of live memories anywhere in it."""
        runtime = self._runtime
        parent = self._namespace(folder)
        scope = runtime.scope.replace(namespaces=(parent,))

        def survey(judge: Judge) -> dict[str, int]:
            live = Counter[str]()
            for (namespace, _), count in judge.census(scope).items():
                live[namespace] += count
            live.update(dict.fromkeys(_empty_folders(runtime, judge, parent), 0))
            children = Counter[str]()
            for namespace, count in live.items():
                if namespace != parent:
                    children[namespace[len(parent) + 1 :].partition("/")[0]] += count
            return dict(sorted(children.items()))

        return runtime.read(survey)

    def exists(self, folder: str) -> bool:
        """Whether `list` of the folder's parent has it. Nothing is counted, so this is fast in a folder of any size."""
        runtime = self._runtime
        namespace = self._namespace(folder)

        def look(judge: Judge) -> bool:
            return judge.has_live(runtime.scope, namespace) or any(_empty_folders(runtime, judge, namespace))

        is_a_users = bool(names.around_user(namespace)[1])  # its name may lead to another's folder
        return (not is_a_users and _is_made(runtime, namespace)) or runtime.read(look)

    def make(self, folder: str) -> None:
        """Keep a folder, or a store (`stores/NAME`), there while it is empty."""
        runtime, namespace = self._runtime, self._namespace(folder)
        screen({"namespace": namespace}, "allow")
        runtime.access.check_write(namespace)
        with runtime.writing():
            runtime.read(lambda judge: runtime.check_spelling(judge, namespace), depth="folders")
            marker = f"{MEMORY}/{runtime.folder_of(namespace)}/{_MARKER}"
            if runtime.store.read(marker, 1024) is None:
                runtime.store.replace(marker, b"", was=None, limit=1024)

    def outlines(
        self, folder: str | None = None, *, with_text: bool = False, all_users: bool = False
    ) -> builtins.list[Outline]:
        """What `Memory.list` gives for a folder or the project, oldest first, in a fraction of the time and space."""
        runtime = self._runtime
        scope = runtime.scoped({"all_users": all_users})
        if folder:
            scope = runtime.scope.replace(namespaces=(self._namespace(folder),))
        return runtime.read(lambda judge: _outlines(judge, scope, with_text))

    def check(self, folder: str, text: str, *, size: int | None = None, count: int = 1) -> None:
        """Raise what storing `count` memories in a folder would raise, and store nothing.

        If `text` is only a part of what will be written, `size` is the bytes of the whole.
        """
        from keepfs.memory import write

        write.check(self._runtime, {"namespace": self._namespace(folder), "text": text}, size=size, count=count)

    def move(self, folder: str, to: str) -> None:
        """Move all that this agent can see in it, with its authors and history, to a folder that is new or empty."""
        from keepfs.memory.notes import Notes

        runtime, old, new = self._runtime, self._namespace(folder), self._namespace(to)
        if old in names.TOPS or names.is_within(new, old):
            raise InvalidInputError(f"{old} cannot move there. Move what is inside it instead.")
        notes = Notes(runtime)
        with runtime.writing():
            self._check_empty(new)
            inner = [""]
            for path in inner:
                inner += [f"{path}/{name}" for name in self.list(old + path)]
                runtime.access.check_write(old + path)
                runtime.access.check_write(self._namespace(new + path))
            for path in inner:
                self.make(new + path)
                for name in notes.names(old + path):
                    notes.move(f"{old}{path}/{name}", f"{new}{path}/{name}")
            self._unmake(old)

    def remove(self, folder: str, *, if_empty: bool = False) -> builtins.list[Entry]:
        """Forget every memory that this agent can see in a folder. `restore` brings them back, and the folder too.

        With `if_empty` nothing is forgotten, and a folder that holds something is a ConflictError.
        """
        runtime = self._runtime
        namespace = self._namespace(folder)
        if namespace in names.TOPS:
            raise InvalidInputError(f"{namespace} is always there. Remove the folders inside it instead.")
        runtime.access.check_write(namespace)
        with runtime.writing():
            if if_empty:
                self._check_empty(namespace)
            scope = runtime.scope.replace(namespaces=(namespace,))
            forgotten = [] if if_empty else changes.forget(runtime, (), scope)
            self._unmake(namespace)
            return forgotten

    def _check_empty(self, namespace: str) -> None:
        runtime = self._runtime
        scope = runtime.scope.replace(namespaces=(namespace,))
        live = runtime.read(lambda judge: judge.count_live(scope))
        if live or self.list(namespace):
            raise ConflictError(f"{namespace} is not empty. Remove what is in it first.")

    def _unmake(self, namespace: str) -> None:
        """Delete the markers that keep a folder, and the folders inside it, there while they are empty."""
        runtime = self._runtime
        for folder in runtime.folders_of(namespace):
            for name in [*runtime.store.walk(f"{MEMORY}/{folder}")]:
                inner, _, file = name.partition("/")[2].rpartition("/")
                if file == _MARKER and runtime.access.may_write(names.without_mark(inner)):
                    runtime.store.remove(name)
            with suppress(OSError):
                os.rmdir(runtime.store.path(f"{MEMORY}/{folder}"))

    def _namespace(self, folder: str) -> str:
        """A folder's full name. Unlike elsewhere, `private` means the top folder, not this agent's own inside it."""
        top = str(folder).removeprefix("/memory/").strip("/")
        return top if top in names.TOPS else names.parse_namespace(folder, self._unchecked.agent)


def _is_made(runtime: Runtime, folder: str) -> bool:
    """Whether `make` left its marker in a folder that this agent may read."""
    marker = runtime.store.path(f"{MEMORY}/{folder}/{_MARKER}")
    return os.path.lexists(marker) and runtime.access.may_read(names.without_mark(folder))


def _empty_folders(runtime: Runtime, judge: Judge, parent: str) -> list[str]:
    """The folders at or under `parent` that exist even with no memory in them."""
    catalog = judge.catalog
    if names.around_user(parent)[1]:
        tops = [f"{MEMORY}/{folder}" for folder in {parent, names.with_mark(parent)}]
        found = [
            name for top in tops for name in (*({top} & {*catalog.folders_like(top)}), *catalog.folders_under(top))
        ]
    else:
        found = catalog.folders_under(f"{MEMORY}/{parent}")
    on_disk = (name.partition("/")[2] for name in found)
    granted = (namespace for namespace in _granted(runtime.access) if names.is_within(namespace, parent))
    return [*granted, *(names.without_mark(folder) for folder in on_disk if _is_made(runtime, folder))]


def _granted(access: Access) -> list[str]:
    """The folders that the policy makes exist for an agent.

    They are its private folder, each folder that it may write to but not read, and the parent of each folder that it
    may write to, if it could not make that parent itself.
    """
    found = [access.own[0]]
    for rule in access.write:
        if "*" not in rule.pattern and access.may_write(rule.pattern) and not names.is_local(rule.pattern):
            parent = rule.pattern.rpartition("/")[0]
            if not access.may_read(rule.pattern):
                found.append(rule.pattern)
            elif "/" in parent and not access.may_write(parent):
                found.append(parent)
    return [folder for folder in found if not access.user or names.is_within(folder, access.user)]


def _outlines(judge: Judge, scope: Scope, with_text: bool) -> list[Outline]:
    # The repeated strings are interned, since a mount keeps a whole store's outlines in memory.
    rows = judge.catalog.outlines(list(judge.select(scope, "oldest")), with_text=with_text)
    return [
        Outline(
            id=id, namespace=intern(namespace), name=name, author=author and intern(author), kind=intern(kind),
            created=from_micros(created), valid_until=None if end is None else from_micros(end), size=size, text=text,
        )
        for id, namespace, name, author, kind, created, end, size, text in rows
    ]  # fmt: skip
