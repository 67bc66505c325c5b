"""Which of a project's files cannot be read, and `fsck` for a project."""

from __future__ import annotations

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, delete, func, select, update

from keepfs.server.storage.blobs import REPLICAS
from keepfs.server.storage.database import in_batches
from keepfs.server.teams.contents import ROW_BYTES, Contents, drop, find_places, lock_project, oldest_kept, usage
from keepfs.server.teams.owners import new_token
from keepfs.server.teams.roster import Project
from keepfs.server.teams.tables import commits, contents, files, history, owners, projects
from keepfs.server.teams.withholding import note_missing_ties, withheld
from keepfs.sync.protocol import Damaged


@dataclass(frozen=True)
class ProjectReport:
    """A project as it was before any repair."""

    project: str
    ok: bool
    files: int
    damaged: tuple[str, ...]
    """The paths of the damaged files, as far as those can be read."""
    nameless: int
    """How many more files are damaged, and their paths with them."""
    withheld: tuple[str, ...]
    """The paths of the memories that a damaged file may have retired, restricted or corrected."""
    earlier_versions: int
    """How many of the deleted and replaced versions are damaged."""
    bad_objects: tuple[str, ...]
    problems: tuple[str, ...]
    repaired: bool


def damaged_files(
    store: Contents, project: str, *, hosted: bool, whose: Collection[str] | None = None
) -> list[Damaged]:
    """The files that are known to be damaged, and the memories that are withheld because of them.

    With `hosted`, also those that only hosted MCP sees. With `whose`, only those of these owners.
    """
    if not (lost := store.verify(project)):
        return []
    note_missing_ties(store, project)
    with store.database.reading() as connection:
        rows = [row for row in _files(connection, project, whose) if hosted or not row.hosted_only]
    damaged = _named(store, project, _using(rows, lost))
    return [*damaged, *_withheld(store, project, rows, damaged)]


def check_project(store: Contents, project: Project, *, repair: bool) -> ProjectReport:
    """Checks every content against its hash, every file against the contents, and the usage, while they are in use.

    `repair` corrects the usage, and gives up what cannot be read.
    """
    lost = store.verify(project.id, every_pack=True)
    note_missing_ties(store, project.id)
    with store.database.reading() as connection:
        live = _files(connection, project.id)
        kept = select(history).where(history.c.project == project.id, history.c.ended >= oldest_kept())
        earlier = connection.execute(kept).all()
        named = {hash for row in (*live, *earlier) for hash in (row.key, row.hash)}
        places = find_places(connection, project.id, [*named])
        bad = {hash for hash in named if hash not in places or lost.get(hash) == places[hash].pack}
        miscounts = _miscounts(connection, project.id)
    damaged = _named(store, project.id, _using(live, bad))
    ok = not (bad or miscounts)
    if repair and not ok:
        with store.database.writing() as connection:
            lock_project(connection, project.id)
            connection.execute(update(owners).where(owners.c.project == project.id).values(token=new_token()))
            _give_up(connection, project.id, {hash: lost.get(hash) for hash in bad})
            connection.execute(
                update(projects).where(projects.c.id == project.id).values(_sums(connection, project.id))
            )
    return ProjectReport(
        project=project.name,
        ok=ok,
        files=len(live),
        damaged=tuple(sorted(file.path for file in damaged if file.path)),
        nameless=sum(not file.path for file in damaged),
        withheld=tuple(sorted(file.path or "" for file in _withheld(store, project.id, live, damaged))),
        earlier_versions=len(_using(earlier, bad)),
        bad_objects=tuple(sorted({f"{REPLICAS}/{lost[hash]}" for hash in bad if hash in lost})),
        problems=miscounts,
        repaired=repair and not ok,
    )


def _files(connection: Connection, project: str, whose: Collection[str] | None = None) -> Sequence[Any]:
    query = select(files).where(files.c.project == project, files.c.hash.is_not(None))
    return connection.execute(query if whose is None else query.where(files.c.owner.in_(whose))).all()


def _using(rows: Sequence[Any], hashes: Collection[str]) -> list[Any]:
    """The rows of `files` or `history` whose path or whose content is among these."""
    return [row for row in rows if row.key in hashes or row.hash in hashes]


def _named(store: Contents, project: str, rows: Sequence[Any]) -> list[Damaged]:
    paths = store.get(project, [row.key for row in rows])
    return [Damaged(row.key, paths[row.key].decode() if row.key in paths else None, row.hash, row.size) for row in rows]


def _withheld(store: Contents, project: str, rows: Sequence[Any], damaged: Sequence[Damaged]) -> list[Damaged]:
    found = withheld(rows, {file.key: file.path for file in damaged})
    return [file._replace(is_withheld=True) for file in _named(store, project, found)]


def _sums(connection: Connection, project: str) -> dict[str, int]:
    sizes = connection.execute(select(files.c.hash, files.c.size).where(files.c.project == project))
    used = sum(usage(*row) for row in sizes)
    stored = connection.scalar(select(func.sum(contents.c.size + ROW_BYTES)).where(contents.c.project == project))
    unsettled = select(func.sum(owners.c.used), func.sum(owners.c.stored)).where(owners.c.project == project)
    more_used, more_stored = (int(total or 0) for total in connection.execute(unsettled).one())
    return {"used": used - more_used, "stored": int(stored or 0) - more_stored}


def _miscounts(connection: Connection, project: str) -> tuple[str, ...]:
    given = connection.execute(select(projects).where(projects.c.id == project)).first()
    return tuple(
        f"Its {name} bytes are given as {getattr(given, name):,}, and add up to {counted:,}."
        for name, counted in _sums(connection, project).items()
        if given and getattr(given, name) != counted
    )


def _give_up(connection: Connection, project: str, bad: dict[str, str | None]) -> None:
    """Forgets these contents, unless they have left the given packs since, and the files and versions that use them.

    Such a file is not deleted, which would delete it in every checkout. The server only no longer knows of it, as after
    a restore. Every cursor is made void, so that each client compares all its files, and pushes those that it has.
    """
    places = find_places(connection, project, [*bad])
    still = {hash for hash, pack in bad.items() if hash not in places or places[hash].pack == pack}
    drop(connection, project, [place for hash, place in places.items() if hash in still])
    for some in in_batches([*still]):
        for table in (files, history):
            for column in (table.c.key, table.c.hash):
                mine = (table.c.project == project, table.c.hash.is_not(None))
                connection.execute(delete(table).where(*mine, column.in_(some)))
    if still:
        connection.execute(update(owners).where(owners.c.project == project).values(epoch=new_token()))
        connection.execute(update(commits).where(commits.c.project == project).values(token=secrets.token_hex(4)))
