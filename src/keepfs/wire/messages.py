"""The data plane's requests and replies. None names a disk: the client's certificate does.

Each is a MessagePack array, tag first. A later version may add fields at the end, with defaults.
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

# The data plane's requests and replies. None names a disk: the client's certificate does.
#
# Each is a MessagePack array, tag first. A later version may add fields at the end, with defaults.

ROOT = 1
SERVER_NAME = "data-plane.keepfs.invalid"
"""In every data plane's certificate. A client trusts only the authority that enrolled it, so no real name is needed."""
NOW = 0
"""As `at`: the disk as it is, and not a snapshot."""

Number = Annotated[int, Meta(ge=0, lt=1 << 62)]
Word = Annotated[int, Meta(ge=0, lt=1 << 32)]
Time = Annotated[int, Meta(ge=-(1 << 63), le=(1 << 63) - 1)]
Name = Annotated[bytes, Meta(max_length=limits.NAME_BYTES)]
Hash = Annotated[bytes, Meta(min_length=32, max_length=32)]
Label = Annotated[str, Meta(max_length=200, pattern=r"\A[^\x00-\x1f\x7f]*\Z")]
_ROWS, _CHUNKS = Meta(max_length=limits.COMMIT_ROWS), Meta(max_length=limits.TRANSFER_CHUNKS)


class Inode(Struct, array_like=True, gc=False):
    number: Number
    mode: Annotated[int, Meta(ge=0, lt=1 << 16)]
    uid: Word = 0
    gid: Word = 0
    links: Annotated[int, Meta(ge=0, le=limits.LINKS)] = 0
    """How many entries name it. With none it is an orphan, kept until its writer lets go."""
    size: Annotated[int, Meta(ge=0, le=limits.FILE_BYTES)] = 0
    """A file's bytes, or a folder's entries."""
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
    """In a commit, none removes the page."""


class Chunk(Struct, array_like=True, gc=False):
    hash: Hash
    size: Word
    encoded: memoryview


class Changes(Struct, array_like=True):
    """The new state of all that changed. It is applied whole or not at all."""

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


class Lookup(Message):
    parent: Number
    name: Name
    at: Number = NOW


class List(Message):
    parent: Number
    after: Name = b""
    at: Number = NOW


class Stat(Message):
    """An inode, and the next few by number, which were often made with it."""

    inode: Number
    at: Number = NOW


class Map(Message):
    """A file's inode and its pages."""

    inode: Number
    first_page: Word = 0
    at: Number = NOW


class Have(Message):
    """The reply is the Hashes that this disk lacks."""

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


class Status(Message):
    version: int
    fence: int
    """The writer's, or 0 if there is none."""
    used: int
    limit: int
    """What `used` may grow to: the grant, or less where the owner's budget is nearly spent."""
    grant: int
    next_inode: int
    lease_seconds: float
    servers: list[str]


class Rows(Message):
    """Answers Lookup, List, Stat and Map. A file of one page comes with that page if it is short."""

    inodes: list[Inode]
    entries: list[Entry]
    pages: list[Page]
    more: bool = False


class Hashes(Message):
    hashes: list[bytes]


class Chunks(Message):
    """Encoded, in the order asked for. One that the disk lacks is empty."""

    chunks: list[memoryview]


class Certificate(Message):
    certificate: str
    authorities: str


class Done(Message):
    pass


class Failure(Message):
    code: str
    """One of the constants below."""
    text: str
    hashes: list[bytes] = []
    """With MISSING: the chunks to send first."""
    until: float = 0
    """With HELD: when the lease ends unless it is renewed."""


INVALID, DENIED, NOT_FOUND, HELD, FENCED, CONFLICT = "invalid", "denied", "not_found", "held", "fenced", "conflict"
QUOTA, MISSING, FULL, UNAVAILABLE, SPENT = "quota", "missing", "full", "unavailable", "spent"

Request = Acquire | Release | Ping | Lookup | List | Stat | Map | Have | Put | Get | Commit | Renew
Reply = Status | Rows | Hashes | Chunks | Certificate | Done | Failure


class FailureError(Exception):
    """A Failure, on its way to the wire or from it."""

    def __init__(self, code: str, text: str, hashes: list[bytes] | None = None, until: float = 0) -> None:
        super().__init__(text)
        self.code = code
        self.failure = Failure(code, text, hashes or [], until)


# A frame: `KFS`, a version byte, a 32-bit big-endian length, and one message. Requests and replies take turns.

# A frame: `KFS`, a version byte, a 32-bit big-endian length, and one message. Requests and replies take turns.

VERSION = 1
_MAGIC = b"KFS"
_HEADER = struct.Struct(">3sBI")
_encoder = msgspec.msgpack.Encoder()
_requests: msgspec.msgpack.Decoder[Request] = msgspec.msgpack.Decoder(Request)
_replies: msgspec.msgpack.Decoder[Reply] = msgspec.msgpack.Decoder(Reply)


def framed(message: Message) -> bytearray:
    frame = bytearray(_HEADER.size)
    _encoder.encode_into(message, frame, _HEADER.size)
    _HEADER.pack_into(frame, 0, _MAGIC, VERSION, len(frame) - _HEADER.size)
    return frame


def read_length(peer: socket) -> int:
    magic, version, length = _HEADER.unpack(read_exactly(peer, _HEADER.size))
    if magic != _MAGIC:
        raise FailureError(INVALID, "The other side does not speak keepfs's data protocol.")
    if version != VERSION:
        raise FailureError(INVALID, f"Wire versions {version} and {VERSION} met. Upgrade the older keepfs.")
    if length > FRAME_BYTES:
        raise FailureError(INVALID, f"A message of {length:,} bytes is over the limit of {FRAME_BYTES:,}.")
    return int(length)


def read_exactly(peer: socket, length: int) -> bytearray:
    data = bytearray(length)
    view, filled = memoryview(data), 0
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


# Let a process that moves many large messages reuse their memory.

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def reuse_large_buffers() -> None:
    """glibc hands each one back to the kernel, and pays a fault for every page of the next. For a whole process."""
    if sys.platform == "linux":
        import ctypes

        with suppress(OSError, AttributeError):
            set_option = ctypes.CDLL(None).mallopt
            set_option(_MMAP_THRESHOLD, FRAME_BYTES)
            set_option(_TRIM_THRESHOLD, 4 * FRAME_BYTES)
            set_option(_ARENA_MAX, 1)  # or each thread would keep its own
