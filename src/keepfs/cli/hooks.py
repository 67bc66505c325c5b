"""`hook`, which a host runs, and `why`, which shows what hooks told an agent."""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from keepfs import Entry
from keepfs.agents.hosts import HOSTS
from keepfs.cli.console import BOLD, Console
from keepfs.cli.invocation import Invocation, declare
from keepfs.errors import InvalidInputError
from keepfs.memory.receipts import Receipt, Told
from keepfs.model import limits
from keepfs.model.times import local
from keepfs.text.quotes import origin, printable, quoted

_OCCASIONS = {
    "start": "briefed at session start",
    "resumed": "briefed on resuming",
    "compacted": "briefed after compaction",
    "subagent": "briefed",
    "news": "told on resuming",
    "loaded": "left out, since the host loaded them with a file",
    "prompt": "told on a prompt",
    "queued": "chosen on a prompt, to go with the next tool result",
    "file": "told on using a file",
    "asked": "asked to save a lesson",
    "learned": "learned (`keepfs undo ID` takes it back)",
    "warned": "warned at a command or an edit",
    "precedent": "told from the history, at an edit",
    "explained": "told at an error",
    "halted": "stopped before a tool, since a person wants to be asked",
    "stale": "made stale by this session",
}
_ADVICE = {"core": ": a candidate for core.md", "share": ": only yours, and `keepfs share {}` gives it to the team"}
_SHOWN_CHARS = 300


def declare_hook(parser: ArgumentParser) -> None:
    declare(parser, hook, "echo '{}' | keepfs hook claude SessionStart", "keepfs setup   # wires them")
    events = (f"  {host.name:<10}{' '.join(event.name for event in host.events)}" for host in HOSTS.values())
    about = "It reads the host's JSON on stdin, prints one JSON object, and always exits 0."
    parser.description = "\n".join([f"{parser.description} {about}\n\nevents:", *events])
    parser.add_argument("host", metavar="HOST", type=str.lower, choices=HOSTS, help=", ".join(HOSTS))
    parser.add_argument("event", metavar="EVENT", help="the host's name for it, in any case or in kebab-case")


def hook(call: Invocation) -> None:
    from keepfs.agents.hooks.run import Hook

    host = HOSTS[call.options.host]
    if not (event := host.event(call.options.event)):
        known = ", ".join(event.name for event in host.events)
        raise InvalidInputError(f"keepfs answers no {limits.echo(call.options.event)} of {host.title}, only {known}.")
    running = Hook(host, event, root=call.root, agent=call.agent, run_id=call.line.id, on_open=call.line.opened)
    running.run()
    with suppress(OSError):  # the host has stopped listening
        print(json.dumps(running.output), flush=True)
        for message in running.messages:
            print(printable(message), file=sys.stderr, flush=True)


def declare_why(parser: ArgumentParser) -> None:
    declare(parser, why, "keepfs why", "keepfs why 7k2m   # when was this memory shown?", "keepfs why --agent claude")
    parser.add_argument("id", nargs="?", metavar="ID", help="only this memory")
    parser.add_argument("--session", metavar="ID", help="only this session, by keepfs's or the host's id or its start")
    parser.add_argument("-n", "--limit", type=int, metavar="N", help="the last N receipts (10)")
    parser.add_argument(
        "--usage", action="store_true", help="list the memories that are told often, and those never told"
    )


def why(call: Invocation) -> None:
    if call.options.usage:
        _usage(call)
        return
    receipts = call.memory.receipts.list(**call.given("id", "session", "limit"))
    if wanted := call.options.id:
        receipts = [
            receipt.replace(
                memories=tuple(told for told in receipt.memories if told.id.startswith(wanted)),
                core=False,
                handovers=(),
            )
            for receipt in receipts
        ]
    entries = call.memory.receipts.entries(told.id for receipt in receipts for told in receipt.memories)
    handovers = call.memory.hooks.handovers.of_sessions(each for receipt in receipts for each in receipt.handovers)
    nothing = "No receipt matches." if wanted or call.options.session else "No hook has told an agent anything here."
    call.console.result(
        {"receipts": [_as_json(receipt, entries) for receipt in receipts]},
        lambda: (
            "\n\n".join(_as_text(call.console, receipt, entries, handovers) for receipt in reversed(receipts))
            or f"{nothing} `keepfs doctor` checks the wiring."
        ),
    )


def _usage(call: Invocation) -> None:
    from keepfs.cli.render import row

    if call.options.id or call.options.session:
        raise InvalidInputError("--usage is about all memories and sessions. Leave out the id and --session.")
    usage, console = call.memory.receipts.usage(**call.given("limit")), call.console

    def text() -> str:
        if not usage.since:
            return "No hook has told an agent anything here. `keepfs doctor` checks the wiring."
        lines = [
            f"Sessions with receipts on this machine: {usage.sessions}, since {local(usage.since):%Y-%m-%d}. "
            "Older ones are deleted, and what an agent looked up by itself leaves none.",
            console.paint(f"\nTold often, outside the briefing:{'' if usage.often else ' none'}", BOLD),
        ]
        for use in usage.often:
            advice = _ADVICE.get(use.candidate or "", "").format(use.memory.id)
            lines += [row(console, use.memory), f"  in {use.sessions} sessions{advice}"]
        more = f", of which the oldest {len(usage.never)}" if usage.never_count > len(usage.never) else ""
        lines.append(console.paint(f"\nNever told in that time: {usage.never_count}{more}", BOLD))
        return "\n".join([*lines, *(row(console, entry) for entry in usage.never)])

    console.result(usage, text)


def _as_json(receipt: Receipt, entries: Mapping[str, Entry]) -> dict[str, Any]:
    memories = [
        {**told.as_dict(), "text": entries[told.id].text if told.id in entries else None} for told in receipt.memories
    ]
    fields = {name: value for name, value in receipt.as_dict().items() if name not in ("key", "turns", "run", "trace")}
    return fields | {"memories": memories}


def _as_text(console: Console, receipt: Receipt, entries: Mapping[str, Entry], handovers: Mapping[str, str]) -> str:
    who = f"a subagent of {receipt.agent}" if receipt.subagent else receipt.agent
    occasion = _OCCASIONS.get(receipt.event, receipt.event)
    if receipt.tokens:
        occasion += f", {receipt.tokens} tokens"
    heading = f"{local(receipt.at):%Y-%m-%d %H:%M:%S %Z}  {who}, session {receipt.session}: {occasion}"
    lines = [console.paint(printable(heading), BOLD)]
    for session in receipt.handovers:
        lines.append(handovers.get(session) or "- one that has since been removed")
        lines.append(printable(f"  ! Why: the hand-over of {session}. `keepfs handover --remove` deletes it."))
    if receipt.core:
        lines.append("- core.md: it opens every briefing")
    return "\n".join([*lines, *(_told(told, entries.get(told.id)) for told in receipt.memories)])


def _told(told: Told, entry: Entry | None) -> str:
    if not entry:
        return printable(f"- [{told.id}] is private to another agent, or no longer stored")
    notes = [f"Why: {told.reason}."] if told.reason else []
    notes += [f"Now: {banner}" for banner in entry.banners]
    text = entry.text if len(entry.text) <= _SHOWN_CHARS else f"{entry.text[:_SHOWN_CHARS]}…"
    return "\n".join([f"- [{entry.id}] {origin(entry)}", quoted(text, "  "), *(f"  ! {printable(n)}" for n in notes)])
