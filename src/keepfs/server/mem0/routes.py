"""The routes that mem0's clients call: `/v3` for today's, and `/v1` and `/v2` for the major version before."""

import json
import time
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute

from keepfs.errors import InvalidInputError, KeepfsError
from keepfs.model import limits
from keepfs.server.api.access import service_for
from keepfs.server.control.errors import ApiError, as_api_error
from keepfs.server.mem0.calls import Calls
from keepfs.server.mem0.memories import Json
from keepfs.server.mem0.shapes import Mem0Add, Mem0List, Mem0Paging, Mem0Search, Mem0Update, Options, Scoped

_POLL_SECONDS = 0.2


class _Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def answer(request: Request) -> Response:
            try:
                if len(request.query_params.multi_items()) > len(request.query_params):
                    raise InvalidInputError("An option is given twice, or as a list. Give one value, or use filters.")
                return await handler(request)
            except (ApiError, KeepfsError, RequestValidationError) as error:
                refusal = as_api_error(error)
                text = refusal.detail.removeprefix("The body: ")
                body = {"error": refusal.code, "error_description": text, "detail": text}  # the clients show `detail`
                return _json(body, refusal.status_code, refusal.headers)

        return answer


router = APIRouter(tags=["mem0"], route_class=_Route, generate_unique_id_function=lambda route: f"mem0_{route.name}")


def install(app: FastAPI) -> None:
    app.state.body_limits.update({f"/v{version}/memories/": limits.REQUEST_BYTES for version in "123"})
    app.include_router(router)


def _caller(request: Request) -> Calls:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    service = service_for(request, secret.strip() if scheme.lower() in ("token", "bearer") else "")
    return Calls(service, request.app.state.teams)


Caller = Annotated[Calls, Depends(_caller)]
Paging = Annotated[Mem0Paging, Query()]


@router.get("/v1/ping/")
def ping(caller: Caller) -> Response:
    """Checks the key, which the clients send as `Authorization: Token KEY`."""
    # The TypeScript client pings before every call until it has a `user_email`. It goes into mem0's telemetry.
    return _json({"status": "ok", "org_id": "keepfs", "project_id": caller.key.project.id, "user_email": "keepfs"})


@router.post("/v3/memories/add/")
async def add(caller: Caller, body: Mem0Add) -> Response:
    return _json(await _added(caller, body))


@router.post("/v1/memories/")
async def add_v1(caller: Caller, body: Mem0Add) -> Response:
    added = await _added(caller, body)
    return _json(added if body.output_format == "v1.1" else added["results"])


@router.get("/v1/event/{event_id}/")
def event(caller: Caller, event_id: str) -> Response:
    return _json(caller.event(event_id))


@router.post("/v3/memories/search/")
def search(caller: Caller, body: Mem0Search) -> Response:
    return _json({"results": _only(body.fields, caller.search(body))})


@router.post("/v1/memories/search/", name="search_v1")
@router.post("/v2/memories/search/", name="search_v2")
def earlier_search(caller: Caller, body: Mem0Search) -> Response:
    return _listed(body, _only(body.fields, caller.search(body)))


@router.post("/v3/memories/")
def get_all(request: Request, caller: Caller, body: Mem0List, paging: Paging) -> Response:
    return _page(request, caller, body.model_copy(update=paging.model_dump(exclude_none=True)))


@router.post("/v2/memories/")
def get_all_v2(request: Request, caller: Caller, body: Mem0List, paging: Paging) -> Response:
    return get_all_v1(request, caller, body.model_copy(update=paging.model_dump(exclude_none=True)))


@router.get("/v1/memories/")
def get_all_v1(request: Request, caller: Caller, asked: Annotated[Mem0List, Query()]) -> Response:
    if asked.page or asked.page_size:
        return _page(request, caller, asked)
    return _listed(asked, _only(asked.fields, caller.get_all(asked)))


@router.get("/v1/memories/{memory_id}/")
def get(caller: Caller, memory_id: str) -> Response:
    return _json(caller.get(memory_id))


@router.put("/v1/memories/{memory_id}/")
def update(caller: Caller, memory_id: str, body: Mem0Update) -> Response:
    return _json(caller.update(memory_id, body))


@router.get("/v1/memories/{memory_id}/history/")
def history(caller: Caller, memory_id: str) -> Response:
    return _json(caller.history(memory_id))


@router.delete("/v1/memories/{memory_id}/")
def delete(caller: Caller, memory_id: str, _: Annotated[Options, Query()]) -> Response:
    """Forgets a memory. Its history stays."""
    caller.delete(memory_id)
    return _json({"message": "Memory deleted successfully!"})


@router.delete("/v1/memories/")
def delete_all(caller: Caller, asked: Annotated[Scoped, Query()]) -> Response:
    """Purges the memories of an entity, with their history."""
    return _json({"message": "Memories deleted successfully!", "count": caller.delete_all(asked.condition())})


@router.delete("/v2/entities/user/{user_id:path}/")
def delete_user(caller: Caller, user_id: str) -> Response:
    """Purges a user."""
    return _json({"message": "Entity deleted successfully!", "count": caller.delete_user(user_id)})


async def _added(caller: Calls, asked: Mem0Add) -> Json:
    """With `async_mode` off it waits for the model's facts, and holds no thread meanwhile."""
    added = await run_in_threadpool(caller.add, asked)
    deadline = time.monotonic() + limits.JOB_WAIT_SECONDS
    while asked.async_mode is False and added["status"] in ("PENDING", "RUNNING") and time.monotonic() < deadline:
        await anyio.sleep(_POLL_SECONDS)
        added |= await run_in_threadpool(caller.event, added["event_id"])
    return added


def _page(request: Request, caller: Calls, asked: Mem0List) -> Response:
    found, page, size = caller.get_all(asked), asked.page or 1, asked.page_size or limits.DEFAULT_PAGE

    def link(to: int) -> str:
        return str(request.url.include_query_params(page=to, page_size=size))

    return _json(
        {
            "count": len(found),
            "next": link(page + 1) if page * size < len(found) else None,
            "previous": link(page - 1) if page > 1 else None,
            "results": _only(asked.fields, found[(page - 1) * size : page * size]),
        }
    )


def _only(fields: list[str] | None, found: list[Json]) -> list[Json]:
    return [{name: each[name] for name in ("id", *fields) if name in each} for each in found] if fields else found


def _listed(asked: Scoped, found: list[Json]) -> Response:
    return _json({"results": found} if asked.output_format == "v1.1" else found)


def _json(answer: object, status: int = 200, headers: Any = None) -> Response:
    body = json.dumps(answer, ensure_ascii=False, default=lambda moment: moment.isoformat())
    return Response(body.encode(errors="replace"), status, headers, "application/json")
