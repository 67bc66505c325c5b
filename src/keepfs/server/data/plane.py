"""Accept connections, and keep watch over them: deadlines, revocation, expiry and leases."""

from __future__ import annotations

import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from sqlalchemy import delete, insert, select
from sqlalchemy.exc import SQLAlchemyError

from keepfs.server.data import commit
from keepfs.server.data.peers import Commons, Peer
from keepfs.server.data.requests import Requests
from keepfs.server.storage.database import Database, in_batches
from keepfs.server.storage.tables import enrollments, servers
from keepfs.wire.messages import reuse_large_buffers

if TYPE_CHECKING:
    from keepfs.server.services import Services

_ANNOUNCE_SECONDS, _SILENT_SECONDS = 5, 20
_DRAIN_SECONDS = 10
_log = logging.getLogger("keepfs.data")


def live_servers(database: Database) -> list[str]:
    """The data planes' addresses."""
    query = select(servers.c.address).where(servers.c.seen > time.time() - _SILENT_SECONDS).distinct()
    with database.reading() as connection:
        return sorted(connection.scalars(query))


class DataPlane:
    def __init__(self, services: Services, listening: socket.socket, address: str) -> None:
        self._services = services
        self._database = services.database
        self._listening = listening
        self._address = address
        self._id = secrets.token_hex(8)
        self._servers = [address]
        self._commons = Commons(services, Requests(services, lambda: self._servers), services.metrics.registry)
        self._lease_seconds = float(services.settings.lease_seconds)
        self._peers: set[Peer] = set()
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        self._extended = time.monotonic()

    def start(self) -> None:
        reuse_large_buffers()
        self._announce()
        self._listening.listen(1024)
        self._listening.settimeout(0.25)
        tick = min(1.0, self._lease_seconds / 5)
        self._threads = [
            _started(self._accept),
            _started(lambda: self._every(tick, self._cut_revoked, self._extend_leases)),
            _started(lambda: self._every(_ANNOUNCE_SECONDS, self._announce)),
        ]

    def stop(self) -> None:
        """Requests under way are answered. Leases stay, so that their mounts carry on with this server or another."""
        self._stopping.set()
        give_up = time.monotonic() + _DRAIN_SECONDS
        for thread in self._threads:
            thread.join(max(0, give_up - time.monotonic()))
        self._listening.close()
        while self._peers and time.monotonic() < give_up:
            for peer in self._peers.copy():
                if not peer.is_busy:
                    peer.cut()
            time.sleep(0.005)
        with suppress(SQLAlchemyError), self._database.writing() as connection:
            connection.execute(delete(servers).where(servers.c.id == self._id))

    def _accept(self) -> None:
        swept = time.monotonic()
        while not self._stopping.is_set():
            try:
                self._admit(*self._listening.accept())
            except TimeoutError:
                pass
            except (OSError, RuntimeError, SQLAlchemyError) as error:  # out of descriptors or threads, say
                _log.error("Cannot accept a connection: %s", error)
                time.sleep(0.05)
            if (now := time.monotonic()) > swept + 0.5:
                swept = now
                for peer in self._peers.copy():
                    if peer.deadline < now or (peer.who and peer.who.expires < time.time()):
                        peer.cut()

    def _admit(self, plain: socket.socket, address: tuple[str, int]) -> None:
        with plain:  # wrapping it moves its descriptor
            plain.setblocking(True)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            context = self._services.authority.tls_context()
            connection = context.wrap_socket(plain, server_side=True, do_handshake_on_connect=False)
        peer = Peer(self._commons, connection)
        if oldest := self._commons.lobby.enter(peer, address[0]):
            oldest.cut()
        try:
            _started(lambda: self._serve(peer))
        except RuntimeError:
            self._commons.lobby.leave(peer)
            raise

    def _serve(self, peer: Peer) -> None:
        self._peers.add(peer)
        try:
            peer.serve()
        finally:
            self._peers.discard(peer)
        has_successor = any(other.session == peer.session for other in self._peers.copy())
        if peer.who and peer.session and not has_successor and not self._stopping.is_set():
            # Its mount died, or is about to connect again. Either way nobody need wait for the lease.
            with suppress(SQLAlchemyError), self._database.writing() as connection:
                commit.extend(connection, {(peer.who.disk, peer.session)}, 0)

    def _every(self, seconds: float, *jobs: Callable[[], None]) -> None:
        while not self._stopping.wait(seconds):
            for job in jobs:
                try:
                    job()
                except SQLAlchemyError as error:
                    _log.error("The database failed: %s", getattr(error, "orig", None) or error)

    def _cut_revoked(self) -> None:
        known = [(peer, peer.who.enrollment) for peer in self._peers.copy() if peer.who]
        good = set[str]()
        for batch in in_batches(list({enrollment for _, enrollment in known})):
            with self._database.reading() as connection:
                good.update(connection.scalars(select(enrollments.c.id).where(enrollments.c.id.in_(batch))))
        for peer, enrollment in known:
            if enrollment not in good:
                peer.cut()

    def _extend_leases(self) -> None:
        """One write for all the writers that were heard from."""
        since, self._extended = self._extended, time.monotonic()
        if held := {(p.who.disk, p.session) for p in self._peers.copy() if p.who and p.session and p.heard >= since}:
            with self._database.writing() as connection:
                commit.extend(connection, held, time.time() + self._lease_seconds)

    def _announce(self) -> None:
        with self._database.writing() as connection:
            now = time.time()
            connection.execute(delete(servers).where((servers.c.id == self._id) | (servers.c.seen < now - 3600)))
            connection.execute(insert(servers).values(id=self._id, address=self._address, seen=now))
        self._servers = live_servers(self._database)


def _started(job: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=job, daemon=True)
    thread.start()
    return thread
