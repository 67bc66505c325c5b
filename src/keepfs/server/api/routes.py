"""The routes of the memory API. Each takes a key that was made with `--api`, which alone says what project is meant.

All are POST, so that no user's id and no query is ever in a URL, where proxies would log it.
"""

import json
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Depends, FastAPI, Header, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import StreamingResponse
from fastapi.routing import APIRoute

from keepfs.errors import InvalidInputError, KeepfsError
from keepfs.model import limits
from keepfs.model.jobs import Job
from keepfs.model.reports import FileConflict, Page, Purge, UserKey
from keepfs.model.results import Added, Briefing, Entry, Hit, Saved
from keepfs.server.api import shapes
from keepfs.server.api.access import USER_REQUESTS_PER_MINUTE, service_for
from keepfs.server.api.service import Service
from keepfs.server.api.shapes import reply, schema_of
from keepfs.server.control.access import Bearer, RateLimiter
from keepfs.server.control.errors import with_details

PREFIX = "/v1/memory"
_LINES = "application/x-ndjson"
_LINES_A_CHUNK = 200
_DAMAGE = "Files are damaged on the server, so memories may be missing. Its operator can run `keepfs admin fsck`."


class _Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def answer(request: Request) -> Response:
            try:
                response = await handler(request)
            except KeepfsError as error:
                raise with_details(error) from None
            except RequestValidationError as error:
                if not (wrong := _wrong_field(error.errors())):
                    raise
                raise with_details(wrong) from None
            if request.state.caller.met_damage:
                response.headers["Keepfs-Warning"] = _DAMAGE
            return response

        return answer


router = APIRouter(prefix=PREFIX, tags=["memory"], route_class=_Route)


def install(app: FastAPI) -> None:
    app.state.user_requests = RateLimiter(USER_REQUESTS_PER_MINUTE)
    app.state.body_limits[f"{PREFIX}/"] = limits.REQUEST_BYTES
    app.include_router(router)


def _caller(request: Request, secret: Bearer) -> Service:
    request.state.caller = caller = service_for(request, secret)
    return caller


Caller = Annotated[Service, Depends(_caller)]
Once = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        description="For a day, the same request with this key gets the first answer and does nothing more",
    ),
]

_Memories = reply("Memories", memories=list[Entry])
_Review = reply("Review", held=list[Entry], conflicts=list[list[Entry]], files=list[FileConflict], next=str | None)


@router.post("/remember", response_model=schema_of(Saved))
def remember(caller: Caller, body: shapes.RememberRequest, once: Once = None) -> Response:
    """Takes a text through the gate. Once this answers, every server has it. A secret is refused."""
    return _json(caller.remember(**body, idempotency_key=once))


@router.post("/add", response_model=schema_of(Added))
def add(caller: Caller, body: shapes.AddRequest, once: Once = None) -> Response:
    """Keeps chat messages as episodes, with their secrets withheld. Those that were sent before are not doubled."""
    return _json(caller.add(**body, idempotency_key=once))


@router.post("/job", response_model=schema_of(Job))
async def job(caller: Caller, body: shapes.JobRequest) -> Response:
    """The job that extracts facts from what `add` kept."""
    deadline, pause = time.monotonic() + body.pop("wait", 0), 0.05
    while (found := await anyio.to_thread.run_sync(partial(caller.job, **body)))["due"]:
        if (left := deadline - time.monotonic()) <= 0:
            break
        await anyio.sleep(min(pause := min(1.5 * pause, 0.5), left))
    return _json(found)


@router.post("/job/retry", response_model=schema_of(Job))
def retry_job(caller: Caller, body: shapes.IdRequest) -> Response:
    """Runs a job now that has failed, or that waits after a failure."""
    return _json(caller.retry_job(**body))


@router.post("/recall", response_model=reply("Hits", hits=list[Hit]))
def recall(caller: Caller, body: shapes.RecallRequest) -> Response:
    """The memories that best answer a query, best first."""
    return _json(caller.recall(**body))


@router.post("/context", response_model=schema_of(Briefing))
def context(caller: Caller, body: shapes.ContextRequest) -> Response:
    """A briefing to put in a prompt."""
    return _json(caller.context(**body))


@router.post("/show", response_model=schema_of(Entry))
def show(caller: Caller, body: shapes.IdRequest) -> Response:
    """One memory, whatever its status."""
    return _json(caller.show(**body))


@router.post("/update", response_model=schema_of(Saved))
def update(caller: Caller, body: shapes.UpdateRequest, once: Once = None) -> Response:
    """Supersedes a memory with a version that differs only in what is given. The answer has the new id."""
    return _json(caller.update(**body, idempotency_key=once))


@router.post("/history", response_model=_Memories)
def history(caller: Caller, body: shapes.IdRequest) -> Response:
    """A memory with all its earlier and later versions, oldest first."""
    return _json(caller.history(**body))


@router.post("/list", response_model=schema_of(Page))
def list_memories(caller: Caller, body: shapes.ListRequest) -> Response:
    """A page of memories, newest first, or with `all_users` user by user. Go on until `next` is null."""
    return _json(caller.list(**body))


@router.post("/forget", response_model=_Memories)
def forget(caller: Caller, body: shapes.ForgetRequest, once: Once = None) -> Response:
    """Takes memories out of recall. Their texts stay, and `restore` undoes it."""
    return _by_ids(caller.forget, body, once)


@router.post("/restore", response_model=_Memories)
def restore(caller: Caller, body: shapes.IdsRequest, once: Once = None) -> Response:
    """Brings back memories that were forgotten."""
    return _by_ids(caller.restore, body, once)


@router.post("/purge", response_model=schema_of(Purge))
def purge(caller: Caller, body: shapes.PurgeRequest, once: Once = None) -> Response:
    """Erases memories, or a whole user, for good."""
    return _by_ids(caller.purge, body, once)


@router.post(
    "/export", response_class=StreamingResponse, responses={200: {"content": {_LINES: {"schema": {"type": "string"}}}}}
)
def export(caller: Caller, body: shapes.ExportRequest) -> Response:
    """Every memory with its history, as the JSON Lines that `keepfs import` reads. By default it has every user's."""
    return StreamingResponse(_in_chunks(caller.export(**body)), media_type=_LINES)


@router.post("/review", response_model=_Review)
def review(caller: Caller, body: shapes.ReviewRequest) -> Response:
    """Held memories and conflicts. By default it has every user's: go on until `next` is null."""
    return _json(caller.review(**body))


@router.post("/review/approve", response_model=_Memories)
def approve(caller: Caller, body: shapes.IdsRequest, once: Once = None) -> Response:
    """Lets held memories into recall. It takes a member's own key."""
    return _by_ids(caller.approve, body, once)


@router.post("/review/reject", response_model=_Memories)
def reject(caller: Caller, body: shapes.IdsRequest, once: Once = None) -> Response:
    """Keeps held memories out of recall, and takes them off the list."""
    return _by_ids(caller.reject, body, once)


@router.post("/review/resolve", response_model=_Memories)
def resolve(caller: Caller, body: shapes.ResolveRequest, once: Once = None) -> Response:
    """Settles a conflict for one side. The answer has the new copy of it, which supersedes them all."""
    return _json(caller.resolve(**body, idempotency_key=once))


@router.post("/review/keep-both", response_model=_Memories)
def keep_both(caller: Caller, body: shapes.KeepBothRequest, once: Once = None) -> Response:
    """Says that the sides of a conflict hold together."""
    return _json(caller.keep_both(**body, idempotency_key=once))


@router.post("/keys", response_model=schema_of(UserKey))
def create_user_key(caller: Caller, body: shapes.UserKeyRequest) -> Response:
    """Makes a key that reaches one user, for their device or agent. It ends with the key that made it."""
    return _json(caller.create_key(**body))


@router.post("/keys/revoke", response_model=reply("Revoked", revoked=list[str]))
def revoke_user_keys(caller: Caller, body: shapes.RevokeKeysRequest) -> Response:
    """Ends the keys that are bound to a user, at once and on every server. The answer has their ids."""
    return _json(caller.revoke_keys(**body))


def _wrong_field(problems: Sequence[Mapping[str, Any]]) -> KeepfsError | None:
    """The error for the first field that does not fit its schema, if it is one field. It never quotes the value."""
    first = problems[0]
    if len(first["loc"]) < 2 or not isinstance(name := first["loc"][1], str):
        return None
    name = name[:40].encode(errors="replace").decode()
    if first["type"] == "extra_forbidden":
        message = f"{name} is not a field of this route. Your own fields go in `extra`, and /openapi.json has the rest."
    elif first["type"] == "missing":
        message = f"{name} is missing."
    elif first["input"] is None:
        message = f"{name} is null. Give it a value, or leave it out."
    else:  # a field that may have several types has a problem for each, and the deepest is the one that was meant
        meant = max(
            (each for each in problems if each["loc"][:2] == first["loc"][:2]), key=lambda each: len(each["loc"])
        )
        message = f"{name}: {meant['msg'].rstrip('.')}."
    return InvalidInputError(message).about(name)


def _by_ids(method: Callable[..., object], body: Any, once: str | None) -> Response:
    return _json(method(*body.pop("ids", ()), **body, idempotency_key=once))


def _json(answer: object) -> Response:
    return Response(_encoded(answer), media_type="application/json")


def _encoded(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def _in_chunks(lines: Iterator[object]) -> Iterator[bytes]:
    while chunk := b"".join(_encoded(line) + b"\n" for line in islice(lines, _LINES_A_CHUNK)):
        yield chunk
