"""Idempotency keys, retries, users' keys, limits, and what the server tells its operator."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import backends
import pytest
import zstandard
from api.applications import Application
from servers import Server
from support import Command
from sync.relay import Relay
from sync.teamwork import at_rest

from keepfs import ConflictError, InvalidInputError, KeepfsWarning, Memory, NotFoundError, ProviderError, RefusedError


def test_a_replay_gives_the_first_answer_and_another_request_is_refused(app):
    ann = app.memory.for_user("ann")
    old = ann.remember("The parcel limit is 30 kg.")
    first = ann.remember("The parcel limit is 20 kg.", idempotency_key="a")
    assert (first.outcome, first.rivals[0].id) == ("stored", old.id)
    assert ann.remember("The parcel limit is 20 kg.", idempotency_key="a") == first
    moved = ann.update(first.id, "Parcels may weigh anything.", idempotency_key="b")
    assert ann.update(first.id, "Parcels may weigh anything.", idempotency_key="b") == moved
    for other in (
        lambda: ann.remember("Is vegan.", idempotency_key="a"),
        lambda: ann.forget(old.id, idempotency_key="a"),
    ):
        with pytest.raises(ConflictError, match="used for another request"):
            other()
    assert len(ann.list(all=True)) == 3

    ann.forget(moved.id, idempotency_key="c")
    ann.restore(moved.id)
    assert [entry.id for entry in ann.forget(moved.id, idempotency_key="c")] == [moved.id]
    assert ann.show(moved.id).status.lifecycle == "active"


def test_a_refused_write_leaves_its_key_free_and_each_users_keys_are_their_own(app):
    with pytest.raises(InvalidInputError):
        app.memory.remember("Is vegan.", kind="diet", idempotency_key="1")
    app.memory.remember("Shops open at nine.", idempotency_key="1")
    for user in ("ann", "bob"):
        with app.connect(app.memory.keys.create(user).key) as theirs:
            assert theirs.show(theirs.remember("Is vegan.", idempotency_key="1").id).user == user


def test_no_text_outlives_a_purge_and_a_replay_does_not_bring_it_back(app):
    ann = app.memory.for_user("ann")
    old = ann.remember("Samarkand parcels have a limit of 30 kg.")
    new = ann.remember("Samarkand parcels have a limit of 20 kg.", idempotency_key="a")
    tagged = ann.update(old.id, tags="x", idempotency_key="b")
    purge = app.memory.purge(user="ann", idempotency_key="c")
    assert purge.clean
    again = ann.remember("Samarkand parcels have a limit of 20 kg.", idempotency_key="a")
    retagged = ann.update(old.id, tags="x", idempotency_key="b")
    assert (again.id, retagged.id, ann.list(all=True)) == (new.id, tagged.id, [])
    assert "samarkand" not in repr([purge, again, retagged]).lower()
    ann.remember("Has signed up again.")
    assert app.memory.purge(user="ann", idempotency_key="c") == purge
    assert len(ann.list()) == 1
    assert b"samarkand" not in at_rest(app.server).lower()


def test_a_lost_reply_is_retried_and_doubles_nothing(app):
    saved = app.memory.remember("Lives in Lyon.", user="ann")
    with Relay(app.server.url) as relay, Memory.connect(relay.url, app.key) as memory:
        relay.cut("update", after=True)
        assert memory.update(saved.id, "Lives in Lille.").outcome == "stored"
        assert relay.routes == ["update", "update"]
    assert [entry.text for entry in app.memory.chain(saved.id)] == ["Lives in Lyon.", "Lives in Lille."]
    with pytest.raises(ProviderError, match=r"Cannot reach .* refused"):
        Memory.connect(relay.url, app.key, retries=1).recall("home")


@pytest.mark.slow
@pytest.mark.parametrize("kind", backends.KINDS)
def test_twins_on_two_servers_and_a_replay_after_a_crash_are_stored_once(kind, tmp_path):
    place = backends.place(kind, tmp_path)._asdict()
    env = {"KEEPFS_MEANING": "off", "TMPDIR": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    with (
        Server(tmp_path / "one", env=env, **place) as one,
        Server(tmp_path / "two", env=env, **place) as two,
        Application(one) as app,
        Memory.connect(two.url, app.key) as other,
    ):
        saved = app.memory.remember("Lives in Lyon.", user="ann")

        def move(memory):
            return memory.update(saved.id, "Lives in Lille.", idempotency_key="move")

        with ThreadPoolExecutor(6) as threads:
            first, *twins = threads.map(move, [app.memory, other] * 3)
        assert twins == [first] * 5
        one.kill()
        assert move(other) == first
        assert len(other.list(user="ann", all=True)) == 2
        with Memory.connect(two.url, other.keys.create("ann").key) as hers:
            assert len(hers.list()) == 1


def test_an_answer_that_may_lack_memories_says_so(app):
    def objects():
        return {path for path in (app.server.data_dir / "chunks/replicas").rglob("*") if path.is_file()}

    app.memory.remember("Is vegan.", user="ann")
    before = objects()
    with Memory.init(app.server.folder / "checkout") as store:
        store.sync.login(app.server.url, app.key)
        store.sync.pull()
        store.remember("Has a dog.", user="ann")
        store.sync.push()
    for path in objects() - before:
        if b"Has a dog" in zstandard.decompress(path.read_bytes()[4:]):
            path.unlink()
    with pytest.warns(KeepfsWarning, match="may be missing"):
        assert [entry.text for entry in app.memory.list(user="ann")] == ["Is vegan."]


def test_a_minted_key_ends_by_time_by_revocation_and_with_its_maker(app):
    def is_good(made):
        return app.post("list", {}, made.key).status_code == 200

    phone, laptop, bobs = (app.memory.keys.create(user) for user in ("ann", "ann", "bob"))
    brief = app.memory.keys.create("ann", expires_in_seconds=0.01)
    assert phone.key not in repr(phone)
    assert app.memory.keys.revoke("bob", id=phone.id) == []
    assert app.memory.keys.revoke("ann", id=phone.id) == [phone.id]
    assert [is_good(made) for made in (phone, laptop, bobs, brief)] == [False, True, True, False]
    assert app.memory.keys.revoke("ann") == [laptop.id]
    (maker,) = app.server.control.request("GET", f"/v1/keys?project={app.project}")["keys"]
    app.server.control.request("DELETE", f"/v1/keys/{maker['id']}")
    assert not is_good(bobs)
    with pytest.raises(RefusedError, match="revoked"):
        app.memory.list()


@pytest.mark.slow
def test_the_command_line_makes_keys_and_filters_what_a_pull_brings(app, tmp_path):
    keepfs = Command(tmp_path)

    def create(*options, **more):
        return keepfs("key", "create", "--project", app.project, *options, env=app.server.admin_env, **more)

    with app.connect(create("--api", "--user", "ann").stdout.strip()) as hers:
        hers.remember("Is on the team plan.", ref="m1", extra={"seats": 5})
        hers.remember("Is vegan.", ref="m2")
    assert "--api" in create("--user", "ann", status=2).stderr
    assert "user" in create("--api", "--user", "", status=2).stderr
    assert "user ann" in keepfs("key", "list", "--project", app.project, env=app.server.admin_env).stdout

    with Memory.init(tmp_path) as store:
        store.sync.login(app.server.url, app.key)
        store.sync.pull()
    keepfs("remember", "Has a dog.", "--user", "ann", "--field", "seats=5", "--root", tmp_path)
    for options, count in (
        (["--ref", "m2"], 1),
        (["--field", "seats=5"], 2),
        (["--field", "seats=5", "--ref", "m2"], 0),
    ):
        listed = keepfs("list", "--user", "ann", *options, "--root", tmp_path, "--json").stdout
        assert listed.count('"namespace"') == count


@pytest.mark.parametrize(
    ("route", "body", "said"),
    [
        ("remember", {"text": "Is vegan.", "user": None}, "user is null"),
        ("remember", {"text": "Is vegan.", "user_id": "ann"}, "user_id is not a field"),
        ("remember", {"text": "Is vegan.", "for_user": ""}, "user"),
        ("recall", {"query": "x", "for_user": " ann"}, "taken for another user"),
        ("purge", {"user": "ann\u00a0"}, "taken for another user"),
        ("keys", {"user": "ann "}, "taken for another user"),
        ("remember", {"text": "Is vegan.", "tags": [1]}, "tags: Input should be a valid string"),
        ("remember", {"text": "Is vegan.", "extra": json.loads('{"a":' * 30 + "1" + "}" * 30)}, "deep"),
        ("add", {"messages": [{"content": "Hello"}], "user": "ann"}, "role"),
        ("recall", {}, "query is missing"),
        ("recall", {"query": "x", "k": "3"}, "k"),
        ("list", {"limit": 5000}, "1000"),
        ("list", {"all_users": True, "cursor": "WzEsMl0"}, "cursor"),
        ("forget", {}, "No filter never means everything"),
        ("purge", {}, "Say what to purge"),
        ("export", {"kind": "diet"}, "kind"),
    ],
)
def test_a_wrong_request_is_told_what_is_wrong(app, route, body, said):
    reply = app.post(route, body)
    assert (reply.status_code, reply.json()["error"]) == (400, "invalid_request")
    assert said in reply.json()["error_description"]


def test_a_huge_body_is_refused(app):
    assert app.post("remember", {"text": "x" * (5 << 20)}).status_code == 413


@pytest.mark.slow
def test_a_user_has_a_limit_of_requests_and_the_application_has_none(app):
    key = app.memory.keys.create("ann").key
    replies = (app.post("show", {}, key) for _ in range(5000))
    limited = next(reply for reply in replies if reply.status_code != 400)
    assert (limited.status_code, limited.headers["Retry-After"]) == (429, "1")
    assert app.memory.list(user="ann") == []


def test_the_operator_sees_counts_and_no_text_query_or_user(app):
    quentin = app.connect(app.memory.keys.create("quentin").key)
    quentin.remember("Timbuktu is his home.", idempotency_key="timbuktu")
    quentin.recall("timbuktu")
    with pytest.raises(NotFoundError):
        quentin.show("timbuktu")
    metrics = app.http.get("/metrics").text
    assert 'keepfs_memory_writes_total{operation="remember",outcome="stored"}' in metrics
    assert 'keepfs_http_request_seconds_count{route="/v1/memory/recall"}' in metrics
    with closing(sqlite3.connect(app.server.data_dir / "keepfs.db")) as database:
        replays = database.execute("SELECT * FROM api_writes").fetchall()
    seen = f"{metrics}{app.server.log.read_text()}{app.server.audited()}{replays}".lower()
    assert "timbuktu" not in seen
    assert "quentin" not in seen


@pytest.mark.parametrize("route", ["forget", "purge"])
def test_an_empty_list_of_ids_does_not_stand_for_all_of_a_user(app, route):
    app.memory.remember("Ann is allergic to peanuts.", user="ann")
    answer = app.post(route, {"user": "ann", "ids": []})
    assert (answer.status_code, answer.json()["argument"]) == (400, "ids")
    assert len(app.memory.list(user="ann")) == 1
