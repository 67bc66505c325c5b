"""Each user of a project is served from their own files, by two servers in this process that share their storage."""

# ruff: noqa: F811
import json
import random
import re
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import backends
import pytest
import zstandard
from alembic import command
from alembic.config import Config
from installations import kind  # noqa: F401
from sqlalchemy import MetaData, event, func, select
from support import files_holding, need, texts, unavailable

from keepfs import ConflictError, NotFoundError, ProviderError, RefusedError
from keepfs.model import names
from keepfs.providers.local.files import DEFAULT_EMBEDDER, find_model
from keepfs.server.services import open_services
from keepfs.server.settings import load_settings
from keepfs.server.storage import migrations
from keepfs.server.storage.database import Database
from keepfs.server.teams import copies, hosted, tables
from keepfs.server.teams.damage import check_project
from keepfs.server.teams.owners import owner_of
from keepfs.server.teams.replicas import Entry
from keepfs.server.teams.services import Teams
from keepfs.sync import protocol

pytestmark = pytest.mark.slow


class Fleet:
    def __init__(self, place, folder):
        settings = load_settings(data_dir=folder, admin_token="a" * 32, **place._asdict())
        self.servers = self.a, self.b = [Teams(open_services(settings)) for _ in "ab"]
        self.a.roster.set_project("acme/shop")
        self.key, _ = self.a.keyring.create_key("acme/shop", name="bot")
        self.id, self.blobs = self.key.project.id, self.a.contents.blobs

    def run(self, job, user=None, on=None, **more):
        return (on or self.a).hosting.run(self.key, job, user=user, **more)

    def remember(self, text, user=None, on=None, **fields):
        return self.run(lambda memory: memory.remember(text, **fields), user, on)

    def recall(self, query, user=None, on=None, **filters):
        return sorted(texts(self.run(lambda memory: memory.recall(query, **filters), user, on)))

    def push(self, files, deleted=()):
        """As a sync would, with all the files in one pack."""
        bodies = {protocol.digest(text.encode()): text.encode() for text in files.values()}
        entries = [Entry(path, protocol.digest(text.encode()), 1 << 50) for path, text in files.items()]
        self.a.replicas.commit(self.id, self.pull()[1], entries, [*map(protocol.key_of, deleted)], along=bodies)

    def pull(self):
        page = self.b.replicas.changes(self.id, "")
        return {file.path: page.contents[file.hash].decode() for file in page.files if file.hash}, page.cursor

    def at_rest(self):
        return b"".join(zstandard.decompress(self.blobs.get(name)[4:]) for name, _ in self.blobs.list("replicas"))

    def close(self):
        for server in self.servers:
            server.hosting.close()
            server.services.close()

    def is_sound(self):
        return check_project(self.a.contents, self.key.project, repair=False).ok


@pytest.fixture
def place(kind, tmp_path, monkeypatch):
    made = backends.place(kind, tmp_path)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return made


@pytest.fixture
def fleet(place, tmp_path):
    with closing(Fleet(place, tmp_path)) as made:
        yield made


embedded_only = pytest.mark.parametrize("kind", [backends.EMBEDDED])


def test_a_user_has_their_own_and_the_shared_memories_on_every_server_and_in_a_pull(fleet, tmp_path):
    fleet.push(
        {
            "memory/users/bob/tea.md": "Bob drinks green tea.",
            "memory/shared/cy.md": "---\nuser_id: cy\n---\nCy hates tea.",
        }
    )
    assert fleet.recall("tea", "ann", fleet.b) == []
    saved = fleet.remember("Ann drinks black tea.", "ann")
    fleet.remember("Tea ships on Fridays.")
    assert fleet.recall("tea", "ann", fleet.b) == ["Ann drinks black tea.", "Tea ships on Fridays."]
    assert not files_holding("green", tmp_path / "tmp")
    assert fleet.recall("tea", "cy") == ["Cy hates tea.", "Tea ships on Fridays."]
    assert fleet.recall("tea") == ["Tea ships on Fridays."]
    assert len(fleet.recall("tea", all_users=True)) == 4
    assert "black tea" in fleet.pull()[0][saved.path.removeprefix(".keepfs/")]
    assert fleet.b.hosting.owner(fleet.key, saved.id) == "ann"
    first = fleet.b.hosting.users(fleet.key, limit=2)
    assert sorted(user for _, user in first + fleet.b.hosting.users(fleet.key, after=first[-1][0])) == [
        "ann",
        "bob",
        "cy",
    ]
    assert fleet.is_sound()


@embedded_only
def test_a_job_that_names_no_user_gets_those_it_turns_out_to_need(fleet, tmp_path, monkeypatch):
    fleet.remember("Bob keeps a wombat.", "bob")
    first = fleet.remember("Ann lives in Lyon.", "ann")
    on_b = {"on": fleet.b}
    fleet.a.hosting.drop(fleet.id)
    assert fleet.run(lambda memory: memory.remember("Ann lives in Lyon.", user="ann"), **on_b).outcome == "duplicate"
    second = fleet.remember("Ann lives in Lille.", supersedes=first.id, **on_b)
    assert not files_holding("wombat", tmp_path / "tmp")
    assert fleet.recall("lives", "ann") == ["Ann lives in Lille."]
    monkeypatch.setattr(hosted, "MOST_USERS_FILES", 2)
    with pytest.raises(RefusedError, match="Name one user"):
        fleet.recall("lives", all_users=True)
    with fleet.a.hosting.opened(fleet.key) as memory:
        assert (memory.list(all_users=True), "left out" in memory.notice) == ([], True)
    monkeypatch.setattr(hosted, "MOST_USERS_FILES", 100)
    monkeypatch.setattr(hosted, "MOST_SEARCHED_FILES", 2)
    with pytest.raises(NotFoundError):
        fleet.run(lambda memory: memory.show(second.id[:8]))
    monkeypatch.setattr(hosted, "MOST_SEARCHED_FILES", 100)
    assert fleet.run(lambda memory: memory.show(second.id[:8])).id == second.id


@embedded_only
def test_a_job_on_the_ids_of_several_users_runs_once(fleet):
    ids, runs = [fleet.remember(f"{user} has a bike.", user).id for user in ("Ann", "Bob", "Cy")], []
    forgotten = fleet.run(lambda memory: runs.append(memory) or memory.forget(*ids), ids=ids)
    assert (len(forgotten), len(runs)) == (3, 1)


def test_writers_of_one_user_take_turns_and_others_neither_conflict_nor_wait(fleet, kind):
    with ThreadPoolExecutor(4) as pool:
        outcomes = pool.map(lambda n: fleet.remember("Ann has a cat.", "ann", fleet.servers[n % 2]).outcome, range(4))
        assert sorted(outcomes) == ["duplicate"] * 3 + ["stored"]
    runs = []

    def slow(memory):
        runs.append(memory.remember("Ann has a dog too."))
        with ThreadPoolExecutor(1) as pool:
            pool.submit(fleet.remember, "Bob has a newt.", "bob").result(30)
            pool.submit(fleet.run, lambda other: other.purge(user="cy"), "cy").result(30)

    def commits_meanwhile(*_):
        if kind == backends.SCALED:  # SQLite has one writer at a time
            with ThreadPoolExecutor(1) as pool:
                pool.submit(fleet.remember, "Bob has a toad as well.", "bob").result(30)

    fleet.run(slow, "ann", also=commits_meanwhile)
    assert len(runs) == 1
    assert fleet.is_sound()


def test_a_failed_commit_leaves_nothing(fleet):
    def refuse(*_):
        raise ConflictError("no")

    with pytest.raises(ConflictError):
        fleet.run(lambda memory: memory.remember("Ann keeps a quokka."), "ann", also=refuse)
    fleet.a.roster.set_project("acme/shop", quota_bytes=100)
    with pytest.raises(RefusedError, match="quota"):
        fleet.remember("Ann keeps a quokka.", "ann")
    assert (fleet.recall("quokka", "ann"), fleet.at_rest()) == ([], b"")


@embedded_only
def test_one_user_cannot_fill_the_project(fleet, monkeypatch):
    monkeypatch.setattr(copies, "USER_BYTES", 3000)
    with pytest.raises(RefusedError, match="user's files"):
        fleet.remember("A long note. " + "word " * 700, "ann")
    assert fleet.remember("A short note about tea.", "ann").outcome == "stored"


def test_a_purge_leaves_no_byte_of_a_user_and_nobody_else_is_loaded_again(fleet, tmp_path):
    line = {"keepfs": 1, "at": "2020-01-01T00:00:00Z", "action": "transient", "namespace": "users/ann"}
    trail = json.dumps({**line, "text": "Quokka"}) + "\n"
    files = {f"memory/users/ann/quokka-{n}.md": f"Quokka fact {n}." for n in range(3)}
    fleet.push({**files, "memory/users/bob/a.md": "Bob has a newt.", "audit/old/2020-01.jsonl": trail})
    fleet.push({"memory/users/ann/quokka-0.md": "Quokka, edited."}, deleted=["memory/users/ann/quokka-1.md"])
    fleet.remember("Quokka has asthma.", "ann")
    fleet.run(lambda memory: memory.sessions.start("Call Quokka", id="s1"), "ann")
    fleet.run(lambda memory: memory.sessions.start("Write to Quokka", user="ann"))
    roots = [fleet.run(lambda memory: memory.root, "bob", server) for server in fleet.servers]
    assert len(fleet.recall("quokka", "ann", fleet.b)) == len(fleet.recall("quokka", on=fleet.b, all_users=True)) == 3

    assert len(fleet.run(lambda memory: memory.purge(user="ann"), "ann").ids) == 3
    assert b"quokka" not in fleet.at_rest().lower()
    fleet.b.hosting.tidy()
    assert not files_holding("quokka", tmp_path)
    assert fleet.recall("quokka", "ann", fleet.b) == []
    assert [fleet.run(lambda memory: memory.root, "bob", server) for server in fleet.servers] == roots
    assert fleet.recall("newt", "bob") == ["Bob has a newt."]
    assert any("purged-user" in text for text in fleet.pull()[0].values())
    assert fleet.is_sound()


@embedded_only
def test_a_shared_memory_is_purged_from_users_indexes_and_sessions(fleet, tmp_path):
    saved = fleet.remember(text := "The pangolin supplier is paid late every month.")
    fleet.run(lambda memory: memory.sessions.write(memory.sessions.start().id, "a.md", f"{saved.id} {text}"), "ann")
    assert fleet.recall("pangolin", "bob", fleet.b) == [text]
    fleet.run(lambda memory: memory.purge(saved.id))
    fleet.b.hosting.tidy()
    assert b"pangolin" not in fleet.at_rest()
    assert not files_holding("pangolin", tmp_path / "tmp")


@embedded_only
def test_two_users_may_give_a_session_the_same_id(fleet):
    for user in ("ann", "bob"):
        fleet.run(lambda memory: memory.sessions.start(f"Call {memory.user}", id="s1"), user)
    tasks = [fleet.run(lambda memory: memory.sessions.list(), user, fleet.b)[0].task for user in ("ann", "bob")]
    assert tasks == ["Call ann", "Call bob"]
    fleet.run(lambda memory: memory.purge(user="ann"), "ann")
    assert fleet.is_sound()  # the two had files with the same bytes


@embedded_only
def test_a_file_that_changes_hands_leaves_its_old_owner_and_stays_forgotten(fleet):
    saved = fleet.remember("Tea is served at noon.", "ann")
    fleet.run(lambda memory: memory.forget(saved.id), "ann")
    fleet.push({"memory/shared/b.md": "Tea is bitter."})
    assert fleet.recall("tea", "bob") == ["Tea is bitter."]
    path = saved.path.removeprefix(".keepfs/")
    moved = {"memory/shared/a.md": fleet.pull()[0][path], "memory/shared/b.md": "---\nuser_id: cy\n---\nTea is bitter."}
    fleet.push(moved, deleted=[path])
    assert fleet.recall("tea", "bob") == fleet.recall("tea") == []
    assert fleet.recall("tea", "cy") == ["Tea is bitter."]


@embedded_only
def test_a_lost_event_brings_none_of_a_users_memories_back(fleet):
    saved = fleet.remember("Ann drinks tea.", "ann")
    before = dict(fleet.blobs.list("replicas"))
    fleet.run(lambda memory: memory.forget(saved.id), "ann")
    (name,) = dict(fleet.blobs.list("replicas")).keys() - before.keys()
    kept = fleet.blobs.get(name)
    fleet.blobs.delete(name)
    assert fleet.run(lambda memory: (memory.list(all=True), "Damaged" in memory.notice), "ann", fleet.b) == ([], True)
    fleet.blobs.put(name, [kept])
    assert fleet.run(lambda memory: (len(memory.list(all=True)), memory.notice), "ann", fleet.b) == (1, "")


def test_a_project_of_schema_0002_is_sorted_by_user_when_it_is_first_opened(place, tmp_path):
    files = {"memory/users/ann/a.md": "Ann keeps a quokka.", "memory/shared/b.md": "A quokka is small."}
    parts = [text.encode() for pair in files.items() for text in pair]
    sizes, digest, pack = [*map(len, parts)], protocol.digest, "a" * 32
    of = {"project": "p"}
    usage = {"used": sum(sizes[1::2]) + 2 * 384, "stored": sum(sizes) + 4 * 128, "quota": 1 << 20}
    rows = [
        ("teams", {"name": "acme", "created": 0}),
        (
            "projects",
            {
                "id": "p",
                "team": "acme",
                "name": "shop",
                "created": 0,
                "hosted_mcp": True,
                "sequence": 2,
                "purged": 0,
                **usage,
            },
        ),
        ("project_commits", {**of, "first": 1, "last": 2, "token": "0", "created": 0}),
        ("project_packs", {**of, "id": pack, "size": sum(sizes), "encrypted": False, "dirty": False}),
    ]
    for at, part in enumerate(parts):
        rows.append(
            (
                "project_contents",
                {**of, "hash": digest(part), "pack": pack, "start": sum(sizes[:at]), "size": len(part)},
            )
        )
        if at % 2:
            file = {"key": digest(parts[at - 1]), "hash": digest(part), "size": len(part), "sequence": at // 2 + 1}
            rows.append(("project_files", {**of, **file, "modified": 1 << 50, "past": "", "hosted_only": False}))
    with closing(Database(place.database)) as database, database.writing() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(migrations.__file__).parent))
        command.upgrade(config, "0002")
        (schema := MetaData()).reflect(connection)
        for table, row in rows:
            connection.execute(schema.tables[table].insert().values(row))
    with closing(Fleet(place, tmp_path)) as fleet:
        fleet.blobs.put(f"replicas/{pack}", [b"KFR\x01", zstandard.compress(b"".join(parts))])
        assert fleet.recall("quokka", "ann") == ["A quokka is small.", "Ann keeps a quokka."]
        assert fleet.pull()[0] == files
        fleet.run(lambda memory: memory.purge(user="ann"), "ann")
        assert b"Ann keeps" not in fleet.at_rest()
        assert fleet.recall("quokka", "bob", fleet.b) == ["A quokka is small."]
        assert fleet.is_sound()


@embedded_only
def test_recall_is_by_meaning_and_the_vectors_serve_every_server_until_a_purge(fleet, monkeypatch):
    need("the local models")
    try:
        find_model(DEFAULT_EMBEDDER)
    except ProviderError as error:
        unavailable(f"the model cannot be fetched: {error}")
    from keepfs.providers.local.models import LocalEmbedder

    monkeypatch.delenv("KEEPFS_MEANING")
    monkeypatch.setattr(hosted, "_QUIET_SECONDS", 0)
    fleet.remember("Parcels ship on Fridays.")
    fleet.remember(allergy := "Is allergic to peanuts.", "ann")
    fleet.a.hosting.keep_vectors()
    embedded, embed = [], LocalEmbedder.embed_documents
    monkeypatch.setattr(LocalEmbedder, "embed_documents", lambda *given: embedded.extend(given[1]) or embed(*given))
    assert fleet.recall("Which food makes her ill?", "ann", fleet.b, k=1) == [allergy]
    assert embedded == []
    assert (saved := fleet.b.user_files.vectors(fleet.id, owner_of("users/ann"))) in fleet.at_rest()
    fleet.run(lambda memory: memory.purge(user="ann"), "ann")
    assert saved not in fleet.at_rest()
    assert fleet.is_sound()


def test_writes_purges_and_upkeep_at_once_lose_nothing(fleet, monkeypatch):
    monkeypatch.setattr(hosted, "_MOST_COPIES", 3)
    done = threading.Event()

    def upkeep():
        while not done.wait(0.05):
            fleet.b.user_files.tidy()
            fleet.a.collector.collect(fleet.id, 0)
            fleet.a.hosting.tidy()

    def live(user):
        chance, kept = random.Random(user), []
        for _ in range(20):
            server = chance.choice(fleet.servers)
            if chance.random() < 0.08:
                kept = []
                fleet.run(lambda memory: memory.purge(user=user), user, server)
            else:
                kept.append(fleet.remember(f"Order {names.new_id()}", user, server, kind="episode").id)
            assert {
                each.id for each in fleet.run(lambda memory: memory.list(), user, chance.choice(fleet.servers))
            } == {*kept}
        return kept

    with ThreadPoolExecutor(4) as pool:
        chore = pool.submit(upkeep)
        try:
            kept = [id for ids in pool.map(live, ("ann", "bob", "cy")) for id in ids]
        finally:
            done.set()
        chore.result()
    assert sorted(path[-15:-3] for path in fleet.pull()[0] if path.startswith("memory/")) == sorted(kept)
    assert fleet.is_sound()


@embedded_only
def test_a_users_small_packs_are_joined(fleet):
    for number in range(12):
        fleet.remember(f"Order {number} was paid.", "ann", kind="episode")
    fleet.b.user_files.tidy()
    with fleet.a.contents.database.reading() as connection:
        assert connection.scalar(select(func.count()).select_from(tables.packs)) == 1
    assert len([*fleet.blobs.list("replicas")]) == 1
    assert len(fleet.run(lambda memory: memory.list(), "ann", fleet.b)) == 12


@embedded_only
def test_no_statement_for_one_user_reads_all_of_the_projects_rows(fleet):
    database, statements = fleet.a.contents.database, set()
    event.listen(database.engine, "checkout", lambda driver, *_: driver.set_trace_callback(statements.add))
    fleet.remember("Tea ships on Fridays.")
    saved = [fleet.remember(f"Order {number} was paid.", "ann", kind="episode") for number in range(12)]
    fleet.a.user_files.tidy()
    fleet.run(lambda memory: memory.forget(saved[0].id))
    assert fleet.a.hosting.users(fleet.key)[0][1] == fleet.a.hosting.owner(fleet.key, saved[0].id) == "ann"
    fleet.run(lambda memory: memory.purge(user="ann"), "ann")
    queries = [each.replace("Inf", "9e99") for each in statements if each.startswith(("SELECT", "UPDATE", "DELETE"))]
    with database.reading() as connection:
        steps = {row[3] for query in queries for row in connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {query}")}
    assert any("project_files_by_owner" in step for step in steps)
    assert not [step for step in steps if re.search(r"SCAN (TABLE )?project_|project_\w+ .*\(project=\?\)", step)]
