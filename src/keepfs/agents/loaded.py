"""What a host has already put before its model from its rules files, so that keepfs does not say it again.

Repeating a rule costs a few tokens, but withholding one loses it. So a file counts only where the host is known to
load it whole and unasked, and a memory only if those files say it now.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise

from keepfs import Memory
from keepfs.agents.hooks.payload import Payload, touched_files
from keepfs.errors import InvalidInputError
from keepfs.model.audience import Audience
from keepfs.system import files

_MOST_BYTES = 1024 * 1024
_MOST_FILES = 200
_MOST_HOPS = 4
_CODEX_BYTES = 32 * 1024
_WITHOUT_RULES = ("Explore", "Plan")  # subagents of Claude Code that it starts without them
_STILL_THERE = 0.8
"""The share of an imported memory's pairs of words that its own file must still have. The file has the last word."""

_IMPORT = r"(?<!\S)@((?:\\ |[^\s`])+)"
_CODE = r"(?ms)^[ \t]*```.*?^[ \t]*```|`[^`\n]*`"
_COMMENT = r"(?s)<!--(?:(?!<!--).)*?-->"
_MARKER = r"(?:[-*+]|\d+[.)])[ \t]"
# A sentence ends at its stop, or where a block of Markdown does. It goes on over a plain line break.
_SENTENCE_END = rf"(?m)(?<=[.!?])[*_]*\s+|(?<=[。！？])|\n[ \t]*(?:\n|{_MARKER}|(?=[#|]|```))|(?<=\0)"
_WORD = r"--?\w+|\w+|[<>=!+]=?(?=\s?\d)"


class Loaded:
    """The rules files of one host, started in one folder. `used` are files that it has just read for its model."""

    def __init__(self, host: str, folder: str, root: str, used: Sequence[str] = ()) -> None:
        self._root = root
        self.texts: dict[str, str] = {}
        """What the model has of each file, by its real path."""
        if host in _FINDERS:
            _FINDERS[host](self, os.path.realpath(folder), [os.path.realpath(file) for file in used])

    def has(self, text: str, source: str | None = None) -> bool:
        """Whether the files say this text. `source` is the file that it was imported from, if any."""
        if not self.texts:
            return False
        if source and (pairs := set(_pairs(text))):
            # An import puts headings before a rule, so only the words are compared, and not whole sentences.
            path = os.path.realpath(os.path.join(self._root, os.path.expanduser(source.replace("\0", ""))))
            if path in self.texts:
                return len(pairs & self._pairs) >= _STILL_THERE * len(pairs)
            if os.path.isfile(path) and pairs <= self._pairs and self._sentences.issuperset(_sentences(text)[1:]):
                return len(pairs) > 3
        said = _sentences(text)
        return bool(said) and self._sentences.issuperset(said)

    @cached_property
    def _sentences(self) -> set[tuple[str, ...]]:
        return {sentence for text in self.texts.values() for sentence in _sentences(text)}

    @cached_property
    def _pairs(self) -> set[tuple[str, str]]:
        return {pair for text in self.texts.values() for pair in _pairs(text)}

    def add(self, paths: Iterable[str], *, hops: int = 0, within: str = "", comments: bool = True) -> None:
        """Load files and, for `hops` steps, the files inside `within` that they import with `@`."""
        for path in paths:
            real = os.path.realpath(path)
            if real in self.texts or len(self.texts) >= _MOST_FILES or not (text := _read(real)):
                continue
            self.texts[real] = text = text if comments else re.sub(_COMMENT, "", text)
            if hops and "@" in text:
                names = (name.replace("\\ ", " ") for name in re.findall(_IMPORT, re.sub(_CODE, "", text)))
                imported = (os.path.join(os.path.dirname(path), os.path.expanduser(name)) for name in names)
                inside = (each for each in imported if each.isprintable() and _is_inside(each, within))
                self.add(inside, hops=hops - 1, within=within, comments=comments)


def loaded_in(payload: Payload, folder: str, root: str) -> Loaded:
    """What the agent that a hook answers has loaded, with the file that it has just read."""
    if payload.agent_type in _WITHOUT_RULES:
        return Loaded("", folder, root)
    # An agent's shell wanders, and the host's rules stay those of the folder in which it started.
    started = os.environ.get("CLAUDE_PROJECT_DIR") or ""
    has_moved = payload.moment != "start" and started in payload.folders and _is_inside(folder, started)
    is_read = payload.moment == "tool" and payload.tool_name.lower() in ("read", "read_file")
    used = touched_files(payload.tool_input, folder) if is_read else ()
    return Loaded(payload.host.name, started if has_moved else folder, root, used)


def spare_loaded(memory: Memory) -> None:
    """Have briefings leave out what the host has loaded, if the agent has a host's name and runs in this folder."""
    if memory.agent in _FINDERS and memory.hooks.serves_a_person:
        root, here = memory.hooks.code_root, os.getcwd()
        loaded = Loaded(memory.agent, here if _is_inside(here, root) else root, root)
        memory.hooks.address(Audience(has=loaded.has if loaded.texts else None))


def _sentences(text: str) -> list[tuple[str, ...]]:
    """The words of each sentence. Whole sentences are compared, since "use npm" is a part of "never use npm"."""
    text = re.sub(r"(?m)^(#.*)$", "\\1\0", f"\n{text.casefold()}")
    return [words for part in re.split(_SENTENCE_END, text) if (words := tuple(re.findall(_WORD, part)))]


def _pairs(text: str) -> Iterator[tuple[str, str]]:
    for words in _sentences(re.sub(r"(?m) > |:[*_]*(?: |$)", "\n\n", text)):
        yield from pairwise(words) if len(words) > 1 else [(words[0], "")]


def _read(path: str) -> str:
    with suppress(OSError, InvalidInputError, ValueError):
        return files.as_text(files.read_bytes(os.path.realpath(path), _MOST_BYTES)).replace("\r\n", "\n")
    return ""


def _is_inside(path: str, folder: str) -> bool:
    return os.path.realpath(path).startswith(os.path.join(os.path.realpath(folder), ""))


def _from_top(folder: str) -> list[str]:
    """The folders from the top of the file system down to this one."""
    above = os.path.dirname(folder)
    return [folder] if above == folder else [*_from_top(above), folder]


def _in_repository(folder: str) -> list[str]:
    """The folders from the repository's top down to this one. Outside git, only this one."""
    folders = _from_top(folder)
    tops = [at for at, each in enumerate(folders) if os.path.lexists(os.path.join(each, ".git"))]
    return folders[max(tops, default=-1) :]


def _down_to(used: Sequence[str], folder: str) -> list[str]:
    """The folders below this one that hold the files."""
    return [each for file in used for each in _from_top(os.path.dirname(file)) if _is_inside(each, folder)]


def _named(folders: Iterable[str], *names: str) -> list[str]:
    return [path for folder in folders for name in names if os.path.isfile(path := os.path.join(folder, name))]


def _under(folders: Iterable[str], name: str, suffix: str, is_always: Callable[[str], object]) -> Iterator[str]:
    """The files in a folder of rules whose front matter says that they always apply."""
    for inner, _, found in (step for folder in folders for step in os.walk(os.path.join(folder, name))):
        for path in (os.path.join(inner, each) for each in sorted(found) if each.endswith(suffix)):
            about = re.match(r"(?s)---\n.*?\n---", _read(path))
            if is_always(about[0] if about else ""):
                yield path


def _listed(key: str, settings: Iterable[str]) -> list[str]:
    """The string or strings under a key, in the last of these files of JSON that has it."""
    values = [
        found
        for path in settings
        for found in re.findall(rf'(?m)^[^/\n]*?"{key}"\s*:\s*("[^"]*"|\[[^]]*)', _read(path))
    ]
    return re.findall(r'"([^"]+)"', values[-1]) if values else []


def _home(variable: str, default: str) -> str:
    return os.environ.get(variable) or os.path.expanduser(default)


def _claude(loaded: Loaded, folder: str, used: Sequence[str]) -> None:
    home = _home("CLAUDE_CONFIG_DIR", "~/.claude")
    folders = [*_from_top(folder), *_down_to(used, folder)]
    settings = [f"{home}/settings.json", *_named([folder], ".claude/settings.json", ".claude/settings.local.json")]
    if any(_listed("claudeMdExcludes", [path]) for path in settings):
        return  # its patterns are Claude Code's to read

    def is_always(about: str) -> bool:
        return not re.search(r"(?m)^paths:", about)

    project = _named(folders, "CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
    # With none of its own files in the project, it reads AGENTS.md.
    project = project if any(not _is_inside(path, home) for path in project) else _named(folders, "AGENTS.md")
    rules = _under(folders, ".claude/rules", ".md", is_always)
    # It asks the person before it imports a file from outside the folder.
    loaded.add([*project, *rules], hops=_MOST_HOPS, within=folder, comments=False)
    loaded.add(
        [f"{home}/CLAUDE.md", *_under([home], "rules", ".md", is_always)], hops=_MOST_HOPS, within=home, comments=False
    )


def _codex(loaded: Loaded, folder: str, used: Sequence[str]) -> None:
    home, names = _home("CODEX_HOME", "~/.codex"), ("AGENTS.override.md", "AGENTS.md")
    loaded.add(_named([home], *names)[:1])
    folders = _in_repository(folder)
    settings = "\n".join(map(_read, [f"{home}/config.toml", *_named(folders, ".codex/config.toml")]))
    room = min(
        map(int, re.findall(r"(?m)^project_doc_max_bytes *= *(\d[\d_]{0,12}(?<!_))", settings.replace("__", ""))),
        default=_CODEX_BYTES,
    )
    for path in (path for each in folders for path in _named([each], *names)[:1]):
        data = _read(path).encode()
        if room > 0 and data:
            loaded.texts[os.path.realpath(path)] = data[:room].decode(errors="ignore")
        room -= os.path.getsize(path)


def _gemini(loaded: Loaded, folder: str, used: Sequence[str]) -> None:
    home = os.path.join(_home("GEMINI_CLI_HOME", "~"), ".gemini")
    names = _listed("fileName", [f"{home}/settings.json", f"{folder}/.gemini/settings.json"]) or ["GEMINI.md"]
    folders = _in_repository(folder)
    loaded.add(_named([home], *names), hops=_MOST_HOPS, within=home)
    loaded.add(_named([*folders, *_down_to(used, folder)], *names), hops=_MOST_HOPS, within=folders[0])


def _opencode(loaded: Loaded, folder: str, used: Sequence[str]) -> None:
    home = os.path.join(_home("XDG_CONFIG_HOME", "~/.config"), "opencode")
    folders = _in_repository(folder)
    has_claude = not any(name.startswith("OPENCODE_DISABLE_CLAUDE_CODE") for name in os.environ)
    loaded.add(_named([home], "AGENTS.md") or _named([os.path.expanduser("~/.claude")] * has_claude, "CLAUDE.md"))
    loaded.add(_named(folders, "AGENTS.md") or _named(folders * has_claude, "CLAUDE.md"))
    loaded.add(_named(_down_to(used, folder), "AGENTS.md"))
    for each in folders:
        for pattern in _listed("instructions", _named([each], "opencode.json", "opencode.jsonc")):
            if "**" not in pattern and pattern.isprintable():  # a hook has no time to walk the project
                from glob import glob

                loaded.add(os.path.join(each, name) for name in glob(os.path.expanduser(pattern), root_dir=each))


def _cursor(loaded: Loaded, folder: str, used: Sequence[str]) -> None:
    always = _under([folder], ".cursor/rules", ".mdc", lambda about: re.search(r"(?m)^alwaysApply: *true", about))
    loaded.add([*_named([folder], "AGENTS.md", ".cursorrules"), *always])


def _copilot(loaded: Loaded, folder: str, used: Sequence[str]) -> None:
    loaded.add(_named(_in_repository(folder)[:1], ".github/copilot-instructions.md", "AGENTS.md"))


_FINDERS: dict[str, Callable[[Loaded, str, Sequence[str]], None]] = {
    "claude": _claude,
    "codex": _codex,
    "gemini": _gemini,
    "opencode": _opencode,
    "cursor": _cursor,
    "copilot": _copilot,
}
