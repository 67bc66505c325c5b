"""`generate`, which wires an agent host or prints a prompt."""

from __future__ import annotations

import json
import os
from argparse import ArgumentParser
from collections.abc import Iterable
from contextlib import suppress

from keepfs.agents import prompts
from keepfs.agents.hosts import HOSTS, Host
from keepfs.agents.wiring import launcher
from keepfs.agents.wiring.layout import CLIENTS, client_entry
from keepfs.agents.wiring.plan import Plan
from keepfs.agents.wiring.sites import Project
from keepfs.cli.console import BOLD
from keepfs.cli.invocation import Invocation, declare
from keepfs.cli.wiring import change_lines, diff_lines
from keepfs.errors import InvalidInputError, NotFoundError, RefusedError
from keepfs.model import limits, names
from keepfs.model.fields import line
from keepfs.text.quotes import printable

_USAGE = ("project_name", "command", "store", "mount", "backend")
_WIRING = ("project_name", "command", "dry_run", "remove")
# What can be generated, and the options that each takes.
_TARGETS = {
    "agent": {**dict.fromkeys(HOSTS, _WIRING), **dict.fromkeys(CLIENTS, ("project_name", "command", "dry_run"))},
    "prompt": {"install": ("source", "mount", "backend"), "usage": _USAGE, "skill": _USAGE},
}


def declare_generate(parser: ArgumentParser) -> None:
    declare(
        parser,
        generate,
        'keepfs generate agent claude --project-name "Web shop"',
        'keepfs generate agent codex --command "uv run keepfs" --dry-run',
        "keepfs generate agent cursor --remove",
        "keepfs generate prompt usage --agent support --store tickets",
    )
    parser.usage = f"{parser.prog} agent HOST [options]\n       {parser.prog} prompt NAME [options]"
    parser.description = (
        f"{parser.description}\n\n"
        f"  agent HOST    merge into the files of {', '.join(HOSTS)}\n"
        f"                or print the MCP entry for {', '.join(CLIENTS)}\n"
        f"  prompt NAME   print a text for any agent with a shell: {', '.join(_TARGETS['prompt'])}"
    )
    add = parser.add_argument
    add("what", choices=_TARGETS, help="what to generate")
    add("name", nargs="?", metavar="HOST|NAME", help="see above")
    add("--project-name", metavar="NAME", help="what the text calls the project (the store's name)")
    add("--command", help="how keepfs is started (keepfs if that is on PATH, else its full path)")
    add("--dry-run", action="store_true", default=None, help="agent: print a diff, and write nothing")
    add("--remove", action="store_true", default=None, help="agent: take out what keepfs added")
    add("--store", metavar="NAME", help="prompt: the store for the agent to use, created if new (default)")
    add("--mount", metavar="DIR", help="prompt: where the tree is mounted (~/memory)")
    add("--backend", choices=("local", "agentloop"), help="prompt: who keeps the memory, as for `mount` (local)")
    add("--source", metavar="URL|DIR", help="prompt install: a git URL or a clone (where this keepfs came from)")


def generate(call: Invocation) -> None:
    what = call.options.what
    name = call.options.name
    if name not in _TARGETS[what]:
        wrong = f"There is no {what} {limits.echo(name)}." if name else f"Say which {what}."
        raise InvalidInputError(f"{wrong} Give one of {', '.join(_TARGETS[what])}.")
    if extra := [key for key in call.given(*_WIRING, *_USAGE, "source") if key not in _TARGETS[what][name]]:
        raise InvalidInputError(f"{extra[0]} does not apply to `generate {what} {name}`.").about(extra[0])
    if what == "prompt":
        text = _install_prompt(call) if name == "install" else _usage_prompt(call)
        if name == "skill":
            text = prompts.fill("SKILL.md", usage=text.strip())
        call.console.result({"text": text}, lambda: text.strip())
    elif name in CLIENTS:
        _print_entry(call, name)
    elif call.options.remove:
        _unwire(call, HOSTS[name])
    else:
        _wire(call, HOSTS[name])
        if not call.options.dry_run:
            call.start_download()


def _wire(call: Invocation, host: Host) -> None:
    root = str(call.memory.root)
    chosen = launcher.choose(call.options.command)
    plan = Plan(Project(root), host.name)
    plan.wire(chosen.words, _project(call), renames=call.options.project_name is not None)
    if chosen.caution:
        plan.cautions.append(chosen.caution)
    paint = call.console.paint
    closing = [
        "",
        paint(f"Automatic in {host.title}:", BOLD),
        *(f"  {fact}" for fact in host.automatic),
        paint("Not automatic:", BOLD),
        *(f"  {fact}" for fact in host.not_automatic),
        "",
        f"Restart {host.title}, and approve keepfs if it asks. `keepfs doctor` checks the wiring.",
    ]
    facts = {"command": chosen.words, "automatic": host.automatic, "not_automatic": host.not_automatic}
    _carry_out(call, plan, {"host": host.name, "root": root, **facts}, closing)


def _unwire(call: Invocation, host: Host) -> None:
    try:
        root = str(call.memory.root)
    except NotFoundError:  # the store was deleted first
        root = os.path.realpath(call.root or os.environ.get("KEEPFS_ROOT") or ".")
    plan = Plan(Project(root), host.name)
    plan.unwire()
    closing = f"{host.title} is unwired. No memory was touched." if plan.changes() else f"{host.title} is not wired."
    _carry_out(call, plan, {"host": host.name, "root": root}, [closing])


def _carry_out(call: Invocation, plan: Plan, facts: dict[str, object], closing: list[str]) -> None:
    """Write the plan, or with --dry-run show its diff. `facts` go into the JSON, and `closing` ends the text."""
    console = call.console
    changes = plan.changes()
    dry_run = bool(call.options.dry_run)
    if dry_run:
        lines = list(diff_lines(console, changes))
    else:
        plan.write()
        lines = [] if facts["root"] == os.getcwd() else [f"In {printable(str(facts['root']))}:"]
        lines += [*change_lines(console, changes), *closing]
    console.result(
        {**facts, "applied": not dry_run, "files": changes, "warnings": plan.cautions}, lambda: "\n".join(lines)
    )
    for caution in plan.cautions:
        console.warn(caution)
    if dry_run:
        console.note("This was a dry run: nothing was written." if lines else "There is nothing to change.")


def _print_entry(call: Invocation, client: str) -> None:
    """Print the MCP entry for a client that has no files in the project."""
    program, *words = launcher.choose(call.options.command).words
    # A desktop app has neither the shell's PATH nor its folder.
    entry = client_entry(client, (launcher.on_lasting_path(program) or program, *words), str(call.memory.root))
    call.console.note(f"Merge this into {CLIENTS[client].settings}, then restart it.")
    call.console.note("Nothing is automatic there: it has no hooks, so the model calls the keepfs tools by itself.")
    call.console.result(entry, lambda: json.dumps(entry, indent=2))


def _install_prompt(call: Invocation) -> str:
    source = prompts.installed_from() if call.options.source is None else call.options.source
    if source is None:
        raise InvalidInputError("Say where the agent gets keepfs: give --source, with a git URL or a clone's path.")
    source = _screened("--source", source).removeprefix("git+")
    if os.path.isdir(source):
        enter = launcher.quote(["cd", os.path.abspath(source)])
    else:
        enter = f'cd "$(mktemp -d)" && {launcher.quote(["git", "clone", "--", source, "."])}'
    if call.options.backend == "agentloop":
        installing = prompts.fill("installing.md", enter_clone=enter, extras="alibaba,mount").strip()
        return prompts.fill("install-agentloop.md", installing=installing, mount=_mount(call))
    installing = prompts.fill("installing.md", enter_clone=enter, extras="mount").strip()
    return prompts.fill("install.md", installing=installing, mount=_mount(call), hosts=", ".join(HOSTS))


def _usage_prompt(call: Invocation) -> str:
    store = names.DEFAULT_STORE if call.options.store is None else call.options.store
    if not names.is_portable(store):
        raise InvalidInputError(f"--store must be a name that a folder can have, not {limits.echo(store)}.")
    chosen = launcher.choose(call.options.command)
    if chosen.caution:
        call.console.warn(chosen.caution)
    namespace = f"{names.STORES}/{store}"
    if call.options.backend == "agentloop":
        return _remote_usage_prompt(call, chosen.words, namespace)
    if store != names.DEFAULT_STORE:
        if not call.memory.folders.exists(namespace):
            call.console.note(f"Making the store {store}.")
        with suppress(RefusedError):  # the prompt may be for an agent that only reads
            call.memory.folders.make(namespace)
    rooted = ("--root", str(call.memory.root)) if call.root else ()
    # Without a name, what the agent writes would count as the user's own words.
    agent = call.memory.agent if call.agent or os.environ.get("KEEPFS_AGENT") else "agent"
    return prompts.fill(
        "usage.md",
        project=prompts.inert(_project(call)),
        keepfs=launcher.quote([*chosen.words, *rooted, "--agent", agent]),
        scope="" if store == names.DEFAULT_STORE else f" --namespace {launcher.quote([namespace])}",
        store=launcher.quote([f"/{namespace}"]),
        mount=_mount(call),
    )


def _remote_usage_prompt(call: Invocation, command: Iterable[str], folder: str) -> str:
    """The usage prompt for Alibaba Cloud. It needs no local store, and makes no call to the service."""
    store = call.options.store
    name = call.options.project_name
    if store is None:
        raise InvalidInputError("Alibaba Cloud has no default store. Name the agent's with --store.")
    return prompts.fill(
        "usage-agentloop.md",
        project=prompts.inert(store if name is None else _screened("--project-name", name)),
        keepfs=launcher.quote([*command]),
        store=launcher.quote([f"/{folder}"]),
        mount=_mount(call),
    )


def _mount(call: Invocation) -> str:
    """The mount point, as a word for a shell."""
    given = call.options.mount
    return "~/memory" if given is None else launcher.quote([os.path.abspath(line("--mount", given))])


def _project(call: Invocation) -> str:
    """The project's name: --project-name, else the store's setting, else the name of its folder."""
    if call.options.project_name is not None:
        return _screened("--project-name", call.options.project_name)
    return str(call.memory.config.get("project") or call.memory.root.name)


def _screened(option: str, text: str) -> str:
    """An option's value, checked to be one line with no secret in it."""
    from keepfs.gate.screen import screen

    try:
        return line(option, screen({"text": text}, "allow")["text"])
    except RefusedError as error:
        raise RefusedError(error.naming(option)) from None
