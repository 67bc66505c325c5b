"""Mount points: what is mounted on one, making one ready, and unmounting it."""

from __future__ import annotations

import errno
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress

from keepfs.errors import ConflictError, InvalidInputError, NotFoundError, StorageError
from keepfs.store.files import explained

NAME = "keepfs"
_FINISH_SECONDS = 30


def source() -> str:
    """What the mount table shows. It names the process, so that `unmount` can wait for its last writes."""
    return f"{NAME}:{os.getpid()}"


def resolved(folder: str) -> str:
    if not folder:
        raise InvalidInputError("Say which folder, as in `keepfs mount /tmp/memory`.")
    return os.path.realpath(folder)


def prepare(point: str) -> None:
    """Make it if it is missing, and clear away a mount whose process was killed."""
    while _source_at(point).startswith(f"{NAME}:"):
        if not _is_dead(point):
            raise ConflictError(f"{point} is mounted already. Use it, or run `keepfs unmount {point}` first.")
        _detach(point, lazily=True)
    with explained("mount on", point):
        if os.path.isfile(point):
            raise InvalidInputError(f"{point} is a file. Give a folder that is new or empty.")
        os.makedirs(point, exist_ok=True)
        if any(not name.startswith(".") or name == f".{NAME}" for name in os.listdir(point)):
            raise InvalidInputError(f"A mount would hide what is in {point}. Give a folder that is new or empty.")


def unmount(point: str) -> None:
    """Returns once the mount's process has stored all that it held."""
    name, _, pid = _source_at(point).partition(":")
    if name != NAME:
        raise NotFoundError(f"keepfs has no mount on {point}. `mount | grep {NAME}` lists those that it has.")
    is_dead = _is_dead(point)
    _detach(point, lazily=is_dead)
    give_up = time.monotonic() + _FINISH_SECONDS
    while not is_dead and pid.isdecimal() and _is_running(int(pid)) and time.monotonic() < give_up:
        time.sleep(0.005)


def _source_at(point: str) -> str:
    """That of the topmost mount, or empty."""
    if sys.platform == "linux":
        with open("/proc/self/mounts", "rb") as table:
            rows = [[os.fsdecode(_unescaped(field)) for field in line.split()[:2]] for line in table]
    else:
        listed = subprocess.run(["mount"], capture_output=True, text=True, check=False).stdout
        rows = [list(row) for row in re.findall(r"(?m)^(\S+) on (.+) \(", listed)]
    return next((name for name, place in reversed(rows) if place == point), "")


def _unescaped(field: bytes) -> bytes:
    return re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field)


def _is_dead(point: str) -> bool:
    try:
        os.stat(point)
    except OSError as error:
        return error.errno in (errno.ENOTCONN, errno.ECONNABORTED, errno.ENXIO)
    return False


def _is_running(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as status:
        return status.read().rpartition(b") ")[2][:1] != b"Z"
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _detach(point: str, *, lazily: bool) -> None:
    if helper := shutil.which("fusermount3") or shutil.which("fusermount"):
        command = [helper, "-uz" if lazily else "-u", "--", point]
    else:
        command = ["umount", *["-l" if sys.platform == "linux" else "-f"] * lazily, point]
    with explained("run", command[0]):
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        cause = done.stderr.strip().rpartition(": ")[2].rstrip(".")
        fix = " Close its open files, leave its folders, then retry." * ("busy" in cause)
        raise StorageError(f"Cannot unmount {point}: {cause}.{fix}")
