"""Which of a branch's hand-overs a briefing tells, and in what words."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from keepfs.model.handover import Handover
from keepfs.model.times import local
from keepfs.text.quotes import printable, quoted

HEADING = "## Hand-over: earlier work on this branch, which may be done or dropped"


def chosen(handovers: Sequence[Handover]) -> list[Handover]:
    """The newest that tells of work, and one more, so that a small job or a question hides no unfinished task."""
    working = [each for each in handovers if each.has_work]
    asking = [each for each in handovers if each.tasks and not each.has_work]
    if not working:
        return asking[:1]
    first, *rest = working
    others = [each for each in rest if each.has_open_work] or [each for each in rest if each.tasks]
    if not first.tasks:  # it was told to go on, with what it was handed
        return [first, *chosen([each for each in handovers if each.tasks and each.at < first.at])]
    return [first, *others[:1]]


def told(handovers: Sequence[Handover], tip: str, spend: Callable[[str], bool]) -> tuple[str, tuple[str, ...]]:
    """The section, with the lines that `spend` grants in order of their worth, and the sessions that it tells of."""
    lines: list[dict[int, str]] = [{} for _ in handovers]
    offered = [
        (worth + 2.5 * number, number, place, line)
        for number, each in enumerate(handovers)
        for place, (worth, line) in enumerate(_lines(each))
    ]
    for _, number, place, line in sorted(offered):
        heading = "" if any(lines) else f"\n{HEADING}\n"
        about = "" if lines[number] else f"{_about(handovers[number], tip)}\n"
        if spend(heading + about + quoted(line, "  ")):
            lines[number][place] = line
    shown = [(each, kept) for each, kept in zip(handovers, lines, strict=True) if kept]
    blocks = [_block(each, tip, [kept[place] for place in sorted(kept)]) for each, kept in shown]
    return "\n".join([HEADING, *blocks]) if blocks else "", tuple(each.session for each, _ in shown)


def in_full(handover: Handover) -> str:
    return _block(handover, "", [line for _, line in _lines(handover, most_files=len(handover.files))])


def _block(handover: Handover, tip: str, lines: Sequence[str]) -> str:
    return "\n".join([_about(handover, tip), *(quoted(line, "  ") for line in lines)])


def _about(handover: Handover, tip: str) -> str:
    since = ", with commits since" if tip and handover.last_commit not in ("", tip) else ""
    return printable(f"- {handover.agent[:40]}, until {local(handover.at):%Y-%m-%d %H:%M}{since}")


def _lines(handover: Handover, most_files: int = 5) -> Iterator[tuple[int, str]]:
    """Each line in the order of reading, after its place in the order of worth."""
    for number, task in enumerate(handover.tasks):
        yield 0 if number == len(handover.tasks) - 1 else 3, f"{'Then' if number else 'Task'}: {task}"
    if files := handover.files:
        more = f" and {len(files) - most_files} more" if files[most_files:] else ""
        yield 1, f"Edited: {', '.join(files[:most_files])}{more}"
    for _, command in handover.failing:
        yield 2, f"Still failing: {command}"
    for number, (_, todo) in enumerate(handover.todos):
        yield 2 + number, f"Open: {todo}"
    if handover.said:
        yield 4 if handover.todos else 2, f"Last said: {handover.said}"
