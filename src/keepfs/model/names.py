"""Ids, agent names and namespaces. A namespace is a folder under `memory/`, so it must be safe as a path."""

from __future__ import annotations

import os
import unicodedata
from functools import lru_cache
from typing import Literal

from keepfs.errors import InvalidInputError, checking
from keepfs.model import limits

SHARED, USERS, PRIVATE, STORES, MESSAGES = "shared", "users", "private", "stores", "messages"
LOCAL, PERSONAL = "@local", "@personal"
OWN_TOPS = (LOCAL, PERSONAL)
"""The memories of all of one person's agents: in this project, and in every project."""
TOPS = (SHARED, USERS, PRIVATE, STORES, MESSAGES, *OWN_TOPS)
LOCAL_TOPS = (PRIVATE, MESSAGES)
"""The top folders in which each agent has its own. `store/routes.py` says where they are."""
DERIVED = "@derived"
"""The top folder of what is derived from the project's own files. It is no namespace: those are the folders in it."""
Place = Literal["shared", "local", "personal"]
PLACES = ("shared", "local", "personal")
DEFAULT_STORE, DEFAULT_USER = "default", "default_user"
USER_KEY = "purged-user-"
EVERYONE = "@all"
BROADCASTS = f"{MESSAGES}/{EVERYONE}"
USER_MARK = "%-"
"""In the name of a user's folder, this starts a checksum of the id. No id gives it, since `%` is escaped."""

_ID_ALPHABET = "0123456789abcdefghjkmnpqrstvwxyz"
_ID_LENGTH = 12
_WINDOWS_DEVICES = {"con", "prn", "aux", "nul", *(f"{port}{n}" for port in ("com", "lpt") for n in range(10))}


def new_id() -> str:
    """60 random bits, so that writers who never meet do not collide."""
    return _spell(os.urandom(_ID_LENGTH))


def derived_id(seed: str) -> str:
    """A stable id for something that has none, such as a bare markdown file."""
    import hashlib

    return _spell(hashlib.sha256(seed.encode()).digest()[:_ID_LENGTH])


def is_native_id(text: str) -> bool:
    return len(text) == _ID_LENGTH and not text.strip(_ID_ALPHABET)


def _spell(data: bytes) -> str:
    return "".join([_ID_ALPHABET[byte & 31] for byte in data])


@lru_cache(256)
def folder_name(name: str) -> str:
    """Any user's or agent's name as one path segment. Different names never share one."""
    escaped = "".join(c if _is_safe(c) and c != "%" else _escape(c) for c in unicodedata.normalize("NFC", name))
    if escaped and not is_portable(escaped):
        # What is still wrong is at an end: a dot or a space, or the name of a Windows device.
        if escaped[0] != "%":
            escaped = _escape(escaped[0]) + escaped[1:]
        if escaped[-1] in ". ":
            escaped = escaped[:-1] + _escape(escaped[-1])
    if not name.strip() or len(escaped.encode()) > limits.NAME_BYTES:
        raise InvalidInputError(f"The name of a user or agent must have 1 to {limits.NAME_BYTES} bytes.")
    return escaped


def user_namespace(user: str) -> str:
    with checking("user"):
        return f"{USERS}/{folder_name(user)}"


def private_namespace(agent: str) -> str:
    with checking("agent"):
        return f"{PRIVATE}/{folder_name(agent)}"


def inbox_namespace(agent: str) -> str:
    return f"{MESSAGES}/{folder_name(agent)}"


def parse_namespace(text: str, agent: str) -> str:
    """The full form of a namespace: `market` is `shared/market`, and `private` is this agent's own."""
    parts = unicodedata.normalize("NFC", text).strip().removeprefix("/memory/").removesuffix("/").split("/")
    if len(parts) > limits.NESTING or not all(is_portable(part) for part in parts):
        raise InvalidInputError(
            f"{text[:60]!r} is not a namespace. Give up to {limits.NESTING} folder names, such as shared/billing, "
            f"each of 1 to {limits.NAME_BYTES} bytes, with no dot or space at either end and none of "
            '\\ : * ? " < > |. Windows reserves con, prn, aux, nul, com0 to com9 and lpt0 to lpt9.'
        ).about("namespace", called="")
    if (parts[0].lower(), *parts[1:2]) == (STORES, DEFAULT_STORE):  # the project's own memory
        parts = parts[2:] if parts[2:3] == [USERS] else [SHARED, *parts[2:]]
    top = parts[0].lower()
    if top == PRIVATE and len(parts) == 1:
        return private_namespace(agent)
    return without_mark("/".join([top, *parts[1:]] if top in TOPS else [SHARED, *parts]))


def around_user(namespace: str) -> tuple[str, str, str]:
    """`users/ann/travel` as `users/`, `ann` and `/travel`. All three are empty if it is no user's namespace."""
    if namespace.startswith((USERS, STORES)):
        parts = namespace.split("/")
        at = 1 if parts[0] == USERS else 3
        if len(parts) > at and parts[at - 1] == USERS and parts[0] in (USERS, STORES):
            return "/".join([*parts[:at], ""]), parts[at], "/".join(["", *parts[at + 1 :]])
    return "", "", ""


def with_mark(namespace: str) -> str:
    """A user's namespace as a folder that no file system takes for another user's: with a checksum of the id.

    Any other namespace is returned as it is, and so is one whose id leaves no room for that.
    """
    before, user, after = around_user(namespace)
    if user and is_portable(marked := user + USER_MARK + derived_id(user)):
        return before + marked + after
    return namespace


def without_mark(folder: str) -> str:
    """The namespace of a folder under `memory/`. A user's folder may end in a checksum, or be in another form."""
    if USER_MARK not in folder and folder.isascii():
        return folder
    before, name, after = around_user(folder)
    user = unicodedata.normalize("NFC", name.partition(USER_MARK)[0])
    return before + user + after if user else folder


def is_within(namespace: str, parent: str) -> bool:
    return namespace == parent or namespace.startswith(parent + "/")


def is_private(namespace: str) -> bool:
    return is_within(namespace, PRIVATE)


def is_local(namespace: str) -> bool:
    """Whether it is not the team's, and so stays out of git and out of sync."""
    return place_of(namespace) != SHARED


def is_for_one_agent(namespace: str) -> bool:
    return namespace.partition("/")[0] in LOCAL_TOPS


def is_personal(namespace: str) -> bool:
    return is_within(namespace, PERSONAL)


def place_of(namespace: str) -> Place:
    top = namespace.partition("/")[0]
    return "personal" if top == PERSONAL else "local" if top == LOCAL or top in LOCAL_TOPS else "shared"


def space_of(namespace: str) -> str:
    """The part that says whose a memory is, such as `shared`, `users/<user>` or `stores/<store>/users/<user>`."""
    parts = namespace.split("/")
    if parts[0] in (SHARED, *OWN_TOPS):
        return parts[0]
    is_user_of_a_store = parts[0] == STORES and parts[2:3] == [USERS]
    return "/".join(parts[:4] if is_user_of_a_store else parts[:2])


def spaces_beside(space: str) -> tuple[str, ...]:
    """The spaces whose memories can be rivals of this one's. The team's and the local ones speak of one project."""
    return (SHARED, LOCAL) if space in (SHARED, LOCAL) else (space,)


def user_key(namespace: str) -> str | None:
    """What a purge of this namespace's user has in place of a memory's id. None if the namespace is no user's."""
    top, _, name = space_of(namespace).partition("/")
    return f"{USER_KEY}{derived_id(name)}" if top == USERS and name else None


def _is_safe(char: str) -> bool:
    return char.isprintable() and char not in '/\\:*?"<>|'


def is_portable(name: str) -> bool:
    return (
        0 < len(name.encode(errors="replace")) <= limits.NAME_BYTES
        and all(map(_is_safe, name))
        and name[0] not in ". "
        and name[-1] not in ". "
        and name.partition(".")[0].lower() not in _WINDOWS_DEVICES
    )


def _escape(char: str) -> str:
    return "".join(f"%{byte:02X}" for byte in char.encode(errors="surrogatepass"))
