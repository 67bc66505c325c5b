"""Work out every edit that wires or unwires one host, before any is written."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any, Literal

from keepfs.agents.wiring import launcher
from keepfs.agents.wiring.layout import PARTS
from keepfs.agents.wiring.parts import Part, Wish
from keepfs.agents.wiring.project_files import File, OutsideError, ProjectFiles
from keepfs.agents.wiring.rules import hidden_rules
from keepfs.errors import InvalidInputError, KeepfsError, NewerFormatError
from keepfs.model.fields import check_version
from keepfs.model.record import FORMAT
from keepfs.model.value import Value
from keepfs.system.files import sha256

# What was empty before keepfs came: a file, a folder, a `"hooks": {}`.
#
# Removal clears away what it leaves empty, and cannot tell from the files whether keepfs made it. So `generate` tries
# the removal beforehand, and notes here what that would lose. In most projects there is nothing to note, and no file.

PATH = ".keepfs/local/wiring.json"
_TOKEN = re.compile(r"\w+|\s+|.")


class Leftovers:
    def __init__(self, project: ProjectFiles) -> None:
        self._project = project
        try:
            self._file = project.open(PATH)
        except OutsideError:  # a store that is linked in from elsewhere keeps no notes on this project
            self._file = File(PATH, None, None, None)
        try:
            data = json.loads(self._file.text or "{}")
            version, self._files, folders = data.get("keepfs"), dict(data.get("files", {})), data.get("folders", ())
            self.folders: set[str] = set(map(str, folders))
        except (ValueError, TypeError, AttributeError):
            raise InvalidInputError("It is damaged. Delete it: it only lists what was empty.") from None
        check_version("It", version or FORMAT)

    def note(self, file: File, stripped: str) -> None:
        """`stripped` is what removal would leave of a file that had nothing of keepfs's in it."""
        self._files.pop(file.path, None)
        if file.before is None:
            self.folders |= {self._project.empty_folder_above(file) or ""} - {""}
        elif stripped != file.before or not stripped:
            self._files[file.path] = {"sha256": _digest(stripped), "patch": _patch(stripped, file.before)}

    def restore(self, file: File, stripped: str) -> str | None:
        """A file that the user has edited since is left as removal left it."""
        noted = self._files.get(file.path)
        try:
            if not noted or noted["sha256"] != _digest(stripped):
                return stripped or None
            for start, end, text in reversed(noted["patch"]):
                stripped = stripped[:start] + text + stripped[end:]
        except (ValueError, TypeError, KeyError):
            raise InvalidInputError(f"{PATH} is damaged. Delete it: it only lists what was empty.") from None
        return stripped

    def save(self, is_wired: bool) -> None:
        data = {"keepfs": FORMAT, "files": self._files, "folders": sorted(self.folders)}
        self._file.text = f"{json.dumps(data)}\n" if is_wired and (self._files or self.folders) else None


def _digest(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass"))


def _patch(old: str, new: str) -> list[Any]:
    """Word by word, so that it holds brackets and key names, and never a value such as a token."""
    was, now = _TOKEN.findall(old), _TOKEN.findall(new)
    same = next((n for n, (a, b) in enumerate(zip(was, now, strict=False)) if a != b), 0)
    return [
        [len("".join(was[: same + a])), len("".join(was[: same + b])), "".join(now[same + c : same + d])]
        for change, a, b, c, d in SequenceMatcher(None, was[same:], now[same:]).get_opcodes()
        if change != "equal"
    ]


# Work out every edit that wires or unwires one host, before any is written.

_STORE_FOLDERS = {".keepfs", ".keepfs/local"}
_OPENCODES_RULES = next(part for part in PARTS if (part.host.name, part.role) == ("opencode", "rules"))
_SHARE_MCP_JSON = {"claude", "copilot"}


class Change(Value):
    path: str
    holds: tuple[str, ...]
    action: Literal["created", "updated", "deleted", "unchanged"]
    diff: str


class Plan:
    def __init__(self, root: str, host: str) -> None:
        self.cautions: list[str] = []
        self._project = ProjectFiles(root)
        self._parts = [part for part in PARTS if part.host.name == host]
        self._roles: dict[str, list[str]] = {}
        with _blaming(PATH):
            self._leftovers = Leftovers(self._project)

    def wire(self, words: launcher.Words, project: str, *, renames: bool) -> None:
        wish = Wish(words, project, renames, self._project.peek)
        for part in self._parts:
            name = self._place(part)
            with _blaming(name):
                try:
                    self._add(part, name, wish)
                except OutsideError as error:
                    if part.role != "rules":
                        raise
                    self.cautions.append(f"{name}: {error} Add the text of `keepfs generate prompt usage` yourself.")
        if self._parts[0].host.name in ("codex", "opencode"):
            self._follow_agents_md(wish)
        for path in self._roles:
            file = self._project.open(path)
            with _blaming(path):
                if file.text != file.before and _stripped(file, file.before, self._project) == (file.before or ""):
                    self._leftovers.note(file, _stripped(file, file.text, self._project))
        self._leftovers.save(is_wired=True)
        servers = {part.host.name for part in PARTS if part.role == "MCP" and self._holds(part, part.paths[0])}
        if self._parts[0].host.name in _SHARE_MCP_JSON and servers >= _SHARE_MCP_JSON:
            self.cautions.append("Copilot's CLI prefers Claude Code's .mcp.json, so its tools act as the agent claude.")

    def unwire(self) -> None:
        for part in self._parts:
            for name in filter(self._is_marked, part.paths):
                with _blaming(name):
                    self._remove(part, name)
            for name in (*part.paths, *part.personal) if part.role == "hooks" else ():
                with suppress(KeepfsError):
                    if part.is_in(self._project.peek(name) or ""):
                        self.cautions.append(f"{name}: It has keepfs hooks of your own, which still run. Delete them.")
        self._leftovers.save(is_wired=any(self._holds(part, name) for part in PARTS for name in part.paths))

    def changes(self) -> list[Change]:
        files = map(self._project.open, self._roles)
        return [Change(path=f.path, holds=tuple(self._roles[f.path]), action=_action(f), diff=f.diff()) for f in files]

    def write(self) -> None:
        self._project.write(self._leftovers.folders | _STORE_FOLDERS)

    def _add(self, part: Part, name: str, wish: Wish) -> None:
        file = self._project.open(name)
        for words in part.commands(file.text or ""):
            old = launcher.launcher_of(words, "mcp") or launcher.launcher_of(words, "hook")
            caution = f"This replaces the command `{launcher.quote(old)}`. Give it as --command to keep it."
            if wish.launcher not in (old, launcher.without_variables(old)) and caution not in self.cautions:
                self.cautions.append(caution)
        file.text = part.add(file.text or "", replace(wish, path=name))
        self.cautions += [f"{file.path}: {said}" for said in (*part.faults(file.text), *part.cautions(file.text))]
        self._touch(file, part)

    def _remove(self, part: Part, name: str) -> None:
        file = self._project.open(name)
        if (rest := part.remove(file.text or "")) != (file.text or ""):
            file.text = self._leftovers.restore(file, rest)
            self._touch(file, part)

    def _touch(self, file: File, part: Part) -> None:
        if part.role not in (roles := self._roles.setdefault(file.path, [])):
            roles.append(part.role)

    def _follow_agents_md(self, wish: Wish) -> None:
        """Once there is an AGENTS.md, opencode no longer reads CLAUDE.md, so its block moves."""
        part, project = _OPENCODES_RULES, self._project
        first, fallback = part.paths
        is_apart = project.resolve(first) != project.resolve(fallback)
        if is_apart and project.peek(first) is not None and self._holds(part, fallback):
            with _blaming(first):
                self._add(part, first, wish)
                self._remove(part, fallback)
        if self._holds(part, first):
            self.cautions += [f"{path}: {said}" for path, said in hidden_rules("opencode", project.peek).items()]

    def _place(self, part: Part) -> str:
        """A file that the host already reads comes first: a new one could hide it."""
        present = [name for name in part.paths if self._project.exists(name)]
        wired = [name for name in present if part.role != "rules" and self._holds(part, name)]
        return (*wired, *present, part.default or part.paths[0])[0]

    def _holds(self, part: Part, name: str) -> bool:
        text = self._project.peek(name) or ""
        with suppress(KeepfsError):
            return part.remove(text) != text
        return False

    def _is_marked(self, name: str) -> bool:
        """Removal need not understand, or even reach, a file that never mentions keepfs."""
        with _blaming(name), suppress(InvalidInputError):
            return "keepfs" in (self._project.open(name).text or "")
        return False


def _stripped(file: File, text: str | None, project: ProjectFiles) -> str:
    """The text with every host's wiring taken out."""
    text = text or ""
    for part in PARTS:
        if any(project.resolve(name) == file.path for name in part.paths):
            text = part.remove(text)
    return text


def _action(file: File) -> Literal["created", "updated", "deleted", "unchanged"]:
    if file.text == file.before:
        return "unchanged"
    return "created" if file.before is None else "deleted" if file.text is None else "updated"


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (InvalidInputError, NewerFormatError) as error:
        kind = NewerFormatError if isinstance(error, NewerFormatError) else KeepfsError
        raise kind(f"{name}: {error} No file was changed.") from None
