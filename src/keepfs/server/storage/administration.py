"""What `keepfs admin` does. It works straight on the database and the chunk store, given the servers' settings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import func, select

from keepfs.disk.control import FsckReport
from keepfs.errors import NotFoundError
from keepfs.server.authority import Signers
from keepfs.server.logs import TO_THE_LOG, Audit, rfc3339, start_logs
from keepfs.server.settings import Settings
from keepfs.server.storage import backup, tables
from keepfs.server.storage.backup import Copied, Place, Progress, Restored
from keepfs.server.storage.database import Database, revision_of
from keepfs.server.storage.duties import last_collection
from keepfs.server.storage.fsck import check_disk
from keepfs.server.storage.gc import Collected, collect
from keepfs.server.storage.installation import (
    check_bound,
    live_servers,
    open_blobs,
    open_database,
    open_storage,
    storage_errors,
)
from keepfs.server.storage.keys import change_encryption_key
from keepfs.server.storage.ledger import disk_of
from keepfs.server.storage.packs import Packs
from keepfs.server.storage.tables import disks, installation
from keepfs.server.teams.contents import UPLOAD_SECONDS, Collector, Contents
from keepfs.server.teams.damage import ProjectReport, check_project
from keepfs.server.teams.roster import find_project, project_of
from keepfs.server.teams.tables import projects

_WAIT_SECONDS = 90  # long enough for the turn of a killed collector to lapse


@contextmanager
def administering(settings: Settings, progress: Progress) -> Iterator[Administration]:
    """Yields an Administration, and closes whatever that has opened when the block ends."""
    with storage_errors(), ExitStack() as stack:
        yield Administration(settings, progress, stack)


class Administration:
    def __init__(self, settings: Settings, progress: Progress, stack: ExitStack) -> None:
        self._settings = settings
        self._progress = progress
        self._stack = stack
        self._place = Place(settings.database, settings.chunks)

    def status(self) -> dict[str, Any]:
        database = self._stack.enter_context(closing(open_database(self._place.database, create=False)))
        check_bound(database, open_blobs(self._place.chunks))
        with database.reading() as connection:
            row = connection.execute(select(installation)).one()
            live = select(func.count(), func.sum(disks.c.used)).where(disks.c.deleted.is_(None))
            count, used = connection.execute(live).one()
            stored = connection.scalar(select(func.sum(tables.packs.c.size)))
            schema = revision_of(connection)
            collected = last_collection(connection)
        return {
            "installation": row.id,
            "schema": schema,
            "encrypted": row.root_key is not None,
            "servers": len(live_servers(database)),
            "disks": count,
            "used_bytes": int(used or 0),
            "stored_bytes": int(stored or 0),
            "last_collection": rfc3339(collected) if collected else None,
        }

    def collect(self, *, dry_run: bool) -> Collected:
        database, packs = self._open()
        grace = self._settings.gc_grace_seconds
        report = collect(database, packs, grace=grace, dry_run=dry_run, wait=_WAIT_SECONDS)
        collector = Collector(Contents(database, packs.blobs, packs.keys))
        of_teams = collector.collect_all(min(grace, UPLOAD_SECONDS), dry_run=dry_run)
        report.contents_deleted = of_teams.contents_deleted
        report.objects_deleted += of_teams.objects_deleted
        report.bytes_freed += of_teams.bytes_freed
        report.problems += of_teams.problems
        return report

    def check(self, agents: Sequence[str], *, repair: bool) -> tuple[int, list[FsckReport]]:
        """Runs fsck on these agents' disks, or on all. Returns how many were checked, and the damaged ones' reports."""
        database, packs = self._open()
        with database.reading() as connection:
            every = select(disks.c.id).where(disks.c.deleted.is_(None)).order_by(disks.c.agent)
            chosen = [disk_of(connection, agent).id for agent in agents] or list(connection.scalars(every))
        damaged = []
        for done, disk in enumerate(chosen):
            self._progress("disks", done, len(chosen))
            with suppress(NotFoundError):  # deleted meanwhile
                if not (report := check_disk(database, packs, disk, repair=repair)).ok:
                    damaged.append(report)
        return len(chosen), damaged

    def check_projects(self, name: str | None, *, repair: bool) -> tuple[int, list[ProjectReport]]:
        """The same for one project, or for all."""
        database, packs = self._open()
        with database.reading() as connection:
            every = select(projects).order_by(projects.c.team, projects.c.name)
            chosen = connection.execute(every).all() if name is None else [find_project(connection, name)]
        contents = Contents(database, packs.blobs, packs.keys)
        damaged = []
        for done, row in enumerate(chosen):
            self._progress("projects", done, len(chosen))
            with suppress(NotFoundError):  # deleted meanwhile
                if not (report := check_project(contents, project_of(row), repair=repair)).ok:
                    damaged.append(report)
        return len(chosen), damaged

    def back_up(self, folder: Path) -> Copied:
        return backup.back_up(self._place, folder, self._progress)

    def restore(self, folder: Path, *, old_database: str | None = None, old_chunks: str | None = None) -> Restored:
        return backup.restore(folder, self._place, self._progress, old_database=old_database, old_chunks=old_chunks)

    def copy(self, database: str, chunks: str) -> Copied:
        return backup.copy(self._place, Place(database, chunks), self._progress)

    def rotate_authority(self, *, revoke_all: bool) -> int:
        """Adds a certificate authority, and returns its generation."""
        database, packs = self._open()
        signers = Signers(database, packs.keys, self._settings.certificate_seconds)
        audit = self._audit()
        latest = signers.trusted()[-1].number
        signers.add(after=latest, revoke_all=revoke_all)
        audit.record("authority.rotate", generation=latest + 1, revoke_all=revoke_all)
        return latest + 1

    def change_key(self, new: str) -> None:
        database, _ = self._open()
        audit = self._audit()
        change_encryption_key(database, self._settings.encryption_key, new)
        audit.record("encryption_key.change")

    def _open(self) -> tuple[Database, Packs]:
        database, _, packs = open_storage(*self._place, self._settings.encryption_key, create=False)
        self._stack.callback(database.close)
        return database, packs

    def _audit(self) -> Audit:
        """The server's audit log, or standard error on a machine that does not have that file."""
        path = self._settings.audit_log
        if path == TO_THE_LOG or not Path(path).exists():
            start_logs("warning")
            path = TO_THE_LOG
        return Audit(path)
