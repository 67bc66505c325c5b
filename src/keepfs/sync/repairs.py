"""The files that are damaged on the server: which of them this store can send again, and what to say of the rest."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress

from keepfs.errors import KeepfsError
from keepfs.model.results import Problem
from keepfs.store.store import MEMORY, Store, shown
from keepfs.sync import protocol
from keepfs.sync.client import Upload
from keepfs.sync.folder import Folder
from keepfs.sync.protocol import Damaged
from keepfs.sync.state import Known, State

_FIX = "A sync by anyone who has that version repairs it. Failing that, an admin can run `keepfs admin fsck`."


class Damage:
    def __init__(self, store: Store, state: State, files: Mapping[str, Damaged]) -> None:
        self._store = store
        self._files = files
        self._known = state.some(files)
        here = {protocol.key_of(path): path for path, _ in Folder(store).stamps()} if files else {}
        here |= {key: known.path for key, known in self._known.items() if known.path}
        self._paths = {key: path for key, file in files.items() if (path := file.path or here.get(key))}
        self.unseen = {key for key, file in files.items() if not _is_agreed(self._known.get(key), file)}
        """The keys of the files whose damaged version this store never got."""
        self.held_back = {path for key, path in self._paths.items() if key in self.unseen}
        """The paths of those. A push would replace a version that was never seen here."""

    def repairs(self) -> tuple[list[Upload], dict[str, str]]:
        """The paths and contents to send, and the path of each file that they are for, by key."""
        folder = Folder(self._store)
        found = {}
        paths = {}
        for key, path in self._paths.items():
            if (file := self._files[key]).is_withheld:
                continue
            if not file.path:
                found[key] = path.encode()
                paths[key] = path
            for data in self._versions(folder, path, file):
                if protocol.digest(data) == file.hash:
                    found[file.hash] = data
                    paths[key] = path
        return [Upload(hash, data, None) for hash, data in found.items()], paths

    def problems(self) -> list[Problem]:
        lost = [key for key, file in self._files.items() if not file.is_withheld]
        paths = [self._paths[key] for key in lost if key in self._paths]
        named = [Problem(path=shown(path), message=f"It is damaged on the server. {_FIX}") for path in paths]
        if withheld := len(self.unseen.difference(lost)):
            message = (
                f"Memories that a damaged file may retire or restrict are withheld until its repair: {withheld:,}."
            )
            named.append(Problem(path=shown(MEMORY), message=message))
        if count := len(lost) - len(paths):
            message = f"Damaged on the server, names and all: {count:,} of the team's files. {_FIX}"
            named.append(Problem(path=shown("?"), message=message))
        return named

    def _versions(self, folder: Folder, path: str, file: Damaged) -> Iterator[bytes]:
        """What the server's version may be. It may have been edited here, added to, or given other line ends."""
        if (known := self._known.get(file.key)) and known.base is not None:
            yield known.base
        with suppress(KeepfsError):
            if ours := folder.read(path):
                yield ours.data[: file.size]
                yield ours.data.replace(b"\r\n", b"\n")[: file.size]


def _is_agreed(known: Known | None, file: Damaged) -> bool:
    return bool(known and known.hash == file.hash)
