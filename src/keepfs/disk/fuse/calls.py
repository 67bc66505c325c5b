"""A request from the kernel, and who made it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

Parts = Sequence[bytes | bytearray | memoryview]
_CAP_FSETID = 1 << 4


class Call(NamedTuple):
    node: int
    uid: int
    gid: int
    pid: int
    body: memoryview

    def names(self, skip: int = 0) -> list[bytes]:
        return bytes(self.body[skip:-1]).split(b"\0")

    def is_outside(self, group: int) -> bool:
        """Whether its caller is known to have neither this group nor the right to act as if it had."""
        if group == self.gid:
            return False
        try:
            with open(f"/proc/{self.pid}/status", "rb") as status:
                fields = {name: values.split() for name, _, values in (line.partition(b":") for line in status)}
            return group not in map(int, fields[b"Groups"]) and not int(fields[b"CapEff"][0], 16) & _CAP_FSETID
        except (OSError, KeyError):  # it is in a process namespace that this one cannot see
            return False


Handler = Callable[[Call], Parts | None]
Expire = Callable[[int, int, int], None]
"""Makes the kernel forget an inode's attributes, and write back and drop its pages from an offset, for a length or (0)
to the end. That waits for requests under way, so unless the offset is NO_PAGES, it must be the action of a Wait."""
