"""A folder's virtual files: `:list`, `:changes`, `:stats`, `:search` and `:recall`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial

from keepfs.errors import InvalidInputError
from keepfs.model import limits
from keepfs.model.notes import saved_by
from keepfs.model.record import EDITED
from keepfs.model.results import Entry, Hit, is_in_view, must_wait
from keepfs.model.times import local_minute
from keepfs.text.quotes import printable, quoted
from keepfs.text.tokens import count_tokens
from keepfs.tree.messages import inbox
from keepfs.tree.nodes import Context, File, Generated, Parameters, as_json

_PREVIEW_CHARS = 40
_RECALL_TOKENS = 4000


def view(context: Context, namespace: str | None, name: str) -> File | None:
    """The virtual file with this name, if there is one. With no namespace it covers the project but not its users."""
    kind, _, parameters = name.partition("?")
    if kind not in _VIEWS:
        return inbox(context, name)
    render, known = _VIEWS[kind]
    given = Parameters(parameters, *known)
    text = partial(render, context, namespace, given)
    if kind in (":search", ":recall") and not given.query():
        raise InvalidInputError(f"Say what to look for, as in {kind}?q=dark+mode.")
    return Generated(read=text) if given.query() else Generated(text)


def shares(hits: Sequence[Hit]) -> list[float]:
    """A score from 0.01 to 1 for each hit. The best hit gets its relevance, and the others get less in proportion."""
    best = max((hit.score for hit in hits), default=0)
    return [min(1, max(0.01, hits[0].relevance * hit.score / best if best > 0 else 0)) for hit in hits]


def _path(entry: Entry) -> str:
    return printable(f"/memory/{entry.note_path}")


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def _preview(text: str) -> str:
    return _one_line(text[:1000])[:_PREVIEW_CHARS]


def _list(context: Context, namespace: str | None, given: Parameters) -> str:
    memory = context.memory
    limit, offset = given.number("limit", 10**9), given.number("offset", 0, low=0)
    tag = given.text("tag")
    if query := given.query():
        context.before_search()
        hits = memory.recall(
            query, k=min(limit + offset, 1000), namespace=namespace, all_users=bool(namespace), tag=tag
        )
        notes = {hit.note_path: hit.text for hit in hits}
    elif tag:
        notes = dict(
            sorted(
                (entry.note_path, entry.text)
                for entry in memory.list(namespace=namespace, all_users=bool(namespace), tag=tag)
            )
        )
    else:
        found = memory.folders.outlines(namespace, with_text=True)
        notes = dict(sorted({f"{each.namespace}/{each.name}": each.text for each in found}.items()))
    doubted = (side for sides in memory.review.list(namespace=namespace).conflicts for side in sides if side.newer)
    warnings = {e.note_path: f"(! newer, and may correct it: {_preview(e.newer[0].text)}) " for e in doubted}
    lines = [
        f"{printable(path.removeprefix(f'{namespace}/'))}  {warnings.get(path, '')}{_preview(text)}\n"
        for path, text in list(notes.items())[offset : offset + limit]
    ]
    return "".join(lines) or "(empty)\n"


def _changes(context: Context, namespace: str | None, given: Parameters) -> str:
    since = given.text("since") or context.clock() - timedelta(minutes=given.number("minutes", 60, high=10**8))
    memory, limit = context.memory, given.number("limit", 20)
    written = memory.list(namespace=namespace, all_users=bool(namespace), since=since, limit=limit)
    # A note that was moved or retagged keeps the date of its text, so those are looked up by their events.
    edits = memory.activity(
        namespace=namespace, all_users=bool(namespace), since=since, action=EDITED, limit=limits.HITS
    )
    edited = [edit.entry for edit in edits if is_in_view(edit.entry.status, "live")]
    entries = {entry.path: entry for entry in (*written, *edited)}.values()
    lines = []
    for entry in sorted(entries, key=lambda entry: saved_by(entry)[0], reverse=True)[:limit]:
        at, by = saved_by(entry)
        name = entry.note_path.removeprefix(f"{namespace}/")
        lines.append(printable(f"{local_minute(at)}  {name}  by {by or 'a person'}") + "\n")
    return "".join(lines) or "(no changes)\n"


def _stats(context: Context, namespace: str | None, _: Parameters) -> str:
    entries = context.memory.folders.outlines(namespace)
    notes = {(entry.namespace, entry.name) for entry in entries}
    return as_json(
        {
            "nodes": len(notes),
            "memories": len(entries),
            "bytes": sum(entry.size for entry in entries),
            "by_prefix": Counter(sorted(f"/memory/{folder}" for folder, _ in notes)),
            "by_author": Counter(sorted(entry.author or "" for entry in entries)),
            "by_kind": Counter(sorted(entry.kind for entry in entries)),
        }
    )


def _with_history(given: Parameters) -> bool:
    return bool(given.number("history", 0, low=0, high=1))


def _search(context: Context, namespace: str | None, given: Parameters) -> str:
    context.before_search()
    limit = given.number("limit", 10, high=limits.HITS)
    hits = context.memory.recall(
        given.query(), k=limit, history=_with_history(given), namespace=namespace, all_users=bool(namespace)
    )
    lines = []
    for hit, score in zip(hits, shares(hits), strict=True):
        lines += [f"[{score:.2f}] {_path(hit)}", *(f"  ! {printable(banner)}" for banner in hit.banners)]
        lines.append(quoted(hit.text, "  "))
    return "\n".join(lines or ["(no results)"]) + "\n"


def _recall(context: Context, namespace: str | None, given: Parameters) -> str:
    """One line for each hit. Recall budgets for ids, and these lines have longer paths, so they are counted again."""
    budget = given.number("max_tokens", _RECALL_TOKENS)
    context.before_search()
    hits = context.memory.recall(
        given.query(), budget=budget, history=_with_history(given), namespace=namespace, all_users=bool(namespace)
    )
    room = budget - count_tokens(_summary([], budget)) - 2
    lines: list[str] = []
    told: set[str] = set()
    for hit, score in zip(hits, shares(hits), strict=True):
        start = f"[{_path(hit)}] ({score:.2f}) " + "".join(f"(! {printable(banner)}) " for banner in hit.banners)
        line = start + _one_line(hit.text)
        while not lines and count_tokens(line) >= room and len(line) > len(start) + 20:
            line = f"{line[: len(start) + (len(line) - len(start)) * 3 // 4]}…"
        if (cost := count_tokens(line) + 1) <= room and not must_wait(hit, [each.path for each in hits], told):
            lines.append(line)
            told.add(hit.path)
            room -= cost
    while lines and count_tokens(_summary(lines, budget)) > budget:
        lines.pop()
    return _summary(lines, budget) if lines else ""


def _summary(lines: list[str], budget: int) -> str:
    body = "".join(f"{line}\n" for line in lines)
    return f"## Relevant Memory ({len(lines)} items, ~{count_tokens(body)} tokens)\n{body}---\nBudget: {budget}\n"


_VIEWS: dict[str, tuple[Callable[[Context, str | None, Parameters], str], tuple[str, ...]]] = {
    ":list": (_list, ("limit", "offset", "q", "tag")),
    ":changes": (_changes, ("minutes", "since", "limit")),
    ":stats": (_stats, ()),
    ":search": (_search, ("q", "limit", "history")),
    ":recall": (_recall, ("q", "max_tokens", "history")),
}
