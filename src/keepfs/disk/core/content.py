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
"""Returns a chunk's bytes, or raises Wait."""

_NO_BUFFERS = FILE_BYTES, 0
_SMALLEST = 32 * KIB
# Chunks come out at about 140 KiB. At twice that, one inserted byte sometimes shipped more than 1 MiB.
_AVERAGE = 128 * KIB


class Content:
    """The pieces of a file in order of offset. A piece is a stored chunk or a buffer."""

    __slots__ = (
        "_buffer_span",
        "_pieces",
        "_starts",
        "asked_until",
        "buffered",
        "changed_pages",
        "read_from",
        "read_until",
    )

    def __init__(self, pages: Iterable[bytes] = ()) -> None:
        found = [extent for page in pages for extent in chunks.unpacked(page)]
        self._starts = [start for start, _, _ in found]
        self._pieces: list[Piece] = [Stored(size, digest) for _, size, digest in found]
        self._buffer_span = _NO_BUFFERS  # a range of offsets that covers every buffer
        self.buffered = 0
        self.changed_pages: set[int] = set()
        self.read_from = self.read_until = self.asked_until = 0  # for reading ahead

    def read(self, start: int, stop: int, source: Source) -> list[Bytes | bytearray]:
        """The bytes of a range, in parts. Holes read as zeros."""
        parts: list[Bytes | bytearray] = []
        for at, piece in self._overlapping(start, stop):
            if at > start:
                parts.append(bytes(at - start))
                start = at
            data = piece if isinstance(piece, bytearray) else memoryview(source(piece))
            parts.append(data[start - at : stop - at])
            start += len(parts[-1])
        return [*parts, bytes(stop - start)] if start < stop else parts

    def stored(self, start: int, stop: int) -> list[Stored]:
        """The stored chunks that overlap a range."""
        return [piece for _, piece in self._overlapping(start, stop) if isinstance(piece, Stored)]

    def blocks(self, start: int, stop: int) -> int:
        """Count the blocks that begin in this range and hold data."""
        return sum(blocks_between(*span) for span in self._spans(start, stop))

    def new_blocks(self, start: int, stop: int) -> int:
        """Count the blocks that a write to this range would add."""
        start -= start % BLOCK
        return blocks_between(start, stop) - self.blocks(start, stop)

    def seek(self, offset: int, size: int, *, hole: bool) -> int:
        """The next offset of data or of a hole, as lseek gives it. A block with any data in it counts as data."""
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
        stop = start + len(data)
        starts = self._starts
        pieces = self._pieces
        # An append makes the last chunk a buffer again, and then extends that buffer.
        if pieces and isinstance(stored := pieces[-1], Stored) and starts[-1] + stored.size == start:
            try:
                self._replace(len(pieces) - 1, len(pieces), [(starts[-1], bytearray(source(stored)))])
            except OSError:  # the last chunk is damaged, which need not stop an append
                self._replace(len(pieces), len(pieces), [(start, bytearray())])
        if pieces and isinstance(last := pieces[-1], bytearray) and starts[-1] + len(last) == start:
            last += data
            self._note_buffer(start, stop, len(data))
            return
        self._make_writable(start, stop, source)
        for at, piece in self._overlapping(start, stop):
            assert isinstance(piece, bytearray)
            low, high = max(at, start), min(at + len(piece), stop)
            piece[low - at : high - at] = data[low - start : high - start]

    def remove(self, start: int, stop: int, source: Source) -> None:
        """Turn a range into a hole. `stop` must be on a block boundary, or past the end."""
        first, last = self._range(start, stop)
        kept: list[tuple[int, Piece]] = []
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
        """Append a range of another file's pieces, without copying their bytes."""
        self._replace(len(self._pieces), len(self._pieces), list(other._overlapping(start, stop)))

    def seal(
        self, unsent: dict[bytes, bytes], open_from: int | None = None, *, has_advanced: bool = False
    ) -> int | None:
        """Turn the buffers into chunks, and add those to `unsent`.

        `open_from` says that the file has only grown since that offset. Its last piece, whose end is not a boundary
        chosen by content, then stays a buffer, provided that a chunk before it is new or the file `has_advanced`
        already. Returns where that piece starts, or None if everything was sealed.
        """
        first, last = self._range(*self._buffer_span)
        self._buffer_span = _NO_BUFFERS
        left_open = None
        for at, run in self._runs(first, last):
            cuts = [0, *_cuts(run)]
            stop = at + len(run)
            is_growing = open_from is not None and stop == self._end and at + cuts[-2] >= open_from
            if is_growing and (has_advanced or len(cuts) > 2):
                cuts.pop()
                left_open = at + cuts[-1]
            elif stop < self._end and _ends_in_a_scrap(cuts):
                del cuts[-2]  # or overwrites would splinter the file into tiny chunks
            sealed: list[tuple[int, Piece]] = []
            with memoryview(run) as view:
                for low, high in pairwise(cuts):
                    data = bytes(view[low:high])
                    digest = hash_of(data)
                    unsent.setdefault(digest, data)
                    sealed.append((at + low, Stored(high - low, digest)))
            tail = [] if left_open is None else [(left_open, run[cuts[-1] :])]
            self._replace(*self._range(at, stop), sealed + tail)
        return left_open

    def page(self, number: int) -> list[Extent]:
        """The stored extents that start in one page of the file."""
        return self.extents(*self._page_range(number))

    def extents(self, first: int = 0, last: int | None = None) -> list[Extent]:
        placed = zip(self._starts[first:last], self._pieces[first:last], strict=True)
        return [(at, piece.size, piece.hash) for at, piece in placed if isinstance(piece, Stored)]

    def pieces_from(self, start: int) -> tuple[list[Extent], list[tuple[int, bytes]]]:
        """The stored extents from an offset on, and the buffers with their offsets."""
        buffers = [(at, bytes(one)) for at, one in self._overlapping(start, FILE_BYTES) if isinstance(one, bytearray)]
        return self.extents(*self._range(start, FILE_BYTES)), buffers

    def page_bytes(self, number: int) -> int:
        """The size of a page's extents once they are packed."""
        first, last = self._page_range(number)
        return (last - first) * chunks.EXTENT_BYTES

    @property
    def _end(self) -> int:
        return self._starts[-1] + _size(self._pieces[-1]) if self._pieces else 0

    def _make_writable(self, start: int, stop: int, source: Source) -> None:
        """Cover the range with buffers. A chunk that the write extends becomes one too."""
        low = start - start % BLOCK
        first, last = self._range(low, stop)
        if first and self._starts[first - 1] + _size(self._pieces[first - 1]) == low and not self.blocks(low, low + 1):
            first -= 1
        loose: list[tuple[int, Piece]] = []
        filled = low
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
        """Yield each run of adjacent buffers among these pieces, as its offset and one joined buffer."""
        start = 0
        stop = -1
        run: list[bytearray] = []
        sentinel = -2, bytearray()  # adjacent to nothing, so it ends the last run
        for at, piece in [*zip(self._starts[first:last], self._pieces[first:last], strict=True), sentinel]:
            if isinstance(piece, bytearray):
                if at != stop:
                    if run:
                        yield start, run[0] if len(run) == 1 else bytearray().join(run)
                    start, run = at, []
                run.append(piece)
                stop = at + len(piece)

    def _replace(self, first: int, last: int, placed: list[tuple[int, Piece]]) -> None:
        """Put `placed`, as offsets and pieces, in the place of the pieces from index `first` up to `last`."""
        for at, piece in zip(self._starts[first:last], self._pieces[first:last], strict=True):
            self.changed_pages.add(at // chunks.PAGE_SPAN)
            if isinstance(piece, bytearray):
                self.buffered -= len(piece)
        self._starts[first:last] = [at for at, _ in placed]
        self._pieces[first:last] = [piece for _, piece in placed]
        for at, piece in placed:
            self.changed_pages.add(at // chunks.PAGE_SPAN)
            if isinstance(piece, bytearray):
                self._note_buffer(at, at + len(piece), len(piece))

    def _note_buffer(self, start: int, stop: int, added: int) -> None:
        self._buffer_span = min(self._buffer_span[0], start), max(self._buffer_span[1], stop)
        self.buffered += added

    def _range(self, start: int, stop: int) -> tuple[int, int]:
        """The first index of the pieces that overlap a range of offsets, and the index after the last."""
        first = bisect_right(self._starts, start)
        if first and self._starts[first - 1] + _size(self._pieces[first - 1]) > start:
            first -= 1
        if start >= stop:
            return first, first
        return first, max(first, bisect_left(self._starts, stop))

    def _page_range(self, number: int) -> tuple[int, int]:
        start = number * chunks.PAGE_SPAN
        return bisect_left(self._starts, start), bisect_left(self._starts, start + chunks.PAGE_SPAN)

    def _spans(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        return ((max(at, start), min(at + _size(piece), stop)) for at, piece in self._overlapping(start, stop))

    def _overlapping(self, start: int, stop: int) -> Iterator[tuple[int, Piece]]:
        return ((self._starts[n], self._pieces[n]) for n in range(*self._range(start, stop)))


def _size(piece: Piece) -> int:
    return len(piece) if isinstance(piece, bytearray) else piece.size


def _ends_in_a_scrap(cuts: list[int]) -> bool:
    """Whether the last chunk is undersized, and there is room to join it to the chunk before."""
    return len(cuts) > 2 and cuts[-1] - cuts[-2] < _SMALLEST <= CHUNK_BYTES - (cuts[-2] - cuts[-3])


def _cuts(run: bytearray) -> list[int]:
    """The offset at which each chunk of the buffer ends."""
    if len(run) <= _SMALLEST:
        return [len(run)]
    cutter = FastCDC(_AVERAGE, min_size=_SMALLEST, max_size=CHUNK_BYTES, normalized_chunking=2)
    return [chunk.offset + chunk.length for chunk in cutter.cut_buf(run)]
