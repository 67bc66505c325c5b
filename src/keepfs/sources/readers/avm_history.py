"""A node's earlier texts, from AVM's diffs. Each is checked against its hash, so that none is a guess."""

from __future__ import annotations

import hashlib
import re
import sqlite3
from collections.abc import Iterator
from typing import Any

# AVM joins a diff's lines as they are, so nothing ends a hunk's header, or a last line that has no line feed.
_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+\d+(?:,\d+)? @@")


def versions(db: sqlite3.Connection, node: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each text before the node's present one, with its time, as far as they can be rebuilt."""
    sql = "SELECT change_type, diff_content, new_h, changed_at FROM diffs WHERE node_path = ? ORDER BY id"
    found: list[tuple[str, str]] = []
    text = ""
    for change, diff, expected, at in db.execute(sql, (node["path"],)):
        if change == "delete":  # what was there before may have been someone else's, or restricted
            found, text = [], ""
            continue
        text = str(diff) if change == "create" else _patched(text, str(diff))
        if hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16] == expected:
            found.append((text, at))
    yield from found[:-1] if found and found[-1][0] == node["content"] else found


def _patched(text: str, diff: str) -> str:
    old, new, used = text.splitlines(keepends=True), [], 0
    hunk = _HUNK.search(diff)
    while hunk:
        start = int(hunk[1]) - (hunk[2] != "0")
        new += old[used:start]
        used, at = start, hunk.end()
        while mark := diff[at : at + 1]:
            if mark == "+":
                line = diff[at + 1 : diff.find("\n", at) + 1 or None]
            elif mark in " -" and used < len(old):
                line, used = old[used], used + 1
            else:
                break
            new += [line] if mark != "-" else []
            at += 1 + len(line)
        hunk = _HUNK.match(diff, at)
    return "".join([*new, *old[used:]])
