"""One call to the memory API: arguments become JSON, and the reply becomes the SDK's own values or errors."""

from __future__ import annotations

import json
import os
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, datetime
from functools import cache
from types import UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from keepfs.errors import InvalidInputError, KeepfsError, KeepfsWarning, NotFoundError, RefusedError
from keepfs.model import limits, users
from keepfs.model.times import format_time, parse_time
from keepfs.model.value import Value
from keepfs.net.keepfs import COMMON_ERRORS, Reply
from keepfs.net.pooled import PooledServer

T = TypeVar("T")
Json = dict[str, Any]

_PREFIX = "/v1/memory/"
_WARNING = "Keepfs-Warning"
_REPLY_BYTES = 512 << 20
_ERRORS = {**COMMON_ERRORS, 404: NotFoundError, 413: InvalidInputError}
_IS_END_OF_DAY = {"since": False, "until": True, "as_of": True}


class Calls:
    def __init__(self, url: str | None, key: str | None, *, ca_file: str | None, timeout: float, retries: int) -> None:
        url = os.environ.get("KEEPFS_CONTROL_PLANE") if url is None else url
        key = os.environ.get("KEEPFS_KEY") if key is None else key
        if not (url and key):
            raise InvalidInputError(
                "Give the server's address and a key, or set KEEPFS_CONTROL_PLANE and KEEPFS_KEY. "
                "`keepfs key create --project NAME --api` makes a key."
            )
        limits.check_count("retries", retries, 0, 100)
        self.server = PooledServer(
            url, key, reply_bytes=_REPLY_BYTES, ca_file=ca_file, timeout=timeout, retries=retries
        )

    def read(self, route: str, arguments: Mapping[str, Any], kind: type[T]) -> T:
        return self._call(route, arguments, kind, {})

    def write(self, route: str, arguments: Mapping[str, Any], kind: type[T], idempotency_key: str | None) -> T:
        """Every write has an idempotency key, so that a retry can never double it."""
        once = str(uuid.uuid4()) if idempotency_key is None else idempotency_key
        limits.check_idempotency_key(once)
        return self._call(route, arguments, kind, {"Idempotency-Key": once})

    def lines(self, route: str, arguments: Mapping[str, Any]) -> Iterator[Json]:
        with self.server.posted(_PREFIX + route, _encoded(arguments), {}) as response:
            if response.status_code != 200:
                raise self._error(response.status_code, self.server.content_of(response))
            _warn(response.headers.get(_WARNING))
            rest = b""
            for chunk in response.iter_bytes():  # `iter_lines` would also cut at U+2028, which a text may hold
                *whole, rest = (rest + chunk).split(b"\n")
                yield from (self._understood(line, lambda value: value) for line in whole)

    def _call(self, route: str, arguments: Mapping[str, Any], kind: type[T], headers: Mapping[str, str]) -> T:
        status, replied, body = self.server.post(_PREFIX + route, _encoded(arguments), headers)
        _warn(replied.get(_WARNING))
        if status != 200:
            raise self._error(status, body)
        answer: T = self._understood(body, _reader(cast(Any, kind)))
        return answer

    def _understood(self, body: bytes, read: Callable[[Any], Any]) -> Any:
        try:
            return read(json.loads(body))
        except (ValueError, TypeError, AttributeError, RecursionError):
            raise self.server.not_understood(Reply(200, {}, body)) from None

    def _error(self, status: int, body: bytes) -> KeepfsError:
        error = self.server.error(Reply(status, {}, body), _ERRORS)
        try:
            details = json.loads(body)
            code, argument = details["error"], details.get("argument")
        except (ValueError, LookupError, TypeError, RecursionError):
            return error
        if code == "refused":
            error = RefusedError(str(error))
        return error.about(argument) if argument else error


def _warn(message: str | None) -> None:
    if message:
        warnings.warn(message, KeepfsWarning, stacklevel=2)


def _encoded(arguments: Mapping[str, Any]) -> bytes:
    """A call's arguments as a body. A day in a filter is read here, since it is the caller's and not the server's."""
    given = {name: value for name, value in arguments.items() if value is not users.NOT_GIVEN}
    if "user" in given:
        given["user"] = users.given(given["user"])
    for name, is_end in _IS_END_OF_DAY.items():
        if given.get(name) is not None:
            given[name] = parse_time(name, given[name], end_of_day=is_end, is_local=True)
    times = {name: _time_text(name, value) for name, value in given.items() if isinstance(value, date)}
    try:
        body = json.dumps(given | times, allow_nan=False, default=_as_json).encode()
    except (TypeError, ValueError, RecursionError):
        raise InvalidInputError("Arguments must be plain JSON: text, finite numbers, lists, maps.") from None
    if len(body) > limits.REQUEST_BYTES:
        raise InvalidInputError(f"The request is over the limit of {limits.REQUEST_BYTES >> 20} MiB. Split it.")
    return body


def _time_text(name: str, value: date) -> str:
    return format_time(parse_time(name, value)) if isinstance(value, datetime) else value.isoformat()


def _as_json(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "model_dump"):  # a message from a vendor's SDK
        return value.model_dump()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return list(value)
    raise TypeError


@cache
def _reader(hint: Any) -> Callable[[Any], Any]:
    """What undoes `as_dict` for a value of this type. Fields that a later server adds are left out."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):  # always one type, or None
        read = _reader(parts[0])
        return lambda value: None if value is None else read(value)
    if origin is tuple:
        read = _reader(parts[0])
        return lambda values: tuple(map(read, values))
    if hint is datetime:
        return datetime.fromisoformat
    if isinstance(hint, type) and issubclass(hint, Value):
        hints = get_type_hints(hint)
        readers = {name: _reader(hints[name]) for name in hint._fields}
        return lambda fields: hint(**{name: readers[name](each) for name, each in fields.items() if name in readers})
    return lambda value: value
