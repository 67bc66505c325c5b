"""Show a disk through NFS: serve it on loopback, and have the kernel's client mount it."""

from __future__ import annotations

import errno
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from keepfs.errors import StorageError
from keepfs.system.mounts import mount_table

if TYPE_CHECKING:
    from keepfs.disk.attachment import Attachment
    from keepfs.disk.nfs.server import Server
    from keepfs.mount.disk import Plan

MOUNT_NFS = "/sbin/mount_nfs"
_HOST = "127.0.0.1"
_EXPORT = "/keepfs-disk-"
_MOUNT_SECONDS = 30
_WRITE_BACK_SECONDS = 15
_WATCH_SECONDS = 1
_GIVE_UP_SECONDS = 360  # longer than any call waits for a server, so the kernel gives up only on a process that is gone
_MS_RDONLY, _MS_NOSUID, _MS_NODEV = 1, 2, 4
_SYNC_VOLUME_WAIT = 2
_NO_CLIENT = {errno.ENODEV: "This kernel has no NFS client", errno.EPERM: "This user may not mount NFS"}


def is_default() -> bool:
    return sys.platform == "darwin"


def through_nfs(attachment: Attachment, plan: Plan, on_unmount: Callable[[], None]) -> dict[str, Any]:
    """Serve the disk and mount it. With `plan.url_only`, the returned status has a URL for libnfs instead."""
    from keepfs.disk.nfs.export import Export
    from keepfs.disk.nfs.server import Server

    export = Export(f"{_EXPORT}{os.getpid()}-")
    try:
        server = Server(attachment, export, allow_other=plan.allow_other)
    except OSError as error:
        raise StorageError(f"Cannot serve NFS on {_HOST}: {error.strerror}.") from None
    # On Linux only root mounts, and any user can get a handle out of the mount, with name_to_handle_at(2).
    server.is_root_only = not is_default()
    mount = _mount_on_mac if is_default() else _mount_on_linux
    try:
        if not plan.url_only and (why_not := mount(f"{_HOST}:{export.path}", server.port, plan)):
            fix = "Try it without --nfs, or serve the disk to libnfs with --nfs-url."
            raise StorageError(f"{why_not}, so nothing is mounted at {plan.point}. {fix}")
    except BaseException:
        server.close()
        raise
    if plan.url_only:
        export.share()
        server.is_root_only = False
        url = f"nfs://{_HOST}{export.path}?version=3&nfsport={server.port}&mountport={server.port}"
        return {
            "mounted": False,
            "reason": "It only serves NFS",
            "nfs_url": url,
            "port": server.port,
            "export": export.path,
        }
    export.confirm()
    threading.Thread(target=_watch, args=(server, on_unmount), name="keepfs-watch", daemon=True).start()
    return {"port": server.port}


def pid_in(source: str) -> int | None:
    """The id of the serving process, if this source in the mount table is a disk's NFS export."""
    found = re.match(rf"{re.escape(_HOST)}:{_EXPORT}([0-9]{{1,9}})-", source)
    return int(found[1]) if found else None


def write_back(point: str) -> None:
    """Have the kernel write its dirty pages, which a forced unmount would drop.

    The wait is bounded, since in an outage the pages arrive here but the kernel goes on waiting for their commit.
    """
    import ctypes

    def sync() -> None:
        libc = ctypes.CDLL(None)
        if hasattr(libc, "sync_volume_np"):
            libc.sync_volume_np(os.fsencode(point), _SYNC_VOLUME_WAIT)
            return
        with suppress(OSError):
            descriptor = os.open(point, os.O_RDONLY)
            libc.syncfs(descriptor)
            os.close(descriptor)

    thread = threading.Thread(target=sync, daemon=True)
    thread.start()
    thread.join(_WRITE_BACK_SECONDS)


def _mount_on_mac(source: str, port: int, plan: Plan) -> str | None:
    options = [
        *("vers=3", "tcp", f"port={port}", f"mountport={port}", "noresvport", "retrycnt=0"),
        *("locallocks", "noquota"),  # without these, the kernel would look for a portmapper
        *("hard", "intr", f"deadtimeout={_GIVE_UP_SECONDS}", "nfc", "rdirplus", "nobrowse", "nosuid", "nodev"),
    ]
    if plan.read_only:
        options += ["rdonly", "actimeo=1", "nonegnamecache"]
    command = [MOUNT_NFS, "-o", ",".join(options), source, plan.point]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_MOUNT_SECONDS)
    except subprocess.TimeoutExpired:
        raise StorageError(f"Cannot mount {plan.point}: {MOUNT_NFS} did not finish.") from None
    except OSError as error:
        raise StorageError(f"Cannot run {MOUNT_NFS}: {error.strerror}.") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition(": ")[2].rstrip(".") or "mount_nfs failed"
        raise StorageError(f"Cannot mount {plan.point}: {cause}. Check that you own the folder, and try again.")
    return None


def _mount_on_linux(source: str, port: int, plan: Plan) -> str | None:
    """Mount and return None, or return why this machine cannot mount NFS.

    The system call needs no nfs-utils, and shows the export in no process list.
    """
    import ctypes

    if sys.platform != "linux":
        return "keepfs mounts NFS only on macOS and Linux"
    options = [
        *("vers=3", "proto=tcp", f"addr={_HOST}", f"port={port}", "sec=sys", "resvport", "nolock", "noacl"),
        *("mountvers=3", "mountproto=tcp", f"mountaddr={_HOST}", f"mountport={port}"),
        *("soft", f"timeo={_GIVE_UP_SECONDS * 10}", "retrans=1"),
    ]
    flags = _MS_NOSUID | _MS_NODEV
    if plan.read_only:
        options += ["actimeo=1", "lookupcache=positive"]
        flags |= _MS_RDONLY
    libc = ctypes.CDLL(None, use_errno=True)
    data = ",".join(options).encode()
    if not libc.mount(source.encode(), os.fsencode(plan.point), b"nfs", ctypes.c_ulong(flags), data):
        return None
    number = ctypes.get_errno()
    if number not in _NO_CLIENT:
        raise StorageError(f"Cannot mount {plan.point} through NFS: {os.strerror(number)}. Try it without --nfs.")
    return _NO_CLIENT[number]


def _watch(server: Server, on_unmount: Callable[[], None]) -> None:
    """Call `on_unmount` once the mount has left the mount table and its client has disconnected.

    Both are needed, since a mount that was detached lazily may write for as long as it stays connected.
    """
    while True:
        time.sleep(_WATCH_SECONDS)
        with suppress(OSError):
            table = [] if server.has_clients else mount_table()
            if table and not any(pid_in(source) == os.getpid() for source, _ in table):
                on_unmount()
                return
