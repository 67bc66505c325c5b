"""`remember`, `forget` and `restore`."""

from __future__ import annotations

from argparse import ArgumentParser

from keepfs import Entry, Saved
from keepfs.cli import render
from keepfs.cli.console import CYAN, DIM, GREEN, YELLOW, Console
from keepfs.cli.invocation import Invocation, add_filters, declare
from keepfs.model.record import CHANNELS, KINDS
from keepfs.text.quotes import printable

_FIELDS = (
    "kind", "tags", "namespace", "user", "importance", "confidence", "channel", "source", "entities", "anchors",
    "supersedes", "valid_until", "ref", "thread", "created", "session", "durable",
)  # fmt: skip


def declare_remember(parser: ArgumentParser) -> None:
    declare(
        parser,
        remember,
        'keepfs remember "Use D1 for tenant metadata." --kind decision --tag database',
        'keepfs remember "The timeout is 60 s." --supersedes 7k2m9x4qab3c',
        "git log -1 --format=%B | keepfs remember - --kind summary",
    )
    add = parser.add_argument
    add("text", metavar="TEXT", help="one fact, or - to read it from stdin")
    add("--kind", help=f"{', '.join(KINDS)} (note)")
    add("--tag", dest="tags", action="append", metavar="TAG", help="repeat for several")
    add("--namespace", help="shared, a topic such as shared/billing, or private (shared)")
    add("--user", metavar="NAME", help="keep it in this user's namespace")
    add("--importance", type=float, metavar="0..1", help="settles near-ties, and what a briefing leads with (0.5)")
    add("--confidence", type=float, metavar="0..1", help="the default depends on the channel")
    add("--channel", help=f"where it came from: {', '.join(CHANNELS)}")
    add("--source", help="a URL, file or ticket")
    add("--entity", dest="entities", action="append", metavar="NAME", help="besides those found in the text")
    add("--anchor", dest="anchors", action="append", metavar="FILE[#SYMBOL]", help="the code that it is about")
    add("--supersedes", action="append", metavar="ID", help="the memory that this one corrects")
    add("--valid-until", metavar="DATE", help="the last day on which it holds, or never, whatever the text says")
    add("--ref", help="your own id for it")
    add("--thread", help="the conversation that it is part of")
    add("--created", metavar="DATE", help="when it was said, if not now")
    add("--session", metavar="ID", help="so that `keepfs session undo` can retire it")
    add("--durable", action="store_true", help="store it even if it looks transient")


def remember(call: Invocation) -> None:
    saved = call.memory.remember(call.text(call.options.text), **call.given(*_FIELDS))
    call.console.result(saved, lambda: describe(call.console, saved))


def describe(console: Console, saved: Saved) -> str:
    memory_id = console.paint(saved.id or "", CYAN)
    lines = [
        {
            "stored": f"{console.paint('Stored', GREEN)} {memory_id}  {console.paint(saved.path or '', DIM)}",
            "duplicate": f"Already stored as {memory_id} (duplicate).",
            "transient": f"{console.paint('Not stored', YELLOW)} (transient): {saved.reason}. "
            "It is in the audit trail only; add --durable to keep it.",
            "held": f"{console.paint('Held', YELLOW)} {memory_id}: {saved.reason}. It stays out of recall unless "
            f"a person runs `keepfs review approve {saved.id}`.",
        }[saved.outcome]
    ]
    if saved.outcome in ("stored", "duplicate") and saved.reason:
        lines.append(f"Note: {saved.reason}.")
    if saved.anchors:
        lines.append(printable(f"Anchored to {', '.join(map(str, saved.anchors))}"))
    if saved.valid_until:
        lines.append(f"Valid until {saved.valid_until:%Y-%m-%d}; after that only --history finds it.")
    if saved.similar:
        lines += ["Similar, and still live:", *(f"  {render.row(console, entry)}" for entry in saved.similar)]
        lines.append(f"If this corrects it, run the same command with --supersedes {saved.similar[0].id}")
    return "\n".join(lines)


def declare_forget(parser: ArgumentParser) -> None:
    declare(parser, forget, "keepfs forget 7k2m9x4qab3c", "keepfs forget --tag spike --until 2026-01-31")
    parser.add_argument("ids", nargs="*", metavar="ID", help="or give filters instead")
    add_filters(parser)


def forget(call: Invocation) -> None:
    entries = call.memory.forget(*call.options.ids, **call.filters)
    report(call, entries, f"Forgot {render.counted(len(entries))}." + " `keepfs restore ID` undoes it." * bool(entries))


def declare_restore(parser: ArgumentParser) -> None:
    declare(parser, restore, "keepfs list --all", "keepfs restore 7k2m9x4qab3c")
    parser.add_argument("ids", nargs="+", metavar="ID", help="a forgotten or archived memory")


def restore(call: Invocation) -> None:
    entries = call.memory.restore(*call.options.ids)
    report(call, entries, f"Restored {render.counted(len(entries))}.")


def report(call: Invocation, entries: list[Entry], summary: str) -> None:
    rows = (render.row(call.console, entry) for entry in entries)
    call.console.result({"memories": entries}, lambda: "\n".join([*rows, summary]))
