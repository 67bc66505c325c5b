"""Memories as a model sees them: quoted, with hints that name tools, and never a held or forgotten one."""

from __future__ import annotations

import re
from collections.abc import Iterable

from keepfs import Entry, Memory, NotFoundError
from keepfs.agents.mcp.paging import start_of
from keepfs.model.results import is_in_view
from keepfs.recall.quoting import opening, printable, quote, quoted

HEADING = f"{opening()}\n"

_HINTS = (
    (r"`keepfs verify (\S+)`", r"`keepfs_verify id=\1`"),
    (r"`keepfs inbox --mark-read`", "`keepfs_inbox mark_read=true`"),
    (r"`keepfs inbox`", "`keepfs_inbox`"),
    (r"`keepfs session resume (\S+)`", r"`keepfs_session_start session_id=\1`"),
    (r"`keepfs session list` shows them", "keepfs_session_start gives the id"),
    (r"`keepfs list --all` shows the ids", "keepfs_recall shows ids, in brackets"),
    (r"add --anchor FILE\[#SYMBOL\] or --no-anchor", "give `anchors`: where the code is now, or [] for none"),
    (r"until `keepfs review` settles it", "until a keepfs_remember supersedes both, or the user runs `keepfs review`"),
    (r"`keepfs context( [^`]*)`", lambda command: f"`keepfs_context{_as_arguments(command[1])}`"),
)
_OPTION = re.compile(r" (?:--([a-z-]+)[ =])?((?:'[^']*'|\"'\"|[^ '])+)")


def _as_arguments(options: str) -> str:
    """`--task-type debug 'the query'` becomes `task_type=debug query='the query'`."""
    names = {"": "query", "tag": "tags", "task-type": "task_type"}
    return "".join(f" {names.get(name, name)}={value}" for name, value in _OPTION.findall(options))


def with_tool_hints(text: str) -> str:
    """Commands become the tools that do the same. One that is left is the user's to run. Quoted lines stay."""

    def translated(line: str) -> str:
        for command, tool in () if line.lstrip().startswith(">") else _HINTS:
            line = re.sub(command, tool, line)
        return line

    return "\n".join(map(translated, text.split("\n")))


def is_withheld(entry: Entry) -> bool:
    return not is_in_view(entry.status, "history")


def preview(entry: Entry, most_bytes: int) -> str:
    text = start_of(entry.text, most_bytes)
    if text != entry.text or getattr(entry, "excerpt", False):
        entry = entry.replace(text=text, banners=(*entry.banners, f"Only a part. All: `keepfs_show id={entry.id}`."))
    return with_tool_hints(quote(entry))


def previews(entries: Iterable[Entry], most_bytes: int) -> list[str]:
    return [preview(entry, most_bytes) for entry in entries]


def whole(memory: Memory, id: str) -> str:
    entry = memory.show(id)
    if entry.status.lifecycle == "pending_verification":
        raise NotFoundError(f"{entry.id} is held, and no agent reads it. The user decides with `keepfs review`.")
    if is_withheld(entry):
        raise NotFoundError(f"{entry.id} was forgotten, archived or rejected. Only the user can bring it back.")
    details = {
        "namespace": entry.namespace,
        "tags": ", ".join(entry.tags),
        "anchors": ", ".join(map(str, entry.anchors)),
        "source": entry.source,
        "supersedes": ", ".join(entry.supersedes),
        "valid until": entry.valid_until and entry.valid_until.date(),
    }
    # A writer chose these too, so they are quoted like the text.
    about = quoted("\n".join(printable(f"{name}: {value}") for name, value in details.items() if value), "  ")
    return f"{HEADING}\n{with_tool_hints(quote(entry))}\n\nAbout it:\n{about}"
