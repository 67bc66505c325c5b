"""Accept connections, and keep watch over them: deadlines, revocation, expiry and leases."""

from __future__ import annotations

import collections
import errno
import logging
import secrets
import socket
import ssl
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Generic, TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from sqlalchemy import delete, insert, select
from sqlalchemy.exc import SQLAlchemyError

from keepfs.server.data import leases
from keepfs.server.data.requests import Requests
from keepfs.server.services import SECONDS_BUCKETS, Services
from keepfs.server.storage.database import in_batches, is_database_full
from keepfs.server.storage.installation import live_servers
from keepfs.server.storage.tables import enrollments, servers
from keepfs.wire import messages as wire
from keepfs.wire.limits import FRAME_BYTES, KIB, MIB, TRANSFER_BYTES
from keepfs.wire.messages import FULL, UNAVAILABLE, FailureError, reuse_large_buffers

if TYPE_CHECKING:
    from keepfs.server.authority import Identity

# One client's connection, from its handshake to its end, on a thread of its own.

# Shares of the server, so that one client cannot take all of its connections or memory.

T = TypeVar("T", bound=Hashable)


class Lobby(Generic[T]):
    """Connections that have not shown a certificate yet.

    Sandboxes share addresses, so refusing newcomers would let one that opens many and says nothing shut out the rest.
    """

    def __init__(self, room: int) -> None:
        self._room = room
        self._addresses: dict[T, str] = {}
        self._lock = threading.Lock()

    def enter(self, newcomer: T, address: str) -> T | None:
        """Returns who must make room, if anyone: the oldest from the address that has the most."""
        with self._lock:
            oldest = None
            if len(self._addresses) >= self._room:
                ((most, _),) = collections.Counter(self._addresses.values()).most_common(1)
                oldest = next(one for one, its in self._addresses.items() if its == most)
                del self._addresses[oldest]
            self._addresses[newcomer] = address
            return oldest

    def leave(self, one: T) -> None:
        with self._lock:
            self._addresses.pop(one, None)


class Shares:
    def __init__(self, each: int, total: int) -> None:
        self._each, self._left = each, total
        self._taken = collections.Counter[Hashable]()
        self._changed = threading.Condition()

    @contextmanager
    def held(self, who: Hashable, amount: int = 1, *, wait: float = 0) -> Iterator[None]:
        with self._changed:
            if not self._changed.wait_for(lambda: amount <= min(self._left, self._each - self._taken[who]), wait):
                raise ConnectionAbortedError("over its share")
            self._taken[who] += amount
            self._left -= amount
        try:
            yield
        finally:
            with self._changed:
                self._left += amount
                self._taken[who] -= amount
                if not self._taken[who]:
                    del self._taken[who]
                self._changed.notify_all()


# One client's connection, from its handshake to its end, on a thread of its own.

HANDSHAKE_SECONDS, _REQUEST_SECONDS, _IDLE_SECONDS = 10, 120, 300
_SMALL_BYTES = 64 * KIB

_log = logging.getLogger("keepfs.data")


class Commons:
    """What all connections share."""

    def __init__(self, services: Services, requests: Requests, registry: CollectorRegistry) -> None:
        self.services = services
        self.requests = requests
        self.lobby = Lobby[Peer](1024)
        self.connections = Shares(each=64, total=8192)  # by disk, as the rest are
        self.turns = Shares(each=4, total=64)
        self.memory = Shares(each=2 * FRAME_BYTES, total=256 * MIB)
        self.seconds = Histogram(
            "keepfs_data_request_seconds", "Time to answer", ["request"], buckets=SECONDS_BUCKETS, registry=registry
        )
        self.failures = Counter("keepfs_data_failures", "Refused requests and handshakes", ["code"], registry=registry)
        self.traffic = Counter("keepfs_data_bytes", "Bytes of messages", ["direction"], registry=registry)
        self.open = Gauge("keepfs_data_connections", "Open connections", registry=registry)


class Peer:
    def __init__(self, commons: Commons, connection: ssl.SSLSocket) -> None:
        self._commons = commons
        self._socket = connection
        self._closing = threading.Lock()
        self.who: Identity | None = None
        self.session: bytes | None = None
        """If it acquired the lease on this connection."""
        self.heard = time.monotonic()
        self.deadline = self.heard + HANDSHAKE_SECONDS
        self.is_busy = False

    def serve(self) -> None:
        """The caller put it in the lobby."""
        commons = self._commons
        try:
            who = self._identify()
            with commons.connections.held(who.disk), commons.open.track_inprogress():
                while True:
                    self._answer_one(who)
        except FailureError as error:
            commons.failures.labels(error.code).inc()
            self._say_last(error.failure)
        except SQLAlchemyError as error:
            self._say_last(_unavailable(error))
        except OSError:
            if not self.who:
                commons.failures.labels("handshake").inc()
        finally:
            with self._closing:
                self._socket.close()

    def cut(self) -> None:
        """From any thread. SSLSocket.shutdown would drop the TLS state under the thread that is using it."""
        with self._closing, suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def _identify(self) -> Identity:
        try:
            self._socket.do_handshake()
            self.who = self._commons.services.authority.identify(self._socket.getpeercert(binary_form=True) or b"")
        finally:
            self._commons.lobby.leave(self)
        return self.who

    def _say_last(self, failure: wire.Failure) -> None:
        """Closing with input unread would reset the connection, and the client would never see why."""
        self.deadline = time.monotonic() + 1
        with suppress(OSError):
            self._socket.sendall(wire.framed(failure))
            socket.socket.shutdown(self._socket, socket.SHUT_WR)
            while socket.socket.recv(self._socket, _SMALL_BYTES):
                pass

    def _answer_one(self, who: Identity) -> None:
        commons = self._commons
        self.deadline, self.is_busy = time.monotonic() + _IDLE_SECONDS, False
        length = wire.read_length(self._socket)
        self.heard, self.is_busy = time.monotonic(), True
        self.deadline = self.heard + _REQUEST_SECONDS
        with commons.memory.held(who.disk, length, wait=_REQUEST_SECONDS) if length > _SMALL_BYTES else nullcontext():
            request = wire.parse_request(wire.read_exactly(self._socket, length))
            # Room for the reply is held until the client has taken it, which it may never do.
            is_large = length <= _SMALL_BYTES and isinstance(request, wire.Get | wire.List | wire.Stat | wire.Map)
            with commons.memory.held(who.disk, TRANSFER_BYTES, wait=_REQUEST_SECONDS) if is_large else nullcontext():
                reply = wire.framed(self._reply(who, request))
                self._socket.sendall(reply)
        commons.traffic.labels("in").inc(length)
        commons.traffic.labels("out").inc(len(reply))

    def _reply(self, who: Identity, request: wire.Request) -> wire.Reply:
        commons = self._commons
        # A writer's heartbeat must not queue behind its own uploads.
        is_heartbeat = self.session is not None and isinstance(request, wire.Ping)
        with nullcontext() if is_heartbeat else commons.turns.held(who.disk, wait=_REQUEST_SECONDS):
            try:
                with commons.seconds.labels(type(request).__name__.lower()).time():
                    reply = commons.requests.answer(who, request)
            except FailureError as error:
                reply = error.failure
            except Exception as error:
                reply = _unavailable(error)
        if isinstance(reply, wire.Failure):
            commons.failures.labels(reply.code).inc()
        elif isinstance(request, wire.Acquire | wire.Release):
            self.session = request.session if isinstance(request, wire.Acquire) else None
        return reply


def _unavailable(error: Exception) -> wire.Failure:
    """The cause is for the log: it may hold paths and addresses that a sandbox must not learn."""
    cause = getattr(error, "orig", None) or error
    is_expected = isinstance(error, OSError | SQLAlchemyError)
    _log.error("A request failed: %s", cause, exc_info=None if is_expected else error)
    if is_database_full(error) or getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return wire.Failure(FULL, "The server's storage is full.")
    return wire.Failure(UNAVAILABLE, "The server cannot reach its storage.")


# Accept connections, and keep watch over them: deadlines, revocation, expiry and leases.

_ANNOUNCE_SECONDS = 5
_DRAIN_SECONDS = 10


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
                leases.extend(connection, {(peer.who.disk, peer.session)}, 0)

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
                leases.extend(connection, held, time.time() + self._lease_seconds)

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
