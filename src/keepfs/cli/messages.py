"""`tell`, `inbox` and `watch`."""

from __future__ import annotations

import sys
from argparse import ArgumentParser
from functools import partial

from keepfs.cli import render
from keepfs.cli.invocation import Invocation, add_filters, declare
from keepfs.text.quotes import quote_inbox


def declare_tell(parser: ArgumentParser) -> None:
    declare(
        parser,
        tell,
        'keepfs tell reviewer "The migration is ready."',
        'keepfs tell @all "Main is frozen." --priority urgent',
    )
    parser.add_argument("to", metavar="AGENT", help="an agent's name, or @all")
    parser.add_argument("text", metavar="TEXT", help="the message, or - to read it from stdin")
    parser.add_argument("--priority", help="urgent, normal or low; an urgent one heads briefings until it is read")
    parser.add_argument("--expires", metavar="TIME", help="when it leaves the inbox: a time, or a span such as 2h")


def tell(call: Invocation) -> None:
    saved = call.memory.messages.tell(
        call.options.to, call.text(call.options.text), **call.given("priority", "expires")
    )
    call.console.result(saved, lambda: f"Sent {saved.id}.")


def declare_inbox(parser: ArgumentParser) -> None:
    declare(parser, inbox, "keepfs --agent reviewer inbox", "keepfs inbox --mark-read")
    parser.add_argument("--mark-read", action="store_true", help="mark them as read, for this agent alone")


def inbox(call: Invocation) -> None:
    messages = call.memory.messages.inbox(mark_read=call.options.mark_read)
    call.console.result({"messages": messages}, lambda: quote_inbox(messages))


def declare_watch(parser: ArgumentParser) -> None:
    declare(parser, watch, "keepfs watch shared/events", "keepfs watch messages --json   # one document a line")
    parser.add_argument("folder", nargs="?", metavar="NAMESPACE", help="watch only this and those inside it")
    parser.add_argument("--interval", type=float, metavar="SECONDS", help="the time between checks (0.25)")
    add_filters(parser)


def watch(call: Invocation) -> None:
    if call.options.folder is not None:
        call.options.namespace = [call.options.folder, *(call.options.namespace or ())]
    entries = call.memory.watch(**call.given("interval"), **call.filters)
    call.console.note("Watching; Ctrl-C ends it.")
    for entry in entries:
        call.console.result(entry, partial(render.block, call.console, entry))
        sys.stdout.flush()
