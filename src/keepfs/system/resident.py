"""How to find, talk to, start and stop this user's resident process.

Every command and hook imports this before anything else, so it uses only modules that are built into Python.

The process listens on a Unix socket in a folder that only its user can enter, and holds a lock on a file there for as
long as it lives. A caller's first message is `(RUN | DESCRIBE | STOP, build)`. That message and the reply to STOP must
keep their form, since they pass between different versions of keepfs.
"""

from __future__ import annotations

import _socket
import marshal
import os
import stat
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

RUN, DESCRIBE, STOP = "run", "describe", "stop"
READY, DECLINED, LEAVING = "ready", "declined", "leaving"
"""The replies to RUN. A process that is leaving makes way for one that the caller starts."""

GREETING_SECONDS = 0.3
"""How long a caller waits for its first reply. A process that is frozen delays nobody by more."""
_STOP_SECONDS = 3.0
_MARSHAL_VERSION = 4


class Link:
    """A connection that carries plain Python values. It raises OSError once the other end is gone."""

    def __init__(self, socket: _socket.socket) -> None:
        self.socket = socket

    def send(self, message: object) -> None:
        data = marshal.dumps(message, _MARSHAL_VERSION)  # type: ignore[arg-type]
        self.socket.sendall(len(data).to_bytes(8) + data)

    def receive(self, seconds: float | None) -> Any:
        self.socket.settimeout(seconds)
        return marshal.loads(self._read(int.from_bytes(self._read(8))))

    def _read(self, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            if not (chunk := self.socket.recv(min(size - len(data), 1 << 20))):
                raise ConnectionResetError
            data += chunk
        return data

    def close(self) -> None:
        self.socket.close()


def is_allowed() -> bool:
    """False on Windows, which has no Unix sockets in Python, and where KEEPFS_RESIDENT is `off`."""
    return os.name == "posix" and os.environ.get("KEEPFS_RESIDENT", "").lower() not in ("off", "0", "false", "no")


def folder() -> str:
    """It depends on no XDG variable, since hosts pass those to some of their children only, and each must find it."""
    return os.path.join(os.environ.get("KEEPFS_RUNTIME_DIR") or "/tmp", f"keepfs-{os.geteuid()}")


def socket_path() -> str:
    return os.path.join(folder(), "socket")


def build() -> str:
    """What tells this installation from any other, and from itself after an upgrade."""
    import keepfs

    installed = os.stat(keepfs.__file__)
    parts = (keepfs.__version__, keepfs.__file__, installed.st_ino, installed.st_mtime_ns, sys.prefix, sys.version)
    return ascii(parts)


def _check_folder() -> None:
    """Anyone can create this name in /tmp first. Such a folder is never used."""
    found = os.lstat(folder())
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PermissionError(f"{folder()} is not this user's alone")


def made_folder() -> str:
    """The folder, once it exists and is this user's alone. Raises OSError otherwise."""
    os.makedirs(folder(), mode=0o700, exist_ok=True)
    _check_folder()
    return folder()


def connect(purpose: str) -> Link:
    """Raises FileNotFoundError or ConnectionRefusedError if none runs, and another OSError if it is out of reach."""
    _check_folder()
    link = Link(_socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM))
    try:
        link.socket.settimeout(GREETING_SECONDS)
        link.socket.connect(socket_path())
        link.send((purpose, build()))
    except OSError:
        link.close()
        raise
    return link


def describe() -> dict[str, Any] | None:
    """What the process says of itself, or None if none answers."""
    reply = _ask(DESCRIBE)
    return reply if isinstance(reply, dict) else None


def _ask(purpose: str) -> object:
    if os.name != "posix":
        return None
    try:
        link = connect(purpose)
        try:
            return link.receive(_STOP_SECONDS)
        finally:
            link.close()
    except OSError:
        return None


def stop() -> bool:
    """End the process, and wait until it has gone. Returns whether there was one."""
    if _ask(STOP) != LEAVING:
        return False
    deadline = time.monotonic() + _STOP_SECONDS
    while (lock := _take_lock()) is None and time.monotonic() < deadline:
        time.sleep(0.005)
    if lock is not None:
        os.close(lock)
    return True


def _take_lock() -> int | None:
    """The locked file's descriptor, or None if a resident process lives or the folder cannot be used."""
    import fcntl

    lock = None
    try:
        lock = os.open(os.path.join(made_folder(), "lock"), os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        if lock is not None:
            os.close(lock)
        return None
    return lock


def start(root: str) -> None:
    """Start the process unless there is one, and do not wait for it. It begins by loading the store in `root`.

    The lock is taken and the socket bound here, and both are handed over. So callers that come at the same moment
    start one process between them, and none is started where it could not listen.
    """
    if (lock := _take_lock()) is None:
        return
    from contextlib import ExitStack, suppress

    from keepfs.system import background

    with suppress(OSError), ExitStack() as stack:
        stack.callback(os.close, lock)
        listener = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        stack.callback(listener.close)
        with suppress(FileNotFoundError):
            os.remove(socket_path())
        listener.bind(socket_path())
        listener.listen(128)
        handed = (listener.fileno(), lock)
        # Without a limit, glibc gives each thread a heap of its own, and keeps them all.
        environment = {**os.environ, "MALLOC_ARENA_MAX": "1"}
        # It starts in this folder, so that a relative PYTHONPATH finds the same keepfs, and leaves it once it is ready.
        background.start(
            "keepfs.cli.resident_process", *map(str, handed), root, cwd=None, env=environment, pass_fds=handed
        )


def confinement(pid: int) -> tuple[object, ...] | None:
    """What limits a Linux process: its namespaces, root folder, users, groups and filters. None if that is hidden."""
    marks = (b"Uid:", b"Gid:", b"Groups:", b"CapEff:", b"NoNewPrivs:", b"Seccomp")
    try:
        with open(f"/proc/{pid}/status", "rb") as status:
            limits = [line for line in status if line.startswith(marks)]
        root = os.stat(f"/proc/{pid}/root")
        spaces = [os.readlink(f"/proc/{pid}/ns/{kind}") for kind in ("mnt", "net", "user", "pid")]
    except OSError:
        return None
    return (*limits, *spaces, root.st_dev, root.st_ino)


def megabytes() -> int:
    """The memory that this process takes up now. Outside Linux, the most that it ever did."""
    if sys.platform == "linux":
        with open("/proc/self/statm", "rb") as sizes:
            return int(sizes.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 20


def return_free_memory() -> None:
    """glibc keeps what was freed, unless it is asked for it."""
    import ctypes

    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
