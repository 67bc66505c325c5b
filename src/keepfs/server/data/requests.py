"""Answers the data plane's requests. The disk always comes from the client's identity, and never from the request."""

from __future__ import annotations

import stat
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sqlalchemy import BindParameter, Connection, bindparam, select

from keepfs.server.authority import check_enrolled
from keepfs.server.data import leases
from keepfs.server.data.commit import Committer
from keepfs.server.storage import flushes
from keepfs.server.storage.database import rows_of
from keepfs.server.storage.tables import (
    INODE_COLUMNS,
    PRESENT,
    disks,
    entries,
    inode_from,
    inodes,
    owners,
    pages,
    snapshots,
    visible,
)
from keepfs.wire import messages as wire
from keepfs.wire.chunks import PAGE_SPAN
from keepfs.wire.limits import MIB
from keepfs.wire.messages import (
    DENIED,
    INVALID,
    NOT_FOUND,
    Entry,
    FailureError,
    Inode,
    List,
    Lookup,
    Map,
    Page,
    Reply,
    Request,
    Rows,
    Stat,
)

if TYPE_CHECKING:
    from keepfs.server.authority import Identity
    from keepfs.server.services import Services

_MOST_ENTRIES = 2000
_MOST_PAGES = 512
_NEIGHBOURS = 128
"""How many inodes a Stat answers with."""
_REPLY_BYTES = 8 * MIB
# A file within both of these limits is sent with its page, which saves the client a Map.
_SHORT_FILE_BYTES = PAGE_SPAN // 32
_SHORT_PAGE_PIECES = 32

_MANY: BindParameter[Any] = bindparam("many", expanding=True)
_in_folder = select(entries.c.parent, entries.c.name, entries.c.inode).where(
    visible(entries), entries.c.parent == bindparam("parent")
)
_LOOKUP = _in_folder.where(entries.c.name == bindparam("name"))
_LIST = _in_folder.where(entries.c.name > bindparam("name")).order_by(entries.c.name).limit(_MOST_ENTRIES + 1)
_INODES = select(*INODE_COLUMNS).where(visible(inodes), inodes.c.number.in_(_MANY)).order_by(inodes.c.number)
_page = select(pages.c.inode, pages.c.number, pages.c.extents).where(visible(pages))
_SHORT_PAGES = _page.where(pages.c.inode.in_(_MANY), pages.c.pieces <= _SHORT_PAGE_PIECES)
_MAP = (
    _page.where(pages.c.inode == bindparam("inode"), pages.c.number >= bindparam("first"))
    .order_by(pages.c.number)
    .limit(_MOST_PAGES + 1)
)

_WRITES = (wire.Acquire, wire.Release, wire.Have, wire.Put, wire.Commit)
_NOT_GRANTED = "This read-only token is not for that snapshot. Issue one with `keepfs token issue --snapshot NAME`."
_NOTHING = memoryview(b"")
_STATUS = (
    select(disks, owners.c.budget, owners.c.used.label("owner_used"), flushes.ASKED.label("flush"))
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
        self._committer = Committer(services.database, services.packs, self._lease_seconds)

    def answer(self, who: Identity, request: Request) -> Reply:
        if isinstance(request, _WRITES):
            if who.read_only:
                raise FailureError(DENIED, "This agent was enrolled read-only.")
            return self._write(who, request)
        match request:
            case wire.Ping():
                if who.read_only and request.snapshot not in ("", who.snapshot):
                    raise FailureError(DENIED, _NOT_GRANTED)
                if request.flushed and not who.read_only:
                    with self._database.writing() as connection:
                        flushes.close(connection, who.disk, request.flushed)
                return self._status(who.disk, request.snapshot)
            case wire.Renew():
                return self._services.authority.renew(who, request.csr)
            case wire.Leave():
                self._services.authority.end(who)
                self._services.audit.record("agent.leave", agent=who.agent, enrollment=who.enrollment)
                return wire.Done()
            case wire.Get():
                if len(set(request.hashes)) < len(request.hashes):
                    raise FailureError(INVALID, "Ask for each chunk once.")
                found = self._services.packs.read(who.disk, request.hashes)
                return wire.Chunks([found.get(digest, _NOTHING) for digest in request.hashes])
        with self._database.reading() as connection:
            _check_may_read(connection, who, request.at)
            return _read_tree(connection, who.disk, request)

    def _write(self, who: Identity, request: wire.Acquire | wire.Release | wire.Have | wire.Put | wire.Commit) -> Reply:
        match request:
            case wire.Commit():
                self._committer.commit(who.disk, request)
                return self._status(who.disk)
            case wire.Acquire():
                return self._acquire(who, request)
            case wire.Have():
                return wire.Hashes(self._committer.lacking(who.disk, request.hashes))
            case wire.Put():
                self._committer.put(who.disk, request.chunks)
            case wire.Release():
                with self._database.writing() as connection:
                    leases.release(connection, who.disk, request.session)
                self._services.audit.record("lease.release", agent=who.agent)
        return wire.Done()

    def _acquire(self, who: Identity, request: wire.Acquire) -> wire.Status:
        with self._database.writing() as connection:
            ousted = leases.acquire(connection, who.disk, request, self._lease_seconds)
            check_enrolled(connection, who)  # a void key takes no disk, even in the second before it is cut off
        if not request.resume:
            self._services.audit.record("lease.acquire", agent=who.agent, holder=request.holder, taken_from=ousted)
        return self._status(who.disk)

    def _status(self, disk_id: int, snapshot: str = "") -> wire.Status:
        with self._database.without_transaction() as connection:
            if not (rows := rows_of(connection, _STATUS, {"disk": disk_id, **flushes.asked_of(disk_id)})):
                raise FailureError(DENIED, "This disk was deleted.")
            disk = rows[0]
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
            flush=disk.flush or "",
        )


def _check_may_read(connection: Connection, who: Identity, version: int) -> None:
    """Earlier versions hold deleted files, so a read-only client gets only that of the snapshot that it was granted."""
    if who.read_only and version != wire.NOW:
        granted = connection.execute(_SNAPSHOT, {"disk": who.disk, "name": who.snapshot}).first()
        if not granted or granted.version != version:
            raise FailureError(DENIED, _NOT_GRANTED)


def _read_tree(connection: Connection, disk: int, request: Lookup | List | Stat | Map) -> Rows:
    view = {"disk": disk, "at": min(request.at or PRESENT, PRESENT)}
    if isinstance(request, Map):
        return _map(connection, view, request)
    if isinstance(request, Stat):
        return _with_inodes(connection, view, list(range(request.inode, request.inode + _NEIGHBOURS)), [])
    query, name = (_LOOKUP, request.name) if isinstance(request, Lookup) else (_LIST, request.after)
    found = [Entry(*row) for row in connection.execute(query, view | {"parent": request.parent, "name": name})]
    rows = _with_inodes(connection, view, [entry.inode for entry in found[:_MOST_ENTRIES]], found[:_MOST_ENTRIES])
    rows.more = len(found) > _MOST_ENTRIES
    return rows


def _with_inodes(connection: Connection, view: dict[str, Any], numbers: list[int], named: list[Entry]) -> Rows:
    """A reply with these entries, these inodes, and the pages of the short files among them.

    Inodes that would make the reply too large are left out, and the client asks for those with a Stat.
    """
    reply = Rows([], named, [])
    if not numbers:
        return reply
    room = _REPLY_BYTES
    for row in connection.execute(_INODES, view | {"many": numbers}):
        room -= len(row.target) + len(row.xattrs)
        if room > 0:
            reply.inodes.append(inode_from(row))
    if short := [inode.number for inode in reply.inodes if _is_short_file(inode)]:
        reply.pages = [Page(*row) for row in connection.execute(_SHORT_PAGES, view | {"many": short})]
    return reply


def _is_short_file(inode: Inode) -> bool:
    return stat.S_ISREG(inode.mode) and inode.blocks > 0 and inode.size <= _SHORT_FILE_BYTES


def _map(connection: Connection, view: dict[str, Any], request: Map) -> Rows:
    rows = Rows([inode_from(row) for row in connection.execute(_INODES, view | {"many": [request.inode]})], [], [])
    room = _REPLY_BYTES
    for row in connection.execute(_MAP, view | {"inode": request.inode, "first": request.first_page}):
        if rows.more or room <= 0 or len(rows.pages) == _MOST_PAGES:
            rows.more = True
            continue
        rows.pages.append(Page(*row))
        room -= len(row.extents)
    return rows
