"""Open files: what each descriptor reads, and where its writes go."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from keepfs.errors import KeepfsError
from keepfs.mount.drafts import Draft
from keepfs.mount.scratch import Scratch
from keepfs.tree.nodes import File

_SNAPSHOT_SECONDS = 0.2


class Snapshot:
    """A text as it was when it was opened, so that a search runs once however the file is read."""

    def __init__(self, file: File, data: bytes | None = None) -> None:
        self.file = file
        self.data = file.read().encode(errors="replace") if data is None else data
        self._taken = time.monotonic()

    def catch_up(self, offset: int) -> None:
        """For `tail -f`, and a reader that keeps a note open and rewinds."""
        if self.file.is_live and not 0 < offset < len(self.data) and time.monotonic() > self._taken + _SNAPSHOT_SECONDS:
            with suppress(KeepfsError):
                self.data, self._taken = self.file.read().encode(), time.monotonic()


class Handle:
    def __init__(self, path: str, content: Snapshot | Draft | Scratch, flags: int, pid: int) -> None:
        self.path, self.content, self.flags, self.pid = path, content, flags, pid

    @property
    def can_write(self) -> bool:
        return self.flags & os.O_ACCMODE != os.O_RDONLY

    def read(self, size: int, offset: int) -> bytes:
        content = self.content
        if isinstance(content, Snapshot):
            content.catch_up(offset)
        return bytes((draft_bytes(content) if isinstance(content, Draft) else content.data)[offset : offset + size])

    def is_held(self, mount_point: str) -> bool:
        """Whether the process that opened it still has a descriptor for it. False where that cannot be told."""
        folder, target = f"/proc/{self.pid}/fd", mount_point + self.path
        with suppress(OSError):
            for name in os.listdir(folder):
                with suppress(OSError):
                    if os.readlink(f"{folder}/{name}") == target:
                        return True
        return False


def draft_bytes(draft: Draft) -> bytes:
    """The file as it will read once the draft is stored."""
    before = b""
    if draft.append:
        if not draft.file.is_live:
            return b""
        with suppress(KeepfsError):
            before = draft.file.peek().encode()
    return before + draft.data


def failure(number: int) -> OSError:
    return OSError(number, os.strerror(number))
