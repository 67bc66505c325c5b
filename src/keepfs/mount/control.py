"""How commands reach the process behind a mounted disk: a Unix socket, with one line of JSON each way."""

from __future__ import annotations

import hashlib
import json
import os
import socket
import struct
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from keepfs.errors import ConflictError, KeepfsError, StorageError
from keepfs.system.machine import state_home

_Answer = Callable[[str], dict[str, Any]]
_LINE_BYTES = 1 << 16
_STATUS_SECONDS = 5


class EndedError(KeepfsError):
    """The mount's process closed the connection."""


class Listener:
    """The mount's end of the socket. Only root and the mount's own user are answered."""

    def __init__(self, point: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._talks: list[threading.Thread] = []
        if caller := Caller.of(point):
            caller.close()
            raise ConflictError(
                f"A mount on {point} is starting or ending. Try again, or run `keepfs unmount {point}`."
            )
        try:
            address = _address(point)
            if not address.startswith("\0"):
                os.makedirs(os.path.dirname(address), 0o700, exist_ok=True)
                with suppress(FileNotFoundError):
                    os.unlink(address)
            self._socket.bind(address)
            self._socket.listen(socket.SOMAXCONN)
        except OSError as error:
            raise StorageError(f"Cannot listen for commands on {point}: {error.strerror or error}.") from None

    def serve(self, answer: _Answer) -> None:
        threading.Thread(target=self._accept, args=(answer,), daemon=True).start()

    def close(self) -> None:
        """Stop listening, and give callers that are waiting for a last reply the time to get it."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        for talk in self._talks:
            talk.join(5)

    def _accept(self, answer: _Answer) -> None:
        with suppress(OSError):
            while True:
                caller, _ = self._socket.accept()
                _, uid = _credentials(caller)
                if uid not in (None, 0, os.geteuid()):
                    caller.close()
                    continue
                talk = threading.Thread(target=_talk, args=(caller, answer), daemon=True)
                talk.start()
                self._talks = [*filter(threading.Thread.is_alive, self._talks), talk]


class Caller:
    """A command's end of the socket."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._replies = connection.makefile("rb")

    @classmethod
    def of(cls, point: str) -> Caller | None:
        """Connect to the disk that is mounted on `point`. Returns None if none is running there."""
        if not hasattr(socket, "AF_UNIX"):
            return None
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(_address(point))
        except OSError:
            connection.close()
            return None
        return cls(connection)

    @property
    def pid(self) -> int | None:
        """The mount's process id, if this process can see it."""
        return _credentials(self._connection)[0] or None

    def ask(self, command: str) -> dict[str, Any]:
        """Send a command and return the reply. Only `status` times out, since the others may wait for the server."""
        try:
            self._connection.settimeout(_STATUS_SECONDS if command == "status" else None)
            self._connection.sendall(f"{command}\n".encode())
            reply: dict[str, Any] = json.loads(self._replies.readline(_LINE_BYTES))
        except TimeoutError:
            pid = self.pid or "PID"
            raise KeepfsError(
                f"The mount does not answer: it is starting, or frozen. `kill -CONT {pid}` resumes it; "
                f"`kill -9 {pid}` ends it, and loses what it has not sent."
            ) from None
        except (OSError, ValueError):
            raise EndedError("The mount did not answer: it has just ended, or is another user's.") from None
        if "error" in reply:
            raise StorageError(reply["error"])
        return reply

    def close(self) -> None:
        self._replies.close()
        self._connection.close()


def key_of(point: str) -> str:
    """A name for a mount point. It includes the mount namespace, since containers may share a network and a path."""
    space = ""
    with suppress(OSError):
        space = os.readlink("/proc/self/ns/mnt")
    return hashlib.sha256(os.fsencode(f"{space}{point}")).hexdigest()[:24]


def _address(point: str) -> str:
    if sys.platform == "linux":  # an abstract socket needs no folder, and vanishes with its process
        return f"\0keepfs-{key_of(point)}"
    return os.path.join(state_home(), f"{key_of(point)}.sock")


def _talk(caller: socket.socket, answer: _Answer) -> None:
    with suppress(OSError), caller, caller.makefile("rb") as commands:
        while command := commands.readline(_LINE_BYTES):
            try:
                reply = answer(command.decode(errors="replace").strip())
            except KeepfsError as error:
                reply = {"error": str(error)}
            caller.sendall(json.dumps(reply).encode() + b"\n")


def _credentials(peer: socket.socket) -> tuple[int | None, int | None]:
    """The peer's process id and user id, on Linux. Elsewhere the socket's folder keeps other users out."""
    if sys.platform != "linux":
        return None, None
    pid, uid, _ = struct.unpack("iIi", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, uid
