"""Where an adapter keeps things: its own namespace, and a name of the store's for any name of a framework's."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Sequence

from keepfs.errors import InvalidInputError
from keepfs.memory.facade import Memory
from keepfs.model import limits, names
from keepfs.model.fields import line

_HINT_CHARS = 20
# A name that looks like a stand-in gets one itself, or it could be chosen to reach what another name holds.
_STAND_IN = re.compile(r"~[0-9a-z]{12}\Z")


def home(memory: Memory, framework: str, namespace: str | None, user: str | None) -> str:
    if not isinstance(memory, Memory):
        raise TypeError(f"An adapter takes a keepfs.Memory, also in async code, not {type(memory).__name__}.")
    if user is not None:
        if namespace is not None:
            raise InvalidInputError("Give a user or a namespace, not both. A user's memories go in users/NAME.")
        if line("user", user) != str(user):
            raise InvalidInputError("user has a space at one end, and would be taken for another user. Remove it.")
        return f"{names.user_namespace(str(user))}/{framework}"
    if namespace is None:
        return f"{names.STORES}/{framework}"
    place = names.parse_namespace(line("namespace", namespace), memory.agent)
    if place in (names.USERS, names.STORES, names.MESSAGES):
        raise InvalidInputError(f"Say which: give the namespace {place}/NAME.")
    if place.count("/") + 1 >= limits.NESTING:
        raise InvalidInputError(f"An adapter's namespace may have up to {limits.NESTING - 1} folders. Shorten it.")
    return place


def folder_for(label: str) -> str:
    """The label itself, if no file system would refuse it or take it for another."""
    is_folded = label == label.casefold() == label.upper().lower() and unicodedata.is_normalized("NFC", label)
    return label if is_folded and names.is_portable(label) and not _STAND_IN.search(label) else _stand_in([label])


def note_for(labels: Sequence[str]) -> str:
    """A note's name is in its front matter and not on the disk, so most names can stay as they are."""
    name = labels[-1]
    fits = 0 < len(name) <= limits.NOTE_NAME_CHARS and name.isprintable() and name == name.strip()
    is_plain = fits and "/" not in name and name not in (".", "..") and not _STAND_IN.search(name)
    return name if is_plain and len(labels) == 1 else _stand_in(labels)


def _stand_in(labels: Sequence[str]) -> str:
    hint = re.sub(r"[^a-z0-9]+", "-", labels[-1][:_HINT_CHARS].lower()).strip("-")
    return f"{hint}~{names.derived_id(json.dumps(list(labels)))}"
