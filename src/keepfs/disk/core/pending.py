"""What has changed since the last commit.

A batch holds the present state of everything that changed, so each commit is a state that the disk really was in.
Changes are counted in ticks: each change raises the tick by one.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from keepfs.disk.core.inventory import Node
from keepfs.wire.chunks import packed
from keepfs.wire.limits import MIB, xattr_bytes
from keepfs.wire.messages import Changes, Entry, Page

# Sending starts at these sizes of data and of metadata.
_SEND_BYTES = 24 * MIB
_SEND_ROW_BYTES = MIB // 2
# Writers wait at these. A commit's rows must fit in one frame.
_MOST_BYTES = 64 * MIB
_MOST_ROW_BYTES = 4 * MIB
_SEAL_BYTES = 2 * MIB
# The estimated size of each kind of row.
_INODE_BYTES = 160
_REMOVAL_BYTES = 48
_ENTRY_BYTES = 48


@dataclass
class Batch:
    changes: Changes
    chunks: dict[bytes, bytes]
    """The chunks that the changes name and that no commit has carried, by hash."""
    tick: int
    """The batch holds every change up to this tick."""
    is_suspect: bool = False
    """The server lacked a chunk that it was thought to have."""


class _Edit(Struct, array_like=True, tag=str.lower):
    inode: int


class Written(_Edit):
    start: int
    data: bytes


class Punched(_Edit):
    start: int
    stop: int


class Truncated(_Edit):
    size: int


class Shared(_Edit):
    """Stored chunks were appended."""

    extents: bytes
    unsent: dict[bytes, bytes]


Edit = Written | Punched | Truncated | Shared


@dataclass
class Latest:
    """The changes that the journal has yet to record."""

    nodes: dict[int, Node] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)

    def clear(self) -> None:
        self.nodes.clear()
        self.entries.clear()
        self.edits.clear()


@dataclass
class _Stream:
    """The latest changes were all appends to this file, from `start` on."""

    file: Node
    start: int
    has_advanced: bool = False


@dataclass
class _Marks:
    """Which nodes, entries and pages have changed, and about how many bytes of data and of rows that makes."""

    nodes: dict[int, Node] = field(default_factory=dict)
    entries: dict[tuple[int, bytes], int] = field(default_factory=dict)
    pages: set[tuple[int, int]] = field(default_factory=set)
    bytes: int = 0
    row_bytes: int = 0

    def joined(self, later: _Marks) -> _Marks:
        return _Marks(self.nodes | later.nodes, self.entries | later.entries, self.pages | later.pages)


class Pending:
    """The changes that the server has not confirmed. Used under the volume's lock."""

    def __init__(self, unsent: dict[bytes, bytes]) -> None:
        self._unsent = unsent
        self._fresh = _Marks()  # in no batch yet
        self._cut = _Marks()  # in a batch that is not confirmed
        self._stream: _Stream | None = None
        self.tick = 0
        self.latest: Latest | None = None
        """None unless a journal is kept."""
        self.since: float | None = None
        """When the oldest change that is in no batch was made."""

    def __contains__(self, number: object) -> bool:
        return number in self._fresh.nodes or number in self._cut.nodes

    def __iter__(self) -> Iterator[Node]:
        return iter(self._cut.joined(self._fresh).nodes.values())

    def __bool__(self) -> bool:
        return bool(self._fresh.nodes or self._cut.nodes)

    @property
    def is_large(self) -> bool:
        """Whether enough has gathered to send it without delay."""
        return self._fresh.bytes >= _SEND_BYTES or self._fresh.row_bytes >= _SEND_ROW_BYTES

    @property
    def is_full(self) -> bool:
        """Whether writers must wait."""
        fresh, cut = self._fresh, self._cut
        return fresh.bytes + cut.bytes >= _MOST_BYTES or fresh.row_bytes + cut.row_bytes >= _MOST_ROW_BYTES

    @property
    def is_overfull(self) -> bool:
        """Whether even changes that free space must wait, since a larger batch might not fit in a commit."""
        fresh, cut = self._fresh, self._cut
        return fresh.bytes + cut.bytes >= 2 * _MOST_BYTES or fresh.row_bytes + cut.row_bytes >= 2 * _MOST_ROW_BYTES

    @property
    def has_new_removals(self) -> bool:
        return any(node.is_gone for node in self._fresh.nodes.values())

    def changed(self, node: Node, row_bytes: int = 0) -> None:
        marks = self._fresh
        inode = node.inode
        if inode.number not in marks.nodes:
            marks.nodes[inode.number] = node
            row_bytes += _INODE_BYTES + len(inode.target) + (xattr_bytes(inode.xattrs) if inode.xattrs else 0)
        marks.row_bytes += row_bytes
        if self.latest:
            self.latest.nodes[inode.number] = node
        self.tick += 1
        self._stream = None
        self.since = self.since or time.monotonic()

    def named(self, folder: Node, name: bytes, number: int) -> None:
        """Note that a name in a folder now leads to inode `number`, or was removed if that is 0."""
        self._fresh.entries[folder.inode.number, name] = number
        self.changed(folder, _ENTRY_BYTES + len(name))
        if self.latest:
            self.latest.entries.append(Entry(folder.inode.number, name, number))

    def edited(self, edit: Edit) -> None:
        if self.latest:
            self.latest.edits.append(edit)

    def restate(self, file: Node, start: int) -> None:
        """Give the journal all that a file holds from `start` on, which is where one of its pieces begins."""
        if self.latest and (content := file.content):
            number = file.inode.number
            extents, buffers = content.pieces_from(start)
            unsent = {digest: self._unsent[digest] for _, _, digest in extents if digest in self._unsent}
            self.latest.edits += [Truncated(number, start), Shared(number, packed(extents), unsent)]
            self.latest.edits += [Written(number, at, data) for at, data in buffers]

    def written(self, file: Node, buffered: int, appended_at: int | None = None) -> None:
        """Note that a file's contents changed. `buffered` is the number of bytes by which its buffers grew."""
        stream = self._stream
        self.changed(file)
        self._fresh.bytes += max(0, buffered)
        self._take_pages(file)
        if appended_at is None:
            return
        if not stream or stream.file is not file:
            stream = _Stream(file, appended_at)
        self._stream = stream
        if file.content and file.content.buffered >= _SEAL_BYTES:  # seal now, while the last batch is being sent
            file.content.seal(self._unsent, stream.start)
            stream.has_advanced = True
            self._take_pages(file)

    def cut(self, *, whole: bool) -> Batch:
        """Make the next batch. It includes whatever an earlier batch held that was not confirmed.

        Unless `whole`, a file that is streaming in is cut at its last true chunk boundary, as if its writer had only
        got that far. Its tail would be a chunk that no later version uses, and that a copy of the file would have to
        ship.
        """
        stream = None if whole else self._stream
        self._stream = None
        left_open = self._seal(stream)
        self._cut = self._cut.joined(self._fresh)
        self._fresh = _Marks()
        self.since = None
        batch = self._batch(self._cut)
        self._unsent.clear()
        self._unsent.update(batch.chunks)
        self._cut.bytes = sum(map(len, batch.chunks.values()))
        self._cut.row_bytes = _row_bytes(batch.changes)
        if stream and left_open is not None:
            streamed = next(inode for inode in batch.changes.inodes if inode.number == stream.file.inode.number)
            streamed.size = left_open
            batch.tick = 0  # the batch lacks the tail, so it must satisfy no fsync
            self.written(stream.file, 0, appended_at=left_open)
            self.restate(stream.file, left_open)
        return batch

    def confirm(self, batch: Batch, version: int) -> None:
        """Note that the server has committed the batch, as this version of the disk."""
        for node in self._cut.nodes.values():
            node.inode.version = version
        for digest in batch.chunks:
            self._unsent.pop(digest, None)
        self._cut = _Marks()

    def everything(self) -> Batch:
        """All unconfirmed changes, for the rescue file. A batch that is being sent is not disturbed."""
        self._stream = None
        self._seal(None)
        return self._batch(self._cut.joined(self._fresh))

    def _seal(self, stream: _Stream | None) -> int | None:
        """Turn every changed file's buffers into chunks. Returns where the stream's unsealed tail starts, if any."""
        left_open = None
        for node in self._fresh.nodes.values():
            if node.content and node.content.buffered:
                if stream and stream.file is node:
                    left_open = node.content.seal(self._unsent, stream.start, has_advanced=stream.has_advanced)
                else:
                    node.content.seal(self._unsent)
                self._take_pages(node)
        return left_open

    def _take_pages(self, file: Node) -> None:
        marks = self._fresh
        content = file.content
        while content and content.changed_pages:
            page = content.changed_pages.pop()
            key = file.inode.number, page
            if key not in marks.pages:
                marks.pages.add(key)
                marks.row_bytes += _ENTRY_BYTES + content.page_bytes(page)

    def _batch(self, marks: _Marks) -> Batch:
        changes = Changes()
        chunks: dict[bytes, bytes] = {}
        unsent = self._unsent
        for number, node in marks.nodes.items():
            if node.is_gone:
                changes.removed.append((number, node.inode.version))
            else:
                changes.inodes.append(replace(node.inode))
        changes.entries = [Entry(parent, name, number) for (parent, name), number in marks.entries.items()]
        for number, page in sorted(marks.pages):
            if content := marks.nodes[number].content:
                found = content.page(page)
                changes.pages.append(Page(number, page, packed(found)))
                chunks |= {digest: unsent[digest] for _, _, digest in found if digest in unsent}
        return Batch(changes, chunks, self.tick)


def _row_bytes(changes: Changes) -> int:
    inodes = sum(_INODE_BYTES + len(inode.target) + xattr_bytes(inode.xattrs) for inode in changes.inodes)
    entries = sum(_ENTRY_BYTES + len(entry.name) for entry in changes.entries)
    pages = sum(_ENTRY_BYTES + len(page.extents) for page in changes.pages)
    return inodes + entries + pages + _REMOVAL_BYTES * len(changes.removed)
