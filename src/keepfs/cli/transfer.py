"""`import` and `export`."""

from __future__ import annotations

import io
import os
import sys
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TextIO

from keepfs.cli import render
from keepfs.cli.console import Console
from keepfs.cli.invocation import Invocation, add_filters, declare
from keepfs.errors import RefusedError
from keepfs.system.files import explained, replacing
from keepfs.text.quotes import printable

if TYPE_CHECKING:
    from keepfs.sources import Report

_MOST_SHOWN = 20
_COUNTS = ("added", "updated", "unchanged", "retired", "held", "transient", "refused", "unreadable")
_EXPORTS = {".jsonl": "jsonl", ".md": "markdown", ".markdown": "markdown", ".csv": "csv"}


def declare_import(parser: ArgumentParser) -> None:
    from keepfs.sources.formats import FORMATS

    declare(
        parser,
        import_,
        "keepfs import CLAUDE.md --dry-run",
        "keepfs import .memofs",
        """echo '{"text": "Use pnpm.", "kind": "decision"}' | keepfs import -""",
    )
    lines = (f"  {name:<19}{what}" for name, (_, what) in FORMATS.items())
    parser.description = "\n".join([f"{parser.description}\n\nformats:", *lines])
    parser.add_argument("path", metavar="PATH", help="a file or folder, or - for stdin")
    parser.add_argument("--from", dest="format", metavar="FORMAT", help="one of the above (found from the content)")
    parser.add_argument("--namespace", help="for records that state none")
    parser.add_argument("--user", metavar="NAME", help="for records that state none: whose memories they are")
    parser.add_argument("--channel", help="for records that state none; tool or external holds for every record")
    parser.add_argument("--dry-run", action="store_true", help="say what would happen, and store nothing")


def import_(call: Invocation) -> int:
    from keepfs.sources import import_path

    source = sys.stdin.buffer if call.options.path == "-" else call.options.path
    report = import_path(call.memory, source, **call.given("format", "namespace", "user", "channel", "dry_run"))
    warn_of_problems(call.console, report)
    call.console.result(report, lambda: summary(report))
    if report.unreadable:
        return 1
    # A few refusals are the gate at work. Only when it let nothing through was the import itself refused.
    is_any_in = report.added or report.updated or report.unchanged or report.held
    return RefusedError.exit_status if report.refused and not is_any_in else 0


def warn_of_problems(console: Console, report: Report) -> None:
    for problem in report.problems[:_MOST_SHOWN]:
        console.warn(str(problem))
    if len(report.problems) > _MOST_SHOWN:
        console.warn(f"{len(report.problems) - _MOST_SHOWN} more were held or not stored. --json lists them.")


def summary(report: Report) -> str:
    counts = [f"{count:,} {name}" for name in _COUNTS if (count := getattr(report, name)) or name == "added"]
    lines = [f"{'' if report.source == 'jsonl' else f'{report.source}: '}{', '.join(counts)}."]
    if report.spaces.keys() - {"shared"}:
        places = [f"{count:,} in {printable(space)}" for space, count in report.spaces.items()]
        lines.append(f"Of the new: {', '.join(places[:8])}{', and more' * bool(places[8:])}.")
    if any(space.startswith("private/") for space in report.spaces):
        lines.append("What is in private/NAME stays out of git, and only `--agent NAME` recalls it.")
    return "\n".join([*lines, *["That was a dry run: nothing was stored."] * report.dry_run])


def declare_export(parser: ArgumentParser) -> None:
    declare(
        parser,
        export,
        "keepfs export > memories.jsonl",
        "keepfs export decisions.md --kind decision --live",
        "keepfs export memories.csv",
    )
    parser.add_argument("path", nargs="?", default="-", metavar="PATH", help="the file to write (stdout)")
    parser.add_argument("--format", choices=("jsonl", "markdown", "csv"), help="by the file's ending, or else jsonl")
    parser.add_argument("--live", action="store_true", help="leave out the superseded, expired, forgotten and held")
    add_filters(parser)


def export(call: Invocation) -> None:
    from keepfs.sources import exports

    memory, path = call.memory, call.options.path
    chosen = call.options.format or _EXPORTS.get(os.path.splitext(path)[1].lower(), "jsonl")
    lines = memory.export(live=call.options.live, **call.filters)
    write: Callable[[TextIO], int] = partial(exports.write_csv if chosen == "csv" else exports.write_jsonl, lines)
    if chosen == "markdown":
        live = {line["id"] for line in memory.export(live=True, **call.filters)}
        project = str(memory.config.get("project") or memory.root.name)
        write = partial(exports.write_markdown, lines, project=project, is_live=live.__contains__)
    if path != "-":
        count = _write_file(write, path)
        call.console.result({"exported": count, "path": path}, lambda: f"Wrote {render.counted(count)} to {path}.")
    elif call.console.as_json and chosen == "jsonl":
        memories = list(lines)
        call.console.result({"exported": len(memories), "memories": memories}, str)
    elif call.console.as_json:
        count = write(text := io.StringIO())
        call.console.result({"exported": count, "text": text.getvalue()}, str)
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(newline="\n")
        write(sys.stdout)


def _write_file(write: Callable[[TextIO], int], path: str) -> int:
    # An earlier export stays whole until the new one is. A device or a pipe is written to directly.
    is_device = os.path.exists(path) and not os.path.isfile(path)
    with explained("write", path), open(path, "wb") if is_device else replacing(os.path.realpath(path)) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="\n")
        count = write(text)
        text.detach()
    return count
