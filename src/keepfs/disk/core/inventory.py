"""The part of the tree that is in memory. It is loaded as it is needed, so mounting costs the same on any disk.

What is here is never older than what the server has, if this client is the writer: so what is here always wins.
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
    __slots__ = ("content", "inode", "is_gone", "is_listed", "misses", "names", "page")

    def __init__(self, inode: Inode) -> None:
        self.inode = inode
        self.names: dict[bytes, int] = {}
        """Until it is listed, a name that is known to be absent maps to 0."""
        self.is_listed = not inode.size
        self.misses = 0
        self.content: Content | None = None
        self.page: bytes | None = None  # a short file's extents, until they are needed
        self.is_gone = False


class Inventory:
    """Everything but the loading itself runs under the lock, and may raise Wait."""

    def __init__(self, link: Link, lock: threading.RLock, at: int, *, is_reader: bool) -> None:
        self._is_reader = is_reader
        self._link = link
        self._lock = lock
        self._at = at
        self._nodes: dict[int, Node] = {}
        self._shrinks = self._changes = 0
        self.may_be_old = False
        """For a reader: a reply that set out before the disk changed came after `forget_all`."""
        self._listing = threading.Lock()
        self.parents = {ROOT: ROOT}
        """Of every folder that was ever reached."""

    def node(self, number: int) -> Node:
        if not (node := self._nodes.get(number)):
            raise self._wait(self._stat, number)
        if node.is_gone:
            raise failure(errno.ESTALE)
        return node

    def at_hand(self, number: int) -> Node | None:
        return self._nodes.get(number)

    def add(self, inode: Inode) -> Node:
        node = self._nodes[inode.number] = Node(inode)
        return node

    def child(self, folder: Node, name: bytes) -> Node | None:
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
            file.content, file.page = Content([file.page or b""]), None
        return file.content

    def chunks_near(self, file: Node) -> Iterator[Stored]:
        """Of the small files that were made about when this small one was: they tend to be read together."""
        first = file.inode.number - file.inode.number % _NEIGHBOURS
        for number in range(first, first + _NEIGHBOURS) if file.inode.size <= _SMALL_FILE_BYTES else ():
            if (near := self._nodes.get(number)) and near.page and near.inode.size <= _SMALL_FILE_BYTES:
                yield from self.content(near).stored(0, near.inode.size)

    def paths(self, numbers: Iterable[int]) -> dict[int, bytes]:
        """One for each, as far as the folders that are here tell."""
        above = {child: (node, name) for node, one in self._nodes.items() for name, child in one.names.items()}

        def path(number: int) -> bytes:
            names = list[bytes]()
            while number in above:
                number, name = above[number]
                names.append(name)
            return b"/".join(reversed(names if number == ROOT else [*names, b"inode-%d" % number]))

        return {number: path(number) for number in numbers}

    def forget_all(self, *, has_changed: bool = True) -> None:
        """For a reader, when the disk has changed or what is here may be old."""
        self._nodes, self.may_be_old = {}, False
        self._changes += has_changed

    def shrink(self, unsent: Container[int]) -> None:
        """Drop the oldest that the server can give again. A folder stays while anything in it does."""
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
        for number in reversed(staying):  # to the back, or they would keep others from their turn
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
        number = file.inode.number
        replies = [self._link.call(Map(number, 0, self._at), Rows)]
        while replies[-1].more:
            replies.append(self._link.call(Map(number, replies[-1].pages[-1].number + 1, self._at), Rows))
        if not replies[-1].inodes:
            raise failure(errno.ESTALE)
        content, inode = Content(page.extents for rows in replies for page in rows.pages), replies[0].inodes[0]
        with self._lock:
            if not (file.content or file.is_gone) and inode.version == replies[-1].inodes[0].version:
                file.content = content
                file.inode = inode if self._is_reader else file.inode  # the extents may be of a later version
                self._restore(file)

    def _restore(self, node: Node) -> None:
        """On a disk that keeps changing, a reader would else never finish loading something large."""
        if self._is_reader:
            self._nodes[node.inode.number] = node

    def _fetch(self, request: Stat | Lookup | List, folder: Node | None = None) -> Rows:
        shrinks = self._shrinks
        rows = self._link.call(request, Rows)
        with self._lock:
            if shrinks == self._shrinks:  # else one of them may have been changed, sent and dropped meanwhile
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
        """A folder that was dropped meanwhile has missed changes, so it cannot tell where another one is."""
        files = {inode.number for inode in rows.inodes if not stat.S_ISDIR(inode.mode)}
        is_current = self._is_reader or self._nodes.get(folder.inode.number) is folder
        for entry in rows.entries:
            number = folder.names.setdefault(entry.name, entry.inode)
            if is_current and number == entry.inode and number not in files:
                self.parents[number] = entry.parent
