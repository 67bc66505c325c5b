"""File operations by path, as the kernel asks for them. Nothing here needs FUSE."""

from __future__ import annotations

import errno
import os
import posixpath

from keepfs.errors import InvalidInputError, KeepfsError, NotFoundError
from keepfs.mount.journal import Journal
from keepfs.mount.open_files import Handle, OpenFiles, Snapshot, draft_bytes, failure
from keepfs.mount.scratch import Scratch, Scratches
from keepfs.system.files import decode
from keepfs.tree.nodes import File, Folder, Generated, Info, Listing, fixed, missing
from keepfs.tree.notes import Note, NoteFolder, is_scratch
from keepfs.tree.tree import Tree

_MKSTEMP = os.O_RDWR | os.O_EXCL  # how mkstemp opens. `cp` of a file with mode 0600 differs only by O_WRONLY


class Session:
    """One mount's view of the tree: the stored files, overlaid with its drafts and scratch files."""

    def __init__(self, tree: Tree, journal: Journal, mount_point: str) -> None:
        self.tree = tree
        self._scratches = Scratches()
        self.files = OpenFiles(tree, journal, self._scratches, mount_point)
        tree.errors.scratch_files = self._scratches.with_text
        self._write_only: set[str] = set()
        """Folders made here that the policy lets the agent write to and not see. They look empty."""

    def info(self, path: str) -> Info:
        if scratch := self._scratches.temporary(path):
            return scratch.info()
        if draft := self.files.pending(path):
            return Info(size=len(draft_bytes(draft)), is_writable=True)
        for handle in reversed(self.files.at(path).values()):
            if isinstance(opened := handle.content, Snapshot) and isinstance(opened.file, Generated):
                return Info(size=len(opened.data))  # a search has a size once it has run
        try:
            if self._scratches.is_aside(path):
                raise missing()
            info = self.tree.at(path).info()
        except NotFoundError:
            if path in self._write_only:
                return Info(is_folder=True)
            if path not in self._scratches.files:
                self._note_absence(path)
                raise
            return self._scratches.files[path].info()
        self._scratches.drop_placeholder(path)
        return info

    def open_info(self, number: int) -> Info:
        handle = self.files.get(number)
        try:
            if handle.path:
                return self.info(handle.path)
        except NotFoundError:
            pass
        return Info(size=len(handle.content.data))  # it was removed while it was open

    def list(self, path: str) -> Listing:
        if not isinstance(folder := self.tree.at(path), Folder):
            if path in self._write_only:
                return {}
            raise missing()
        listing = folder.list()
        for name in self._scratches.aside_in(path):
            listing.pop(name, None)
        return dict.fromkeys(self._scratches.names_in(path), False) | listing

    def create(self, path: str, flags: int, mode: int, pid: int) -> int:
        self._check_may_exist(path)
        file = self.tree.file(path)
        if isinstance(file, Note):
            by_mkstemp = flags & _MKSTEMP == _MKSTEMP and not mode & 0o177
            if is_scratch(file.name, by_mkstemp=by_mkstemp):
                file.check_place()
                return self.files.add(Handle(path, self._scratches.add(path, Scratch()), flags, pid))
            self._scratches.add(path, Scratch(is_placeholder=True))
        try:
            return self.files.add(Handle(path, self.files.draft(path, file, flags), flags, pid))
        except KeepfsError:
            self._scratches.drop_placeholder(path)
            raise

    def open(self, path: str, flags: int, pid: int) -> int:
        if scratch := self._scratches.temporary(path):
            if flags & os.O_TRUNC:
                self._scratches.truncate(scratch, 0)
            return self.files.add(Handle(path, scratch, flags, pid))
        file = self.tree.file(path)
        if flags & os.O_ACCMODE != os.O_RDONLY:
            if isinstance(file, Note) and path not in self._scratches.files and not file.versions():
                raise failure(errno.ESTALE)  # another writer removed it. The kernel then looks it up or creates it
            return self.files.add(Handle(path, self.files.draft(path, file, flags), flags, pid))
        if draft := self.files.pending(path):
            return self.files.add(Handle(path, Snapshot(file, draft_bytes(draft)), flags, pid))
        is_empty = path in self._scratches.files and not self.info(path).size
        return self.files.add(Handle(path, Snapshot(file, b"" if is_empty else None), flags, pid))

    def truncate(self, path: str, size: int, pid: int) -> None:
        """Truncate by path, through the handles that are open for writing, or else through a new one.

        Each writer of a file such as `_add.txt` has a text of its own, which no other caller may cut.
        """
        is_one_text = self.tree.file(path).is_live
        handles = self.files.at(path).items()
        writers = [number for number, handle in handles if handle.can_write and (is_one_text or handle.pid == pid)]
        for number in writers:
            self.files.truncate(number, size)
        if not writers:
            number = self.open(path, os.O_WRONLY, 0)
            try:
                self.files.truncate(number, size)
            finally:
                self.files.release(number)

    def make_folder(self, path: str) -> None:
        self._check_may_exist(path)
        self.tree.at(path).make_folder()
        try:
            self.tree.at(path).info()
        except NotFoundError:
            self._write_only.add(path)

    def remove_folder(self, path: str) -> None:
        if self._scratches.names_in(path):
            raise failure(errno.ENOTEMPTY)
        self._write_only.discard(path)
        self.tree.at(path).remove()

    def remove(self, path: str) -> None:
        if not (scratch := self._scratches.files.get(path)):
            self.tree.at(path).remove()
        elif original := self._scratches.original(scratch):
            _, note = original
            note.remove()
        self._forget(path)

    def rename(self, old: str, new: str) -> None:
        self.tree.errors.missed = None
        self.files.store_within(old)
        source = self.tree.at(old)
        target = self.tree.at(new)
        if scratch := self._scratches.files.get(old):
            self._rename_scratch(old, scratch, new, self.tree.file(new))
        elif isinstance(source, Note) and isinstance(target, Note):
            self._rename_note(old, source, new, target)
        elif isinstance(source, NoteFolder) and isinstance(target, (Note, NoteFolder)):
            source.move(target.path if isinstance(target, Note) else target.namespace)
            self._scratches.move_folder(old, new)
        else:
            raise failure(errno.EXDEV)  # mv then copies and removes, and each step reports its own error
        self.files.follow(old, new)

    def _note_absence(self, path: str) -> None:
        """Note a missing name that could be a folder, so that `_errors.txt` can suggest mkdir."""
        folder, name = posixpath.split(path)
        if (folder == "/stores" or folder.startswith("/memory/")) and "." not in name and ":" not in name:
            self.tree.errors.missed = path

    def _check_may_exist(self, path: str) -> None:
        self.tree.errors.missed = None
        try:
            self.tree.at(path)
        except NotFoundError:
            self.tree.at(posixpath.dirname(path)).info()
            raise fixed("nothing with this name can be made here") from None

    def _rename_note(self, old: str, source: Note, new: str, target: Note) -> None:
        if is_scratch(target.name) or self._scratches.temporary(new):
            source.check_place()
            copy = Scratch(source.peek().encode())
            self._add_scratch(new, target, copy)
            self._scratches.set_aside(old, source, copy)
        else:
            self._remark(new, source.move(target))
            self._replaced(new)

    def _rename_scratch(self, old: str, scratch: Scratch, new: str, target: File) -> None:
        if isinstance(target, Note) and is_scratch(target.name):
            self._add_scratch(new, target, scratch)
            scratch.is_placeholder = False
        else:
            self._store_scratch(scratch, new, target)
        del self._scratches.files[old]

    def _store_scratch(self, scratch: Scratch, path: str, target: File) -> None:
        """Store the text of a scratch file that is renamed to a real name, which is how many editors save."""
        try:
            text = decode(bytes(scratch.data))
        except InvalidInputError as error:
            raise OSError(errno.EILSEQ, str(error)) from None
        target.check(text)
        if (original := self._scratches.original(scratch)) and isinstance(target, Note):
            old_path, note = original
            if old_path != path:  # a note is moved by way of a scratch name
                note.move(target)
        if isinstance(target, Note) and not text.strip():
            # Every save starts with a truncation, but renaming an empty file over a note is deliberate.
            self._remark(path, target.withdraw())
            self._replaced(path)
            if not target.versions():
                self._scratches.add(path, Scratch(is_placeholder=True))
        else:
            self._remark(path, target.write(text))
            self._replaced(path)

    def _add_scratch(self, path: str, place: Note, scratch: Scratch) -> None:
        place.check_place()
        if path in self._scratches.files:
            self.remove(path)
        self._scratches.add(path, scratch)

    def _replaced(self, path: str) -> None:
        self._forget(path)
        self._scratches.settle(path)

    def _forget(self, path: str) -> None:
        self._scratches.files.pop(path, None)
        self.files.orphan(path)

    def _remark(self, path: str, remark: str | None) -> None:
        if remark:
            self.tree.report(path, remark)
