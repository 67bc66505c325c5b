"""Answer one client's requests. Its identity is the only source of the disk."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from sqlalchemy import bindparam, select

from keepfs.server.data import leases, reading
from keepfs.server.data.writing import Writing
from keepfs.server.storage.packs import held
from keepfs.server.storage.statements import rows_of
from keepfs.server.storage.tables import disks, owners, snapshots
from keepfs.wire import messages as wire
from keepfs.wire.messages import DENIED, INVALID, NOT_FOUND, FailureError, Reply, Request

if TYPE_CHECKING:
    from keepfs.server.authority import Identity
    from keepfs.server.services import Services

_WRITES = (wire.Acquire, wire.Release, wire.Have, wire.Put, wire.Commit)
_NOTHING = memoryview(b"")
_STATUS = (
    select(disks, owners.c.budget, owners.c.used.label("owner_used"))
    .join(owners, owners.c.id == disks.c.owner)
    .where(disks.c.id == bindparam("disk"), disks.c.deleted.is_(None))
)
_SNAPSHOT = select(snapshots).where(snapshots.c.disk == bindparam("disk"), snapshots.c.name == bindparam("name"))


class Requests:
    def __init__(self, services: Services, servers: Callable[[], list[str]]) -> None:
        self._services = services
        self._database = services.database
        self._servers = servers
        self._lease_seconds = float(services.settings.lease_seconds)
        self._writing = Writing(services.database, services.packs, self._lease_seconds)

    def answer(self, who: Identity, request: Request) -> Reply:
        if isinstance(request, _WRITES):
            if who.read_only:
                raise FailureError(DENIED, "This agent was enrolled read-only.")
            return self._write(who, request)
        match request:
            case wire.Ping():
                return self._status(who.disk, request.snapshot)
            case wire.Renew():
                return self._services.authority.renew(who, request.csr)
            case wire.Get():
                if len(set(request.hashes)) < len(request.hashes):
                    raise FailureError(INVALID, "Ask for each chunk once.")
                found = self._services.packs.read(who.disk, request.hashes)
                return wire.Chunks([found.get(digest, _NOTHING) for digest in request.hashes])
        with self._database.reading() as connection:
            return reading.answer(connection, who.disk, request)

    def _write(self, who: Identity, request: wire.Acquire | wire.Release | wire.Have | wire.Put | wire.Commit) -> Reply:
        match request:
            case wire.Commit():
                self._writing.commit(who.disk, request)
                return self._status(who.disk)
            case wire.Acquire():
                return self._acquire(who, request)
            case wire.Have():
                with self._database.reading() as connection:
                    known = held(connection, who.disk, request.hashes)
                return wire.Hashes([digest for digest in request.hashes if digest not in known])
            case wire.Put():
                self._writing.put(who.disk, request.chunks)
            case wire.Release():
                with self._database.writing() as connection:
                    leases.release(connection, who.disk, request.session)
                self._services.audit.record("lease.release", agent=who.agent)
        return wire.Done()

    def _acquire(self, who: Identity, request: wire.Acquire) -> wire.Status:
        with self._database.writing() as connection:
            ousted = leases.acquire(connection, who.disk, request, self._lease_seconds)
        if not request.resume:
            self._services.audit.record("lease.acquire", agent=who.agent, holder=request.holder, taken_from=ousted)
        return self._status(who.disk)

    def _status(self, disk_id: int, snapshot: str = "") -> wire.Status:
        with self._database.glancing() as connection:
            if not (disk := next(iter(rows_of(connection, _STATUS, {"disk": disk_id})), None)):
                raise FailureError(DENIED, "This disk was deleted.")
            state = connection.execute(_SNAPSHOT, {"disk": disk_id, "name": snapshot}).first() if snapshot else disk
        if not state:
            raise FailureError(NOT_FOUND, f"This disk has no snapshot named {snapshot!r}.")
        room = disk.grant_bytes if disk.budget is None else disk.used + disk.budget - disk.owner_used
        return wire.Status(
            version=state.version,
            fence=disk.fence if disk.session else 0,
            used=state.used,
            limit=max(0, min(disk.grant_bytes, room)),
            grant=disk.grant_bytes,
            next_inode=disk.next_inode,
            lease_seconds=self._lease_seconds,
            servers=self._servers(),
        )
