"""The NFS server. It listens on loopback, with a thread for each connection."""

from __future__ import annotations

import errno
import socket
import struct
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from blake3 import blake3

from keepfs.disk.attachment import Attachment
from keepfs.disk.core.volume import Volume
from keepfs.disk.core.waits import Wait
from keepfs.disk.nfs import rpc
from keepfs.disk.nfs.export import Export
from keepfs.disk.nfs.procedures import Context
from keepfs.disk.nfs.programs import Job, Programs, Trait
from keepfs.disk.nfs.rpc import Call, GarbageError, Status, StatusError

_Send = Callable[[bytes], None]
_Key = tuple[int, int, int, bytes]
_MOST_REPLIES = 4096

MOST_WAITING = 256
"""How many calls may wait, give or take one for each connection. Further calls are told to try again later."""

HOST = "127.0.0.1"
MOST_CONNECTIONS = 64
_RESERVED_PORTS = 1024
_SEND_TIMEOUT = struct.pack("ll", 60, 0)


class Server:
    def __init__(self, attachment: Attachment, export: Export, *, allow_other: bool) -> None:
        self._programs = Programs(Context(attachment, export, allow_other=allow_other))
        self._answerer = _Answerer(attachment.volume)
        self.is_root_only = False
        """Whether a client must call from a port that only root can take."""
        self._connections: list[_Connection] = []
        self._lock = threading.Lock()
        self._closed = threading.Event()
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
                connection = _Connection(stream)
                self._connections.append(connection)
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


class _Connection:
    def __init__(self, stream: socket.socket) -> None:
        self.stream = stream
        self.is_known = False
        """Whether the client has shown a valid handle or the export's path."""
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


class _Answerer:
    """Answers a call at once if it needs no waiting, and otherwise on its own thread, so that it holds up no other."""

    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self._repeats = _Repeats()
        self._waiting: set[threading.Thread] = set()

    def answer(self, call: Call, job: Job, send: _Send) -> None:
        is_full = len(self._waiting) >= MOST_WAITING
        if is_full and job.traits & (Trait.CHANGES | Trait.DURABLE) and not self._repeats.knows(call):
            send(job.failed(StatusError(Status.TRY_LATER)))
        elif Trait.CHANGES not in job.traits:
            self._start(job, send, may_wait=not is_full)
        elif send_to_all := self._repeats.first_time(call, send):
            self._start(job, send_to_all, may_wait=True)

    def _start(self, job: Job, send: _Send, *, may_wait: bool) -> None:
        try:
            with self._volume.lock:
                reply = job.run()
        except Wait as wait:
            if may_wait:
                self._later(job, partial(self._volume.run, job.run, wait=wait), send)
            else:
                send(job.failed(StatusError(Status.TRY_LATER)))
        except Exception as error:
            send(job.failed(error))
        else:
            if Trait.DURABLE in job.traits:
                self._later(job, lambda: reply, send)
            else:
                send(reply)

    def _later(self, job: Job, get_reply: Callable[[], bytes], send: _Send) -> None:
        def finish() -> None:
            try:
                reply = get_reply()
                if Trait.DURABLE in job.traits:
                    self._sync(job)
            except Exception as error:
                reply = job.failed(error)
            send(reply)
            self._waiting.remove(thread)

        thread = threading.Thread(target=finish, name="keepfs-wait", daemon=True)
        self._waiting.add(thread)
        thread.start()

    def _sync(self, job: Job) -> None:
        try:
            self._volume.run(self._volume.sync)
        except OSError as error:
            if error.errno != errno.ENOSPC or Trait.FREES not in job.traits:  # removing is how room is made
                raise


class _Repeats:
    """Makes a change happen once, though a client that hears nothing sends it again, perhaps on a new connection."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: dict[_Key, set[_Send]] = {}
        self._replies: OrderedDict[_Key, bytes] = OrderedDict()

    def knows(self, call: Call) -> bool:
        key = _key(call)
        with self._lock:
            return key in self._running or key in self._replies

    def first_time(self, call: Call, send: _Send) -> _Send | None:
        """For a new call, return the function to give its reply to.

        For a repeat, return None. The repeat is sent the first call's reply as soon as there is one.
        """
        key = _key(call)
        with self._lock:
            if not (reply := self._replies.get(key)):
                if senders := self._running.get(key):
                    senders.add(send)
                    return None
                self._running[key] = {send}
                return lambda reply: self._finish(key, reply)
        send(reply)
        return None

    def _finish(self, key: _Key, reply: bytes) -> None:
        with self._lock:
            senders = self._running.pop(key)
            self._replies[key] = reply
            if len(self._replies) > _MOST_REPLIES:
                self._replies.popitem(last=False)
        for send in senders:
            send(reply)


def _key(call: Call) -> _Key:
    return call.xid, call.procedure, call.user.uid, blake3(call.arguments).digest()
