"""`doctor`'s look at the wiring. A config may come from a clone, so only keepfs's own commands are ever run."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from keepfs.agents.wiring import launcher
from keepfs.agents.wiring.launcher import Words
from keepfs.agents.wiring.layout import PARTS
from keepfs.agents.wiring.parts import Part
from keepfs.agents.wiring.project_files import ProjectFiles
from keepfs.agents.wiring.servers import WORKSPACE
from keepfs.errors import KeepfsError
from keepfs.model.results import Checkup, Problem

Finding = tuple[bool, str]
"""Whether it is a problem, and what to say."""


def with_wiring(checkup: Checkup, root: str) -> Checkup:
    """The checkup of a store, and of each host that is wired to it."""
    project = ProjectFiles(root)
    findings: dict[Part, list[tuple[bool, Problem]]] = {}
    for part in PARTS:
        for name in part.paths:
            text = ""
            with suppress(KeepfsError):
                text = project.open(name).text or ""
            try:
                if "keepfs" not in text or part.remove(text) == text:
                    continue
                found = [*((False, caution) for caution in part.cautions(text)), *_check(part, text, project.root)]
            except KeepfsError as error:
                found = [(True, str(error))]
            findings.setdefault(part, []).extend((bad, Problem(path=name, message=said)) for bad, said in found)
    wired = {part.host.name for part in findings if part.role != "rules"}
    missing = [(False, _missing(part)) for part in PARTS if part.host.name in wired and part not in findings]
    everything = dict.fromkeys([*(finding for found in findings.values() for finding in found), *missing])
    problems = (*checkup.problems, *(problem for bad, problem in everything if bad))
    notes = (*checkup.notes, *(note for bad, note in everything if not bad))
    return checkup.replace(ok=checkup.ok and not problems, problems=problems, notes=notes)


def _missing(part: Part) -> Problem:
    message = f"It lacks keepfs's {part.role}. {_regenerate(part)}"
    return Problem(path=part.default or part.paths[0], message=message)


def _check(part: Part, text: str, root: str) -> Iterator[Finding]:
    commands = part.commands(text)
    if not commands:
        return
    from keepfs.agents.wiring import probes

    runnable = []
    for words in commands:
        start = launcher.launcher_of(words, "hook" if part.role == "hooks" else "mcp")
        trusted, arguments = _trusted(start), _arguments(part, words[len(start) :], root)
        if trusted and arguments:
            runnable.append((*trusted, *arguments))
        if finding := _about(part, start or words, was_run=bool(trusted and arguments), root=root):
            yield finding
    if part.role == "hooks":
        if absent := [event.name for event in part.host.events if not any(event.name == w[-1] for w in commands)]:
            yield False, f"It has no hook for {', '.join(absent)}. {_regenerate(part)}"
        failures = [f"The {w[-1]} hook {failure}" for w in runnable if (failure := probes.run_hook(w, root))]
        success = f"{len(runnable)} hooks for {part.host.title} ran and answered."
    else:
        failures = [f"The MCP server {failure}" for w in runnable if (failure := probes.greet_server(w, root))]
        success = f"The MCP server for {part.host.title} started and listed its tools."
    if runnable:
        yield (True, f"{failures[0]} {_regenerate(part)}") if failures else (False, success)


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


def _about(part: Part, start: Words, *, was_run: bool, root: str) -> Finding | None:
    program = start[0]
    if "$" not in program and "=" not in program:  # only the host can say what those stand for
        path = os.path.join(root, os.path.expanduser(program))
        if not (os.path.isfile(path) if os.path.dirname(program) else launcher.on_path(program)):
            return True, f"It runs {program[:200]}, which was not found. Install that, or: {_regenerate(part)}"
    if not was_run:
        shown = launcher.quote(start)[:200]
        return False, f"`{shown} ...` was not run: doctor runs only this keepfs, with the arguments that it generates."
    if start == launcher.PORTABLE and not launcher.on_lasting_path(program):
        return False, "keepfs is on PATH only in this virtual environment, so start the host from this shell."
    return None


def _regenerate(part: Part) -> str:
    return f"`keepfs generate agent {part.host.name}` writes it afresh."
