"""The `folder` connector: a folder of markdown and text, such as ADRs or an Obsidian vault."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from keepfs.errors import InvalidInputError, NotFoundError
from keepfs.gate.secrets import find_secrets
from keepfs.sources import documents
from keepfs.sources.connectors.contract import Checkpoint, Gone, Item, Run, Skipped
from keepfs.sources.markdown import front_matter
from keepfs.sources.units import as_map, labels_of
from keepfs.system.files import UNSETTLED, settled_stamp

_SUFFIXES = (".md", ".markdown", ".mdx", ".txt", ".text", ".rst", ".adoc")
_CHECKPOINT_FILES = 500
_CODE_OR_OBSIDIAN_COMMENT = re.compile(r"(?ms)(^[ \t]*```.*?^[ \t]*```|`[^`\n]*`)|(?<!\S)%%.*?%%")
_CODE = re.compile(r"(?ms)^[ \t]*```.*?^[ \t]*```|`[^`\n]*`")
_TAG = re.compile(r"(?<!\S)#([^\W\d][\w/-]*)")
_STATUS_SECTION = re.compile(r"(?im)^(?:#+ +status[ \t]*$|[-*_ ]{0,4}status[*_]{0,2}:)[\s*_]{0,8}(.*)")
_NOT_IN_FORCE = re.compile(r"(?i)supersed|superced|deprecat|reject|obsolet|withdraw|propos|draft")


class Folder:
    """`exclude` holds comma-separated patterns for the paths inside the folder that are left out."""

    def __init__(self, path: str, exclude: str = "") -> None:
        self._path = path
        self._excluded = [pattern.strip("/") for pattern in labels_of(exclude)]
        self._unreadable_folders: list[str] = []

    def read(self, run: Run) -> Iterator[Item | Gone | Skipped | Checkpoint]:
        folder = os.path.realpath(run.root / os.path.expanduser(self._path))
        if not os.path.isdir(folder):
            raise NotFoundError(f"{self._path} is not a folder, so nothing was changed. Mount it, or check the path.")
        stamps = dict(as_map(run.cursor.get("files")))
        present = set()
        unsaved = 0
        errors: list[OSError] = []
        for path in self._paths(folder, errors):
            key = _key(path, folder)
            if any(fnmatchcase(key, each) or fnmatchcase(key, f"{each}/*") for each in self._excluded):
                continue
            present.add(key)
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
                yield Checkpoint(cursor={"files": stamps})
                unsaved = 0
        self._unreadable_folders = [f"{_key(error.filename, folder)}/".removeprefix("./") for error in errors]
        for prefix, fault in zip(self._unreadable_folders, errors, strict=True):
            yield Skipped(key=prefix or ".", reason=f"The folder cannot be read: {fault.strerror}.")
        for key in [key for key in stamps if key not in present and self.is_gone(key)]:
            yield Gone(key=key)
            del stamps[key]
        yield Checkpoint(cursor={"files": stamps})

    def is_gone(self, key: str) -> bool:
        """A file in a folder that could not be read may still be there."""
        return not key.startswith(tuple(self._unreadable_folders))

    def _paths(self, folder: str, errors: list[OSError]) -> Iterator[str]:
        return documents.walk(folder, _SUFFIXES, on_error=errors.append)

    def _item(self, path: str, key: str) -> Item | Gone:
        about, body = front_matter(documents.read_text(path))
        if str(about.get("private")).lower() in ("true", "yes"):
            return Gone(key=key)
        body = _CODE_OR_OBSIDIAN_COMMENT.sub(lambda found: found[1] or "", body)
        prose = _CODE.sub("", body)
        status = about["status"] if isinstance(about.get("status"), str) else None
        has_heading = re.match(r"\s*# ", prose) is not None and len(re.findall(r"(?m)^# ", prose)) == 1
        title = about.get("title")
        if not title and not has_heading:
            title = os.path.splitext(os.path.basename(path))[0]
        if caveat := _caveat(status, prose):
            if title:
                title = f"{title}{caveat}"
            if has_heading:
                body = re.sub(r"\A\s*# .*\S", lambda found: found[0] + caveat, body)
            if status:  # it may name the document that replaces this one
                body = f"Status: {status}\n\n{body}"
        # For a folder outside the project only its name is kept, since its path would say whose machine this is.
        shown = os.path.basename(self._path) if os.path.isabs(self._path) or self._path[0] == "~" else self._path
        return Item(
            key=key,
            text=body,
            title=str(title) if title else None,
            url=f"{shown}/{key}".removeprefix("./"),
            author=next(iter(labels_of(about.get("author"), about.get("authors"))), None),
            updated=documents.date_of(path, *map(about.get, ("updated", "modified", "date", "created"))),
            tags=[
                tag.lstrip("#") for tag in labels_of(about.get("tags"), _TAG.findall(prose), None if caveat else status)
            ],
            entities=labels_of(about.get("aliases"), documents.wiki_links(prose)),
        )


def _caveat(status: str | None, prose: str) -> str:
    """A suffix such as " (superseded)" for the title of a document that is not in force, or else "".

    The title opens every passage. Without the suffix, a dropped decision would pass for one that holds.
    """
    if not status and (section := _STATUS_SECTION.search(prose)):
        status = section[1]
    word = re.match(r"[A-Za-z]*", status or "")
    return f" ({word[0].lower()})" if word and _NOT_IN_FORCE.match(word[0]) else ""


def _key(path: str, folder: str) -> str:
    return os.path.relpath(path, folder).replace(os.sep, "/")
