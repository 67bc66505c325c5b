"""`purge`, which erases for good."""

from __future__ import annotations

import sys
from argparse import ArgumentParser

from keepfs import InvalidInputError, KeepfsError
from keepfs.cli import render
from keepfs.cli.console import GREEN, RED
from keepfs.cli.invocation import Invocation, declare
from keepfs.text.quotes import printable


def declare_purge(parser: ArgumentParser) -> None:
    declare(parser, purge, "keepfs purge 7k2m9x4qab3c", 'keepfs purge --text "lives at 12 Elm Street" --yes')
    parser.add_argument("ids", nargs="*", metavar="ID", help="exact copies in the same space go too")
    parser.add_argument("--user", metavar="NAME", help="everything that is kept about this user")
    parser.add_argument("--text", help="a text with no id, such as a transient in the audit trail; - for stdin")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")


def purge(call: Invocation) -> int:
    options = call.options
    paint = call.console.paint
    text = options.text and call.text(options.text)
    whose = call.given("user")
    if not options.yes:
        _confirm(call, call.memory.purge(*options.ids, **whose, text=text, dry_run=True).ids)
    done = call.memory.purge(*options.ids, **whose, text=text)
    verdict = paint("no trace was found", GREEN) if done.clean else paint("some may remain", RED)
    lines = [
        f"Purged {', '.join(done.ids or options.ids) or 'what has no id'} from: {', '.join(done.changed)}.",
        f"Searched {render.counted(done.searched, 'file')}: {verdict}.",
        *(f"  {printable(str(problem))}" for problem in done.remaining),
        "keepfs cannot reach:",
        *(f"  {place}" for place in done.out_of_reach),
    ]
    call.console.result(done, lambda: "\n".join(lines))
    return 0 if done.clean else 1


def _confirm(call: Invocation, ids: tuple[str, ...]) -> None:
    warning = f"This erases {', '.join(ids) or 'the text'} for good, from snapshots and the audit trail too."
    if not sys.stdin.isatty():
        raise InvalidInputError(f"{warning} Add --yes to do it, or use `keepfs forget`, which can be undone.")
    call.console.note(f"{warning} Go on? [y/N]")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise KeepfsError("Nothing was purged.")
