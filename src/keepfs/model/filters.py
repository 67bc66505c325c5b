"""Which memories a call is about."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TypedDict

from keepfs.errors import InvalidInputError
from keepfs.model import limits, names, users
from keepfs.model.access import Access
from keepfs.model.fields import line, one_of
from keepfs.model.record import KINDS
from keepfs.model.times import When, parse_time
from keepfs.model.value import Value

FieldValue = str | bool | int | float


class Filters(TypedDict, total=False):
    """A memory must pass every filter. Where a filter has several values one is enough, but all tags must match."""

    kind: str | Sequence[str] | None
    tag: str | Sequence[str] | None
    namespace: str | Sequence[str] | None
    author: str | Sequence[str] | None
    user: str
    """Only this user's memories. None is refused."""
    all_users: bool
    """With no `user`, other users' memories are left out unless this is true. Upkeep, such as `export`, has them."""
    ref: str | Sequence[str] | None
    thread: str | None
    extra: Mapping[str, FieldValue | Sequence[FieldValue]] | None
    """Your own fields. Each must have the value that is given or, if it is a list, hold it."""
    file: str | Sequence[str] | None
    """Only memories that are anchored to this file, or apply to it."""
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
    only_users: tuple[str, ...] | None = None
    """The only namespaces of users to include. With None, all are."""
    refs: tuple[str, ...] = ()
    thread: str | None = None
    extra: tuple[tuple[str, tuple[FieldValue, ...]], ...] = ()
    """Each field's name, and the values that it may have."""
    after: tuple[int, int, str] | None = None
    """Only what follows this time, position and id, in the order of the newest first."""
    files: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()
    """The values of `applies_to` that cover `files`, as the index spells them."""
    only_parts: tuple[str, ...] | None = None
    """The only such values that a memory may have, if it has one. With None, it may have any."""
    without_commits: bool = False
    since: datetime | None = None
    until: datetime | None = None

    @property
    def unfiltered(self) -> "Scope":
        return Scope(access=self.access)

    @property
    def without_personal(self) -> "Scope":
        """For what acts on a project as a whole. Personal memories are every project's, so they must be named."""
        return self if self.namespaces else self.replace(without=(*self.without, names.PERSONAL))

    @property
    def is_filtered(self) -> bool:
        return self.replace(without=(), only_users=None) != self.unfiltered

    @property
    def one_user(self) -> str | None:
        """The namespace of the user, if the scope has nothing but one user's memories."""
        return self.user or (self.access.user if names.SHARED in self.without else None)

    def takes_names_from(self, namespace: str) -> bool:
        """Whether the aliases and entities of a namespace hold here. A user's do only where no other user is read."""
        before, user, _ = names.around_user(namespace)
        if not user:
            return True
        space = before + user
        if only := self.user or self.access.user:
            return space == only
        if self.namespaces:
            return {names.space_of(each) for each in self.namespaces} - {names.SHARED} == {space}
        return space in (self.only_users or ())


def to_scope(
    access: Access, filters: Filters, own_users: tuple[str, ...], *, everywhere: bool = False, with_shared: bool = False
) -> Scope:
    """Check the filters.

    Other stores, messages and users besides `own_users` are left out unless a filter names them, or with `everywhere`.
    On a handle for one user so is `shared`, except `with_shared`.
    """
    check_names(filters)
    since, until = filters.get("since"), filters.get("until")
    namespaces = tuple(names.parse_namespace(n, access.agent) for n in _values("namespace", filters.get("namespace")))
    user = _user(access, filters)
    without: tuple[str, ...] = () if everywhere or namespaces else (names.STORES, names.MESSAGES)
    if access.user and not (namespaces or with_shared):
        without += (names.SHARED,)
    leaves_users_out = not (user or access.user or filters.get("all_users", everywhere))
    if leaves_users_out and names.USERS in namespaces:  # as `f"users/{id}"` gives for an empty id
        message = "`users` holds every user's memories. Name one, as in users/NAME, or ask for all users."
        raise InvalidInputError(message).about("namespace", called="")
    return Scope(
        access=access,
        without=without,
        only_users=own_users if leaves_users_out and not namespaces else None,
        thread=next(iter(_values("thread", filters.get("thread"))), None),
        refs=_values("ref", filters.get("ref")),
        extra=_fields(filters.get("extra")),
        files=_values("file", filters.get("file")),
        kinds=tuple(one_of("kind", kind, KINDS) for kind in _values("kind", filters.get("kind"))),
        tags=tuple(tag.casefold() for tag in _values("tag", filters.get("tag"))),
        namespaces=namespaces,
        authors=_values("author", filters.get("author")),
        user=user,
        since=None if since is None else parse_time("since", since, is_local=True),
        until=None if until is None else parse_time("until", until, end_of_day=True, is_local=True),
    )


def check_names(filters: Filters) -> None:
    if unknown := filters.keys() - Filters.__annotations__.keys():
        known = ", ".join(Filters.__annotations__)
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}. The filters are: {known}")


def _user(access: Access, filters: Filters) -> str | None:
    """The namespace of the user whom the filters name."""
    name, all_users = users.given(filters.get("user", users.NOT_GIVEN)), filters.get("all_users", False)
    user = None if name is None else names.user_namespace(name)
    if not isinstance(all_users, bool):
        raise InvalidInputError("all_users must be True or False.").about("all_users")
    if access.user and (all_users or user not in (None, access.user)):
        raise access.beyond_user("reach other users")
    if user and all_users:
        raise InvalidInputError("Ask for one user or for all users, not both.")
    return user


def _fields(extra: object) -> tuple[tuple[str, tuple[FieldValue, ...]], ...]:
    if extra is None:
        return ()
    given = extra.items() if isinstance(extra, Mapping) else ()
    fields = tuple((name, tuple(value) if isinstance(value, (list, tuple)) else (value,)) for name, value in given)
    is_sound = all(
        isinstance(name, str) and values and all(map(_is_field_value, (name, *values))) for name, values in fields
    )
    if not is_sound or not 0 < sum(len(values) for _, values in fields) <= limits.LIST_ITEMS:
        raise InvalidInputError(
            f"The extra filter takes names of fields, each with a text, a number, a boolean or a list of those, and "
            f"from 1 to {limits.LIST_ITEMS} values in all. Give it a value, or leave it out."
        ).about("extra", called="The extra filter")
    return fields


def _is_field_value(value: object) -> bool:
    if isinstance(value, str):
        return value == value.encode(errors="replace").decode()
    return isinstance(value, (int, float)) and abs(value) < float("inf")


def _values(name: str, value: str | Sequence[str] | None) -> tuple[str, ...]:
    if value is None:
        return ()
    values = [value] if isinstance(value, str) else list(value)
    # An empty value is usually an unset variable, and must not widen a search or a deletion to everything.
    if not values or not all(str(item).strip() for item in values):
        subject = f"The {name} filter"
        raise InvalidInputError(f"{subject} is empty. Give it a value, or leave it out.").about(name, called=subject)
    return tuple(line(name, item) for item in values)
