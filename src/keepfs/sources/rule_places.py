"""Where coding agents keep their rules."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from keepfs.sources import documents
from keepfs.store import git

RULE_FILES = (
    "claude.md", "claude.local.md", "agents.md", "agents.override.md", "gemini.md", "copilot-instructions.md",
    ".cursorrules", ".windsurfrules", ".clinerules",
)  # fmt: skip
RULE_FOLDERS = (
    ".cursor/rules", ".claude/rules", ".github/instructions", ".windsurf/rules", ".clinerules", ".roo/rules",
    ".kiro/steering",
)  # fmt: skip
RULE_PLACES = (
    "CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", "GEMINI.md", ".cursorrules", ".windsurfrules", ".claude/CLAUDE.md",
    ".github/copilot-instructions.md", *RULE_FOLDERS,
)  # fmt: skip
HOST_FOLDERS = tuple(dict.fromkeys(place.partition("/")[0] for place in RULE_PLACES if place.startswith(".")))
_TOP_OR_HIDDEN = r"/[^/]*|.*/\..*"


def is_rules_file(path: str) -> bool:
    """Whether a file is rules, by its name or its place."""
    whole = os.path.abspath(path).replace(os.sep, "/")
    name = os.path.basename(whole).lower()
    is_by_place = name.endswith(".md") and any(f"/{folder}/" in whole for folder in RULE_FOLDERS)
    return name in RULE_FILES or name.endswith(".mdc") or is_by_place


def rule_files(folder: str) -> Iterator[str]:
    """The files of rules in a folder. In a hidden folder that is no host's, only those that git tracks."""
    is_all_rules = os.path.basename(os.path.abspath(folder)) == "rules"
    found = list(documents.walk(folder, (".md", ".mdc", *RULE_FILES), hidden=HOST_FOLDERS))
    for name in git.listed(folder, "ls-files", "-z", "--", ":(glob)**/.*/**"):
        path = os.path.join(folder, *name.split("/"))
        is_linked = os.path.realpath(path) != os.path.join(os.path.realpath(folder), *name.split("/"))
        if is_rules_file(path) and os.path.isfile(path) and not is_linked and ".keepfs" not in name.split("/"):
            found.append(path)
    for path in dict.fromkeys(found):
        inside = "/" + os.path.relpath(path, folder).replace(os.sep, "/")
        is_a_copy = "/.claude/worktrees/" in inside
        # Below the top, `agents.md` in lower case is a page about agents.
        is_a_page = os.path.basename(path) in ("agents.md", "claude.md", "gemini.md") and not re.fullmatch(
            _TOP_OR_HIDDEN, inside
        )
        if (is_all_rules or (is_rules_file(path) and not is_a_page)) and not is_a_copy:
            yield path
