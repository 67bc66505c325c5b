"""Send what an earlier mount on this machine could not, before this writer changes anything."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from keepfs.disk.pending import Batch
from keepfs.disk.rescue import Rescue, abandoned, read_rescue, write_rescue
from keepfs.disk.volume import Volume
from keepfs.disk.waiting import UnreachableError
from keepfs.errors import ConflictError, KeepfsError
from keepfs.wire.messages import FailureError, Inode, Rows, Stat

_PATIENCE_SECONDS = 5


class Replayer:
    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self._unsent: Path | None = None

    def replay(self) -> list[str]:
        """Returns what the user should be told. It raises if it cannot learn whether the server took the changes."""
        notices = []
        for path in abandoned():
            try:
                if (rescue := read_rescue(path)).disk == self._volume.link.identity.disk:
                    self._replay(path, rescue)
                    notices.append("Sent the changes that an earlier mount could not.")
            except UnreachableError as error:
                raise UnreachableError(f"{error} An earlier mount's changes are still in {path}. Try again.") from None
            except (KeepfsError, FailureError) as error:
                again = "The next mount tries again, if this one changes nothing. " * (path == self._unsent)
                notices.append(
                    f"An earlier mount left changes that it could not send, in {path}. {error} {again}"
                    "`keepfs disk recover DIR` copies the files out."
                )
        return notices

    def hand_on(self) -> None:
        """As this writer ends. If it changed nothing, what it could not replay is as good for the next."""
        if self._unsent and not self._volume.pending.tick:
            with suppress(KeepfsError, OSError):
                (rescue := read_rescue(self._unsent)).fence = self._volume.lease.fence
                write_rescue(self._unsent, rescue).close()

    def _replay(self, path: Path, rescue: Rescue) -> None:
        volume = self._volume
        if not rescue.fence or rescue.fence + 1 != volume.lease.fence:
            raise ConflictError("The disk has been taken from it since.")
        self._unsent = path
        if self._is_outdated(rescue.changes.inodes):
            self._unsent = None
            raise ConflictError("The disk has later changes.")
        batch = Batch(rescue.changes, rescue.chunks, 0, is_suspect=True)
        status = volume.sender.send(batch, check_versions=False, patience=_PATIENCE_SECONDS)
        volume.used, volume.next_inode, self._unsent = status.used, status.next_inode, None
        with suppress(OSError):  # no later writer would replay it
            path.unlink()

    def _is_outdated(self, kept: list[Inode]) -> bool:
        """A copy of the file, as in a sandbox's image, outlives its writer's later commits, and must not undo them."""
        stored = dict[int, Inode]()
        for inode in sorted(kept, key=lambda one: one.number):
            if inode.number not in stored and inode.number < self._volume.next_inode:
                stored |= {one.number: one for one in self._volume.link.call(Stat(inode.number), Rows).inodes}
            if (now := stored.get(inode.number)) and now.version != inode.version and now.ctime > inode.ctime:
                return True
        return False
