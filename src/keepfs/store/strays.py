"""Notice private files that are not where the store keeps them. Each call does this, so it costs only a few stats."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator

from keepfs.errors import NewerFormatError, StorageError
from keepfs.store import git, routes
from keepfs.store.store import Store


def gather(store: Store, warn: Callable[[str], None], *, everywhere: bool) -> None:
    """Move in what this working tree holds. `everywhere` adds the other worktrees, any of which may be removed next."""
    store.follow_repository()
    if not store.is_in_git:
        return
    for owner, source in (*(_elsewhere(store) if everywhere else ()), (store, store.folder)):
        if routes.tops_in(source) and not store.is_locked_out():
            from keepfs.store.moving import move_in

            try:
                move_in(owner, source, warn)
            except NewerFormatError:
                raise
            except StorageError as error:
                warn(f"Some private files are left out until they can be moved to {store.private_folder}. {error}")


def _elsewhere(store: Store) -> Iterator[tuple[Store, str]]:
    """The other folders that may hold private files, each with the store whose files they are."""
    top = git.top_of(store.root) or store.root
    for folder in routes.former_folders(store.root, top):
        if folder != store.private_folder:
            yield store, folder
    for other in git.worktrees(top):
        root = os.path.normpath(os.path.join(other, os.path.relpath(store.root, top)))
        if root != store.root and routes.tops_in(os.path.join(root, routes.FOLDER)):
            twin = Store(root)
            if twin.private_folder == store.private_folder:
                yield twin, twin.folder


def without_a_store(store: Store) -> list[str]:
    """The private folders beside this store's whose own store is not in the working tree."""
    top = git.top_of(store.root)
    if not (top and store.is_in_git):
        return []
    parent = os.path.dirname(store.private_folder)
    places = (
        {os.path.join(parent, name): routes.path_in_label(name) for name in sorted(os.listdir(parent))}
        if os.path.isdir(parent)
        else {}
    )
    return [
        folder
        for folder, path in places.items()
        if path and folder != store.private_folder and not os.path.isdir(os.path.join(top, path, routes.FOLDER))
    ]
