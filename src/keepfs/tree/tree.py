"""The tree as a whole: its root, and finding the node for a path."""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from typing import Self

from keepfs.errors import InvalidInputError
from keepfs.memory.facade import Memory
from keepfs.model.times import Clock, system_clock
from keepfs.text.quotes import printable
from keepfs.tree import manual, messages, views
from keepfs.tree.backend import Backend, Service
from keepfs.tree.error_log import ERRORS, ErrorLog
from keepfs.tree.local import LocalStores
from keepfs.tree.nodes import HELP, Context, File, Folder, Generated, Listing, Node
from keepfs.tree.notes import Namespaces
from keepfs.tree.remote import RemoteStores
from keepfs.tree.stores import Stores


class Tree:
    def __init__(self, service: Service, context: Context | None) -> None:
        """Use `Tree.local` or `Tree.remote`."""
        self.errors = ErrorLog()
        self._root = Root(service, context, self.errors.text)

    @classmethod
    def local(
        cls,
        memory: Memory,
        *,
        read_only: bool = False,
        clock: Clock = system_clock,
        before_search: Callable[[], object] = lambda: None,
    ) -> Self:
        context = Context(memory=memory, clock=clock, moves_markers=not read_only, before_search=before_search)
        return cls(LocalStores(context), context)

    @classmethod
    def remote(cls, backend: Backend) -> Self:
        """A tree that has only `/stores`, served by a remote back end."""
        return cls(RemoteStores(backend), None)

    def at(self, path: str) -> Node:
        """The node for a path. Nothing need be there yet: the node's `info` raises if nothing is."""
        *folders, name = posixpath.normpath(f"/{path}").lstrip("/").split("/")
        folder: Folder = self._root
        for step in folders:
            folder = folder.folder(step)
        return folder.child(name) if name else folder

    def file(self, path: str) -> File:
        if not isinstance(node := self.at(path), File):
            node.info()
            raise InvalidInputError(f"It is a folder. List it, or read the {HELP} in it.")
        return node

    def report(self, path: str, reason: object) -> None:
        """Leave a reason in `_errors.txt`, for a caller that gets only an errno."""
        self.errors.add(path, reason)


class Root(Folder):
    def __init__(self, service: Service, context: Context | None, errors: Callable[[], str]) -> None:
        self._context = context
        self._children: dict[str, Node] = {ERRORS: Generated(errors), "stores": Stores(service)}
        self.help = manual.REMOTE_ROOT
        if context:
            self._children |= {"memory": Namespaces(context), "tell": messages.Recipients(context)}
            self.help = manual.ROOT.format(agent=printable(context.memory.agent))

    def list(self) -> Listing:
        children = {name: isinstance(node, Folder) for name, node in self._children.items()}
        return super().list() | children | ({messages.INBOX: False} if self._context else {})

    def child(self, name: str) -> Node:
        if name in self._children:
            return self._children[name]
        virtual = views.view(self._context, None, name) if self._context else None
        return virtual or super().child(name)
