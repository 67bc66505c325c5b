"""A damaged object of a project: going on without it, repairing it, and `keepfs admin`."""

import json
import os
import secrets
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import backends
import pytest
import zstandard
from servers import Server
from support import Command, texts
from sync.teamwork import Project, at_rest, edit, file, post, write
from web.client import sign_in, words

from keepfs.sync import protocol

pytestmark = pytest.mark.slow
LOST, KEPT = "The billing queue is drained nightly.", "The search cluster has three nodes."


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Not the one that other tests share, since they read every object."""
    with Server(tmp_path_factory.mktemp("damaged")) as started:
        yield started


def objects(server):
    return {path for path in (server.data_dir / "chunks/replicas").rglob("*") if path.is_file()}


def pushed(project, memory):
    """Pushes, and returns the new objects."""
    before = objects(project.server)
    memory.sync.push()
    return objects(project.server) - before


def holding(paths, text):
    return [path for path in paths if text.encode() in zstandard.decompress(path.read_bytes()[4:])]


def garble(path):
    data = path.read_bytes()
    path.write_bytes(data[:20] + b"XXXXXXXX" + data[28:])


def swap(path):
    """Another pack's object, which is sound in itself."""
    path.write_bytes(b"KFR\x01" + zstandard.compress(b"?" * 5000))


def admin_of(server, tmp_path, *settings):
    def admin(*arguments, status=0):
        done = Command(tmp_path)("admin", *arguments, "--data-dir", server.data_dir, *settings, "--json", status=status)
        return json.loads(done.stdout)

    return admin


def hosted_recall(project, query):
    result = project.rpc("tools/call", {"name": "keepfs_recall", "arguments": {"query": query}})
    return "\n".join(each["text"] for each in result["content"])


@pytest.fixture
def two(project, ann):
    """Two memories, pushed one after the other, and the objects of the second push."""
    ann.remember(KEPT)
    ann.sync.push()
    lost = ann.show(ann.remember(LOST).id)
    return SimpleNamespace(id=lost.id, path=lost.path, objects=pushed(project, ann))


@pytest.mark.parametrize(("harm", "with_names"), [(garble, False), (swap, False), (os.remove, True)])
def test_the_rest_goes_on_and_a_pull_repairs(project, ann, two, harm, with_names):
    for path in two.objects if with_names else holding(two.objects, LOST):
        harm(path)
    with project.replica("bob") as bob:
        assert texts(bob.list()) == [KEPT]
        named = [problem.path for problem in bob.sync.pull().skipped if "amaged on the server" in problem.message]
        assert named
        assert (two.path in named) != with_names
        bob.remember("The ovens are serviced in May.")
        assert bob.sync.push().outgoing
        assert all(part in hosted_recall(project, "search cluster") for part in (KEPT, "Damaged on the server"))
        project.tool("remember", text="Rye needs two days.")
        page = sign_in(project.server.url, project.join("mira"))
        shown = words(page.get(f"/ui/projects/{project.name}/"))
        assert KEPT in shown
        assert "Damaged on the server" in shown
        assert (two.path.removeprefix(".keepfs/") in shown) != with_names
        older = protocol.pack({"cursor": ""})
        assert b"Upgrade keepfs" in post(f"{project.server.url}/v1/sync/changes", project.key, older)[1]

        ann.sync.login(project.server.url, project.new_key(read_only=True))
        assert not ann.sync.pull().skipped
        assert not bob.sync.pull().skipped
        assert LOST in texts(bob.list())
    answer = hosted_recall(project, "billing queue")
    assert LOST in answer
    assert "Damaged" not in answer


def test_an_edit_does_not_replace_a_damaged_version_that_it_never_saw(project, ann, bob):
    write(ann, "memory/shared/plan.md", "one\ntwo\nthree\nfour\nfive\n")
    ann.sync.push(), bob.sync.pull()
    edit(file(ann, "memory/shared/plan.md"), "one", "ONE" + " and more" * 2000)  # too large to come with the list
    for path in pushed(project, ann):
        garble(path)
    edit(file(bob, "memory/shared/plan.md"), "five", "FIVE")
    done = bob.sync.push()
    assert ([each.path for each in done.skipped], done.outgoing) == ([".keepfs/memory/shared/plan.md"], ())
    assert [each.change for each in ann.sync.pull().outgoing] == ["repaired"]
    bob.sync.push(), ann.sync.pull()
    assert all(word in file(ann, "memory/shared/plan.md").read_text() for word in ("ONE", "FIVE"))


def test_hosted_mcp_shows_nothing_without_the_policy(project, ann):
    ann.remember("Salaries are reviewed in March.", namespace="shared/hr")
    ann.sync.push()
    write(ann, "policy.toml", 'format = 1\n[agents.bot]\ndeny = ["shared/hr"]\n')
    for path in pushed(project, ann):
        path.unlink()
    assert "policy.toml is damaged" in project.tool("recall", query="salaries", fails=True)
    ann.sync.pull()
    assert "March" not in project.tool("recall", query="salaries")


def test_fsck_names_the_damage_and_an_object_that_is_copied_back_heals(project, two, tmp_path):
    admin = admin_of(project.server, tmp_path)
    (path,) = holding(two.objects, LOST)
    whole = path.read_bytes()
    garble(path)
    (report,) = admin("fsck", "--project", project.name, status=1)["damaged_projects"]
    assert two.path.removeprefix(".keepfs/") in report["damaged"]
    assert (report["bad_objects"], report["problems"]) == ([f"replicas/{path.name}"], [])
    path.write_bytes(whole)
    with project.replica("bob") as bob:
        assert LOST in texts(bob.list())
    assert admin("fsck", "--project", project.name)["ok"]


def test_giving_up_a_file_deletes_it_nowhere(project, ann, two, tmp_path):
    admin = admin_of(project.server, tmp_path)
    for path in two.objects:
        path.unlink()
    assert admin("fsck", "--project", project.name, "--repair", status=1)["damaged_projects"][0]["repaired"]
    assert admin("fsck", "--project", project.name)["ok"]
    with project.replica("bob") as bob:
        assert not bob.sync.pull().skipped
        ann.sync.push(), bob.sync.pull()
        assert sorted(texts(bob.list())) == [LOST, KEPT]


def test_a_purge_erases_a_damaged_object_too(project, ann):
    secret = ann.remember("Dana lives in Quince Street.").id
    ann.remember(KEPT)
    project.tool("remember", text="Rye needs two days.")
    (path,) = holding(pushed(project, ann), "Quince Street")
    garble(path)
    ann.purge(secret)
    ann.sync.push()
    assert not path.exists()
    with project.replica("bob") as bob:
        ann.sync.pull(), bob.sync.pull()
        assert KEPT in texts(bob.list())


def test_gc_keeps_what_the_history_holds_until_that_ends(tmp_path):
    with Server(tmp_path) as server:
        project, admin = Project(server, tmp_path), admin_of(server, tmp_path)
        with project.replica("ann") as ann:
            id = ann.remember(LOST).id
            ann.sync.push(), ann.sync.delete(id), ann.sync.push()
            admin("gc", "--grace", "0")
            assert [each.summary for each in ann.sync.deleted()] == [LOST]
        with closing(sqlite3.connect(server.data_dir / "keepfs.db")) as db, db:
            db.execute("UPDATE project_history SET ended = ended - 31 * 86400")
        assert admin("gc", "--dry-run")["contents_deleted"] == 2
        assert LOST.encode() in at_rest(server)
        assert admin("gc")["contents_deleted"] == 2
        assert LOST.encode() not in at_rest(server)
        assert admin("fsck")["ok"]


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_backup_names_damage_and_restores_an_encrypted_project(tmp_path, database):
    (key := tmp_path / "key").write_text(secrets.token_hex(32))
    settings = {"database": backends.postgres().new_database()} if database == "postgres" else {}
    backup, restored = tmp_path / "backup", tmp_path / "restored"
    with Server(tmp_path, encryption_key=key.read_text(), **settings) as server:
        project = Project(server, tmp_path)
        admin = admin_of(server, tmp_path, *(f"--database={url}" for url in settings.values()))
        with project.replica("ann") as ann:
            ann.remember(LOST)
            for path in (bad := pushed(project, ann)):
                garble(path)
            assert admin("backup", backup, status=1)["missing"] == sorted(f"replicas/{path.name}" for path in bad)
            admin("fsck", "--encryption-key-file", key, status=1)
            assert "damaged objects" in admin("gc", "--encryption-key-file", key, status=1)["problems"][0]
            ann.sync.pull()
        admin("fsck", "--encryption-key-file", key)
        admin("gc", "--encryption-key-file", key)
        assert not bad & objects(server)
        admin("backup", backup)
    shutil.rmtree(server.data_dir)
    restored.mkdir()
    project.server = again = Server(restored, encryption_key=key.read_text())
    admin_of(again, tmp_path)("restore", backup)
    with again, project.replica("bob") as bob:
        assert texts(bob.list()) == [LOST]


@pytest.mark.parametrize(("with_names", "is_from_a_release"), [(False, False), (True, False), (False, True)])
def test_a_lost_event_or_correction_brings_no_memory_back(project, ann, tmp_path, with_names, is_from_a_release):
    ann.remember(KEPT)
    first = ann.remember("The billing queue is drained weekly.")
    forgotten = ann.remember(LOST, supersedes=first.id)
    corrected = ann.remember("The billing run takes an hour.")
    ann.notes.write("shared/pay.md", "The billing team earns 30.\n")
    ann.sync.push()
    ann.forget(forgotten.id)
    ann.notes.share("shared/pay.md", ["clerk"])
    ann.remember("The billing run takes a day.", supersedes=corrected.id)
    before, new = texts(ann.list()), pushed(project, ann)
    if is_from_a_release:  # whose rows do not say what a file is about
        with closing(sqlite3.connect(project.server.data_dir / "keepfs.db")) as db, db:
            db.execute("UPDATE project_files SET memory = NULL, affects = NULL")
    for path in new if with_names else holding(new, "forgotten"):
        path.unlink()
    shown = [] if is_from_a_release else [KEPT]
    with project.replica("bob") as bob:
        assert texts(bob.list()) == shown
        assert any("withheld" in problem.message for problem in bob.sync.pull().skipped)
        page = words(sign_in(project.server.url, project.join("mira")).get(f"/ui/projects/{project.name}/"))
        assert (KEPT in page) == bool(shown)
        assert not any(word in page + hosted_recall(project, "billing") for word in ("drained", "an hour", "earns"))
        (report,) = admin_of(project.server, tmp_path)("fsck", "--project", project.name, status=1)["damaged_projects"]
        assert forgotten.path.removeprefix(".keepfs/") in report["withheld"]
        ann.sync.pull()
        assert not bob.sync.pull().skipped
        assert sorted(texts(bob.list())) == sorted(before)
    assert "a day" in hosted_recall(project, "billing")


def test_the_servers_own_copy_repairs_an_event_and_withholds_nothing(project, ann):
    id = ann.remember(LOST).id
    ann.sync.push()
    ann.verify(id)
    new = pushed(project, ann)
    assert LOST in hosted_recall(project, "billing queue")
    for path in new:
        path.unlink()
    with project.replica("bob") as bob:
        assert bob.list() == []
        assert LOST in hosted_recall(project, "billing queue")
        bob.sync.pull()
        assert texts(bob.list()) == [LOST]
