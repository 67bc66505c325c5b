"""CLAUDE.md, AGENTS.md and other agents' rules, with the files that they include."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from typing import Any

from keepfs.cues import grammar
from keepfs.errors import InvalidInputError
from keepfs.learning.signals import ALWAYS, word
from keepfs.model import limits, patterns
from keepfs.model.fields import pattern_list
from keepfs.model.offers import Settled
from keepfs.model.value import Value
from keepfs.sources import documents, project_files
from keepfs.sources.markdown import front_matter, left_out, passages_of, prose_of, with_properties, without_comments
from keepfs.sources.rule_places import HOST_FOLDERS, RULE_FILES, is_rules_file, rule_files
from keepfs.sources.units import Fields, Found, ImportContext, Unit, is_inside, unreadable
from keepfs.text.outline import HEADING, outline_of

_OWN_BLOCK = re.compile(
    r"(?ms)^<!-- keepfs:\d+ begin(?>(?!^<!-- keepfs:).)*+^<!-- keepfs:end -->|^<!-- keepfs:\d+ generated\..*"
)
_INCLUDE = re.compile(r"(?<![\w@/.`\\])@((?>\\ |[\w.~/+-])++)")
_MOST_HOPS = 5
_SCOPE_KEYS = ("globs", "paths", "applyto", "filematchpattern")
_ALWAYS = {"alwaysapply": "true", "trigger": "always_on", "inclusion": "always"}
_LONGEST_TITLE = 600
_BINDS = re.compile(
    r"(?i)(?<![\w-])(?:must|never|always|do not|don['’]t|avoid|required|forbidden|shall|should not|only)\b"
)
_PREFERS = re.compile(r"(?i)\b(?:prefer\w*|favou?r|rather than|i like)\b")


class _Setting(Value):
    """What a file passes on to the files that it includes."""

    hops: int = 0
    is_private: bool = False
    applies_to: tuple[str, ...] = ()
    title: str = ""


def read(path: str, context: ImportContext) -> Iterator[Found]:
    folder = os.path.realpath(path if os.path.isdir(path) else os.path.dirname(os.path.abspath(path)))
    top = context.root if is_inside(folder, context.root) else folder
    files = list(rule_files(path)) if os.path.isdir(path) else [path]
    # A file that is rules by itself has its own scope, whichever other file includes it.
    done = set(map(os.path.realpath, files))
    for file in files:
        yield from _file(file, context, top, done, _Setting())
    notes = documents.walk(path, (".md",)) if os.path.isdir(path) and folder != context.root else ()
    if others := sum(os.path.realpath(file) not in done for file in notes):
        yield (path, None), left_out(f"Its other markdown files ({others}) were left out: add `--from markdown`.")


def without_generated(text: str) -> str:
    """The text without the blocks that `keepfs generate` wrote."""
    return _OWN_BLOCK.sub("", text)


def kind_of(fact: str) -> str:
    if _BINDS.search(fact) or _binds_in_another_language(fact):
        return "constraint"
    return "preference" if _PREFERS.search(fact) else "reference"


def _binds_in_another_language(fact: str) -> bool:
    """A negation shows it. So does "always", but not beside code: hooks would take that rule to warn of the code."""
    text = grammar.read(fact)
    tokens = [token for clause in text.clauses for token in clause.tokens]
    if any(token.negates and not (text.is_english and token.text.isascii()) for token in tokens):
        return True
    return not any(token.is_code for token in tokens) and bool(re.search(word(ALWAYS), fact.lower()))


def _file(path: str, context: ImportContext, top: str, done: set[str], outer: _Setting) -> Iterator[Found]:
    """Read one file, and the files inside `top` that it includes with `@`. `done` holds those not to read again."""
    real, label = os.path.realpath(path), context.label(path)
    try:
        whole = documents.read_text(real)
        about, body = front_matter(whole)
        is_always = any(str(about.get(key)).lower() == value for key, value in _ALWAYS.items())
        applies_to = _scope(label, {} if is_always else about) or outer.applies_to
    except InvalidInputError as error:
        yield (path, None), error
        return
    # A description says when the rules apply. That is no pattern, so it opens each of them.
    description = " ".join(str(about.get("description") or "").split())
    description = description if len(description) <= _LONGEST_TITLE else ""
    is_on_request = bool(about.get("description")) and not (is_always or applies_to)
    held = (*_SCOPE_KEYS, *_ALWAYS, *(["description"] if description else []))
    body, notices = without_comments(without_generated(with_properties(whole, body, held)))
    setting = _Setting(
        hops=outer.hops + 1,
        is_private=outer.is_private or _is_personal(path) or (os.path.islink(path) and _is_personal(real)),
        applies_to=applies_to,
        title=" > ".join(filter(None, (outer.title, description))),
    )
    common = {
        "source": label,
        "created": documents.date_of(real),
        "namespace": context.private_unless_asked if setting.is_private else None,
        "applies_to": list(applies_to),
    }
    includes = list(_includes(body, path))
    parts: list[Fields | Settled] = [
        common | {"text": piece, "kind": "reference" if is_on_request else kind_of(piece)}
        if isinstance(piece, str)
        else piece
        for piece in [*passages_of(body, setting.title, name=os.path.basename(path)), *notices]
        if not (isinstance(piece, str) and includes and _only_includes(piece))
    ]
    yield (path, None), Unit(key=label, parts=tuple(parts), is_loose=True)
    for name, included, lead in includes:
        if included in done:
            continue
        done.add(included)
        if not os.path.isfile(included):
            yield (path, None), left_out(f"It includes {name}, but there is no such file.")
        elif not is_inside(included, top):
            yield (path, None), unreadable(f"It includes {name}, which is outside its folder. Import that by itself.")
        elif project_files.is_internal(top, included):
            yield (path, None), left_out(f"It includes {name}, which is git's or keepfs's own, and is never read.")
        elif setting.hops > _MOST_HOPS:
            yield (path, None), left_out(f"It includes {name}, over {_MOST_HOPS} includes deep. Import that by itself.")
        else:
            title = "" if is_rules_file(included) else " > ".join(filter(None, (setting.title, lead)))
            yield from _file(included, context, top, done, setting.replace(title=title))


def _includes(body: str, path: str) -> Iterator[tuple[str, str, str]]:
    """For each include: its name, its real path, and if it has a line to itself, the headings and lead-in over it."""
    if "@" not in body:
        return
    outline = outline_of(body)
    seen: set[str] = set()
    for found in _INCLUDE.finditer(prose_of(body)):
        name = found[1].replace("\\ ", " ").rstrip(".")
        if name in seen or len(name) > limits.PATH_CHARS:
            continue
        seen.add(name)
        included = os.path.realpath(os.path.join(os.path.dirname(path), os.path.expanduser(name)))
        before = body[max(0, found.start() - 80) : found.start()].rpartition("\n")[2]
        is_alone = not (before.strip(" \t-*+") or body[found.end() : found.end() + 80].partition("\n")[0].strip())
        # `@types/node` and `@alice` are no includes.
        is_path = is_alone or name.startswith((".", "~/")) or name.lower().endswith((*documents.SUFFIXES, ".mdc"))
        if not name or not (is_path or os.path.isfile(included)):
            continue
        part = outline.part_at(found.start())
        leads = [above for above in part.above if above.kind == HEADING or part.is_nested or outline.is_label(above)]
        said = [above.name or " ".join(outline.said(above)[-_LONGEST_TITLE:].split()) for above in leads]
        said += re.findall(r"(?m)^.*[:：][*_]*$", body[part.start : min(found.start(), part.start + _LONGEST_TITLE)])[
            -1:
        ]
        said = [each for each in said if is_alone and "@" not in each and each.lower() not in RULE_FILES]
        yield name, included, " > ".join(said)


def _only_includes(piece: str) -> bool:
    return all(not line or _INCLUDE.fullmatch(line) for line in (each.strip(" \t-*+") for each in piece.split("\n")))


def _scope(label: str, about: dict[str, Any]) -> tuple[str, ...]:
    """The patterns that a file's properties give, or else the folder that it is in, unless that is the root."""
    steps = [] if label.startswith(("~", "/")) or ":" in label else label.split("/")
    hosts = [at for at, step in enumerate(steps) if step in HOST_FOLDERS]
    is_by_name = bool(steps) and steps[-1].lower() in RULE_FILES
    # Rules in `.claude` are for the folder around it, but an AGENTS.md in `.github/workflows` is for that folder.
    if hosts and not (is_by_name and steps[hosts[-1]] == ".github" and "copilot" not in steps[-1]):
        steps = steps[: hosts[-1]]
    else:
        steps = steps[:-1] if is_by_name else []
    folder = re.sub("[,{}]", "?", glob.escape("/".join(steps)))
    given = [each for key in _SCOPE_KEYS if about.get(key) for each in pattern_list(key, about[key])]
    found = [_below(folder, each.strip("\"'")) for each in given]
    for pattern in found:
        patterns.check(pattern)
    if any(pattern in ("*", "**", "**/*") for pattern in found) and not any(p.startswith("!") for p in found):
        return ()
    return tuple(found) or ((f"{folder}/",) if folder else ())


def _below(folder: str, pattern: str) -> str:
    if pattern.startswith("!"):
        return f"!{_below(folder, pattern[1:])}"
    if not folder or pattern.startswith(f"{folder}/"):
        return pattern
    return f"{folder}/**/{pattern}" if patterns.is_floating(pattern) else f"{folder}/{pattern.lstrip('/')}"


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
