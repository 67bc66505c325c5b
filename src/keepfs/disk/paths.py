"""Follow a path on a disk, where no kernel does. As under chroot, `..` and links cannot lead out of it."""

from __future__ import annotations

import errno
import os
import stat

from keepfs.disk.files import Files
from keepfs.disk.names import Names
from keepfs.disk.waiting import failure
from keepfs.wire.limits import TARGET_BYTES
from keepfs.wire.messages import ROOT, Inode

_MOST_LINKS = 40


class Paths:
    """Each method runs under the volume's lock, and may raise Wait."""

    def __init__(self, names: Names, files: Files) -> None:
        self._names, self._files = names, files

    def existing(self, path: str) -> Inode:
        folder, name = self._walk(path, make_folders=False, follow=True)
        if not (found := self._names.lookup(folder, name) if name else self._files.stat(folder)):
            raise failure(errno.ENOENT)
        return found

    def find(self, path: str) -> Inode | None:
        try:
            return self.existing(path)
        except FileNotFoundError:
            return None

    def place(self, path: str, *, make_folders: bool = False, follow: bool = True) -> tuple[int, bytes]:
        """Its folder and its name, which need not exist."""
        folder, name = self._walk(path, make_folders=make_folders, follow=follow)
        if not name:
            raise failure(errno.EISDIR)
        return folder, name

    def _walk(self, path: str, *, make_folders: bool, follow: bool) -> tuple[int, bytes]:
        if len(raw := os.fsencode(path)) > TARGET_BYTES:
            raise failure(errno.ENAMETOOLONG)
        folders, steps, links = [ROOT], _steps(raw), 0
        while steps:
            if (name := steps.pop()) == b"..":
                del folders[max(1, len(folders) - 1) :]
                continue
            found = self._names.lookup(folders[-1], name)
            if found and found.target and (steps or follow):
                if (links := links + 1) > _MOST_LINKS:
                    raise failure(errno.ELOOP)
                folders = [ROOT] if found.target.startswith(b"/") else folders
                steps += _steps(found.target)
            elif not steps:
                return folders[-1], name
            elif found or make_folders:
                folders.append((found or self._names.create(folders[-1], name, stat.S_IFDIR | 0o755, 0, 0)).number)
            else:
                raise failure(errno.ENOENT)
        return folders[-1], b""


def _steps(path: bytes) -> list[bytes]:
    return [name for name in reversed(path.split(b"/")) if name not in (b"", b".")]
