"""Find the transcripts of a project's sessions, where each host keeps them in this person's home."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from glob import escape, glob

from keepfs.errors import KeepfsError
from keepfs.sources import documents, transcript
from keepfs.sources.readers.transcripts import sessions_in
from keepfs.sources.units import is_inside
from keepfs.store import git

_SLUG_CHARS = 200  # Claude Code ends a longer name with a hash


def of_project(root: str) -> list[str]:
    """The sessions that ran in the project, in any of its worktrees."""
    roots = _checkouts(os.path.realpath(root))
    return list(dict.fromkeys(_candidates(roots)))


def _checkouts(root: str) -> set[str]:
    top = git.top_of(root)
    others = (os.path.join(other, os.path.relpath(root, top)) for other in git.worktrees(top)) if top else ()
    return {root, *map(os.path.realpath, others)}


def _candidates(roots: set[str]) -> Iterator[str]:
    claude, codex = _home("CLAUDE_CONFIG_DIR", ".claude"), _home("CODEX_HOME", ".codex")
    # Several folders can have one slug, so these are checked by what each session says.
    patterns = [f"{claude}/projects/{_slug(root)[:_SLUG_CHARS]}*/*.jsonl" for root in roots]
    patterns += [f"{codex}/sessions/**/*.jsonl", f"{codex}/archived_sessions/**/*.jsonl"]
    patterns += [f"{_home('COPILOT_HOME', '.copilot')}/session-state/*/events.jsonl"]
    for path in (path for pattern in patterns for path in glob(pattern, recursive=True)):
        if os.path.isfile(path) and (folder := transcript.folder_of(path)) and _is_within(folder, roots):
            yield path
    hashes = {hashlib.sha256(os.fsencode(root)).hexdigest() for root in roots}
    for project in glob(f"{_home('GEMINI_CLI_HOME', '')}/.gemini/tmp/*"):
        with suppress(KeepfsError):
            marker = os.path.join(project, ".project_root")
            if os.path.basename(project) in hashes or _is_within(documents.read_text(marker).strip(), roots):
                yield from filter(os.path.isfile, sessions_in(os.path.join(project, "chats")))
    for root in roots:
        name = re.sub("-+", "-", _slug(root)).strip("-")
        yield from glob(f"{_home('', '.cursor')}/projects/{name}/agent-transcripts/*/*.jsonl")


def _is_within(folder: str, roots: set[str]) -> bool:
    """A repository that is nested in the project is another project."""
    if not os.path.isabs(folder):
        return False
    folder = os.path.realpath(folder)
    return any(is_inside(folder, root) and git.top_of(folder) == git.top_of(root) for root in roots)


def _home(variable: str, name: str) -> str:
    return escape(os.environ.get(variable) or os.path.join(os.path.expanduser("~"), name))


def _slug(folder: str) -> str:
    return re.sub("[^A-Za-z0-9]", "-", folder)
