"""What mem0's options mean, through the requests that its clients send. test_clients.py runs the clients themselves."""

import json
from urllib.parse import quote

import pytest
from api.applications import Application
from fake_vendors import FakeOpenAI, notes_where_people_live
from servers import Server

from keepfs import Memory
from keepfs.sources import import_path

pytestmark = pytest.mark.slow


class Mem0:
    def __init__(self, app, key=None):
        self._http, self._headers = app.http, {"Authorization": f"Token {key or app.key}"}

    def send(self, method, path, body=None, **params):
        return self._http.request(method, path, json=body, params=params, headers=self._headers)

    def ok(self, *request, **params):
        reply = self.send(*request, **params)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def add(self, text, **options):
        return self.ok("POST", "/v3/memories/add/", {"messages": text, **options})["results"][0]["id"]

    def texts(self, filters):
        return {each["memory"] for each in self.ok("POST", "/v3/memories/", {"filters": filters})["results"]}

    def search(self, query, filters, **options):
        return self.ok("POST", "/v3/memories/search/", {"query": query, "filters": filters, **options})["results"]


@pytest.fixture
def mem0(app):
    return Mem0(app)


def test_entities_and_filters_select_what_they_say(app, mem0):
    tea = mem0.add("tea", user_id="ann", metadata={"n": 1, "tags": ["hot"]}, timestamp=1_700_000_000)
    mem0.add("Jam", user_id="ann", agent_id="cook", metadata={"n": 2, "on": True})
    mem0.add("oat", user_id="ann", agent_id="cook", run_id="r1", metadata={"on": 1})
    mem0.add("rye", filters={"user_id": "bob", "agent_id": "cook"})
    mem0.add("fig", agent_id="cook")
    mem0.add("nut", run_id="r2")
    app.memory.remember("Parcels are sent by post.")
    ann = {"user_id": "ann"}
    for filters, texts in [
        (ann, "tea Jam oat"),
        (ann | {"agent_id": "cook"}, "Jam oat"),
        (ann | {"agent_id": None}, "tea"),
        ({"AND": [ann, {"run_id": "*"}]}, "oat"),
        ({"agent_id": "cook"}, "fig"),
        ({"agent_id": "*"}, "fig"),
        ({"run_id": "r2"}, "nut"),
        ({"OR": [ann, {"agent_id": "cook"}]}, "tea Jam oat fig"),
        ({"user_id": "*", "agent_id": "cook"}, "Jam oat rye"),
        ({"user_id": {"in": ["bob", "nobody"]}}, "rye"),
        (ann | {"NOT": [{"agent_id": "cook"}]}, "tea"),
        (ann | {"metadata": {"on": True}}, "Jam"),
        (ann | {"metadata": {"n": {"gte": 1, "lt": 2}}}, "tea"),
        (ann | {"metadata": {"n": {"ne": 1}}}, "Jam oat"),
        (ann | {"metadata.tags": "hot"}, "tea"),
        (ann | {"created_at": {"lte": "2023-11-14"}}, "tea"),
        (ann | {"created_at": {"gt": "2023-11-14T22:13:20Z"}}, "Jam oat"),
        (ann | {"keywords": {"icontains": "jAM"}}, "Jam"),
        (ann | {"memory_ids": [tea]}, "tea"),
    ]:
        assert mem0.texts(filters) == {*texts.split()}, filters
    assert [hit.text for hit in app.memory.for_user("bob").recall("fig nut parcels")] == ["Parcels are sent by post."]
    assert mem0.search("parcels", ann) == []


def test_a_search_fills_top_k_from_what_passes_and_its_scores_fall(mem0):
    many = [{"role": "user", "content": f"Parcel number {n} is a parcel."} for n in range(30)]
    mem0.add(many, user_id="ann")
    mem0.add("Last spring somebody left one parcel in the rain by the shed.", user_id="ann", run_id="r")
    assert "shed" in mem0.search("parcel", {"user_id": "ann", "run_id": "r"}, top_k=1)[0]["memory"]
    scores = [hit["score"] for hit in mem0.search("parcel number 7", {"user_id": "ann"}, top_k=20)]
    assert len(scores) == 20
    assert 1 >= scores[0] > scores[-1] >= 0
    assert scores == sorted(scores, reverse=True)
    best = mem0.search("parcel number 7", {"user_id": "ann"}, threshold=scores[0], fields=["memory"], top_k=20)
    assert len(best) < 20
    assert best[0].keys() == {"id", "memory"}


def test_an_id_outlives_updates_and_no_version_returns_after_a_delete(app, mem0):
    id = mem0.add("User: my seat is 4A", user_id="ann", metadata={"a": 1}, infer=False, timestamp=1_700_000_000)
    mem0.add("I like tea", user_id="ann")
    path = f"/v1/memories/{id}/"
    assert mem0.ok("GET", path)["memory"] == "User: my seat is 4A"
    for change in ({"text": "I like tea"}, {"metadata": {"b": 2}}, {"text": "Seat: 9C"}, {"text": "Seat: 9C"}):
        assert mem0.ok("PUT", path, change)["id"] == id
    assert mem0.send("PUT", path, {"text": "password = hunter2hunter2X9!"}).status_code == 403
    now = mem0.ok("GET", path)
    assert (now["memory"], now["metadata"]) == ("Seat: 9C", {"a": 1, "b": 2})
    assert now["created_at"].startswith("2023-11-14")
    assert now["updated_at"] > now["created_at"]
    assert mem0.ok("POST", "/v3/memories/", {"filters": {"user_id": "ann"}})["results"][1] == now
    assert mem0.search("seat", {"user_id": "ann"})[0]["id"] == id

    mem0.ok("DELETE", path)
    assert [mem0.send(method, path, {"text": "x"}).status_code for method in ("GET", "PUT", "DELETE")] == [404] * 3
    assert mem0.texts({"user_id": "ann"}) == {"I like tea"}
    assert [(line["event"], line["new_memory"]) for line in mem0.ok("GET", f"{path}history/")] == [
        ("ADD", "User: my seat is 4A"),
        ("UPDATE", "I like tea"),
        ("UPDATE", "I like tea"),
        ("UPDATE", "Seat: 9C"),
        ("DELETE", None),
    ]
    again = mem0.add("User: my seat is 4A", user_id="ann", metadata={"a": 1}, infer=False, timestamp=1_700_000_000)
    assert mem0.ok("GET", f"/v1/memories/{again}/")["memory"] == "User: my seat is 4A"


def test_with_no_model_the_turns_are_the_memories(mem0):
    chat = [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": "My IBAN is DE89 3704 0044 0532 0130 00 and I live in Lyon."},
        {"role": "assistant", "content": "I suggest the market."},
    ]
    added = mem0.ok("POST", "/v3/memories/add/", {"messages": chat, "user_id": "ann"})
    said, answered = (each["memory"] for each in added["results"])
    assert (said[:7], "Lyon" in said, "3704" in said) == ("My IBAN", True, False)
    assert answered == "Assistant: I suggest the market."
    assert "withheld" in added["message"]
    event = mem0.ok("GET", f"/v1/event/{added['event_id']}/")
    assert (event["status"], event["results"]) == ("SUCCEEDED", added["results"])
    longer = mem0.ok("POST", "/v3/memories/add/", {"messages": [*chat, "Thanks."], "user_id": "ann"})
    assert [each["event"] for each in longer["results"]] == ["NOOP", "NOOP", "ADD"]

    ids = [mem0.add("Same words", user_id="ann", **how) for how in ({}, {"agent_id": "a"}, {"run_id": "a"})]
    ids += [mem0.add("Same words", user_id="ann", infer=False, metadata={"n": n}) for n in (1, 2)]
    assert len(set(ids)) == 5


def test_with_a_model_the_facts_are_the_memories(tmp_path):
    with FakeOpenAI() as model:
        model.says = notes_where_people_live
        settings = {"facts_provider": "openai", "facts_model": "m", "facts_base_url": model.base_url}
        with Server(tmp_path, env={"KEEPFS_MEANING": "off"}, **settings) as server, Application(server) as app:
            mem0, ann = Mem0(app), {"user_id": "ann", "agent_id": "cook", "metadata": {"n": 1}}
            id = mem0.add("I live in Lyon", async_mode=False, **ann)
            added = mem0.ok("POST", "/v3/memories/add/", {"messages": "I moved to Lille", **ann})
            assert (added["status"], added["results"]) == ("PENDING", [])
            app.memory.jobs.wait(added["event_id"])
            event = mem0.ok("GET", path := f"/v1/event/{added['event_id']}/")
            assert event["status"] == "SUCCEEDED"
            assert [(each["id"], each["event"]) for each in event["results"]] == [(id, "UPDATE")]
            assert Mem0(app, app.memory.keys.create("bob").key).send("GET", path).status_code == 404

            mem0.add("I moved to Nice", infer=False, **ann)
            assert mem0.texts(ann) == {"Lives in Lille", "I moved to Nice"}
            assert mem0.ok("GET", f"/v1/memories/{id}/")["memory"] == "Lives in Lille"
            mem0.ok("DELETE", f"/v1/memories/{id}/")
            assert [hit["memory"] for hit in mem0.search("Lyon Lille Nice", ann)] == ["I moved to Nice"]
            mem0.ok("DELETE", "/v1/memories/", user_id="ann", agent_id="cook")
            assert list(app.memory.export()) == []


def test_delete_all_erases_what_it_names_and_never_everything(app, mem0):
    old = mem0.add("tea", user_id="ann", run_id="r1")
    mem0.ok("PUT", f"/v1/memories/{old}/", {"text": "chai"})
    mem0.add("tea", user_id="ann", run_id="r2", metadata={"keep": False})
    mem0.add("jam", user_id="ann", agent_id="cook")
    mem0.add("rye", user_id="b/ob")
    mem0.add("fig", agent_id="cook")
    before = list(app.memory.export())
    for params in [
        {},
        {"user_id": ""},
        {"user_id": "*"},
        {"user_id": ["ann", "bob"]},
        {"userid": "ann"},
        {"org_id": "o", "project_id": "p"},
        {"metadata": "{'keep': False}"},
        {"user_id": "ann", "run_id": ""},
        {"user_id": "ann", "filters": "[object Object]"},
        *(
            {"filters": repr(each)}
            for each in ({}, {"user_id": None}, {"AND": []}, {"NOT": {"user_id": "x"}}, {"OR": [{"run_id": "r1"}, {}]})
        ),
        {"filters": repr({"user_id": {"ne": "x"}})},
    ]:
        assert mem0.send("DELETE", "/v1/memories/", **params).status_code == 400, params
    assert list(app.memory.export()) == before

    def left_after(**params):
        mem0.ok("DELETE", "/v1/memories/", **params)
        return sorted(line["text"].removeprefix("User: ") for line in app.memory.export())

    assert left_after(run_id="r1") == ["fig", "jam", "rye", "tea"]
    assert left_after(agent_id="cook") == ["jam", "rye", "tea"]
    assert left_after(user_id="ann", metadata="{'keep': False}") == ["jam", "rye"]
    assert left_after(filters="{'user_id': 'ann'}") == ["rye"]
    mem0.ok("DELETE", f"/v2/entities/user/{quote('b/ob', safe='')}/")
    assert list(app.memory.export()) == []
    mem0.add("rye", user_id="b/ob")
    assert mem0.texts({"user_id": "b/ob"}) == {"rye"}


def test_what_cannot_be_honoured_is_refused_by_name(app, mem0):
    id = mem0.add("tea", user_id="ann", enable_graph=False, categories=[], org_id="o", version="v2")
    ann, add, search = {"user_id": "ann"}, "/v3/memories/add/", "/v3/memories/search/"
    nested = ann
    for _ in range(50):
        nested = {"AND": [nested]}
    for method, path, body, named in [
        ("POST", add, ann | {"messages": "jam", "custom_instructions": "Be brief"}, "custom_instructions"),
        ("POST", add, ann | {"messages": "jam", "expiration_date": "2999-01-01"}, "expiration_date"),
        ("POST", add, ann | {"messages": "jam", "timestamp": 1e18}, "timestamp"),
        ("POST", add, {"messages": "jam"}, "user_id"),
        ("POST", add, {"messages": "jam", "user_id": None, "agent_id": "cook"}, "user_id"),
        ("POST", add, {"messages": "jam", "user_id": "mem0-no-user-1"}, "user_id"),
        ("POST", search, ann | {"query": "tea", "rerank": True}, "rerank"),
        ("POST", search, {"query": "tea"}, "user_id"),
        ("POST", search, {"query": "tea", "filters": ann | {"categories": {"in": ["food"]}}}, "categories"),
        ("POST", search, {"query": "tea", "filters": {"user_id": {"like": "a"}}}, "like"),
        ("POST", search, {"query": "tea", "filters": ann | {"created_at": {"gt": []}}}, "created_at"),
        ("POST", search, {"query": "tea", "filters": nested}, "filters"),
        ("POST", "/v3/memories/", ann | {"show_expired": True}, "show_expired"),
        ("PUT", f"/v1/memories/{id}/", {"text": "jam", "timestamp": 5}, "timestamp"),
    ]:
        reply = mem0.send(method, path, body)
        assert (reply.status_code, named in reply.json()["detail"]) == (400, True), reply.text
    assert "delete_linked" in mem0.send("DELETE", f"/v1/memories/{id}/", delete_linked=True).json()["detail"]
    assert [line["text"] for line in app.memory.export()] == ["User: tea"]


def test_a_users_key_stays_bound(app, mem0):
    others = [mem0.add("rye", user_id="bob"), mem0.add("fig", agent_id="cook"), app.memory.remember("We use post.").id]
    ann = Mem0(app, app.memory.keys.create("ann").key)
    ann.add("tea", agent_id="cook")
    assert mem0.texts({"user_id": "ann"}) == {"tea"}
    assert [ann.texts(each) for each in ({}, {"user_id": "*"}, {"agent_id": "cook"})] == [{"tea"}] * 3
    for refused in (
        ann.send("POST", "/v3/memories/add/", {"messages": "x", "user_id": "bob"}),
        ann.send("POST", "/v3/memories/", {"filters": {"OR": [{"user_id": "ann"}, {"user_id": "bob"}]}}),
        ann.send("DELETE", "/v1/memories/", user_id="bob"),
        ann.send("DELETE", "/v2/entities/user/bob/"),
    ):
        assert refused.status_code == 403
    for id in others:
        paths = [("GET", f"/v1/memories/{id}/history/"), ("GET", f"/v1/event/{id}-{id}/")]
        for method, path in (*paths, *((method, f"/v1/memories/{id}/") for method in ("GET", "PUT", "DELETE"))):
            assert ann.send(method, path, {"text": "x"}).status_code == 404
    assert ann.send("DELETE", "/v1/memories/").status_code == 400
    assert ann.ok("DELETE", "/v1/memories/", agent_id="cook")["count"] == 1
    assert len(list(app.memory.export())) == 3


def test_what_was_imported_from_mem0_is_served_with_its_fields(app, mem0, tmp_path):
    fields = {"memory": "Likes tea", "user_id": "ann", "agent_id": "cook", "run_id": "r", "metadata": {"n": 1}}
    (tmp_path / "mem0.json").write_text(json.dumps({"results": [{"id": "1", "hash": "h", **fields}]}))
    with Memory.init(tmp_path / "store") as store:
        import_path(store, tmp_path / "mem0.json", format="mem0")
        store.sync.login(app.server.url, app.new_key())
        store.sync.push()
    (hit,) = mem0.search("tea", {"user_id": "ann", "agent_id": "cook"})
    assert {name: hit[name] for name in fields} == fields


def test_the_default_user_of_mem0s_examples_is_a_user_like_any_other(app, mem0):
    shared = app.memory.remember("Parcels are sent by post.").id
    path = f"/v1/memories/{mem0.add('I like tea', user_id='default_user')}/"
    assert mem0.ok("PUT", path, {"text": "I like coffee"})["user_id"] == "default_user"
    assert (mem0.texts({"user_id": "*"}), mem0.texts({"user_id": "ann"})) == ({"I like coffee"}, set())
    assert mem0.send("GET", f"/v1/memories/{shared}/").status_code == 404
    mem0.ok("DELETE", "/v1/memories/", user_id="default_user")
    assert [line["id"] for line in app.memory.export()] == [shared]


@pytest.mark.parametrize(
    ("format", "entities"), [("mem0-clients", ("agent_id", "run_id", "app_id")), ("mem0", ("run_id",))]
)
def test_what_was_imported_with_no_user_is_its_entitys_and_no_users(app, mem0, tmp_path, format, entities):
    records = [{"id": name, "memory": f"The {name} likes tea", "user_id": None, name: "x"} for name in entities]
    (tmp_path / "mem0.json").write_text(json.dumps({"results": records}))
    with Memory.init(tmp_path / "store") as store:
        import_path(store, tmp_path / "mem0.json", format=format)
        store.sync.login(app.server.url, app.new_key())
        store.sync.push()
    assert [mem0.texts({name: "x"}) for name in entities] == [{record["memory"]} for record in records]
    assert app.memory.for_user("ann").recall("likes tea") == []
