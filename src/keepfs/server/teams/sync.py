"""The routes behind `keepfs sync`. Each takes a project's key, which alone says what project is meant."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Request, Response
from pydantic import BaseModel, Field, ValidationError

from keepfs.errors import ConflictError, InvalidInputError, NewerFormatError, RefusedError
from keepfs.server.control.access import Bearer, auth_failure
from keepfs.server.control.errors import ApiError
from keepfs.server.control.middleware import allow_body
from keepfs.server.teams import older_clients
from keepfs.server.teams.replicas import Entry
from keepfs.server.teams.roster import Key
from keepfs.server.teams.services import Teams, TheTeams
from keepfs.store.store import EVENTS
from keepfs.sync import protocol

# Their bodies are not JSON, so docs/teams.md describes them and /openapi.json does not.
router = APIRouter(prefix=protocol.ROUTES, include_in_schema=False)

M = TypeVar("M", bound=BaseModel)
Hash = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Count = Annotated[int, Field(ge=0, lt=1 << 62)]
_ONE_BATCH = Field(max_length=protocol.BATCH_FILES)
NO_KEY = "This key is unknown, expired or revoked. Ask an admin for another."


class Since(BaseModel):
    cursor: str = Field(max_length=100)


class Changes(Since):
    partial: bool = False
    """The client understands `damaged`. An older one would take a file that is left out for one to push again."""


class Hashes(BaseModel):
    hashes: Annotated[list[Hash], _ONE_BATCH]


class Uploads(BaseModel):
    contents: Annotated[list[tuple[Hash, Count, Hash | None]], _ONE_BATCH]


class Downloads(BaseModel):
    contents: Annotated[list[tuple[Hash, Count]], _ONE_BATCH]


class Commit(Since):
    purge: bool = False
    files: Annotated[list[tuple[Annotated[str, Field(max_length=2000)], Hash, Count]], _ONE_BATCH]
    deleted: Annotated[list[Hash], _ONE_BATCH]
    purged: Annotated[list[Hash], _ONE_BATCH] | None = None
    """An older client leaves it out, and may have deleted files that it only lacks."""


class After(BaseModel):
    after: str = Field(pattern="^[0-9a-f]{0,64}$")


class OneFile(BaseModel):
    key: Hash


class Versions(BaseModel):
    versions: Annotated[list[tuple[Hash, Annotated[str, Field(max_length=64)]]], _ONE_BATCH]


def _reader(request: Request, teams: TheTeams, secret: Bearer) -> Key:
    if not (key := teams.keyring.authenticate(secret)):
        raise auth_failure(request, NO_KEY)
    return key


Reader = Annotated[Key, Depends(_reader)]


async def _writer(key: Reader) -> Key:
    if key.read_only:
        raise RefusedError("Refused: this key is read-only. Ask an admin for one that may write.", "policy")
    return key


async def _body(request: Request, _: Reader) -> bytes:
    allow_body(request, protocol.MESSAGE_BYTES)
    return await request.body()


Writer = Annotated[Key, Depends(_writer)]
Body = Annotated[bytes, Depends(_body)]


@router.post("/join")
def join(request: Request, teams: TheTeams, secret: Bearer) -> Response:
    if not (joined := teams.keyring.redeem(secret)):
        raise auth_failure(request, "This invitation is unknown, used or expired. Ask an admin for another.")
    key, key_secret = joined
    return _reply({**_project_header(key), "key": key_secret})


@router.post("/project")
def project(key: Reader) -> Response:
    return _reply(_project_header(key))


@router.post("/changes")
def changes(teams: TheTeams, key: Reader, body: Body) -> Response:
    asked = _parsed(Changes, body)[0]
    page = teams.replicas.changes(key.project.id, asked.cursor)
    if page.damaged and not asked.partial:
        raise ApiError(
            503,
            f"Some files of {key.project.name} are damaged on the server. Upgrade keepfs to sync the rest, or wait for "
            "a teammate's sync to repair them.",
        )
    files = [(file.path or file.key, file.hash, file.size, file.modified, file.past) for file in page.files]
    header = {**_project_header(key), "cursor": page.cursor, "more": page.more, "reset": page.reset, "files": files}
    return _reply({**header, "damaged": page.damaged}, list(page.contents.values()))


@router.post("/download")
def download(teams: TheTeams, key: Reader, body: Body) -> Response:
    """Sends the contents that were asked for, in order, until they fill a batch."""
    asked = _parsed(Downloads, body)[0].contents
    places = teams.contents.places(key.project.id, [hash for hash, _ in asked])
    size = 0
    for count, (hash, _) in enumerate(asked, 1):
        size += places[hash].size if hash in places else 0
        if size > protocol.BATCH_BYTES:
            asked = asked[:count]
            break
    found = teams.contents.read(key.project.id, {places[hash] for hash, _ in asked if hash in places})
    if any(hash not in found for hash, _ in asked):
        raise ConflictError("This project has no such content, or no longer, or it is damaged. Pull again.")
    return _reply({}, [found[hash][start:] for hash, start in asked])


@router.post("/deleted")
def deleted(teams: TheTeams, key: Reader, body: Body) -> Response:
    rows = teams.replicas.history.deleted(key.project.id, _parsed(After, body)[0].after, protocol.BATCH_FILES)
    files = _sound(teams, key, rows)
    return _reply({"files": files, "more": bool(files) and len(rows) == protocol.BATCH_FILES})


@router.post("/history")
def file_history(teams: TheTeams, key: Reader, body: Body) -> Response:
    rows = teams.replicas.history.replaced(key.project.id, _parsed(OneFile, body)[0].key)
    return _reply({"files": _sound(teams, key, rows)})


@router.post("/versions")
def versions(teams: TheTeams, key: Reader, body: Body) -> Response:
    found = teams.replicas.history.find(key.project.id, dict(_parsed(Versions, body)[0].versions))
    lost = {*teams.contents.missing(key.project.id, [*found.values()])}
    return _reply({"versions": [each for each in found.items() if each[1] not in lost]})


@router.post("/missing")
def missing(teams: TheTeams, key: Writer, body: Body) -> Response:
    return _reply({"missing": teams.contents.missing(key.project.id, _parsed(Hashes, body)[0].hashes)})


@router.post("/upload")
def upload(teams: TheTeams, key: Writer, body: Body) -> Response:
    teams.replicas.store(key.project.id, _verified(teams, key.project.id, body))
    return _reply({})


@router.post("/repair")
def repair(teams: TheTeams, key: Reader, body: Body) -> Response:
    """Any key may repair, since a content with the right hash changes nothing in the project."""
    teams.replicas.repair(key.project.id, _verified(teams, key.project.id, body))
    teams.services.audit.record("sync.repair", project=key.project.name, key_id=key.id, member=key.member)
    return _reply({})


@router.post("/commit")
def commit(teams: TheTeams, key: Writer, body: Body) -> Response:
    asked = _parsed(Commit, body)[0]
    if wrong := [path for path, _, _ in asked.files if not protocol.travels(path)]:
        raise InvalidInputError(f"{wrong[0][:200]!a} is not a path that may travel.")
    entries = [Entry(*file) for file in asked.files]
    if not key.is_persons:
        _refuse_approvals(teams, key.project.id, entries)
    purged, declined = asked.purged or [], list[str]()
    hashes = {entry.path: entry.hash for entry in entries}
    if asked.purged is None:
        history = teams.replicas.history
        purged, declined = older_clients.screen(history, key.project.id, hashes, asked.deleted, asked.purge)
    if asked.purge:
        teams.hosting.erase_from_sessions(
            key.project, purged, teams.replicas.history.purges_among(key.project.id, hashes)
        )
    cursor = teams.replicas.commit(
        key.project.id,
        asked.cursor,
        entries,
        asked.deleted,
        by=key.name,
        purge=asked.purge,
        purged=purged,
        declined=declined,
    )
    counts = {"files": len(entries), "deleted": len(asked.deleted), "declined": len(declined), "purge": asked.purge}
    teams.services.audit.record("sync.push", project=key.project.name, key_id=key.id, member=key.member, **counts)
    if asked.purge:
        teams.hosting.follow_purges(key.project.id, wait=True)
    return _reply({"cursor": cursor})


def _sound(teams: Teams, key: Key, rows: Sequence[Any]) -> list[tuple[Any, ...]]:
    """Rows of the history as a client gets them, without those that are damaged."""
    lost = teams.contents.verify(key.project.id).keys()
    sound = (row for row in rows if lost.isdisjoint((row.key, row.hash)))
    return [(row.key, row.hash, row.modified, row.ended, row.ended_by) for row in sound]


def _refuse_approvals(teams: Teams, project: str, entries: list[Entry]) -> None:
    events = [entry for entry in entries if entry.path.startswith(EVENTS)]
    found = teams.contents.get(project, [entry.hash for entry in events])
    for path, hash, _ in events:
        if hash not in found:
            raise ConflictError("A file of this commit was never uploaded, or has been collected since. Push again.")
        if protocol.is_approval(path, found[hash]):
            raise RefusedError(f"Refused: nothing was pushed. Delete {path}. {protocol.NOT_A_PERSONS_KEY}", "policy")


def _verified(teams: Teams, project: str, body: bytes) -> Iterator[tuple[str, bytes]]:
    """Cuts an upload into its contents, and yields each with its hash once that is checked."""
    uploads, data = _parsed(Uploads, body)
    if sum(length for _, length, _ in uploads.contents) != len(data):
        raise InvalidInputError("The lengths do not add up to what was sent.")
    if len({hash for hash, _, _ in uploads.contents}) < len(uploads.contents):
        raise InvalidInputError("A content is given twice.")
    at = 0
    for hash, length, onto in uploads.contents:
        content = data[at : at + length]
        at += length
        if onto:
            start = teams.contents.get(project, [onto])
            if onto not in start:
                raise ConflictError("What this adds to has been replaced. Pull, then push again.")
            content = start[onto] + content
        if len(content) > protocol.TRAIL_BYTES:
            raise InvalidInputError(f"A content is over the limit of {protocol.TRAIL_BYTES >> 20} MiB.")
        if protocol.digest(content) != hash:
            raise InvalidInputError("A content does not have the hash that was given for it. Push again.")
        yield hash, content


def _parsed(shape: type[M], body: bytes) -> tuple[M, bytes]:
    """A body's header as `shape`, and the bytes that follow it."""
    try:
        header, contents = protocol.unpack(body)
        return shape.model_validate(header), contents
    except NewerFormatError:
        raise ApiError(400, "This server is older than your keepfs. Have it upgraded.", "newer_format") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise InvalidInputError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}.") from None


def _project_header(key: Key) -> dict[str, Any]:
    fields = {name: getattr(key.project, name) for name in ("id", "name", "used_bytes", "quota_bytes")}
    return {"project": {**fields, "read_only": key.read_only, "may_approve": key.is_persons}}


def _reply(header: dict[str, Any], contents: list[bytes] | None = None) -> Response:
    lengths = {} if contents is None else {"lengths": [len(content) for content in contents]}
    return Response(protocol.pack({**header, **lengths}, contents or ()), media_type=protocol.MEDIA_TYPE)
