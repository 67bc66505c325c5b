"""Tell the next sync what keepfs itself did to the team's files, which their contents alone would not show.

Call these with the store's lock held. In a store that has never synced they do nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime

from keepfs.model.times import to_micros
from keepfs.store.store import Store
from keepfs.sync import merge, protocol, state
from keepfs.sync.folder import hashes_of


def delete(store: Store, paths: Iterable[str]) -> None:
    """Delete files here, and with the next push for the whole team."""
    paths = [*paths]
    with state.opened(store) as agreed:
        agreed.intend({protocol.key_of(path): state.DELETE for path in paths})
    for path in paths:
        store.remove(path)
        store.prune(path.rpartition("/")[0])


def note_purged(store: Store, events: Mapping[str, bytes]) -> None:
    """A purge has written these events, which the team must get whatever becomes of their files."""
    with state.opened(store) as agreed:
        agreed.keep_events({path: data for path, data in events.items() if protocol.travels(path)})


def note_put_back(store: Store, paths: Iterable[str], taken: datetime) -> None:
    """These files are about to come from a snapshot. Those that have synced since it was taken are older versions."""
    with state.opened(store) as agreed:
        rows = agreed.some(map(protocol.key_of, paths)).values()
        agreed.intend({row.key: state.PUT_BACK for row in rows if row.hash and row.since > to_micros(taken)})


@contextmanager
def editing(store: Store, path: str) -> Iterator[None]:
    """The block edits a file on purpose, so it is shared even if that gives the file an earlier text again."""
    was = store.read(path, protocol.most_bytes(path))
    yield
    key = protocol.key_of(path)
    with state.opened(store) as agreed:
        if not (known := agreed.some([key]).get(key)) or not known.hash:
            return
        if was is not None and {known.hash, known.intent} & hashes_of(was):
            agreed.intend({key: protocol.digest(store.read(path, protocol.most_bytes(path)) or b"")})
        elif was is None or merge.is_as_created(path, was):  # whoever wrote it has not seen the team's version
            agreed.intend({key: state.PUT_BACK})
