"""What a new store could import, from the places where other tools keep it. Nothing is imported here."""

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
from keepfs.sources.units import Setting
from keepfs.store import git

_DECISION_FOLDERS = ("docs/adr", "docs/adrs", "docs/decisions", "doc/adr", "adr")
_NEWEST_SESSIONS = 100


class Importable(Value):
    what: str
    command: str
    path: str | None = None
    """None for a connector."""
    format: str | None = None
    agent: str | None = None
    """Whose private folder it belongs in."""


def discover(root: str) -> list[Importable]:
    label, found = Setting(root=root, namespace=None, agent="").label, []
    for path, name, what, agent in _places(root):
        with suppress(OSError, KeepfsError):
            if os.path.exists(path) and _holds(path, name, root):
                words = ["keepfs", *(("--agent", agent) if agent else ()), "import", _typed(path, label(path))]
                words += ["--from", name] * (formats.format_of(path) != name)
                found.append(Importable(what=what, command=" ".join(words), path=path, format=name, agent=agent))
    if not os.path.exists(os.path.join(root, ".keepfs/connectors.toml")):
        for folder in _DECISION_FOLDERS:
            if os.path.isdir(path := os.path.join(root, folder)):
                command = f"keepfs connector add folder {_typed(path, folder)}"
                found.append(Importable(what="records of decisions", command=command))
        if repository := _github_repository(root):
            command = f"keepfs connector add github {repository}"
            found.append(Importable(what="issues, pull requests and reviews", command=command))
    return found


def _places(root: str) -> Iterator[tuple[str, str, str, str | None]]:
    home = os.path.expanduser("~")
    for name in (*formats.RULE_PLACES, ".claude/rules"):
        yield os.path.join(root, name), "rules", "an agent's rules", None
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


def _holds(path: str, name: str, root: str) -> bool:
    if name == "rules":
        from keepfs.sources.readers.rules import own_words, rule_files

        files = rule_files(path) if os.path.isdir(path) else [] if os.path.islink(path) else [path]
        bodies = (re.sub(r"(?s)\A---.*?\n---", "", own_words(documents.read_text(file))) for file in files)
        return any(re.search(r"(?m)^[^@#\s]|^\s+\S", body) for body in bodies)
    if name == "codex-transcript":
        from keepfs.sources.readers.transcripts import is_of_project

        newest = islice(reversed(list(documents.walk(path, (".jsonl",)))), _NEWEST_SESSIONS)
        return any(is_of_project(session, root) for session in newest)
    if name == "claude-memory":
        return any(documents.walk(path, (".md",)))
    return name == "avm" or formats.format_of(path) == name


def _typed(path: str, label: str) -> str:
    """As it is typed in the current folder."""
    if label.startswith("~/"):
        return f"~/{shlex.quote(label[2:])}"
    return shlex.quote(label if os.path.isabs(label) else os.path.relpath(path))


def _github_repository(root: str) -> str | None:
    with suppress(KeepfsError):
        config = documents.read_text(os.path.join(root, ".git", "config"))
        origin = r'(?m)^\[remote "origin"\][^\[]*?url *= *\S*?[@/]github\.com[:/](\w[\w.-]*/[\w.-]+?)(?:\.git)?/?$'
        return found[1] if (found := re.search(origin, config)) else None
    return None
