"""`verify`, which finds the memories that need checking, and renews those that still hold."""

from __future__ import annotations

import sys
import time
from argparse import ArgumentParser
from functools import partial
from typing import NoReturn

from keepfs import Entry, InvalidInputError
from keepfs.cli import render
from keepfs.cli.console import GREEN
from keepfs.cli.invocation import Invocation, add_filters, declare
from keepfs.cli.remember import report
from keepfs.model.reports import Check
from keepfs.text.quotes import printable

_MOST_AGED = 20


def declare_verify(parser: ArgumentParser) -> None:
    declare(
        parser,
        verify,
        "keepfs verify                 # what needs a look",
        "keepfs verify 7k2m9x4qab3c    # it still holds",
        "keepfs verify 7k2m9x4qab3c --anchor src/auth.py#login",
        "keepfs verify --check         # in CI",
        "keepfs verify --check --base origin/main --format github",
    )
    add = parser.add_argument
    add("ids", nargs="*", metavar="ID", help="memories that still hold; with --check or --propose, those to look at")
    add("--check", action="store_true", help="change nothing, and exit 1 if a live memory is stale")
    add("--changed", action="store_true", help="with --check: also exit 1 if a memory's anchored code has changed")
    add("--base", metavar="REF", help="only what this branch made stale since it left REF, such as origin/main")
    add("--format", choices=("text", "github"), default="text", help="github prints annotations for GitHub Actions")
    add("--watch", action="store_true", help="keep checking, and print each change")
    add("--interval", type=float, default=2.0, metavar="SECONDS", help="with --watch: the time between checks (2)")
    add("--propose", action="store_true", help="ask your verifier about each stale or changed one; nothing is applied")
    add("--anchor", dest="anchors", action="append", metavar="FILE[#SYMBOL]", help="tie it to this code instead")
    add("--no-anchor", dest="anchors", action="store_const", const=[], help="tie it to no code")
    add_filters(parser)


def verify(call: Invocation) -> int:
    options = call.options
    if not options.check and (options.base is not None or options.format != "text"):
        raise InvalidInputError("--base and --format go with --check.")
    if options.format != "text" and (options.watch or call.console.as_json):
        raise InvalidInputError("--format github cannot go with --watch or --json.")
    if options.ids and not (options.check or options.watch or options.propose):
        entries = call.memory.verify(*options.ids, anchors=options.anchors)
        report(call, entries, f"Verified {render.counted(len(entries))}.")
        return 0
    if options.anchors is not None:
        raise InvalidInputError("--anchor and --no-anchor go with `keepfs verify ID` alone.")
    if options.changed and not options.check:
        raise InvalidInputError("--changed goes with --check. `keepfs verify` lists the changed memories anyway.")
    if options.watch:
        _watch(call)
    found = call.memory.check(*options.ids, decay=not options.check, **call.given("propose", "base"), **call.filters)
    call.console.result(found, lambda: _findings(call, found))
    return 1 if options.check and (found.stale or (options.changed and found.changed)) else 0


def _findings(call: Invocation, found: Check) -> str:
    if call.options.format == "github":
        from keepfs.cli.annotations import workflow_commands

        marks = workflow_commands(call.memory, (*found.stale, *found.changed), changed_fails=call.options.changed)
        return "\n".join([*marks, f"{len(found.stale):,} stale, {len(found.changed):,} changed."])
    # A check that does not fail on changed memories only counts them.
    changed = found.changed if call.options.changed or call.options.propose or not call.options.check else ()
    lines = [_with_proposal(call, entry, found) for entry in (*found.stale, *changed)]
    lines += [render.row(call.console, entry) for entry in found.unverified[:_MOST_AGED]]
    counts = f"{len(found.stale):,} stale" + (f", {len(found.changed):,} changed" if found.changed else "")
    counts += "" if call.options.check else f", {len(found.unverified):,} unverified"
    if not lines:
        return call.console.paint(f"{counts}.", GREEN)
    shown = f" (the first {_MOST_AGED} are shown)" if len(found.unverified) > _MOST_AGED else ""
    return "\n".join([*lines, f"{counts}{shown}. Verify each that still holds, and supersede or forget the rest."])


def _with_proposal(call: Invocation, entry: Entry, found: Check) -> str:
    proposals = (f"  The verifier says {p.verdict}: {printable(p.reason)}" for p in found.proposals if p.id == entry.id)
    text = "\n".join([render.block(call.console, entry).rstrip(), *proposals])
    return f"{text}\n" if call.console.is_terminal else text


def _watch(call: Invocation) -> NoReturn:
    """Check again and again, and print each change. With --json, each change is one document."""
    options = call.options
    before: dict[str, object] = {}
    is_first = True
    if not 0.05 <= options.interval <= 86400:
        raise InvalidInputError("--interval must be from 0.05 to 86400 seconds.")
    while True:
        found = call.memory.check(*options.ids, decay=False, **call.given("propose", "base"), **call.filters)
        now = {entry.id: (entry.banners, [p for p in found.proposals if p.id == entry.id]) for entry in found.stale}
        if now != before or is_first:
            lines = [_with_proposal(call, e, found) for e in found.stale if now[e.id] != before.get(e.id)]
            lines += [f"{memory_id} is no longer stale." for memory_id in before if memory_id not in now]
            lines.append(f"{time.strftime('%H:%M:%S')}  {len(now):,} stale. Watching; Ctrl-C ends it.")
            call.console.result(found, partial("\n".join, lines))
            sys.stdout.flush()
        before = dict(now)
        is_first = False
        time.sleep(options.interval)
