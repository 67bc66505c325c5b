"""The JSON of the memory API.

A request is a TypedDict with the names of `Memory`'s arguments, so that what a caller leaves out stays left out. Only
types are checked here: `Memory` checks values, in its own words. A reply's schema is made from the class that the SDK
returns, so the two cannot differ.
"""

from collections.abc import Mapping
from functools import cache, reduce
from operator import or_
from types import UnionType
from typing import Annotated, Any, Literal, Required, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema, create_model, with_config
from typing_extensions import TypedDict

from keepfs.model import limits
from keepfs.model.record import CHANNELS, KINDS
from keepfs.model.value import Value
from keepfs.recall.briefing import SECTIONS
from keepfs.recall.tasks import TASKS
from keepfs.store.config import MODES

MOST_IDS = 1000


def _one_of(values: Any) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", "enum": list(values)})


Kind = Annotated[str, _one_of(KINDS)]
Channel = Annotated[str, _one_of(CHANNELS)]
Mode = Annotated[str, _one_of(MODES)]
Time = Annotated[str, Field(description="A date, or a time in RFC 3339. With no zone, it is in the server's")]
Ids = Annotated[list[str], Field(max_length=MOST_IDS)]
# Where a user or a filter can stand for ids, an empty list must not mean all of those memories.
SomeIds = Annotated[list[str], Field(min_length=1, max_length=MOST_IDS)]
Scalar = str | bool | int | float


@with_config(ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True))
class Call(TypedDict, total=False):
    for_user: str
    """Act as a key that is bound to this user: write only their memories, and recall theirs with the shared ones."""


class Filtered(Call, total=False):
    user: str
    """Only this user's memories, without the shared ones. A null is refused."""
    all_users: bool
    kind: Kind | list[Kind] | None
    tag: str | list[str] | None
    """A memory must have all of these."""
    namespace: str | list[str] | None
    author: str | list[str] | None
    ref: str | list[str] | None
    thread: str | None
    extra: dict[str, Scalar | list[Scalar]] | None
    """Your own fields. Each must have the value that is given, or one in a list."""
    file: str | list[str] | None
    since: Time | None
    until: Time | None


class Details(Call, total=False):
    kind: Kind | None
    tags: str | list[str] | None
    importance: float | None
    confidence: float | None
    source: str | None
    entities: str | list[str] | None
    valid_until: Time | None
    ref: str | None
    """Your own name for it, such as a message's id."""
    thread: str | None
    """The conversation that it is part of."""
    extra: dict[str, Any] | None
    """Your own fields, which are kept, returned and can be filtered by."""


class RememberRequest(Details, total=False):
    text: Required[str]
    user: str
    """Whom it is about. With neither this nor `for_user`, it is shared with every user. A null is refused."""
    namespace: str | None
    channel: Channel | None
    supersedes: str | Ids
    created: Time | None
    durable: bool
    """Keep it even if it looks like chatter."""


class AddRequest(Call, total=False):
    messages: Required[str | dict[str, Any] | list[str | dict[str, Any] | list[Any]]]
    """A text, a message, or a list of messages as OpenAI's and Anthropic's APIs take it, or of [role, text]."""
    user: str
    """Whose conversation it is."""
    thread: str | None
    namespace: str | None
    tags: str | list[str]
    channel: Channel | None
    created: Time | None
    extra: dict[str, Any] | None
    extract: bool
    """False keeps the turns, and has no model extract facts from them."""


class UpdateRequest(Details, total=False):
    """What is left out stays as it was, and null clears it. `extra` is merged, and there null removes a field."""

    id: Required[str]
    text: str | None
    namespace: str
    channel: Channel


class RecallRequest(Filtered, total=False):
    query: Required[str]
    k: int | None
    """How many hits, at most (10)."""
    budget: int | None
    """As many hits as fit this many tokens."""
    mode: Mode | None
    history: bool
    """Add the superseded and the expired."""
    all: bool
    """Add the forgotten and the held too."""
    as_of: Time | None
    min_relevance: float
    explain: bool


class ContextRequest(Filtered, total=False):
    query: str | None
    task_type: Annotated[str, _one_of(TASKS)]
    budget: int | None
    """The most tokens that the briefing may take."""
    section: Annotated[str, _one_of(SECTIONS)] | None
    offset: int
    mode: Mode | None


class IdRequest(Call, total=False):
    id: Required[str]


class JobRequest(IdRequest, total=False):
    wait: Annotated[float, Field(ge=0, le=limits.JOB_WAIT_SECONDS)]
    """Answer when the job has ended, or after this many seconds."""


class IdsRequest(Call, total=False):
    ids: Required[Ids]


class ReviewRequest(Filtered, total=False):
    cursor: str | None
    """The `next` of the page before. Give the same filters with it."""


class ListRequest(ReviewRequest, total=False):
    limit: Annotated[int, Field(ge=1, le=limits.PAGE)]
    """The most memories on the page (100)."""
    all: bool
    """Add the superseded, expired, forgotten and held."""


class ForgetRequest(Filtered, total=False):
    """Give either `ids` or filters. No filter never means everything."""

    ids: SomeIds


class PurgeRequest(Call, total=False):
    """Give either `ids` or `user`."""

    ids: SomeIds
    user: str
    """Erase all that is kept of this user."""
    dry_run: bool


class ExportRequest(Filtered, total=False):
    live: bool
    """Leave out the superseded, expired, forgotten and held."""


class ResolveRequest(IdRequest, total=False):
    over: Ids
    """The memories that it wins over. By default, all that it conflicts with."""


class KeepBothRequest(IdRequest, total=False):
    beside: Ids
    """The memories that it holds together with. By default, all that it conflicts with."""


@with_config(ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True))
class UserKeyRequest(TypedDict, total=False):
    user: Required[str]
    read_only: bool
    expires_in_seconds: Annotated[float, Field(gt=0, le=3650 * 86400)]
    """A day, if it is not given."""


@with_config(ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True))
class RevokeKeysRequest(TypedDict, total=False):
    user: Required[str]
    id: str
    """Only this one of their keys."""


@cache
def schema_of(kind: Any) -> type[BaseModel]:
    """A model of what `as_dict` gives for this class of `Value`, for the OpenAPI document."""
    hints = get_type_hints(kind)
    # A field goes by an alias, since BaseModel has members of its own such as `copy`.
    fields: dict[str, Any] = {f"{name}_": (_as_json(hints[name]), Field(alias=name)) for name in kind._fields}
    return create_model(kind.__name__, __doc__=kind.__doc__, **fields)


def reply(name: str, **hints: Any) -> type[BaseModel]:
    """A model of a reply that has these fields."""
    fields: dict[str, Any] = {field: (_as_json(hint), ...) for field, hint in hints.items()}
    return create_model(name, **fields)


def _as_json(hint: Any) -> Any:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Literal:
        return hint
    if origin in (tuple, list):
        return list[_as_json(parts[0])]  # type: ignore[misc]
    if origin is Mapping:
        return dict[str, _as_json(parts[1])]  # type: ignore[misc]
    if origin in (Union, UnionType):
        return reduce(or_, map(_as_json, parts))
    return schema_of(hint) if Value in getattr(hint, "__mro__", ()) else hint
