"""The resident process. It runs callers' command lines on stores and models that stay open, and ends when idle.

It runs one job at a time, in that caller's folder and with its variables, umask and input. So a command does here
exactly what it would do in the caller. It holds nothing that is not on disk, and may be killed at any moment.
"""

from __future__ import annotations

import io
import os
import socket
import struct
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NoReturn

from keepfs import __version__
from keepfs.cli.relay import Call
from keepfs.model.patience import works_ahead
from keepfs.system import resident
from keepfs.system.resident import Link

if TYPE_CHECKING:
    from keepfs.memory.keeper import Keeper

_TICK_SECONDS = 1.0
_TURN_SECONDS = 0.2  # a caller that would wait longer than this for its turn is told to do the work itself
_REQUEST_SECONDS = 1.0
_STUCK_SECONDS = 600.0
_FIRST_IDLE_SECONDS = 60.0  # until a caller's settings are known


class Resident:
    """The main thread greets callers and watches the time. Each job runs in another thread, and holds `_turn`."""

    _keeper: Keeper

    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        self._socket_path = resident.socket_path()
        self._socket_inode = os.stat(self._socket_path).st_ino
        self._build = resident.build()
        self._confinement = resident.confinement(os.getpid())
        self._started = time.time()
        self._turn = threading.Lock()
        self._waiting: set[Link] = set()
        self._job_began: float | None = None
        self._last_call = time.monotonic()
        self._idle_seconds = _FIRST_IDLE_SECONDS
        self._calls = 0
        self._is_ready = False
        """Whether it has indexed and embedded all that it knows of."""
        self._roots: list[str] = []
        self._has_chores = threading.Event()

    def run(self, root: str) -> NoReturn:
        self._turn.acquire()
        self._job_began = float("-inf")  # so that callers do not wait for the first store to load
        threading.Thread(target=self._do_chores, args=(root,)).start()
        self._listener.settimeout(_TICK_SECONDS)
        next_check = 0.0
        while True:
            with suppress(TimeoutError):
                _Greeter(target=self._greet, args=(Link(self._listener.accept()[0]),)).start()
            if time.monotonic() > next_check:
                next_check = time.monotonic() + _TICK_SECONDS
                if self._is_over():
                    self.leave()

    def _is_over(self) -> bool:
        now, began = time.monotonic(), self._job_began
        is_stuck = began is not None and now - max(began, self._last_call) > _STUCK_SECONDS
        is_idle = began is None and now - self._last_call > self._idle_seconds
        return is_stuck or is_idle or not self._is_reachable() or self._is_outdated()

    def _is_reachable(self) -> bool:
        """False once the socket is deleted. Another process may then be started, so this one must go."""
        with suppress(OSError):
            return os.stat(self._socket_path).st_ino == self._socket_inode
        return False

    def _is_outdated(self) -> bool:
        """Whether any of keepfs's code that is loaded here has been changed or removed since."""
        files = [getattr(module, "__file__", None) for name, module in sys.modules.copy().items() if "keepfs" in name]
        try:
            return any(self._started < os.stat(file).st_mtime <= time.time() for file in files if file)
        except OSError:
            return True

    def leave(self) -> NoReturn:
        with suppress(OSError):
            if self._is_reachable():
                os.remove(self._socket_path)
        os._exit(0)

    def _greet(self, link: Link) -> None:
        try:
            user, pid = _peer(link)
            if user != os.geteuid():
                return
            purpose, build = link.receive(_REQUEST_SECONDS)
            if purpose == resident.DESCRIBE:
                link.send(self._description())
            elif purpose == resident.STOP:
                self._make_way(link)
            elif pid is not None and not (pid and resident.confinement(pid) == self._confinement):
                # Neither may reach through the other what its own sandbox forbids.
                if _is_sandboxed(os.getpid()) and not _is_sandboxed(pid):
                    self._make_way(link)
                link.send(resident.DECLINED)
            elif build != self._build:
                self._make_way(link)
            else:
                self._serve(link)
        except (OSError, ValueError, TypeError, EOFError):  # the caller has gone, or is no keepfs
            pass
        finally:
            link.close()

    def _make_way(self, link: Link) -> NoReturn:
        with suppress(OSError):
            link.send(resident.LEAVING)
        self.leave()

    def _description(self) -> dict[str, Any]:
        return {
            "pid": os.getpid(),
            "version": __version__,
            "megabytes": resident.megabytes(),
            "calls": self._calls,
            "is_ready": self._is_ready,
            "stores": self._roots,
            "ends_in": max(0, round(self._idle_seconds - (time.monotonic() - self._last_call))),
        }

    def _serve(self, link: Link) -> None:
        began = self._job_began
        self._waiting.add(link)
        try:
            is_long = began is not None and time.monotonic() - began > _TURN_SECONDS
            has_turn = not is_long and self._turn.acquire(timeout=_TURN_SECONDS)
        finally:
            self._waiting.discard(link)
        if not has_turn:
            link.send(resident.DECLINED)
            return
        with self._job():
            link.send(resident.READY)
            request = link.receive(_REQUEST_SECONDS)
            self._last_call = time.monotonic()
            self._calls += 1
            self._answer(link, request)
        self._has_chores.set()

    @contextmanager
    def _job(self) -> Iterator[None]:
        """Run the block as the job whose turn it is, and then give up the turn."""
        self._job_began = time.monotonic()
        try:
            yield
        finally:
            os.chdir("/")  # or the caller's disk could not be unmounted
            self._job_began = None
            self._turn.release()

    def _answer(self, link: Link, request: dict[str, Any]) -> None:
        from keepfs.cli import app

        call = Call(request["arguments"], request["id"])
        output = _Output(link)
        threads = set(threading.enumerate())
        _become(request["environment"], request["umask"])
        os.chdir(request["folder"])
        sys.stdin = io.TextIOWrapper(io.BytesIO(request["input"]), encoding="utf-8")
        sys.stdout, sys.stderr = (output.stream(number, request["terminals"][number]) for number in (1, 2))
        try:
            status = app.run(call)
        except SystemExit as ending:  # after --help
            status = int(ending.code or 0)
        except Exception:  # the caller runs the command again, and shows the bug with its traceback
            self.leave()
        output.finish(status)
        # A hook may answer before its work is done. The next caller's variables must not reach that work.
        for thread in set(threading.enumerate()) - threads:
            if not isinstance(thread, _Greeter):
                thread.join()
        self._after(call)

    def _after(self, call: Call) -> None:
        if call.root:
            self._idle_seconds = call.idle_seconds
            self._keeper.note_caller(dict(os.environb))
        if not self._keeper.tidy() or not self._idle_seconds:
            self.leave()
        self._roots = self._keeper.roots()

    def _do_chores(self, root: str) -> NoReturn:
        """Load the first store. Then, between calls, follow changed files and embed new memories."""
        works_ahead.set(True)
        try:
            with self._job():
                self._job_began = float("-inf")
                from keepfs.memory.keeper import Keeper

                self._keeper = Keeper()
                self._after(self._warm_up(root))
            while True:
                if self._waiting:  # callers go first
                    time.sleep(0.005)
                elif not self._do_one_chore():
                    self._has_chores.wait(_TICK_SECONDS)
                    self._has_chores.clear()
        finally:
            self.leave()

    def _warm_up(self, root: str) -> Call:
        from importlib import import_module

        from keepfs.cli import app, relay

        for command in relay.RELAYED:
            app.command_parser(command)
        import_module("keepfs.agents.hooks.run")
        call = Call([])
        self._keeper.load(root, call.opened)
        return call

    def _do_one_chore(self) -> bool:
        """Returns whether there is more to do."""
        self._turn.acquire()
        with self._job():
            has_more = self._keeper.work(lambda environment: _become(environment, 0o077))
            self._is_ready = not has_more
            self._after(Call([]))
            with suppress(ChildProcessError):
                os.waitpid(-1, os.WNOHANG)  # a hook may have started a process, and not waited for it
        return has_more


class _Greeter(threading.Thread):
    """The thread of one connection."""


def _become(environment: dict[bytes, bytes], umask: int) -> None:
    for name in os.environb.keys() - environment.keys():
        del os.environb[name]
    os.environb.update(environment.items() - os.environb.items())
    time.tzset()
    os.umask(umask)


def _peer(link: Link) -> tuple[int, int | None]:
    """The caller's user and process. Only Linux says; elsewhere it is the folder's mode that keeps others out."""
    if sys.platform != "linux":
        return os.geteuid(), None
    pid, user, _ = struct.unpack("iII", link.socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return user, pid


def _is_sandboxed(pid: int) -> bool:
    """A sandbox made without root always sets this flag. A process that cannot be seen is outside this one's."""
    return b"NoNewPrivs:\t1\n" in (resident.confinement(pid) or ())


class _Output:
    """A command's output. It is sent at the end, so that a caller prints all of it or none.

    Only what goes to stderr before any result, such as progress, is sent at once.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self._held: list[tuple[int, bytes]] = []

    def stream(self, number: int, is_terminal: bool) -> io.TextIOWrapper[Any]:
        output = self

        class Stream(io.BytesIO):
            def write(self, data: Any) -> int:
                output.add(number, bytes(data))
                return len(data)

            def isatty(self) -> bool:
                return is_terminal

        return io.TextIOWrapper(Stream(), encoding="utf-8", errors="backslashreplace", write_through=True)

    def add(self, number: int, data: bytes) -> None:
        if number == 1 or self._held:
            self._held.append((number, data))
        else:
            self._send(None, [(number, data)])

    def finish(self, status: int) -> None:
        held, self._held = self._held, []
        self._send(status, held)

    def _send(self, status: int | None, output: list[tuple[int, bytes]]) -> None:
        with suppress(OSError):  # the caller has gone
            self._link.send((status, output))


if __name__ == "__main__":
    # The second argument is the lock's descriptor, which only has to stay open. No child may inherit either.
    for descriptor in sys.argv[1:3]:
        os.set_inheritable(int(descriptor), False)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # a recall's matrices are small, and idle threads would spin
    Resident(socket.socket(fileno=int(sys.argv[1]))).run(sys.argv[3])
