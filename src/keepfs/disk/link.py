"""Connections to the data plane. A call tries each server once, and its caller decides how long to keep trying."""

from __future__ import annotations

import random
import socket
import ssl
import threading
from collections import Counter
from contextlib import suppress
from typing import TypeVar

from keepfs.disk.core.waits import UnreachableError
from keepfs.disk.identity import Identity
from keepfs.wire import messages
from keepfs.wire.messages import DENIED, FENCED, INVALID, SERVER_NAME, UNAVAILABLE, Failure, FailureError, Message

R = TypeVar("R", bound=Message)
_CONNECT_SECONDS = 3
_REPLY_SECONDS = 30  # the longest silence before or within a reply
_MOST_IDLE = 6


class Link:
    def __init__(self, identity: Identity) -> None:
        self.identity = identity
        self.ended: FailureError | None = None
        """Why no call can succeed any more: revoked, expired or fenced."""
        self.counts = Counter[str]()
        self._lock = threading.Lock()
        self._idle: list[ssl.SSLSocket] = []
        self._busy: set[ssl.SSLSocket] = set()
        self._server = random.choice(identity.servers) if identity.servers else None

    def call(self, request: Message, expected: type[R]) -> R:
        """Send a request on a pooled connection, or on a new one, and return the reply."""
        while True:
            with self._lock:
                pooled = self._idle.pop() if self._idle else None
            connection = pooled or self.connect()
            try:
                reply = self.exchange(connection, request, expected)
            except UnreachableError as error:
                if pooled and not isinstance(error.__cause__, TimeoutError):
                    continue  # the server may have closed it long ago, and every request can be repeated
                raise
            except FailureError:
                self._keep(connection)
                raise
            self._keep(connection)
            return reply

    def connect(self) -> ssl.SSLSocket:
        """Open a connection to the server that last worked, or else to any other."""
        if not self.ended and self.identity.has_expired:
            self.ended = FailureError(DENIED, "The certificate has expired. Mount again with a new token.")
        self.check()
        servers = self.identity.servers
        cause = "The server names no data plane."
        for server in sorted(random.sample(servers, len(servers)), key=lambda one: one != self._server):
            try:
                with socket.create_connection(server, _CONNECT_SECONDS) as plain:
                    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    connection = self.identity.context.wrap_socket(plain, server_hostname=SERVER_NAME)
            except OSError as error:
                why = "timed out" if isinstance(error, TimeoutError) else error.strerror or error
                cause = f"Cannot reach the data plane at {server[0]}:{server[1]}: {why}."
                continue
            connection.settimeout(_REPLY_SECONDS)
            self._server = server
            return connection
        raise UnreachableError(cause)

    def exchange(self, connection: ssl.SSLSocket, request: Message, expected: type[R]) -> R:
        """Send a request on this connection and return the reply. With UnreachableError, the connection is closed."""
        self.check()
        frame = messages.framed(request)
        self._busy.add(connection)
        try:
            connection.sendall(frame)
            reply = messages.read_reply(connection)
            if isinstance(reply, Failure) and reply.code == UNAVAILABLE:
                raise ConnectionError(reply.text.rstrip("."))
        except (OSError, FailureError) as error:
            with self._lock:
                connection.close()
            if isinstance(error, FailureError):
                raise
            self._server = None
            raise UnreachableError(f"The data plane did not answer: {error.strerror or error}.") from error
        finally:
            self._busy.discard(connection)
        self.counts.update(requests=1, bytes_sent=len(frame))
        if isinstance(reply, Failure):
            refusal = FailureError(reply.code, reply.text, reply.hashes, reply.until)
            if reply.code in (DENIED, FENCED):
                self.ended = refusal
            raise refusal
        if not isinstance(reply, expected):
            raise FailureError(INVALID, f"The server answered with a {type(reply).__name__}.")
        return reply

    def leave(self) -> bool:
        """End the enrollment, so that no copy of its key works. Returns whether the server is known to have done so."""
        for _ in range(2):  # the server cuts an ended enrollment's connections, which may come before its reply
            try:
                with self.connect() as connection:
                    connection.settimeout(_CONNECT_SECONDS)
                    self.exchange(connection, messages.Leave(), messages.Done)
            except FailureError as error:
                return error.code == DENIED and not self.identity.has_expired
            except UnreachableError as error:
                if not isinstance(error.__cause__, ConnectionError | ssl.SSLError):
                    break
            else:
                return True
        return False

    def check(self) -> None:
        """Raise FailureError if the link has ended for good."""
        if self.ended:
            raise FailureError(self.ended.code, str(self.ended))

    def drop(self, *, busy_too: bool = False) -> None:
        """Close the idle connections. With `busy_too`, calls under way fail now, instead of when they time out."""
        with self._lock:
            while self._idle:
                self._idle.pop().close()
            for connection in self._busy.copy() if busy_too else ():
                with suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def _keep(self, connection: ssl.SSLSocket) -> None:
        """Return a connection to the pool, unless the pool is full or the certificate has been renewed since."""
        with self._lock:
            if len(self._idle) < _MOST_IDLE and connection.context is self.identity.context:
                self._idle.append(connection)
            else:
                connection.close()
