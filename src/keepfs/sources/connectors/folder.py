"""The `folder` connector: a folder of markdown and text, such as ADRs or an Obsidian vault."""

from __future__ import annotations

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase

from keepfs.errors import InvalidInputError, NotFoundError
from keepfs.gate.secrets import find_secrets
from keepfs.sources import documents, project_files
from keepfs.sources.connectors.contract import Checkpoint, Gone, Item, Run, Skipped
from keepfs.sources.readers.notes import note_at
from keepfs.sources.units import as_map, labels_of
from keepfs.system.files import UNSETTLED, settled_stamp

_CHECKPOINT_FILES = 500


class Folder:
    """`exclude` holds comma-separated patterns for the paths inside the folder that are left out."""

    def __init__(self, path: str, exclude: str = "") -> None:
        self._path = path
        self._excluded = [pattern.strip("/") for pattern in labels_of(exclude)]
        self._unreadable_folders: list[str] = []

    def read(self, run: Run) -> Iterator[Item | Gone | Skipped | Checkpoint]:
        stamps = dict(as_map(run.cursor.get("files")))
        if not (folder := self._folder(run)):
            yield from (Gone(key=key) for key in stamps)
            yield Checkpoint(cursor={"files": {}})
            return
        if run.cursor.get("path", self._path) != self._path:  # it was renamed, and each passage names its file
            stamps = dict.fromkeys(stamps, UNSETTLED)
        cursor = {"files": stamps, "path": self._path, "device": os.stat(folder).st_dev}
        is_teams = run.watch or (run.is_shared and project_files.is_own(str(run.root), folder))
        ignored = project_files.ignored_in(folder) if is_teams else ()
        present = set()
        unsaved = 0
        errors: list[OSError] = []
        for path in self._paths(folder, errors):
            key = _key(path, folder)
            if self._is_left_out(key, ignored):
                continue
            present.add(key)
            if run.watch:
                run.watch.path(path)
            try:
                stamp = settled_stamp(os.lstat(path))
                if stamp == UNSETTLED or stamps.get(key) != stamp:
                    yield self._item(path, key)
                    if not find_secrets(key):  # the cursor is written to a file, so it may hold no secret
                        stamps[key] = stamp
                        unsaved += 1
            except (InvalidInputError, OSError) as error:
                yield Skipped(key=key, reason=getattr(error, "strerror", None) or str(error))
            if unsaved == _CHECKPOINT_FILES:
                yield Checkpoint(cursor=cursor)
                unsaved = 0
        self._unreadable_folders = [f"{_key(error.filename, folder)}/".removeprefix("./") for error in errors]
        for prefix, fault in zip(self._unreadable_folders, errors, strict=True):
            yield Skipped(key=prefix or ".", reason=f"The folder cannot be read: {fault.strerror}.")
        for key in [key for key in stamps if key not in present and self.is_gone(key)]:
            yield Gone(key=key)
            del stamps[key]
        yield Checkpoint(cursor=cursor)

    def _is_left_out(self, key: str, ignored: tuple[str, ...]) -> bool:
        is_ignored = any(key == each or (each.endswith("/") and key.startswith(each)) for each in ignored)
        return is_ignored or any(fnmatchcase(key, each) or fnmatchcase(key, f"{each}/*") for each in self._excluded)

    def _folder(self, run: Run) -> str | None:
        """Where the folder is. None if git shows that it is not on this branch. Any other absence is an error."""
        root = str(run.root)
        folder = os.path.realpath(run.root / os.path.expanduser(self._path))
        if run.watch:
            run.watch.path(self._path)
        if run.watch and not os.path.isdir(folder):
            run.watch.history()
            if (present := project_files.renamed(root, self._path)) and project_files.is_own(root, present):
                self._path, folder = present, os.path.realpath(run.root / present)
            elif project_files.was_committed(root, self._path):
                return None
        if not os.path.isdir(folder):
            raise NotFoundError(f"{self._path} is not a folder, so nothing was changed. Mount it, or check the path.")
        device = os.stat(folder).st_dev
        if run.earlier.get("files") and run.earlier.get("device", device) != device and not os.listdir(folder):
            raise NotFoundError(f"{self._path} is empty and on another disk, so nothing was changed. Mount it.")
        if run.watch:
            for each in project_files.folders_in(folder):
                run.watch.path(each)
        return folder

    def is_gone(self, key: str) -> bool:
        """A file in a folder that could not be read may still be there."""
        return not key.startswith(tuple(self._unreadable_folders))

    def _paths(self, folder: str, errors: list[OSError]) -> Iterator[str]:
        return documents.walk(folder, documents.SUFFIXES, on_error=errors.append)

    def _item(self, path: str, key: str) -> Item | Gone:
        if (note := note_at(path)) is None:
            return Gone(key=key)
        # For a folder outside the project only its name is kept, since its path would say whose machine this is.
        shown = os.path.basename(self._path) if os.path.isabs(self._path) or self._path[0] == "~" else self._path
        return Item(
            key=key,
            text=note.text,
            title=note.title,
            url=f"{shown}/{key}".removeprefix("./"),
            author=note.author,
            updated=note.updated,
            tags=note.tags,
            entities=labels_of(note.aliases, note.links),
            left_out=[str(notice.reason) for notice in note.notices],
        )


def _key(path: str, folder: str) -> str:
    return os.path.relpath(path, folder).replace(os.sep, "/")
