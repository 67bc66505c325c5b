"""`show` and `list`."""

from __future__ import annotations

from argparse import ArgumentParser
from collections.abc import Iterator

from keepfs import Entry
from keepfs.cli import render
from keepfs.cli.console import YELLOW, Console
from keepfs.cli.invocation import Invocation, add_filters, declare
from keepfs.model.times import local, local_day, local_end
from keepfs.text.quotes import printable, quote_newer

_SCREENFUL = 50

_NOT_IN_THE_TABLE = ("text", "banners", "newer", "affirmed", "position", "drift_reason", "drifted_files")


def declare_show(parser: ArgumentParser) -> None:
    declare(parser, show, "keepfs show 7k2m9x4qab3c", "keepfs show 7k2m --json")
    parser.add_argument("id", metavar="ID", help="an id, its first four or more characters, or a file's path")


def show(call: Invocation) -> None:
    entry = call.memory.show(call.options.id)
    chain = call.memory.chain(entry.path) if entry.supersedes or entry.superseded_by else [entry]
    lines = [*(f"{quote_newer(newer)}\n" for newer in entry.newer), _in_full(call.console, entry)]
    if len(chain) > 1:
        lines += _drawn(call.console, chain, entry)
    changes = call.memory.code_changes(entry.path)[entry.id] if entry.status.drift != "none" else ()
    if changes:
        from keepfs.text.changes import described

        lines += ["", described(changes)]
    result = {**entry.as_dict(), "chain": [link.id for link in chain], "code_changes": changes}
    call.console.result(result, lambda: "\n".join(lines))


def _drawn(console: Console, chain: list[Entry], shown: Entry) -> list[str]:
    """The chain of corrections, oldest first. A memory supersedes the one above it, unless a line names another."""
    lines = ["", "History:"]
    for above, link in zip([None, *chain], chain, strict=False):
        if above and link.supersedes == (above.id,):
            lines.append("  │")
        elif above:
            lines.append(f"  ┆ supersedes {', '.join(link.supersedes) or 'nothing'}")
        lines.append(f"  {'●' if link.path == shown.path else '○'} {render.row(console, link)}")
    return lines


def _in_full(console: Console, entry: Entry) -> str:
    fields = entry.as_dict()
    fields |= {"status": ", ".join(f"{name} {value}" for name, value in fields["status"].items())}
    fields |= {
        "anchors": list(map(str, entry.anchors)),
        "code_evidence": list(entry.code_evidence[1:]),
        "created": f"{local(entry.created):%Y-%m-%d %H:%M:%S %Z}",
        "valid_until": entry.valid_until and local_end(entry.valid_until),
        "events": [f"{e.action} {local_day(e.at)}" for e in entry.events],
    }
    rows: dict[str, object] = {
        name: ", ".join(value) if isinstance(value, list) else value
        for name, value in fields.items()
        if value not in (None, [], {}) and name not in _NOT_IN_THE_TABLE
    }
    banners = [console.paint(f"! {printable(banner)}", YELLOW) for banner in entry.banners]
    return "\n".join([render.table(console, rows), *banners, "", *map(printable, entry.text.split("\n"))])


def declare_list(parser: ArgumentParser) -> None:
    declare(parser, listing, "keepfs list --kind decision", "keepfs list --all --since 2026-03-01 | cut -f1")
    parser.add_argument(
        "-n", "--limit", type=int, metavar="N", help=f"at most N ({_SCREENFUL} on a terminal, else all)"
    )
    parser.add_argument("--offset", type=int, metavar="N", help="skip the first N")
    parser.add_argument("--all", action="store_true", help="include the superseded, expired, forgotten and held")
    add_filters(parser)


def _rows(console: Console, entries: list[Entry]) -> Iterator[str]:
    """A row for each entry, below any newer rival. That has no first field, so `cut -f1` gives only what was asked."""
    above: set[str] = set()
    for entry in entries:
        for newer in (newer for newer in entry.newer if newer.id not in above):
            text = printable(" ".join(newer.text.split()))
            yield console.paint(f"\t{newer.id} is newer, and may correct the next one: {text}", YELLOW)
        above.add(entry.id)
        yield render.row(console, entry)


def listing(call: Invocation) -> None:
    console = call.console
    given = call.given("limit", "offset", "all")
    is_cut = console.is_terminal and not console.as_json and "limit" not in given
    if is_cut:
        given["limit"] = _SCREENFUL
    entries = call.memory.list(**given, **call.filters)
    console.result({"memories": entries}, lambda: "\n".join(_rows(console, entries)))
    if is_cut and len(entries) == _SCREENFUL:
        console.note(f"These are {_SCREENFUL}. Use --limit or --offset for more.")
    elif not entries and not console.as_json:
        hint = call.hint_at_users()
        is_new = not (call.filters or hint)
        console.note('No memories yet. Add one: keepfs remember "..."' if is_new else f"No memory matches.{hint}")
