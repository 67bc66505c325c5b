"""Work out every edit that wires or unwires one host, before any is written."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Literal

from keepfs.agents.hosts import HOSTS, Host
from keepfs.agents.wiring import launcher
from keepfs.agents.wiring.layout import PARTS
from keepfs.agents.wiring.parts import Part, Wish
from keepfs.agents.wiring.project_files import File, OutsideError, ProjectFiles, edits
from keepfs.agents.wiring.rules import OpencodeRules
from keepfs.agents.wiring.sites import Site
from keepfs.errors import InvalidInputError, KeepfsError, NewerFormatError
from keepfs.model.fields import check_version
from keepfs.model.record import FORMAT
from keepfs.model.value import Value
from keepfs.system.files import sha256

_OPENCODE_RULES = next(part for part in PARTS if isinstance(part, OpencodeRules))


class Change(Value):
    """What a plan does to one file. `holds` has the roles of its parts."""

    path: str
    holds: tuple[str, ...]
    action: Literal["created", "updated", "deleted", "unchanged"]
    diff: str


class Plan:
    """The edits for one host. Call `wire` or `unwire`, look at `changes` and `cautions`, and then `write`."""

    def __init__(self, site: Site, host: str) -> None:
        self.cautions: list[str] = []
        self._site = site
        self._project = site.files()
        self._host = HOSTS[host]
        self._parts = site.parts_of(self._host)
        self._roles: dict[str, list[str]] = {}
        """For each file that the plan touches, the roles of the parts that it holds."""
        record = site.record()
        with _blaming(record):
            self._leftovers = _Leftovers(self._project, record)

    def wire(self, words: launcher.Words, project: str = "", *, renames: bool = False) -> None:
        """Plan to add the host's parts, launched by `words`. With `renames`, `project` replaces the old name."""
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
        if any("AGENTS.md" in part.paths for part in self._parts):
            self._follow_agents_md(wish)
        for path in self._roles:
            file = self._project.open(path)
            with _blaming(path):
                if file.text != file.before and not self._was_wired(file):
                    self._leftovers.note(file, self._stripped(file, file.text))
        self._leftovers.save(is_wired=True)
        if not self._site.is_personal:
            self._warn_of_shared_server()

    def unwire(self) -> None:
        """Plan to take the host's parts out."""
        for part in self._parts:
            for name in filter(self._mentions_keepfs, part.paths):
                with _blaming(name):
                    self._remove(part, name)
            if part.role == "hooks":
                self._warn_of_remaining_hooks(part)
        is_wired = any(self._holds(part, name) for part in self._site.parts for name in part.paths)
        self._leftovers.save(is_wired=is_wired)

    def changes(self) -> list[Change]:
        return [
            Change(
                path=file.path, holds=tuple(self._roles[file.path]), action=_action(file), diff=self._project.diff(file)
            )
            for file in map(self._project.open, self._roles)
        ]

    def write(self) -> None:
        self._project.write(self._leftovers.folders | self._site.kept_folders)

    def _warn_of_shared_server(self) -> None:
        """Warn if this host is one of two that are wired, and one of them starts the other's MCP server."""
        for host in HOSTS.values():
            other = HOSTS.get(host.prefers_server_of or "")
            if other and self._host in (host, other) and self._server_file(host) and (file := self._server_file(other)):
                who = host.name.capitalize()
                self.cautions.append(
                    f"{who}'s CLI prefers {other.title}'s {file}, so its tools act as the agent {other.name}."
                )

    def _server_file(self, host: Host) -> str | None:
        """A file in which the host's MCP server is wired, if there is one."""
        servers = (part for part in self._site.parts_of(host) if part.role == "MCP")
        return next((part.paths[0] for part in servers if self._holds(part, part.paths[0])), None)

    def _warn_of_remaining_hooks(self, part: Part) -> None:
        for name in (*part.paths, *part.personal):
            with suppress(KeepfsError):
                if part.is_in(self._project.peek(name) or ""):
                    self.cautions.append(f"{name}: It has keepfs hooks of your own, which still run. Delete them.")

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
        """Move opencode's block from CLAUDE.md to AGENTS.md once that exists, since opencode then reads only that."""
        part = _OPENCODE_RULES
        project = self._project
        first, fallback = part.paths
        is_apart = project.resolve(first) != project.resolve(fallback)
        if is_apart and project.peek(first) is not None and self._holds(part, fallback):
            with _blaming(first):
                self._add(part, first, wish)
                self._remove(part, fallback)
        if self._holds(part, first):
            self.cautions += [f"{path}: {said}" for path, said in part.hidden_rules(project.peek).items()]

    def _place(self, part: Part) -> str:
        """The file to put a part in. An existing file comes first, since a new one could hide it from the host."""
        present = [name for name in part.paths if self._project.exists(name)]
        wired = [name for name in present if part.role != "rules" and self._holds(part, name)]
        return (*wired, *present, part.default or part.paths[0])[0]

    def _holds(self, part: Part, name: str) -> bool:
        """Whether the file has this part in a form that keepfs can remove."""
        text = self._project.peek(name) or ""
        with suppress(KeepfsError):
            return "keepfs" in text.lower() and part.remove(text) != text
        return False

    def _mentions_keepfs(self, name: str) -> bool:
        """Whether removal must look at this file. One that never says "keepfs" need not even parse."""
        with _blaming(name), suppress(InvalidInputError):
            return "keepfs" in (self._project.open(name).text or "")
        return False

    def _was_wired(self, file: File) -> bool:
        """Whether the file held some host's wiring before this plan."""
        return self._stripped(file, file.before) != (file.before or "")

    def _stripped(self, file: File, text: str | None) -> str:
        """A text of this file, with every host's wiring taken out."""
        text = text or ""
        for part in self._site.parts:
            if any(self._project.resolve(name) == file.path for name in part.paths):
                text = part.remove(text)
        return text


class _Leftovers:
    """A record of what was empty before keepfs was wired in: a file, a folder, a `"hooks": {}`.

    Removal deletes what it leaves empty, and cannot tell from the files whether keepfs created it. So wiring tries the
    removal in advance, and records what that would lose. Most projects have nothing to record, and no such file.
    """

    def __init__(self, project: ProjectFiles, path: str) -> None:
        self._project = project
        try:
            self._file = project.open(path) if path.startswith(".keepfs/") else project.open_own(path)
        except OutsideError:  # a store that is linked in from elsewhere keeps no notes on this project
            self._file = File(path, None, None, None)
        try:
            data = json.loads(self._file.text or "{}")
            version = data.get("keepfs")
            self._files = dict(data.get("files", {}))
            self.folders: set[str] = set(map(str, data.get("folders", ())))
        except (ValueError, TypeError, AttributeError):
            raise InvalidInputError("It is damaged. Delete it: it only lists what was empty.") from None
        check_version("It", version or FORMAT)

    def note(self, file: File, stripped: str) -> None:
        """Record how to get a file's original back from `stripped`, which is what removal would leave of it."""
        self._files.pop(file.path, None)
        if file.before is None:
            if folder := self._project.empty_folder_above(file):
                self.folders.add(folder)
        elif stripped != file.before or not stripped:
            # The edits hold only brackets and key names, and never a value such as a token.
            self._files[file.path] = {"sha256": _digest(stripped), "patch": edits(stripped, file.before)}

    def restore(self, file: File, stripped: str) -> str | None:
        """The text that a file should have after removal, or None to delete it.

        `stripped` is what removal left. If the user has edited the file since it was wired, that stays as it is.
        """
        noted = self._files.get(file.path)
        try:
            if not noted or noted["sha256"] != _digest(stripped):
                return stripped or None
            for start, end, text in reversed(noted["patch"]):
                stripped = stripped[:start] + text + stripped[end:]
        except (ValueError, TypeError, KeyError):
            raise InvalidInputError(f"{self._file.path} is damaged. Delete it: it only lists what was empty.") from None
        return stripped

    def save(self, *, is_wired: bool) -> None:
        data = {"keepfs": FORMAT, "files": self._files, "folders": sorted(self.folders)}
        self._file.text = f"{json.dumps(data)}\n" if is_wired and (self._files or self.folders) else None


def _digest(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass"))


def _action(file: File) -> Literal["created", "updated", "deleted", "unchanged"]:
    if file.text == file.before:
        return "unchanged"
    if file.before is None:
        return "created"
    return "deleted" if file.text is None else "updated"


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    """Put the file's name before the message of an error about its content."""
    try:
        yield
    except (InvalidInputError, NewerFormatError) as error:
        kind = NewerFormatError if isinstance(error, NewerFormatError) else KeepfsError
        raise kind(f"{name}: {error} No file was changed.") from None
