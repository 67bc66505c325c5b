"""The two secrets that keep other local users out: the export's path, and the key that signs handles.

The path of a kernel's mount shows in the mount table, so there it is a ticket that works once. The key shows nowhere.
"""

from __future__ import annotations

import errno
import hashlib
import hmac
import secrets

from keepfs.disk.core.waits import failure
from keepfs.disk.nfs.rpc import Reader, Status, StatusError, hypers, opaque

_NUMBER_BYTES = 8
_SIGNATURE_BYTES = 16
_HANDLE_BYTES = 64


class Export:
    def __init__(self, prefix: str) -> None:
        """The path starts as a ticket that works once. Call `confirm` or `share` once the mount's outcome is known."""
        self.path = f"{prefix}{secrets.token_hex(16)}"
        self.is_on_trial = True
        """While true, no name or byte is shown, since whoever used the ticket may have read it in a process list."""
        self._is_ticket = True
        self._is_spent = False
        self._key = secrets.token_bytes(32)

    def confirm(self) -> None:
        """End the trial. keepfs's own mount succeeded, so it was the kernel that used the ticket."""
        self._is_spent = True
        self.is_on_trial = False

    def share(self) -> None:
        """Let the path work any number of times. No kernel mounts it, so it is told to the user alone."""
        self._is_ticket = self._is_spent = self.is_on_trial = False

    def admit(self, path: bytes) -> list[bytes]:
        """Check the path of a MOUNT call, and return the names below the export. Every wrong path fails alike."""
        first, *names = [name for name in path.split(b"/") if name] or [b""]
        if not hmac.compare_digest(b"/" + first, self.path.encode()) or self._is_spent or (names and self._is_ticket):
            raise failure(errno.EACCES)
        self._is_spent = self._is_ticket
        return names

    def handle(self, number: int) -> bytes:
        """An inode's signed file handle, encoded. It needs no generation, since no inode number is used twice."""
        return opaque(self._signed(hypers(number)))

    def read_handle(self, reader: Reader) -> int:
        """Read a file handle, check its signature, and return its inode number."""
        handle = reader.opaque(_HANDLE_BYTES)
        if len(handle) != _NUMBER_BYTES + _SIGNATURE_BYTES:
            raise StatusError(Status.BAD_HANDLE)
        if not hmac.compare_digest(handle, self._signed(handle[:_NUMBER_BYTES])):
            raise StatusError(Status.ESTALE)  # the handle may come from an earlier process
        return int.from_bytes(handle[:_NUMBER_BYTES])

    def _signed(self, number: bytes) -> bytes:
        return number + hashlib.blake2b(number, key=self._key, digest_size=_SIGNATURE_BYTES).digest()
