"""NFS on the wire: XDR values (RFC 4506), ONC RPC version 2 over a stream (RFC 5531), and NFS's status codes.

The little of XDR that NFS needs is written here, since Python has dropped `xdrlib`, and its copies bound no length.
"""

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

T = TypeVar("T")
NO, YES = b"\0\0\0\0", b"\0\0\0\1"

IO_BYTES = 512 * KIB
"""The limit on one read, one write or one page of a listing."""
_RECORD_BYTES = IO_BYTES + 4 * KIB
AUTH_NONE, AUTH_SYS = 0, 1
SUCCESS, PROGRAM_UNAVAILABLE, PROGRAM_MISMATCH, PROCEDURE_UNAVAILABLE, GARBAGE_ARGUMENTS = range(5)
_LAST_FRAGMENT = 1 << 31
_VERSION = 2
_REPLY = 1
_ACCEPTED = 0
_DENIED = 1
_RPC_MISMATCH = 0
_AUTH_ERROR = 1
_BAD_CREDENTIAL = 1
_AUTH_BYTES = 400
_HOST_BYTES = 255
_GROUPS = 16
_NOBODY = 65534

_log = logging.getLogger("keepfs.disk")


class GarbageError(Exception):
    """The bytes are not what the protocol allows there."""


class Reader:
    """Reads XDR values in order. Raises GarbageError if the data ends early, or a value is over `most`."""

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


class User(NamedTuple):
    """Who the client says is calling. A kernel tells the truth, but any other client can claim to be anyone."""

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
    """A call with the wrong RPC version or bad credentials. `reply` is the answer to send."""

    def __init__(self, xid: int, *cause: int) -> None:
        self.reply = words(xid, _REPLY, _DENIED, *cause)


def read_record(read: Callable[[int], bytes]) -> bytes:
    """Read one record. Raises GarbageError if the stream ends, or the record is too long.

    Each fragment's header counts toward the limit, so that empty fragments cannot go on forever.
    """
    record = bytearray()
    room = _RECORD_BYTES
    mark = 0
    while not mark & _LAST_FRAGMENT:
        mark = Reader(read(4)).word()
        length = mark & ~_LAST_FRAGMENT
        room -= 4 + length
        if room < 0:
            raise GarbageError
        fragment = read(length)
        if len(fragment) < length:
            raise GarbageError
        record += fragment
    return bytes(record)


def framed(reply: bytes) -> bytes:
    return words(_LAST_FRAGMENT | len(reply)) + reply


def parse_call(record: bytes) -> Call:
    """Parse a record. Raises DeniedError if the call must be refused, and GarbageError if it is no call at all."""
    reader = Reader(record)
    xid = reader.word()
    reader.word(most=0)  # the type of message, which is 0 for a call
    rpc_version = reader.word()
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
    body.word(), body.opaque(_HOST_BYTES)  # skip the stamp and the machine's name
    return User(body.word(), body.word(), tuple(body.word() for _ in range(body.word(_GROUPS))))


class Status(IntEnum):
    """NFS's own numbers for what went wrong. They are not this machine's errno values."""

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
    """Ends a procedure with a status, where no errno would lead to that status."""

    def __init__(self, status: Status) -> None:
        self.status = status


def status_of(error: Exception) -> Status:
    """The status to answer with. Logs the errors that a status does not explain."""
    if isinstance(error, StatusError):
        return error.status
    if isinstance(error, OSError):
        name = errno.errorcode.get(error.errno or 0, "")
        status = Status.__members__.get(name, Status.EIO)
        if status == Status.EIO:
            _log.error("%s", error.strerror or error)
        return status
    if isinstance(error, UnreachableError | FailureError):
        return Status.EIO
    _log.error("An operation failed.", exc_info=error)
    return Status.SERVER_FAULT
