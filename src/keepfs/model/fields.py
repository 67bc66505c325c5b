"""Turn loose fields (front matter, a JSON line, keyword arguments) into a checked `Record`, and back."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from operator import attrgetter
from typing import Any

from keepfs.errors import InvalidInputError, NewerFormatError, checking
from keepfs.model import limits, names, users
from keepfs.model.record import CHANNELS, CONFIDENCE_BY_CHANNEL, FORMAT, KINDS, Anchor, Event, Record
from keepfs.model.times import format_time, parse_time

VERSION_KEY = "keepfs"
_ALIASES = {"time": "created", "created_at": "created", "timestamp": "created", "date": "created", "tag": "tags"}


def check_version(what: str, version: object) -> None:
    if not str(version).isdecimal():
        raise InvalidInputError(f"{what}: the format version must be a whole number, such as {FORMAT}.")
    if int(str(version)[:18]) > FORMAT:
        raise NewerFormatError(
            f"{what} has format {str(version)[:18]}, and this keepfs reads up to {FORMAT}. Upgrade keepfs to use it."
        )


def clean_text(value: object) -> str:
    """The text as it is stored: line feeds only, and no blank lines around it."""
    if not isinstance(value, str):
        raise InvalidInputError(f"text must be a string, not {type(value).__name__}.")
    text = value.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").rstrip()
    if not text:
        raise InvalidInputError("The text is empty. Say what to remember.").about("text", called="The text")
    limits.check_size("The text", text, limits.TEXT_BYTES, "Split it into smaller memories.")
    _check_encodable("The text", text)
    # The first line keeps its indentation if there are more, since it may be code.
    start = len(text) - len(text.lstrip())
    return text[text.rfind("\n", 0, start) + 1 :] if "\n" in text[start:] else text[start:]


def one_of(name: str, value: object, choices: tuple[str, ...]) -> str:
    choice = str(value).strip().lower()
    if choice not in choices:
        raise InvalidInputError(f"{name} {limits.echo(value)} is not known. Use one of: {', '.join(choices)}.").about(
            name
        )
    return choice


def line(name: str, value: object, limit: int = limits.FIELD_CHARS) -> str:
    if not isinstance(value, (str, int, float)) or isinstance(value, bool):
        raise InvalidInputError(f"{name} must be text, not {type(value).__name__}.").about(name)
    text = str(value).strip()
    if not 0 < len(text) <= limit:
        raise InvalidInputError(f"{name} must have 1 to {limit} characters.").about(name)
    if not text.isprintable():
        _check_encodable(name, text)
        if len(text.splitlines()) > 1 or any(char < " " for char in text):
            raise InvalidInputError(f"{name} must be one line, with no control characters.").about(name)
    return text


def labels(name: str, value: object) -> tuple[str, ...]:
    """A list, or one string with commas."""
    items = [part for part in value.split(",") if part.strip()] if isinstance(value, str) else value
    return tuple(dict.fromkeys([line(name, item, limits.LABEL_CHARS) for item in _items(name, items)]))


def fraction(name: str, value: object) -> float:
    try:
        number = float(str(value).replace(",", "."))
    except ValueError:
        number = -1
    if not 0 <= number <= 1:
        raise InvalidInputError(f"{name} must be a number from 0 to 1, not {limits.echo(value)}.").about(name)
    return number


def _check_encodable(name: str, text: str) -> None:
    try:
        if b"\0" not in text.encode():
            return
    except UnicodeEncodeError:
        pass
    raise InvalidInputError(f"{name} is not text: it holds a NUL or broken Unicode. Convert it to UTF-8.").about(name)


def _items(name: str, value: object) -> list[object]:
    items = list(value) if isinstance(value, (list, tuple, set, frozenset)) else [value]
    if len(items) > limits.LIST_ITEMS:
        raise InvalidInputError(f"{name} has more than {limits.LIST_ITEMS} items. Keep the main ones.").about(name)
    return items


def identifier(name: str, value: object) -> str:
    text = line(name, value, 64)
    if not (text.isascii() and text.replace("-", "").replace("_", "").replace(".", "").isalnum()):
        raise InvalidInputError(f"{name} may hold only letters, digits, '.', '-' and '_'.").about(name)
    return text


def _identifiers(name: str, value: object) -> tuple[str, ...]:
    return tuple(identifier(name, item) for item in labels(name, value))


def note_name(name: str, value: object) -> str:
    text = line(name, value, limits.NOTE_NAME_CHARS)
    if "/" in text or text in (".", "..") or text != value:
        raise InvalidInputError(f"{name} must be a file's name, with no slash and no space at either end.").about(name)
    return text


def _end_date(name: str, value: Any, *, is_local: bool = False) -> datetime | None:
    is_endless = str(value).strip().lower() == "never"
    return None if is_endless else parse_time(name, value, end_of_day=True, is_local=is_local)


def with_local_times(fields: Mapping[str, Any], *wanted: str) -> dict[str, Any]:
    """The fields with these times read in the writer's zone. One that is no time is left for `to_record` to refuse."""
    timed = dict(fields)
    for name in fields.keys() & wanted:
        with suppress(InvalidInputError):
            read = _end_date if name == "valid_until" else parse_time
            if moment := read(name, fields[name], is_local=True):
                timed[name] = format_time(moment)
    return timed


def _position(name: str, value: object) -> int:
    if not (str(value).isdecimal() and len(str(value)) < 16):
        raise InvalidInputError(f"{name} must be a whole number.").about(name)
    return int(str(value))


def _anchor(value: object) -> Anchor:
    if isinstance(value, Anchor):
        value = value.as_dict()
    if not isinstance(value, Mapping):
        file, _, symbol = line("anchor", value).partition("#")
        value = {"file": file, "symbol": symbol}
    optional = {key: line(f"anchor {key}", value[key]) for key in ("symbol", "hash") if value.get(key)}
    return Anchor(file=line("anchor file", value.get("file", "")), **optional)


def anchors(name: str, value: object) -> tuple[Anchor, ...]:
    with checking(name):
        return tuple(map(_anchor, _items(name, value)))


def pattern_list(name: str, value: object) -> list[str]:
    """A list of folders and patterns, each of which may be several with commas. Their meaning is not checked."""
    from keepfs.model.patterns import split

    items = (line(name, item) for each in _items(name, value) for item in str(each).splitlines() or [""])
    listed = [part.strip().replace("\\", "/") for item in items for part in split(item) if part.strip()]
    if not all(isinstance(each, (str, int)) for each in _items(name, value)) or (value and not listed):
        raise InvalidInputError(f"{name} must be a folder or a pattern, or a list of them.").about(name)
    return [line(name, item, limits.LABEL_CHARS) for item in _items(name, listed)]


def _applies_to(name: str, value: object) -> tuple[str, ...]:
    from keepfs.model.patterns import check

    listed = tuple(dict.fromkeys(pattern_list(name, value)))
    with checking(name):
        for pattern in listed:
            check(pattern)
    return listed


def _lines(name: str, value: object) -> tuple[str, ...]:
    return tuple([line(name, item, 4 * limits.FIELD_CHARS) for item in _items(name, value)])


_READERS: dict[str, Callable[[str, Any], object]] = {
    "id": identifier,
    "created": parse_time,
    "kind": lambda name, value: one_of(name, value, KINDS),
    "author": lambda name, value: line(name, value, limits.LABEL_CHARS),
    "worked_for": lambda name, value: line(name, value, limits.LABEL_CHARS),
    "shared_by": lambda name, value: line(name, value, limits.LABEL_CHARS),
    "source": line,
    "channel": lambda name, value: one_of(name, value, CHANNELS),
    "confidence": fraction,
    "importance": fraction,
    "tags": labels,
    "entities": labels,
    "anchors": anchors,
    "applies_to": _applies_to,
    "code_evidence": _lines,
    "supersedes": _identifiers,
    "cites": _identifiers,
    "valid_until": _end_date,
    "ref": line,
    "thread": line,
    "position": _position,
    "note_name": note_name,
    "session": lambda name, value: identifier(name, value).lower(),
    "held": line,
}
FIELD_NAMES = tuple(_READERS)
_values_of = attrgetter(*FIELD_NAMES)


def known_names(fields: Mapping[str, Any], also: tuple[str, ...] = ()) -> dict[str, Any]:
    """Respell known keys (`Kind`, `valid-until`, `date`), and drop those that are left empty."""
    named: dict[str, Any] = {}
    for key, value in fields.items():
        if key not in _READERS:
            name = str(key).strip().lower().replace("-", "_").replace(" ", "_")
            name = _ALIASES.get(name, name)
            if (name not in _READERS and name not in also) or (name != key and (name in fields or name in named)):
                named[key] = value
                continue
            key = name
        if value is not None and value != "":
            named[key] = value
    return named


def to_record(fields: Mapping[str, Any], text: object, **defaults: Any) -> Record:
    """Check fields that went through `known_names`. `defaults` are trusted, and fill what is missing."""
    values = defaults
    extra: dict[str, Any] = {}
    for name, value in fields.items():
        if name in _READERS:
            values[name] = _READERS[name](name, value)
        elif name == "extra" and isinstance(value, dict):
            extra.update(value)
        else:
            extra[name] = value
    if extra:
        values["extra"] = _check_extra(extra)
    values.setdefault("confidence", CONFIDENCE_BY_CHANNEL[values.get("channel", "user")])
    return Record(text=clean_text(text), **values)


def _check_extra(extra: dict[str, Any]) -> dict[str, Any]:
    level: list[Any] = [extra]
    for _ in range(limits.NESTING + 1):
        nested = (item for item in level if isinstance(item, (dict, list)))
        level = [child for item in nested for child in (item.values() if isinstance(item, dict) else item)]
    if level:
        raise InvalidInputError(f"Fields are nested more than {limits.NESTING} deep. Flatten them.")
    try:
        json.dumps(extra, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError):
        raise InvalidInputError("Extra fields must be plain JSON: text, finite numbers, lists, maps.") from None
    return extra


def to_fields(record: Record) -> dict[str, Any]:
    """The record's stated fields as JSON values, without its text and its place."""
    stated = zip(FIELD_NAMES, _values_of(record), strict=True)
    fields = {name: list(v) if type(v) is tuple else v for name, v in stated if v is not None and v != ()}
    fields["created"] = format_time(record.created)
    if record.valid_until:
        fields["valid_until"] = format_time(record.valid_until)
    if record.anchors:
        fields["anchors"] = _stated(record.anchors)
    if record.extra:
        fields["extra"] = dict(record.extra)
    return fields


def _stated(listed: tuple[Anchor, ...]) -> list[dict[str, str]]:
    return [{key: part for key, part in anchor.as_dict().items() if part} for anchor in listed]


def event_fields(event: Event) -> dict[str, Any]:
    """The event's stated fields as JSON values."""
    fields = {name: value for name, value in event.as_dict().items() if value}
    return fields if event.anchors is None else fields | {"anchors": _stated(event.anchors)}


def from_own_fields(fields: dict[str, Any], **more: Any) -> Record:
    """The reverse of `to_fields`, with no checks: for data that keepfs itself wrote to its index."""
    for name, value in fields.items():
        if name in ("created", "valid_until"):
            fields[name] = datetime.fromisoformat(value)
        elif type(value) is list:
            fields[name] = tuple([Anchor(**item) for item in value] if name == "anchors" else value)
    return Record(**fields, **more)


def to_event(fields: object, memory: str | None = None) -> Event:
    if not isinstance(fields, dict):
        raise InvalidInputError("An event must be a JSON object with memory, action and at.")
    check_version("The event", fields.get(VERSION_KEY, FORMAT))
    return Event(
        memory=memory or identifier("memory", fields.get("memory", "")),
        action=line("action", fields.get("action", ""), limits.LABEL_CHARS),
        at=parse_time("at", fields.get("at")),
        by=line("by", fields["by"], limits.LABEL_CHARS) if fields.get("by") else None,
        other=identifier("other", fields["other"]) if fields.get("other") else None,
        names=labels("names", fields.get("names") or ()),
        anchors=None if fields.get("anchors") is None else anchors("anchors", fields["anchors"]),
        code_evidence=_lines("code_evidence", fields.get("code_evidence") or ()),
    )


def default_namespace(given: str | None, user: object, agent: str, own: str | None) -> str | None:
    """The namespace that the arguments of an import or a session name. `own` is the user of a `for_user` handle."""
    if (name := users.given(user)) is not None:
        return namespace_for(given, name, agent)
    return names.user_namespace(own) if given is None and own else given


def namespace_of_line(fields: Mapping[str, Any], default: str | None, agent: str) -> str:
    """Where an imported record goes. The user whom it names comes before the import's `default`.

    A `user_id` takes nothing out of a private folder or another store, since `users/` has more readers than those.
    """
    if fields.get("user") is not None:
        return namespace_for(None, fields["user"], agent)
    user, own = users.named_in(fields), fields.get("namespace")
    namespace = namespace_for(own or default, None, agent)
    if user and not own and names.is_within(namespace, names.USERS):
        named = users.namespace_with(user, names.SHARED)
        return namespace if names.is_within(namespace, named) else named
    return users.namespace_with(user, namespace)


def namespace_in(top: str, given: object, agent: str) -> str:
    """The namespace of a topic, if one is given, among the shared, local or personal memories."""
    first, slash, topic = (top if given is None else namespace_for(given, None, agent)).partition("/")
    if first not in (names.SHARED, top):
        message = f"A {names.place_of(top)} memory cannot be in {first}. Leave out the namespace, or give only a topic."
        raise InvalidInputError(message).about("namespace", called="")
    return top + slash + topic


def namespace_for(given: object, user: object, agent: str) -> str:
    namespace = names.SHARED if given is None else names.parse_namespace(line("namespace", given), agent)
    if user is not None:
        own = names.user_namespace(line("user", user))
        if given is not None and not names.is_within(namespace, own):
            message = f"A user's memories go in {own}. Leave out the namespace, or give one inside that."
            raise InvalidInputError(message).about("namespace", called="")
        namespace = own if given is None else namespace
    if namespace == names.USERS:
        message = "Say whose memory it is: give a user, or the namespace users/NAME."
        raise InvalidInputError(message).about("namespace", called="")
    if namespace in (names.STORES, names.MESSAGES):
        raise InvalidInputError(f"Say which: give the namespace {namespace}/NAME.").about("namespace", called="")
    return namespace
