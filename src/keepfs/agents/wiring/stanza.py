"""Tell an agent that reads AGENTS.md where its disk is."""

from __future__ import annotations

import re

from keepfs.agents.wiring import blocks
from keepfs.agents.wiring.project_files import ProjectFiles
from keepfs.errors import InvalidInputError

FILE = "AGENTS.md"
_SIGNS = (FILE, ".git", ".hg", "pyproject.toml", "package.json", "go.mod", "Cargo.toml", "pom.xml", "Gemfile")
_BEGIN, _END = "<!-- keepfs-disk:begin -->", "<!-- keepfs-disk:end -->"
_STANZA = re.compile(rf"^{_BEGIN}\r?$(?:(?!{_BEGIN}).)*?^{_END}", re.MULTILINE | re.DOTALL)


def add_stanza(folder: str, point: str, tree: str | None) -> bool:
    """If the folder looks like a project's root. Returns whether the file changed."""
    project = ProjectFiles(folder)
    if not any(map(project.exists, _SIGNS)):
        return False
    if not point.isprintable() or "`" in point or "<!--" in point:
        raise InvalidInputError("The mount point's name cannot be quoted in markdown.")
    stanza = (
        f"{_BEGIN}\n## Your disk\n\n"
        f"`{point}` is a folder of your own that outlasts this run. If it holds a `MEMORY.md`, read that first.\n"
        f"Keep there what your next run should know or reuse: notes, results, downloads.\n"
        + f"To search its notes, or to remember a fact, read `{tree}/_help.txt`.\n" * bool(tree)
        + _END
    )
    file = project.open(FILE)
    if old := _STANZA.search(text := file.text or ""):
        file.text = text[: old.start()] + stanza.replace("\n", blocks.newline_of(text)) + text[old.end() :]
    else:
        file.text = blocks.append(text, stanza)
    is_changed = bool(project.changed())
    project.write(set())
    return is_changed
