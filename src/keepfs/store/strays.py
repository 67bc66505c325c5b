"""Notice private files that are not where the store keeps them. Each call does this, so it costs only a few stats."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import suppress

from keepfs.errors import NewerFormatError, StorageError
from keepfs.store import routes
from keepfs.store.store import IGNORE, Store
from keepfs.system import files

_MARK_BYTES = 1024


def gather(store: Store, warn: Callable[[str], None], *, everywhere: bool) -> None:
    """Move in what this working tree holds. `everywhere` adds the other worktrees, any of which may be removed next."""
    store.follow_repository()
    if store.absence or not (store.top and store.is_in_git):
        return
    if everywhere:
        adopt(store, warn)
        with suppress(OSError):
            os.rmdir(store.path(routes.NO_STORE))
        _follow_a_rename(store, store.top)
    for owner, source in ((store, store.folder), *(_elsewhere(store, store.top) if everywhere else ())):
        if routes.tops_in(source) and not store.is_locked_out():
            from keepfs.store.moving import move_in

            try:
                move_in(owner, source, warn)
            except NewerFormatError:
                raise
            except StorageError as error:
                warn(f"Some private files are left out until they can be moved to {store.private_folder}. {error}")


def adopt(store: Store, warn: Callable[[str], None]) -> None:
    """Give the first store that is used in a subfolder the private files that its repository had with no store."""
    if not (store.top and store.is_in_git) or store.root == store.top:
        return
    is_resumed = os.path.isdir(store.path(routes.ADOPTING))
    if os.path.isdir(store.private_folder) and not is_resumed:
        return
    source = Store(store.top).private_folder
    if is_resumed or os.path.isdir(f"{source}/{routes.NO_STORE}"):
        _follow_a_rename(store, store.top)  # first, since it needs the private folder to be absent
        if not store.is_locked_out():
            from keepfs.store.moving import move_down

            move_down(store, source, os.path.relpath(store.root, store.top).replace(os.sep, "/"), warn)


def _elsewhere(store: Store, top: str) -> Iterator[tuple[Store, str]]:
    """The other folders that may hold private files, each with the store whose files they are."""
    for folder in routes.former_folders(routes.real_root(store.root), top):
        if folder != store.private_folder:
            yield store, folder
    for root in store.twins():
        if routes.tops_in(os.path.join(root, routes.FOLDER)):
            twin = Store(root)
            if twin.private_folder == store.private_folder:
                yield twin, twin.folder


def _follow_a_rename(store: Store, top: str) -> None:
    """Private files are kept by the store's path in its repository, so take them along when that path changes.

    The store is known again by a file that a rename leaves as it was, and a copy or a new store does not.
    """
    with suppress(OSError, StorageError):
        info = os.lstat(store.path(IGNORE))
        mark = b'{"keepfs": 1, "inode": %d, "modified": %d}\n' % (info.st_ino, info.st_mtime_ns)
        if (was := store.read(routes.PLACE, _MARK_BYTES)) == mark:
            return
        own = store.route(routes.PLACE).base
        for old in () if was else _whose_store_is_gone(os.path.dirname(own), top):
            with suppress(FileNotFoundError):  # it has no mark, or another process was first
                if files.read_bytes(f"{old}/{routes.PLACE}", _MARK_BYTES) == mark:
                    shared = os.path.join(os.path.dirname(store.private_folder), os.path.basename(old))
                    if shared != old and os.path.isdir(shared):
                        os.rename(shared, store.private_folder)
                    os.rename(old, own)  # last, since it has the mark
                    return
        if not store.is_locked_out():
            files.replace_file(store.path_to_write(routes.PLACE), mark)


def without_a_store(store: Store) -> list[str]:
    """The private folders beside this store's whose own store is not in the working tree."""
    if not (store.top and store.is_in_git):
        return []
    found = _whose_store_is_gone(os.path.dirname(store.private_folder), store.top)
    return [folder for folder in found if folder != store.private_folder]


def _whose_store_is_gone(parent: str, top: str) -> Iterator[str]:
    for name in sorted(os.listdir(parent)) if os.path.isdir(parent) else ():
        if (path := routes.path_in_label(name)) and not os.path.isdir(os.path.join(top, path, routes.FOLDER)):
            yield os.path.join(parent, name)
