"""The rules that keepfs gives an agent: a marked block in the user's Markdown file, or a whole file of keepfs's own.

A mounted disk adds a separate stanza to AGENTS.md, which says where the disk is.
"""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass

from keepfs.agents import prompts
from keepfs.agents.wiring import launcher, parts
from keepfs.agents.wiring.launcher import Words
from keepfs.agents.wiring.parts import Part, Reader, Wish
from keepfs.agents.wiring.project_files import ProjectFiles
from keepfs.errors import InvalidInputError
from keepfs.model.fields import check_version
from keepfs.model.record import FORMAT

# The block lists its hosts, so that it stays until the last of those that share the file is removed.
_BEGIN = re.compile(r"^<!-- keepfs:(\d{1,9}) begin, for ([a-z ]+)\..*-->(?=[ \t]*\r?$)", re.MULTILINE)
_END = re.compile(r"^<!-- keepfs:end -->(?=[ \t]*\r?$)", re.MULTILINE)
_OWNED = re.compile(r"^(?:<!--|//) keepfs:(\d{1,9}) generated\.", re.MULTILINE)
_PROJECT = re.compile(r"^## Memory for (.+?)\r?$", re.MULTILINE)
_IMPORT = "@AGENTS.md"
_POINTER = "Read `CLAUDE.md` too, unless you have it already: it holds this project's own rules."
_ANY_AGENT = "agent"

_DISK_FILE = "AGENTS.md"
_SIGNS_OF_A_ROOT = (
    _DISK_FILE,
    ".git",
    ".hg",
    "pyproject.toml",
    "package.json",
    "go.mod",
    "Cargo.toml",
    "pom.xml",
    "Gemfile",
)
_DISK_BEGIN, _DISK_END = "<!-- keepfs-disk:begin -->", "<!-- keepfs-disk:end -->"
_STANZA = re.compile(rf"^{_DISK_BEGIN}\r?$(?:(?!{_DISK_BEGIN}).)*?^{_DISK_END}", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class _Block:
    start: int
    end: int
    hosts: frozenset[str]
    body: str


class RulesBlock(Part):
    """A marked block in a Markdown file. Hosts that read the same file share one block."""

    def add(self, text: str, wish: Wish) -> str:
        block = _find(text)
        hosts = (block.hosts if block else frozenset()) | {self.host.name}
        old = block.body if block else ""
        is_all_ours = not _own_text(text)
        body = _rules(old, wish, _agent(hosts))
        # Claude Code reads AGENTS.md only while there is no CLAUDE.md, and opencode the other way round. So a file
        # that holds only this block points to the file that it hides. An import of a missing file costs nothing, so
        # that one is there before AGENTS.md is.
        for path, hidden, line in (("CLAUDE.md", "AGENTS.md", _IMPORT), ("AGENTS.md", "CLAUDE.md", _POINTER)):
            may_hide = line == _IMPORT or _own_text(wish.read(hidden))
            if line in old.splitlines() or (wish.path == path and is_all_ours and may_hide):
                body = f"{line}\n\n{body}"
        return _replace(text, block, hosts, body) if block else parts.append(text, _marked(hosts, body))

    def remove(self, text: str) -> str:
        block = _find(text)
        if not block or self.host.name not in block.hosts:
            return text
        if others := block.hosts - {self.host.name}:
            body = block.body.replace(f" --agent {_ANY_AGENT} ", f" --agent {_agent(others)} ")
            return _replace(text, block, others, body)
        return parts.cut(text, block.start, block.end)

    def cautions(self, text: str) -> list[str]:
        limit = self.host.rules_bytes
        if limit and (block := _find(text)) and len(text[: block.end].encode(errors="replace")) > limit:
            who = self.host.name.capitalize()
            return [f"{who} reads only the first {limit // 1024} KiB of its rules. Move the keepfs block up."]
        return []


class ClaudeRules(RulesBlock):
    def hidden_rules(self, read: Reader) -> dict[str, str]:
        claude = read("CLAUDE.md") or ""
        if claude and not _own_text(claude) and _own_text(read("AGENTS.md")) and _IMPORT not in claude:
            return {"CLAUDE.md": "It hides AGENTS.md from Claude Code. `keepfs generate agent claude` imports that."}
        return {}


class OpencodeRules(RulesBlock):
    def hidden_rules(self, read: Reader) -> dict[str, str]:
        agents = read("AGENTS.md")
        is_listed = any("CLAUDE.md" in (read(name) or "") for name in ("opencode.json", "opencode.jsonc"))
        if agents and not _own_text(agents) and _own_text(read("CLAUDE.md")) and not is_listed:
            advice = 'To have both loaded, add "instructions": ["CLAUDE.md"] to its config.'
            return {"AGENTS.md": f"opencode loads it in place of CLAUDE.md. {advice}"}
        return {}


class _OwnFile(Part):
    """A file that keepfs writes whole, and recognises by a marker line."""

    def add(self, text: str, wish: Wish) -> str:
        if self.remove(text):
            raise InvalidInputError("keepfs did not write it, and needs its name. Rename it.")
        return self._render(text, wish).replace("\n", parts.newline_of(text))

    def remove(self, text: str) -> str:
        if mark := _OWNED.search(text):
            check_version("Its keepfs part", mark[1])
        return "" if mark else text

    def _render(self, old: str, wish: Wish) -> str:
        raise NotImplementedError


class CursorRule(_OwnFile):
    def _render(self, old: str, wish: Wish) -> str:
        return prompts.fill("cursor.mdc", rules=_rules(old, wish, self.host.name))


class OpencodePlugin(_OwnFile):
    def _render(self, old: str, wish: Wish) -> str:
        return self._source(wish.launcher)

    def _source(self, words: Words) -> str:
        timeouts = {event.name: self.host.timeout(event) for event in self.host.events}
        return prompts.fill("opencode.js", command=json.dumps(words), timeouts=json.dumps(timeouts, indent=2))

    def faults(self, text: str) -> list[str]:
        commands = self.commands(text)
        if commands:
            start = commands[0][:-3]  # without `hook opencode EVENT`
            if text.replace("\r\n", "\n").strip() == self._source(start).strip():
                return []
        command = "setup" if os.path.isabs(self.paths[0]) else "generate agent"
        return [f"It differs from keepfs's plugin, so it was not checked. `keepfs {command} opencode` rewrites it."]

    def commands(self, text: str) -> list[Words]:
        found = re.search(r"^const COMMAND = (\[.*?\])", text, re.MULTILINE | re.DOTALL)
        if self.remove(text) or not found:
            return []
        try:
            words = launcher.split(json.loads(found[1]))
        except ValueError:
            return []
        return [(*words, "hook", self.host.name, event.name) for event in self.host.events if words]


def _agent(hosts: frozenset[str]) -> str:
    """The --agent for a block's commands. With no name, an agent would read and write as the person."""
    return min(hosts) if len(hosts) == 1 else _ANY_AGENT


def _own_text(text: str | None) -> str:
    """What the user wrote in a file: its text without keepfs's block."""
    text = text or ""
    begin = _BEGIN.search(text)
    end = _END.search(text)
    if begin and end:
        text = text[: begin.start()] + text[end.end() :]
    return text.strip()


def _rules(old: str, wish: Wish, agent: str) -> str:
    """The text of the rules. `old` is the text that it replaces."""
    # Clones have folders of different names, so a name once written stays.
    named = None if wish.renames else _PROJECT.search(old)
    project = named[1] if named else prompts.inert(wish.project)
    return prompts.fill("rules.md", project=project, keepfs=launcher.quote([*wish.launcher, "--agent", agent])).strip()


def _find(text: str) -> _Block | None:
    """The file's block, or None. Raises if its markers are damaged, or of a later format."""
    begins = list(_BEGIN.finditer(text))
    ends = list(_END.finditer(text))
    if not begins and not ends:
        return None
    for begin in begins:
        check_version("Its keepfs part", begin[1])
    if len(begins) != 1 or len(ends) != 1 or ends[0].start() < begins[0].end():
        raise InvalidInputError("Its keepfs block needs one begin line and one end line. Repair or delete the block.")
    body = text[begins[0].end() : ends[0].start()].replace("\r\n", "\n").strip()
    return _Block(begins[0].start(), ends[0].end(), frozenset(begins[0][2].split()), body)


def _marked(hosts: frozenset[str], body: str) -> str:
    begin = f"<!-- keepfs:{FORMAT} begin, for {' '.join(sorted(hosts))}. `keepfs generate` rewrites this block. -->"
    return f"{begin}\n\n{body}\n\n<!-- keepfs:end -->"


def _replace(text: str, block: _Block, hosts: frozenset[str], body: str) -> str:
    newline = parts.newline_of(text[block.start : block.end])
    return text[: block.start] + _marked(hosts, body).replace("\n", newline) + text[block.end :]


def add_stanza(folder: str, point: str, tree: str | None) -> bool:
    """Say in the folder's AGENTS.md where the disk is mounted, if the folder looks like a project's root.

    `tree` is where the disk's memory is shown, if it is. Returns whether the file changed.
    """
    project = ProjectFiles(folder)
    if not any(map(project.exists, _SIGNS_OF_A_ROOT)):
        return False
    if not point.isprintable() or "`" in point or "<!--" in point:
        raise InvalidInputError("The mount point's name cannot be quoted in markdown.")
    stanza = (
        f"{_DISK_BEGIN}\n## Your disk\n\n"
        f"`{point}` is a folder of your own that outlasts this run. If it holds a `MEMORY.md`, read that first.\n"
        f"Keep there what your next run should know or reuse: notes, results, downloads.\n"
    )
    if tree:
        stanza += f"To search its notes, or to remember a fact, read `{tree}/_help.txt`.\n"
    stanza += _DISK_END
    file = project.open(_DISK_FILE)
    text = file.text or ""
    if old := _STANZA.search(text):
        file.text = text[: old.start()] + stanza.replace("\n", parts.newline_of(text)) + text[old.end() :]
    else:
        file.text = parts.append(text, stanza)
    is_changed = bool(project.changed())
    project.write(set())
    return is_changed
