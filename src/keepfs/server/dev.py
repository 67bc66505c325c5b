"""A server and one mounted disk on this machine, run by the same commands as in production.

keepfs-dev/mnt    the disk of the agent `dev`
keepfs-dev/data   the server's data folder, with its log, `dev.json`, and `server.pid`, which it holds a lock on
"""

from __future__ import annotations

import fcntl
import json
import os
import signal
import socket
import stat
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from keepfs.disk.control import ControlPlane
from keepfs.errors import InvalidInputError, KeepfsError, StorageError
from keepfs.model.fields import check_version
from keepfs.model.record import FORMAT
from keepfs.model.value import Value
from keepfs.mount.control import Caller, EndedError
from keepfs.system.files import explained, replace_file
from keepfs.system.lock import locked
from keepfs.system.mounts import mount_table

FOLDER, AGENT = "keepfs-dev", "dev"
_GRANT = 64 << 30
_CERTIFICATE_SECONDS = 30 * 86400  # a laptop sleeps through the usual hour, and cannot renew meanwhile
_STOP_SECONDS = 40
_KEEPFS = (sys.executable, "-P", "-m", "keepfs")  # -P: a keepfs.py in the project is not what runs


class DevStatus(Value):
    running: bool
    mounted: bool
    folder: str
    mount_point: str
    agent_id: str = AGENT
    control_plane: str | None = None
    admin_token: str | None = None
    server_pid: int | None = None
    mount_pid: int | None = None


def find_folder(here: Path) -> Path:
    """`keepfs-dev` in this folder, or the one that this folder is in."""
    inside = (one for one in (here, *here.parents) if one.name == FOLDER and (one / "data/dev.json").exists())
    return next(inside, here / FOLDER)


class DevStack:
    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self._folder = Path(os.path.realpath(folder))
        self._point, self._data = self._folder / "mnt", self._folder / "data"
        self._state_file, self._pid_file = self._data / "dev.json", self._data / "server.pid"
        self._warn = warn
        self.losses: list[str] = []
        """What a mount said as it ended with changes unsent."""

    def status(self) -> DevStatus:
        mount_pid = self._mount_pid()
        places: dict[str, Any] = {"folder": str(self._folder), "mount_point": str(self._point)}
        status = DevStatus(running=False, mounted=bool(mount_pid) and self._is_mounted(), mount_pid=mount_pid, **places)
        with explained("read", str(self._data)):
            if (pid := self.server_pid()) and (listen := self._state().get("listen")):
                token = (self._data / "admin-token").read_text().strip()
                return status.replace(running=True, control_plane=f"http://{listen}", admin_token=token, server_pid=pid)
        return status

    def up(self, *, mount: bool = True, allow_other: bool = False) -> bool:
        """Starts whatever is not running, and says whether there was any. A failure leaves no new process."""
        with self._turn():
            former = self._state()
            if is_new := not self.server_pid():
                self._start_server()
            has_moved = former.get("data_listen") != self._state().get("data_listen")
            try:
                if is_stale := self._is_mounted() and (has_moved or not self._mount_pid()):
                    self._unmount(force=True)
                elif self._is_mounted() and mount and allow_other and not former.get("allow_other"):
                    self._unmount(force=False)
                if is_needed := mount and not self._is_mounted():
                    # A mount that died with its server still has its lease, which need not be waited out.
                    self._mount(allow_other=allow_other, take_over=is_stale and is_new)
            except BaseException:
                if is_new and not self._is_mounted():
                    self._stop_server()
                raise
        return is_new or is_needed

    def down(self, *, force: bool = False) -> bool:
        """Says whether anything was up. The server stays if the mount cannot end."""
        if not self._data.is_dir():
            return False
        with self._turn():
            has_mount = self._is_mounted() or bool(self._mount_pid())
            was_up = has_mount or bool(self.server_pid())
            if has_mount:
                if not (self.server_pid() or force) and self._mount_pid():
                    self._start_server()  # the mount may hold writes that it could not send
                self._unmount(force=force)
            self._stop_server()
        return was_up

    def server_pid(self) -> int | None:
        """The lock tells whether it runs: after a reboot, the number alone could be another process's."""
        with suppress(FileNotFoundError), self._pid_file.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(file.read() or 0)
        return None

    def closed_to_others(self) -> Path | None:
        """The nearest folder on the way to the mount point that other users cannot enter."""
        return next((one for one in self._point.parents if not one.stat().st_mode & stat.S_IXOTH), None)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with explained("use", str(self._folder)):
            if not self._data.is_dir():
                self._make_folders()
            with locked(str(self._data / "dev.lock")):
                yield

    def _make_folders(self) -> None:
        if self._folder.exists() and {*os.listdir(self._folder)} - {".gitignore", "mnt", "data"}:
            raise InvalidInputError(f"{self._folder} holds other files. Move them, or give another with --dir.")
        self._folder.mkdir(parents=True, exist_ok=True)
        self._folder.chmod(0o755)
        (self._folder / ".gitignore").write_text("*\n")
        self._data.mkdir(0o700, exist_ok=True)

    def _start_server(self) -> None:
        state, log_file = self._state(), self._data / "server.log"
        places = [f"--{name.replace('_', '-')}={_if_free(state.get(name))}" for name in ("listen", "data_listen")]
        # The variables of a real server must not lead this one to its database.
        variables = {name: value for name, value in os.environ.items() if not name.startswith("KEEPFS_")}
        with self._pid_file.open("w") as lock, log_file.open("wb") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)
            process = subprocess.Popen(
                [*_KEEPFS, "serve", "--json", f"--data-dir={self._data}", *places],
                env=variables | {"KEEPFS_CERTIFICATE_SECONDS": str(_CERTIFICATE_SECONDS)},
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
            lock.write(str(process.pid))
        assert process.stdout
        with process.stdout as output:
            started = _document(output.readline())
        if "control_plane" not in started:
            process.wait()
            raise KeepfsError(f"The server did not start. {started.get('error', f'See {log_file}.')}")
        self._note(listen=started["control_plane"].removeprefix("http://"), data_listen=started["data_plane"])

    def _stop_server(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            if pid := self.server_pid():
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
                give_up = time.monotonic() + _STOP_SECONDS
                while self.server_pid() and time.monotonic() < give_up:
                    time.sleep(0.01)

    def _mount(self, *, allow_other: bool, take_over: bool) -> None:
        if self._point.is_dir() and any(not name.startswith(".") for name in os.listdir(self._point)):
            raise StorageError(f"{self._point} holds files written while it was not mounted. Move them away first.")
        status = self.status()
        control = ControlPlane(str(status.control_plane), str(status.admin_token))
        control.allocate(AGENT, grant_bytes=_GRANT)
        variables = {
            "KEEPFS_AGENT_ID": AGENT,
            "KEEPFS_CONTROL_PLANE": control.url,
            "KEEPFS_MOUNT_POINT": str(self._point),
            "KEEPFS_ENROLL_TOKEN": control.issue_token(AGENT).token,
        }
        flags = ["--allow-other"] * allow_other + ["--take-over"] * take_over
        self._run("mount", "--from-env", "--no-inject", *flags, **variables)
        self._note(allow_other=allow_other)

    def _unmount(self, *, force: bool) -> None:
        try:
            self._run("unmount", str(self._point), *["--force"] * force)
        except KeepfsError as error:
            if self._is_mounted():
                raise
            self.losses.append(str(error))

    def _run(self, *arguments: str, **variables: str) -> None:
        """In a session of its own, so that Ctrl-C does not cut it short."""
        done = subprocess.run(
            [*_KEEPFS, "--json", *arguments],
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            start_new_session=True,
        )
        said = done.stderr.decode(errors="replace").strip()
        if done.returncode:
            raise KeepfsError(_document(done.stdout).get("error") or f"`keepfs {arguments[0]}` failed: {said[-500:]}")
        for line in said.splitlines():
            self._warn(line.removeprefix("warning: "))

    def _is_mounted(self) -> bool:
        """Also by a process that is gone."""
        return any(place == str(self._point) for _, place in mount_table()) or os.path.ismount(self._point)

    def _mount_pid(self) -> int | None:
        """Of a mount that works, or that only waits for its server."""
        if caller := Caller.of(str(self._point)):
            with closing(caller), suppress(EndedError):
                status = caller.ask("status")
                return None if status["is_lost"] else int(status["pid"])
        return None

    def _state(self) -> dict[str, Any]:
        with suppress(FileNotFoundError):
            state = _document(self._state_file.read_bytes())
            check_version(str(self._state_file), state.get("keepfs", FORMAT))
            return state
        return {}

    def _note(self, **changes: object) -> None:
        replace_file(str(self._state_file), json.dumps(self._state() | {"keepfs": FORMAT} | changes).encode())


def _if_free(address: str | None) -> str:
    """The same port as before, so that a mount that is waiting, and variables that were exported, still work."""
    with suppress(OSError, ValueError, OverflowError):
        port = int(str(address).rpartition(":")[2])
        socket.create_server(("127.0.0.1", port)).close()
        return f"127.0.0.1:{port}"
    return "127.0.0.1:0"


def _document(data: bytes) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(document := json.loads(data), dict):
            return document
    return {}
