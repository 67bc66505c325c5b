"""A note's virtual files, such as `note.md:tags`. Writing one changes the details of this agent's version."""

from __future__ import annotations

import json
import math
import posixpath
import re
from collections.abc import Mapping, Sequence
from difflib import unified_diff
from typing import Any, cast

from keepfs.errors import InvalidInputError, RefusedError
from keepfs.memory.facade import Memory
from keepfs.model import limits, names
from keepfs.model.fields import labels
from keepfs.model.notes import EDGES, LINKS, Details, saved_by
from keepfs.model.results import Entry
from keepfs.model.times import deadline, local_minute
from keepfs.text.quotes import printable, quoted
from keepfs.tree.nodes import Context, File, Info, as_json, missing
from keepfs.tree.rivals import as_fields

_START_OF_A_TIME = re.compile(r" *\d[\d :.+TZmhdw-]*")
_LINK = re.compile(r"(.+?)(?:\s+[(\[]?([a-z_]{1,40})[)\]]?)?")

_NEWER = "newer_rivals"


class Detail(File):
    def __init__(self, context: Context, path: str) -> None:
        self._context, self._notes, self._path = context, context.memory.notes, path

    def _versions(self) -> list[Entry]:
        if not (versions := self._live(self._path)):
            raise missing()
        return versions

    def _live(self, path: str) -> list[Entry]:
        try:
            return self._notes.read(path)
        except InvalidInputError:  # a path that no note can have
            return []

    def _version(self) -> Entry:
        """This agent's version of the note, or else the latest."""
        versions = self._versions()
        own = [version for version in versions if self._is_own(version)]
        return (own or versions)[-1]

    def _is_own(self, version: Entry) -> bool:
        return version.author in (None, self._context.memory.agent)


class History(Detail):
    def peek(self) -> str:
        self._versions()
        return _history(self._notes.history(self._path))


class Delta(Detail):
    def peek(self) -> str:
        return self._delta(mark=False)

    def read(self) -> str:
        return self._delta(mark=self._context.moves_markers)

    def _delta(self, *, mark: bool) -> str:
        self._versions()
        unseen = self._notes.unseen(self._path, mark=mark)
        return _as_diffs(self._notes.history(self._path), unseen)


class Setting(Detail):
    def info(self) -> Info:
        return super().info().replace(is_writable=True)

    def check(self, text: str, *, append: bool = False, passed: int = 0) -> None:
        limits.check_size("The text", text, limits.FRONT_MATTER_BYTES, "Put the details in the note itself.")
        self._context.memory.folders.check(self._path.rpartition("/")[0], text, size=0)
        if not self._is_own(self._version()):
            raise RefusedError("Refused: the note has no version of yours. Write one first.", "policy")
        if text.strip():
            self._check_start(text.strip())

    def _check_start(self, text: str) -> None:
        """Refuse the start of a value if it is wrong whatever follows."""

    def revision(self) -> str:
        versions = self._live(self._path)
        readers = self._notes.readers(self._path) if versions else ()
        return " ".join([*(version.id for version in versions if self._is_own(version)), *readers])

    def rescue(self, text: str) -> str | None:
        return rescue(self._context.memory, f"{posixpath.basename(self._path)}.{type(self).__name__.lower()}", text)

    def is_complete(self, text: str) -> bool:
        return text.endswith("\n")

    def write(self, text: str, *, append: bool = False) -> None:
        self.check(text)
        if text.strip():
            self._set(text.strip(), append)

    def _set(self, text: str, append: bool) -> None:
        raise NotImplementedError


class Tags(Setting):
    def peek(self) -> str:
        return ",".join(self._version().tags) + "\n"

    def write(self, text: str, *, append: bool = False) -> None:
        super().write("none" if text.isspace() else text, append=append)

    def _check_start(self, text: str) -> None:
        labels("tags", ",".join(text.splitlines()))

    def _set(self, text: str, append: bool) -> None:
        given = () if text == "none" else labels("tags", ",".join(text.splitlines()))
        self._notes.annotate(self._path, tags=(*self._version().tags, *given) if append else given)


class Shared(Setting):
    def peek(self) -> str:
        self._versions()
        everyone = self._context.memory.agent if names.is_private(self._path) else "all"
        return (",".join(self._notes.readers(self._path)) or everyone) + "\n"

    def _check_start(self, text: str) -> None:
        if names.is_private(self._path):
            raise RefusedError("Refused: a private note cannot be shared. Move it to shared first.", "policy")
        labels("agents", text.replace("\n", ","))

    def _set(self, text: str, append: bool) -> None:
        before = self._notes.readers(self._path) if append else ()
        self._notes.share(self._path, () if text == "all" else (*before, *labels("agents", text.replace("\n", ","))))


class Lifetime(Setting):
    def peek(self) -> str:
        if not (end := self._version().valid_until):
            return "never\n"
        hours, minutes = divmod(max(1, math.ceil((end - self._context.clock()).total_seconds() / 60)), 60)
        return f"{hours // 24}d {hours % 24}h\n" if hours >= 24 else f"{hours}h {minutes}m\n".removeprefix("0h ")

    def is_complete(self, text: str) -> bool:
        """A text with no line end is complete too, unless it could be the start of a longer value."""
        return text.endswith("\n") or not ("never".startswith(text.strip()) or _START_OF_A_TIME.fullmatch(text))

    def _set(self, text: str, append: bool) -> None:
        end = None if text == "never" else deadline("ttl", text, self._context.clock())
        self._notes.annotate(self._path, valid_until=end)


class Links(Setting):
    def peek(self) -> str:
        links = {path: kind for version in self._versions() for path, kind in self._stated(version).items()}
        shown = [f"{printable(f'{path} ({kind})')}\n" for path, kind in links.items() if self._live(path)]
        return "".join(shown) or "(no links)\n"

    def _set(self, text: str, append: bool) -> None:
        version = self._version()
        added = [self._link(line.strip()) for line in text.splitlines() if line.strip() and text != "none"]
        extra = {key: value for key, value in version.extra.items() if key != LINKS}
        links = {LINKS: self._stated(version) | dict(added)} if added else {}
        self._notes.annotate(self._path, extra=extra | links)

    def _link(self, line: str) -> tuple[str, str]:
        folder, parts = posixpath.dirname(f"/memory/{self._path}"), _LINK.fullmatch(line)
        for target, kind in [(line, None), *([parts.groups()] if parts else [])]:
            path = posixpath.normpath(posixpath.join(folder, str(target)))
            if path.startswith("/memory/") and (found := self._live(path)):
                if names.is_private(found[0].namespace) and not names.is_private(self._path):
                    raise RefusedError("Refused: others would learn of the private note. Link from that one.", "policy")
                return f"/memory/{found[0].note_path}", kind or "related"
        raise InvalidInputError(f"There is no note {limits.echo(line)}. Write a line such as `other.md related`.")

    def _stated(self, version: Entry) -> dict[str, Any]:
        return dict(links) if isinstance(links := version.extra.get(LINKS), Mapping) else {}


class Meta(Setting):
    _WRITABLE = ("kind", "tags", "applies_to", "importance", "source", "valid_until")

    def peek(self) -> str:
        version = self._version()
        stated = {name: getattr(version, name) for name in self._WRITABLE} | self._facts(version)
        others = {k: v for k, v in version.extra.items() if k not in stated and k not in (LINKS, *EDGES)}
        return as_json(stated | others)

    def is_complete(self, text: str) -> bool:
        try:
            json.loads(text)
        except json.JSONDecodeError as error:
            if not (given := text.strip()).startswith("{"):
                return bool(given)
            # A shell writes line by line, so a first line is taken for all of it unless it asks for more.
            is_lone_line = "\n" not in given and not given.endswith(("{", "[", ",", ":"))
            return text.endswith("\n") and (is_lone_line or error.pos < len(text.rstrip()))
        except RecursionError:
            pass
        return True

    def _set(self, text: str, append: bool) -> None:
        try:
            given = json.loads(text)
        except (ValueError, RecursionError):
            given = None
        if not isinstance(given, dict) or LINKS in given:
            raise InvalidInputError('Write a JSON object, such as {"importance": 0.9}. Links go in :links.')
        version = self._version()
        details = {name: given.pop(name) for name in self._WRITABLE if name in given}
        if details.get("applies_to") == []:
            details["applies_to"] = None
        facts = self._facts(version)
        extra = {**version.extra, **{key: value for key, value in given.items() if key not in (*facts, _NEWER)}}
        details["extra"] = {key: value for key, value in extra.items() if value is not None}
        self._notes.annotate(self._path, **cast(Details, details))

    def _facts(self, version: Entry) -> dict[str, Any]:
        """The read-only keys. A write ignores them, so that the file can be read, edited and written back."""
        past = self._notes.history(self._path) or [version]
        return {
            "path": f"/memory/{version.note_path}",
            "id": version.id,
            "author": version.author,
            "authors": list(dict.fromkeys(each.author for each in self._versions())),
            "created_by": past[0].author,
            "created_at": past[0].created,
            "updated_at": saved_by(version)[0],
            "version": len(past),
            **{name: getattr(version, name) for name in ("channel", "confidence", "entities", "status")},
            **({_NEWER: as_fields(version.newer)} if version.newer else {}),
        }


SUFFIXES: dict[str, type[Detail]] = {
    "meta": Meta,
    "tags": Tags,
    "links": Links,
    "history": History,
    "ttl": Lifetime,
    "shared": Shared,
    "delta": Delta,
}


def detail(context: Context, path: str) -> File | None:
    note, _, suffix = path.rpartition(":")
    return SUFFIXES[suffix](context, note) if note and suffix in SUFFIXES else None


def rescue(memory: Memory, name: str, text: str) -> str | None:
    """Keep an unfinished write whose file has changed since. It is kept privately, as the note may be restricted."""
    if not text.strip():
        return None
    path = f"/memory/{names.private_namespace(memory.agent)}/recovered/{name}"
    memory.notes.write(path, text, as_file=True)
    return path


def _history(versions: Sequence[Entry]) -> str:
    """The versions newest first, each with its text."""
    blocks = [
        f"[{local_minute(saved_by(version)[0])}] {'update' if number > 1 else 'create'} v{number} {_by(version)}\n"
        f"{quoted(version.text, '  ')}\n"
        for number, version in enumerate(versions, 1)
    ]
    return "".join(reversed(blocks))


def _as_diffs(versions: Sequence[Entry], unseen: Sequence[Entry]) -> str:
    """Each unseen version as a diff from the one that it superseded."""
    new = {version.id for version in unseen}
    texts = {version.id: version.text for version in versions}
    lines = []
    for number, version in enumerate(versions, 1):
        if version.id in new:
            before = next((texts[id] for id in reversed(version.supersedes) if id in texts), "")
            diff = list(unified_diff(before.splitlines(), version.text.splitlines(), lineterm=""))[2:]
            heading = f"# v{number} ({local_minute(saved_by(version)[0])}) {_by(version)}"
            lines += [heading, *(diff or ["(same text)"])]
    return "".join(f"{printable(line)}\n" for line in lines or ["(no changes)"])


def _by(version: Entry) -> str:
    return printable(f"by {saved_by(version)[1] or 'a person'}")
