"""The little of XDR (RFC 4506) that NFS needs. Python has dropped `xdrlib`, and its copies bound no length."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
NO, YES = b"\0\0\0\0", b"\0\0\0\1"


class GarbageError(Exception):
    """The bytes are not what the protocol allows there."""


class Reader:
    def __init__(self, data: bytes | memoryview) -> None:
        self.rest = memoryview(data)

    def fixed(self, length: int) -> memoryview:
        if (padded := length + -length % 4) > len(self.rest):
            raise GarbageError
        taken, self.rest = self.rest[:length], self.rest[padded:]
        return taken

    def word(self, most: int = 0xFFFFFFFF) -> int:
        if (value := int.from_bytes(self.fixed(4))) > most:
            raise GarbageError
        return value

    def hyper(self) -> int:
        return int.from_bytes(self.fixed(8))

    def opaque(self, most: int = 0xFFFFFFFF) -> bytes:
        return bytes(self.fixed(self.word(most)))

    def optional(self, read: Callable[[], T]) -> T | None:
        return read() if self.word(1) else None


def words(*values: int) -> bytes:
    return struct.pack(f">{len(values)}I", *values)


def hypers(*values: int) -> bytes:
    return struct.pack(f">{len(values)}Q", *values)


def opaque(data: bytes) -> bytes:
    return b"".join((words(len(data)), data, bytes(-len(data) % 4)))
