"""READDIR and READDIRPLUS.

Names come in the order of their hashes, and a name's hash is its cookie. So a cookie stays good whatever is added or
removed, its own name included, and there is nothing for a cookie verifier to verify.
"""

from __future__ import annotations

import hashlib
import secrets
from bisect import bisect_left
from collections.abc import Iterator

from keepfs.disk.nfs.context import Context
from keepfs.disk.nfs.permissions import EXECUTE, READ
from keepfs.disk.nfs.rpc import IO_BYTES, User
from keepfs.disk.nfs.status import Status, StatusError
from keepfs.disk.nfs.xdr import NO, YES, Reader, hypers, opaque, words
from keepfs.wire.messages import Inode

_NO_VERIFIER = bytes(8)
_FRAME_BYTES = 12  # the status, the end of the list, and whether that is the end of the folder
_FIRST_COOKIE = 3
_MOST_ORDERS = 16
_Order = list[tuple[int, bytes]]


class Listing:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._salt = secrets.token_bytes(16)  # so that no one can choose two names with one cookie
        self._orders: dict[int, tuple[tuple[int, int], _Order]] = {}

    def readdir(self, user: User, folder: Inode, reader: Reader, *, is_plus: bool = False) -> bytes:
        context, cookie, _, names_room = self._context, reader.hyper(), reader.fixed(8), reader.word()
        room = min(reader.word() if is_plus else names_room, IO_BYTES)
        context.permissions.check_folder(user, folder, READ)
        may_look = context.permissions.granted(user, folder) & EXECUTE
        parts = [context.after(folder) + _NO_VERIFIER]
        room -= _FRAME_BYTES + len(parts[0])
        is_all = room >= 0
        for number, name, its_cookie in self._entries(folder, cookie):
            entry = YES + hypers(number) + opaque(name) + hypers(its_cookie)
            names_room -= len(entry)
            if is_plus:
                inode = context.at_hand(number) if may_look else None
                entry += context.after(inode) + (YES + context.export.handle(number) if inode else NO)
            if (room := room - len(entry)) < 0 or (names_room < 0 and len(parts) > 1):
                is_all = False
                break
            parts.append(entry)
        if not is_all and len(parts) == 1:
            raise StatusError(Status.TOO_SMALL)
        return b"".join(parts) + NO + words(is_all)

    def readdirplus(self, user: User, folder: Inode, reader: Reader) -> bytes:
        return self.readdir(user, folder, reader, is_plus=True)

    def _entries(self, folder: Inode, after: int) -> Iterator[tuple[int, bytes, int]]:
        inventory = self._context.volume.inventory
        names = inventory.names(inventory.node(folder.number))
        yield from [(folder.number, b".", 1), (self._context.names.parent(folder.number), b"..", 2)][after:]
        order = self._order(folder, names)
        for at in range(bisect_left(order, (after + 1,)), len(order)):
            cookie, name = order[at]
            if number := names.get(name):
                yield number, name, cookie

    def _order(self, folder: Inode, names: dict[bytes, int]) -> _Order:
        """Kept between pages. After a change, only the new names are hashed."""
        state, order = self._orders.pop(folder.number, (None, []))
        if state != (now := (folder.ctime, len(names))):
            order = [entry for entry in order if entry[1] in names]
            order += [(self._cookie(name), name) for name in names.keys() - {name for _, name in order}]
            order.sort()
        self._orders[folder.number] = now, order
        if len(self._orders) > _MOST_ORDERS:
            del self._orders[next(iter(self._orders))]
        return order

    def _cookie(self, name: bytes) -> int:
        """Positive as a signed offset too."""
        return _FIRST_COOKIE + (int.from_bytes(hashlib.blake2b(name, key=self._salt, digest_size=8).digest()) >> 2)
