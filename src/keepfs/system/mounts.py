"""Where keepfs is mounted, from the mount table.

Reading a project's code must never enter a keepfs mount, since two mounts that read each other would deadlock.
"""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Collection
from functools import lru_cache

SOURCE = "keepfs:"
"""How a mount's source starts in the table. Its process id follows."""
MOUNT = "/sbin/mount"
_MOST_LINKS = 40


def keepfs_mounts() -> dict[str, str]:
    """Each mount point, with the process id of its mount."""
    return {place: source.removeprefix(SOURCE) for source, place in mount_table(SOURCE)}


def mount_table(prefix: str = "") -> list[tuple[str, str]]:
    """The source and place of each mount whose source starts with `prefix`, the topmost last."""
    if sys.platform != "linux":
        # Other systems list their mounts only through a program, which is too slow to run for every recall.
        rows = _listed_once_a_second(int(time.monotonic())) if prefix else _listed()
        return [row for row in rows if row[0].startswith(prefix)]
    return [(source, place) for source, place, _ in linux_mounts(prefix)]


def linux_mounts(prefix: str = "") -> list[tuple[str, str, str]]:
    """The source, place and type of each mount whose source starts with `prefix`."""
    try:
        with open("/proc/self/mounts", "rb", buffering=0) as file:
            table = file.readall()
    except OSError:
        return []
    start = prefix.encode()
    lines = (line.split(b" ") for line in table.split(b"\n") if line and line.startswith(start))
    return [(_unescaped(fields[0]), _unescaped(fields[1]), _unescaped(fields[2])) for fields in lines]


def leads_into(mounts: Collection[str], path: str) -> bool:
    """Whether following a path, with its links, would reach one of these mount points. None is touched."""
    if not mounts:
        return False
    try:
        steps = (path if os.path.isabs(path) else f"{os.getcwd()}/{path}").split("/")[::-1]
    except OSError:  # the current folder is gone
        return True
    here = "/"
    links = 0
    while steps:
        here = os.path.normpath(os.path.join(here, steps.pop()))
        if here in mounts or links > _MOST_LINKS:
            return True
        try:
            target = os.readlink(here)
        except (OSError, ValueError):
            continue
        here = "/" if target.startswith("/") else os.path.dirname(here)
        links += 1
        steps += target.split("/")[::-1]
    return False


def _unescaped(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), field) if b"\\" in field else field)


@lru_cache(maxsize=1)
def _listed_once_a_second(second: int) -> list[tuple[str, str]]:
    """`second` is the cache's key. A machine with no FUSE has no memory tree mounted, so nothing is run there."""
    return _listed() if any(map(os.path.exists, ("/Library/Filesystems/macfuse.fs", "/dev/fuse"))) else []


def _listed() -> list[tuple[str, str]]:
    if not os.path.exists(MOUNT):
        return []
    import subprocess

    listed = os.fsdecode(subprocess.run([MOUNT], capture_output=True, check=False).stdout)
    return re.findall(r"(?m)^(\S+) on (.+) \(", listed)
