"""One `.keepfs/` folder: finding it, locking it, and adding files to it."""

from __future__ import annotations

import os
import stat
from _thread import get_ident
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from keepfs.errors import ConflictError, InvalidInputError, NotFoundError, StorageError
from keepfs.store import git
from keepfs.system import files, machine
from keepfs.system.lock import locked

FOLDER = ".keepfs"
MEMORY, EVENTS, AUDIT, LOCAL = "memory", "events", "audit", "local"
SCRATCH, RECEIPTS, SYNC = f"{LOCAL}/tmp", f"{LOCAL}/receipts", f"{LOCAL}/sync"
SYNC_LINK, SYNC_LOCK, SYNC_DRAFTS = f"{SYNC}/link.json", f"{SYNC}/lock", f"{SYNC}/drafts"

_FILES_WORTH_ONE_SYNC = 32
_SIDECAR = "._"  # on a disk of another system, macOS keeps a file's attributes in a second file with this prefix


def find_store(start: str, *, search: bool) -> Store:
    """The store in `start`, or with `search` the nearest one above it."""
    start = os.path.realpath(start)
    if not os.path.isdir(start):
        raise NotFoundError(f"{start} is not a folder. Check the path, or run `keepfs init` to make a store there.")
    if os.path.basename(start) == FOLDER:
        return Store(os.path.dirname(start))
    passed = []
    for folder in git.upward(start):
        if search or folder == start:
            if _holds_store(folder):
                return Store(folder)
            passed.append(folder)
        # A worktree whose branch has no store shares that of the main checkout.
        if main := git.main_checkout(folder):
            for here in passed:
                if _holds_store(twin := os.path.normpath(os.path.join(main, os.path.relpath(here, folder)))):
                    return Store(twin, code_root=here)
    where = f"{start} or above it" if search else start
    raise NotFoundError(f"No keepfs store in {where}. Run `keepfs init` to make one.")


def _holds_store(folder: str) -> bool:
    return os.path.isdir(os.path.join(folder, FOLDER))


def shown(name: str) -> str:
    """A path inside the store as users see it: from the project's root."""
    return f"{FOLDER}/{name}"


class Store:
    """Every `name` is a path inside `.keepfs/`, with forward slashes."""

    def __init__(self, root: str, code_root: str | None = None) -> None:
        self.root = root
        self.code_root = code_root or root
        """What anchors are relative to: the root, or the same folder in the worktree that opened the store."""
        self._holder: tuple[int, int] | None = None
        self.folder = os.path.join(root, FOLDER)

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def unused(self, name: str) -> str:
        """This name, or if a file has it (a damaged copy of the same memory, say), one that is free."""
        stem, dot, suffix = name.rpartition(".")
        return f"{stem}-{os.urandom(4).hex()}{dot}{suffix}" if os.path.lexists(self.path(name)) else name

    @contextmanager
    def lock(self) -> Iterator[None]:
        """The writers' lock, which its holder may take again. Readers need none, because files appear whole."""
        me = (os.getpid(), get_ident())
        if self._holder == me:
            yield
            return
        with files.explained("write to", self.folder):
            self.make_folder(LOCAL)
        with locked(self.path(f"{LOCAL}/lock")):
            self._holder = me
            try:
                yield
            finally:
                self._holder = None

    def has_link(self, name: str) -> bool:
        steps = name.split("/")
        return any(os.path.islink(self.path("/".join(steps[: depth + 1]))) for depth in range(len(steps)))

    def walk(self, top: str) -> Iterator[str]:
        """The names of all files under a folder. Links to folders are not followed, and sidecars are left out."""
        if self.has_link(top):
            return
        for folder, _, found in os.walk(self.path(top)):
            prefix = folder[len(self.folder) + 1 :].replace(os.sep, "/")
            yield from (f"{prefix}/{name}" for name in sorted(found) if not name.startswith(_SIDECAR))

    def make_folder(self, name: str) -> None:
        """Create a folder durably, and never through a link, which a cloned repository could aim anywhere."""
        path = self.folder
        for part in name.split("/"):
            parent, path = path, f"{path}/{part}"
            try:
                mode = os.lstat(path).st_mode
            except FileNotFoundError:
                with suppress(FileExistsError):
                    os.mkdir(path)
                machine.sync_folder(parent)
                continue
            if not stat.S_ISDIR(mode):
                cause = files.NOT_FOLLOWED if stat.S_ISLNK(mode) else "It is a file, not a folder. Move it away."
                raise StorageError(f"Cannot write to {path}. {cause}")

    def read(self, name: str, limit: int) -> bytes | None:
        with files.explained("read", shown(name)):
            try:
                return files.read_bytes(self.path(name), limit)
            except FileNotFoundError:
                return None
            except InvalidInputError as error:
                raise StorageError(f"{shown(name)}: {error}") from None

    def replace(self, name: str, data: bytes | None, *, was: bytes | None, limit: int) -> None:
        """Change a file that people also edit, or with None delete it, if it still holds what the caller read."""

        def check_unchanged() -> None:
            if self.read(name, limit) != was:
                raise ConflictError(f"{shown(name)} changed since it was read. Read it again, then retry.")

        with self.lock(), files.explained("write", shown(name)):
            if folder := name.rpartition("/")[0]:
                self.make_folder(folder)
            if data is not None:
                files.replace_file(self.path(name), data, check_unchanged)
            else:
                check_unchanged()
                self.remove(name)

    def prune(self, folder: str) -> None:
        """Remove a folder if it is empty, and likewise those above it. After a purge, even its name could be a leak."""
        with suppress(OSError):
            while folder.count("/") > 1:
                os.rmdir(self.path(folder))
                folder = folder.rpartition("/")[0]

    def remove(self, name: str) -> None:
        with files.explained("delete", shown(name)), suppress(FileNotFoundError):
            folder, file = os.path.split(self.path(name))
            with suppress(OSError):  # a sidecar's name has the memory's first words in it
                os.remove(f"{folder}/{_SIDECAR}{file}")
            os.remove(self.path(name))
            machine.sync_folder(folder)

    def add(self, contents: Mapping[str, bytes]) -> dict[str, tuple[int, int]]:
        """Add new files, with the lock held. All are durable on return, and each appears whole or not at all.

        Returns the stamp of each of their folders just before and just after.
        """
        folders = {name.rpartition("/")[0] for name in contents}
        prefix = self.path(f"{SCRATCH}/{os.urandom(6).hex()}")
        waiting = {f"{prefix}-{number}": name for number, name in enumerate(contents)}
        many = len(contents) >= _FILES_WORTH_ONE_SYNC
        try:
            with files.explained("write to", shown(min(folders))):
                for folder in (SCRATCH, *folders):
                    self.make_folder(folder)
                for temporary, name in waiting.items():
                    files.write_new(temporary, contents[name], sync=not many)
                if many and not machine.sync_file_system(self.folder):
                    for temporary in waiting:
                        files.sync_file(temporary)
                before = {folder: files.stamp(os.lstat(self.path(folder))) for folder in folders}
                for temporary, name in list(waiting.items()):
                    os.rename(temporary, self.path(name))
                    del waiting[temporary]
                stamps = {folder: (before[folder], self._settle(folder)) for folder in folders}
                for folder in folders:
                    machine.sync_folder(self.path(folder))
                return stamps
        finally:
            for temporary in waiting:
                with suppress(OSError):
                    os.remove(temporary)

    def _settle(self, folder: str) -> int:
        files.settle(self.path(folder))
        return files.settled_stamp(os.lstat(self.path(folder)))
