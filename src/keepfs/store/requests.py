"""Open requests to save: one file for each session whose agent was asked in this turn, beside its receipts.

A hook writes it and deletes it at the turn's end. Meanwhile it tells the write path, in whichever process, that an
agent's memory is an answer to keepfs.
"""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from datetime import datetime

from keepfs.errors import KeepfsError
from keepfs.model.fields import VERSION_KEY, check_version
from keepfs.model.record import FORMAT
from keepfs.model.times import parse_time
from keepfs.model.value import Value
from keepfs.store.receipts import stem_of
from keepfs.store.store import RECEIPTS, Store
from keepfs.system import files

_SUFFIX = ".request"
_MOST_BYTES = 64 * 1024
_OPEN_SECONDS = 4 * 3600  # a host that was killed never ends its turn
_KEPT_SECONDS = 24 * 3600


class Sentence(Value):
    """What the person asked to have remembered. It has passed the search for secrets."""

    at: datetime
    text: str


class Trap(Value):
    """A failure that the agent was asked to explain."""

    signatures: tuple[str, ...]
    clues: tuple[str, ...]
    """Checksums of words, by which to know the memory that explains it."""


class Request(Value):
    agent: str
    host: str
    session: str
    worktree: str
    reason: str
    """What the agent was asked about, in keepfs's own words."""
    unsent: str = ""
    """The line for the agent, if no answer has had room for it yet."""
    sentences: tuple[Sentence, ...] = ()
    traps: tuple[Trap, ...] = ()


def read(store: Store, agent: str, session: str) -> Request | None:
    return _read(store, stem_of(agent, session) + _SUFFIX)


def write(store: Store, request: Request) -> None:
    name = stem_of(request.agent, request.session) + _SUFFIX
    with files.explained("write", store.shown(name)):
        data = json.dumps({VERSION_KEY: FORMAT, **request.as_dict()}).encode()
        files.replace_file(store.path_to_write(name), data, mode=0o600)


def remove(store: Store, agent: str, session: str) -> None:
    store.remove(stem_of(agent, session) + _SUFFIX)


def open_here(store: Store) -> list[Request]:
    """The requests that were made in this worktree and are still open, newest first. Abandoned files are deleted."""
    ages = {}
    for name in _names(store):
        with suppress(OSError, KeepfsError):
            ages[name] = time.time() - os.lstat(store.path(name)).st_mtime
            if ages[name] > _KEPT_SECONDS:
                store.remove(name)
    found = (_read(store, name) for name in sorted(ages, key=ages.__getitem__) if ages[name] < _OPEN_SECONDS)
    return [request for request in found if request and request.worktree == store.code_root]


def drop_sentences(store: Store) -> bool:
    """For a purge: a waiting sentence may say the purged thing in other words, so all go. Returns whether any did."""
    waiting = [
        request for name in _names(store) if (request := _read(store, name)) and (request.sentences or request.traps)
    ]
    for request in waiting:
        write(store, request.replace(sentences=(), traps=()))
    return bool(waiting)


def _names(store: Store) -> list[str]:
    return [name for name in store.walk(RECEIPTS) if name.endswith(_SUFFIX)]


def _read(store: Store, name: str) -> Request | None:
    """None if the file is missing, damaged or of a later format."""
    with suppress(KeepfsError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        fields = json.loads(store.read(name, _MOST_BYTES) or b"")
        check_version("A request", fields[VERSION_KEY])
        sentences = (Sentence(at=parse_time("at", each["at"]), text=str(each["text"])) for each in fields["sentences"])
        texts = {key: str(fields[key]) for key in Request._fields if key not in ("sentences", "traps")}
        traps = (Trap(**{key: tuple(map(str, each[key])) for key in Trap._fields}) for each in fields.get("traps", ()))
        return Request(**texts, sentences=tuple(sentences), traps=tuple(traps))
    return None
