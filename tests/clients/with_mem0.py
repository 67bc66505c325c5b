"""An application's calls to mem0's Python client, sync and async, in which only the host and the key are keepfs's."""

import asyncio
import inspect
import os

import httpx
import mem0
from mem0.exceptions import HTTP_STATUS_TO_EXCEPTION, MemoryNotFoundError, ValidationError

HOST = {"host": os.environ["HOST"], "api_key": os.environ["KEY"]}


async def application(client, user):
    async def call(method, *arguments, **options):
        result = getattr(client, method)(*arguments, **options)
        return await result if inspect.isawaitable(result) else result

    async def refusal(kind, *arguments, **options):
        try:
            await call(*arguments, **options)
        except kind as error:
            return str(error)
        except httpx.HTTPStatusError as error:  # the async client of 1.x leaves its errors as they are
            if HTTP_STATUS_TO_EXCEPTION[error.response.status_code] is not kind:
                raise
            return error.response.json()["detail"]
        raise AssertionError(f"{arguments} was not refused")

    own = {"filters": {"user_id": user}}
    added = await call("add", [{"role": "user", "content": "I live in Lyon."}], user_id=user, metadata={"on": "home"})
    id = added["results"][0]["id"]
    await call("add", "Likes green tea", user_id=user, run_id="r1", infer=False)

    hit = (await call("search", "Where do I live?", top_k=1, **own))["results"][0]
    assert (hit["id"], hit["memory"], hit["metadata"], hit["user_id"]) == (id, "I live in Lyon.", {"on": "home"}, user)
    page = await call("get_all", page=2, page_size=1, **own)
    assert (page["count"], page["next"], [each["id"] for each in page["results"]]) == (2, None, [id])

    await call("update", id, text="I live in Lille.")
    assert (await call("get", id))["memory"] == "I live in Lille."
    await call("delete", id)
    assert [line["event"] for line in await call("history", id)] == ["ADD", "UPDATE", "DELETE"]
    await refusal(MemoryNotFoundError, "get", id)

    assert "support rerank" in await refusal(ValidationError, "search", "tea", rerank=True, **own)
    await refusal(ValidationError, "delete_all", user_id=None)
    assert [each["memory"] for each in (await call("get_all", **own))["results"]] == ["Likes green tea"]
    await call("delete_all", **own if user == "bob" else {"user_id": user})
    assert (await call("get_all", **own))["results"] == []


asyncio.run(application(mem0.MemoryClient(**HOST), "ann"))
asyncio.run(application(mem0.AsyncMemoryClient(**HOST), "bob"))
try:
    mem0.MemoryClient(**HOST | {"api_key": "wrong"})
except ValueError as error:
    print(mem0.__version__, error)
