"""A frame: `KFS`, a version byte, a 32-bit big-endian length, and one message. Requests and replies take turns."""

from __future__ import annotations

import ctypes
import struct
import sys
from contextlib import suppress
from socket import socket

import msgspec

from keepfs.wire.limits import FRAME_BYTES
from keepfs.wire.messages import INVALID, FailureError, Message, Reply, Request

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
        with suppress(OSError, AttributeError):
            set_option = ctypes.CDLL(None).mallopt
            set_option(_MMAP_THRESHOLD, FRAME_BYTES)
            set_option(_TRIM_THRESHOLD, 4 * FRAME_BYTES)
            set_option(_ARENA_MAX, 1)  # or each thread would keep its own
