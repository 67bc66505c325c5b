"""The pages and data sources that are shared with a Notion integration."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from textwrap import indent
from typing import Any
from urllib.parse import quote

from keepfs.errors import InvalidInputError, ProviderError
from keepfs.model.times import format_time, parse_time
from keepfs.providers.remote.credentials import parse_base_url
from keepfs.sources.client import OPTIONS
from keepfs.sources.connectors.contract import Checkpoint, Gone, Item, Run, Skipped
from keepfs.sources.units import as_list, as_map

# Notion's blocks and properties as markdown.

Block = dict[str, Any]

_MARKS = {"bulleted_list_item": "- ", "numbered_list_item": "1. ", "toggle": "- ", "quote": "> ", "callout": "> "}
_LINKS = ("bookmark", "embed", "link_preview")
_OWN_PAGES = ("child_page", "child_database")
_DEEPEST = 30
_NOT_CONTENT = ("title", "created_time", "last_edited_time", "created_by", "last_edited_by", "relation", "files")


def markdown(blocks: Iterable[Block], children: Callable[[Block], Iterable[Block]], depth: int = 0) -> str:
    parts = []
    for block in blocks:
        kind = str(block.get("type"))
        body = as_map(block.get(kind))
        inside = children(block) if block.get("has_children") and kind not in _OWN_PAGES and depth < _DEEPEST else ()
        if kind == "table":
            parts.append(_table(inside))
            continue
        own, nested = _own_text(kind, body), markdown(inside, children, depth + 1)
        if mark := _MARKS.get(kind) or (kind == "to_do" and f"- [{'x' if body.get('checked') else ' '}] "):
            margin = mark if mark == "> " else " " * (mark.index(" ") + 1)
            whole = "\n".join(filter(None, (own, nested)))
            parts.append(whole and mark + indent(whole, margin, lambda line: True).removeprefix(margin))
        else:
            parts += [own, nested]
    return "\n\n".join(filter(None, parts))


def _own_text(kind: str, body: Block) -> str:
    text = rich_text(body.get("rich_text") or body.get("title"))
    if kind.startswith("heading_") and kind[-1] in "1234":
        return text and f"{'#' * (int(kind[-1]) + 1)} {' '.join(text.split())}"
    if kind == "code":
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        return f"{fence}{body.get('language') or ''}\n{text}\n{fence}"
    if kind in _OWN_PAGES:
        return ""
    # A file's address is signed and changes every hour, so only its caption is kept.
    link = body.get("url") if kind in _LINKS else body.get("expression")
    return " ".join(str(part) for part in (text, rich_text(body.get("caption")), link) if part)


def _table(rows: Iterable[Block]) -> str:
    cells = [as_list(as_map(row.get("table_row")).get("cells")) for row in rows]
    lines = ["| " + " | ".join(" ".join(rich_text(c).split()).replace("|", "\\|") for c in row) + " |" for row in cells]
    return "\n".join([lines[0], "|" + "---|" * len(cells[0]), *lines[1:]]) if lines else ""


def rich_text(pieces: object, *, links: bool = True) -> str:
    def shown(piece: Block) -> str:
        text, target = str(piece.get("plain_text") or ""), piece.get("href")
        return f"[{text}]({target})" if links and target and target != text and text.strip() else text

    return "".join(shown(as_map(piece)) for piece in as_list(pieces))


def title_of(properties: Block) -> str:
    titles = (as_map(value) for value in properties.values() if as_map(value).get("type") == "title")
    return rich_text(next(titles, {}).get("title"), links=False)


def property_lines(properties: Block) -> str:
    shown = ((name, _value(p)) for name, p in properties.items() if as_map(p).get("type") not in _NOT_CONTENT)
    return "\n".join(f"- {name}: {' '.join(value.split())}" for name, value in sorted(shown) if value)


def tags_of(properties: Block) -> list[str]:
    chosen = (option for value in properties.values() for option in as_list(as_map(value).get("multi_select")))
    return [str(as_map(option).get("name")) for option in chosen]


def _value(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(filter(None, map(_value, value)))
    if not isinstance(value, dict):
        return "" if value is None else ("yes" if value else "no") if isinstance(value, bool) else str(value)
    if value.get("type") in ("rich_text", "title"):
        return rich_text(value.get(value["type"]))
    if "start" in value:
        return " to ".join(str(value[end]) for end in ("start", "end") if value.get(end))
    if "prefix" in value:
        return "-".join(str(value[part]) for part in ("prefix", "number") if value.get(part))
    if "name" in value or value.get("object") == "user":
        return str(value.get("name") or "")
    return _value(value.get(str(value.get("type"))))


# The pages and data sources that are shared with a Notion integration.

Found = Iterator[Item | Gone | Skipped | Checkpoint]
Thing = dict[str, Any]

_PUBLIC = "https://api.notion.com/v1"
_HEADERS = {"Notion-Version": "2025-09-03"}
_OVERLAP = timedelta(minutes=10)  # times are rounded down to the minute, and search lags behind edits
_LISTED = 50  # pages between checkpoints; each takes a request or more
_HIDDEN = (403, 404)
_ID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}(?![0-9a-f])")


class Notion:
    """With `database`, an id or an address, only that one's rows."""

    def __init__(self, database: str | None = None, url: str = _PUBLIC, token_env: str | None = None) -> None:
        found = _ID.search((database or "").partition("?")[0].lower())
        if database and not found:
            raise InvalidInputError("Give a database's id or address, or nothing for all that the integration sees.")
        try:
            self._url = str(parse_base_url(url, OPTIONS))
        except ProviderError as error:
            raise InvalidInputError(str(error)) from None
        if not token_env and self._url != _PUBLIC:
            raise InvalidInputError("NOTION_TOKEN goes to Notion only. With --url, name a variable in --token-env.")
        self._database = found and found[0]
        self._token_env = token_env or "NOTION_TOKEN"
        self._people: dict[str, str | None] = {}

    def read(self, run: Run) -> Found:
        self._client = run.client(self._url, token_env=self._token_env, headers=_HEADERS)
        self._cursor = cursor = dict(run.cursor)
        self._since = format_time(parse_time("since", cursor["since"]) - _OVERLAP) if cursor.get("since") else None
        sources = self._data_sources()
        cursor.setdefault("started", format_time(self._now))
        for source, name in sources.items():
            if source not in cursor.setdefault("done", []):
                # What has just been shared is old, and still all new here.
                yield from self._rows(source, name, self._since if source in cursor.get("known", ()) else None)
                cursor["done"].append(source)
        if not self._database:
            yield from self._pages(sources)
        yield Checkpoint(cursor={"since": cursor["started"], "known": list(sources)})

    def is_gone(self, key: str) -> bool:
        """Notion's search may miss a page that is there."""
        reply = self._client.get(f"pages/{quote(key, safe='')}", allow=_HIDDEN)
        return reply.status in _HIDDEN or _is_trashed(as_map(reply.data))

    def _data_sources(self) -> dict[str, str]:
        """Their names, by their ids."""
        if self._database:
            reply = self._client.get(f"databases/{self._database}", allow=(400, 404))
            if reply.status != 200:  # it may be the id of a data source itself
                reply = self._client.get(f"data_sources/{self._database}")
            self._now, found = reply.date, as_map(reply.data)
            things = [as_map(thing) for thing in as_list(found.get("data_sources"))] or [found]
        else:
            query = {"filter": {"property": "object", "value": "data_source"}}
            things = [thing for page in self._listing("search", query, None) for thing in _results(page)]
        return {
            str(thing["id"]): str(thing.get("name") or rich_text(thing.get("title"), links=False))
            for thing in things
            if thing.get("id") and not _is_trashed(thing)
        }

    def _rows(self, source: str, name: str, since: str | None) -> Found:
        """In the order of their making, so that a query which ends at Notion's limit can be taken up again."""
        at = as_map(self._cursor.get("rows"))
        start = at.get("from") if at.get("source") == source else None
        while True:
            bounds = {"last_edited_time": since, "created_time": start}
            filters = [{"timestamp": field, field: {"on_or_after": time}} for field, time in bounds.items() if time]
            query: Thing = {"sorts": [{"timestamp": "created_time", "direction": "ascending"}]}
            reached, page = start, {}
            for page in self._listing(
                f"data_sources/{source}/query", query | ({"filter": {"and": filters}} if filters else {}), None
            ):
                for row in _results(page):
                    reached = row.get("created_time") or reached
                    yield from self._page(row, name)
                self._cursor["rows"] = {"source": source, "from": reached}
                yield Checkpoint(cursor=self._cursor)
            if as_map(page.get("request_status")).get("type") != "incomplete":
                return
            if reached == start:
                yield Skipped(
                    key=source, reason="More rows were made in one minute than Notion lists. Some are missing."
                )
                return
            start = reached

    def _pages(self, sources: dict[str, str]) -> Found:
        query = {
            "filter": {"property": "object", "value": "page"},
            "sort": {"timestamp": "last_edited_time", "direction": "descending"},
        }
        for listed in self._listing("search", query, self._cursor.get("after")):
            for page in _results(listed):
                edited = page.get("last_edited_time")
                if self._since and edited and parse_time("An edit's time", edited) < parse_time("since", self._since):
                    return
                if as_map(page.get("parent")).get("data_source_id") not in sources or _is_trashed(page):
                    yield from self._page(page, None)
            if listed.get("has_more"):
                yield Checkpoint(cursor=self._cursor | {"after": listed.get("next_cursor")})

    def _listing(self, path: str, query: Thing, after: str | None) -> Iterator[Thing]:
        followed: set[str] = set()
        while True:
            body = query | {"page_size": _LISTED} | ({"start_cursor": after} if after else {})
            reply = self._client.post(path, body, allow=(400,) if after and not followed else ())
            if reply.status == 400:  # a cursor from an earlier run has expired
                after = None
                continue
            self._now = reply.date
            yield as_map(reply.data)
            if not (after := _next_cursor(as_map(reply.data), followed)):
                return

    def _page(self, page: Thing, source_name: str | None) -> Found:
        key, properties = str(page.get("id")), as_map(page.get("properties"))
        if page.get("object") != "page":
            return
        if _is_trashed(page):
            yield Gone(key=key)
            return
        if (blocks := self._children(key)) is None:
            yield Skipped(key=key, reason="Notion does not give its content. Share the page with the integration.")
            return
        content = markdown(blocks, lambda block: self._children(str(block.get("id"))) or ())
        title = title_of(properties) or "Untitled"
        text = "\n\n".join(filter(None, (property_lines(properties), content)))
        yield Item(
            key=key,
            text=text or (title if source_name is not None else ""),
            title=f"{source_name} > {title}" if source_name else title,
            url=page.get("url"),
            author=self._name_of(as_map(page.get("created_by"))),
            created=page.get("created_time"),
            updated=page.get("last_edited_time"),
            tags=tags_of(properties),
        )

    def _children(self, parent: str) -> list[Thing] | None:
        """None if they are not for an integration to read."""
        blocks: list[Thing] = []
        after, followed = None, set[str]()
        while True:
            query = {"page_size": 100, **({"start_cursor": after} if after else {})}
            reply = self._client.get(f"blocks/{quote(parent, safe='')}/children", query, allow=(400, *_HIDDEN))
            if reply.status != 200:
                return None
            blocks += [block for block in _results(as_map(reply.data)) if not _is_trashed(block)]
            if not (after := _next_cursor(as_map(reply.data), followed)):
                return blocks

    def _name_of(self, person: Thing) -> str | None:
        if (key := str(person.get("id") or "")) and key not in self._people:
            reply = self._client.get(f"users/{quote(key, safe='')}", allow=_HIDDEN)
            self._people[key] = as_map(reply.data).get("name")
        return self._people.get(key)


def _results(listed: Thing) -> list[Thing]:
    if not isinstance(listed.get("results"), list):
        raise ProviderError("Notion sent a list with no results in it. Check --url.")
    return [as_map(thing) for thing in listed["results"]]


def _next_cursor(listed: Thing, followed: set[str]) -> str | None:
    if not listed.get("has_more"):
        return None
    if not isinstance(after := listed.get("next_cursor"), str) or after in followed:
        raise ProviderError("A list of Notion's never ends. Check --url.")
    followed.add(after)
    return after


def _is_trashed(thing: Thing) -> bool:
    return bool(thing.get("in_trash") or thing.get("archived"))
