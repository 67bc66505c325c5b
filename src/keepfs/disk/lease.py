"""A client's standing with the server: its lease if it writes, its certificate, and the disk's latest status."""

from __future__ import annotations

import os
import secrets
import socket
import ssl
import threading
import time

from keepfs.disk.link import Link
from keepfs.disk.waiting import UnreachableError
from keepfs.wire import messages as wire
from keepfs.wire.messages import HELD, FailureError, Status


class Lease:
    def __init__(self, link: Link, *, writes: bool, take_over: bool = False, snapshot: str = "") -> None:
        self._link = link
        self._snapshot = snapshot
        self.session = secrets.token_bytes(16) if writes else b""
        self._holder = "".join(filter(str.isprintable, f"process {os.getpid()} on {socket.gethostname()}"))[:200]
        self._turn = threading.Lock()
        self._connection: ssl.SSLSocket | None = link.connect()
        try:
            self.status = self._acquire(self._connection, take_over) if writes else self._ping(self._connection)
        except BaseException:
            self._connection.close()
            raise
        self.fence = self.status.fence
        self.heard = time.monotonic()
        self.beat_seconds = min(1.0, self.status.lease_seconds / 5)
        link.timeout = 3 * self.status.lease_seconds
        self._connection.settimeout(self.status.lease_seconds / 2)

    def beat(self) -> None:
        """Keep the lease and the certificate alive, and learn the status."""
        with self._turn:
            try:
                self._beat()
            except UnreachableError as error:
                self._connection = None
                self._link.drop(busy_too=isinstance(error.__cause__, TimeoutError))
                raise

    def release(self) -> None:
        with self._turn:
            if not (connection := self._connection):
                return
            self._connection = None
            with connection:
                if self.session:
                    self._link.exchange(connection, wire.Release(self.session), wire.Done)

    def _beat(self) -> None:
        link, identity = self._link, self._link.identity
        if self._connection and identity.needs_renewal:
            identity.renewed(link.exchange(self._connection, wire.Renew(identity.csr()), wire.Certificate))
            link.drop()
            # Ending the connection that acquired the lease would let it lapse, so its successor comes first.
            with self._connection:
                self._connection = self._resume()
        self._connection = self._connection or self._resume()
        status = self._ping(self._connection)
        if self.session and status.fence != self.fence:
            link.exchange(self._connection, self._resumption(), Status)  # which says who has it now
        self.status, self.heard = status, time.monotonic()

    def _resume(self) -> ssl.SSLSocket:
        connection = self._link.connect()
        connection.settimeout(self.status.lease_seconds / 2)
        if self.session:
            self._link.exchange(connection, self._resumption(), Status)
        return connection

    def _resumption(self) -> wire.Acquire:
        return wire.Acquire(self.session, self._holder, resume=True)

    def _ping(self, connection: ssl.SSLSocket) -> Status:
        status = self._link.exchange(connection, wire.Ping(self._snapshot), Status)
        self._link.identity.learn_servers(status.servers)
        return status

    def _acquire(self, connection: ssl.SSLSocket, take_over: bool) -> Status:
        """A holder that renews its lease is alive, and keeps it. One whose machine vanished is waited out."""
        ends = set[float]()
        while True:
            try:
                return self._link.exchange(connection, wire.Acquire(self.session, self._holder, take_over), Status)
            except FailureError as error:
                ends.add(error.failure.until)
                if error.code != HELD or len(ends) > 2:  # its last heartbeat may be recorded after its death
                    raise
            time.sleep(0.1)
