"""The two secrets that keep other local users out: the export's path, and the key that signs handles.

The path of a kernel's mount shows in the mount table, so there it is a ticket that works once. The key shows nowhere.
"""

from __future__ import annotations

import errno
import hashlib
import hmac
import secrets

from keepfs.disk.attachment import Attachment
from keepfs.disk.core.waits import failure
from keepfs.disk.nfs import attributes
from keepfs.disk.nfs.attributes import Permissions
from keepfs.disk.nfs.rpc import NO, YES, Reader, Status, StatusError, hypers, opaque
from keepfs.disk.owners import Owners
from keepfs.wire.messages import Inode

# The two secrets that keep other local users out: the export's path, and the key that signs handles.
#
# The path of a kernel's mount shows in the mount table, so there it is a ticket that works once. The key shows nowhere.

_NUMBER_BYTES, _SIGNATURE_BYTES, _HANDLE_BYTES = 8, 16, 64


class Export:
    def __init__(self, prefix: str) -> None:
        """It starts as a ticket that is on trial."""
        self.path = f"{prefix}{secrets.token_hex(16)}"
        self.is_on_trial = True
        """Whoever used the ticket may have read it in a process list, so no name or byte is shown yet."""
        self._is_ticket, self._is_spent = True, False
        self._key = secrets.token_bytes(32)

    def confirm(self) -> None:
        """Our own mount succeeded, so the ticket went to the kernel."""
        self._is_spent, self.is_on_trial = True, False

    def share(self) -> None:
        """No kernel mounts it: the path is told to the user alone, and works any number of times."""
        self._is_ticket = self._is_spent = self.is_on_trial = False

    def admit(self, path: bytes) -> list[bytes]:
        """The names that follow the export's own. Every wrong path fails alike."""
        first, *names = [name for name in path.split(b"/") if name] or [b""]
        if not hmac.compare_digest(b"/" + first, self.path.encode()) or self._is_spent or (names and self._is_ticket):
            raise failure(errno.EACCES)
        self._is_spent = self._is_ticket
        return names

    def handle(self, number: int) -> bytes:
        """Encoded. An inode's number is never used again, so it needs no generation."""
        return opaque(self._signed(hypers(number)))

    def read_handle(self, reader: Reader) -> int:
        handle = reader.opaque(_HANDLE_BYTES)
        if len(handle) != _NUMBER_BYTES + _SIGNATURE_BYTES:
            raise StatusError(Status.BAD_HANDLE)
        if not hmac.compare_digest(handle, self._signed(handle[:_NUMBER_BYTES])):
            raise StatusError(Status.ESTALE)  # it may be an earlier process's
        return int.from_bytes(handle[:_NUMBER_BYTES])

    def _signed(self, number: bytes) -> bytes:
        return number + hashlib.blake2b(number, key=self._key, digest_size=_SIGNATURE_BYTES).digest()


# What all procedures share.
#
# A procedure is given the user, the inode that its first argument names, and the rest of its arguments. It runs under
# the volume's lock, raises before it changes anything, and returns what follows the status in a successful reply.


class Context:
    def __init__(self, attachment: Attachment, export: Export, *, allow_other: bool) -> None:
        self.volume, self.names, self.files = attachment.volume, attachment.names, attachment.files
        self.export, self.owners = export, Owners()
        self.permissions = Permissions(self.owners, allow_other=allow_other)
        self.exclusive: dict[int, bytes] = {}
        """The verifier of each file that was created exclusively, until its maker sets its attributes.

        No handle outlives this process, so they need not either, and no file gets one as its time.
        """

    def after(self, inode: Inode | None) -> bytes:
        return YES + attributes.encoded(inode, self.owners) if inode else NO

    def at_hand(self, number: int) -> Inode | None:
        """For attributes that a reply may leave out, and so never waits for."""
        node = self.volume.inventory.at_hand(number)
        return node.inode if node and not node.is_gone else None
