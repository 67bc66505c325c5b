"""What all procedures share.

A procedure is given the user, the inode that its first argument names, and the rest of its arguments. It runs under
the volume's lock, raises before it changes anything, and returns what follows the status in a successful reply.
"""

from __future__ import annotations

from keepfs.disk.attachment import Attachment
from keepfs.disk.nfs import attributes
from keepfs.disk.nfs.export import Export
from keepfs.disk.nfs.permissions import Permissions
from keepfs.disk.nfs.xdr import NO, YES
from keepfs.disk.owners import Owners
from keepfs.wire.messages import Inode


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
