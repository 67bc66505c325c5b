"""`init`, `embed`, `status`, `config` and `doctor`."""

from __future__ import annotations

import json
import os
import sys
from argparse import ArgumentParser
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from keepfs import InvalidInputError, Memory, NotFoundError
from keepfs.cli import render
from keepfs.cli.console import DIM, GREEN, RED
from keepfs.cli.invocation import Invocation, declare
from keepfs.cli.resident import summary as resident_summary
from keepfs.model.results import Checkup
from keepfs.store.config import SETTINGS
from keepfs.system import resident
from keepfs.text.quotes import printable

if TYPE_CHECKING:
    from keepfs.sources.discovery import Importable

_NEXT_STEPS = """
  keepfs remember "We deploy from main only." --kind constraint
  keepfs recall "how do we deploy?"
  keepfs setup     # for your agents; `keepfs generate agent HOST` wires your teammates' too

Say what the project is in .keepfs/core.md, and commit .keepfs/ to share it."""


def declare_init(parser: ArgumentParser) -> None:
    declare(parser, init, "keepfs init", 'keepfs init ../shop --project-name "Web shop"')
    parser.add_argument("folder", nargs="?", metavar="DIR", help="where to create it (--root, or the current folder)")
    parser.add_argument(
        "--project-name", dest="project", metavar="NAME", help="the name at the top of briefings (the folder's)"
    )
    parser.add_argument("--no-input", action="store_true", help="list what could be imported, and ask nothing")


def init(call: Invocation) -> None:
    from keepfs.sources.discovery import discover

    with Memory.init(call.options.folder or call.root, project=call.options.project, agent=call.agent) as memory:
        call.root = str(memory.root)
    overview = call.memory.status()
    is_new = "shared" not in overview.places  # it may have local memories from before
    news = f". Next:\n{_NEXT_STEPS}" if is_new else f", with {render.counted(overview.memories)}."
    found = discover(call.root)
    width = min(max((len(each.command) for each in found), default=0), 60)
    offers = "".join(f"\n  {printable(each.command):<{width}}  # {each.what}" for each in found)
    if offers:
        news += f"\n\nYou could bring in:{offers}"
    call.console.result(
        {**overview.as_dict(), "importable": found},
        lambda: f"The store is ready in {call.memory.root / '.keepfs'}{news}",
    )
    call.start_download()
    may_ask = is_new and not (call.options.no_input or call.console.as_json)
    if may_ask and call.console.is_terminal and sys.stdin.isatty():
        _offer(call, found)


def _offer(call: Invocation, found: list[Importable]) -> None:
    """Ask about the history and each file that could be imported, and import those that the person wants."""
    from keepfs.cli import transfer
    from keepfs.sources import Connectors, import_path
    from keepfs.sources.discovery import ADD_HISTORY

    for each in found:
        if not each.path and each.command != ADD_HISTORY:
            continue
        print(f"\nRun `{printable(each.command)}` now? [y/N] ", end="", flush=True)
        if not (answer := sys.stdin.readline()):
            return
        if answer.strip().lower() in ("y", "yes"):
            agent = each.agent or call.agent
            console = call.console
            with Memory.open(call.root, agent=agent, on_warning=console.warn, on_progress=console.progress) as memory:
                if each.path:
                    report = import_path(memory, each.path, format=each.format)
                else:
                    connectors = Connectors(memory, on_warning=console.warn)
                    report = connectors.run(connectors.add("git").name)
            transfer.warn_of_problems(console, report)
            console.result(report, partial(transfer.summary, report))


def declare_embed(parser: ArgumentParser) -> None:
    declare(
        parser, embed, "keepfs embed", "keepfs embed --rerank", "keepfs config set recall.mode lexical   # off again"
    )
    parser.add_argument("--rerank", action="store_true", help="also rerank the best hits: slower, and more exact")


def embed(call: Invocation) -> None:
    done = call.memory.embed(rerank=call.options.rerank)
    call.console.result(
        done, lambda: f"Embedded {render.counted(done.embedded)} with {done.model}. Recall mode: {done.mode}."
    )


def declare_status(parser: ArgumentParser) -> None:
    declare(parser, status, "keepfs status", "keepfs status --json")


def status(call: Invocation) -> None:
    from keepfs.agents.wiring.sites import wired_hosts

    hosts = wired_hosts(str(call.memory.root) if call.memory.has_store else call.memory.hooks.code_root)
    if hosts:
        call.memory.hooks.accept_no_store()
    overview = call.memory.status()
    resident_process = resident.describe()
    may_run = resident.is_allowed() and call.line.idle_seconds

    def shares(counts: Mapping[str, int]) -> str:
        return ", ".join([f"{count:,} {name}" for name, count in counts.items()][:12]) or "none"

    rows: dict[str, object] = {
        "project": overview.project,
        "root": overview.root,
        "agent": overview.agent,
        "memories": f"{overview.memories:,} live, {overview.retired:,} retired",
        "kinds": shares(overview.kinds),
        "namespaces": shares(overview.namespaces),
        "recall": f"{overview.mode}. {overview.mode_reason}",
        "index": overview.index,
        "hosts": ", ".join(f"{name} ({', '.join(ways)})" for name, ways in hosts.items()) or "none: see `keepfs setup`",
        "resident": resident_summary(resident_process) if resident_process or may_run else "off",
    }
    if not call.memory.has_store:
        rows["root"] = f"{overview.root} (no store: `keepfs init` makes one)"
    if overview.places.keys() - {"shared"}:
        rows["places"] = shares(overview.places)
    if "personal" in overview.places:
        rows["personal"] = overview.personal_root
    if overview.changed:
        rows["changed"] = f"{overview.changed:,} with anchored code that is different now: see `keepfs verify`"
    if waiting := {name: count for name, count in overview.attention.items() if count}:
        commands = dict.fromkeys("review" if name in ("held", "conflicted") else "verify" for name in waiting)
        rows["attention"] = f"{shares(waiting)}: see {' and '.join(f'`keepfs {name}`' for name in commands)}"
    if overview.problems:
        rows["problems"] = f"{render.counted(len(overview.problems), 'file')} skipped: see `keepfs doctor`"
    facts = {**overview.as_dict(), "resident": resident_process, "hosts": hosts}
    call.console.result(facts, lambda: render.table(call.console, rows))


def declare_config(parser: ArgumentParser) -> None:
    declare(
        parser,
        config,
        "keepfs config",
        "keepfs config set decay.note 90",
        "keepfs config set --user embedder.provider openai",
    )
    parser.add_argument(
        "action", nargs="?", default="list", choices=("list", "get", "set", "unset"), help="what to do (list)"
    )
    parser.add_argument("key", nargs="?", metavar="KEY", help="such as recall.mode")
    parser.add_argument("value", nargs="?", metavar="VALUE", help="with set: the new value")
    parser.add_argument("--user", action="store_true", help="in your own config, for all of your stores")


def config(call: Invocation) -> None:
    options = call.options
    console = call.console
    settings = call.memory.config
    needs_key = options.action != "list"
    needs_value = options.action == "set"
    if (options.key is not None) != needs_key or (options.value is not None) != needs_value:
        raise InvalidInputError("Use `keepfs config`, `config get KEY`, `config set KEY VALUE` or `config unset KEY`.")
    if options.action in ("set", "unset"):
        settings.set(options.key, options.value and _typed(options.value), user=options.user)
    if options.action == "get":
        value = settings.get(options.key)
        console.result({options.key: value}, lambda: "" if value is None else printable(str(value)))
        return
    values = settings.all() if options.action == "list" else {options.key: settings.get(options.key)}

    def line(key: str) -> str:
        setting = f"{key} = {json.dumps(values[key], default=str)}"
        return f"{setting:<34} {console.paint(f'# {SETTINGS[key].help}', DIM)}" if key in SETTINGS else setting

    console.result(values, lambda: "\n".join(map(line, values)))


def _typed(text: str) -> str | int | float:
    """A setting's value as a number, if it is written as one."""
    if text.isdecimal() and len(text) < 19:
        return int(text)
    return float(text) if "." in text and text.replace(".", "", 1).isdecimal() else text


def declare_doctor(parser: ArgumentParser) -> None:
    declare(parser, doctor, "keepfs doctor", "keepfs doctor --json   # exits 1 if a file needs a person")


def doctor(call: Invocation) -> int:
    from keepfs.agents.wiring.doctor import with_wiring
    from keepfs.agents.wiring.sites import wired_hosts

    try:
        root = str(call.memory.root)
    except NotFoundError:
        if call.root or not wired_hosts(root := os.getcwd()):
            raise
        checkup = Checkup(ok=True, memories=0, problems=(), notes=())
        done = "There is no store here, so only the wiring was checked."
    else:
        checkup = call.memory.doctor()
        done = f"Checked {render.counted(checkup.memories)} and rebuilt the index."
    checkup = with_wiring(checkup, root)
    paint = call.console.paint
    verdict = (
        paint("All is well.", GREEN) if checkup.ok else f"{render.counted(len(checkup.problems), 'problem')} to fix."
    )
    lines = [
        *(f"{paint('problem:', RED)} {printable(str(problem))}" for problem in checkup.problems),
        *(f"{paint('note:', DIM)} {printable(str(note))}" for note in checkup.notes),
        f"{done} {verdict}",
    ]
    call.console.result(checkup, lambda: "\n".join(lines))
    return 0 if checkup.ok else 1
