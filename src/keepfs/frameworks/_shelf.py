"""What the adapters share: keeping a framework's texts and names exactly, in a store that tidies both.

A framework addresses a text by a path of labels, which may be any strings. A label that is unsafe as a file name
gets a stand-in. The words of a text stay in the memory, and whatever the store would tidy away goes in `extra`.
"""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from keepfs.errors import InvalidInputError
from keepfs.gate.screen import screen
from keepfs.memory.facade import Memory
from keepfs.model import limits, names, users
from keepfs.model.fields import VERSION_KEY, check_version, line
from keepfs.model.record import Record
from keepfs.model.results import Entry

Labels = tuple[str, ...]

_KEY = "adapter"
_FORMAT = 1
_EMPTY = "(empty)"
_LONGEST_MARGIN = 200
_UNSTORABLE = "\r\0\ud800-\udfff"
_TO_ESCAPE = re.compile(rf"[{_UNSTORABLE}⟦]|\A[\s\ufeff]|\s\Z")
_ESCAPED = re.compile(r"⟦([0-9A-F]{2,4})⟧")
_JSON_ESCAPE = re.compile(r"\\(?:u00[01][0-9a-f]|.)")
_HINT_CHARS = 20
# A label that looks like a stand-in gets a stand-in too. Otherwise it could be chosen to reach another label's note.
_STAND_IN = re.compile(r"~[0-9a-z]{12}\Z")


class Note(NamedTuple):
    path: Labels
    versions: list[Entry]
    """Oldest first. There are several after a merge, or when other surfaces write the same note."""

    @property
    def entry(self) -> Entry:
        return self.versions[-1]

    @property
    def text(self) -> str:
        return unpack(self.entry)


class Shelf:
    """Texts by their path of labels, kept as named notes under the namespace `home`."""

    def __init__(self, memory: Memory, home: str) -> None:
        self._memory = memory
        self._home = home
        self._depth = limits.NESTING - len(home.split("/"))

    def get(self, path: Labels) -> Note | None:
        versions = self._memory.notes.read(self._locate(path)[0])
        return Note(path, versions) if versions else None

    def put(self, path: Labels, text: str, *, valid_until: datetime | None = None, **details: Any) -> None:
        """Write a text in place of any earlier one. `details` are kept with it, for `details_of`."""
        limits.check_size("The text", text, limits.TEXT_BYTES, "Split it into smaller ones.")
        place, stand_ins = self._locate(path)
        body, extra = pack(text, names=stand_ins, **details)
        self._memory.notes.write(
            place, body, replace_others=True, extra=extra, valid_until=valid_until, channel="agent"
        )

    def remove(self, notes: Iterable[Note]) -> None:
        if ids := [version.id for note in notes for version in note.versions]:
            self._memory.forget(*ids)

    def under(self, prefix: Labels) -> list[Note]:
        """The notes in a folder, at any depth."""
        versions: dict[str, list[Entry]] = {}
        for entry in reversed(self._memory.list(namespace=self.namespace(prefix))):
            versions.setdefault(entry.note_path, []).append(entry)
        notes = (Note(self._path_of(found[-1]), found) for found in versions.values())
        return [note for note in notes if note.path[:-1][: len(prefix)] == prefix]

    def namespace(self, folders: Labels) -> str:
        """The innermost namespace that holds every note of a folder."""
        return "/".join([self._home, *map(folder_for, folders[: self._depth])])

    def _locate(self, path: Labels) -> tuple[str, dict[str, list[str]]]:
        """The note's path in the store, and the labels behind each stand-in in that path.

        Folders that are nested deeper than the store allows become part of the note's name.
        """
        folders = path[:-1][: self._depth]
        rest = list(path[len(folders) :])
        steps = [*((folder_for(label), [label]) for label in folders), (_note_for(rest), rest)]
        place = "/".join([self._home, *(name for name, _ in steps)])
        return place, {name: labels for name, labels in steps if labels != [name]}

    def _path_of(self, entry: Entry) -> Labels:
        stated = details_of(entry).get("names")
        stand_ins = stated if isinstance(stated, dict) else {}
        steps = entry.note_path[len(self._home) + 1 :].split("/")
        return tuple(str(label) for name in steps for label in stand_ins.get(name) or [name])


def home(memory: Memory, framework: str, namespace: str | None, user: str) -> str:
    """Check an adapter's arguments, and return the namespace in which it keeps its data."""
    if not isinstance(memory, Memory):
        raise TypeError(f"An adapter takes a keepfs.Memory, also in async code, not {type(memory).__name__}.")
    if user is users.NOT_GIVEN and namespace is None and memory.user:
        user = memory.user
    if (name := users.given(user)) is not None:
        if namespace is not None:
            raise InvalidInputError("Give a user or a namespace, not both. A user's memories go in users/NAME.")
        return f"{names.user_namespace(name)}/{framework}"
    if namespace is None:
        return f"{names.STORES}/{framework}"
    place = names.parse_namespace(line("namespace", namespace), memory.agent)
    if place in (names.USERS, names.STORES, names.MESSAGES):
        raise InvalidInputError(f"{place} holds many namespaces. Give one of them, as {place}/NAME.")
    if place.count("/") + 1 >= limits.NESTING:
        raise InvalidInputError(f"An adapter's namespace may have up to {limits.NESTING - 1} folders. Shorten it.")
    return place


def folder_for(label: str) -> str:
    """A folder's name for a label: the label, or a stand-in if a file system could refuse it or mix it up."""
    is_folded = label == label.casefold() == label.upper().lower() and unicodedata.is_normalized("NFC", label)
    return label if is_folded and names.is_portable(label) and not _STAND_IN.search(label) else _stand_in([label])


def _note_for(labels: Sequence[str]) -> str:
    """A note's name for these labels. It is stored in front matter, not as a file name, so few need a stand-in."""
    name = labels[-1]
    fits = 0 < len(name) <= limits.NOTE_NAME_CHARS and name.isprintable() and name == name.strip()
    is_plain = fits and "/" not in name and name not in (".", "..") and not _STAND_IN.search(name)
    return name if is_plain and len(labels) == 1 else _stand_in(labels)


def _stand_in(labels: Sequence[str]) -> str:
    hint = re.sub(r"[^a-z0-9]+", "-", labels[-1][:_HINT_CHARS].lower()).strip("-")
    return f"{hint}~{names.derived_id(json.dumps(list(labels)))}"


def pack(text: str, **details: Any) -> tuple[str, dict[str, Any]]:
    """The text and `extra` of a memory from which `unpack` gets `text` back exactly. Empty details are left out."""
    start = len(text) - len(text.replace("\ufeff", " ").lstrip())
    body = text[start:].rstrip()
    layout: dict[str, Any] = {"before": text[:start], "after": text[start + len(body) :], "empty": not body}
    if "\r" in body and body.count("\r\n") == body.count("\n") == body.count("\r"):
        body = body.replace("\r\n", "\n")
        layout["crlf"] = True
    if re.search(f"[{_UNSTORABLE}]", body) or len(layout["before"] + layout["after"]) > _LONGEST_MARGIN:
        screen({"text": text}, "allow")  # an escape must not hide a secret from the gate
        body = _TO_ESCAPE.sub(lambda char: f"⟦{ord(char[0]):02X}⟧", text)
        layout = {"escaped": True}
    stated = {name: value for name, value in (layout | details).items() if value}
    return body or _EMPTY, {_KEY: {VERSION_KEY: _FORMAT, **stated}}


def unpack(record: Record, text: str | None = None) -> str:
    """The text that `pack` was given, with any later edit by hand. A memory that no adapter wrote reads as it is."""
    layout = details_of(record)
    body = record.text if text is None else text
    if layout.get("escaped"):
        return _ESCAPED.sub(lambda code: chr(int(code[1], 16)), body)
    if layout.get("empty") and body == _EMPTY:
        body = ""
    if layout.get("crlf"):
        body = body.replace("\n", "\r\n")
    return f"{layout.get('before', '')}{body}{layout.get('after', '')}"


def details_of(record: Record) -> Mapping[str, Any]:
    """What `pack` put in `extra`. It is empty for a memory that no adapter wrote."""
    details = record.extra.get(_KEY)
    if not isinstance(details, dict) or VERSION_KEY not in details:
        return {}
    check_version(record.path, details[VERSION_KEY])
    return details


def to_json(value: object, *, indent: int | None = 2) -> str:
    """JSON with real line breaks and tabs in its strings, since search would miss the word after an escaped one."""
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, indent=indent)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError(f"Only JSON can be stored: {error}. Convert the value first.") from None
    return _JSON_ESCAPE.sub(lambda escape: _written_out(escape[0]), text)


def _written_out(escape: str) -> str:
    return escape if escape in ('\\"', "\\\\") else str(json.loads(f'"{escape}"'))


def from_json(text: str) -> Any:
    return json.loads(text, strict=False)
