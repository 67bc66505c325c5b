"""Memories as text for people."""

from __future__ import annotations

from collections.abc import Sequence

from keepfs import Entry
from keepfs.cli.console import CYAN, DIM, YELLOW, Console
from keepfs.model.names import OWN_TOPS
from keepfs.model.times import local_day
from keepfs.text.quotes import only_for, origin, printable, quote


def block(console: Console, entry: Entry) -> str:
    """A memory in full, wrapped and coloured on a terminal. In a pipe it is quoted, since an agent may be reading."""
    if not console.is_terminal:
        return quote(entry)
    from textwrap import fill

    def wrapped(text: str) -> str:
        return fill(printable(text), console.width, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)

    lines = [f"{console.paint(entry.id, CYAN)}  {console.paint(origin(entry), DIM)}"]
    lines += [console.paint(wrapped(f"! {banner}"), YELLOW) for banner in entry.banners]
    lines += map(wrapped, entry.text.splitlines())
    return "\n".join(lines) + "\n"


def row(console: Console, entry: Entry) -> str:
    """A memory on one line, with tabs between its fields. A terminal gets its first sentences, wrapped."""
    text = printable(" ".join(entry.text.split()))
    day = local_day(entry.created)
    place = entry.place if entry.namespace.startswith(OWN_TOPS) else ""
    state = ", ".join(filter(None, [states(entry), place]))
    whose = [printable(f"user {entry.user}")] if entry.user else []
    whose += [printable(only_for(entry))] if entry.applies_to else []
    if not console.is_terminal:
        return "\t".join([entry.id, day, entry.kind, state or "live", text, *whose])
    mark = "".join(f"({each}) " for each in (*whose, state) if each)
    room = max(20, console.width - len(entry.id) - len(mark) - 27)
    if len(text) > room:  # a cut at the edge could take off a "not"
        from textwrap import wrap

        from keepfs.text.outline import Span, outline_of
        from keepfs.text.versions import body_of

        end = len(entry.text) - len(body := body_of(entry.text)) + min(len(body), room)
        opening = outline_of(entry.text).excerpt(Span(0, end))
        text = f"\n{' ' * (len(entry.id) + 26)}".join(wrap(printable(" ".join(opening.split())), room))
    about = console.paint(f"{day}  {entry.kind:<10}", DIM)
    return f"{console.paint(entry.id, CYAN)}  {about}  {console.paint(mark, YELLOW) if mark else ''}{text}"


def states(entry: Entry) -> str:
    """The parts of a memory's status that are not the usual ones, such as `stale, superseded`."""
    return ", ".join(value for value in entry.status.as_dict().values() if value not in ("current", "none", "active"))


def table(console: Console, rows: dict[str, object]) -> str:
    """Names and values in two columns."""
    width = max(map(len, rows), default=0)
    return "\n".join(
        f"{console.paint(f'{name:<{width}}', DIM)}  {printable(str(value))}" for name, value in rows.items()
    )


def columns(rows: Sequence[Sequence[str]]) -> str:
    """Rows of cells, with each column as wide as its widest cell."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def counted(count: int, noun: str = "memory") -> str:
    """A count with its noun, as in `1 memory` or `2 files`."""
    plural = "memories" if noun == "memory" else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"
