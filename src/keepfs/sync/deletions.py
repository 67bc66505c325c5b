"""Delete files for the whole team, and get deleted and replaced ones back from the server. A push shares either."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from datetime import UTC, datetime
from typing import NamedTuple

from keepfs.errors import ConflictError, NotFoundError
from keepfs.model import limits
from keepfs.store.formats import bare_id
from keepfs.store.store import FOLDER, MEMORY, Store, shown
from keepfs.sync import protocol, state
from keepfs.sync.client import Client
from keepfs.sync.folder import Folder, Local, hashes_of
from keepfs.sync.purges import Purges, known_purges, stated_id
from keepfs.sync.push import summary_of
from keepfs.sync.results import Deleted, Replaced
from keepfs.sync.writer import Write, Writer
from keepfs.system.files import as_text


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


def earlier_versions(store: Store, client: Client, path: str) -> list[tuple[Replaced, bytes]]:
    """What the server keeps of one file, the latest first. What was purged here and not yet there is left out."""
    with state.opened(store) as agreed:
        agreed.check_belongs_to(client.project().name)
        purges = Purges(known_purges(store, agreed))
    rows = client.history(protocol.key_of(path))
    contents = client.download({row.hash: b"" for row in rows})
    found = []
    for _, hash, modified, at, by in rows:
        if not purges.covers(path, data := contents[hash], modified):
            when = datetime.fromtimestamp(at, UTC)
            found.append((Replaced(version=hash[:8], path=shown(path), text=as_text(data), at=when, by=by), data))
    return found


def put_in_place(store: Store, path: str, data: bytes) -> None:
    """Replace a file with an earlier version, so that the next push shares it. Call with both locks held."""
    key, most = protocol.key_of(path), protocol.most_bytes(path)
    was = store.read(path, most)
    with state.opened(store) as agreed:
        if was not in (None, data) and agreed.some([key])[key].hash not in hashes_of(was or b""):
            raise ConflictError(f"{shown(path)} has changes that would be lost. Run `keepfs sync push` first.")
        agreed.intend({key: protocol.digest(data)})
    store.replace(path, data, was=was, limit=most)


def shared_files(store: Store) -> dict[str, bytes]:
    """The files that the server had at the last sync, by path, with the contents that the state has of each."""
    with state.opened(store) as agreed:
        return agreed.shared()


def chosen(store: Store, wanted: Iterable[str], among: Mapping[str, bytes], hint: str) -> list[str]:
    """The paths that a person means. Each of `wanted` is a file, a folder, or the id of a memory."""
    found = set()
    for each in wanted:
        name = f"/{each}/".replace("\\", "/").rpartition(f"/{FOLDER}/")[2].strip("/")
        paths = [path for path in among if path == name or path.startswith(f"{name}/")]
        if not name and FOLDER in each:
            paths = [*among]
        memories = (path for path in among if path.startswith(MEMORY))
        ids = ((path, stated_id(among[path]) or bare_id(path, is_personal=store.is_personal)) for path in memories)
        paths = paths or [path for path, id in ids if id == each]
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
