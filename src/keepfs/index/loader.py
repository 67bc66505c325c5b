"""Read changed files into the index."""

from __future__ import annotations

import os
import stat
from collections.abc import Sequence

from keepfs.errors import KeepfsError
from keepfs.index import bare
from keepfs.index.writer import Reading, Writer
from keepfs.model import limits
from keepfs.model.names import PERSONAL, space_of
from keepfs.model.record import Event, Record
from keepfs.model.times import from_micros
from keepfs.store import formats
from keepfs.store.conflicts import is_conflict_copy
from keepfs.store.store import MEMORY, Store
from keepfs.system import files

BATCH_BYTES = 8 * 1024 * 1024


def load_some(store: Store, writer: Writer, names: Sequence[str]) -> int:
    """Bring the first of these files up to date, as many as make one batch. Returns how many."""
    readings = []
    outdated = set()
    size = 0
    done = 0
    for name in names:
        if size > BATCH_BYTES:
            break
        done += 1
        # The file is compared again inside the transaction, as another process may have indexed it since the scan.
        known = writer.known(name)
        info = _stat_of_file(store.path(name))
        if known and info and known.stamp == files.stamp(info):
            continue
        reading = _read(store, name, info) if info else None
        if known and reading and reading.sha and reading.sha == known.sha:
            writer.restamp(known.doc, reading.stamp)
            continue
        if known:
            outdated.add(known.doc)
        if info and reading:
            readings.append(reading)
            size += info.st_size
    writer.remove(sorted(outdated))
    writer.add(readings)
    return done


def _stat_of_file(path: str) -> os.stat_result | None:
    """None if the path is gone or is a folder."""
    try:
        info = os.lstat(path)
    except OSError:
        return None
    return None if stat.S_ISDIR(info.st_mode) else info


def _read(store: Store, name: str, info: os.stat_result) -> Reading:
    stamp = files.settled_stamp(info)
    sha = digest = ""
    content: Record | Event | str
    try:
        data = files.read_bytes(store.path(name), limits.FILE_BYTES, info)
        sha = files.sha256(data)
        if name.startswith(MEMORY):
            modified = from_micros(info.st_mtime_ns // 1000)
            content = formats.parse_memory(name, data, modified, is_personal=store.is_personal)
            digest = _digest_if_bare(store, name, content)
        else:
            content = formats.parse_event(data)
    except KeepfsError as error:
        content = str(error)
    except OSError as error:
        content = f"It cannot be read: {error.strerror}. Check its permissions."
        stamp = files.UNSETTLED  # so that the next scan tries again
    return Reading(name=name, stamp=stamp, sha=sha, content=content, digest=digest)


def _digest_if_bare(store: Store, name: str, record: Record) -> str:
    if record.id in name or is_conflict_copy(name):
        return ""
    if record.id != formats.bare_id(name, is_personal=store.is_personal):
        return ""
    return bare.digest(PERSONAL if store.is_personal else space_of(record.namespace), record.text)
