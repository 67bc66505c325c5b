"""Chunks, and the extents that say where they lie in a file.

A chunk is a piece of a file, named by its BLAKE3 hash. It is sent and stored as one codec byte and a payload.

An extent is (offset, size, hash), and a range that no extent covers is a hole. Extents are kept in pages, by the 64 MiB
of the file in which each starts. So a small change to a large file sends one page, and not the whole list.
"""

from __future__ import annotations

import struct
import threading
from collections.abc import Iterable, Iterator

import zstandard
from blake3 import blake3

from keepfs.wire.limits import CHUNK_BYTES

_RAW, _ZSTD = b"\0", b"\1"
_SAMPLE_BYTES = 8192

PAGE_SPAN = 64 << 20
_EXTENT = struct.Struct("<QI32s")
EXTENT_BYTES = _EXTENT.size

Extent = tuple[int, int, bytes]


class _Codecs(threading.local):
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor(max_window_size=CHUNK_BYTES)


_codecs = _Codecs()


def hash_of(data: bytes | bytearray | memoryview) -> bytes:
    return blake3(data).digest()


def encode(data: bytes) -> bytes:
    """Compresses a chunk if that makes it smaller, and puts the codec's byte in front."""
    compress = _codecs.compressor.compress
    middle = len(data) // 2
    # Archives, media and weights do not shrink, and a sample shows that at a fraction of the cost.
    if middle > 2 * _SAMPLE_BYTES and len(compress(data[middle : middle + _SAMPLE_BYTES])) >= _SAMPLE_BYTES:
        return _RAW + data
    smaller = compress(data)
    return _ZSTD + smaller if len(smaller) < len(data) else _RAW + data


def decode(encoded: bytes | memoryview, digest: bytes, size: int) -> bytes | memoryview | None:
    """The chunk's bytes, or None unless they have this hash and size. It never expands them to more than `size`."""
    if not 0 < size <= CHUNK_BYTES or not 1 < len(encoded) <= size + 1:
        return None
    codec, payload = encoded[:1], memoryview(encoded)[1:]
    data: bytes | memoryview = payload
    if codec == _ZSTD:
        try:
            if zstandard.frame_content_size(payload) != size:
                return None
            data = _codecs.decompressor.decompress(payload, allow_extra_data=False)
        except zstandard.ZstdError:
            return None
    elif codec != _RAW:
        return None
    return data if len(data) == size and hash_of(data) == digest else None


def packed(extents: Iterable[Extent]) -> bytes:
    """Extents as the bytes of a page."""
    return b"".join([_EXTENT.pack(*extent) for extent in extents])


def unpacked(page: bytes) -> Iterator[Extent]:
    return _EXTENT.iter_unpack(page)
