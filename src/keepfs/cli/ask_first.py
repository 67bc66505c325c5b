"""`ask-first`."""

from __future__ import annotations

from argparse import ArgumentParser

from keepfs.cli import render
from keepfs.cli.invocation import Invocation, declare
from keepfs.errors import InvalidInputError
from keepfs.text.quotes import printable


def declare_ask_first(parser: ArgumentParser) -> None:
    declare(
        parser,
        ask_first,
        "keepfs ask-first 7k2m9x4qab3c",
        "keepfs ask-first   # list them",
        "keepfs ask-first --try 'git push -f'",
    )
    parser.add_argument("ids", nargs="*", metavar="ID", help="the constraints to mark")
    parser.add_argument("--off", action="store_true", help="take the mark off")
    parser.add_argument("--try", dest="line", metavar="COMMAND", help="say what a hook would do at it; nothing is run")


def ask_first(call: Invocation) -> None:
    options = call.options
    if options.line is not None:
        if options.ids or options.off:
            raise InvalidInputError("--try takes only a command, in quotes. Mark a constraint in a call of its own.")
        entries = call.memory.warnings(options.line)
        is_asked = any(entry.asks_first for entry in entries)
        heading = "The host would ask first:" if is_asked else "The agent would be told, and nobody asked:"
        nothing = "No memory warns of that command."
    elif options.ids or options.off:
        entries = call.memory.ask_first(*options.ids, on=not options.off)
        heading = nothing = (
            "No longer asked first:"
            if options.off
            else ("The host will ask before what this warns of. `keepfs ask-first --try COMMAND` checks a command.")
        )
    else:
        entries = call.memory.asking_first()
        heading, nothing = "The host asks first:", "No constraint asks first. `keepfs ask-first ID` marks one."
    rows = [render.row(call.console, entry) for entry in entries]
    call.console.result({"memories": entries}, lambda: "\n".join([printable(heading), *rows]) if rows else nothing)
