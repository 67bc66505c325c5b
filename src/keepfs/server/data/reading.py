"""Answer questions about one disk's tree."""

from __future__ import annotations

import stat
from typing import Any

from sqlalchemy import BindParameter, Connection, bindparam, select

from keepfs.server.data.rows import INODE_COLUMNS, inode_from, visible
from keepfs.server.storage.tables import LIVE, entries, inodes, pages
from keepfs.wire.extents import PAGE_SPAN
from keepfs.wire.limits import MIB
from keepfs.wire.messages import Entry, Inode, List, Lookup, Map, Page, Rows, Stat

_LISTED, _NEIGHBOURS, _PAGES = 2000, 128, 512
_REPLY_BYTES = 8 * MIB
_SHORT_FILE_BYTES, _SHORT_PAGE_PIECES = PAGE_SPAN // 32, 32

_MANY: BindParameter[Any] = bindparam("many", expanding=True)
_in_folder = select(entries.c.parent, entries.c.name, entries.c.inode).where(
    visible(entries), entries.c.parent == bindparam("parent")
)
_LOOKUP = _in_folder.where(entries.c.name == bindparam("name"))
_LIST = _in_folder.where(entries.c.name > bindparam("name")).order_by(entries.c.name).limit(_LISTED + 1)
_INODES = select(*INODE_COLUMNS).where(visible(inodes), inodes.c.number.in_(_MANY)).order_by(inodes.c.number)
_page = select(pages.c.inode, pages.c.number, pages.c.extents).where(visible(pages))
_SHORT = _page.where(pages.c.inode.in_(_MANY), pages.c.pieces <= _SHORT_PAGE_PIECES)
_MAP = (
    _page.where(pages.c.inode == bindparam("inode"), pages.c.number >= bindparam("first"))
    .order_by(pages.c.number)
    .limit(_PAGES + 1)
)


def answer(connection: Connection, disk: int, request: Lookup | List | Stat | Map) -> Rows:
    view = {"disk": disk, "at": min(request.at or LIVE, LIVE - 1)}
    if isinstance(request, Map):
        return _map(connection, view, request)
    if isinstance(request, Stat):
        return _described(connection, view, list(range(request.inode, request.inode + _NEIGHBOURS)), [])
    query, name = (_LOOKUP, request.name) if isinstance(request, Lookup) else (_LIST, request.after)
    found = [Entry(*row) for row in connection.execute(query, view | {"parent": request.parent, "name": name})]
    rows = _described(connection, view, [entry.inode for entry in found[:_LISTED]], found[:_LISTED])
    rows.more = len(found) > _LISTED
    return rows


def _described(connection: Connection, view: dict[str, Any], numbers: list[int], named: list[Entry]) -> Rows:
    """Inodes that would make the reply too large are left for a Stat."""
    found, room = list[Inode](), _REPLY_BYTES
    for row in connection.execute(_INODES, view | {"many": numbers}) if numbers else ():
        if (room := room - len(row[-2]) - len(row[-3])) > 0:
            found.append(inode_from(row))
    short = [one.number for one in found if stat.S_ISREG(one.mode) and one.blocks and one.size <= _SHORT_FILE_BYTES]
    return Rows(
        found, named, [Page(*row) for row in connection.execute(_SHORT, view | {"many": short})] if short else []
    )


def _map(connection: Connection, view: dict[str, Any], request: Map) -> Rows:
    rows = Rows([inode_from(row) for row in connection.execute(_INODES, view | {"many": [request.inode]})], [], [])
    room = _REPLY_BYTES
    for row in connection.execute(_MAP, view | {"inode": request.inode, "first": request.first_page}):
        if rows.more or room <= 0 or len(rows.pages) == _PAGES:
            rows.more = True
            continue
        rows.pages.append(Page(*row))
        room -= len(row.extents)
    return rows
