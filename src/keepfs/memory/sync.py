"""`memory.sync`: share this store with a team, through its server. Hooks call `is_set_up`, so the imports are lazy."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING

from keepfs.errors import InvalidInputError, KeepfsError, NotFoundError, RefusedError, StorageError
from keepfs.memory.runtime import Part, Runtime
from keepfs.model import names
from keepfs.model.access import EVERYTHING
from keepfs.store.store import MEMORY, SYNC_LINK, shown

if TYPE_CHECKING:
    from keepfs.model.record import Event
    from keepfs.status.judge import Judge
    from keepfs.sync.client import Client
    from keepfs.sync.engine import Engine
    from keepfs.sync.results import Change, Deleted, Exchange, Replaced

_LABEL = "before a pull"
_SNAPSHOTS_KEPT = 10
_FILES_OF_A_QUICK_SNAPSHOT = 2000


class Sync(Part):
    """The server and the key are those of `login`, or KEEPFS_CONTROL_PLANE and KEEPFS_KEY."""

    def is_set_up(self) -> bool:
        """Whether a server is configured. No request is made."""
        return bool(os.environ.get("KEEPFS_KEY")) or os.path.lexists(self._unchecked.store.path(SYNC_LINK))

    def login(self, server: str, secret: str | None = None, *, project: str | None = None) -> Exchange:
        """Join a project with an invitation or a key, and pull. The key is kept in the user's own config.

        With no `secret`, a key that was saved for this server is used; `project` chooses among several.
        """
        from keepfs.net.addresses import server_address
        from keepfs.sync import logins
        from keepfs.sync.client import Client
        from keepfs.sync.protocol import INVITATION_PREFIX

        server, store = server_address(server), self._usable.store
        if not (key := (secret or "").strip() or logins.saved_key(server, project)):
            raise InvalidInputError(f"You have no saved key for {project or 'a project'} at {server}. Give one.")
        with store.lock():  # fails on a store that cannot be written, before the invitation is spent
            pass
        with logins.editing() as saved:
            client = Client(server, key)
            joined, key = client.join() if key.startswith(INVITATION_PREFIX) else (client.project(), key)
            login = logins.Login(server, joined.id, joined.name, key)
            saved[:] = [*(other for other in saved if (other.server, other.name) != (server, joined.name)), login]
        logins.link(store, joined)
        return self._visible(self._engine((server, key)).pull())

    def logout(self) -> bool:
        """Forget this store's project, and its saved key. Returns whether there was one. No memory is touched."""
        from keepfs.sync import logins

        return logins.log_out(self._unchecked.store)

    def status(self) -> Exchange:
        """What a pull and a push would do, and the conflicts that are still open. It changes nothing."""
        return self._visible(self._engine().preview(force=False, strict=False))

    def pull(self, *, restore: bool = False, quick: bool = False) -> Exchange:
        """Bring in what the team has pushed, after a snapshot. Unpushed work is never lost.

        The team's files that are missing here, or have gone back to an older version, come back. `restore` includes
        those that a git stash or branch would bring back. `quick` is for hooks: it takes no snapshot of a large store
        to which files are only added.
        """
        return self._visible(self._engine(quick=quick).pull(restore=restore))

    def push(self, *, dry_run: bool = False, force: bool = False) -> Exchange:
        """Pull, then share what has changed here. A secret in any of it raises RefusedError, and nothing is shared.

        `force` also shares older versions that git or a snapshot put back. It never deletes a file that is missing.
        """
        if read_only := self._usable.access.read_only:
            raise RefusedError(f"Refused: {self._unchecked.agent} may not push, as {read_only} is read-only.", "policy")
        engine = self._engine()
        return self._visible(engine.preview(force=force, strict=True) if dry_run else engine.push(force=force))

    def delete(self, *paths: str) -> list[Change]:
        """Delete files, folders or memories (by id) here, after a snapshot, and with the next push for the team."""
        from keepfs.sync import deletions, intents, state
        from keepfs.sync.results import Change

        runtime = self._for_a_person("delete", paths)
        store, host = runtime.store, _Host(runtime, quick=False)
        with state.lock(store), host.writing():
            shared = {path: data for path, data in deletions.shared_files(store).items() if runtime.may_see(path)}
            found = deletions.chosen(
                store, paths, shared, "is nothing that the team has. `keepfs sync status` may say why."
            )
            self._check_may_write(found)
            host.snapshot(only_adds=False, label="before a deletion")
            intents.delete(store, found)
        return [Change(change="deleted", path=shown(path)) for path in found]

    def deleted(self) -> list[Deleted]:
        """What was deleted for the team in the last 30 days, the latest first. What was purged is not kept."""
        from keepfs.sync import deletions

        runtime = self._for_a_person("list", None)
        kept = deletions.kept_by_server(runtime.store, self._client())
        return [each.about for path, each in kept.items() if runtime.may_see(path)]

    def restore(self, *paths: str) -> list[Change]:
        """Pull, then bring back deleted files, folders or memories (by id). The next push gives them to the team."""
        from keepfs.sync import deletions, state
        from keepfs.sync.results import Change

        runtime = self._for_a_person("restore", paths)
        self.pull()
        kept = deletions.kept_by_server(runtime.store, self._client())
        among = {path: each.file.data for path, each in kept.items() if runtime.may_see(path)}
        hint = "is not among the deleted files. `keepfs sync deleted` lists them, and `sync history` earlier versions."
        found = deletions.chosen(runtime.store, paths, among, hint)
        self._check_may_write(found)
        with state.lock(runtime.store), runtime.writing():
            deletions.restore(runtime.store, found, kept)
        return [Change(change="restored", path=shown(path), summary=kept[path].about.summary) for path in found]

    def history(self, path: str) -> list[Replaced]:
        """The versions of a file or memory (by id) that were replaced in the last 30 days, the latest first."""
        from keepfs.sync import deletions

        runtime = self._for_a_person("list", [path])
        return [about for about, _ in deletions.earlier_versions(runtime.store, self._client(), self._one_file(path))]

    def revert(self, path: str, version: str) -> Change:
        """Pull, then put back a version from `history`. The next push gives it to the team."""
        from keepfs.sync import deletions, state
        from keepfs.sync.push import summary_of
        from keepfs.sync.results import Change

        runtime = self._for_a_person("revert", [path])
        store = runtime.store
        self.pull()
        self._check_may_write([name := self._one_file(path)])
        kept = {about.version: data for about, data in deletions.earlier_versions(store, self._client(), name)}
        if version not in kept:
            raise NotFoundError(f"The server keeps no such version of {shown(name)}. `keepfs sync history` lists them.")
        with state.lock(store), runtime.writing():
            deletions.put_in_place(store, name, kept[version])
        return Change(change="restored", path=shown(name), summary=summary_of(name, kept[version]))

    def _one_file(self, wanted: str) -> str:
        from keepfs.sync import deletions

        runtime = self._unchecked
        shared = {path: data for path, data in deletions.shared_files(runtime.store).items() if runtime.may_see(path)}
        hint = "is nothing that the team has. If it was deleted, run `keepfs sync restore` first."
        first, *others = deletions.chosen(runtime.store, [wanted], shared, hint)
        if others:
            raise InvalidInputError("That names several files. Give the path of one.")
        return first

    def _for_a_person(self, verb: str, paths: Sequence[str] | None) -> Runtime:
        runtime = self._runtime
        if not runtime.is_person:
            raise RefusedError(
                "Refused: deleting and restoring the team's files is for a person. Name no agent.", "policy"
            )
        if paths is not None and not (paths and all(isinstance(path, str) for path in paths)):
            raise InvalidInputError(f"Give the path of a file or folder to {verb}, or the id of a memory.")
        return runtime

    def _check_may_write(self, paths: Sequence[str]) -> None:
        from keepfs.store.formats import namespace_of

        for path in paths:
            self._unchecked.access.check_write(namespace_of(path))

    @property
    def _usable(self) -> Runtime:
        """The runtime, even if its config or policy is broken, since a pull may bring the repair."""
        with suppress(StorageError, RefusedError):
            self._unchecked.reload()
        return self._unchecked

    def _engine(self, credentials: tuple[str, str] | None = None, *, quick: bool = False) -> Engine:
        from keepfs.sync.engine import Engine

        runtime = self._usable
        return Engine(runtime.store, self._client(credentials), _Host(runtime, quick))

    def _client(self, credentials: tuple[str, str] | None = None) -> Client:
        from keepfs.gate.secrets import watch_for
        from keepfs.sync import logins
        from keepfs.sync.client import Client

        server, key = credentials or logins.credentials(self._unchecked.store)
        watch_for(key.strip())
        return Client(server, key)

    def _visible(self, exchange: Exchange) -> Exchange:
        """The whole store travels, but an agent is told only of the folders that it may read."""
        runtime = self._usable
        if runtime.access.read == EVERYTHING and not runtime.access.deny:
            return exchange
        visible = {
            name: tuple(change for change in getattr(exchange, name) if runtime.may_see(change.path.partition("/")[2]))
            for name in ("incoming", "outgoing", "conflicts", "skipped")
        }
        return exchange.replace(**visible)


class _Host:
    """What the sync engine needs from the layers above it."""

    def __init__(self, runtime: Runtime, quick: bool) -> None:
        self._runtime = runtime
        self._quick = quick

    def writing(self) -> AbstractContextManager[None]:
        return self._runtime.writing()

    def check_sound(self) -> None:
        self._runtime.reload()

    def unsettled(self, copies: Sequence[str]) -> Sequence[str]:
        def settled(judge: Judge) -> set[str]:
            docs = [doc for copy in copies for doc in judge.catalog.with_file(copy)]
            return {entry.path for entry in judge.entries(docs).values() if entry.status.dispute != "conflicted"}

        over = self._runtime.read(settled, report=False) if copies else set()
        return [copy for copy in copies if shown(copy) not in over]

    def follow_purges(self, events: Mapping[str, tuple[Event, bytes]]) -> Sequence[str]:
        from keepfs.memory.arrivals import follow

        return follow(self._runtime, events)

    def snapshot(self, only_adds: bool, label: str = _LABEL) -> str | None:
        from keepfs.model.reports import Snapshot
        from keepfs.store import snapshots

        store = self._runtime.store
        if self._quick and only_adds and sum(1 for _ in store.walk(MEMORY)) > _FILES_OF_A_QUICK_SNAPSHOT:
            return None
        earlier = []
        for snapshot_id in snapshots.every_id(store):
            with suppress(KeepfsError):
                if (snapshot := snapshots.describe(store, snapshot_id)).label == label:
                    earlier.append(snapshot)
        runtime, new = self._runtime, names.new_id()
        taken = Snapshot(
            id=new, label=label, created=runtime.now(), by=runtime.agent, path=store.shown(snapshots.name_of(new))
        )
        snapshots.write(store, taken, snapshots.current_members(store))
        for old in sorted(earlier, key=lambda snapshot: snapshot.created, reverse=True)[_SNAPSHOTS_KEPT - 1 :]:
            store.remove(snapshots.name_of(old.id))
        return new
