"""A server and one mounted disk on this machine, run by the same commands as in production.

keepfs-dev/mnt    the disk of the agent `dev`
keepfs-dev/data   the server's data folder, with its log, `dev.json`, and `server.pid`, which the server keeps locked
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

_FOLDER = "keepfs-dev"
_AGENT = "dev"
_GRANT = 64 << 30
_CERTIFICATE_SECONDS = 30 * 86400  # a laptop may sleep past the usual hour, and cannot renew while asleep
_STOP_SECONDS = 40
_KEEPFS = (sys.executable, "-P", "-m", "keepfs")  # -P keeps a keepfs.py in the current folder from running


class DevStatus(Value):
    running: bool
    mounted: bool
    folder: str
    mount_point: str
    agent_id: str = _AGENT
    control_plane: str | None = None
    admin_token: str | None = None
    server_pid: int | None = None
    mount_pid: int | None = None


def find_folder(here: Path) -> Path:
    """The `keepfs-dev` folder that `here` is inside, or else `here/keepfs-dev`."""
    inside = (one for one in (here, *here.parents) if one.name == _FOLDER and (one / "data/dev.json").exists())
    return next(inside, here / _FOLDER)


class DevStack:
    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self._folder = Path(os.path.realpath(folder))
        self._mount_point = self._folder / "mnt"
        self._data = self._folder / "data"
        self._state_file = self._data / "dev.json"
        self._pid_file = self._data / "server.pid"
        self._warn = warn
        self.losses: list[str] = []
        """The error of each unmount that left changes unsent."""

    def status(self) -> DevStatus:
        mount_pid = self._mount_pid()
        places: dict[str, Any] = {"folder": str(self._folder), "mount_point": str(self._mount_point)}
        status = DevStatus(running=False, mounted=bool(mount_pid) and self._is_mounted(), mount_pid=mount_pid, **places)
        with explained("read", str(self._data)):
            if (pid := self.server_pid()) and (listen := self._state().get("listen")):
                token = (self._data / "admin-token").read_text().strip()
                return status.replace(running=True, control_plane=f"http://{listen}", admin_token=token, server_pid=pid)
        return status

    def up(self, *, mount: bool = True, allow_other: bool = False) -> bool:
        """Starts whatever is not running, and returns whether it started anything. A failure leaves no new process."""
        with self._locked():
            former = self._state()
            is_new_server = not self.server_pid()
            if is_new_server:
                self._start_server()
            has_moved = former.get("data_listen") != self._state().get("data_listen")
            try:
                is_stale = self._is_mounted() and (has_moved or not self._mount_pid())
                if is_stale:
                    self._unmount(force=True)
                elif self._is_mounted() and mount and allow_other and not former.get("allow_other"):
                    self._unmount(force=False)
                needs_mount = mount and not self._is_mounted()
                if needs_mount:
                    # A mount that died with its server still has its lease, which need not be waited out.
                    self._mount(allow_other=allow_other, take_over=is_stale and is_new_server)
            except BaseException:
                if is_new_server and not self._is_mounted():
                    self._stop_server()
                raise
        return is_new_server or needs_mount

    def down(self, *, force: bool = False) -> bool:
        """Stops everything, and returns whether anything was running. The server stays if the unmount fails."""
        if not self._data.is_dir():
            return False
        with self._locked():
            has_mount = self._is_mounted() or bool(self._mount_pid())
            was_up = has_mount or bool(self.server_pid())
            if has_mount:
                if not (self.server_pid() or force) and self._mount_pid():
                    self._start_server()  # the mount may hold writes that it could not send
                self._unmount(force=force)
            self._stop_server()
        return was_up

    def server_pid(self) -> int | None:
        """The running server's pid. Its lock on the file is the proof, since a pid may be reused after a reboot."""
        with suppress(FileNotFoundError), self._pid_file.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(file.read() or 0)
        return None

    def closed_to_others(self) -> Path | None:
        """The nearest folder on the way to the mount point that other users cannot enter."""
        return next((one for one in self._mount_point.parents if not one.stat().st_mode & stat.S_IXOTH), None)

    @contextmanager
    def _locked(self) -> Iterator[None]:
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
        state = self._state()
        log_file = self._data / "server.log"
        addresses = [
            f"--{name.replace('_', '-')}={_address_to_use(state.get(name))}" for name in ("listen", "data_listen")
        ]
        # The variables of a real server must not lead this one to its database.
        variables = {name: value for name, value in os.environ.items() if not name.startswith("KEEPFS_")}
        with self._pid_file.open("w") as lock, log_file.open("wb") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)
            process = subprocess.Popen(
                [*_KEEPFS, "serve", "--json", f"--data-dir={self._data}", *addresses],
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
            started = _json_object(output.readline())
        if "control_plane" not in started:
            process.wait()
            raise KeepfsError(f"The server did not start. {started.get('error', f'See {log_file}.')}")
        self._update_state(listen=started["control_plane"].removeprefix("http://"), data_listen=started["data_plane"])

    def _stop_server(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            if pid := self.server_pid():
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
                give_up = time.monotonic() + _STOP_SECONDS
                while self.server_pid() and time.monotonic() < give_up:
                    time.sleep(0.01)

    def _mount(self, *, allow_other: bool, take_over: bool) -> None:
        if self._mount_point.is_dir() and any(not name.startswith(".") for name in os.listdir(self._mount_point)):
            raise StorageError(
                f"{self._mount_point} holds files written while it was not mounted. Move them away first."
            )
        status = self.status()
        control = ControlPlane(str(status.control_plane), str(status.admin_token))
        control.allocate(_AGENT, grant_bytes=_GRANT)
        variables = {
            "KEEPFS_AGENT_ID": _AGENT,
            "KEEPFS_CONTROL_PLANE": control.url,
            "KEEPFS_MOUNT_POINT": str(self._mount_point),
            "KEEPFS_ENROLL_TOKEN": control.issue_token(_AGENT).token,
        }
        flags = []
        if allow_other:
            flags.append("--allow-other")
        if take_over:
            flags.append("--take-over")
        self._run("mount", "--from-env", "--no-inject", *flags, **variables)
        self._update_state(allow_other=allow_other)

    def _unmount(self, *, force: bool) -> None:
        flags = ["--force"] if force else []
        try:
            self._run("unmount", str(self._mount_point), *flags)
        except KeepfsError as error:
            if self._is_mounted():
                raise
            self.losses.append(str(error))

    def _run(self, *arguments: str, **variables: str) -> None:
        """Runs a keepfs command in a session of its own, so that Ctrl-C does not cut it short."""
        done = subprocess.run(
            [*_KEEPFS, "--json", *arguments],
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            start_new_session=True,
        )
        stderr = done.stderr.decode(errors="replace").strip()
        if done.returncode:
            raise KeepfsError(
                _json_object(done.stdout).get("error") or f"`keepfs {arguments[0]}` failed: {stderr[-500:]}"
            )
        for line in stderr.splitlines():
            self._warn(line.removeprefix("warning: "))

    def _is_mounted(self) -> bool:
        """Whether anything is mounted at the mount point, even by a process that has died."""
        return any(place == str(self._mount_point) for _, place in mount_table()) or os.path.ismount(self._mount_point)

    def _mount_pid(self) -> int | None:
        """The pid of the mount, if it is working or is only waiting for its server."""
        if caller := Caller.of(str(self._mount_point)):
            with closing(caller), suppress(EndedError):
                status = caller.ask("status")
                return None if status["is_lost"] else int(status["pid"])
        return None

    def _state(self) -> dict[str, Any]:
        with suppress(FileNotFoundError):
            state = _json_object(self._state_file.read_bytes())
            check_version(str(self._state_file), state.get("keepfs", FORMAT))
            return state
        return {}

    def _update_state(self, **changes: object) -> None:
        replace_file(str(self._state_file), json.dumps(self._state() | {"keepfs": FORMAT} | changes).encode())


def _address_to_use(address: str | None) -> str:
    """The earlier port if it is free, so that waiting mounts and exported variables still work. Else port 0."""
    with suppress(OSError, ValueError, OverflowError):
        port = int(str(address).rpartition(":")[2])
        socket.create_server(("127.0.0.1", port)).close()
        return f"127.0.0.1:{port}"
    return "127.0.0.1:0"


def _json_object(data: bytes) -> dict[str, Any]:
    """The JSON object in `data`, or an empty one if it holds anything else."""
    with suppress(ValueError):
        if isinstance(document := json.loads(data), dict):
            return document
    return {}
