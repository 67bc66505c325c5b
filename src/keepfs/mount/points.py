"""Mount points: what is mounted on one, making one ready, and unmounting it."""

from __future__ import annotations

import errno
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing, suppress
from typing import Any

from keepfs.errors import ConflictError, InvalidInputError, NotFoundError, StorageError
from keepfs.mount import nfs
from keepfs.mount.control import Caller, EndedError
from keepfs.system.files import explained
from keepfs.system.mounts import SOURCE, mount_table
from keepfs.tree.error_log import ERRORS, UNSTORED

NAME = "keepfs"
DISK_SOURCE = "keepfs-disk:"
"""How a disk's source starts in the mount table. It differs from the memory tree's, which code checks must avoid."""
_FINISH_SECONDS = 30
_WRITE_BACK_SECONDS = 3
_DYING_SECONDS = 5
_MNT_FORCE = 1


def source() -> str:
    """The memory tree's source in the mount table. It names the process, so that `unmount` can wait for its end."""
    return f"{SOURCE}{os.getpid()}"


def resolved(folder: str) -> str:
    """The real path of a mount point."""
    if not folder:
        raise InvalidInputError("Say which folder, as in `keepfs mount /tmp/memory`.")
    above, name = os.path.split(folder.rstrip("/"))
    point = os.path.join(os.path.realpath(above), name)
    if _source_at(point).startswith(DISK_SOURCE):
        return point  # touching a disk would hang if its process is frozen or, with NFS, gone
    return os.path.realpath(folder)


def prepare(point: str) -> None:
    """Make the folder if it is missing, clear away a killed mount, and check that a new mount would hide nothing."""
    _free_if_stuck(point)
    while _source_at(point).startswith((SOURCE, DISK_SOURCE)):
        if _answers(point) or not _is_dead(point):
            raise ConflictError(f"{point} is mounted already. Use it, or run `keepfs unmount {point}` first.")
        detach(point, lazily=True)
    if caller := Caller.of(point):
        caller.close()
        state = "is starting or ending, or only serves NFS"
        raise ConflictError(f"A mount on {point} {state}. Try again, or run `keepfs unmount {point}`.")
    with explained("mount on", point):
        if os.path.isfile(point):
            raise InvalidInputError(f"{point} is a file. Give a folder that is new or empty.")
        os.makedirs(point, exist_ok=True)
        if any(not name.startswith(".") or name == f".{NAME}" for name in os.listdir(point)):
            raise InvalidInputError(f"A mount would hide what is in {point}. Give a folder that is new or empty.")


def is_disk_of(point: str, pid: int) -> bool:
    return _source_at(point) == f"{DISK_SOURCE}{pid}"


def unmount(point: str, *, force: bool = False) -> list[str]:
    """Unmount, and wait until the mount's process has stored all that it held.

    Returns the warnings for the user, such as a line for each scratch file that is lost.
    """
    if _free_if_stuck(point) and not _source_at(point):
        return []
    if _answers(point) and (caller := Caller.of(point)):
        with closing(caller):
            last = _unmount_disk(point, caller, force=force)
        _await_exit(str(last["pid"]))
        return list(last.get("warnings", ()))
    name, _, pid = _source_at(point).partition(":")
    if f"{name}:" == DISK_SOURCE:
        detach(point, lazily=_is_dead(point))
        _await_exit(pid)
        return []
    if name != NAME:
        raise NotFoundError(f"keepfs has no mount on {point}. `mount | grep {NAME}` lists those that it has.")
    is_dead = _is_dead(point)
    lost = []
    with suppress(OSError), open(f"{point}/{ERRORS}", encoding="utf-8", errors="replace") as errors:
        lost = [line.removeprefix("# ").strip() for line in errors if line.startswith(UNSTORED)]
    detach(point, lazily=is_dead or force)
    if not is_dead and not force:
        _await_exit(pid)
    return lost


def detach(point: str, *, lazily: bool) -> None:
    """Run the system's unmount. With `lazily` it succeeds on a busy mount, so dirty pages are written back first."""
    nfs_pid = _nfs_pid_at(point)
    if nfs_pid and lazily and _is_running(nfs_pid):
        nfs.write_back(point)
    elif lazily and _listed_at(point).startswith(DISK_SOURCE):
        _write_back(point)
    if not nfs_pid and (helper := shutil.which("fusermount3") or shutil.which("fusermount")):
        command = [helper, "-uz" if lazily else "-u", "--", point]
    elif lazily:
        command = ["umount", "-l" if sys.platform == "linux" else "-f", point]
    else:
        command = ["umount", point]
    with explained("run", command[0]):
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        cause = done.stderr.strip().rpartition(": ")[2].rstrip(".")
        fix = " Close its open files, leave its folders, then retry." if "busy" in cause else ""
        raise StorageError(f"Cannot unmount {point}: {cause}.{fix}")


def _unmount_disk(point: str, caller: Caller, *, force: bool) -> dict[str, Any]:
    """Flush and unmount a disk, and return its last status.

    Unless `force`, a disk whose changes cannot be sent yet stays mounted, and goes on trying.
    """
    has_failed = False
    try:
        caller.ask("flush")
    except StorageError as error:
        has_failed = True
        if not force and not caller.ask("status")["is_lost"]:
            raise StorageError(f"{error} {point} stays mounted, and keeps trying. --force ends it.") from None
        caller.ask("give up")
    # The tree of `--memory` goes first, since it has its own last writes to make.
    trees = [at for name, at in mount_table(SOURCE) if os.path.dirname(at) == point and _source_at(at) == name]
    lazily = force or has_failed or caller.ask("status")["is_lost"]
    for tree in trees:
        try:
            unmount(tree, force=lazily)
        except StorageError:
            if not lazily:  # on a lost disk no path leads to the tree, but a lazy unmount of the disk takes it along
                raise
    try:
        if _source_at(point):
            detach(point, lazily=lazily)
    except StorageError:
        if trees:
            caller.ask("stay")
        raise
    return caller.ask("end")


def _write_back(point: str) -> None:
    """Have the kernel hand over what was written through mmap, which a lazy unmount leaves to it."""
    # This runs in a child, since a process that waits on its own mount cannot be killed.
    with suppress(OSError, subprocess.TimeoutExpired):
        subprocess.Popen(["sync", "-f", point], stderr=subprocess.DEVNULL).wait(_WRITE_BACK_SECONDS)
        if mapped := _mapped_in(point):  # `sync -f` only starts the writing, whereas fsync waits for it
            subprocess.Popen(["sync", "--", *mapped], stderr=subprocess.DEVNULL).wait(_FINISH_SECONDS)


def _mapped_in(point: str) -> set[bytes]:
    """The files under a mount point of which some process has a shared mapping."""
    found: set[bytes] = set()
    inside = os.fsencode(point) + b"/"
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
            rows = (line.rstrip(b"\n").split(None, 5) for line in maps)
            found |= {row[-1] for row in rows if row[1].endswith(b"s") and row[-1].startswith(inside)}
    return found


def _answers(point: str) -> bool:
    """Whether a disk's process answers there. Raises if it is frozen, when touching the mount would hang."""
    if caller := Caller.of(point):
        with closing(caller), suppress(EndedError):
            return bool(caller.ask("status"))
    return False


def _free_if_stuck(point: str) -> bool:
    """Free a disk's mount that was killed but cannot end. Returns whether there was one.

    If its process is killed while the kernel drops pages for it, it hangs until its FUSE connection is aborted.
    """
    if not _is_dying(point):
        return False
    if os.geteuid() == 0 and _listed_at(point).startswith(DISK_SOURCE):
        import ctypes

        ctypes.CDLL(None).umount2(os.fsencode(point), _MNT_FORCE)  # aborts the connection even if it is busy
    give_up = time.monotonic() + _DYING_SECONDS
    while _is_dying(point):
        if time.monotonic() > give_up:
            raise StorageError(f"The mount on {point} was killed, and cannot end. Run `sudo umount -f {point}`.")
        time.sleep(0.1)  # not too often, since each check leaves a connection in the socket's queue
    return True


def _is_dying(point: str) -> bool:
    """Whether the main thread of a disk's process has ended, while another thread keeps its socket open."""
    if not (caller := Caller.of(point)):
        return False
    with closing(caller):
        return caller.pid is not None and not _is_running(caller.pid)


def _await_exit(pid: str) -> None:
    give_up = time.monotonic() + _FINISH_SECONDS
    while pid.isdecimal() and _is_running(int(pid)) and time.monotonic() < give_up:
        time.sleep(0.005)


def _source_at(point: str) -> str:
    """The source of the topmost mount there, or "". A disk's is the same through NFS as through FUSE."""
    name = _listed_at(point)
    pid = nfs.pid_in(name)
    return f"{DISK_SOURCE}{pid}" if pid else name


def _nfs_pid_at(point: str) -> int | None:
    return nfs.pid_in(_listed_at(point))


def _listed_at(point: str) -> str:
    return next((name for name, place in reversed(mount_table()) if place == point), "")


def _is_dead(point: str) -> bool:
    if pid := _nfs_pid_at(point):
        return not _is_running(pid)
    try:
        os.statvfs(point)  # the kernel may answer a stat from its cache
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
