"""After a purge: search for what it erased, and say where it could not look."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from keepfs.index import database
from keepfs.memory.runtime import Runtime
from keepfs.model.results import Problem
from keepfs.store import erasing, git
from keepfs.store.settings import PROVIDER_TABLES
from keepfs.store.store import EVENTS, MEMORY, shown
from keepfs.sync import state
from keepfs.text.needles import Needles

_CACHE_BLOCK = 8 * 1024 * 1024
# Shorter text occurs in any database by chance.
_SHORTEST_IN_A_CACHE = 12
_SAMPLED = 100  # a cache is made anew as a whole, so one that was not has these too


def remains(runtime: Runtime, needles: Needles, texts: list[str], space: str | None) -> tuple[int, list[Problem]]:
    """How many files were searched, and those that still hold a text or are in the purged user's `space`."""
    is_spared = erasing.of_other_users(runtime.store, space)
    searched, remaining, is_still_indexed = 0, [], False
    hidden = runtime.read(lambda judge: judge.catalog.hidden_from(runtime.agent), depth=None)
    for name, finds in erasing.search(runtime.store, needles):
        searched += 1
        is_still_indexed |= bool(finds) and name.startswith(MEMORY)
        finds = finds and [find for find in finds if not is_spared(find)]
        if space and name.startswith(f"{MEMORY}/{space}/"):
            where = shown(f"{MEMORY}/{space}")  # a file's name has its first words, which may be hidden
            left = Problem(
                path=where, message="It has other files, or memories that this agent may not read. Check them."
            )
            remaining += [left] * (left not in remaining)
        elif finds is None and runtime.may_see(name):
            remaining.append(Problem(path=shown(name), message="It cannot be read. Check or delete it yourself."))
        elif seen := [find for find in finds or () if runtime.may_see(find) and not any(id in find for id in hidden)]:
            fix = f"Purge the memory in {seen[0]} too" if seen[0].startswith(MEMORY) else "Edit them out"
            remaining.append(Problem(path=shown(name), message=f"It holds the same words. {fix}."))
        runtime.progress("Searching", searched, None)
    raw = [text[:200].encode() for text in texts if len(text) >= _SHORTEST_IN_A_CACHE and not is_still_indexed]
    raw = sorted(raw, key=len)[-_SAMPLED:]
    with suppress(OSError), os.scandir(database.cache_folder(runtime.store.root)) as caches:
        for cache in (cache for cache in caches if cache.name.endswith((".db", "-wal"))):
            searched += 1
            if _has_bytes(cache.path, raw):
                remaining.append(Problem(path=cache.path, message="It still holds the text. Delete it: it is derived."))
    return searched, remaining


def _has_bytes(path: str, wanted: list[bytes]) -> bool:
    with open(path, "rb") as file:
        block = b""
        while wanted and (more := file.read(_CACHE_BLOCK)):
            block = block[-1024:] + more
            if any(each in block for each in wanted):
                return True
    return False


def out_of_reach(runtime: Runtime, space: str | None) -> Iterator[str]:
    if space:
        yield f"the user's id, which names the folder {shown(EVENTS)}/{space} of the events that keep the purge"
        yield "what is said of them in other words outside their folder, or among other users' memories"
    if git.head(runtime.store.root):
        yield "git history, if it was ever committed: rewrite that with git filter-repo"
    else:
        yield "git history, if this store was ever in a repository"
    if state.exists(runtime.store):
        yield "the team's server, until you run `keepfs sync push`, and each teammate's store, until it pulls"
    yield "other machines, clones and worktrees: run the purge there too"
    yield "other memories with the same words that this agent may not read"
    yield "exports, backups, an agent's transcripts, and the disk's freed blocks"
    for role in PROVIDER_TABLES:
        if (provider := runtime.config.provider(role)[0]) not in (None, "local"):
            yield f"what was sent to the {role} `{provider}`"
