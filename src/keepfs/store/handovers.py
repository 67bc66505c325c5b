"""Hand-overs on disk: one JSON file for each session and branch, so that two sessions never write the same file."""

from __future__ import annotations

import json
import os
import time
import zlib
from contextlib import suppress
from typing import Any

from keepfs.errors import KeepfsError
from keepfs.model.fields import VERSION_KEY, check_version, identifier
from keepfs.model.handover import Handover
from keepfs.model.record import FORMAT
from keepfs.model.times import parse_time
from keepfs.store.routes import LOCAL
from keepfs.store.store import Store
from keepfs.system import files

HANDOVERS = f"{LOCAL}/handovers"
KEPT_DAYS = 14
_KEPT_FILES = 300
_MOST_BYTES = 64 * 1024


def of_branch(store: Store, branch: str) -> list[Handover]:
    return [each for each in _among(store, f"/{_key(branch)}.") if each.branch == branch]


def of_session(store: Store, session: str) -> list[Handover]:
    return _among(store, f".{session}.json")


def every(store: Store) -> list[Handover]:
    return _among(store, ".json")


def _among(store: Store, part: str) -> list[Handover]:
    """Those whose file has this in its name, newest first."""
    found = (read(store, name) for name in store.walk(HANDOVERS) if part in name and name.endswith(".json"))
    return sorted(filter(None, found), key=lambda each: each.at, reverse=True)


def write(store: Store, handover: Handover) -> None:
    name = _name(handover)
    with files.explained("write", store.shown(name)):
        is_new = not os.path.exists(path := store.path_to_write(name))
        files.replace_file(path, json.dumps({VERSION_KEY: FORMAT, **handover.as_dict()}).encode(), mode=0o600)
    if is_new:
        _prune(store)


def remove(store: Store, handover: Handover) -> None:
    store.remove(_name(handover))


def read(store: Store, name: str) -> Handover | None:
    """None if the file is missing, damaged or of a later format."""
    with suppress(KeepfsError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        fields = json.loads(store.read(name, _MOST_BYTES) or b"")
        check_version("A hand-over", fields[VERSION_KEY])
        fields.setdefault("lessons", ())
        values: dict[str, Any] = {key: str(fields[key]) for key in Handover._fields}
        values |= {key: parse_time(key, fields[key]) for key in ("started", "at")}
        values |= {key: tuple(map(str, fields[key])) for key in ("tasks", "lessons", "files")}
        values |= {key: tuple((str(id), str(text)) for id, text in fields[key]) for key in ("todos", "failing")}
        handover = Handover(**values)
        return handover if _name(handover) == name else None
    return None


def _key(branch: str) -> str:
    return f"{zlib.crc32(ascii(branch).encode()):08x}"


def _name(handover: Handover) -> str:
    return f"{HANDOVERS}/{_key(handover.branch)}.{identifier('A session', handover.session)}.json"


def _prune(store: Store) -> None:
    changed = {}
    for name in store.walk(HANDOVERS):
        with suppress(OSError):
            changed[name] = os.lstat(store.path(name)).st_mtime
    oldest = time.time() - KEPT_DAYS * 86400
    for rank, name in enumerate(sorted(changed, key=changed.__getitem__, reverse=True)):
        # Of too many, those that tell of no work go first.
        is_surplus = rank >= _KEPT_FILES and (
            rank >= 2 * _KEPT_FILES or not ((old := read(store, name)) and old.has_work)
        )
        if is_surplus or changed[name] < oldest:
            store.remove(name)
