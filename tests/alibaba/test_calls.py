"""The back end, through the real SDK."""

from datetime import UTC, datetime

import pytest
from alibaba.fake_agentloop import KEY_SECRET, Reply
from support import TOKEN

from keepfs.errors import ConflictError, InvalidInputError, NotFoundError, ProviderError, RefusedError
from keepfs.tree.backend import Turn

CARD = "4111" + "1111" * 3


def said(text, role="user"):
    return [Turn(role=role, content=text)]


def test_the_life_of_a_store(backend, service):
    backend.create_store("notes")
    assert backend.stores() == ["notes"]
    assert backend.describe_store("notes")["regionId"] == "cn-hangzhou"
    backend.add("notes", said("用户 prefers dark mode"))
    [hit] = backend.search("notes", "dark themes", 20)
    assert (hit.text, hit.user, hit.agent, hit.score) == ("用户 prefers dark mode", "default_user", "fs_agent", 0.5)
    assert backend.memory("notes", hit.id).text == hit.text
    backend.delete_memory("notes", hit.id)
    assert backend.memories("notes") == []
    backend.delete_store("notes")
    assert service.stores == {}


def test_an_add_is_one_request_with_every_turn(backend, service):
    service.fill("notes")
    backend.add("notes", [*said("Tea?", "assistant"), *said("Yes.")], user="ann", agent="waiter")
    [request] = service.requests
    assert request.body == {
        "messages": [{"role": "assistant", "content": "Tea?"}, {"role": "user", "content": "Yes."}],
        "userId": "ann",
        "agentId": "waiter",
        "appId": "agentloop_memory_fs",
        "infer": True,
    }


def test_users_and_agents_have_their_own_memories(backend, service):
    service.fill("notes", "a", user="ann", agent="cook")
    service.fill("notes", "b", user="ann2", agent=None)
    assert (backend.users("notes"), backend.agents("notes")) == (["ann", "ann2"], ["cook"])
    assert [item.text for item in backend.memories("notes", user="ann2")] == ["b"]
    assert [item.text for item in backend.memories("notes", agent="cook")] == ["a"]
    assert backend.memories("notes", user="nobody") == []


def test_a_listed_memory_equals_the_one_that_is_read(backend, service):
    [id] = service.fill("notes", "a", metadata={"topic": "茶"}, appId="shop")
    assert backend.memories("notes") == [backend.memory("notes", id)]
    assert backend.memory("notes", id).details == {"appId": "shop", "metadata": {"topic": "茶"}}


@pytest.mark.parametrize(
    "time", ["2026-03-02T09:00:00Z", "2026-03-02T17:00:00+08:00", "2026-03-02 09:00:00", "1772442000", 1772442000000]
)
def test_times_in_any_likely_format(backend, service, time):
    service.fill("notes", "a", createdAt=time, updatedAt="soon")
    [item] = backend.memories("notes")
    assert (item.created, item.updated) == (datetime(2026, 3, 2, 9, tzinfo=UTC), None)


def test_what_is_absent_or_taken_says_so(backend, service):
    service.fill("notes")
    with pytest.raises(ConflictError, match="MemoryStoreAlreadyExist"):
        backend.create_store("notes")
    with pytest.raises(NotFoundError):
        backend.memories("other")
    with pytest.raises(NotFoundError):
        backend.delete_memory("notes", "m1")


@pytest.mark.parametrize("largest_page", [30, 200])
def test_listings_run_to_the_last_page(backend, service, largest_page):
    service.largest_page = largest_page
    names = [f"store{n:03}" for n in range(450)]
    for name in names:
        service.fill(name)
    ids = service.fill("store000", *map(str, range(450)))
    assert backend.stores() == names
    assert [item.id for item in backend.memories("store000")] == ids


def test_a_repeated_page_of_memories_ends_the_listing(backend, service):
    service.outage = Reply(200, {"results": [{"id": "m1", "memory": "a"}]})
    assert [item.id for item in backend.memories("notes")] == ["m1"]
    assert len(service.requests) == 2


def test_a_repeated_page_of_stores_is_an_error_unless_all_came(backend, service):
    page = {"memoryStores": [{"memoryStoreName": "a"}], "nextToken": "again"}
    service.outage = Reply(200, {**page, "total": 2})
    with pytest.raises(ProviderError, match="repeat"):
        backend.stores()
    assert len(service.requests) == 2
    service.outage = Reply(200, {**page, "total": 1})
    assert backend.stores() == ["a"]


def test_a_listing_past_the_limit_is_an_error_and_not_cut(backend, service, monkeypatch):
    monkeypatch.setattr("keepfs.alibaba.backend._PAGES", 2)
    service.fill("notes", *map(str, range(200)))
    assert len(backend.memories("notes")) == 200
    service.fill("notes", "one more")
    with pytest.raises(ProviderError, match="over 2 pages"):
        backend.memories("notes")


@pytest.mark.parametrize("name", ["a/b", "a?userId=b#c", "%2e%2e", "../notes", "记忆 库", "a+b*~", "...", "search"])
def test_names_stay_text_in_the_url(backend, service, name):
    service.fill("notes", "kept")
    service.fill(name, "gone", id=name)
    assert backend.memory(name, name).text == "gone"
    backend.delete_memory(name, name)
    backend.delete_store(name)
    assert (list(service.stores), service.texts("notes")) == (["notes"], ["kept"])


@pytest.mark.parametrize("name", ["", " ", ".", "..", "a\nb", "x" * 256, "caf\udce9"])
def test_a_delete_never_leaves_without_its_target(backend, service, name):
    with pytest.raises(InvalidInputError):
        backend.delete_memory("notes", name)
    with pytest.raises(InvalidInputError):
        backend.delete_store(name)
    assert service.requests == []


def test_an_empty_user_does_not_mean_everyone(backend, service):
    with pytest.raises(InvalidInputError, match="user"):
        backend.memories("notes", user="")
    assert service.requests == []


WAYS_OUT = {
    "text": lambda backend, secret: backend.add("notes", [*said("Hello."), *said(f"It is {secret} now")]),
    "role": lambda backend, secret: backend.add("notes", said("Hello.", role=secret)),
    "user": lambda backend, secret: backend.add("notes", said("Hello."), user=secret),
    "agent": lambda backend, secret: backend.memories("notes", agent=secret),
    "query": lambda backend, secret: backend.search("notes", f"who has {secret}", 20),
    "store": lambda backend, secret: backend.create_store(secret),
    "store described": lambda backend, secret: backend.describe_store(secret),
    "store deleted": lambda backend, secret: backend.delete_store(secret),
    "store searched": lambda backend, secret: backend.search(secret, "tea", 20),
    "id": lambda backend, secret: backend.memory("notes", secret),
    "id deleted": lambda backend, secret: backend.delete_memory("notes", secret),
}


@pytest.mark.parametrize("way", WAYS_OUT)
def test_no_secret_leaves(backend, service, way):
    service.fill("notes")
    for secret in (TOKEN, CARD, KEY_SECRET):
        with pytest.raises(RefusedError, match=f"the {way.split()[0]} holds") as refusal:
            WAYS_OUT[way](backend, secret)
        assert secret not in str(refusal.value)
        assert not service.received(secret)


def test_an_id_of_the_service_may_look_like_a_card_number(backend, service):
    service.fill("notes", "a", id=CARD)
    backend.delete_memory("notes", CARD)
    assert service.texts("notes") == []


def test_a_text_past_the_limit_is_not_sent(backend, service):
    with pytest.raises(InvalidInputError, match="limit"):
        backend.add("notes", said("word " * 200_000))
    assert service.requests == []
