"""CLAUDE.md, AGENTS.md and Cursor's rules, as single facts."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from keepfs.errors import InvalidInputError
from keepfs.model.offers import Settled
from keepfs.sources import documents
from keepfs.sources.formats import RULE_FILES
from keepfs.sources.markdown import facts_of, front_matter
from keepfs.sources.units import Fields, Found, ImportContext, Unit, is_inside, labels_of, unreadable

_OWN_BLOCK = re.compile(r"(?ms)^<!-- keepfs:\d+ begin.*?^<!-- keepfs:end -->|^<!-- keepfs:\d+ generated\..*")
_INCLUDE = re.compile(r"(?<![^\s(])@([\w.~/-]+\.(?:md|mdc|txt))\b")
_ONLY_AN_INCLUDE = re.compile(r"(?m)^[ \t]*(?:[-*+] +)?@[\w.~/-]+[ \t]*$")
_CODE = re.compile(r"(?ms)^[ \t]*```.*?^[ \t]*```|`[^`\n]*`")
_MOST_HOPS = 4
_BINDS = re.compile(
    r"(?i)(?<![\w-])(?:must|never|always|do not|don['’]t|avoid|required|forbidden|shall|should not|only)\b"
)
_PREFERS = re.compile(r"(?i)\b(?:prefer\w*|favou?r|rather than|i like)\b")


def read(path: str, context: ImportContext) -> Iterator[Found]:
    done: set[str] = set()
    folder = os.path.realpath(path if os.path.isdir(path) else os.path.dirname(os.path.abspath(path)))
    top = context.root if is_inside(folder, context.root) else folder
    for file in rule_files(path) if os.path.isdir(path) else [path]:
        yield from _file(file, context, top, done, hops=0, is_private=False)


def rule_files(folder: str) -> Iterator[str]:
    """The files in a folder that are rules, by their name or their place."""
    is_all_rules = os.path.basename(os.path.abspath(folder)) == "rules"
    for path in documents.walk(folder, (".md", ".mdc", ".cursorrules"), hidden=(".claude", ".cursor", ".cursorrules")):
        name = os.path.basename(path).lower()
        whole = os.path.abspath(path).replace(os.sep, "/")
        is_by_place = "/.claude/rules/" in whole or (is_all_rules and "/.cursor/" not in whole)
        is_a_copy = "/.claude/worktrees/" in "/" + os.path.relpath(path, folder).replace(os.sep, "/")
        if (name in RULE_FILES or name.endswith(".mdc") or is_by_place) and not is_a_copy:
            yield path


def without_generated(text: str) -> str:
    """The text without the blocks that `keepfs generate` wrote."""
    return _OWN_BLOCK.sub("", text)


def kind_of(fact: str) -> str:
    if _BINDS.search(fact):
        return "constraint"
    return "preference" if _PREFERS.search(fact) else "reference"


def _file(
    path: str, context: ImportContext, top: str, done: set[str], *, hops: int, is_private: bool
) -> Iterator[Found]:
    """Read one file, and the files inside `top` that it includes with `@`. `done` holds those already read."""
    real = os.path.realpath(path)
    if real in done:
        return
    done.add(real)
    try:
        about, body = front_matter(documents.read_text(real))
    except InvalidInputError as error:
        yield (path, None), error
        return
    body = without_generated(body)
    label = context.label(path)
    is_private = is_private or _is_personal(path) or (os.path.islink(path) and _is_personal(real))
    common = {
        "source": label,
        "created": documents.date_of(real),
        "namespace": context.private_unless_asked if is_private else None,
    }
    facts = facts_of(_ONLY_AN_INCLUDE.sub("", body), _scope(label, about))
    parts: list[Fields | Settled] = [
        common | {"text": fact, "kind": kind_of(fact)} if isinstance(fact, str) else fact for fact in facts
    ]
    yield (path, None), Unit(key=label, parts=tuple(parts), is_loose=True)
    if hops >= _MOST_HOPS:
        return
    for name in _INCLUDE.findall(_CODE.sub("", body)):
        included = os.path.realpath(os.path.join(os.path.dirname(path), os.path.expanduser(name)))
        if os.path.isfile(included) and is_inside(included, top):
            yield from _file(included, context, top, done, hops=hops + 1, is_private=is_private)
        elif os.path.isfile(included):
            yield (path, None), unreadable(f"It includes {name}, which is outside its folder. Import that by itself.")


def _scope(label: str, about: dict[str, object]) -> str:
    """A prefix such as `For *.py` or `In src/` for rules that apply to some files only. Otherwise empty."""
    folder, _, name = label.rpartition("/")
    is_nested = name.lower() in RULE_FILES and folder and not label.startswith(("~", "/", ".")) and ":" not in label
    globs = [] if str(about.get("alwaysapply")).lower() == "true" else [about.get("globs"), about.get("paths")]
    patterns = ",".join(labels_of(*globs))
    if patterns:
        return f"For {patterns}"
    return f"In {folder}/" if is_nested else ""


def _is_personal(path: str) -> bool:
    """Whether a file of rules is one person's own, and so must not be committed with the store."""
    parent = os.path.realpath(os.path.dirname(os.path.abspath(path)))
    home = os.path.expanduser("~")
    host_folders = [os.path.join(home, name) for name in (".claude", ".codex", ".cursor", ".gemini", ".config")]
    host_folders += filter(None, map(os.environ.get, ("CLAUDE_CONFIG_DIR", "CODEX_HOME")))
    return (
        os.path.basename(path).lower() in ("claude.local.md", "agents.override.md")
        or parent == os.path.realpath(home)
        or any(is_inside(parent, os.path.realpath(folder)) for folder in host_folders)
        or documents.is_ignored_by_git(path)
    )
