"""One file's bytes: stored chunks, buffers that were written since, and holes between them.

A write turns the chunks that it touches into buffers. Sealing cuts the buffers by content again, from the old
boundary on, so the same bytes make the same chunks however they were written. Data after a hole starts on a block.
"""

from __future__ import annotations

import errno
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

from pyfastcdc import FastCDC

from keepfs.disk.cache import Bytes
from keepfs.disk.core.fetcher import Stored
from keepfs.disk.core.waits import failure
from keepfs.wire import chunks
from keepfs.wire.chunks import Extent, hash_of
from keepfs.wire.limits import BLOCK, CHUNK_BYTES, FILE_BYTES, KIB, blocks_between

Piece = Stored | bytearray
Source = Callable[[Stored], Bytes]
"""Gives a chunk's bytes, or raises Wait."""

_SMALLEST = 32 * KIB
# About 140 KiB each. At twice that, one inserted byte sometimes shipped more than 1 MiB.
_AVERAGE = 128 * KIB


class Content:
    __slots__ = ("_loose", "_pieces", "_starts", "asked_until", "buffered", "changed_pages", "read_from", "read_until")

    def __init__(self, pages: Iterable[bytes] = ()) -> None:
        found = [extent for page in pages for extent in chunks.unpacked(page)]
        self._starts = [start for start, _, _ in found]
        self._pieces: list[Piece] = [Stored(size, digest) for _, size, digest in found]
        self._loose = FILE_BYTES, 0  # where the buffers are
        self.buffered = 0
        self.changed_pages: set[int] = set()
        self.read_from = self.read_until = self.asked_until = 0  # for reading ahead

    def read(self, start: int, stop: int, source: Source) -> list[Bytes | bytearray]:
        parts = list[Bytes | bytearray]()
        for at, piece in self._overlapping(start, stop):
            if at > start:
                parts.append(bytes(at - start))
                start = at
            data = piece if isinstance(piece, bytearray) else memoryview(source(piece))
            parts.append(data[start - at : stop - at])
            start += len(parts[-1])
        return [*parts, bytes(stop - start)] if start < stop else parts

    def stored(self, start: int, stop: int) -> list[Stored]:
        return [piece for _, piece in self._overlapping(start, stop) if isinstance(piece, Stored)]

    def blocks(self, start: int, stop: int) -> int:
        """Those with data that begin in this range."""
        return sum(blocks_between(*span) for span in self._spans(start, stop))

    def new_blocks(self, start: int, stop: int) -> int:
        """How many a write here would add."""
        start -= start % BLOCK
        return blocks_between(start, stop) - self.blocks(start, stop)

    def seek(self, offset: int, size: int, *, hole: bool) -> int:
        """As lseek does. A block with any data in it is data."""
        if not 0 <= offset < size:
            raise failure(errno.ENXIO)
        for at, piece in self._overlapping(offset - offset % BLOCK, size):
            if not hole:
                return max(at, offset)
            if at > offset:
                break
            offset = -(-(at + _size(piece)) // BLOCK) * BLOCK
        if not hole:
            raise failure(errno.ENXIO)
        return min(offset, size)

    def write(self, start: int, data: Bytes, source: Source) -> None:
        stop, starts, pieces = start + len(data), self._starts, self._pieces
        if pieces and isinstance(stored := pieces[-1], Stored) and starts[-1] + stored.size == start:
            try:
                self._replace(len(pieces) - 1, len(pieces), [(starts[-1], bytearray(source(stored)))])
            except OSError:  # it is damaged, which need not stop an append
                self._replace(len(pieces), len(pieces), [(start, bytearray())])
        if pieces and isinstance(last := pieces[-1], bytearray) and starts[-1] + len(last) == start:
            last += data
            self._note_buffer(start, stop, len(data))
            return
        self._loosen(start, stop, source)
        for at, piece in self._overlapping(start, stop):
            assert isinstance(piece, bytearray)
            low, high = max(at, start), min(at + len(piece), stop)
            piece[low - at : high - at] = data[low - start : high - start]

    def remove(self, start: int, stop: int, source: Source) -> None:
        """Make a hole. `stop` is on a block, or past the end."""
        first, last = self._range(start, stop)
        kept = list[tuple[int, Piece]]()
        for at, piece in self._overlapping(start, stop):
            if at < start or at + _size(piece) > stop:
                data = piece if isinstance(piece, bytearray) else source(piece)
                ends = (at, data[: max(0, start - at)]), (stop, data[stop - at :])
                kept += [(offset, bytearray(part)) for offset, part in ends if part]
        self._replace(first, last, kept)

    def punch(self, start: int, stop: int, source: Source) -> int:
        """Zero a range. Returns how many blocks became a hole."""
        low = min(start + -start % BLOCK, stop)
        high = max(stop - stop % BLOCK, low)
        edges = [span for edge in ((start, low), (high, stop)) for span in self._spans(*edge)]
        # All that could raise Wait is asked for before anything changes.
        near = [chunk for at in (start, stop) for chunk in self.stored(at - BLOCK, at + BLOCK)]
        at_hand = {chunk: source(chunk) for chunk in near}.__getitem__
        for first, last in edges:
            self.write(first, bytes(last - first), at_hand)
        blocks = self.blocks(low, high)
        self.remove(low, high, at_hand)
        return blocks

    def whole_chunks_until(self, start: int, stop: int) -> int:
        """Where the run of stored chunks that lie wholly in this range ends."""
        end = start
        for at, piece in self._overlapping(start, stop):
            if at < start or not isinstance(piece, Stored) or at + piece.size > stop:
                break
            end = at + piece.size
        return end

    def share(self, other: Content, start: int, stop: int) -> None:
        self._replace(len(self._pieces), len(self._pieces), list(other._overlapping(start, stop)))

    def seal(
        self, unsent: dict[bytes, bytes], open_from: int | None = None, *, has_advanced: bool = False
    ) -> int | None:
        """Turn the buffers into chunks, which go in `unsent`.

        If the file has only grown since `open_from`, its last piece, whose end is no true boundary, stays a buffer,
        provided that a chunk before it is new or the file `has_advanced` already. Returns where that piece starts.
        """
        (first, last), self._loose = self._range(*self._loose), (FILE_BYTES, 0)
        left_open = None
        for at, run in self._runs(first, last):
            cuts, stop = [0, *_cuts(run)], at + len(run)
            is_growing = open_from is not None and stop == self._end and at + cuts[-2] >= open_from
            if is_growing and (has_advanced or len(cuts) > 2):
                cuts.pop()
                left_open = at + cuts[-1]
            elif (
                stop < self._end
                and len(cuts) > 2
                and cuts[-1] - cuts[-2] < _SMALLEST <= CHUNK_BYTES - cuts[-2] + cuts[-3]
            ):
                del cuts[-2]  # or overwrites would splinter the file into scraps
            sealed = list[tuple[int, Piece]]()
            with memoryview(run) as view:
                for low, high in pairwise(cuts):
                    unsent.setdefault(digest := hash_of(data := bytes(view[low:high])), data)
                    sealed.append((at + low, Stored(high - low, digest)))
            tail = [] if left_open is None else [(left_open, run[cuts[-1] :])]
            self._replace(*self._range(at, stop), sealed + tail)
        return left_open

    def page(self, number: int) -> list[Extent]:
        return self.extents(*self._page_range(number))

    def extents(self, first: int = 0, last: int | None = None) -> list[Extent]:
        placed = zip(self._starts[first:last], self._pieces[first:last], strict=True)
        return [(at, piece.size, piece.hash) for at, piece in placed if isinstance(piece, Stored)]

    def page_bytes(self, number: int) -> int:
        first, last = self._page_range(number)
        return (last - first) * chunks.EXTENT_BYTES

    @property
    def _end(self) -> int:
        return self._starts[-1] + _size(self._pieces[-1]) if self._pieces else 0

    def _loosen(self, start: int, stop: int, source: Source) -> None:
        """Cover the range with buffers. A chunk that the write extends becomes one too."""
        low = start - start % BLOCK
        first, last = self._range(low, stop)
        if first and self._starts[first - 1] + _size(self._pieces[first - 1]) == low and not self.blocks(low, low + 1):
            first -= 1
        loose, filled = list[tuple[int, Piece]](), low
        for at, piece in zip(self._starts[first:last], self._pieces[first:last], strict=True):
            if at > filled:
                loose.append((filled, bytearray(at - filled)))
            if isinstance(piece, Stored):
                is_overwritten = start <= at and at + piece.size <= stop
                piece = bytearray(piece.size) if is_overwritten else bytearray(source(piece))
            loose.append((at, piece))
            filled = at + len(piece)
        self._replace(first, last, [*loose, (filled, bytearray(stop - filled))] if filled < stop else loose)

    def _runs(self, first: int, last: int) -> Iterator[tuple[int, bytearray]]:
        """Buffers that touch, joined."""
        start, stop, run = 0, -1, list[bytearray]()
        for at, piece in [*zip(self._starts[first:last], self._pieces[first:last], strict=True), (-2, bytearray())]:
            if isinstance(piece, bytearray):
                if at != stop:
                    if run:
                        yield start, run[0] if len(run) == 1 else bytearray().join(run)
                    start, run = at, []
                run.append(piece)
                stop = at + len(piece)

    def _replace(self, first: int, last: int, placed: list[tuple[int, Piece]]) -> None:
        for at, piece in zip(self._starts[first:last], self._pieces[first:last], strict=True):
            self.changed_pages.add(at // chunks.PAGE_SPAN)
            self.buffered -= len(piece) if isinstance(piece, bytearray) else 0
        self._starts[first:last], self._pieces[first:last] = [at for at, _ in placed], [piece for _, piece in placed]
        for at, piece in placed:
            self.changed_pages.add(at // chunks.PAGE_SPAN)
            if isinstance(piece, bytearray):
                self._note_buffer(at, at + len(piece), len(piece))

    def _note_buffer(self, start: int, stop: int, added: int) -> None:
        self._loose = min(self._loose[0], start), max(self._loose[1], stop)
        self.buffered += added

    def _range(self, start: int, stop: int) -> tuple[int, int]:
        """The indexes of the pieces that overlap it."""
        first = bisect_right(self._starts, start)
        if first and self._starts[first - 1] + _size(self._pieces[first - 1]) > start:
            first -= 1
        return first, max(first, bisect_left(self._starts, stop)) if start < stop else first

    def _page_range(self, number: int) -> tuple[int, int]:
        start = number * chunks.PAGE_SPAN
        return bisect_left(self._starts, start), bisect_left(self._starts, start + chunks.PAGE_SPAN)

    def _spans(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        return ((max(at, start), min(at + _size(piece), stop)) for at, piece in self._overlapping(start, stop))

    def _overlapping(self, start: int, stop: int) -> Iterator[tuple[int, Piece]]:
        return ((self._starts[n], self._pieces[n]) for n in range(*self._range(start, stop)))


def _size(piece: Piece) -> int:
    return len(piece) if isinstance(piece, bytearray) else piece.size


def _cuts(run: bytearray) -> list[int]:
    if len(run) <= _SMALLEST:
        return [len(run)]
    cutter = FastCDC(_AVERAGE, min_size=_SMALLEST, max_size=CHUNK_BYTES, normalized_chunking=2)
    return [chunk.offset + chunk.length for chunk in cutter.cut_buf(run)]
