"""`review` and `consolidate`."""

from __future__ import annotations

import os
import shlex
import sys
from argparse import ArgumentParser
from difflib import unified_diff

from keepfs.cli import render
from keepfs.cli.console import BOLD
from keepfs.cli.invocation import Invocation, declare, declare_actions
from keepfs.cli.remember import report
from keepfs.errors import RefusedError
from keepfs.model.reports import Pair
from keepfs.system import machine
from keepfs.text.quotes import printable


def declare_review(parser: ArgumentParser) -> None:
    declare_actions(
        parser,
        {
            "list": (_list, "", "show held memories and conflicts"),
            "approve": (_approve, "ID...", "let held memories into recall"),
            "reject": (_reject, "ID...", "keep held memories out of recall"),
            "resolve": (_resolve, "ID", "this side of a conflict is right; a path names a side too"),
            "keep-both": (_keep_both, "ID", "both sides of this conflict are true"),
        },
        "keepfs review",
        "keepfs review approve 7k2m9x4qab3c",
        "keepfs review resolve 7k2m9x4qab3c --over 0d5r8t1wnh6y   # merge a rewording",
    )
    parser.add_argument("--over", action="append", default=[], metavar="ID", help="with resolve: a memory to retire")
    parser.add_argument(
        "--beside", action="append", default=[], metavar="ID", help="with keep-both: only this other side"
    )
    parser.add_argument("--by", metavar="NAME", help="with approve: who decided, for the record; it grants nothing")


def _list(call: Invocation) -> None:
    queue = call.memory.review.list()
    console = call.console

    def text() -> str:
        lines = []
        if queue.held:
            lines.append(console.paint("Held. Decide with `keepfs review approve ID` or `reject ID`:", BOLD))
            lines += [render.block(console, entry) for entry in queue.held]
        for group in queue.conflicts:
            lines.append(console.paint("In conflict. Decide with `keepfs review resolve ID` or `keep-both ID`:", BOLD))
            for entry in group:
                if sum(side.id == entry.id for side in group) > 1:
                    lines.append(printable(f"To keep this side: keepfs review resolve {shlex.quote(entry.path)}"))
                lines.append(render.block(console, entry))
        for conflict in queue.files:
            title = "In conflict. Decide with `keepfs review resolve PATH` or `keep-both PATH`:"
            sides = (conflict.text.splitlines(), conflict.copy_text.splitlines(), conflict.path, conflict.copy)
            lines += [console.paint(title, BOLD), *map(printable, unified_diff(*sides, lineterm="", n=1)), ""]
        return "\n".join(lines).rstrip() or "Nothing waits for review."

    console.result(queue, text)


def _approve(call: Invocation) -> None:
    ids, by, review = call.options.arguments, call.options.by, call.memory.review
    if call.agent and call.console.is_terminal and sys.stdin.isatty() and not machine.agent_variable():
        # A person needs --agent to reach that agent's private memories. The question tells them from the agent.
        call.console.note("\n".join(render.block(call.console, call.memory.show(each)) for each in ids))
        call.console.note("Let this into recall? [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise RefusedError("Nothing was approved.")
        entries = review.approve_in_person(*ids, by=by or machine.login_name())
    else:
        entries = review.approve(*ids, by=by)
    report(call, entries, f"Approved {render.counted(len(entries))}.")


def _reject(call: Invocation) -> None:
    entries = call.memory.review.reject(*call.options.arguments)
    report(call, entries, f"Rejected {render.counted(len(entries))}.")


def _resolve(call: Invocation) -> None:
    if _names_a_file(call):
        _settle_file(call, keep_both=False)
        return
    entry = call.memory.review.resolve(call.options.arguments[0], over=call.options.over)
    report(call, [entry], f"Settled: {entry.id} supersedes {', '.join(entry.supersedes)}.")


def _keep_both(call: Invocation) -> None:
    if _names_a_file(call):
        _settle_file(call, keep_both=True)
        return
    report(
        call,
        call.memory.review.keep_both(call.options.arguments[0], beside=call.options.beside),
        "They stay, and no longer conflict.",
    )


def _names_a_file(call: Invocation) -> bool:
    """Whether the argument is the core, a file of settings or a copy of one, rather than a memory."""
    folder, name = os.path.split(call.options.arguments[0])
    return os.path.basename(folder) in ("", ".", ".keepfs") and name.endswith((".md", ".toml"))


def _settle_file(call: Invocation, *, keep_both: bool) -> None:
    settled = call.memory.review.settle_file(call.options.arguments[0], keep_both=keep_both)
    call.console.result(settled, lambda: f"Settled {settled.path}. `keepfs sync push` tells the team.")


def declare_consolidate(parser: ArgumentParser) -> None:
    declare(parser, consolidate, "keepfs consolidate --dry-run", "keepfs consolidate && keepfs review")
    parser.add_argument("--dry-run", action="store_true", help="only say what it would do")


def consolidate(call: Invocation) -> None:
    done = call.memory.consolidate(dry_run=call.options.dry_run)
    console = call.console

    def both(pair: Pair) -> str:
        return f"  {render.row(console, pair.older)}\n  {render.row(console, pair.newer)}"

    sections = {
        "Aliases merged:": [printable(f"  {alias.alias} = {alias.name}") for alias in done.aliases],
        "Marked as conflicted, for `keepfs review`:": [f"{both(pair)}\n" for pair in done.conflicts],
        "Likely rewordings, left as they are:": [
            f"{both(pair)}\n  To merge: keepfs review resolve {pair.newer.id} --over {pair.older.id}\n"
            for pair in done.merges
        ],
        "Archived, having long expired:": [f"  {render.row(console, entry)}" for entry in done.archived],
        "Entities from the extractor:": [f"  in {render.counted(done.named)}"] if done.named else [],
    }
    blocks = ["\n".join([console.paint(title, BOLD), *lines]).rstrip() for title, lines in sections.items() if lines]
    if blocks and not done.applied:
        blocks.append("This was a dry run: nothing has changed.")
    console.result(done, lambda: "\n\n".join(blocks) or "Nothing to consolidate.")
