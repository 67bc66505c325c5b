"""The text of replies. It stays under one size limit, quotes memories, and has hints that name tools."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextvars import ContextVar
from shlex import quote as shell_word

from keepfs import Entry, InvalidInputError, Memory, NotFoundError
from keepfs.model.results import is_in_view
from keepfs.model.times import local_end
from keepfs.text.changes import described
from keepfs.text.passages import beginning
from keepfs.text.quotes import opening, printable, quote, quote_newer, quoted

# A token is never less than a byte, so no text in any script reaches the 25,000 tokens at which Claude Code cuts.
REPLY_BYTES = 24_000
BODY_BYTES = REPLY_BYTES - 1000
_QUOTE_MARK = re.compile(r" *> ")

HEADING = f"{opening()}\n"

UNLISTED: ContextVar[tuple[str, ...]] = ContextVar("unlisted", default=())
"""The tools that the server of the current request does not list. No hint names them."""
AGENT: ContextVar[str] = ContextVar("agent", default="")
"""The caller of the current request."""

_HINTS = (
    (r"`keepfs verify (\S+)`", r"`keepfs_verify id=\1`"),
    (r"by (\w+)(.*)`keepfs review keep-both (\w+)`", r"by \1\2`keepfs_verify id=\3 beside=\1`"),
    (r"than (\w+)(.*)`keepfs review resolve (\w+)`", r"than \1\2`keepfs_verify id=\3 replaces=\1`"),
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


def size(text: str) -> int:
    return len(text.encode(errors="replace"))


def start_of(text: str, most_bytes: int) -> str:
    """As much of the text as fits in this many bytes."""
    return text[:most_bytes].encode(errors="replace")[:most_bytes].decode(errors="ignore")


def as_many_as_fit(blocks: Iterable[str]) -> list[str]:
    """The leading blocks that fit in one reply. The first is always included."""
    taken: list[str] = []
    room = BODY_BYTES
    for block in blocks:
        room -= size(block) + 1
        if room < 0 and taken:
            break
        taken.append(block)
    return taken


def page(text: str, offset: int, more: str, *, then: int | None = None) -> str:
    """The part of `text` that starts at the character `offset` and fits in one reply.

    If more follows, the page ends with the hint `more` and the next offset. `then` replaces that offset, for a call
    that would not give the same text again.
    """
    if offset and offset >= len(text):
        raise InvalidInputError(f"The offset is past the end, which is at {len(text)}. Start again from 0.")
    part = start_of(text[offset:], BODY_BYTES)
    is_last = offset + len(part) == len(text)
    if not is_last and (line_end := part.rfind("\n")) > len(part) // 2:
        part = part[: line_end + 1]
    # The rest of a quoted line is quoted too, or a memory could pass for keepfs's own words.
    line_start = text.rfind("\n", 0, offset) + 1
    mark = _QUOTE_MARK.match(text, line_start, line_start + 8) if line_start < offset else None
    shown = mark[0] + part[max(0, mark.end() - offset) :] if mark else part
    if is_last:
        return shown
    end = offset + len(part)
    following = end if then is None else then
    return f"{shown}\n[Cut at {end} of {len(text)} characters. For more: {more}{following}]"


def _as_arguments(options: str) -> str:
    """`--task-type debug 'the query'` becomes `task_type=debug query='the query'`."""
    names = {"": "query", "tag": "tags", "task-type": "task_type"}
    return "".join(f" {names.get(name, name)}={value}" for name, value in _OPTION.findall(options))


def with_tool_hints(text: str) -> str:
    """Replace each command in a hint by the tool that does the same, except in quoted lines.

    A command that has no listed tool stays. It is for the user to run, but for the inbox, which is the agent's own.
    """
    unlisted = UNLISTED.get()
    hints = [(command, tool) for command, tool in _HINTS if not any(name in str(tool) for name in unlisted)]
    if agent := AGENT.get():
        hints.append((r"`keepfs inbox( --mark-read)?(?=`)", lambda found: f"{found[0]} --agent={shell_word(agent)}"))

    def translated(line: str) -> str:
        if line.lstrip().startswith(">"):
            return line
        for command, tool in hints:
            line = re.sub(command, tool, line)
        return line

    return "\n".join(map(translated, text.split("\n")))


def is_withheld(entry: Entry) -> bool:
    """Whether the memory is held, forgotten, archived or rejected, so that no agent may read it."""
    return not is_in_view(entry.status, "history")


def preview(entry: Entry, most_bytes: int) -> str:
    """A memory, quoted and cut to this many bytes, with a pointer to the rest."""
    text = beginning(entry.text, len(start_of(entry.text, most_bytes)))
    if text != entry.text or getattr(entry, "excerpt", False):
        entry = entry.replace(text=text, banners=(*entry.banners, f"Only a part. All: `keepfs_show id={entry.id}`."))
    return with_tool_hints(quote(entry))


def previews(entries: Iterable[Entry], most_bytes: int) -> list[str]:
    return [preview(entry, most_bytes) for entry in entries]


def whole(memory: Memory, id: str) -> str:
    """A memory in full, with its details. Raises NotFoundError if it is withheld."""
    entry = memory.show(id)
    if entry.status.lifecycle == "pending_verification":
        raise NotFoundError(f"{entry.id} is held, and no agent reads it. The user decides with `keepfs review`.")
    if is_withheld(entry):
        raise NotFoundError(f"{entry.id} was forgotten, archived or rejected. Only the user can bring it back.")
    details = {
        "namespace": entry.namespace,
        "tags": ", ".join(entry.tags),
        "anchors": ", ".join(map(str, entry.anchors)),
        "applies to": ", ".join(entry.applies_to),
        "source": entry.source,
        "supersedes": ", ".join(entry.supersedes),
        "valid until": entry.valid_until and local_end(entry.valid_until),
    }
    # A writer chose these too, so they are quoted like the text.
    about = quoted("\n".join(printable(f"{name}: {value}") for name, value in details.items() if value), "  ")
    quotes = "\n".join([*map(quote_newer, entry.newer), quote(entry)])
    text = f"{HEADING}\n{with_tool_hints(quotes)}\n\nAbout it:\n{about}"
    changes = memory.code_changes(entry.path)[entry.id] if entry.status.drift != "none" else ()
    return f"{text}\n\nWhat changed in the code:\n{quoted(described(changes), '  ')}" if changes else text
