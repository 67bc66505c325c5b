"""Find what a new store could import, in the places where other tools keep their data. Nothing is imported here."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from keepfs.errors import KeepfsError
from keepfs.model.value import Value
from keepfs.sources import documents, formats
from keepfs.sources.connectors import definitions
from keepfs.sources.rule_places import RULE_PLACES, rule_files
from keepfs.sources.units import ImportContext
from keepfs.store import git

ADD_HISTORY = "keepfs connector add git"
_DECISION_FOLDERS = ("docs/adr", "docs/adrs", "docs/decisions", "doc/adr", "adr")
_NEWEST_SESSIONS = 100
_FRONT_MATTER = re.compile(r"(?s)\A---.*?\n---")
_LINE_OF_TEXT = re.compile(r"(?m)^[^@#\s]|^\s+\S")  # neither a heading nor an @include


class Importable(Value):
    """One suggestion of `keepfs init`."""

    what: str
    command: str
    """The command that imports it, or adds its connector."""
    path: str | None = None
    """None for a connector."""
    format: str | None = None
    agent: str | None = None
    """The agent whose private folder it belongs in."""


def discover(root: str) -> list[Importable]:
    label = ImportContext(root=root, namespace=None, agent="").label
    found = []
    for path, format, what, agent in _places(root):
        with suppress(OSError, KeepfsError):
            if os.path.exists(path) and _has_content(path, format, root):
                program = f"keepfs --agent {agent}" if agent else "keepfs"
                command = f"{program} import {_as_typed(path, label(path))}"
                if formats.format_of(path) != format:
                    command += f" --from {format}"
                found.append(Importable(what=what, command=command, path=path, format=format, agent=agent))
    connectors = _connector_types(root)
    if "git" not in connectors and git.run(root, "rev-list", "--max-count=1", "--skip=1", "HEAD", "--"):
        found.append(Importable(what="the reasons, reverts and fixes in its history", command=ADD_HISTORY))
    if connectors <= {"git"}:
        for folder in _DECISION_FOLDERS:
            if os.path.isdir(path := os.path.join(root, folder)):
                command = f"keepfs connector add folder {_as_typed(path, folder)}"
                found.append(Importable(what="records of decisions", command=command))
        if repository := _github_repository(root):
            command = f"keepfs connector add github {repository}"
            found.append(Importable(what="issues, pull requests and reviews", command=command))
    return found


def _connector_types(root: str) -> set[str]:
    """If their file cannot be read, no connector can be added either."""
    with suppress(KeepfsError):
        return {each.type for each in definitions.load(root).values()} - {definitions.IMPORT}
    return {"git", "github", "folder"}


def _places(root: str) -> Iterator[tuple[str, str, str, str | None]]:
    """Each place to look in: its path, its format, a description, and the agent that must import it."""
    home = os.path.expanduser("~")
    for name in RULE_PLACES:
        yield os.path.join(root, name), "rules", "an agent's rules", None
    yield os.path.join(root, "memory-bank"), "markdown", "a memory bank", None
    yield os.path.join(root, ".memofs"), "memofs", "MemoFS's memory", None
    for name in ("memory.jsonl", "memory.json"):
        yield os.path.join(root, name), "mcp-memory", "the MCP memory server's graph", None
    claude = os.environ.get("CLAUDE_CONFIG_DIR") or os.path.join(home, ".claude")
    top = next((folder for folder in git.upward(root) if os.path.lexists(os.path.join(folder, ".git"))), root)
    of_repository, of_root = (
        os.path.join(claude, "projects", re.sub("[^A-Za-z0-9]", "-", folder))
        for folder in (git.main_checkout(top) or top, root)
    )
    yield os.path.join(of_repository, "memory"), "claude-memory", "Claude Code's memory, kept private", "claude"
    yield of_root, "claude-transcript", "Claude Code's sessions, kept private", "claude"
    codex = os.path.join(os.environ.get("CODEX_HOME") or os.path.join(home, ".codex"), "sessions")
    yield codex, "codex-transcript", "Codex's sessions, kept private", "codex"
    data = os.environ.get("XDG_DATA_HOME") or os.path.join(home, ".local", "share")
    yield os.path.join(data, "vfs", "avm.db"), "avm", "AVM's memory, of all projects", None
    notes = os.environ.get("BASIC_MEMORY_HOME") or os.path.join(home, "basic-memory")
    yield notes, "basic-memory", "basic-memory's notes, of all projects", None


def _has_content(path: str, format: str, root: str) -> bool:
    """Whether importing this path would bring anything into the project at `root`."""
    if format == "rules":
        from keepfs.sources.readers.rules import without_generated

        if os.path.islink(path) and not os.path.isdir(path):
            return False
        files = rule_files(path) if os.path.isdir(path) else [path]
        bodies = (_FRONT_MATTER.sub("", without_generated(documents.read_text(file))) for file in files)
        return any(_LINE_OF_TEXT.search(body) for body in bodies)
    if format == "codex-transcript":
        from keepfs.sources.readers.transcripts import is_of_project

        newest = islice(reversed(list(documents.walk(path, (".jsonl",)))), _NEWEST_SESSIONS)
        return any(is_of_project(session, root) for session in newest)
    if format == "claude-memory":
        return any(documents.walk(path, (".md",)))
    return format == "avm" or formats.format_of(path) == format


def _as_typed(path: str, label: str) -> str:
    """The path as one would type it in a shell in the current folder."""
    if label.startswith("~/"):
        return f"~/{shlex.quote(label[2:])}"
    return shlex.quote(label if os.path.isabs(label) else os.path.relpath(path))


def _github_repository(root: str) -> str | None:
    """`owner/name`, if the project's `origin` is on github.com."""
    with suppress(KeepfsError):
        config = documents.read_text(os.path.join(root, ".git", "config"))
        origin = r'(?m)^\[remote "origin"\][^\[]*?url *= *\S*?[@/]github\.com[:/](\w[\w.-]*/[\w.-]+?)(?:\.git)?/?$'
        return found[1] if (found := re.search(origin, config)) else None
    return None
