"""Memories as text for people."""

from __future__ import annotations

from keepfs import Entry
from keepfs.cli.console import CYAN, DIM, YELLOW, Console
from keepfs.text.quotes import origin, printable, quote


def block(console: Console, entry: Entry) -> str:
    """Wrapped and coloured on a terminal. In a pipe the reader may be an agent, so it is quoted data."""
    if not console.is_terminal:
        return quote(entry)
    from textwrap import fill

    lines = [f"{console.paint(entry.id, CYAN)}  {console.paint(origin(entry), DIM)}"]
    for text, style in [
        *((f"! {banner}", YELLOW) for banner in entry.banners),
        *((line, "") for line in entry.text.splitlines()),
    ]:
        wrapped = fill(
            printable(text), console.width, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
        )
        lines.append(console.paint(wrapped, style) if style else wrapped)
    return "\n".join(lines) + "\n"


def row(console: Console, entry: Entry) -> str:
    """One line. In a pipe its fields are separated by tabs, and nothing is cut."""
    text = printable(" ".join(entry.text.split()))
    day, state = entry.created.date().isoformat(), states(entry)
    if not console.is_terminal:
        return "\t".join([entry.id, day, entry.kind, state or "live", text])
    mark = f"({state}) " if state else ""
    room = max(20, console.width - len(entry.id) - len(mark) - 27)
    text = text if len(text) <= room else f"{text[: room - 1]}…"
    about = console.paint(f"{day}  {entry.kind:<10}", DIM)
    return f"{console.paint(entry.id, CYAN)}  {about}  {console.paint(mark, YELLOW) if mark else ''}{text}"


def states(entry: Entry) -> str:
    """The dimensions of its status that are not plain."""
    return ", ".join(value for value in entry.status.as_dict().values() if value not in ("current", "none", "active"))


def table(console: Console, rows: dict[str, object]) -> str:
    width = max(map(len, rows), default=0)
    return "\n".join(
        f"{console.paint(f'{name:<{width}}', DIM)}  {printable(str(value))}" for name, value in rows.items()
    )


def counted(count: int, noun: str = "memory") -> str:
    return f"{count:,} {noun if count == 1 else 'memories' if noun == 'memory' else noun + 's'}"
