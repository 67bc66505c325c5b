"""Whose a memory is, and which folder holds a user's files."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from keepfs.errors import InvalidInputError
from keepfs.model import limits, names
from keepfs.model.record import Record


class _NotGiven:
    def __repr__(self) -> str:
        return "..."


NOT_GIVEN: Any = _NotGiven()
"""The default of every `user` argument. None cannot be, since it is what a failed login or lookup gives."""

_NESTED = ("extra", "metadata")


def given(user: object) -> str | None:
    """A `user` argument as text, or None if it was left out."""
    if user is NOT_GIVEN:
        return None
    if user is None:
        raise InvalidInputError(
            "user is None, which usually means that nobody is logged in. Give a user's id, or leave the argument out."
        ).about("user")
    from keepfs.model.fields import line

    if (name := line("user", user)) != str(user):
        raise InvalidInputError("user has a space at one end, and would be taken for another user. Remove it.").about(
            "user"
        )
    return name


def checked(user: object) -> str:
    """An id that must be given, as `Entry.user` has it."""
    return user_in(names.user_namespace(given(None if user is NOT_GIVEN else user) or "")) or ""


def user_of(record: Record) -> str | None:
    """The id of the user whom a memory is about: by its namespace, or else by its field `user_id`."""
    return user_in(record.namespace) or (named_in(record.extra) if record.extra else None)


@lru_cache(1024)
def user_in(namespace: str) -> str | None:
    """The id of the user whose namespace this is, as in `users/ann/travel` or `stores/crm/users/ann`."""
    before, name, _ = names.around_user(namespace)
    if not before:
        return None
    if "%" not in name:
        return name
    from urllib.parse import unquote

    return unquote(name)


def is_user_id(key: object) -> bool:
    """Whether a field's name is `user_id`, however it is spelled: `userId`, `User ID`, `user-id`."""
    return isinstance(key, str) and len(key) < 12 and "".join(filter(str.isalpha, key)).lower() == "userid"


def is_user_field(key: object) -> bool:
    return str(key).strip().lower() == "user" or is_user_id(key)


def named_in(fields: Mapping[str, Any]) -> str | None:
    """The `user_id` among some fields, or in their `extra` or `metadata`."""
    for key, value in fields.items():
        if type(value) in (str, int, float) and is_user_id(key) and (user := str(value).strip()):
            return user
    for key in _NESTED:
        if isinstance(inner := fields.get(key), Mapping):
            rest = {name: value for name, value in inner.items() if name not in (key, _NESTED[0])}
            if found := named_in(rest):
                return found
    return None


def namespace_with(user: str | None, namespace: str) -> str:
    """Where a memory with this `user_id` belongs. It is never shared: `shared/travel` becomes `users/ann/travel`."""
    if user is None or not names.is_within(namespace, names.SHARED):
        return namespace
    try:
        own = names.user_namespace(user)
    except InvalidInputError:  # too long for a folder's name
        own = names.user_namespace(names.derived_id(ascii(user)))
    return "/".join([own, *namespace.split("/")[1 : limits.NESTING - 1]])


def is_filed_as_shared(record: Record) -> bool:
    """Whether a user's memory has its file outside `users/`, and is theirs only by its `user_id`."""
    is_a_users = names.is_within(record.namespace, names.USERS)
    return is_a_users and f"/memory/{names.USERS}/" not in record.path.lower()


def may_be_folded(name: str) -> bool:
    """Whether a file system that ignores letter case or Unicode forms could take this folder for another user's."""
    first, *escaped = name.split("%")
    if any(part[:2] != part[:2].upper() for part in escaped):
        return True
    return not all(map(_has_one_form, "".join([first, *(part[2:] for part in escaped)])))


def _has_one_form(char: str) -> bool:
    if char.isascii():
        return not char.isupper()
    return char == char.upper() == char.casefold() == unicodedata.normalize("NFKD", char)
