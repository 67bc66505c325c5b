"""A file that is missing or older here is never deleted or overwritten for the team, and what is deleted is kept."""

import shutil
import sqlite3
import time
from contextlib import closing

import pytest
from support import Command, commit, files_holding, git, texts
from sync.teamwork import Backup, at_rest, edit, file, shared_files, write

from keepfs import ConflictError, Memory, NotFoundError, RefusedError
from keepfs.server.services import open_services
from keepfs.server.settings import load_settings
from keepfs.server.teams.services import Teams
from keepfs.sync import protocol

RULES = "".join(f"Rule {n} holds.\n" for n in range(9))


@pytest.fixture
def bob(project):
    """He has committed the store."""
    (project.folder / "bob").mkdir()
    git(project.folder / "bob", "init")
    with project.replica("bob") as memory:
        commit(memory.root)
        yield memory


def sync(*replicas):
    return [memory.sync.push() for memory in replicas][-1]


def collect(server):
    with closing(open_services(load_settings(data_dir=server.data_dir))) as services:
        Teams(services).collector.collect_all(grace=0)


ACCIDENTS = {
    "clean": lambda bob, _: git(bob.root, "clean", "-fdx"),
    "reset": lambda bob, _: (commit(bob.root), git(bob.root, "reset", "--hard", "HEAD~")),
    "restore": lambda bob, _: git(bob.root, "restore", "."),
    "snapshot": lambda bob, snapshot: bob.snapshots.restore(snapshot),
    "folder": lambda bob, _: shutil.rmtree(file(bob, "events")),
    "init": lambda bob, _: (shutil.rmtree(file(bob, "")), Memory.init(bob.root).close()),
}


@pytest.mark.parametrize("accident", ACCIDENTS)
@pytest.mark.slow
def test_an_accident_takes_nothing_from_the_team_and_is_undone(ann, bob, accident):
    doomed = ann.remember("We deploy on Fridays only.")
    write(ann, "core.md", RULES)
    sync(ann, bob)
    commit(bob.root)
    snapshot = bob.snapshots.create().id
    ann.forget(doomed.id)
    ann.remember("Invoices are numbered by year.")
    edit(file(ann, "core.md"), "Rule 1", "Ann's rule")
    sync(ann, bob)
    ACCIDENTS[accident](bob, snapshot)
    bob.remember("Refunds need a second approver.")
    assert sync(bob).conflicts == ()
    ann.sync.pull()
    assert sorted(texts(ann.list())) == ["Invoices are numbered by year.", "Refunds need a second approver."]
    assert "Ann's rule" in ann.core.read().text
    assert shared_files(bob) == shared_files(ann)


@pytest.mark.parametrize("accident", ["restore", "snapshot"])
@pytest.mark.slow
def test_an_edit_of_an_older_version_keeps_the_teams_newer_one(ann, bob, accident):
    write(ann, "core.md", RULES)
    sync(ann, bob)
    commit(bob.root)
    snapshot = bob.snapshots.create().id
    edit(file(ann, "core.md"), "Rule 1", "Ann's rule")
    sync(ann, bob)
    ACCIDENTS[accident](bob, snapshot)
    edit(file(bob, "core.md"), "Rule 7", "Bob's rule")
    sync(bob, ann)
    if accident == "snapshot":  # only git knows which version he edited
        assert ann.core.read().text == RULES.replace("Rule 1", "Ann's rule")
        assert [each.copy_text for each in ann.review.list().files] == [RULES.replace("Rule 7", "Bob's rule")]
    else:
        assert ann.core.read().text == RULES.replace("Rule 1", "Ann's rule").replace("Rule 7", "Bob's rule")


def test_going_back_on_purpose_is_shared(ann, bob):
    write(bob, "core.md", "First.\n")
    bob.config.set("decay.note", 10)
    commit(bob.root)
    sync(bob)
    for core, days in (("Second.\n", 20), ("First.\n", 10)):
        write(bob, "core.md", core)
        sync(bob)
        bob.config.set("decay.note", days)
        git(bob.root, "status")
        sync(bob, ann)
        assert (ann.core.read().text, ann.config.get("decay.note")) == (core, days)
    write(bob, "core.md", "Third.\n")
    commit(bob.root)
    sync(bob)
    git(bob.root, "revert", "--no-edit", "HEAD")
    sync(bob, ann)
    assert ann.core.read().text == "First.\n"
    git(bob.root, "reset", "--hard", "HEAD~")
    bob.sync.push(force=True)
    sync(ann)
    assert ann.core.read().text == "Third.\n"


def test_a_pulled_line_that_is_reworded_and_committed_is_no_conflict(ann, bob):
    write(ann, "core.md", "Ann's wording.\n")
    sync(ann, bob)
    write(bob, "core.md", "Bob's wording.\n")
    commit(bob.root)
    assert sync(bob).conflicts == ()
    assert (sync(ann).conflicts, ann.core.read().text) == ((), "Bob's wording.\n")


def test_an_audit_trail_that_was_cut_short_loses_no_line(ann, bob):
    bob.remember("The first decision about queues.")
    (trail,) = file(bob, "audit").rglob("*.jsonl")
    earlier = trail.read_bytes()
    second = bob.remember("The second decision about caches.")
    sync(bob)
    trail.write_bytes(earlier)
    third = bob.remember("The third decision about logs.")
    sync(bob, ann)
    lines = (ann.root / trail.relative_to(bob.root)).read_text()
    assert lines.index(second.id) < lines.index(third.id)


def test_git_can_still_pop_a_stash_and_return_to_a_branch_after_a_pull(ann, bob):
    git(bob.root, "branch", "old")
    ann.remember("Invoices are numbered by year.")
    write(ann, "core.md", RULES)
    sync(ann, bob)
    git(bob.root, "stash", "-u")
    assert "a stash has them" in sync(bob).skipped[0].message
    git(bob.root, "stash", "pop")
    commit(bob.root)
    git(bob.root, "checkout", "old")
    assert sync(bob).outgoing == ()
    assert texts(bob.list()) == ["Invoices are numbered by year."]
    assert git(bob.root, "status", "--short") == ""
    git(bob.root, "checkout", "main")
    assert (sync(bob).outgoing, shared_files(bob)) == ((), shared_files(ann))
    assert not file(bob, "memory/.gitignore").exists()


@pytest.mark.parametrize("id", ["abcdefghjkmn", '"0c26gr0fcqqx"'])
def test_a_moved_and_edited_memory_is_not_doubled(ann, bob, id):
    path = write(ann, "memory/shared/a.md", f"---\nid: {id}\n---\nThe cache lives for ten minutes.\n")
    sync(ann, bob)
    edit(path.rename(path.with_name("cache.md")), "ten", "five")
    sync(ann, bob)
    assert texts(bob.list()) == ["The cache lives for five minutes."]


@pytest.mark.slow
def test_what_a_person_deletes_is_kept_for_thirty_days(project, ann, bob, server):
    saved = ann.remember("The old narwhal queue is RabbitMQ.")
    write(ann, "memory/shared/ops/a.md", "A narwhal note.\n")
    sync(ann, bob)
    with Memory.open(ann.root, agent="claude") as agent, pytest.raises(RefusedError, match="for a person"):
        agent.sync.delete(saved.id)
    with pytest.raises(NotFoundError):
        ann.sync.delete("")
    Command(ann.root)("sync", "delete", saved.id, ".keepfs/memory/shared/ops")
    sync(ann, bob)
    collect(server)
    assert bob.list() == []
    assert f"by bot  {saved.path}  The old narwhal" in Command(bob.root)("sync", "deleted").stdout
    Command(bob.root)("sync", "restore", saved.id)
    sync(bob, ann)
    assert texts(ann.list()) == ["The old narwhal queue is RabbitMQ."]
    assert [each.summary for each in ann.sync.deleted()] == ["A narwhal note."]
    with closing(sqlite3.connect(server.data_dir / "keepfs.db")) as database, database:
        database.execute("UPDATE project_history SET ended = ?", (time.time() - 31 * 86400,))
    assert ann.sync.deleted() == []
    collect(server)
    assert b"A narwhal note" not in at_rest(server)


def test_a_purge_reaches_what_was_deleted_and_spares_the_rest(ann, server):
    secret, other = (ann.remember(text) for text in ("Okapi Smith lives on Elm Street.", "The bus leaves at one."))
    sync(ann)
    edit(ann.root / secret.path, "Elm Street.", "Oak Street.")
    sync(ann)
    ann.sync.delete(secret.id, other.id)
    sync(ann)
    assert b"Okapi" in at_rest(server)
    ann.purge(secret.id)
    sync(ann)
    assert b"okapi" not in at_rest(server).lower()
    assert [each.path for each in ann.sync.deleted()] == [other.path]


def test_a_purge_reaches_the_team_even_if_git_takes_its_event_first(ann, bob, server):
    saved = ann.remember("Quokka Brown lives on Elm Street.")
    sync(ann, bob)
    edit(ann.root / saved.path, "Elm", "Oak")
    bob.purge(saved.id)
    git(bob.root, "clean", "-fd")
    sync(bob, ann, bob)
    assert ann.list() == bob.list() == []
    assert b"quokka" not in at_rest(server).lower()


@pytest.fixture
def as_the_release(monkeypatch):
    """Commits lack `purged`, as those of an older client do."""
    pack = protocol.pack
    monkeypatch.setattr(protocol, "pack", lambda h, c=(): pack({k: v for k, v in h.items() if k != "purged"}, c))


def test_the_server_declines_an_older_clients_deletions_and_older_versions(ann, bob, server, as_the_release):
    kept, purged = (ann.remember(text) for text in ("The bus leaves at one.", "Tapir Jones lives on Elm Street."))
    for text in ("First.\n", "Second.\n"):
        write(ann, "core.md", text)
        sync(ann)
    write(ann, "core.md", "First.\n")
    ann.sync.delete(kept.id)
    ann.purge(purged.id)
    sync(ann, ann, bob)
    for memory in (ann, bob):
        assert (texts(memory.list()), memory.core.read().text) == (["The bus leaves at one."], "Second.\n")
    assert b"tapir" not in at_rest(server).lower()


@pytest.mark.parametrize("bobs_line", ["Rule 7", "Rule 1", "deleted"])
@pytest.mark.slow
def test_an_edit_that_a_restored_server_lost_is_merged_or_kept(project, ann, bob, server, tmp_path, bobs_line):
    note = write(ann, "memory/shared/a.md", RULES)
    sync(ann, bob)
    backup = Backup(server, tmp_path / "backup")
    edit(note, "Rule 1", "Ann's rule")
    sync(ann)
    with project.replica("cy") as cy:
        backup.restore()
        if bobs_line == "deleted":
            bob.sync.delete("memory/shared/a.md")
        else:
            edit(file(bob, "memory/shared/a.md"), bobs_line, "Bob's rule")
        note.unlink()
        sync(bob, ann, cy, bob)
    anns, bobs = (RULES.replace("Rule 1", f"{name}'s rule").strip() for name in ("Ann", "Bob"))
    expected = {"Rule 7": [anns.replace("Rule 7", "Bob's rule")], "Rule 1": [anns, bobs], "deleted": [anns]}
    assert sorted(texts(bob.list())) == expected[bobs_line]


def test_a_file_that_both_the_server_and_the_checkout_lost_comes_back(ann, bob, server, tmp_path):
    backup = Backup(server, tmp_path / "backup")
    bob.remember("Invoices are numbered by year.")
    sync(bob)
    backup.restore()
    git(bob.root, "clean", "-fd")
    sync(bob, ann)
    assert texts(ann.list()) == ["Invoices are numbered by year."]


@pytest.mark.slow
def test_a_replaced_version_can_be_put_back(ann, bob):
    path = write(ann, "memory/shared/plan.md", RULES)
    sync(ann, bob)
    edit(path, "Rule 1", "Ann's rule")
    sync(ann, bob)
    keepfs = Command(bob.root)
    (earlier,) = keepfs.json("sync", "history", ".keepfs/memory/shared/plan.md")
    assert (earlier["text"], earlier["by"]) == (RULES, "bot")
    assert "no such version" in keepfs("sync", "revert", "memory/shared/plan.md", "0", status=1).stderr
    edit(file(bob, "memory/shared/plan.md"), "Rule 7", "Bob's rule")
    with pytest.raises(ConflictError, match="would be lost"):
        bob.sync.revert("memory/shared/plan.md", earlier["version"])
    sync(bob)
    keepfs("sync", "revert", bob.list()[0].id, earlier["version"])
    sync(bob, ann)
    assert path.read_text() == RULES
    assert "Bob's rule" in ann.sync.history("memory/shared/plan.md")[0].text


@pytest.mark.parametrize("accident", ["clean", "reset"])
def test_a_new_file_under_a_name_that_git_removed_replaces_nothing(ann, bob, accident):
    anns, bobs = "The billing queue is drained every night.", "Search moves to the new cluster in May."
    write(ann, "memory/shared/plan.md", f"{anns}\n")
    sync(ann, bob)
    ACCIDENTS[accident](bob, None)
    write(bob, "memory/shared/plan.md", f"{bobs}\n")
    assert sync(bob).conflicts
    sync(ann)
    assert [texts(sides) for sides in ann.review.list().conflicts] == [[anns, bobs]]


def test_a_personal_purge_that_comes_by_sync_reaches_the_projects(project, ann, home):
    own, text = home / "data/keepfs/personal", "I keep my notes in a lapsang tin."
    with Memory.open(project.store("work").root, personal=True) as work:
        id = work.remember(text, personal=True).id
        assert texts(work.recall("lapsang")) == [text]
    with Memory.open(own) as here:
        here.sync.login(project.server.url, project.key)
        sync(here, ann)
        ann.purge(id)
        sync(ann, here)
    assert files_holding("lapsang", home, project.folder / "work") == []
