"""Which files travel. Both ends check every path against this, so neither has to trust the other."""

from __future__ import annotations

import hashlib
import os
import re
from functools import lru_cache

from keepfs.model import limits, names
from keepfs.store.conflicts import COPY_MARK
from keepfs.store.store import AUDIT, EVENTS, MEMORY

TRAIL_BYTES = 32 * 1024 * 1024

_SUFFIXES = {MEMORY: (".md", ".markdown"), EVENTS: (".json",), AUDIT: (".jsonl",)}
_AT_THE_TOP = re.compile(r"core(\.conflict-[0-9a-f]{8})?\.md|(config|policy|connectors)(\.conflict-[0-9a-f]{8})?\.toml")
# The names that keepfs gives, told apart without a look at each character.
_PLAIN_NAME = re.compile(r"[a-z0-9]{1,40}-[a-z0-9-]{1,50}\.[a-z]{2,5}")
_SHORT_NAME_ON_WINDOWS = re.compile(r"~\d")
_DEEPEST = limits.NESTING + 2


def is_meant(path: str) -> bool:
    """A file of a kind and in a place that travel. Its name may still be one that cannot."""
    top, slash, rest = path.partition("/")
    if not slash:
        return bool(_AT_THE_TOP.fullmatch(path))
    return path.lower().endswith(_SUFFIXES.get(top, ())) and "/." not in path and not names.is_local(rest.casefold())


def may_hold_any(folder: str) -> bool:
    top, _, rest = folder.partition("/")
    return top in _SUFFIXES and "/." not in folder and not names.is_local(rest.casefold())


def travels(path: str) -> bool:
    """Then it also stays inside the store, and out of its private parts, on every operating system."""
    folder, _, name = path.rpartition("/")
    if path == name:
        return is_meant(path)
    return name.lower().endswith(_suffixes_in(folder)) and bool(_PLAIN_NAME.fullmatch(name) or names.is_portable(name))


@lru_cache(1024)
def _suffixes_in(folder: str) -> tuple[str, ...]:
    steps = folder.split("/")
    is_sound = len(steps) <= _DEEPEST and all(map(names.is_portable, steps))
    is_shared = may_hold_any(folder) and not _SHORT_NAME_ON_WINDOWS.search("".join(steps[1:2]))
    return _SUFFIXES[steps[0]] if is_sound and is_shared else ()


def is_trail(path: str) -> bool:
    return path.startswith(f"{AUDIT}/")


def most_bytes(path: str) -> int:
    return TRAIL_BYTES if is_trail(path) else limits.FILE_BYTES


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def key_of(path: str) -> str:
    """What a file goes by where its name may not be kept, since a memory's name holds its first words."""
    return digest(path.encode(errors="surrogatepass"))


def conflict_copy(path: str) -> str:
    folder, slash, name = re.sub(COPY_MARK, "", path).rpartition("/")
    stem, _, suffix = name.rpartition(".")
    ending = f".conflict-{os.urandom(4).hex()}.{suffix}"
    return f"{folder}{slash}{stem.encode()[: limits.NAME_BYTES - len(ending)].decode(errors='ignore')}{ending}"
