"""A client's standing with the server: its lease if it writes, its certificate, and the disk's latest status."""

from __future__ import annotations

import os
import secrets
import socket
import ssl
import threading
import time
from contextlib import suppress

from keepfs.disk.core.waits import UnreachableError
from keepfs.disk.link import Link
from keepfs.wire import messages as wire
from keepfs.wire.messages import FULL, HELD, FailureError, Status

_RETRIES = 3
_ASK_SECONDS = 0.1
"""The pause between requests for a lease that another writer holds."""


class Lease:
    def __init__(self, link: Link, *, writes: bool, take_over: bool = False, snapshot: str = "") -> None:
        self._link = link
        self._snapshot = snapshot
        self.session = secrets.token_bytes(12) + wire.FLUSHES_WHEN_ASKED if writes else b""
        """Identifies this writer to the server. It is empty for a reader."""
        self._holder = "".join(filter(str.isprintable, f"process {os.getpid()} on {socket.gethostname()}"))[:200]
        self._turn = threading.Lock()
        connection, self.status = self._begin(take_over)
        self._connection: ssl.SSLSocket | None = connection
        self.fence = self.status.fence
        self.asked = time.monotonic()
        """When the latest heartbeat ended, with an answer or without."""
        self.heard = self.asked
        """When a heartbeat was last answered."""
        self.beat_seconds = _beat_seconds(self.status)
        # A short lease must not give up on a server that is only busy, nor a long one hide an outage.
        self._timeout = min(max(2.0, self.status.lease_seconds / 2), 5.0)
        connection.settimeout(self._timeout)

    def beat(self) -> None:
        """Keep the lease and the certificate alive, and learn the status."""
        with self._turn:
            self._try_beat()

    def freshen(self, since: float) -> None:
        """Update the status if the server answers, unless a heartbeat has ended after `since`.

        So threads that ask at the same moment share one heartbeat.
        """
        with self._turn, suppress(UnreachableError):
            if self.asked < since:
                self._try_beat()

    def release(self) -> None:
        """Give up the lease, on a new connection if the old one is dead.

        Otherwise, after a server's restart, the next writer would have to wait for the lease to expire.
        """
        with self._turn:
            connection, self._connection = self._connection, None
            if connection:
                with connection, suppress(UnreachableError):
                    if self.session:
                        self._link.exchange(connection, wire.Release(self.session), wire.Done)
                    return
            if self.session:
                with self._link.connect() as fresh:
                    fresh.settimeout(self._timeout)
                    self._link.exchange(fresh, wire.Release(self.session), wire.Done)

    def _try_beat(self) -> None:
        try:
            self._beat()
        except UnreachableError as error:
            self._connection = None
            self._link.drop(busy_too=isinstance(error.__cause__, TimeoutError))
            raise
        except FailureError as error:
            if error.code != FULL:  # a full server is temporary, and the next heartbeat asks again
                raise
        finally:
            self.asked = time.monotonic()

    def _beat(self) -> None:
        link = self._link
        identity = self._link.identity
        if not (connection := self._connection):
            connection = self._connection = self._resume()
        status = self._ping(connection)
        if self.session and status.fence != self.fence:
            link.exchange(connection, self._resumption(), Status)  # fails, and the failure names the new holder
        self.status = status
        self.heard = time.monotonic()
        if identity.needs_renewal:
            identity.renewed(link.exchange(connection, wire.Renew(identity.csr()), wire.Certificate))
            link.drop()
            # Ending the connection that acquired the lease would let it lapse, so its successor comes first.
            with connection:
                self._connection = None
                self._connection = self._resume()

    def _resume(self) -> ssl.SSLSocket:
        """Open a new connection, and move the lease to it."""
        connection = self._link.connect()
        connection.settimeout(self._timeout)
        try:
            if self.session:
                self._link.exchange(connection, self._resumption(), Status)
        except FailureError:
            connection.close()
            raise
        return connection

    def _resumption(self) -> wire.Acquire:
        return wire.Acquire(self.session, self._holder, resume=True)

    def _ping(self, connection: ssl.SSLSocket) -> Status:
        status = self._link.exchange(connection, wire.Ping(self._snapshot), Status)
        self._link.identity.learn_servers(status.servers)
        return status

    def _begin(self, take_over: bool) -> tuple[ssl.SSLSocket, Status]:
        """Connect, and acquire the lease if this is a writer.

        A lost reply is asked for again in the same session, since a new session would count as another writer, and void
        a rescue file.
        """
        retries = _RETRIES
        while True:
            connection = self._link.connect()
            try:
                status = self._acquire(connection, take_over) if self.session else self._ping(connection)
                return connection, status
            except BaseException as error:
                connection.close()
                retries -= 1
                if not isinstance(error, UnreachableError) or retries < 0:
                    raise

    def _acquire(self, connection: ssl.SSLSocket, take_over: bool) -> Status:
        """Ask for the lease until it is granted, or its holder renews it and so proves to be alive."""
        settled = None  # from this time on, a later end of the lease can only be a renewal
        ends = None
        while True:
            asked = time.monotonic()
            try:
                return self._link.exchange(connection, wire.Acquire(self.session, self._holder, take_over), Status)
            except FailureError as error:
                if error.code != HELD or (ends is not None and error.failure.until > ends):
                    raise
                # A dead holder's last heartbeat and commit may be recorded a beat after its death.
                settled = settled or asked + 1.25 * _beat_seconds(self._ping(connection))
                ends = error.failure.until if asked > settled else None
            time.sleep(_ASK_SECONDS)


def _beat_seconds(status: Status) -> float:
    return min(1.0, status.lease_seconds / 5)
