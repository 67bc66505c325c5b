"""`doctor`'s look at the wiring. A config may come from a clone, so only keepfs's own commands are ever run."""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import TextIO

from keepfs.agents.hosts import HOSTS
from keepfs.agents.wiring import launcher
from keepfs.agents.wiring.hooks import HookLists
from keepfs.agents.wiring.launcher import Words
from keepfs.agents.wiring.layout import PARTS
from keepfs.agents.wiring.parts import Part, Wish
from keepfs.agents.wiring.project_files import OutsideError, ProjectFiles
from keepfs.agents.wiring.rules import hidden_rules
from keepfs.agents.wiring.servers import WORKSPACE
from keepfs.errors import KeepfsError, NewerFormatError
from keepfs.model.results import Checkup, Problem

# Run a hook or the MCP server as a host would. Each function returns what went wrong, or nothing.

_SECONDS = 30
_TOOLS = {"keepfs_context", "keepfs_recall"}


def run_hook(words: Words, root: str) -> str | None:
    event = {"session_id": "keepfs-doctor", "cwd": root, "hook_event_name": words[-1], "prompt": "How is this built?"}
    try:
        done = subprocess.run(
            words,
            input=json.dumps(event),
            cwd=root,
            env={**_environment(), "KEEPFS_HOOK_PROBE": "1"},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"gave no answer in {_SECONDS} s."
    except OSError as error:
        return f"did not start: {error.strerror}."
    errors = [line for line in done.stderr.splitlines() if line.startswith("error:")]
    if done.returncode or errors:
        return f"failed: {_last_line(errors[0] if errors else done.stderr) or f'exit status {done.returncode}'}."
    try:
        is_object = isinstance(json.loads(done.stdout), dict)
    except ValueError:
        is_object = False
    return None if is_object else "printed something other than one JSON object."


def greet_server(words: Words, root: str) -> str | None:
    import asyncio
    import logging

    logging.getLogger("mcp").addHandler(logging.NullHandler())  # or it prints tracebacks of what is reported here
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
        try:
            tools = asyncio.run(asyncio.wait_for(_list_tools(words, root, log), _SECONDS))
        except Exception:  # the SDK's task groups wrap every cause, and the server's own words say more
            log.seek(0)
            return f"did not answer: {_last_line(log.read()) or 'it gave no reason'}."
    return None if tools >= _TOOLS else "does not offer keepfs's tools."


async def _list_tools(words: Words, root: str, log: TextIO) -> set[str]:
    from mcp import Client, StdioServerParameters, stdio_client

    server = StdioServerParameters(command=words[0], args=list(words[1:]), cwd=root, env=_environment())
    async with Client(stdio_client(server, errlog=log), mode="legacy") as client:
        return {tool.name for tool in (await client.list_tools()).tools}


def _environment() -> dict[str, str]:
    """Without this shell's choice of store and agent, which a host will not have."""
    return {name: value for name, value in os.environ.items() if name not in ("KEEPFS_ROOT", "KEEPFS_AGENT")}


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].removeprefix("error: ")[:300].rstrip(".")


# `doctor`'s look at the wiring. A config may come from a clone, so only keepfs's own commands are ever run.

Finding = tuple[bool, str]
"""Whether it is a problem, and what to say."""
Place = tuple[Part, str]
"""A part, and one of the files that may hold it."""

_PROJECT_FOLDER = re.compile(r"\$\{?(?:(?:CLAUDE|CURSOR|GEMINI)_PROJECT_DIR|workspaceFolder)\b\}?")
_WANT_PLAIN_JSON = ("claude", "codex")


def with_wiring(checkup: Checkup, root: str) -> Checkup:
    """The checkup of a store, and of each host that is wired to it."""
    project = ProjectFiles(root)
    everything = dict.fromkeys(
        (bad, Problem(path=name, message=said)) for host in HOSTS for name, (bad, said) in _examine(host, project)
    )
    problems = (*checkup.problems, *(problem for bad, problem in everything if bad))
    notes = (*checkup.notes, *(note for bad, note in everything if not bad))
    return checkup.replace(ok=checkup.ok and not problems, problems=problems, notes=notes)


def _examine(host: str, project: ProjectFiles) -> Iterator[tuple[str, Finding]]:
    parts = [part for part in PARTS if part.host.name == host]
    texts, broken = _read(parts, project)
    is_wired = any(part.is_in(text) for (part, _), text in texts.items())
    for (part, name), cause in broken.items():
        if isinstance(cause, OutsideError):  # the host reads it well enough
            yield from [(name, (False, "It is a link out of the project, and was not checked."))] * is_wired
        elif "keepfs" in (project.peek(name) or "") or (is_wired and part.role != "rules"):
            yield name, (True, _repair(cause))
    for (part, name), text in texts.items():
        yield from ((name, finding) for finding in _check(part, name, text, project.root))
    if not is_wired:
        return
    has_rules = any(part.role == "rules" for part, _ in texts)
    for part in parts:
        own = {name: text for (holder, name), text in texts.items() if holder == part}
        if own and isinstance(part, HookLists):
            yield from _coverage(part, own, project)
        elif not own and not any(holder == part for holder, _ in broken):
            yield _missing(part, project, is_bad=has_rules)
    yield from ((name, (False, said)) for name, said in hidden_rules(host, project.peek).items())


def _read(parts: list[Part], project: ProjectFiles) -> tuple[dict[Place, str], dict[Place, KeepfsError]]:
    """The files that hold wiring, and those that cannot be understood."""
    texts, broken = dict[Place, str](), dict[Place, KeepfsError]()
    for part in parts:
        for name in (*part.paths, *part.personal):
            try:
                text = project.open(name).text or ""
                if part.is_in(text) or part.foreign_commands(text):
                    texts[part, name] = text
            except KeepfsError as error:
                broken[part, name] = error
    return texts, broken


def _coverage(part: HookLists, texts: dict[str, str], project: ProjectFiles) -> Iterator[tuple[str, Finding]]:
    """Of a host's hook files, taken together."""
    absent = [event.name for event in part.host.events if all(event in part.lacking(t) for t in texts.values())]
    if absent:
        yield min(texts), (False, f"It has no hook for {', '.join(absent)}. {_regenerate(part)}")
    for name in {*part.paths, *part.personal} - texts.keys():
        with suppress(KeepfsError):
            yield from ((name, (True, fault)) for fault in part.faults(project.peek(name) or ""))


def _missing(part: Part, project: ProjectFiles, *, is_bad: bool) -> tuple[str, Finding]:
    name = next(filter(project.exists, part.paths), part.default or part.paths[0])
    lack = f"It lacks keepfs's {part.role}."
    try:  # to give only advice that works
        part.add(project.peek(name) or "", Wish(launcher.PORTABLE, "-", False, project.peek))
    except KeepfsError as error:
        return name, (is_bad, f"{lack} {error} Then: {_regenerate(part)}")
    return name, (is_bad, f"{lack} {_regenerate(part)}")


def _repair(error: KeepfsError) -> str:
    by_hand = " Repair it by hand: `keepfs generate` does not edit a file that it cannot read."
    return f"{error}{'' if isinstance(error, NewerFormatError) else by_hand}"


def _check(part: Part, name: str, text: str, root: str) -> Iterator[Finding]:
    yield from ((False, caution) for caution in part.cautions(text))
    if part.host.name in _WANT_PLAIN_JSON and name.endswith(".json") and not _is_plain_json(text):
        yield False, f"It has a comment or a trailing comma, which {part.host.title} may not accept."
    for words in part.foreign_commands(text):
        if program := _missing_program(words, root):
            yield True, f"It runs {program}, which was not found. Install that, or correct or delete the entry."
        elif part.role == "hooks":
            yield False, f"{launcher.program_of(words)[:200]} is not keepfs, so its hooks were not run."
    faults = part.faults(text)
    yield from ((True, fault) for fault in faults)
    if faults or not (commands := part.commands(text)):
        return

    advice, runnable = "Correct it by hand." if name in part.personal else _regenerate(part), []
    for words in commands:
        start = launcher.launcher_of(words, "hook" if part.role == "hooks" else "mcp")
        trusted, arguments = _trusted(start), _arguments(part, words[len(start) :], root)
        if trusted and arguments:
            runnable.append((*trusted, *arguments))
        if program := _missing_program(words, root):
            yield True, f"It runs {program}, which was not found. Install that, or: {advice}"
        elif note := _about(start or words, was_run=bool(trusted and arguments)):
            yield False, note
    if part.role == "hooks":
        failures = [f"The {w[-1]} hook {failure}" for w in runnable if (failure := run_hook(w, root))]
        success = f"{len(runnable)} hooks for {part.host.title} ran and answered."
    else:
        failures = [f"The MCP server {failure}" for w in runnable if (failure := greet_server(w, root))]
        success = f"The MCP server for {part.host.title} started and listed its tools."
    if runnable:
        yield (True, f"{failures[0]} {advice}") if failures else (False, success)


def _is_plain_json(text: str) -> bool:
    with suppress(ValueError):
        return json.loads(text) is not None
    return False


def _trusted(start: Words) -> Words:
    """The keepfs on this user's PATH, or the one that is running. A path that a config names could be anything."""
    found = launcher.on_lasting_path("keepfs") or launcher.on_path("keepfs")
    if found and start in (launcher.PORTABLE, (found,)):
        return (found,)
    return start if start in launcher.own_launchers() else ()


def _arguments(part: Part, given: Words, root: str) -> Words:
    """Nothing unless each is one that `generate` writes, or --read-only."""
    if part.role == "hooks":
        return given if len(given) == 3 and given[:2] == ("hook", part.host.name) and given[2][:1].isalpha() else ()
    known = {"mcp", "--agent", part.host.name, "--root", WORKSPACE, "--read-only"}
    is_known = given[:1] == ("mcp",) and known.issuperset(given)
    return tuple(root if word == WORKSPACE else word for word in given) if is_known else ()


def _missing_program(words: Words, root: str) -> str | None:
    program = launcher.program_of(words)
    path = os.path.expanduser(_PROJECT_FOLDER.sub(".", program))
    if "$" in path or "{" in path:  # only the host can say what those stand for
        return None
    is_there = os.path.isfile(os.path.join(root, path)) if os.path.dirname(path) else launcher.on_path(path)
    return None if is_there else program[:200]


def _about(start: Words, *, was_run: bool) -> str | None:
    if not was_run:
        shown = launcher.quote(start)[:200]
        return f"`{shown} ...` was not run: doctor runs only this keepfs, with the arguments that it generates."
    if start == launcher.PORTABLE and not launcher.on_lasting_path(start[0]):
        return "keepfs is on PATH only in this virtual environment, so start the host from this shell."
    return None


def _regenerate(part: Part) -> str:
    return f"`keepfs generate agent {part.host.name}` writes it afresh."
