"""Listen on loopback, with a thread for each connection."""

from __future__ import annotations

import socket
import struct
import threading
from contextlib import suppress

from keepfs.disk.attachment import Attachment
from keepfs.disk.nfs import rpc
from keepfs.disk.nfs.answering import Answerer
from keepfs.disk.nfs.context import Context
from keepfs.disk.nfs.export import Export
from keepfs.disk.nfs.programs import Job, Programs
from keepfs.disk.nfs.xdr import GarbageError

HOST = "127.0.0.1"
MOST_CONNECTIONS = 64
_RESERVED_PORTS = 1024
_SEND_TIMEOUT = struct.pack("ll", 60, 0)


class _Connection:
    def __init__(self, stream: socket.socket) -> None:
        self.stream = stream
        self.is_known = False
        """Whether it has shown a secret."""
        self._sending = threading.Lock()

    def send(self, reply: bytes) -> None:
        try:
            with self._sending:
                self.stream.sendall(rpc.framed(reply))
        except OSError:
            self.cut()

    def cut(self) -> None:
        with suppress(OSError):
            self.stream.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.cut()
        with self._sending:  # or a reply under way could go to whoever gets the descriptor next
            self.stream.close()


class Server:
    def __init__(self, attachment: Attachment, export: Export, *, allow_other: bool) -> None:
        self._programs = Programs(Context(attachment, export, allow_other=allow_other))
        self._answerer = Answerer(attachment.volume)
        self.is_root_only = False
        """Whether a client must call from a port that only root can take."""
        self._connections: list[_Connection] = []
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._listener = socket.create_server((HOST, 0), backlog=2 * MOST_CONNECTIONS)
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, name="keepfs-nfs", daemon=True).start()

    @property
    def has_clients(self) -> bool:
        with self._lock:
            return any(connection.is_known for connection in self._connections)

    def close(self) -> None:
        self._closed.set()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        with self._lock:
            for connection in self._connections:
                connection.cut()

    def _accept(self) -> None:
        while not self._closed.is_set():
            try:
                stream, (_, port) = self._listener.accept()
            except OSError:  # no descriptor is free, or the caller has left
                self._closed.wait(0.05)
                continue
            if self.is_root_only and port >= _RESERVED_PORTS:
                stream.close()
                continue
            with self._lock:
                self._connections.append(connection := _Connection(stream))
                if len(self._connections) > MOST_CONNECTIONS or self._closed.is_set():
                    # The oldest stranger goes, so that another user cannot take every place.
                    stranger = next(one for one in self._connections if not one.is_known)
                    self._connections.remove(stranger)
                    stranger.cut()
            threading.Thread(target=self._serve, args=(connection,), name="keepfs-nfs", daemon=True).start()

    def _serve(self, connection: _Connection) -> None:
        try:
            with suppress(OSError, GarbageError), connection.stream.makefile("rb") as stream:
                connection.stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                connection.stream.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, _SEND_TIMEOUT)
                while True:
                    self._answer(rpc.read_record(stream.read), connection)
        finally:
            with self._lock, suppress(ValueError):
                self._connections.remove(connection)
            connection.close()

    def _answer(self, record: bytes, connection: _Connection) -> None:
        try:
            call = rpc.parse_call(record)
        except rpc.DeniedError as denial:
            connection.send(denial.reply)
            return
        if isinstance(routed := self._programs.route(call), Job):
            connection.is_known = True
            self._answerer.answer(call, routed, connection.send)
        else:
            connection.send(routed)
