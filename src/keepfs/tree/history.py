"""`note:history` and `note:delta`."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import unified_diff

from keepfs.model.results import Entry
from keepfs.recall.quoting import printable, quoted


def history(versions: Sequence[Entry]) -> str:
    """Newest first, each with its text."""
    blocks = [
        f"[{version.created:%Y-%m-%d %H:%M}] {'update' if number > 1 else 'create'} v{number} {_by(version)}\n"
        f"{quoted(version.text, '  ')}\n"
        for number, version in enumerate(versions, 1)
    ]
    return "".join(reversed(blocks))


def delta(versions: Sequence[Entry], unseen: Sequence[Entry]) -> str:
    """Each unseen version as a diff from the one that it superseded."""
    new, texts, lines = {version.id for version in unseen}, {version.id: version.text for version in versions}, []
    for number, version in enumerate(versions, 1):
        if version.id in new:
            before = next((texts[id] for id in reversed(version.supersedes) if id in texts), "")
            diff = list(unified_diff(before.splitlines(), version.text.splitlines(), lineterm=""))[2:]
            lines += [f"# v{number} ({version.created:%Y-%m-%d %H:%M}) {_by(version)}", *(diff or ["(same text)"])]
    return "".join(f"{printable(line)}\n" for line in lines or ["(no changes)"])


def _by(version: Entry) -> str:
    return printable(f"by {version.author or 'a person'}")
