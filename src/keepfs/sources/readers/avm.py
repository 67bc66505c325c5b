"""An AVM database: its notes with their versions, links and restrictions, and its messages. Hooks are not read."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from keepfs.errors import InvalidInputError
from keepfs.model import names
from keepfs.model.record import KINDS
from keepfs.sources.readers.avm_policy import Permissions
from keepfs.sources.units import Fields, Found, ImportContext, Unit, as_map, labels_of, stated, unreadable

# AVM joins a diff's lines with no separator, so no line feed follows a hunk's header or an unterminated last line.
_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+\d+(?:,\d+)? @@")
# The title, date and tags that AVM puts above a note's text.
_WRAPPER = re.compile(r"(?:# (.*)\n+)?\*Created: .* UTC\*\n(?:\*Tags: (.*)\*\n)?\s*---\n+")
_VERSION_MARK = re.compile(r"\.v\d{8}_\d{6}(?=\.\w+$)")
_PRIORITIES = {"urgent": 1.0, "low": 0.1}
_OWN_META = (
    *("importance", "tags", "source", "author", "created_by", "created_at", "expires_at", "shortcut", "base_path"),
    *("last_read", "last_accessed", "shared_with", "shared_from", "original_path", "deleted_at", "deleted_by"),
    *("archived_at", "archived_by"),
)


def is_avm(path: str) -> bool:
    with suppress(sqlite3.Error), _opened(path) as db:
        return {"nodes", "edges", "diffs"} <= _tables(db)
    return False


def read(path: str, context: ImportContext) -> Iterator[Found]:
    try:
        with _opened(path) as db:
            if "nodes" not in _tables(db):
                raise InvalidInputError(f"{path} is not an AVM database: it has no table `nodes`. Give avm.db.")
            yield from _notes(db, path, context)
            if "tells" in _tables(db):
                for row in db.execute("SELECT * FROM tells ORDER BY id"):
                    yield (f"{path}: tell {row['id']}", None), _message(dict(row))
    except sqlite3.Error as error:
        yield (path, None), unreadable(f"The file is damaged, or is not a database ({error}). No more of it was read.")


@contextmanager
def _opened(path: str) -> Iterator[sqlite3.Connection]:
    """Open the database without touching its folder.

    Even a read-only SQLite leaves files beside a database that has a write-ahead log, so such a one is copied first.
    """
    with tempfile.TemporaryDirectory(prefix="keepfs-") as folder:
        address = f"{Path(path).resolve().as_uri()}?immutable=1"
        if os.path.exists(log := f"{os.path.realpath(path)}-wal"):
            shutil.copyfile(log, os.path.join(folder, "avm.db-wal"))
            address = Path(shutil.copyfile(path, os.path.join(folder, "avm.db"))).as_uri()
        with closing(sqlite3.connect(address, uri=True)) as db:
            db.row_factory = sqlite3.Row
            db.text_factory = lambda data: data.decode(errors="surrogateescape")
            yield db


def _tables(db: sqlite3.Connection) -> set[str]:
    return {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}


def _notes(db: sqlite3.Connection, path: str, context: ImportContext) -> Iterator[Found]:
    links: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for source, target, kind in db.execute("SELECT source, target, edge_type FROM edges ORDER BY id"):
        # A note that others can read must not reveal the path of a private one.
        if kind != "version_of" and (names.is_local(_place(source)[0]) or not names.is_local(_place(target)[0])):
            links[source]["/memory/{}/{}".format(*_place(target))] = kind
    paths = {node_path for (node_path,) in db.execute("SELECT path FROM nodes")}
    permissions, writers = Permissions(path), _writers(db)
    readers_by_note: dict[str, tuple[str, ...]] = {}
    latest: dict[tuple[str, str, object], str] = {}
    for row in db.execute("SELECT * FROM nodes WHERE node_type = 'file' AND content != '' ORDER BY created_at, id"):
        node = dict(row)
        place = (f"{path}: {row['path']}", None)
        try:
            meta = json.loads(node["meta"] or "{}")
            if not isinstance(meta, dict) or not isinstance(node["content"], str):
                raise ValueError
        except (ValueError, TypeError, RecursionError):
            yield place, unreadable("Its content or its meta is damaged, so who may read it is not known.")
            continue
        is_retired = node["path"].startswith(("/trash/", "/archive/"))
        origin = re.sub(r"^/(?:trash|archive)/(?:memory/)?", "/memory/", node["path"])
        home = str(meta.get("original_path") or origin) if is_retired else origin
        namespace, name = _place(home)
        author = next(iter(labels_of([meta.get("author"), meta.get("created_by")])), None)
        # A later version is a node of its own, and is as restricted as the one before it.
        readers = _readers(meta) or readers_by_note.get(f"{namespace}/{name}", ())
        readers_by_note[f"{namespace}/{name}"] = readers
        if names.is_private(namespace):
            readers = ()
        elif (allowed := permissions.readers(_VERSION_MARK.sub("", home), writers)) is not None:
            # Whoever imports has the whole database, and must be able to open the note to others.
            readers = tuple(labels_of([context.agent], [each for each in allowed if each in readers or not readers]))
        common = {
            "namespace": _within(namespace, context),
            "note_name": name,
            "author": author or "avm",
            "kind": meta.get("kind") if meta.get("kind") in KINDS else "reference",
            "channel": "agent",
            "source": meta.get("source") or "avm",
            "importance": meta.get("importance"),
            "valid_until": meta.get("expires_at"),
            "tags": meta.get("tags"),
            "extra": {"links": links.get(node["path"]), "metadata": stated(meta, without=_OWN_META)},
        }
        past = (_version(text, at, common) for text, at in _earlier_texts(db, node) if text.strip())
        earlier = None if is_retired else latest.get((namespace, name, author))
        yield (
            place,
            Unit(
                key=node["path"] if origin in paths else origin,
                parts=(_version(node["content"], node["updated_at"], common),),
                past=tuple(past),
                replaces=(earlier,) if earlier else (),
                owner=_owner(namespace) or next(iter(readers), None),
                readers=readers,
                is_retired=is_retired,
            ),
        )
        if not is_retired:
            latest[namespace, name, author] = node["path"]


def _writers(db: sqlite3.Connection) -> list[str]:
    """The agents that have written a note."""
    found = set()
    for path, meta in db.execute("SELECT path, meta FROM nodes"):
        found.update(labels_of([_owner(_place(path)[0])]))
        with suppress(ValueError, TypeError, RecursionError):
            fields = as_map(json.loads(meta))
            found.update(labels_of([fields.get("author"), fields.get("created_by")]))
    return sorted(found)


def _place(path: str) -> tuple[str, str]:
    """The namespace and the name for a node's path. A private node stays private in the trash and the archive."""
    *folders, name = _VERSION_MARK.sub("", str(path)).strip("/").split("/")
    while folders[:1] in (["trash"], ["archive"], ["memory"]):
        folders = folders[1:]
    if folders[:1] not in ([names.PRIVATE], [names.SHARED]):
        folders.insert(0, names.SHARED)
    with suppress(InvalidInputError):
        folders = [names.folder_name(folder) for folder in folders]
    return "/".join(folders), name


def _within(namespace: str, context: ImportContext) -> str:
    """Move a shared namespace under the one that the user asked for. Private ones stay where they are."""
    if context.namespace and names.is_within(namespace, names.SHARED):
        return names.parse_namespace(context.namespace, context.agent) + namespace.removeprefix(names.SHARED)
    return namespace


def _owner(namespace: str) -> str | None:
    from urllib.parse import unquote

    return unquote(namespace.split("/")[1]) if namespace.startswith(f"{names.PRIVATE}/") else None


def _readers(meta: dict[str, Any]) -> tuple[str, ...]:
    """The agents that may read a note, its writer first. It is empty if the note is not restricted."""
    listed = labels_of(meta.get("shared_with"))
    if not listed or "all" in listed:
        return ()
    return tuple(labels_of([meta.get("created_by") or meta.get("author")], listed))


def _version(content: str, at: str, common: Fields) -> Fields:
    wrapper = _WRAPPER.match(content)
    title, tags = wrapper.groups() if wrapper else (None, None)
    return common | {
        "text": content[wrapper.end() :] if wrapper else content,
        "created": at,
        "tags": labels_of(common["tags"] or tags),
        "extra": stated({"title": title, **common["extra"]}),
    }


def _message(tell: dict[str, Any]) -> Unit | InvalidInputError:
    to = str(tell.get("to_agent"))
    try:
        namespace = names.BROADCASTS if to in (names.EVERYONE, "all") else names.inbox_namespace(to)
    except InvalidInputError as error:
        return error
    fields = {
        "text": tell.get("content"),
        "namespace": namespace,
        "author": tell.get("from_agent"),
        "channel": "agent",
        "created": tell.get("created_at"),
        "valid_until": tell.get("expires_at"),
        "importance": _PRIORITIES.get(str(tell.get("priority")), 0.5),
    }
    owner = None if namespace == names.BROADCASTS else to
    return Unit(key=f"tell {tell['id']}", parts=(fields,), owner=owner, is_retired=bool(tell.get("read_at")))


def _earlier_texts(db: sqlite3.Connection, node: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each text that the node had before its present one, with its time, rebuilt from AVM's diffs.

    A text that does not match its recorded hash is left out, so that none is a guess.
    """
    sql = "SELECT change_type, diff_content, new_h, changed_at FROM diffs WHERE node_path = ? ORDER BY id"
    found: list[tuple[str, str]] = []
    text = ""
    for change, diff, expected, at in db.execute(sql, (node["path"],)):
        if change == "delete":  # what was there before may have been someone else's, or restricted
            found = []
            text = ""
            continue
        text = str(diff) if change == "create" else _patched(text, str(diff))
        if hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16] == expected:
            found.append((text, at))
    yield from found[:-1] if found and found[-1][0] == node["content"] else found


def _patched(text: str, diff: str) -> str:
    """The text with one of AVM's diffs applied."""
    old = text.splitlines(keepends=True)
    new = []
    used = 0
    hunk = _HUNK.search(diff)
    while hunk:
        # A hunk names its first line, counted from 1. One that covers no old line names the line before it.
        start = int(hunk[1]) if hunk[2] == "0" else int(hunk[1]) - 1
        new += old[used:start]
        used = start
        at = hunk.end()
        while mark := diff[at : at + 1]:
            if mark == "+":
                line = diff[at + 1 : diff.find("\n", at) + 1 or None]
            elif mark in " -" and used < len(old):
                line = old[used]
                used += 1
            else:
                break
            if mark != "-":
                new.append(line)
            at += 1 + len(line)
        hunk = _HUNK.match(diff, at)
    return "".join([*new, *old[used:]])
