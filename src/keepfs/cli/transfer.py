"""`import` and `export`."""

from __future__ import annotations

import json
import os
import sys
from argparse import ArgumentParser
from collections.abc import Iterable
from typing import Any, TextIO

from keepfs.cli import render
from keepfs.cli.invocation import Invocation, add_filters, declare
from keepfs.errors import RefusedError
from keepfs.store.files import explained

_MOST_SHOWN = 20


def declare_import(parser: ArgumentParser) -> None:
    declare(
        parser,
        import_,
        "keepfs import chat.jsonl",
        """echo '{"text": "Use pnpm.", "kind": "decision"}' | keepfs import -""",
    )
    parser.add_argument("path", metavar="PATH", help='a file with one {"text": ...} on each line, or - for stdin')
    parser.add_argument("--namespace", help="for lines that state none")
    parser.add_argument("--channel", help="for lines that state none; tool or external holds for every line")


def import_(call: Invocation) -> int:
    source = sys.stdin.buffer if call.options.path == "-" else call.options.path
    report = call.memory.import_(source, **call.given("namespace", "channel"))
    for problem in report.problems[:_MOST_SHOWN]:
        call.console.warn(str(problem))
    if len(report.problems) > _MOST_SHOWN:
        call.console.warn(f"{len(report.problems) - _MOST_SHOWN} more lines were not stored. --json lists them.")
    counts = [
        f"{count:,} {name}"
        for name, count in report.as_dict().items()
        if name != "problems" and (count or name == "added")
    ]
    call.console.result(report, lambda: f"{', '.join(counts)}.")
    if report.unreadable:
        return 1
    # A few refusals are the gate at work. Only when it let nothing through was the import itself refused.
    return RefusedError.exit_status if report.refused and not (report.added or report.unchanged or report.held) else 0


def declare_export(parser: ArgumentParser) -> None:
    declare(parser, export, "keepfs export > memories.jsonl", "keepfs export decisions.jsonl --kind decision --live")
    parser.add_argument("path", nargs="?", default="-", metavar="PATH", help="the file to write (stdout)")
    parser.add_argument("--live", action="store_true", help="leave out the superseded, expired, forgotten and held")
    add_filters(parser)


def export(call: Invocation) -> None:
    lines, path = call.memory.export(live=call.options.live, **call.filters), call.options.path
    if path != "-":
        count = _write_file(lines, path)
        call.console.result({"exported": count, "path": path}, lambda: f"Wrote {render.counted(count)} to {path}.")
    elif call.console.as_json:
        memories = list(lines)
        call.console.result({"exported": len(memories), "memories": memories}, str)
    else:
        _write(lines, sys.stdout)


def _write_file(lines: Iterable[dict[str, Any]], path: str) -> int:
    # An earlier export stays whole until the new one is. A device or a pipe is written to directly.
    target = os.path.realpath(path)
    draft = path if os.path.exists(path) and not os.path.isfile(path) else f"{target}.{os.getpid()}.tmp"
    try:
        with explained("write", path):
            with open(draft, "w", encoding="utf-8", newline="\n") as file:
                count = _write(lines, file)
            if draft != path:
                os.replace(draft, target)
    finally:
        if draft != path and os.path.exists(draft):
            os.remove(draft)
    return count


def _write(lines: Iterable[dict[str, Any]], file: TextIO) -> int:
    count = 0
    for line in lines:
        text = json.dumps(line, ensure_ascii=False)
        # Many readers split lines at Unicode's own separators too.
        file.write((text if text.isascii() or len(text.splitlines()) == 1 else json.dumps(line)) + "\n")
        count += 1
    return count
