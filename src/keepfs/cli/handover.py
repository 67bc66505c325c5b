"""`handover`, which shows or removes what hooks keep of the work on each branch."""

from __future__ import annotations

from argparse import ArgumentParser
from itertools import groupby

from keepfs.cli.invocation import Invocation, declare
from keepfs.text.quotes import printable


def declare_handover(parser: ArgumentParser) -> None:
    declare(parser, handover, "keepfs handover", "keepfs handover --remove   # start afresh on this branch")
    parser.add_argument("--all", action="store_true", help="those of every branch")
    parser.add_argument("--remove", action="store_true", help="delete them")


def handover(call: Invocation) -> None:
    handovers = call.memory.hooks.handovers
    if call.options.remove:
        count = handovers.remove(everywhere=call.options.all)
        call.console.result({"removed": count}, lambda: f"Removed {count} hand-over{'' if count == 1 else 's'}.")
        return
    found = handovers.list(everywhere=call.options.all)
    by_branch = groupby(sorted(found, key=lambda each: each.branch), lambda each: each.branch)
    blocks = ["\n".join([printable(name or "This project"), *map(handovers.text, each)]) for name, each in by_branch]
    nothing = "There is no hand-over." if call.options.all else "There is no hand-over on this branch."
    call.console.result({"handovers": found}, lambda: "\n\n".join(blocks) or nothing)
