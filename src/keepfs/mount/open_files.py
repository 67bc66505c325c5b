"""All the files that are open on a mount: their reads and writes, and when a draft is stored."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

from keepfs.errors import KeepfsError
from keepfs.mount import drafts
from keepfs.mount.drafts import Draft
from keepfs.mount.journal import Journal
from keepfs.mount.scratch import Scratch, Scratches
from keepfs.tree.nodes import File
from keepfs.tree.notes import EMPTY, Note
from keepfs.tree.tree import Tree

_SNAPSHOT_SECONDS = 0.2


class OpenFiles:
    def __init__(self, tree: Tree, journal: Journal, scratches: Scratches, mount_point: str) -> None:
        self._tree = tree
        self._journal = journal
        self._scratches = scratches
        self._mount_point = mount_point
        self._handles: dict[int, Handle] = {}
        self._numbers = count(1)
        self._has_left_overs = False

    def add(self, handle: Handle) -> int:
        number = next(self._numbers)
        self._handles[number] = handle
        return number

    def get(self, number: int) -> Handle:
        return self._handles[number]

    def at(self, path: str) -> dict[int, Handle]:
        """The handles that are open on a path, by number, oldest first."""
        return {number: handle for number, handle in self._handles.copy().items() if handle.path == path}

    def pending(self, path: str) -> Draft | None:
        """The latest draft of a note that has text which is not stored yet."""
        contents = (handle.content for handle in reversed(self.at(path).values()))
        return next((c for c in contents if isinstance(c, Draft) and c.is_pending and c.file.is_live), None)

    def draft(self, path: str, file: File, flags: int) -> Draft:
        """Start a draft for a file that is being opened for writing with these flags."""
        if self._has_left_overs:
            self.recover(before=path)
        truncates = bool(flags & os.O_TRUNC)
        append = bool(flags & os.O_APPEND) and not truncates and not self._scratches.is_aside(path)
        file.check("")
        is_new = path in self._scratches.files
        keeps_text = file.is_live and not (append or truncates or is_new)
        data = file.peek().encode() if keeps_text else b""
        draft = Draft(self._tree, self._journal, path, file, data, append=append)
        draft.is_emptied = truncates and not is_new
        return draft

    def read(self, number: int, size: int, offset: int) -> bytes:
        return self._handles[number].read(size, offset)

    def write(self, number: int, data: bytes, offset: int) -> None:
        content = self._handles[number].content
        if isinstance(content, Scratch):
            self._scratches.write(content, data, offset)
        elif isinstance(content, Draft):
            with self._watching(content):
                content.write(data, offset)

    def truncate(self, number: int, size: int) -> None:
        content = self._handles[number].content
        if isinstance(content, Scratch):
            self._scratches.truncate(content, size)
        elif isinstance(content, Draft):
            with self._watching(content):
                content.truncate(size)

    def flush(self, number: int, pid: int) -> None:
        """Store the draft, unless more is coming.

        This is called at every close, even of a duplicated descriptor. `release` comes only after the last close has
        returned, which is too late to give the writer an error.
        """
        handle = self._handles[number]
        if isinstance(draft := handle.content, Draft) and draft.is_pending:
            # More may come if only one command inside `{ ...; } > file` has ended, or if the last line is unfinished.
            may_wait = pid != handle.pid or not draft.data.endswith(b"\n")
            if not (may_wait and len(self.at(handle.path)) == 1 and handle.is_held(self._mount_point)):
                self._store(draft)

    def sync(self, number: int) -> None:
        if isinstance(draft := self._handles[number].content, Draft):
            self._store(draft)

    def release(self, number: int) -> None:
        if isinstance(draft := self._handles.pop(number).content, Draft):
            if draft.is_pending:
                self._store(draft)
            elif draft.is_emptied and draft.file.is_live and not draft.failure:
                self._tree.report(draft.path, EMPTY)

    def recover(self, before: str | None = None) -> None:
        """Store what was acknowledged and never stored. Raises if that still fails for the path `before`."""
        self._has_left_overs = False
        for entry, left in self._journal.left_over():
            try:
                drafts.replay(self._tree, entry, left)
            except KeepfsError as error:
                self._tree.report(left.path, error)
                self._has_left_overs |= drafts.is_temporary(error, None)
                if left.path == before and drafts.is_temporary(error, None):
                    raise

    def finish(self) -> None:
        """Release every open file as the mount ends."""
        for number, handle in list(self._handles.items()):
            try:
                self.release(number)
            except KeepfsError as error:
                self._tree.report(handle.path, error)

    def path_of(self, number: int) -> str:
        return handle.path if (handle := self._handles.get(number)) else ""

    def store_within(self, path: str) -> None:
        """Store the pending drafts at or below a path."""
        for handle in self._within(path):
            if isinstance(draft := handle.content, Draft) and draft.is_pending:
                self._store(draft)

    def follow(self, old: str, new: str) -> None:
        """After a rename, point the open files at their new paths."""
        for handle in self._within(old):
            path = handle.path = new + handle.path.removeprefix(old)
            if scratch := self._scratches.temporary(path):
                handle.content = scratch
            elif handle.can_write:
                handle.content = self.draft(path, self._tree.file(path), handle.flags & ~os.O_TRUNC)

    def orphan(self, path: str) -> None:
        """Detach the open files from a path that was removed. As on any disk, what they still write goes nowhere."""
        for handle in self.at(path).values():
            if isinstance(draft := handle.content, Draft):
                draft.discard()
                handle.content = Scratch(bytes(draft.data))
            handle.path = ""

    def _within(self, path: str) -> list[Handle]:
        return [handle for handle in self._handles.copy().values() if f"{handle.path}/".startswith(f"{path}/")]

    def _store(self, draft: Draft) -> None:
        with self._watching(draft):
            is_new = draft.store() and draft.path in self._scratches.files
            if is_new and isinstance(draft.file, Note) and draft.file.versions():  # blank lines make no note
                self._scratches.settle(draft.path)

    @contextmanager
    def _watching(self, draft: Draft) -> Iterator[None]:
        """If a draft fails, note any text that it left in the journal, and drop its placeholder."""
        try:
            yield
        except KeepfsError:
            self._has_left_overs |= draft.is_left_over
            self._scratches.drop_placeholder(draft.path)
            raise


class Handle:
    """One open file: what it reads, and where its writes go."""

    def __init__(self, path: str, content: Snapshot | Draft | Scratch, flags: int, pid: int) -> None:
        self.path = path
        self.content = content
        self.flags = flags
        self.pid = pid

    @property
    def can_write(self) -> bool:
        return self.flags & os.O_ACCMODE != os.O_RDONLY

    def read(self, size: int, offset: int) -> bytes:
        content = self.content
        if isinstance(content, Snapshot):
            content.catch_up(offset)
        data = draft_bytes(content) if isinstance(content, Draft) else content.data
        return bytes(data[offset : offset + size])

    def is_held(self, mount_point: str) -> bool:
        """Whether the process that opened the file still has a descriptor for it. False if that cannot be told."""
        folder = f"/proc/{self.pid}/fd"
        target = mount_point + self.path
        with suppress(OSError):
            for name in os.listdir(folder):
                with suppress(OSError):
                    if os.readlink(f"{folder}/{name}") == target:
                        return True
        return False


class Snapshot:
    """A text as it was when it was opened, so that a search runs once however the file is read."""

    def __init__(self, file: File, data: bytes | None = None) -> None:
        self.file = file
        self.data = file.read().encode(errors="replace") if data is None else data
        self._taken = time.monotonic()

    def catch_up(self, offset: int) -> None:
        """Read a stored text again when a reader is at its start or its end, as after a rewind or in `tail -f`."""
        is_midway = 0 < offset < len(self.data)
        if self.file.is_live and not is_midway and time.monotonic() > self._taken + _SNAPSHOT_SECONDS:
            with suppress(KeepfsError):
                self.data, self._taken = self.file.read().encode(), time.monotonic()


def draft_bytes(draft: Draft) -> bytes:
    """The file as it will read once the draft is stored."""
    before = b""
    if draft.append:
        if not draft.file.is_live:
            return b""
        with suppress(KeepfsError):
            before = draft.file.peek().encode()
    return before + draft.data


def failure(number: int) -> OSError:
    return OSError(number, os.strerror(number))
