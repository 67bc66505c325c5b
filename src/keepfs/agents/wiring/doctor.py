"""`doctor`'s check of the wiring: read each host's config, and run its hooks and MCP server as the host would.

A config may come from a cloned repository, so only keepfs's own commands are ever run.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, TextIO

from keepfs.agents.hosts import HOSTS, Host
from keepfs.agents.wiring import launcher
from keepfs.agents.wiring.hooks import HookLists
from keepfs.agents.wiring.launcher import Words
from keepfs.agents.wiring.parts import Part, Wish
from keepfs.agents.wiring.project_files import OutsideError, ProjectFiles
from keepfs.agents.wiring.servers import EVERYDAY, WORKSPACE
from keepfs.agents.wiring.sites import Person, Project, Site
from keepfs.errors import KeepfsError, NewerFormatError
from keepfs.model.results import Checkup, Problem

_SECONDS = 30
_TOOLS = {"keepfs_context", "keepfs_recall"}

_Place = tuple[Part, str]
"""A part, and one of the files that may hold it."""

_PROJECT_FOLDER = re.compile(r"\$\{?(?:(?:CLAUDE|CURSOR|GEMINI)_PROJECT_DIR|workspaceFolder)\b\}?")


class _Finding(NamedTuple):
    path: str
    message: str
    is_problem: bool = False
    """If not, it is only a note."""


def with_wiring(checkup: Checkup, root: str) -> Checkup:
    """The store's checkup, with the findings for each host that is wired to it, or for every project."""
    project, person = Project(root), Person()
    sites = [person] if project.root == person.root else [project, person]  # there, both have the same files
    findings = dict.fromkeys(
        finding for site in sites for host in HOSTS.values() for finding in _examine(host, site, person, project.root)
    )
    problems = (*checkup.problems, *(Problem(path=f.path, message=f.message) for f in findings if f.is_problem))
    notes = (*checkup.notes, *(Problem(path=f.path, message=f.message) for f in findings if not f.is_problem))
    return checkup.replace(ok=checkup.ok and not problems, problems=problems, notes=notes)


def _examine(host: Host, site: Site, person: Person, root: str) -> Iterator[_Finding]:
    """Everything to say about one host's wiring in one site. Its commands are run in `root`."""
    project = site.files()
    parts = site.parts_of(host)
    again = f"`{site.command(host)}` writes it afresh."
    texts, broken = _read(parts, project)
    is_wired = any(part.is_in(text) for (part, _), text in texts.items())
    yield from _unreadable(broken, project, is_wired=is_wired)
    for (part, name), text in texts.items():
        yield from _check(part, name, text, root, again)
    if site.is_personal and person.has_plugin(host):
        yield from _of_the_plugin(parts[0].paths[0], is_wired_too=is_wired)
        return
    if not is_wired:
        return
    has_rules = any(part.role == "rules" for part, _ in texts)
    for part in parts:
        own = {name: text for (holder, name), text in texts.items() if holder == part}
        if own and isinstance(part, HookLists):
            yield from _coverage(part, own, project, again)
        elif not own and not any(holder == part for holder, _ in broken):
            is_supplied = part.role != "rules" and (person.has(host, part.role) or person.has_plugin(host))
            if not is_supplied:
                yield _missing(part, project, again, is_problem=has_rules or site.is_personal)
    for part in parts:
        for name, warning in part.hidden_rules(project.peek).items():
            yield _Finding(name, warning)


def _unreadable(broken: dict[_Place, KeepfsError], project: ProjectFiles, *, is_wired: bool) -> Iterator[_Finding]:
    for (part, name), cause in broken.items():
        if isinstance(cause, OutsideError):  # no problem, since the host follows the link
            if is_wired:
                yield _Finding(name, "It is a link out of the project, and was not checked.")
        elif "keepfs" in (project.peek(name) or "") or (is_wired and part.role != "rules"):
            yield _Finding(name, _how_to_repair(cause), is_problem=True)


def _of_the_plugin(settings: str, *, is_wired_too: bool) -> Iterator[_Finding]:
    twice = " It has keepfs's own entries too: `keepfs setup` takes those out." if is_wired_too else ""
    yield _Finding(settings, f"The keepfs plugin is on. Its commands were not run.{twice}")
    if not launcher.on_path("keepfs"):
        yield _Finding(settings, "The plugin runs keepfs, which is not on PATH.", is_problem=True)


def _read(parts: list[Part], project: ProjectFiles) -> tuple[dict[_Place, str], dict[_Place, KeepfsError]]:
    """The text of each file that holds wiring, and the error for each file that cannot be understood."""
    texts: dict[_Place, str] = {}
    broken: dict[_Place, KeepfsError] = {}
    for part in parts:
        for name in (*part.paths, *part.personal):
            try:
                text = project.open(name).text or ""
                if part.is_in(text) or part.foreign_commands(text):
                    texts[part, name] = text
            except KeepfsError as error:
                broken[part, name] = error
    return texts, broken


def _coverage(part: HookLists, texts: dict[str, str], project: ProjectFiles, again: str) -> Iterator[_Finding]:
    """Check a host's hook files together: for an event that none of them has, and a setting that turns hooks off."""
    absent = [event.name for event in part.host.events if all(event in part.lacking(t) for t in texts.values())]
    if absent:
        yield _Finding(min(texts), f"It has no hook for {', '.join(absent)}. {again}")
    for name in {*part.paths, *part.personal} - texts.keys():
        with suppress(KeepfsError):
            for fault in part.faults(project.peek(name) or ""):
                yield _Finding(name, fault, is_problem=True)


def _missing(part: Part, project: ProjectFiles, again: str, *, is_problem: bool) -> _Finding:
    """The finding for a part that a wired host lacks."""
    name = next(filter(project.exists, part.paths), part.default or part.paths[0])
    lack = f"It lacks keepfs's {part.role}."
    try:  # to see whether `generate` would succeed, before advising it
        part.add(project.peek(name) or "", Wish(launcher.PORTABLE, project="-", renames=False, read=project.peek))
    except KeepfsError as error:
        return _Finding(name, f"{lack} {error} Then: {again}", is_problem)
    return _Finding(name, f"{lack} {again}", is_problem)


def _how_to_repair(error: KeepfsError) -> str:
    if isinstance(error, NewerFormatError):
        return str(error)
    return f"{error} Repair it by hand: keepfs does not edit a file that it cannot read."


def _check(part: Part, name: str, text: str, root: str, again: str) -> Iterator[_Finding]:
    """Check one part in one file, and run its commands if nothing keeps the host from running them."""
    for caution in part.cautions(text):
        yield _Finding(name, caution)
    if part.host.wants_plain_json and name.endswith(".json") and not _is_plain_json(text):
        yield _Finding(name, f"It has a comment or a trailing comma, which {part.host.title} may not accept.")
    for words in part.foreign_commands(text):
        if program := _missing_program(words, root):
            message = f"It runs {program}, which was not found. Install that, or correct or delete the entry."
            yield _Finding(name, message, is_problem=True)
        elif part.role == "hooks":
            yield _Finding(name, f"{launcher.program_of(words)[:200]} is not keepfs, so its hooks were not run.")
    if faults := part.faults(text):
        yield from (_Finding(name, fault, is_problem=True) for fault in faults)
    else:
        yield from _try_commands(part, name, part.commands(text), root, again)


def _try_commands(part: Part, name: str, commands: list[Words], root: str, again: str) -> Iterator[_Finding]:
    """Run those of a file's commands that are safe to run, and report on all of them."""
    advice = "Correct it by hand." if name in part.personal else again
    runnable = []
    for words in commands:
        start = launcher.launcher_of(words, "hook" if part.role == "hooks" else "mcp")
        trusted = _trusted_launcher(start)
        arguments = _trusted_arguments(part, words[len(start) :], root)
        if trusted and arguments:
            runnable.append((*trusted, *arguments))
        if program := _missing_program(words, root):
            yield _Finding(name, f"It runs {program}, which was not found. Install that, or: {advice}", is_problem=True)
        elif note := _note_on_launcher(start or words, was_run=bool(trusted and arguments)):
            yield _Finding(name, note)
    if part.role == "hooks":
        failures = [f"The {words[-1]} hook {failure}" for words in runnable if (failure := _run_hook(words, root))]
        success = f"{len(runnable)} hooks for {part.host.title} ran and answered."
    else:
        failures = [f"The MCP server {failure}" for words in runnable if (failure := _greet_server(words, root))]
        success = f"The MCP server for {part.host.title} started and listed its tools."
    if failures:
        yield _Finding(name, f"{failures[0]} {advice}", is_problem=True)
    elif runnable:
        yield _Finding(name, success)


def _is_plain_json(text: str) -> bool:
    with suppress(ValueError):
        return json.loads(text) is not None
    return False


def _trusted_launcher(start: Words) -> Words:
    """The launcher to run, if `start` is the keepfs on PATH or the one that is running. Otherwise empty."""
    found = launcher.on_lasting_path("keepfs") or launcher.on_path("keepfs")
    if found and start in (launcher.PORTABLE, (found,)):
        return (found,)
    return start if start in launcher.own_launchers() else ()


def _trusted_arguments(part: Part, given: Words, root: str) -> Words:
    """The arguments to run with, if each is one that `generate` writes or is --read-only. Otherwise empty."""
    if part.role == "hooks":
        return given if len(given) == 3 and given[:2] == ("hook", part.host.name) and given[2][:1].isalpha() else ()
    known = {"mcp", "--agent", part.host.name, "--root", "--folder", WORKSPACE, "--read-only", *EVERYDAY, "all"}
    is_known = given[:1] == ("mcp",) and known.issuperset(given)
    return tuple(root if word == WORKSPACE else word for word in given) if is_known else ()


def _missing_program(words: Words, root: str) -> str | None:
    """The program that the command starts, if it is certainly not installed."""
    program = launcher.program_of(words)
    path = os.path.expanduser(_PROJECT_FOLDER.sub(".", program))
    if "$" in path or "{" in path:  # only the host can say what those stand for
        return None
    is_there = os.path.isfile(os.path.join(root, path)) if os.path.dirname(path) else launcher.on_path(path)
    return None if is_there else program[:200]


def _note_on_launcher(start: Words, *, was_run: bool) -> str | None:
    if not was_run:
        shown = launcher.quote(start)[:200]
        return f"`{shown} ...` was not run: doctor runs only this keepfs, with the arguments that it generates."
    if start == launcher.PORTABLE and not launcher.on_lasting_path(start[0]):
        return "keepfs is on PATH only in this virtual environment, so start the host from this shell."
    return None


def _run_hook(words: Words, root: str) -> str | None:
    """Run a hook with a made-up event. Returns what went wrong, or None."""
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
        cause = _last_line(errors[0] if errors else done.stderr) or f"exit status {done.returncode}"
        return f"failed: {cause}."
    try:
        is_object = isinstance(json.loads(done.stdout), dict)
    except ValueError:
        is_object = False
    return None if is_object else "printed something other than one JSON object."


def _greet_server(words: Words, root: str) -> str | None:
    """Start the MCP server and list its tools. Returns what went wrong, or None."""
    import asyncio
    import logging

    logging.getLogger("mcp").addHandler(logging.NullHandler())  # or the SDK prints a traceback for each failure
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
        try:
            tools = asyncio.run(asyncio.wait_for(_list_tools(words, root, log), _SECONDS))
        except Exception:  # the SDK's task groups wrap every cause, so the server's log says more
            log.seek(0)
            return f"did not answer: {_last_line(log.read()) or 'it gave no reason'}."
    return None if tools >= _TOOLS else "does not offer keepfs's tools."


async def _list_tools(words: Words, root: str, log: TextIO) -> set[str]:
    from mcp import Client, StdioServerParameters, stdio_client

    server = StdioServerParameters(command=words[0], args=list(words[1:]), cwd=root, env=_environment())
    async with Client(stdio_client(server, errlog=log), mode="legacy") as client:
        return {tool.name for tool in (await client.list_tools()).tools}


def _environment() -> dict[str, str]:
    """This process's environment without its choice of store and agent, which a host will not have."""
    return {name: value for name, value in os.environ.items() if name not in ("KEEPFS_ROOT", "KEEPFS_AGENT")}


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].removeprefix("error: ")[:300].rstrip(".")
