"""Turn rescue files into plain files."""

from __future__ import annotations

import os
import shutil
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from keepfs.disk.attachment import FLUSH_SECONDS, Attachment
from keepfs.disk.cache import Bytes, Cache, cache_limit
from keepfs.disk.fetching import Stored
from keepfs.disk.identity import Identity, variables
from keepfs.disk.rescue import KeptFile, Rescue, abandoned, read_rescue
from keepfs.errors import KeepfsError, StorageError
from keepfs.wire import extents
from keepfs.wire.chunks import hash_of
from keepfs.wire.messages import FailureError


@dataclass(frozen=True)
class Recovered:
    agent: str
    folder: Path
    files: int
    incomplete: list[str]


def recover_into(folder: Path) -> list[Recovered]:
    """A subfolder for each rescue file, into which that file moves once all of it is out."""
    recovered, unreadable = [], []
    with ExitStack() as stack:
        unchanged = _Unchanged(stack)
        for path in abandoned():
            try:
                rescue, own = read_rescue(path), folder / path.stem
            except KeepfsError as error:
                unreadable.append(str(error))
                continue
            own.mkdir(0o700, parents=True, exist_ok=True)
            targets = [(own / "files" / os.fsdecode(kept.path), kept) for kept in rescue.files]
            incomplete = [str(target) for target, kept in targets if not _write(target, kept, rescue, unchanged)]
            recovered.append(Recovered(rescue.agent, own / "files", len(targets), incomplete))
            if not incomplete:
                shutil.move(path, own / path.name)
    if unreadable:
        raise StorageError(" ".join([*unreadable, *[f"The others' files are in {folder}."] * bool(recovered)]))
    return recovered


class _Unchanged:
    """The chunks that a changed file kept: from the cache, or from the server if the agent's variables are set."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._cache = Cache(cache_limit())

    def get(self, chunk: Stored) -> Bytes | None:
        if (found := self._cache.get(chunk.hash, chunk.size)) or not (attachment := self._attachment):
            return found
        with suppress(KeepfsError, FailureError, OSError):
            return attachment.volume.run(lambda: attachment.volume.fetcher.get(chunk), patience=FLUSH_SECONDS)
        return None

    @cached_property
    def _attachment(self) -> Attachment | None:
        with suppress(KeepfsError):
            identity = Identity(*variables("CONTROL_PLANE", "AGENT_ID", "ENROLL_TOKEN"))
            self._stack.callback((attachment := Attachment(identity, cache_limit(), writes=False)).close)
            return attachment
        return None


def _write(target: Path, kept: KeptFile, rescue: Rescue, unchanged: _Unchanged) -> bool:
    """Whether it is complete."""
    is_complete = True
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        for start, size, digest in extents.unpacked(kept.extents):
            own = rescue.chunks.get(digest)
            if data := own if own and hash_of(own) == digest else unchanged.get(Stored(size, digest)):
                file.seek(start)
                file.write(data)
            else:
                is_complete = False
        file.truncate(kept.size)
    target.chmod(kept.mode & 0o777 | 0o600)
    return is_complete
