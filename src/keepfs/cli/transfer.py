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
    from keepfs.model.results import Problem
    from keepfs.sources import Report

_MOST_SHOWN = 20
_COUNTS = ("added", "updated", "unchanged", "retired", "held", "transient", "refused", "unreadable")
_FOLLOWED = (
    "\nIt is followed, and not copied: what you edit or delete there changes in memory too."
    "\nCommit .keepfs/connectors.toml, and every clone follows it."
)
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
    lines = (f"  {name:<20}{what}" for name, (_, what) in FORMATS.items())
    parser.description = "\n".join([f"{parser.description}\n\nformats:", *lines])
    parser.add_argument("path", metavar="PATH", help="a file or folder, or - for stdin")
    parser.add_argument("--from", dest="format", metavar="FORMAT", help="one of the above (found from the content)")
    parser.add_argument("--namespace", help="the namespace of records that state none")
    parser.add_argument("--user", metavar="NAME", help="the user of records that state none")
    parser.add_argument("--channel", help="the channel of records that state none; tool or external overrides all")
    parser.add_argument("--text-column", metavar="NAME", help="a CSV's column of memories, if it is not `text`")
    parser.add_argument("--dry-run", action="store_true", help="say what would happen, and store nothing")


def import_(call: Invocation) -> int:
    from keepfs.sources import import_path

    source = sys.stdin.buffer if call.options.path == "-" else call.options.path
    options = call.given("format", "namespace", "user", "channel", "text_column", "dry_run")
    report = import_path(call.memory, source, **options)
    warn_of_problems(call.console, report)
    call.console.result(report, lambda: summary(report) + (_FOLLOWED if report.followed and not report.dry_run else ""))
    if report.unreadable:
        return 1
    # The import counts as refused only if the gate let nothing through.
    has_any_passed = report.added or report.updated or report.unchanged or report.held
    return RefusedError.exit_status if report.refused and not has_any_passed else 0


def warn_of_problems(console: Console, report: Report) -> None:
    """What is said of many whole files is said once, so that it does not push the rest off the screen."""
    groups: dict[object, list[Problem]] = {}
    for at, problem in enumerate(report.problems):
        groups.setdefault(problem.message if problem.line is None else at, []).append(problem)
    shown = [*groups.values()][:_MOST_SHOWN]
    for first, *others in shown:
        console.warn(f"{first} The same holds for {len(others)} more: --json lists them." if others else str(first))
    if hidden := len(report.problems) - sum(map(len, shown)):
        console.warn(f"{hidden} more were held or not stored. --json lists them.")


def summary(report: Report) -> str:
    counts = [f"{count:,} {name}" for name in _COUNTS if (count := getattr(report, name)) or name == "added"]
    source = "" if report.source == "jsonl" else f"{report.source}: "
    lines = [f"{source}{', '.join(counts)}."]
    if report.spaces.keys() - {"shared"}:
        places = [f"{count:,} in {printable(space)}" for space, count in report.spaces.items()]
        more = ", and more" if len(places) > 8 else ""
        lines.append(f"Of the new: {', '.join(places[:8])}{more}.")
    if any(space.startswith("private/") for space in report.spaces):
        lines.append("What is in private/NAME stays out of git, and only `--agent NAME` recalls it.")
    if report.dry_run:
        lines.append("That was a dry run: nothing was stored.")
    return "\n".join(lines)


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

    memory = call.memory
    path = call.options.path
    chosen = call.options.format or _EXPORTS.get(os.path.splitext(path)[1].lower(), "jsonl")
    lines = memory.export(live=call.options.live, **call.filters)
    write: Callable[[TextIO], int] = partial(exports.write_csv if chosen == "csv" else exports.write_jsonl, lines)
    if chosen == "markdown":
        live = {line["id"] for line in memory.export(live=True, **call.filters)}
        project = str(memory.config.get("project") or memory.root.name)
        write = partial(exports.write_markdown, lines, project=project, is_live=lambda id: id in live)
    if path != "-":
        count = _write_file(write, path)
        call.console.result({"exported": count, "path": path}, lambda: f"Wrote {render.counted(count)} to {path}.")
    elif call.console.as_json and chosen == "jsonl":
        memories = list(lines)
        call.console.result({"exported": len(memories), "memories": memories})
    elif call.console.as_json:
        text = io.StringIO()
        count = write(text)
        call.console.result({"exported": count, "text": text.getvalue()})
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
