"""Conflicts that sync left in the core or in a file of settings. A memory's are in `review.py`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from keepfs.errors import InvalidInputError, KeepfsError, NotFoundError, RefusedError
from keepfs.memory.runtime import Runtime
from keepfs.model import limits, names
from keepfs.model.access import POLICY
from keepfs.model.reports import FileConflict
from keepfs.store.config import CONFIG
from keepfs.store.conflicts import is_conflict_copy, original_of
from keepfs.store.core import CORE
from keepfs.store.store import Store, shown
from keepfs.system import files

_FOR_A_PERSON = (POLICY, "connectors.toml")


def copies(store: Store) -> list[str]:
    with suppress(OSError):
        found = filter(is_conflict_copy, os.listdir(store.folder))
        return sorted(name for name in found if original_of(name) in (CORE, CONFIG, *_FOR_A_PERSON))
    return []


def every(store: Store) -> Iterator[FileConflict]:
    for copy in copies(store):
        with suppress(KeepfsError):  # `keepfs sync status` names a file that cannot be read
            yield _described(store, copy)


def settle(runtime: Runtime, path: str, *, keep_both: bool) -> FileConflict:
    """Keep the side that `path` names, or both, and delete the other here and for the team."""
    from keepfs.sync import intents

    store = runtime.store
    name = os.path.basename(path)
    original = original_of(name)
    runtime.access.check_write(names.SHARED)
    if original in _FOR_A_PERSON and not runtime.is_person:
        raise RefusedError(f"Refused: only a person may settle {original}.", "policy")
    with runtime.writing():
        settled = [copy for copy in copies(store) if name in (copy, original_of(copy))]
        if not settled:
            raise NotFoundError(f"{limits.echo(path)} is in no conflict. `keepfs review` lists the conflicts.")
        conflict = _described(store, settled[0])
        text = conflict.text if name == original else conflict.copy_text
        if keep_both:
            text = conflict.text
            for copy in settled:
                text = _both(text, _described(store, copy).copy_text)
        if text != conflict.text:
            _check(runtime, original, text)
            with intents.editing(store, original):
                was = store.read(original, limits.FILE_BYTES)
                store.replace(original, text.encode(), was=was, limit=limits.FILE_BYTES)
        intents.delete(store, settled)
        runtime.audit(names.SHARED, [{"action": "conflict settled", "file": original}])
    return conflict.replace(text=text)


def _described(store: Store, copy: str) -> FileConflict:
    original = original_of(copy)
    text, copy_text = (files.as_text(store.read(name, limits.FILE_BYTES) or b"") for name in (original, copy))
    return FileConflict(path=shown(original), text=text, copy=shown(copy), copy_text=copy_text)


def _both(first: str, second: str) -> str:
    """Every line of both texts, with those that they share given once."""
    from difflib import SequenceMatcher

    ours, theirs = first.splitlines(), second.splitlines()
    lines = []
    for change, start, end, their_start, their_end in SequenceMatcher(None, ours, theirs, False).get_opcodes():
        lines += ours[start:end] if change == "equal" else [*ours[start:end], *theirs[their_start:their_end]]
    return "".join(f"{line}\n" for line in lines)


def _check(runtime: Runtime, name: str, text: str) -> None:
    """Refuse a text that would break the file for everyone who pulls it."""
    import tomllib

    from keepfs.store.policy import access_of

    fix = f"Edit {shown(name)} as it should be, then run `keepfs review resolve {name}`."
    if name == CORE:
        limits.check_size("The core", text, limits.CORE_BYTES, fix)
    else:
        try:
            tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InvalidInputError(f"{name} would not be valid: {error}. {fix}") from None
        if name == POLICY:
            access_of(runtime.agent, text.encode())
