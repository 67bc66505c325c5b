"""Delete files for the whole team, and get deleted ones back from the server. A push shares either."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from datetime import UTC, datetime
from typing import NamedTuple

from keepfs.errors import ConflictError, NotFoundError
from keepfs.model import limits, names
from keepfs.store.store import FOLDER, MEMORY, Store, shown
from keepfs.sync import protocol, state
from keepfs.sync.client import Client
from keepfs.sync.folder import Folder, Local
from keepfs.sync.purges import Purges, known_purges, stated_id
from keepfs.sync.push import summary_of
from keepfs.sync.results import Deleted
from keepfs.sync.writer import Write, Writer


class Kept(NamedTuple):
    """A deleted file, as the server keeps it."""

    file: Local
    about: Deleted


def kept_by_server(store: Store, client: Client) -> dict[str, Kept]:
    """The deleted files by path, the latest first. Those that were purged here and not yet there are left out."""
    with state.opened(store) as agreed:
        agreed.check_belongs_to(client.project().name)
        purges = Purges(known_purges(store, agreed))
    removed = sorted(client.deleted(), key=lambda each: -each.at)
    contents = client.download({hash: b"" for each in removed for hash in (each.key, each.hash)})
    found = {}
    for key, hash, modified, at, by in removed:
        if key in contents and hash in contents:
            path, data = contents[key].decode(errors="replace"), contents[hash]
            if protocol.travels(path) and not purges.covers(path, data, modified):
                when = datetime.fromtimestamp(at, UTC)
                about = Deleted(path=shown(path), summary=summary_of(path, data), at=when, by=by)
                found[path] = Kept(Local(data, max(modified, 0)), about)
    return found


def shared_files(store: Store) -> dict[str, bytes]:
    """The files that the server had at the last sync, by path, with the contents that the state has of each."""
    with state.opened(store) as agreed:
        return agreed.shared()


def chosen(wanted: Iterable[str], among: Mapping[str, bytes], hint: str) -> list[str]:
    """The paths that a person means. Each of `wanted` is a file, a folder, or the id of a memory."""
    found = set()
    for each in wanted:
        name = f"/{each}/".replace("\\", "/").rpartition(f"/{FOLDER}/")[2].strip("/")
        paths = [path for path in among if path == name or path.startswith(f"{name}/")]
        if not name and FOLDER in each:
            paths = [*among]
        memories = (path for path in among if path.startswith(MEMORY))
        paths = paths or [path for path in memories if each == (stated_id(among[path]) or names.derived_id(path))]
        if not paths:
            raise NotFoundError(f"{limits.echo(each)} {hint}")
        found.update(paths)
    return sorted(found)


def restore(store: Store, paths: Sequence[str], kept: Mapping[str, Kept]) -> None:
    """Write deleted files back, so that the next push shares them. Call with the sync's and the store's lock held."""
    folder = Folder(store)
    writes = {}
    for path in paths:
        if not (here := folder.read(path)):
            writes[path] = Write(kept[path].file, None)
        elif here.data != kept[path].file.data:
            raise ConflictError(f"{shown(path)} is here with other contents. Move it away, then retry.")
    with state.opened(store) as agreed:
        agreed.intend({protocol.key_of(path): protocol.digest(kept[path].file.data) for path in paths})
    with closing(Writer(store)) as writer:
        for path, why in writer.write(writes).items():
            raise ConflictError(f"{shown(path)} was not restored. {why}")
