"""The data plane's connections. It accepts them, serves each on a thread, and enforces deadlines and revocations.

Each disk gets only a share of the server's connections, requests and memory, so that no client can take them all.
"""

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

from prometheus_client import Counter, Gauge, Histogram
from sqlalchemy import delete, insert, select
from sqlalchemy.exc import SQLAlchemyError

from keepfs.server.data import leases
from keepfs.server.data.requests import Requests
from keepfs.server.services import SECONDS_BUCKETS, Services
from keepfs.server.storage.database import cause_of, in_batches, is_database_full
from keepfs.server.storage.installation import live_servers
from keepfs.server.storage.tables import enrollments, servers
from keepfs.wire import messages as wire
from keepfs.wire.limits import FRAME_BYTES, KIB, MIB, TRANSFER_BYTES
from keepfs.wire.messages import FULL, UNAVAILABLE, FailureError, reuse_large_buffers

if TYPE_CHECKING:
    from keepfs.server.authority import Identity

T = TypeVar("T", bound=Hashable)

_HANDSHAKE_SECONDS = 10
_REQUEST_SECONDS = 120
_IDLE_SECONDS = 300
_ANNOUNCE_SECONDS = 5
_DRAIN_SECONDS = 10
_SMALL_BYTES = 64 * KIB
_READ_MUCH = (wire.Get, wire.Have, wire.List, wire.Stat, wire.Map)

_log = logging.getLogger("keepfs.data")


class DataPlane:
    def __init__(self, services: Services, listening: socket.socket, address: str) -> None:
        self._services = services
        self._database = services.database
        self._listening = listening
        self._address = address
        self._id = secrets.token_hex(8)
        self._servers = [address]
        self._shared = _Shared(services, Requests(services, lambda: self._servers))
        self._lease_seconds = float(services.settings.lease_seconds)
        self._peers: set[_Peer] = set()
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        self._extended_at = time.monotonic()

    def start(self) -> None:
        reuse_large_buffers()
        self._announce()
        self._listening.listen(1024)
        self._listening.settimeout(0.25)
        tick = min(1.0, self._lease_seconds / 5)
        self._threads = [
            _start_thread(self._accept),
            _start_thread(lambda: self._every(tick, self._cut_revoked, self._extend_leases)),
            _start_thread(lambda: self._every(_ANNOUNCE_SECONDS, self._announce)),
        ]

    def stop(self) -> None:
        """Answers the requests under way, and stops. Leases stay, so that mounts carry on with the next server."""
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
        """Accepts connections. Twice a second, it cuts those whose deadline or certificate has run out."""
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
        with plain:  # closed only on failure: wrapping it takes its descriptor away
            plain.setblocking(True)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            context = self._services.authority.tls_context()
            connection = context.wrap_socket(plain, server_side=True, do_handshake_on_connect=False)
        peer = _Peer(self._shared, connection)
        if oldest := self._shared.lobby.enter(peer, address[0]):
            oldest.cut()
        try:
            _start_thread(lambda: self._serve(peer))
        except RuntimeError:
            self._shared.lobby.leave(peer)
            raise

    def _serve(self, peer: _Peer) -> None:
        self._peers.add(peer)
        try:
            peer.serve()
        finally:
            self._peers.discard(peer)
        has_successor = any(other.session == peer.session for other in self._peers.copy())
        if peer.who and peer.session and not has_successor and not self._stopping.is_set():
            # The mount has died, or is about to reconnect. Either way, nobody need wait for its lease to run out.
            with suppress(SQLAlchemyError), self._database.writing() as connection:
                leases.extend(connection, {(peer.who.disk, peer.session)}, time.time())

    def _every(self, seconds: float, *jobs: Callable[[], None]) -> None:
        while not self._stopping.wait(seconds):
            for job in jobs:
                try:
                    job()
                except SQLAlchemyError as error:
                    _log.error("The database failed: %s", cause_of(error))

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
        """Extends, in one write, the leases of all the writers that were heard from since the last call."""
        since = self._extended_at
        self._extended_at = time.monotonic()
        if held := {(p.who.disk, p.session) for p in self._peers.copy() if p.who and p.session and p.heard_at >= since}:
            with self._database.writing() as connection:
                leases.extend(connection, held, time.time() + self._lease_seconds)

    def _announce(self) -> None:
        """Records in the database that this server is running, and reads which others are."""
        with self._database.writing() as connection:
            now = time.time()
            connection.execute(delete(servers).where((servers.c.id == self._id) | (servers.c.seen < now - 3600)))
            connection.execute(insert(servers).values(id=self._id, address=self._address, seen=now))
        self._servers = live_servers(self._database)


class _Peer:
    """One client's connection, from its handshake to its end."""

    def __init__(self, shared: _Shared, connection: ssl.SSLSocket) -> None:
        self._shared = shared
        self._socket = connection
        self._closing = threading.Lock()
        self.who: Identity | None = None
        self.session: bytes | None = None
        """The writer's session, if the lease was acquired on this connection."""
        self.heard_at = time.monotonic()
        self.deadline = self.heard_at + _HANDSHAKE_SECONDS
        self.is_busy = False

    def serve(self) -> None:
        """Answers requests until the connection ends. The caller has put this peer in the lobby."""
        shared = self._shared
        try:
            who = self._identify()
            with shared.connections.held(who.disk), shared.open.track_inprogress():
                while True:
                    self._answer_one(who)
        except FailureError as error:
            shared.failures.labels(error.code).inc()
            self._send_last(error.failure)
        except SQLAlchemyError as error:
            self._send_last(_unavailable(error))
        except OSError:
            if not self.who:
                shared.failures.labels("handshake").inc()
        finally:
            with self._closing:
                self._socket.close()

    def cut(self) -> None:
        """Ends the connection, from any thread.

        It bypasses SSLSocket.shutdown, which would drop the TLS state while the peer's own thread is using it.
        """
        with self._closing, suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def _identify(self) -> Identity:
        try:
            self._socket.do_handshake()
            self.who = self._shared.services.authority.identify(self._socket.getpeercert(binary_form=True) or b"")
        finally:
            self._shared.lobby.leave(self)
        return self.who

    def _send_last(self, failure: wire.Failure) -> None:
        """Sends a last error, and drains the input.

        Closing with input unread would reset the connection, and the client would never see the error.
        """
        self.deadline = time.monotonic() + 1
        with suppress(OSError):
            self._socket.sendall(wire.framed(failure))
            socket.socket.shutdown(self._socket, socket.SHUT_WR)
            while socket.socket.recv(self._socket, _SMALL_BYTES):
                pass

    def _answer_one(self, who: Identity) -> None:
        shared = self._shared
        self.deadline = time.monotonic() + _IDLE_SECONDS
        self.is_busy = False
        length = wire.read_length(self._socket)
        self.heard_at = time.monotonic()
        self.is_busy = True
        self.deadline = self.heard_at + _REQUEST_SECONDS
        with shared.memory.held(who.disk, length, wait=_REQUEST_SECONDS) if length > _SMALL_BYTES else nullcontext():
            request = wire.parse_request(wire.read_exactly(self._socket, length))
            # Room for the reply is held until the client has taken it, which it may never do.
            needs_room = length <= _SMALL_BYTES and isinstance(request, _READ_MUCH)
            with shared.memory.held(who.disk, TRANSFER_BYTES, wait=_REQUEST_SECONDS) if needs_room else nullcontext():
                reply = wire.framed(self._reply(who, request))
                self._socket.sendall(reply)
        shared.traffic.labels("in").inc(length)
        shared.traffic.labels("out").inc(len(reply))

    def _reply(self, who: Identity, request: wire.Request) -> wire.Reply:
        shared = self._shared
        # A writer's heartbeat must not queue behind its own uploads.
        is_heartbeat = self.session is not None and isinstance(request, wire.Ping)
        with nullcontext() if is_heartbeat else shared.turns.held(who.disk, wait=_REQUEST_SECONDS):
            try:
                with shared.seconds.labels(type(request).__name__.lower()).time():
                    reply = shared.requests.answer(who, request)
            except FailureError as error:
                reply = error.failure
            except Exception as error:
                reply = _unavailable(error)
        if isinstance(reply, wire.Failure):
            shared.failures.labels(reply.code).inc()
        elif isinstance(request, wire.Acquire | wire.Release):
            self.session = request.session if isinstance(request, wire.Acquire) else None
        return reply


class _Shared:
    """What all connections share."""

    def __init__(self, services: Services, requests: Requests) -> None:
        registry = services.metrics.registry
        self.services = services
        self.requests = requests
        self.lobby = _Lobby[_Peer](1024)
        self.connections = _Shares(each=64, total=8192)
        self.turns = _Shares(each=4, total=64)
        self.memory = _Shares(each=2 * FRAME_BYTES, total=256 * MIB)
        self.seconds = Histogram(
            "keepfs_data_request_seconds", "Time to answer", ["request"], buckets=SECONDS_BUCKETS, registry=registry
        )
        self.failures = Counter("keepfs_data_failures", "Refused requests and handshakes", ["code"], registry=registry)
        self.traffic = Counter("keepfs_data_bytes", "Bytes of messages", ["direction"], registry=registry)
        self.open = Gauge("keepfs_data_connections", "Open connections", registry=registry)


class _Lobby(Generic[T]):
    """The connections that have not shown a certificate yet.

    When it is full, an old connection is dropped to admit a new one. Sandboxes share addresses, so refusing newcomers
    would let one sandbox shut out the rest by opening many silent connections.
    """

    def __init__(self, room: int) -> None:
        self._room = room
        self._addresses: dict[T, str] = {}
        self._lock = threading.Lock()

    def enter(self, newcomer: T, address: str) -> T | None:
        """Admits a connection. If the lobby was full, returns the one to cut: the oldest from the busiest address."""
        with self._lock:
            oldest = None
            if len(self._addresses) >= self._room:
                busiest, _ = collections.Counter(self._addresses.values()).most_common(1)[0]
                oldest = next(peer for peer, its_address in self._addresses.items() if its_address == busiest)
                del self._addresses[oldest]
            self._addresses[newcomer] = address
            return oldest

    def leave(self, one: T) -> None:
        with self._lock:
            self._addresses.pop(one, None)


class _Shares:
    """A resource of which one disk may hold at most `each`, and all disks together at most `total`."""

    def __init__(self, each: int, total: int) -> None:
        self._each = each
        self._left = total
        self._taken = collections.Counter[Hashable]()
        self._changed = threading.Condition()

    @contextmanager
    def held(self, who: Hashable, amount: int = 1, *, wait: float = 0) -> Iterator[None]:
        """Holds `amount` for the block. Raises ConnectionAbortedError if it is not free within `wait` seconds."""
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


def _unavailable(error: Exception) -> wire.Failure:
    """Logs an error, and returns a reply without its details, which may hold paths and addresses of the server."""
    cause = cause_of(error)
    is_expected = isinstance(error, OSError | SQLAlchemyError)
    _log.error("A request failed: %s", cause, exc_info=None if is_expected else error)
    if is_database_full(error) or getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return wire.Failure(FULL, "The server's storage is full.")
    return wire.Failure(UNAVAILABLE, "The server cannot reach its storage.")


def _start_thread(job: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=job, daemon=True)
    thread.start()
    return thread
