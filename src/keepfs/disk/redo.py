"""Turn the records of a killed mount's journal into the changes of one commit."""

from __future__ import annotations

import errno
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from keepfs.disk.cache import Bytes
from keepfs.disk.core.content import Content
from keepfs.disk.core.fetcher import Stored
from keepfs.disk.core.journal import Record
from keepfs.disk.core.pending import Edit, Punched, Shared, Truncated, Written
from keepfs.disk.core.volume import Volume
from keepfs.wire.chunks import packed
from keepfs.wire.limits import FILE_BYTES
from keepfs.wire.messages import ROOT, Changes, Entry, Inode, Page

T = TypeVar("T")
_PATIENCE_SECONDS = 10


class Redo:
    """The last state of all that the records name. What they leave unchanged in a file comes from `volume`."""

    def __init__(self, records: Iterable[Record], volume: Volume | None) -> None:
        self._volume = volume
        self.inodes: dict[int, Inode] = {}
        self._entries: dict[tuple[int, bytes], int] = {}
        self.chunks: dict[bytes, bytes] = {}
        self.incomplete: set[int] = set()
        """The files that lack parts, since the server is not at hand or no longer has them as they were."""
        edits = defaultdict[int, list[Edit]](list)
        for record in records:
            self.inodes |= {inode.number: inode for inode in record.inodes}
            self._entries |= {(entry.parent, entry.name): entry.inode for entry in record.entries}
            for edit in record.edits:
                edits[edit.inode].append(edit)
        self.contents = {number: self._content(number, edits[number]) for number in edits if self.inodes[number].links}

    def changes(self) -> Changes:
        numbers = self._new_numbers()
        changes = Changes(removed=[(number, 0) for number, inode in self.inodes.items() if not inode.links])
        changes.inodes = [replace(one, number=numbers.get(n, n)) for n, one in self.inodes.items() if one.links]
        changes.entries = [Entry(parent, name, numbers.get(n, n)) for (parent, name), n in self._entries.items()]
        for n, content in sorted(self.contents.items()):
            changes.pages += [
                Page(numbers.get(n, n), at, packed(content.page(at))) for at in sorted(content.changed_pages)
            ]
        return changes

    def paths(self) -> dict[int, bytes]:
        """A path for each changed file. Where the known names do not lead to the root, it starts at `inode-N`."""
        above = {number: place for place, number in self._entries.items() if number}

        def path(number: int) -> bytes:
            names: list[bytes] = []
            while number in above and len(names) <= len(above):
                number, name = above[number]
                names.append(name)
            return b"/".join(reversed(names if number == ROOT else [*names, b"inode-%d" % number]))

        folders = [ROOT]
        while (volume := self._volume) and folders and any(path(n).startswith(b"inode-") for n in self.contents):
            folder, inventory = folders.pop(0), volume.inventory
            with suppress(OSError):
                for name, number in self._run(
                    partial(inventory.names, self._run(partial(inventory.node, folder)))
                ).items():
                    above.setdefault(number, (folder, name))
                    if stat.S_ISDIR(self._run(partial(inventory.node, number)).inode.mode):
                        folders.append(number)
        return {number: path(number) for number in self.contents}

    def _content(self, number: int, edits: list[Edit]) -> Content:
        stored = self._stored(number)
        emptied = [at for at, edit in enumerate(edits) if edit == Truncated(number, 0)]
        if not stored and not emptied:
            self.incomplete.add(number)
        content = stored or Content()
        for edit in edits[max(emptied, default=0) :]:
            try:
                self._run(partial(self._apply, content, edit))
            except OSError:
                self.incomplete.add(number)
        content.seal(self.chunks)
        return content

    def _apply(self, content: Content, edit: Edit) -> None:
        match edit:
            case Written():
                content.write(edit.start, edit.data, self._source)
            case Punched():
                content.punch(edit.start, edit.stop, self._source)
            case Truncated():
                content.remove(edit.size, FILE_BYTES, self._source)
            case Shared():
                self.chunks |= edit.unsent
                content.share(Content([edit.extents]), 0, FILE_BYTES)

    def _source(self, chunk: Stored) -> Bytes:
        if found := self.chunks.get(chunk.hash):
            return found
        if not self._volume:
            raise OSError(errno.EIO, "The server is not at hand.")
        return self._volume.fetcher.get(chunk)

    def _stored(self, number: int) -> Content | None:
        """A copy of the file as the server has it, unless it was changed after the journal's last record of it."""
        if not (volume := self._volume) or number >= volume.next_inode:
            return None
        with suppress(OSError):
            node = self._run(partial(volume.inventory.node, number))
            if node.inode.version == self.inodes[number].version or node.inode.ctime <= self.inodes[number].ctime:
                return Content([packed(self._run(partial(volume.inventory.content, node)).extents())])
        return None

    def _new_numbers(self) -> dict[int, int]:
        """New numbers for files that had no name on the server, which has since removed them."""
        if not (volume := self._volume):
            return {}
        gone = []
        for number in filter(volume.next_inode.__gt__, self.contents):
            try:
                self._run(partial(volume.inventory.node, number))
            except OSError:
                gone.append(number)
        return {number: new for new, number in enumerate(gone, max(volume.next_inode, *self.inodes) + 1)}

    def _run(self, operation: Callable[[], T]) -> T:
        return self._volume.run(operation, patience=_PATIENCE_SECONDS) if self._volume else operation()
