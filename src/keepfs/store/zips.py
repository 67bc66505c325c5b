"""Take a few files out of a zip, or put a few in, and copy the others as they are packed.

`zipfile` can only unpack and pack them all again, which takes seconds for a large snapshot.
"""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from struct import Struct, pack, unpack_from

_ENTRY = Struct("<4s6xH4xIIIHHH8xI")  # of the directory: mark, method, checksum, two sizes, three lengths, offset
_OFFSET = Struct("<I")
_OFFSET_AT, _IS_ELSEWHERE = 42, 0xFFFF_FFFF


class Packed:
    """A zip in memory. A damaged one raises ValueError, `struct.error` or `zlib.error`, and so does one over 2 GiB."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        end = data.rindex(b"PK\5\6")
        if data[end - 20 : end - 16] == b"PK\6\7":  # it has over 65,535 files
            size, start = unpack_from("<QQ", data, end - 20 - 16)
        else:
            size, start = unpack_from("<II", data, end + 12)
        self.directory_start = at = start
        self.entries: dict[bytes, tuple[int, int, int, int]] = {}
        """By name: the checksum, where the file starts, and where its entry in the directory starts and ends."""
        while at < start + size:
            mark, _, checksum, _, _, name, extra, comment, offset = _ENTRY.unpack_from(data, at)
            if mark != b"PK\1\2" or offset == _IS_ELSEWHERE:
                raise ValueError("not an entry")
            named = at + _ENTRY.size + name
            self.entries[data[at + _ENTRY.size : named]] = (checksum, offset, at, named + extra + comment)
            at = named + extra + comment

    def read(self, name: bytes, limit: int) -> bytes:
        _, method, checksum, size, _, _, _, _, offset = _ENTRY.unpack_from(self.data, self.entries[name][2])
        start = offset + 30 + sum(unpack_from("<HH", self.data, offset + 26))
        data = self.data[start : start + size]
        data = zlib.decompressobj(-15).decompress(data, limit) if method else data
        if zlib.crc32(data) != checksum:
            raise ValueError("wrong checksum")
        return data

    def edited(self, without: set[bytes], added: Mapping[str, bytes]) -> Iterator[bytes | memoryview]:
        """The parts of a zip that lacks some files and has others, which replace any of the same name.

        Those are not compressed, which would take longer than all the rest.
        """
        with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_STORED) as archive:
            for path, data in added.items():
                archive.writestr(path, data)
        new = Packed(buffer.getvalue())
        directory, written, count = bytearray(), 0, 0
        for source, dropped in ((self, without | new.entries.keys()), (new, set())):
            view = memoryview(source.data)
            places = sorted((offset, at, end, name) for name, (_, offset, at, end) in source.entries.items())
            run = None  # where the files start that have been kept since the last one that was dropped
            for offset, at, end, name in (*places, (source.directory_start, 0, 0, None)):
                if name is not None and name not in dropped:
                    run = offset if run is None else run
                    directory += view[at:end]
                    _OFFSET.pack_into(directory, len(directory) - (end - at) + _OFFSET_AT, written + offset - run)
                    count += 1
                elif run is not None:
                    yield view[run:offset]
                    written, run = written + offset - run, None
        yield bytes(directory)
        size = len(directory)
        if count >= 0xFFFF:
            yield pack("<4sQHHIIQQQQ", b"PK\6\6", 44, 45, 45, 0, 0, count, count, size, written)
            yield pack("<4sIQI", b"PK\6\7", 0, written + size, 1)
        yield pack("<4sHHHHIIH", b"PK\5\6", 0, 0, min(count, 0xFFFF), min(count, 0xFFFF), size, written, 0)
