import asyncio
import json
import os
import shutil

import pytest
from support import TOKEN, Command, episodes, files_holding, texts
from sync.teamwork import Project, at_rest, edit, file, shared_files, write

from keepfs import AsyncMemory, Memory, ProviderError, RefusedError
from keepfs.sync import protocol

RULES = "".join(f"Rule {n} holds.\n" for n in range(9))


def changes(listed):
    return [(each.change, each.path.removeprefix(".keepfs/")) for each in listed if "/audit/" not in each.path]


def share(source, *others):
    source.sync.push()
    return [other.sync.pull() for other in others][-1]


def test_a_replica_is_the_same_bytes_and_the_same_memory(ann, bob):
    old = ann.remember("The API listens on port 5432.", kind="decision")
    ann.remember("The API listens on port 5433.", supersedes=old.id)
    ann.forget(ann.remember("We deploy on Fridays only.").id)
    file(ann, "memory/shared/café.md").write_bytes(b"\xef\xbb\xbfA bare note.\r\n")
    os.utime(file(ann, "memory/shared/café.md"), (1_700_000_000, 1_700_000_000))
    share(ann, bob)
    assert shared_files(bob) == shared_files(ann)
    assert [(entry.id, entry.created) for entry in bob.list()] == [(entry.id, entry.created) for entry in ann.list()]
    for memory in (ann, bob):
        status = memory.sync.status()
        assert (status.incoming, status.outgoing, status.conflicts, status.skipped) == ((), (), (), ())


@pytest.mark.slow
def test_a_pull_takes_a_snapshot_first_and_keeps_ten(ann, bob):
    note = write(ann, "memory/shared/a.md", "Version 0.\n")
    for version in range(12):
        note.write_text(f"Version {version}.\n")
        pulled = share(ann, bob)
    assert bob.sync.pull().snapshot is None
    assert len(bob.snapshots.list()) == 10
    bob.snapshots.restore(pulled.snapshot)
    assert texts(bob.list()) == ["Version 10."]


def test_what_is_private_or_local_never_leaves(ann, bob, server):
    ann.remember("My quokka password habits are private.", namespace="private")
    ann.messages.tell("bob", "A quokka message.")
    ann.sessions.start("A quokka task")
    for name in ("memory/Private/pat/a.md", "memory/shared/.hidden.md", "memory/shared/a.md~", "notes.md"):
        write(ann, name, "A quokka by hand.\n")
    file(ann, "memory/shared/link.md").symlink_to(write(ann, "local/target.md", "A quokka behind a link.\n"))
    assert [problem.path for problem in ann.sync.push().skipped] == [".keepfs/memory/shared/link.md"]
    bob.sync.pull()
    assert not files_holding("quokka", bob.root)
    assert b"quokka" not in at_rest(server)


def test_a_secret_typed_by_hand_stops_the_whole_push_by_name(ann, bob):
    ann.remember("An innocent decision about queues.")
    write(ann, "memory/shared/deploy.md", f"Deploying.\nUse {TOKEN} for it.\n")
    for options in (["--dry-run"], ["--force"]):
        error = Command(ann.root)("sync", "push", *options, status=3).stderr
        assert ".keepfs/memory/shared/deploy.md, line 2" in error
        assert TOKEN not in error
    assert TOKEN not in str(status := ann.sync.status())
    assert "GitHub token" in status.skipped[0].message
    assert bob.sync.pull().incoming == ()


@pytest.mark.parametrize("name", ["core.md", "events/shared/a.json", "audit/w/2026-01.jsonl"])
def test_the_key_in_use_is_a_secret_in_any_file(ann, project, name):
    write(ann, name, json.dumps({"id": f"it is {project.key}"}) + "\n")
    with pytest.raises(RefusedError, match=name):
        ann.sync.push()


def test_a_dry_run_shows_what_would_be_shared_and_changes_nothing(ann, bob):
    ann.remember("Invoices are numbered by year.")
    ann.sync.push()
    bob.remember("Refunds need a second approver.")
    before = {path: path.read_bytes() for path in bob.root.rglob("*") if path.is_file()}
    output = Command(bob.root)("sync", "push", "--dry-run").stdout
    assert "Refunds need a second approver." in output
    assert "nvoices" not in output
    assert {path: path.read_bytes() for path in bob.root.rglob("*") if path.is_file()} == before
    assert ann.sync.pull().incoming == ()


def test_edits_to_different_lines_merge(ann, bob):
    write(ann, "core.md", RULES)
    share(ann, bob)
    edit(file(ann, "core.md"), "Rule 1", "Ann's rule")
    edit(file(bob, "core.md"), "Rule 7", "Bob's rule")
    ann.sync.push()
    assert changes(bob.sync.push().incoming) == [("merged", "core.md")]
    ann.sync.pull()
    assert ann.core.read().text == RULES.replace("Rule 1", "Ann's rule").replace("Rule 7", "Bob's rule")


@pytest.mark.slow
def test_edits_to_one_line_are_both_kept_and_reported_until_settled(ann, bob):
    path = ann.remember("The cache lives for ten minutes.").path
    share(ann, bob)
    edit(ann.root / path, "ten", "five")
    edit(bob.root / path, "ten", "twenty")
    ann.sync.push()
    assert "changed on both sides" in Command(bob.root)("sync", "pull", status=4).stdout
    share(bob, ann)
    assert sorted(texts(ann.recall("cache"))) == [f"The cache lives for {n} minutes." for n in ("five", "twenty")]
    (conflict,) = ann.sync.status().conflicts
    assert [entry.path for entry in ann.list() if entry.status.dispute == "conflicted"] == [conflict.path]
    assert "`keepfs review` settles it" in ann.context().text
    ann.sync.delete(conflict.path)
    share(ann, bob)
    assert bob.sync.status().conflicts == ()


@pytest.mark.slow
def test_without_git_and_for_settings_that_would_not_parse_both_are_kept(ann, bob, monkeypatch):
    middle = "".join(f"# line {n}\n" for n in range(8))
    write(ann, "policy.toml", f"[default]\n{middle}")
    write(ann, "core.md", RULES)
    share(ann, bob)
    write(ann, "policy.toml", f"[default]\nmax_memories = 5\n{middle}")
    write(bob, "policy.toml", f"[default]\n{middle}max_memories = 6\n")
    assert [conflict.path for conflict in share(ann, bob).conflicts] == [".keepfs/policy.toml"]
    edit(file(ann, "core.md"), "Rule 1", "Ann's rule")
    edit(file(bob, "core.md"), "Rule 7", "Bob's rule")
    monkeypatch.setenv("PATH", "")
    assert [conflict.path for conflict in share(ann, bob).conflicts] == [".keepfs/core.md"]
    assert "Bob's rule" in next(file(bob, "").glob("core.conflict-*.md")).read_text()


@pytest.mark.slow
def test_an_edit_outlives_a_deletion_on_either_side(ann, bob):
    one, other = (write(ann, f"memory/shared/{name}.md", f"Note {name}.\n") for name in "ab")
    share(ann, bob)
    ann.sync.delete(str(one))
    other.write_text("Ann's edit.\n")
    write(bob, "memory/shared/a.md", "Bob's edit.\n")
    bob.sync.delete("memory/shared/b.md")
    assert len(share(ann, bob).conflicts) == 2
    share(bob, ann)
    assert sorted(texts(ann.list())) == ["Ann's edit.", "Bob's edit."]


@pytest.mark.parametrize("keeps_its_state", [True, False])
def test_an_old_replica_does_not_bring_back_a_deletion(project, ann, keeps_its_state):
    path = ann.root / ann.remember("The old queue is RabbitMQ.").path
    ann.sync.push()
    shutil.copytree(
        ann.root, project.folder / "old", ignore=None if keeps_its_state else shutil.ignore_patterns("*.db")
    )
    edit(path, "RabbitMQ.", "Kafka.")
    ann.sync.push()
    ann.sync.delete(str(path))
    ann.sync.push()
    with project.store("old") as old:
        assert changes(old.sync.push().outgoing) == []
        assert old.list() == []


def test_a_deleted_file_comes_back_only_by_force_or_by_a_move(ann, bob):
    note = write(ann, "memory/shared/a.md", "A note.\n")
    for place in (note, note.with_name("b.md"), note):
        note = note.rename(place)
        share(ann, bob)
        assert shared_files(bob) == shared_files(ann)
    ann.sync.delete(str(note))
    ann.sync.push()
    note.write_text("A note.\n")
    assert "deleted for the whole team" in ann.sync.push().skipped[0].message
    assert changes(ann.sync.push(force=True).outgoing) == [("added", "memory/shared/a.md")]


def test_a_mass_deletion_is_not_pushed_and_is_undone(ann):
    ann.import_(episodes(*(f"Message number {n}." for n in range(30))))
    ann.sync.push()
    shutil.rmtree(file(ann, "memory"))
    assert ann.sync.push(force=True).outgoing == ()
    assert len(ann.list()) == 30


def test_a_folder_that_became_a_link_is_neither_deleted_nor_written_through(ann, bob, tmp_path):
    write(ann, "memory/shared/ops/a.md", "First.\n")
    share(ann, bob)
    file(bob, "memory/shared/ops").rename(tmp_path / "outside")
    file(bob, "memory/shared/ops").symlink_to(tmp_path / "outside")
    write(ann, "memory/shared/ops/b.md", "Second.\n")
    ann.sync.push()
    done = bob.sync.push()
    assert (changes(done.outgoing), len(done.skipped), os.listdir(tmp_path / "outside")) == ([], 2, ["a.md"])
    file(bob, "memory/shared/ops").unlink()
    assert changes(bob.sync.pull().incoming) == [
        ("restored", "memory/shared/ops/a.md"),
        ("added", "memory/shared/ops/b.md"),
    ]


@pytest.mark.slow
def test_a_purge_erases_the_text_from_the_server_and_from_every_replica(project, ann, bob, server, home):
    saved = ann.remember("Zanzibar Quill lives at 12 Elm Street.")
    ann.remember("Another fact shares the pack.")
    share(ann, bob)
    shutil.copytree(ann.root, project.folder / "old", ignore=shutil.ignore_patterns("*.db"))
    edit(ann.root / saved.path, "12 Elm", "14 Elm")
    edit(bob.root / saved.path, "12 Elm", "16 Elm")
    share(bob, ann)
    ann.sync.push()
    bob.snapshots.create()
    assert bob.recall("Zanzibar")
    assert b"zanzibar" in at_rest(server)

    assert ann.purge(saved.id).clean
    edit(bob.root / saved.path, "16 Elm", "18 Elm")
    bob.sync.push()  # Bob does not know of the purge yet
    ann.sync.push()
    assert b"zanzibar" not in at_rest(server).lower()
    edit(bob.root / saved.path, "18 Elm", "20 Elm")
    with project.store("old") as old:
        for memory in (bob, old):
            memory.sync.push()
            assert texts(memory.list()) == ["Another fact shares the pack."]
            assert memory.purge(text="Zanzibar Quill lives at").changed == ("index and vectors",)
    assert b"zanzibar" not in at_rest(server).lower()
    assert not files_holding("zanzibar", project.folder, home)


def test_a_purged_text_leaves_an_audit_trail_that_its_writer_goes_on_with(ann, bob, server):
    bob.remember("The wiki is in the docs folder.")
    (trail,) = bob.root.glob(".keepfs/audit/*/*")
    with trail.open("a") as file:  # as an older keepfs wrote a transient
        file.write('{"keepfs": 1, "action": "transient", "text": "Running the wombat tests now."}\n')
    share(bob, ann)
    assert ann.purge(text="Running the wombat tests now.").clean
    bob.remember("Tests run on every commit.")
    ann.sync.push()
    share(bob, ann)
    assert shared_files(ann) == shared_files(bob)
    assert b"wombat" not in at_rest(server) + b"".join(shared_files(bob).values())


def test_a_purged_file_that_is_put_back_is_never_shared(ann):
    saved = ann.remember("Somebody's address is on Elm Street.")
    data = (ann.root / saved.path).read_bytes()
    ann.purge(saved.id)
    (ann.root / saved.path).write_bytes(data)
    done = ann.sync.push(force=True)
    assert saved.path not in [change.path for change in done.outgoing]
    assert "back after a purge" in done.skipped[0].message


@pytest.mark.slow
def test_one_change_takes_four_requests_and_little_traffic(project, relay):
    with project.replica("ann", relay.url) as ann, project.replica("bob", relay.url) as bob:
        ann.import_(episodes(*(f"Message number {n}." for n in range(1000))))
        share(ann, bob)
        ann.remember("One more decision, which also adds to a long audit trail.")
        for step, routes in ((ann.sync.push, "changes missing upload commit"), (bob.sync.pull, "changes download")):
            relay.reset()
            step()
            assert relay.routes == routes.split()
            assert relay.bytes < 5000
        assert shared_files(bob) == shared_files(ann)
        shutil.copy(write(ann, "memory/shared/a.md", "Twice.\n"), file(bob, "memory/shared/b.md"))
        ann.sync.push()
        relay.reset()
        bob.sync.push()
        assert "upload" not in relay.routes


def test_the_loser_of_a_race_backs_off_merges_and_lands(project, ann, relay):
    write(ann, "core.md", RULES)
    ann.sync.push()
    with project.replica("bob", relay.url) as bob:
        edit(file(bob, "core.md"), "Rule 7", "Bob's rule")
        edit(file(ann, "core.md"), "Rule 1", "Ann's rule")
        relay.before = lambda route: route == "commit" and relay.routes.count(route) == 1 and overtake()
        overtake = lambda: Command(ann.root)("sync", "push", env=project.env())  # noqa: E731
        bob.sync.push()
        assert relay.routes.count("commit") == 2
        assert "Ann's rule" in bob.core.read().text
        assert bob.sync.status().outgoing == ()


@pytest.mark.slow
def test_a_push_of_several_commits_looks_again_only_after_a_push_or_a_purge(project, ann, relay, monkeypatch):
    with project.replica("bob", relay.url) as bob:
        share(ann, bob)
        last = [bob.remember(f"Zone {word} is closed at night.") for word in "abcdefgh"][-1]
        ann.remember("Ann pushes in between.")
        monkeypatch.setattr(protocol, "BATCH_FILES", 2)
        meanwhile = {2: lambda: Command(ann.root)("sync", "push", env=project.env())}
        meanwhile[3] = lambda: Command(bob.root)("purge", last.id, "--yes")
        relay.reset()
        relay.before = lambda route: route == "commit" and meanwhile.get(relay.routes.count(route), int)()
        shared = changes(bob.sync.push().outgoing)
        assert relay.routes.count("changes") == 3 < relay.routes.count("commit")
        assert not [path for _, path in shared if last.id in path]
        ann.sync.pull()
        assert (len(ann.list()), shared_files(ann)) == (8, shared_files(bob))


def test_a_hook_takes_no_snapshot_of_a_large_store_for_new_memories(ann, bob, monkeypatch):
    monkeypatch.setattr("keepfs.memory.sync._FILES_OF_A_QUICK_SNAPSHOT", 0)
    first = ann.remember("The ferry leaves at noon.")
    share(ann, bob)
    ann.remember("The bus leaves at one.")
    ann.sync.push()
    assert bob.sync.pull(quick=True).snapshot is None
    edit(ann.root / first.path, "noon.", "two.")
    ann.sync.push()
    assert bob.sync.pull(quick=True).snapshot


def test_a_commit_whose_answer_was_lost_is_known_for_ones_own(project, relay):
    with project.replica("ann", relay.url) as ann:
        kept, dropped = (write(ann, f"memory/shared/{name}.md", f"Note {name}.\n") for name in "ab")
        relay.cut("commit", after=True)
        with pytest.raises(ProviderError, match="nothing is lost"):
            ann.sync.push()
        kept.write_text("Edited since.\n")
        ann.sync.delete(str(dropped))
        done = ann.sync.push()
        assert (done.incoming, done.conflicts) == ((), ())
        assert changes(done.outgoing) == [("changed", "memory/shared/a.md"), ("deleted", "memory/shared/b.md")]


def test_no_path_from_a_server_lands_outside_the_shared_part_of_the_store(project, ann, relay, tmp_path):
    write(ann, "memory/shared/good.md", "Planted.\n")
    ann.sync.push()
    bad = [
        "../a.md",
        f"{tmp_path}/a.md",
        "memory/../../a.md",
        "memory/shared/..\\..\\a.md",
        "memory//a.md",
        "local/a.md",
    ]
    bad += [
        "memory/private/pat/a.md",
        "memory/PRIVATE/pat/a.md",
        "memory/privat~1/pat/a.md",
        "memory/messages/pat/a.md",
    ]
    bad += [".gitignore", "memory/.git/a.md", "memory/C:/a.md", "memory/a\0.md", "memory/\ud800.md", "/core.md", ""]

    def plant(route, body):
        header, contents = protocol.unpack(body)
        if route == "changes":
            good = next(row for row in header["files"] if row[0].endswith("good.md"))
            header["files"] += [[path, *good[1:]] for path in bad]
        return protocol.pack(header, [contents])

    relay.after = plant
    with project.store("bob") as bob:
        assert len(bob.sync.login(relay.url, project.key).skipped) == len(bad)
    planted = {path.relative_to(tmp_path).as_posix() for path in files_holding("Planted", tmp_path)}
    assert {path.partition("/.keepfs/")[2] for path in planted} == {"memory/shared/good.md", "local/sync/state.db"}


def test_a_content_that_fails_its_hash_changes_nothing(project, ann, relay):
    ann.remember("A decision that is damaged on the way.")
    ann.sync.push()

    def damage(route, body):
        header, contents = protocol.unpack(body)
        return protocol.pack(header, [contents.replace(b"damaged", b"DAMAGED")])

    relay.after = damage
    with project.store("bob") as bob:
        with pytest.raises(ProviderError, match="fails its hash"):
            bob.sync.login(relay.url, project.key)
        assert bob.list() == []


def test_names_that_would_not_work_everywhere_are_skipped(ann):
    for name in ("what?.md", "Notes.md", "notes.md"):
        write(ann, f"memory/shared/{name}", "A note.\n")
    write(ann, "memory/shared/huge.md", "x" * 700_000)
    assert len(ann.sync.push().skipped) == 3


def test_a_broken_policy_is_not_pushed_and_does_not_stop_a_pull(ann, bob):
    write(bob, "policy.toml", "[default\n")
    with pytest.raises(RefusedError, match="not valid TOML"):
        bob.sync.push()
    write(ann, "policy.toml", '[agents.intern]\nrole = "readonly"\ndeny = ["shared/pay"]\n')
    write(ann, "memory/shared/pay/raises.md", "Raises are in March.\n")
    ann.sync.push()
    with Memory.open(bob.root, agent="intern") as intern:
        assert "raises" not in str(intern.sync.pull())
        with pytest.raises(RefusedError, match="may not push"):
            intern.sync.push()
    assert texts(bob.list()) == ["Raises are in March."]


def test_a_store_refuses_the_key_of_another_project_until_logout(ann, server, tmp_path, monkeypatch):
    monkeypatch.setenv("KEEPFS_KEY", Project(server, tmp_path).key)
    monkeypatch.setenv("KEEPFS_CONTROL_PLANE", server.url)
    for attempt in (ann.sync.push, lambda: ann.sync.login(server.url, os.environ["KEEPFS_KEY"])):
        with pytest.raises(RefusedError, match="this store belongs to"):
            attempt()
    ann.sync.logout()
    assert ann.sync.push().outgoing


def test_a_damaged_state_is_named_and_can_be_deleted(ann):
    ann.remember("A decision that outlives the state.")
    ann.sync.push()
    write(ann, "local/sync/state.db", "not a database" * 100)
    assert "Delete it" in Command(ann.root)("sync", "status", status=1).stderr
    file(ann, "local/sync/state.db").unlink()
    done = ann.sync.push()
    assert (done.incoming, done.outgoing) == ((), ())


def test_async_memory_syncs_too(ann, bob):
    async def push():
        async with AsyncMemory.open(ann.root) as memory:
            await memory.remember("Written from a coroutine, for the team.")
            await memory.sync.push()

    asyncio.run(push())
    bob.sync.pull()
    assert texts(bob.list()) == ["Written from a coroutine, for the team."]
