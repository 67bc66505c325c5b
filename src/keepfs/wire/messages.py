"""The data plane's requests and replies, and the frames that carry them.

A frame is `KFS`, a version byte, a 32-bit big-endian length, and one message. Requests and replies take turns. A
message is a MessagePack array with its tag first, and a later version may add fields with defaults at its end. No
message names a disk: the client's certificate does.
"""

from __future__ import annotations

import struct
import sys
from contextlib import suppress
from socket import socket
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from keepfs.wire import limits
from keepfs.wire.limits import FRAME_BYTES

ROOT = 1
SERVER_NAME = "data-plane.keepfs.invalid"
"""The name in every data plane's certificate. A client trusts only its own authority, so it needs no real name."""
NOW = 0
"""As a request's `at`, this means the disk as it is now. Any other value is a snapshot's version."""
FLUSHES_WHEN_ASKED = b"\0ask"
"""How the session of a writer ends if it acts on `Status.flush`. The server waits for no other."""

Number = Annotated[int, Meta(ge=0, lt=1 << 62)]
Word = Annotated[int, Meta(ge=0, lt=1 << 32)]
Time = Annotated[int, Meta(ge=-(1 << 63), le=(1 << 63) - 1)]
Name = Annotated[bytes, Meta(max_length=limits.NAME_BYTES)]
Hash = Annotated[bytes, Meta(min_length=32, max_length=32)]
Label = Annotated[str, Meta(max_length=200, pattern=r"\A[^\x00-\x1f\x7f]*\Z")]
_ROWS = Meta(max_length=limits.COMMIT_ROWS)
_CHUNKS = Meta(max_length=limits.TRANSFER_CHUNKS)

# The codes of a Failure.
INVALID = "invalid"  # the request is malformed, or breaks a rule of the tree
DENIED = "denied"  # the certificate is void or read-only, or the disk was deleted
NOT_FOUND = "not_found"  # there is no such snapshot
HELD = "held"  # another writer has the lease
FENCED = "fenced"  # this writer has lost the lease
CONFLICT = "conflict"  # an inode is not at the version that the commit replaces
QUOTA = "quota"  # the grant or the owner's budget is spent
MISSING = "missing"  # the commit names chunks that the disk does not have
FULL = "full"  # the server's storage is full
UNAVAILABLE = "unavailable"  # the server's storage failed, and a retry may work
SPENT = "spent"  # the commit's number was already refused, or passed by a later one

_VERSION = 1
_MAGIC = b"KFS"
_HEADER = struct.Struct(">3sBI")

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # options of glibc's mallopt


class Inode(Struct, array_like=True, gc=False):
    number: Number
    mode: Annotated[int, Meta(ge=0, lt=1 << 16)]
    uid: Word = 0
    gid: Word = 0
    links: Annotated[int, Meta(ge=0, le=limits.LINKS)] = 0
    """How many entries name it. With none it is an orphan, which is kept until its writer closes it."""
    size: Annotated[int, Meta(ge=0, le=limits.FILE_BYTES)] = 0
    """A file's length in bytes, or a folder's number of entries."""
    subfolders: Word = 0
    blocks: Number = 0
    device: Word = 0
    atime: Time = 0
    mtime: Time = 0
    ctime: Time = 0
    target: Annotated[bytes, Meta(max_length=limits.TARGET_BYTES)] = b""
    xattrs: Annotated[dict[Name, bytes], Meta(max_length=limits.XATTR_BYTES // 16)] = {}
    version: Number = 0
    """The commit that last changed it. In a commit: the version that it replaces, or 0 if it is new."""


class Entry(Struct, array_like=True, gc=False):
    parent: Number
    name: Name
    inode: Number
    """In a commit, 0 removes the name."""


class Page(Struct, array_like=True, gc=False):
    inode: Number
    number: Word
    extents: bytes
    """In a commit, empty bytes remove the page."""


class Chunk(Struct, array_like=True, gc=False):
    hash: Hash
    size: Word
    encoded: memoryview


class Changes(Struct, array_like=True):
    """The new state of every row that changed. It is applied whole or not at all."""

    inodes: Annotated[list[Inode], _ROWS] = []
    removed: Annotated[list[tuple[Number, Number]], _ROWS] = []
    """Inodes, each with the version that is removed."""
    entries: Annotated[list[Entry], _ROWS] = []
    pages: Annotated[list[Page], _ROWS] = []


class Message(Struct, array_like=True, tag=str.lower):
    pass


class Acquire(Message):
    """Become the writer. The reply is a Status. The lease lapses when this connection ends, or goes without a Ping."""

    session: Annotated[bytes, Meta(min_length=16, max_length=16)]
    holder: Label
    take_over: bool = False
    resume: bool = False
    """Succeed only if this session is still the writer."""


class Release(Message):
    session: Name


class Ping(Message):
    """The reply is a Status, whose `version` is that of the snapshot if one is named."""

    snapshot: Label = ""
    flushed: Label = ""
    """A `Status.flush` that the writer has carried out."""


class Lookup(Message):
    parent: Number
    name: Name
    at: Number = NOW


class List(Message):
    parent: Number
    after: Name = b""
    at: Number = NOW


class Stat(Message):
    """Asks for an inode. The reply also has the next few by number, which were often made together with it."""

    inode: Number
    at: Number = NOW


class Map(Message):
    """Asks for a file's inode and its pages."""

    inode: Number
    first_page: Word = 0
    at: Number = NOW


class Have(Message):
    """Asks which of these chunks the disk has no sound copy of. The reply is a Hashes."""

    hashes: Annotated[list[Hash], _CHUNKS]


class Put(Message):
    chunks: Annotated[list[Chunk], _CHUNKS]


class Get(Message):
    hashes: Annotated[list[Hash], _CHUNKS]


class Commit(Message):
    """The reply is a Status. A repeat of the last `number` gets the same answer, and changes nothing."""

    session: Name
    fence: Number
    number: Number
    changes: Changes
    chunks: Annotated[list[Chunk], _CHUNKS] = []
    check_versions: bool = True
    lost: Annotated[list[Hash], _ROWS] = []
    """Chunks that neither side has any more. Reading them fails, but their files can still be changed."""


class Renew(Message):
    csr: Annotated[str, Meta(max_length=4096)]


class Leave(Message):
    """Ends this client's enrollment, so that its key opens nothing any more."""


class Status(Message):
    version: int
    fence: int
    """The writer's fencing number, or 0 if there is no writer."""
    used: int
    limit: int
    """What `used` may grow to: the grant, or less where the owner's budget is nearly spent."""
    grant: int
    next_inode: int
    lease_seconds: float
    servers: list[str]
    flush: str = ""
    """If not empty, the writer is to commit all that it has, and then name this in a Ping."""


class Rows(Message):
    """Answers Lookup, List, Stat and Map. A file of one page comes with that page if it is short."""

    inodes: list[Inode]
    entries: list[Entry]
    pages: list[Page]
    more: bool = False


class Hashes(Message):
    hashes: list[bytes]


class Chunks(Message):
    """Encoded chunks, in the order that they were asked for. A chunk that the disk lacks is empty."""

    chunks: list[memoryview]


class Certificate(Message):
    certificate: str
    authorities: str


class Done(Message):
    pass


class Failure(Message):
    code: str
    """One of the codes at the top of this module."""
    text: str
    hashes: list[bytes] = []
    """With MISSING: the chunks to send first."""
    until: float = 0
    """With HELD: when the lease ends unless it is renewed."""


Request = Acquire | Release | Ping | Lookup | List | Stat | Map | Have | Put | Get | Commit | Renew | Leave
Reply = Status | Rows | Hashes | Chunks | Certificate | Done | Failure


class FailureError(Exception):
    """A Failure as an exception. The server raises it to send that reply, and a client raises it on receiving one."""

    def __init__(self, code: str, text: str, hashes: list[bytes] | None = None, until: float = 0) -> None:
        super().__init__(text)
        self.code = code
        self.failure = Failure(code, text, hashes or [], until)


_encoder = msgspec.msgpack.Encoder()
_requests: msgspec.msgpack.Decoder[Request] = msgspec.msgpack.Decoder(Request)
_replies: msgspec.msgpack.Decoder[Reply] = msgspec.msgpack.Decoder(Reply)


def framed(message: Message) -> bytearray:
    frame = bytearray(_HEADER.size)
    _encoder.encode_into(message, frame, _HEADER.size)
    _HEADER.pack_into(frame, 0, _MAGIC, _VERSION, len(frame) - _HEADER.size)
    return frame


def read_length(peer: socket) -> int:
    """Reads and checks a frame's header, and returns the length of the message that follows."""
    magic, version, length = _HEADER.unpack(read_exactly(peer, _HEADER.size))
    if magic != _MAGIC:
        raise FailureError(INVALID, "The other side does not speak keepfs's data protocol.")
    if version != _VERSION:
        raise FailureError(
            INVALID,
            f"The other side speaks wire version {version}, and this side {_VERSION}. Upgrade the older keepfs.",
        )
    if length > FRAME_BYTES:
        raise FailureError(INVALID, f"A message of {length:,} bytes is over the limit of {FRAME_BYTES:,}.")
    return int(length)


def read_exactly(peer: socket, length: int) -> bytearray:
    data = bytearray(length)
    view = memoryview(data)
    filled = 0
    while filled < length:
        if not (count := peer.recv_into(view[filled:])):
            raise ConnectionResetError("the connection was closed")
        filled += count
    return data


def parse_request(body: bytes | bytearray) -> Request:
    try:
        return _requests.decode(body)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise FailureError(INVALID, f"A malformed request: {str(error)[:200]}") from None


def read_reply(peer: socket) -> Reply:
    try:
        return _replies.decode(read_exactly(peer, read_length(peer)))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise FailureError(INVALID, f"A malformed reply: {error}") from None


def reuse_large_buffers() -> None:
    """Tells glibc to keep large freed buffers, for the whole process.

    By default it hands each back to the kernel, and the next message pays a fault for every page.
    """
    if sys.platform == "linux":
        import ctypes

        with suppress(OSError, AttributeError):
            set_option = ctypes.CDLL(None).mallopt
            set_option(_MMAP_THRESHOLD, FRAME_BYTES)
            set_option(_TRIM_THRESHOLD, 4 * FRAME_BYTES)
            set_option(_ARENA_MAX, 1)  # otherwise each thread would keep buffers of its own
