"""ONC RPC version 2 (RFC 5531) over a stream: records, calls, and the headers of replies."""

from __future__ import annotations

import errno
import logging
import struct
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple, TypeVar

from keepfs.disk.core.waits import UnreachableError
from keepfs.wire.limits import KIB
from keepfs.wire.messages import FailureError

# The little of XDR (RFC 4506) that NFS needs. Python has dropped `xdrlib`, and its copies bound no length.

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


# ONC RPC version 2 (RFC 5531) over a stream: records, calls, and the headers of replies.

IO_BYTES = 512 * KIB
"""Of one read, write or page of a listing."""
RECORD_BYTES = IO_BYTES + 4 * KIB
AUTH_NONE, AUTH_SYS = 0, 1
SUCCESS, PROGRAM_UNAVAILABLE, PROGRAM_MISMATCH, PROCEDURE_UNAVAILABLE, GARBAGE_ARGUMENTS = range(5)
_LAST_FRAGMENT = 1 << 31
_VERSION, _REPLY, _ACCEPTED, _DENIED = 2, 1, 0, 1
_RPC_MISMATCH, _AUTH_ERROR, _BAD_CREDENTIAL = 0, 1, 1
_AUTH_BYTES, _HOST_BYTES, _GROUPS, _NOBODY = 400, 255, 16, 65534


class User(NamedTuple):
    """As the client says. A kernel tells the truth; any other client that has a handle can claim to be anyone."""

    uid: int
    gid: int
    groups: tuple[int, ...] = ()

    def is_in(self, gid: int) -> bool:
        return gid == self.gid or gid in self.groups


class Call(NamedTuple):
    xid: int
    program: int
    version: int
    procedure: int
    user: User
    arguments: memoryview


class DeniedError(Exception):
    def __init__(self, xid: int, *cause: int) -> None:
        self.reply = words(xid, _REPLY, _DENIED, *cause)


def read_record(read: Callable[[int], bytes]) -> bytes:
    """Raises GarbageError if the stream ends, or the record is too long. Empty fragments count too."""
    record, room, mark = bytearray(), RECORD_BYTES, 0
    while not mark & _LAST_FRAGMENT:
        mark = Reader(read(4)).word()
        length = mark & ~_LAST_FRAGMENT
        if (room := room - 4 - length) < 0 or len(fragment := read(length)) < length:
            raise GarbageError
        record += fragment
    return bytes(record)


def framed(reply: bytes) -> bytes:
    return words(_LAST_FRAGMENT | len(reply)) + reply


def parse_call(record: bytes) -> Call:
    """Raises DeniedError if there is an answer to give, and GarbageError if it is no call at all."""
    reader = Reader(record)
    xid, _, rpc_version = reader.word(), reader.word(most=0), reader.word()
    if rpc_version != _VERSION:
        raise DeniedError(xid, _RPC_MISMATCH, _VERSION, _VERSION)
    program, version, procedure = reader.word(), reader.word(), reader.word()
    try:
        user = _user(reader.word(AUTH_SYS), Reader(reader.opaque(_AUTH_BYTES)))
        reader.word(), reader.opaque(_AUTH_BYTES)  # the verifier, which neither flavour uses
    except GarbageError:
        raise DeniedError(xid, _AUTH_ERROR, _BAD_CREDENTIAL) from None
    return Call(xid, program, version, procedure, user, reader.rest)


def accepted(call: Call, results: bytes = b"", outcome: int = SUCCESS) -> bytes:
    return words(call.xid, _REPLY, _ACCEPTED, AUTH_NONE, 0, outcome) + results


def _user(flavour: int, body: Reader) -> User:
    if flavour == AUTH_NONE:
        return User(_NOBODY, _NOBODY)
    body.word(), body.opaque(_HOST_BYTES)
    return User(body.word(), body.word(), tuple(body.word() for _ in range(body.word(_GROUPS))))


# NFS's own numbers for what went wrong. They are not this machine's errno values.

_log = logging.getLogger("keepfs.disk")


class Status(IntEnum):
    OK = 0
    EPERM = 1
    ENOENT = 2
    EIO = 5
    EACCES = 13
    EEXIST = 17
    ENOTDIR = 20
    EISDIR = 21
    EINVAL = 22
    EFBIG = 27
    ENOSPC = 28
    EROFS = 30
    EMLINK = 31
    ENAMETOOLONG = 63
    ENOTEMPTY = 66
    ESTALE = 70
    BAD_HANDLE = 10001
    NOT_SYNC = 10002
    TOO_SMALL = 10005
    SERVER_FAULT = 10006
    BAD_TYPE = 10007
    TRY_LATER = 10008


class StatusError(Exception):
    """For a status that no errno stands for."""

    def __init__(self, status: Status) -> None:
        self.status = status


def status_of(error: Exception) -> Status:
    if isinstance(error, StatusError):
        return error.status
    if isinstance(error, OSError):
        if (status := Status.__members__.get(errno.errorcode.get(error.errno or 0, ""), Status.EIO)) == Status.EIO:
            _log.error("%s", error.strerror or error)
        return status
    if isinstance(error, UnreachableError | FailureError):
        return Status.EIO
    _log.error("An operation failed.", exc_info=error)
    return Status.SERVER_FAULT
