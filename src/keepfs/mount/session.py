"""File operations on the tree, as the kernel asks for them. Nothing here needs FUSE."""

from __future__ import annotations

import builtins
import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from keepfs.errors import KeepfsError, NotFoundError
from keepfs.mount import drafts
from keepfs.mount.drafts import Draft
from keepfs.mount.handles import Handle, Snapshot, draft_bytes, failure
from keepfs.mount.journal import Journal
from keepfs.mount.scratch import Scratch, Scratches
from keepfs.store.files import decode
from keepfs.tree.nodes import File, Folder, Info, Listing, missing
from keepfs.tree.notes import Note, NoteFolder
from keepfs.tree.scratch import is_scratch
from keepfs.tree.tree import Tree


class Session:
    def __init__(self, tree: Tree, journal: Journal, mount_point: str) -> None:
        self.tree = tree
        self._journal = journal
        self._mount_point = mount_point
        self._scratches = Scratches()
        self._handles: dict[int, Handle] = {}
        self._numbers = count(1)
        self._has_left_overs = False

    def recover(self, before: str | None = None) -> None:
        """Store what was acknowledged and never stored. Raises if that still fails for the path `before`."""
        self._has_left_overs = False
        for entry, path, append, data in self._journal.left_over():
            try:
                drafts.store(self.tree, entry, path, data, append=append)
            except KeepfsError as error:
                self.tree.report(path, error)
                self._has_left_overs |= drafts.may_pass(error, None)
                if path == before and drafts.may_pass(error, None):
                    raise

    def finish(self) -> None:
        for number, handle in list(self._handles.items()):
            try:
                self.release(number)
            except KeepfsError as error:
                self.tree.report(handle.path, error)

    def path_of(self, number: int) -> str:
        return handle.path if (handle := self._handles.get(number)) else ""

    def info(self, path: str) -> Info:
        scratch = self._scratches.files.get(path)
        if scratch and not scratch.is_placeholder:
            return scratch.info()
        for handle in reversed(self._open_at(path)):
            content = handle.content
            if isinstance(content, Draft) and content.is_pending and content.file.is_live:
                return Info(size=len(draft_bytes(content)), is_writable=True)
            if isinstance(content, Snapshot) and not content.file.is_live:  # a search has a size once it has run
                return content.file.info().replace(size=len(content.data))
        try:
            if self._scratches.is_aside(path):
                raise missing()
            info = self.tree.at(path).info()
        except NotFoundError:
            if not scratch:
                raise
            return scratch.info()
        self._scratches.drop_placeholder(path)
        return info

    def open_info(self, number: int) -> Info:
        handle = self._handles[number]
        try:
            return self.info(handle.path)
        except NotFoundError:  # it was removed while it was open
            return Info(size=len(handle.content.data))

    def list(self, path: str) -> Listing:
        if not isinstance(folder := self.tree.at(path), Folder):
            raise failure(errno.ENOTDIR)
        listing = dict.fromkeys(self._scratches.names_in(path), False) | folder.list()
        for name in self._scratches.aside_in(path):
            if f"{path}/{name}" not in self._scratches.files:
                listing.pop(name, None)
        return listing

    def create(self, path: str, flags: int, mode: int, pid: int) -> int:
        file = self.tree.file(path)
        if isinstance(file, Note):
            by_mkstemp = bool(flags & os.O_EXCL) and mode & 0o777 == 0o600
            if is_scratch(file.name, by_mkstemp=by_mkstemp):
                file.check_place()
                return self._register(Handle(path, self._scratches.add(path, Scratch()), flags, pid))
            self._scratches.add(path, Scratch(is_placeholder=True))
        try:
            return self._register(Handle(path, self._draft(path, file, flags), flags, pid))
        except KeepfsError:
            self._scratches.drop_placeholder(path)
            raise

    def open(self, path: str, flags: int, pid: int) -> int:
        scratch, content = self._scratches.files.get(path), None
        if scratch and not scratch.is_placeholder:
            if flags & os.O_TRUNC:
                self._scratches.truncate(scratch, 0)
            return self._register(Handle(path, scratch, flags, pid))
        file = self.tree.file(path)
        if flags & os.O_ACCMODE != os.O_RDONLY:
            if isinstance(file, Note) and not scratch and not file.versions():
                raise failure(errno.ESTALE)  # removed by another: the kernel looks the name up again, or creates it
            return self._register(Handle(path, self._draft(path, file, flags), flags, pid))
        if file.is_live and (pending := [draft for draft in self._drafts(path) if draft.is_pending]):
            content = draft_bytes(pending[-1])
        return self._register(Handle(path, Snapshot(file, content or (b"" if scratch else None)), flags, pid))

    def read(self, number: int, size: int, offset: int) -> bytes:
        return self._handles[number].read(size, offset)

    def write(self, number: int, data: bytes, offset: int) -> None:
        content = self._handles[number].content
        if isinstance(content, Scratch):
            self._scratches.write(content, data, offset)
        elif isinstance(content, Draft):
            with self._watching(content):
                content.write(data, offset)

    def truncate(self, path: str, size: int, number: int | None) -> None:
        writers = [self._handles[number]] if number else [h for h in self._open_at(path) if h.can_write]
        if not writers:
            number = self.open(path, os.O_WRONLY, 0)
            try:
                self.truncate(path, size, number)
            finally:
                self.release(number)
        for content in (handle.content for handle in writers):
            if isinstance(content, Scratch):
                self._scratches.truncate(content, size)
            elif isinstance(content, Draft):
                with self._watching(content):
                    content.truncate(size)

    def flush(self, number: int, pid: int) -> None:
        """Any close, also that of a copy of the descriptor. The last word, `release`, comes after close returns."""
        handle = self._handles[number]
        if isinstance(draft := handle.content, Draft) and draft.is_pending:
            # A command inside `{ ...; } > file` has ended, or the line has not: more is coming.
            may_wait = pid != handle.pid or not draft.data.endswith(b"\n")
            if not (may_wait and handle.is_held(self._mount_point)):
                self._store(draft)

    def sync(self, number: int) -> None:
        if isinstance(draft := self._handles[number].content, Draft):
            self._store(draft)

    def release(self, number: int) -> None:
        if isinstance(draft := self._handles.pop(number).content, Draft) and draft.is_pending:
            self._store(draft)

    def make_folder(self, path: str) -> None:
        self.tree.at(path).make_folder()

    def remove_folder(self, path: str) -> None:
        if self._scratches.names_in(path):
            raise failure(errno.ENOTEMPTY)
        self.tree.at(path).remove()

    def remove(self, path: str) -> None:
        if not (scratch := self._scratches.files.get(path)):
            self.tree.at(path).remove()
        elif original := self._scratches.original(scratch):
            original[1].remove()
        self._forget(path)

    def rename(self, old: str, new: str) -> None:
        for handle in list(self._handles.values()):
            if isinstance(draft := handle.content, Draft) and draft.is_pending and _is_within(handle.path, old):
                self._store(draft)
        source, target = self.tree.at(old), self.tree.at(new)
        if scratch := self._scratches.files.get(old):
            self._rename_scratch(old, scratch, new, self.tree.file(new))
        elif isinstance(source, Note) and isinstance(target, Note):
            self._rename_note(old, source, new, target)
        elif isinstance(source, NoteFolder) and isinstance(target, (Note, NoteFolder)):
            source.move(target.path if isinstance(target, Note) else target.namespace)
            self._scratches.move_folder(old, new)
        else:
            raise failure(errno.EXDEV)  # on which mv copies and removes, and each of those says what it cannot do
        for handle in list(self._handles.values()):
            if _is_within(handle.path, old):
                self._follow(handle, new + handle.path.removeprefix(old))

    def _rename_note(self, old: str, source: Note, new: str, target: Note) -> None:
        if is_scratch(target.name) or self._is_scratch_file(new):
            source.check_place()
            self._add_scratch(new, target, copy := Scratch(source.peek().encode()))
            self._scratches.set_aside(old, source, copy)
        else:
            self._remark(new, source.move(target))
            self._replaced(new)

    def _rename_scratch(self, old: str, scratch: Scratch, new: str, target: File) -> None:
        if isinstance(target, Note) and is_scratch(target.name):
            self._add_scratch(new, target, scratch)
            scratch.is_placeholder = False
        else:
            text, original = decode(bytes(scratch.data)), self._scratches.original(scratch)
            if original and original[0] != new and isinstance(target, Note):
                self._remark(new, original[1].move(target))
            target.check("")
            if not original or original[0] == new or not isinstance(target, Note) or text != target.peek():
                target.check(text)
                self._remark(new, target.write(text))
            self._replaced(new)
            if not text.strip() and isinstance(target, Note) and not target.versions():
                self._scratches.add(new, Scratch(is_placeholder=True))
        del self._scratches.files[old]

    def _add_scratch(self, path: str, place: Note, scratch: Scratch) -> None:
        place.check_place()
        if path in self._scratches.files:
            self.remove(path)
        self._scratches.add(path, scratch)

    def _is_scratch_file(self, path: str) -> bool:
        return path in self._scratches.files and not self._scratches.files[path].is_placeholder

    def _replaced(self, path: str) -> None:
        self._forget(path)
        self._scratches.settle(path)

    def _forget(self, path: str) -> None:
        """As on any disk, what is still written to a file that has lost its name goes nowhere."""
        self._scratches.files.pop(path, None)
        for handle in self._open_at(path):
            if isinstance(draft := handle.content, Draft):
                draft.discard()
                handle.content = Scratch(bytes(draft.data))
            handle.path = ""

    def _follow(self, handle: Handle, path: str) -> None:
        handle.path = path
        if self._is_scratch_file(path):
            handle.content = self._scratches.files[path]
        elif handle.can_write:
            handle.content = self._draft(path, self.tree.file(path), handle.flags & ~os.O_TRUNC)

    def _draft(self, path: str, file: File, flags: int) -> Draft:
        if self._has_left_overs:
            self.recover(before=path)
        append = bool(flags & os.O_APPEND) and not flags & os.O_TRUNC and not self._scratches.is_aside(path)
        file.check("")
        is_kept = file.is_live and not append and not flags & os.O_TRUNC and path not in self._scratches.files
        return Draft(self.tree, self._journal, path, file, file.peek().encode() if is_kept else b"", append=append)

    def _store(self, draft: Draft) -> None:
        with self._watching(draft):
            if draft.store() and draft.file.is_live and self._has_text(draft):
                self._scratches.settle(draft.path)

    def _has_text(self, draft: Draft) -> bool:
        return (
            draft.path not in self._scratches.files or not isinstance(draft.file, Note) or bool(draft.file.versions())
        )

    @contextmanager
    def _watching(self, draft: Draft) -> Iterator[None]:
        try:
            yield
        except KeepfsError:
            self._has_left_overs |= draft.is_left_over
            self._scratches.drop_placeholder(draft.path)
            raise

    def _remark(self, path: str, remark: str | None) -> None:
        if remark:
            self.tree.report(path, remark)

    def _register(self, handle: Handle) -> int:
        self._handles[number := next(self._numbers)] = handle
        return number

    def _open_at(self, path: str) -> builtins.list[Handle]:
        return [handle for handle in list(self._handles.values()) if handle.path == path]

    def _drafts(self, path: str) -> builtins.list[Draft]:
        return [handle.content for handle in self._open_at(path) if isinstance(handle.content, Draft)]


def _is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(f"{folder}/")
