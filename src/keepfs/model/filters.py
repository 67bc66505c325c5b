"""Which memories a call is about."""

from collections.abc import Sequence
from datetime import datetime
from typing import TypedDict

from keepfs.errors import InvalidInputError
from keepfs.model import names
from keepfs.model.access import Access
from keepfs.model.fields import line, one_of
from keepfs.model.record import KINDS
from keepfs.model.times import When, parse_time
from keepfs.model.value import Value


class Filters(TypedDict, total=False):
    """A memory must pass every filter. Where a filter has several values one is enough, but all tags must match."""

    kind: str | Sequence[str] | None
    tag: str | Sequence[str] | None
    namespace: str | Sequence[str] | None
    author: str | Sequence[str] | None
    user: str | None
    thread: str | None
    file: str | Sequence[str] | None
    """Only memories that are anchored to this file."""
    since: When | None
    until: When | None


class Scope(Value):
    """Checked filters, together with what the reading agent may see."""

    access: Access
    without: tuple[str, ...] = ()
    """Top folders to leave out."""
    kinds: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()
    authors: tuple[str, ...] = ()
    user: str | None = None
    thread: str | None = None
    files: tuple[str, ...] = ()
    since: datetime | None = None
    until: datetime | None = None

    @property
    def unfiltered(self) -> "Scope":
        return Scope(access=self.access)

    @property
    def is_filtered(self) -> bool:
        return self.replace(without=()) != self.unfiltered


def to_scope(access: Access, filters: Filters, *, everywhere: bool = False) -> Scope:
    """Check the filters. Other stores and messages are left out unless a namespace names them, or with `everywhere`."""
    if unknown := filters.keys() - Filters.__annotations__.keys():
        known = ", ".join(Filters.__annotations__)
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}. The filters are: {known}")
    user, since, until = filters.get("user"), filters.get("since"), filters.get("until")
    namespaces = tuple(names.parse_namespace(n, access.agent) for n in _values("namespace", filters.get("namespace")))
    return Scope(
        access=access,
        without=() if everywhere or namespaces else (names.STORES, names.MESSAGES),
        thread=next(iter(_values("thread", filters.get("thread"))), None),
        files=_values("file", filters.get("file")),
        kinds=tuple(one_of("kind", kind, KINDS) for kind in _values("kind", filters.get("kind"))),
        tags=tuple(tag.casefold() for tag in _values("tag", filters.get("tag"))),
        namespaces=namespaces,
        authors=_values("author", filters.get("author")),
        user=None if user is None else names.user_namespace(line("user", user)),
        since=None if since is None else parse_time("since", since),
        until=None if until is None else parse_time("until", until, end_of_day=True),
    )


def _values(name: str, value: str | Sequence[str] | None) -> tuple[str, ...]:
    if value is None:
        return ()
    values = [value] if isinstance(value, str) else list(value)
    # An empty value is usually an unset variable, and must not widen a search or a deletion to everything.
    if not values or not all(str(item).strip() for item in values):
        subject = f"The {name} filter"
        raise InvalidInputError(f"{subject} is empty. Give it a value, or leave it out.").about(name, called=subject)
    return tuple(line(name, item) for item in values)
