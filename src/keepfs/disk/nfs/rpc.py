"""ONC RPC version 2 (RFC 5531) over a stream: records, calls, and the headers of replies."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from keepfs.disk.nfs.xdr import GarbageError, Reader, words
from keepfs.wire.limits import KIB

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
