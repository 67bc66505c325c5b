"""Take purged text out of the files that keepfs keeps beside the memories, and search the whole store for it."""

from __future__ import annotations

import io
import json
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from keepfs.errors import KeepfsError, StorageError
from keepfs.model.names import USERS, is_within
from keepfs.model.record import Record
from keepfs.store import archives, files, workspaces
from keepfs.store.archives import SNAPSHOTS, Member
from keepfs.store.core import CORE
from keepfs.store.store import AUDIT, LOCAL, MEMORY, RECEIPTS, SCRATCH, SYNC_DRAFTS, SYNC_LOCK, Store, shown
from keepfs.store.workspaces import SESSIONS, STATE
from keepfs.text.needles import Needles

_ANY_SIZE = 1 << 40
_BLOCK, _OVERLAP = 1024 * 1024, 8 * 1024
_LOCKS = (f"{LOCAL}/lock", SYNC_LOCK)  # to close one would release it
_OF_THE_TEXT = ("text", "sha256", "reason", "namespace")
_ID = re.compile(r'"id": ?"([^"]*)"')


def in_snapshots(store: Store, agent: str | None) -> Iterator[Record]:
    """Those that the agent may read, or with None all."""
    for snapshot_id in archives.every_id(store):
        with suppress(KeepfsError):
            members = [*archives.members(store, snapshot_id)]
            hidden = archives.hidden_from(agent, members) if agent else ()
            contents = (member.content() for member in members if member.name.startswith(MEMORY))
            yield from (record for record in contents if isinstance(record, Record) and record.id not in hidden)


def of_other_users(store: Store, space: str | None) -> Callable[[str], bool]:
    """Whether a file is a memory or in a session of another user than this one. Many users say the same things."""
    sessions = workspaces.in_space(store, USERS) if space else {}

    def is_theirs(name: str) -> bool:
        top, _, rest = name.partition("/")
        namespace = rest if top == MEMORY else sessions.get("/".join(name.split("/")[:3]), "")
        return bool(space and is_within(namespace, USERS) and not is_within(namespace, space))

    return is_theirs


class Eraser:
    """Call with the store's lock held. Each method returns whether it changed anything."""

    def __init__(
        self,
        store: Store,
        ids: set[str],
        needles: Needles,
        without_quotes: Callable[[str], str],
        space: str | None = None,
    ) -> None:
        """With the `space` of a user, its transients and sessions go whole, and other users' sessions are spared."""
        self._space = space
        self._store = store
        self._ids = ids
        self._needles = needles
        self._without_quotes = without_quotes

    def audit_trail(self) -> bool:
        names = [*self._store.walk(AUDIT), *self._store.walk(f"{LOCAL}/{AUDIT}"), *self._store.walk(RECEIPTS)]
        return self._rewrite(names, lambda _, text: "\n".join(map(self._from_json, text.split("\n"))))

    def sessions(self) -> bool:
        def erased(name: str, text: str) -> str:
            return self._from_json(text) if name.endswith(".json") else self._needles.erased(self._without_quotes(text))

        own = [*workspaces.in_space(self._store, self._space)] if self._space else []
        for folder in own:
            # The state goes last, so that a purge which was interrupted finds the session again.
            for name in sorted(self._store.walk(folder), key=f"{folder}/{STATE}".__eq__):
                self._store.remove(name)
            shutil.rmtree(self._store.path(folder), ignore_errors=True)
        is_spared = of_other_users(self._store, self._space)
        return self._rewrite([name for name in self._store.walk(SESSIONS) if not is_spared(name)], erased) or bool(own)

    def leftovers(self, *folders: str) -> bool:
        """Drafts of writers that were killed, and what is derived."""
        names = [name for folder in (SCRATCH, SYNC_DRAFTS, *folders) for name in self._store.walk(folder)]
        names += [name for name in self._store.walk(".") if name.endswith(".tmp") and "/." in name]
        for name in names:
            self._store.remove(name)
        return bool(names)

    def snapshots(self, tombstones: Callable[[list[Member]], list[Member]], own_files: set[str]) -> bool:
        """One that loses a memory gets the tombstones for what it held. Memories with the same words are spared."""
        changed = False
        for snapshot_id in archives.every_id(self._store):
            try:
                snapshot, before = (
                    archives.describe(self._store, snapshot_id),
                    [*archives.members(self._store, snapshot_id)],
                )
            except KeepfsError:
                continue  # the search names it
            after = [kept for member in before if (kept := self._from_member(member, own_files))]
            label = self._needles.erased(snapshot.label)
            if after != before or label != snapshot.label:
                after += tombstones(before) if len(after) < len(before) else []
                archives.write(self._store, snapshot.replace(label=label), {m.name: m for m in after}.values())
                changed = True
        return changed

    def _from_member(self, member: Member, own_files: set[str]) -> Member | None:
        if member.name in own_files or member.subject() in self._ids:
            return None
        if member.name == CORE and self._needles.are_in(text := _text(member.data)):
            return member.replace(data=self._needles.erased(text).encode(errors="replace"))
        return member

    def _from_json(self, text: str) -> str:
        is_named = not self._ids.isdisjoint(_ID.findall(text)) or (self._space and f'"{self._space}' in text)
        if not is_named and not _holds(self._needles, text):
            return text
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            return str(self._needles.erased(text))
        erased = self._needles.erased(self._without_own_text(value))
        return text if erased == value else json.dumps(erased, ensure_ascii=False)

    def _without_own_text(self, value: Any) -> Any:
        if isinstance(value, list):
            return [*map(self._without_own_text, value)]
        if not isinstance(value, dict):
            return value
        is_own = isinstance(value.get("id"), str) and value["id"] in self._ids
        is_own |= bool(self._space and is_within(str(value.get("namespace")), self._space))
        return {key: "" if is_own and key in _OF_THE_TEXT else self._without_own_text(v) for key, v in value.items()}

    def _rewrite(self, names: list[str], erased: Callable[[str, str], str]) -> bool:
        changed = False
        for name in names:
            with suppress(StorageError):  # the search names it
                data = self._store.read(name, _ANY_SIZE) or b""
                if (text := erased(name, before := _text(data))) != before:
                    self._store.replace(name, text.encode(errors="replace"), was=data, limit=_ANY_SIZE)
                    changed = True
        return changed


def search(store: Store, needles: Needles) -> Iterator[tuple[str, list[str] | None]]:
    """Every file of the store, with what in it holds the text (itself, or a snapshot's members). None if unreadable."""
    for found in store.walk("."):
        name = found.removeprefix("./")
        try:
            if name.startswith(SNAPSHOTS) and name.endswith(".zip"):
                members = archives.members(store, os.path.basename(name)[:-4])
                yield name, [member.name for member in members if _holds(needles, _text(member.data))]
            elif name not in _LOCKS and not os.path.islink(store.path(name)):
                yield name, [name] * any(_holds(needles, block) for block in _blocks(store, name))
        except KeepfsError:
            yield name, None


def _blocks(store: Store, name: str) -> Iterator[str]:
    """A file's text in parts that overlap, since anything at all may have been dropped into the store."""
    path = store.path(name)
    with files.explained("read", shown(name)), suppress(FileNotFoundError):
        if (info := os.lstat(path)).st_size <= _BLOCK or not stat.S_ISREG(info.st_mode):
            yield _text(store.read(name, _ANY_SIZE) or b"")
            return
        with open(path, "rb") as file:
            block, encoding = "", files.encoding_of(file.peek(2))
            text = io.TextIOWrapper(file, encoding, errors="replace")
            while more := text.read(_BLOCK):
                yield (block := block[-_OVERLAP:] + more)


def _holds(needles: Needles, text: str) -> bool:
    """As it stands, or inside a JSON or YAML string."""
    return needles.are_in(text) or ("\\" in text and needles.are_in(text.replace('\\"', '"').replace("\\\\", "\\")))


def _text(data: bytes) -> str:
    return data.decode(files.encoding_of(data), errors="replace")
