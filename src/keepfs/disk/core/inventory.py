"""The part of the tree that is in memory. It is loaded as it is needed, so mounting costs the same on any disk.

For the writer, a node in memory is never older than the server's, so a reply never replaces one.
"""

from __future__ import annotations

import errno
import stat
import threading
from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial
from itertools import islice

from keepfs.disk.core.content import Content
from keepfs.disk.core.fetcher import Stored
from keepfs.disk.core.waits import Wait, failure
from keepfs.disk.link import Link
from keepfs.wire.limits import KIB
from keepfs.wire.messages import ROOT, Inode, List, Lookup, Map, Rows, Stat

_MOST_NODES = 150_000
_SMALL_FOLDER = 500
_ENTRIES_PER_LOOKUP = 100  # listing this many costs about as much as looking one up
_SMALL_FILE_BYTES = 128 * KIB
_NEIGHBOURS = 128


class Node:
    """An inode in memory, with as much of its names or its content as has been loaded."""

    __slots__ = ("content", "inode", "is_gone", "is_listed", "misses", "names", "page")

    def __init__(self, inode: Inode) -> None:
        self.inode = inode
        self.names: dict[bytes, int] = {}
        """A folder's entries. Until the folder `is_listed`, a name that is known to be absent maps to 0."""
        self.is_listed = not inode.size
        self.misses = 0  # lookups in this folder that had to ask the server
        self.content: Content | None = None
        self.page: bytes | None = None  # a short file's extents, until they are needed
        self.is_gone = False  # removed, and no longer open


class Inventory:
    """The loaded nodes. The public methods run under the volume's lock, and raise Wait to load what they lack."""

    def __init__(self, link: Link, lock: threading.RLock, at: int, *, is_reader: bool) -> None:
        self._is_reader = is_reader
        self._link = link
        self._lock = lock
        self._at = at
        self._nodes: dict[int, Node] = {}
        self._shrinks = self._changes = 0
        self.may_be_old = False
        """For a reader: a reply that was requested before the disk changed has arrived after `forget_all`."""
        self._listing = threading.Lock()
        self.parents = {ROOT: ROOT}
        """The parent of every folder that was ever reached."""

    def node(self, number: int) -> Node:
        if not (node := self._nodes.get(number)):
            raise self._wait(self._stat, number)
        if node.is_gone:
            raise failure(errno.ESTALE)
        return node

    def at_hand(self, number: int) -> Node | None:
        """The node, if it is already loaded. This never waits."""
        return self._nodes.get(number)

    def add(self, inode: Inode) -> Node:
        node = self._nodes[inode.number] = Node(inode)
        return node

    def child(self, folder: Node, name: bytes) -> Node | None:
        """Find a name in a folder. A folder is listed whole if it is small, or has had many lookups."""
        if (number := folder.names.get(name)) is None and not folder.is_listed:
            folder.misses += 1
            if folder.inode.size <= max(_SMALL_FOLDER, (folder.misses - 1) * _ENTRIES_PER_LOOKUP):
                raise self._wait(self._list, folder)
            raise self._wait(self._lookup, folder, name)
        return self.node(number) if number else None

    def names(self, folder: Node) -> dict[bytes, int]:
        if not folder.is_listed:
            raise self._wait(self._list, folder)
        return folder.names

    def content(self, file: Node) -> Content:
        if not file.content:
            if file.inode.blocks and file.page is None:
                raise self._wait(self._map, file)
            file.content = Content([file.page or b""])
            file.page = None
        return file.content

    def chunks_near(self, file: Node) -> Iterator[Stored]:
        """The chunks of small files that were made at about the same time as this one, and tend to be read with it."""
        if file.inode.size > _SMALL_FILE_BYTES:
            return
        first = file.inode.number - file.inode.number % _NEIGHBOURS
        for number in range(first, first + _NEIGHBOURS):
            if (near := self._nodes.get(number)) and near.page and near.inode.size <= _SMALL_FILE_BYTES:
                yield from self.content(near).stored(0, near.inode.size)

    def paths(self, numbers: Iterable[int]) -> dict[int, bytes]:
        """One path for each inode. Where the loaded folders do not lead to the root, the path starts at `inode-N`."""
        above = {child: (node, name) for node, one in self._nodes.items() for name, child in one.names.items()}

        def path(number: int) -> bytes:
            names: list[bytes] = []
            while number in above:
                number, name = above[number]
                names.append(name)
            return b"/".join(reversed(names if number == ROOT else [*names, b"inode-%d" % number]))

        return {number: path(number) for number in numbers}

    def forget_all(self, *, has_changed: bool = True) -> None:
        """Drop every node. A reader does so when the disk has changed, or its nodes may be old."""
        self._nodes = {}
        self.may_be_old = False
        if has_changed:
            self._changes += 1

    def shrink(self, unsent: Container[int]) -> None:
        """If too many nodes are loaded, drop the oldest that the server can give again.

        A folder stays while anything in it does.
        """
        nodes = self._nodes
        if len(nodes) <= _MOST_NODES:
            return
        self._shrinks += 1
        staying = {}
        for number, node in reversed(list(islice(nodes.items(), len(nodes) - _MOST_NODES // 2))):
            is_nameless = not node.inode.links and not node.is_gone
            if number in unsent or is_nameless or (node.names and not nodes.keys().isdisjoint(node.names.values())):
                staying[number] = node
            else:
                del nodes[number]
        for number in reversed(staying):  # move them to the back, so that the next shrink looks at other nodes
            nodes[number] = nodes.pop(number)

    def _wait(self, load: Callable[..., None], *arguments: object) -> Wait:
        return Wait(partial(self._load, load, *arguments))

    def _load(self, load: Callable[..., None], *arguments: object) -> None:
        changes = self._changes
        try:
            load(*arguments)
        finally:
            with self._lock:
                self.may_be_old |= changes != self._changes

    def _stat(self, number: int) -> None:
        rows = self._fetch(Stat(number, self._at))
        if not rows.inodes or rows.inodes[0].number != number:
            raise failure(errno.ESTALE)

    def _lookup(self, folder: Node, name: bytes) -> None:
        self._fetch(Lookup(folder.inode.number, name, self._at), folder)
        with self._lock:
            if not folder.is_listed:
                folder.names.setdefault(name, 0)

    def _list(self, folder: Node) -> None:
        # Only one large folder is listed at a time. A small one takes a lock of its own, and so never waits.
        with self._listing if folder.inode.size > _SMALL_FOLDER else threading.Lock():
            after = b""
            while not folder.is_listed:
                rows = self._fetch(List(folder.inode.number, after, self._at), folder)
                with self._lock:
                    if not rows.more:
                        folder.names = {name: number for name, number in folder.names.items() if number}
                        folder.is_listed = True
                        self._restore(folder)
                after = rows.entries[-1].name if rows.more else b""

    def _map(self, file: Node) -> None:
        """Load all the extents of a file. If the file changed between pages, nothing is kept and the caller retries."""
        number = file.inode.number
        replies = [self._link.call(Map(number, 0, self._at), Rows)]
        while replies[-1].more:
            replies.append(self._link.call(Map(number, replies[-1].pages[-1].number + 1, self._at), Rows))
        if not replies[-1].inodes:
            raise failure(errno.ESTALE)
        content = Content(page.extents for rows in replies for page in rows.pages)
        inode = replies[0].inodes[0]
        with self._lock:
            if not (file.content or file.is_gone) and inode.version == replies[-1].inodes[0].version:
                file.content = content
                if self._is_reader:  # the extents may be of a later version than the node
                    file.inode = inode
                self._restore(file)

    def _restore(self, node: Node) -> None:
        """Put back a node that a reader forgot while loading it.

        Otherwise, on a disk that keeps changing, a reader would never finish loading a large file or folder.
        """
        if self._is_reader:
            self._nodes[node.inode.number] = node

    def _fetch(self, request: Stat | Lookup | List, folder: Node | None = None) -> Rows:
        shrinks = self._shrinks
        rows = self._link.call(request, Rows)
        with self._lock:
            if shrinks == self._shrinks:  # otherwise an inode may have been changed, sent and dropped meanwhile
                self._add_inodes(rows)
            if folder and not folder.is_listed:
                self._add_entries(rows, folder)
        return rows

    def _add_inodes(self, rows: Rows) -> None:
        pages = {page.inode: page.extents for page in rows.pages}
        for inode in rows.inodes:
            if inode.number not in self._nodes:
                self.add(inode).page = pages.get(inode.number)

    def _add_entries(self, rows: Rows, folder: Node) -> None:
        """Add a reply's entries to a folder, and note the parent of each subfolder.

        A folder that was dropped meanwhile has missed changes, so it is not trusted to say where a subfolder is.
        """
        files = {inode.number for inode in rows.inodes if not stat.S_ISDIR(inode.mode)}
        is_current = self._is_reader or self._nodes.get(folder.inode.number) is folder
        for entry in rows.entries:
            number = folder.names.setdefault(entry.name, entry.inode)
            if is_current and number == entry.inode and number not in files:
                self.parents[number] = entry.parent
