"""The `notion` connector: the pages and data sources that are shared with an integration, as markdown."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from textwrap import indent
from typing import Any
from urllib.parse import quote

from keepfs.errors import InvalidInputError, ProviderError
from keepfs.model.times import format_time, parse_time
from keepfs.sources.connectors.client import url_option
from keepfs.sources.connectors.contract import Checkpoint, Gone, Item, Run, Skipped
from keepfs.sources.units import as_list, as_map

_Events = Iterator[Item | Gone | Skipped | Checkpoint]
_Object = dict[str, Any]
"""A page, block, data source, user or list, as the API sends it."""

_PUBLIC = "https://api.notion.com/v1"
_HEADERS = {"Notion-Version": "2025-09-03"}
_OVERLAP = timedelta(minutes=10)  # times are rounded down to the minute, and search lags behind edits
_PAGES_PER_CHECKPOINT = 50  # each page takes a request or more
_HIDDEN = (403, 404)
_ID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}(?![0-9a-f])")

_MARKS = {"bulleted_list_item": "- ", "numbered_list_item": "1. ", "toggle": "- ", "quote": "> ", "callout": "> "}
_LINKS = ("bookmark", "embed", "link_preview")
_OWN_PAGES = ("child_page", "child_database")
_DEEPEST_NESTING = 30
_NOT_CONTENT = ("title", "created_time", "last_edited_time", "created_by", "last_edited_by", "relation", "files")


class Notion:
    """Reads all that the integration sees, or only the rows of `database`, which is an id or an address."""

    def __init__(self, database: str | None = None, url: str = _PUBLIC, token_env: str | None = None) -> None:
        found = _ID.search((database or "").partition("?")[0].lower())
        if database and not found:
            raise InvalidInputError("Give a database's id or address, or nothing for all that the integration sees.")
        self._url = str(url_option(url))
        if not token_env and self._url != _PUBLIC:
            raise InvalidInputError("NOTION_TOKEN goes to Notion only. With --url, name a variable in --token-env.")
        self._database = found and found[0]
        self._token_env = token_env or "NOTION_TOKEN"
        self._people: dict[str, str | None] = {}

    def read(self, run: Run) -> _Events:
        self._client = run.client(self._url, token_env=self._token_env, headers=_HEADERS)
        self._cursor = cursor = dict(run.cursor)
        self._since = format_time(parse_time("since", cursor["since"]) - _OVERLAP) if cursor.get("since") else None
        sources = self._data_sources()
        cursor.setdefault("started", format_time(self._now))
        for source, name in sources.items():
            if source not in cursor.setdefault("done", []):
                # A data source that was only just shared has old rows, which must all be read.
                yield from self._rows(source, name, self._since if source in cursor.get("known", ()) else None)
                cursor["done"].append(source)
        if not self._database:
            yield from self._pages(sources)
        yield Checkpoint(cursor={"since": cursor["started"], "known": list(sources)})

    def is_gone(self, key: str) -> bool:
        """Ask for the page itself, since Notion's search may miss a page that exists."""
        reply = self._client.get(f"pages/{quote(key, safe='')}", allow=_HIDDEN)
        return reply.status in _HIDDEN or _is_trashed(as_map(reply.data))

    def _data_sources(self) -> dict[str, str]:
        """The name of each data source to read, by its id."""
        if self._database:
            reply = self._client.get(f"databases/{self._database}", allow=(400, 404))
            if reply.status != 200:  # it may be the id of a data source itself
                reply = self._client.get(f"data_sources/{self._database}")
            self._now = reply.date
            found = as_map(reply.data)
            entries = [as_map(entry) for entry in as_list(found.get("data_sources"))] or [found]
        else:
            query = {"filter": {"property": "object", "value": "data_source"}}
            entries = [entry for page in self._listing("search", query, None) for entry in _results(page)]
        return {
            str(entry["id"]): str(entry.get("name") or _rich_text(entry.get("title"), links=False))
            for entry in entries
            if entry.get("id") and not _is_trashed(entry)
        }

    def _rows(self, source: str, name: str, since: str | None) -> _Events:
        """Read a data source's rows, oldest first, so that a query which ends at Notion's limit can be continued."""
        progress = as_map(self._cursor.get("rows"))
        start = progress.get("from") if progress.get("source") == source else None
        while True:
            bounds = {"last_edited_time": since, "created_time": start}
            filters = [{"timestamp": field, field: {"on_or_after": time}} for field, time in bounds.items() if time]
            query: _Object = {"sorts": [{"timestamp": "created_time", "direction": "ascending"}]}
            if filters:
                query["filter"] = {"and": filters}
            reached = start
            page: _Object = {}
            for page in self._listing(f"data_sources/{source}/query", query, None):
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

    def _pages(self, sources: dict[str, str]) -> _Events:
        """Read the pages that are not rows of `sources`, latest edit first, back to the last run."""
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

    def _listing(self, path: str, query: _Object, after: str | None) -> Iterator[_Object]:
        followed: set[str] = set()
        while True:
            body = query | {"page_size": _PAGES_PER_CHECKPOINT}
            if after:
                body["start_cursor"] = after
            is_from_an_earlier_run = after and not followed
            reply = self._client.post(path, body, allow=(400,) if is_from_an_earlier_run else ())
            if reply.status == 400:  # that cursor has expired
                after = None
                continue
            self._now = reply.date
            yield as_map(reply.data)
            if not (after := _next_cursor(as_map(reply.data), followed)):
                return

    def _page(self, page: _Object, source_name: str | None) -> _Events:
        key = str(page.get("id"))
        properties = as_map(page.get("properties"))
        if page.get("object") != "page":
            return
        if _is_trashed(page):
            yield Gone(key=key)
            return
        if (blocks := self._children(key)) is None:
            yield Skipped(key=key, reason="Notion does not give its content. Share the page with the integration.")
            return
        content = _markdown(blocks, lambda block: self._children(str(block.get("id"))) or ())
        title = _title_of(properties) or "Untitled"
        text = "\n\n".join(filter(None, (_property_lines(properties), content)))
        yield Item(
            key=key,
            text=text or (title if source_name is not None else ""),
            title=f"{source_name} > {title}" if source_name else title,
            url=page.get("url"),
            author=self._name_of(as_map(page.get("created_by"))),
            created=page.get("created_time"),
            updated=page.get("last_edited_time"),
            tags=_tags_of(properties),
        )

    def _children(self, parent: str) -> list[_Object] | None:
        """The blocks inside a page or block, or None if the integration may not read them."""
        blocks: list[_Object] = []
        after: str | None = None
        followed: set[str] = set()
        while True:
            query: _Object = {"page_size": 100}
            if after:
                query["start_cursor"] = after
            reply = self._client.get(f"blocks/{quote(parent, safe='')}/children", query, allow=(400, *_HIDDEN))
            if reply.status != 200:
                return None
            blocks += [block for block in _results(as_map(reply.data)) if not _is_trashed(block)]
            if not (after := _next_cursor(as_map(reply.data), followed)):
                return blocks

    def _name_of(self, person: _Object) -> str | None:
        key = str(person.get("id") or "")
        if key and key not in self._people:
            reply = self._client.get(f"users/{quote(key, safe='')}", allow=_HIDDEN)
            self._people[key] = as_map(reply.data).get("name")
        return self._people.get(key)


def _results(listed: _Object) -> list[_Object]:
    if not isinstance(listed.get("results"), list):
        raise ProviderError("Notion sent a list with no results in it. Check --url.")
    return [as_map(entry) for entry in listed["results"]]


def _next_cursor(listed: _Object, followed: set[str]) -> str | None:
    if not listed.get("has_more"):
        return None
    if not isinstance(after := listed.get("next_cursor"), str) or after in followed:
        raise ProviderError("Notion sent a list that never ends. Check --url.")
    followed.add(after)
    return after


def _is_trashed(entry: _Object) -> bool:
    return bool(entry.get("in_trash") or entry.get("archived"))


def _markdown(blocks: Iterable[_Object], children: Callable[[_Object], Iterable[_Object]], depth: int = 0) -> str:
    """Write blocks as markdown. `children` fetches the blocks that are nested in a block."""
    parts = []
    for block in blocks:
        kind = str(block.get("type"))
        body = as_map(block.get(kind))
        has_nested = block.get("has_children") and kind not in _OWN_PAGES and depth < _DEEPEST_NESTING
        inside = children(block) if has_nested else ()
        if kind == "table":
            parts.append(_table(inside))
            continue
        own = _own_text(kind, body)
        nested = _markdown(inside, children, depth + 1)
        mark = _MARKS.get(kind)
        if kind == "to_do":
            mark = "- [x] " if body.get("checked") else "- [ ] "
        if mark:
            margin = mark if mark == "> " else " " * (mark.index(" ") + 1)
            whole = "\n".join(filter(None, (own, nested)))
            if whole:
                parts.append(mark + indent(whole, margin, lambda line: True).removeprefix(margin))
        else:
            parts += [own, nested]
    return "\n\n".join(filter(None, parts))


def _own_text(kind: str, body: _Object) -> str:
    text = _rich_text(body.get("rich_text") or body.get("title"))
    if kind.startswith("heading_") and kind[-1] in "1234":
        return text and f"{'#' * (int(kind[-1]) + 1)} {' '.join(text.split())}"
    if kind == "code":
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        return f"{fence}{body.get('language') or ''}\n{text}\n{fence}"
    if kind in _OWN_PAGES:
        return ""
    # A file's address is signed and changes every hour, so only its caption is kept.
    link = body.get("url") if kind in _LINKS else body.get("expression")
    return " ".join(str(part) for part in (text, _rich_text(body.get("caption")), link) if part)


def _table(rows: Iterable[_Object]) -> str:
    cells = [as_list(as_map(row.get("table_row")).get("cells")) for row in rows]
    lines = [
        "| " + " | ".join(" ".join(_rich_text(c).split()).replace("|", "\\|") for c in row) + " |" for row in cells
    ]
    return "\n".join([lines[0], "|" + "---|" * len(cells[0]), *lines[1:]]) if lines else ""


def _rich_text(pieces: object, *, links: bool = True) -> str:
    def shown(piece: _Object) -> str:
        text = str(piece.get("plain_text") or "")
        target = piece.get("href")
        return f"[{text}]({target})" if links and target and target != text and text.strip() else text

    return "".join(shown(as_map(piece)) for piece in as_list(pieces))


def _title_of(properties: _Object) -> str:
    titles = (as_map(value) for value in properties.values() if as_map(value).get("type") == "title")
    return _rich_text(next(titles, {}).get("title"), links=False)


def _property_lines(properties: _Object) -> str:
    shown = ((name, _property_text(p)) for name, p in properties.items() if as_map(p).get("type") not in _NOT_CONTENT)
    return "\n".join(f"- {name}: {' '.join(value.split())}" for name, value in sorted(shown) if value)


def _tags_of(properties: _Object) -> list[str]:
    chosen = (option for value in properties.values() for option in as_list(as_map(value).get("multi_select")))
    return [str(as_map(option).get("name")) for option in chosen]


def _property_text(value: Any) -> str:
    """A property's value as text, whatever its type."""
    if isinstance(value, list):
        return ", ".join(filter(None, map(_property_text, value)))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, dict):
        return "" if value is None else str(value)
    if value.get("type") in ("rich_text", "title"):
        return _rich_text(value.get(value["type"]))
    if "start" in value:
        return " to ".join(str(value[end]) for end in ("start", "end") if value.get(end))
    if "prefix" in value:
        return "-".join(str(value[part]) for part in ("prefix", "number") if value.get(part))
    if "name" in value or value.get("object") == "user":
        return str(value.get("name") or "")
    return _property_text(value.get(str(value.get("type"))))
