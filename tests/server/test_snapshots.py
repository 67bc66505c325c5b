# ruff: noqa: F811
import json
import random
from contextlib import contextmanager

import pytest
from installations import KIB, Agent, kind, noise, refused, site  # noqa: F401
from mounts import Sandbox, until

from keepfs.errors import ConflictError, InvalidInputError, NotFoundError, RefusedError
from keepfs.server.storage import tables
from keepfs.wire import messages as wire

pytestmark = pytest.mark.slow


def test_snapshot_restore_and_fork_from_the_command_line(site):
    agent = site.writer()
    agent.write("plan", b"first")
    assert site.keepfs("disk", "snapshot", agent.name, "before").stdout == "before\n"
    agent.write("plan", b"second")
    assert "held by a test" in site.keepfs("disk", "restore", agent.name, "before", status=4).stderr
    forked = json.loads(site.keepfs("disk", "fork", agent.name, f"{agent.name}-2", "--size=5M", "--json").stdout)
    undo = json.loads(site.keepfs("disk", "restore", agent.name, "before", "--force", "--json").stdout)["kept_as"]
    assert agent.files(undo) == {"plan": b"second"}
    site.keepfs("disk", "delete-snapshot", agent.name, undo)
    assert (agent.files(), site.agent(forked["agent_id"]).files()) == ({"plan": b"first"}, {"plan": b"second"})
    assert forked["quota_bytes"] == 5 << 20
    assert site.keepfs("disk", "snapshots", agent.name).stdout.endswith("  before\n")
    site.keepfs("disk", "delete-snapshot", agent.name, "before")
    assert site.control.snapshots.list(agent.name) == ()
    actions = [record["action"] for record in site.audited()]
    assert {"snapshot.create", "snapshot.restore", "snapshot.delete", "disk.fork"} <= set(actions)
    with refused(wire.FENCED):
        agent.write("plan", b"from the writer that was cut off")


def test_a_reader_that_is_mounted_sees_a_restore(site, tmp_path):
    agent = site.writer()
    agent.write("plan", b"first")
    site.control.snapshots.create(agent.name, "s")
    agent.write("plan", b"other")
    agent.write("later", b"")
    with Sandbox(tmp_path, site, agent.name, "--read-only") as reader:
        assert (reader.point / "plan").read_bytes() == b"other"
        site.control.snapshots.restore(agent.name, "s", force=True)
        until(lambda: (reader.point / "plan").read_bytes() == b"first")
        until(lambda: not (reader.point / "later").exists())


def test_a_read_only_token_reads_only_the_snapshot_that_it_names(site):
    agent, versions = site.writer(), {}
    for name in ("secret", "shown"):
        agent.write("f", name.encode())
        site.control.snapshots.create(agent.name, name)
        versions[name] = agent.status(name).version
    agent.write("f", b"present")

    @contextmanager
    def reader(**grant):
        token = site.control.issue_token(agent.name, **grant).token
        one = Agent(site.mount_env(agent.name) | {"KEEPFS_ENROLL_TOKEN": token})
        yield one
        one.link.drop()

    for grant, name in (({"read_only": True}, "shown"), ({"snapshot": "shown"}, "secret")):
        at = versions[name]
        for request in (
            wire.Ping(name),
            wire.List(1, at=at),
            wire.Lookup(1, b"f", at),
            wire.Stat(2, at),
            wire.Map(2, at=at),
        ):
            with reader(**grant) as one, refused(wire.DENIED):
                one.link.call(request, wire.Message)
    with reader(snapshot="shown") as one:
        assert (one.files("shown"), one.files()) == ({"f": b"shown"}, {"f": b"present"})
        with refused(wire.DENIED):
            one.acquire(take_over=True)
    assert "no snapshot named" in site.keepfs("token", "issue", "--agent", agent.name, "--snapshot=x", status=1).stderr


def test_a_snapshot_copies_no_row_and_costs_no_grant(site):
    agent = site.writer()
    agent.write("f", noise(1))
    before = site.rows(tables.inodes, agent), site.rows(tables.pages, agent), agent.status()
    taken = site.control.snapshots.create(agent.name)
    assert (site.rows(tables.inodes, agent), site.rows(tables.pages, agent), agent.status()) == before
    assert taken.used_bytes == agent.status().used


def test_a_random_history_matches_a_model(site):
    dice, snapshots = random.Random(0), site.control.snapshots
    agent, files, kept = site.writer(), {"d": None}, {}
    agent.write("d", None)
    for step in range(70):
        path, name = dice.choice(["a", "b", "d/a", "d/b"]), dice.choice([*kept] or [None])
        action = dice.choice(["write", "write", "write", "remove", "take", "take", "restore", "drop", "collect"])
        if action == "remove" and files.pop(path, None):
            agent.remove(path, still_open=dice.random() < 0.3)
        elif action == "take":
            kept[snapshots.create(agent.name, f"s{step}").name] = dict(files)
        elif action == "restore" and name:
            agent.release()
            snapshots.restore(agent.name, name)
            undo = snapshots.list(agent.name)[-1].name
            snapshots.fork(agent.name, f"{agent.name}-undo-{step}", snapshot=undo)
            assert site.agent(f"{agent.name}-undo-{step}").files() == files
            snapshots.delete(agent.name, undo)
            files = dict(kept[name])
            agent.acquire()
        elif action == "drop" and kept.pop(name, None):
            snapshots.delete(agent.name, name)
        elif action == "collect":
            site.collect()
        else:
            files[path] = files.get(path, b"") + b"%d" % step
            agent.write(path, files[path])
        assert agent.files() == files
    site.collect()
    assert {name: agent.files(name) for name in kept} == kept
    assert site.control.fsck(agent.name).ok
    for name in kept:
        assert (
            site.agent(snapshots.fork(agent.name, f"{agent.name}-{name}", snapshot=name).agent_id).files() == kept[name]
        )
        assert site.control.fsck(f"{agent.name}-{name}").ok
        snapshots.delete(agent.name, name)
    assert {row.died for table in (tables.inodes, tables.entries) for row in site.rows(table, agent)} == {tables.LIVE}


def test_a_restore_gives_new_versions_and_never_reuses_an_inode_number(site):
    agent = site.writer()
    agent.write("f", b"old")
    site.control.snapshots.create(agent.name, "s")
    agent.write("f", b"new")
    agent.write("g", b"new")
    before = agent.status()
    agent.release()
    site.control.snapshots.restore(agent.name, "s")
    after, restored = agent.status(), agent.link.call(wire.Lookup(wire.ROOT, b"f"), wire.Rows).inodes[0]
    assert after.next_inode == before.next_inode
    assert after.version == restored.version == before.version + 1


def test_a_snapshot_keeps_chunks_until_it_is_deleted(site):
    agent = site.writer()
    agent.write("f", noise(1))
    site.control.snapshots.create(agent.name, "s")
    agent.remove("f")
    site.collect()
    assert agent.files("s") == {"f": noise(1)}
    site.control.snapshots.delete(agent.name, "s")
    site.collect()
    assert not agent.has(noise(1))


def test_a_fork_shares_bytes_and_gets_only_the_chunks_of_that_state(site):
    agent = site.writer(owner="alice")
    agent.write("secret", noise(1))
    site.control.snapshots.create(agent.name, "s")
    agent.remove("secret")
    agent.write("f", noise(2))
    objects = site.objects()
    info = site.control.snapshots.fork(agent.name, f"{agent.name}-2")
    fork = site.writer(info.agent_id)
    assert (site.objects(), info.owner_id, info.used_bytes) == (objects, "alice", agent.status().used)
    assert (fork.has(noise(1)), site.control.snapshots.list(fork.name)) == (False, ())
    fork.write("f", b"the fork's")
    fork.write("g", b"new")
    assert (agent.files(), fork.files()) == ({"f": noise(2)}, {"f": b"the fork's", "g": b"new"})


def test_forks_and_restores_keep_to_the_budget_and_the_grant(site):
    agent, control = site.writer(owner="bob"), site.control
    agent.write("f", noise(1))
    used = control.snapshots.create(agent.name, "full").used_bytes
    control.set_budget("bob", 2 * used)
    with pytest.raises(RefusedError, match="needs a grant"):
        control.snapshots.fork(agent.name, "bob-2", grant_bytes=100 * KIB)
    control.snapshots.fork(agent.name, "bob-2")
    agent.remove("f")
    agent.release()
    control.set_budget("bob", 2 * used - 1)
    with pytest.raises(RefusedError, match="1 bytes over the budget"):
        control.snapshots.fork("bob-2", "bob-3")
    with pytest.raises(RefusedError, match="over the budget"):
        control.snapshots.restore(agent.name, "full")
    assert (control.usage("bob").used_bytes, agent.files(), len(list(control.disks("bob")))) == (used, {}, 2)
    control.set_budget("bob", 2 * used)
    assert control.snapshots.restore(agent.name, "full").used_bytes * 2 == control.usage("bob").used_bytes


def test_mistakes_are_refused_and_change_nothing(site):
    name, other, snapshots = site.agent().name, site.agent().name, site.control.snapshots
    snapshots.create(name, "s")
    for error, call in [
        (ConflictError, lambda: snapshots.create(name, "s")),
        (ConflictError, lambda: snapshots.fork(name, other)),
        (ConflictError, lambda: snapshots.fork(name, name)),
        (NotFoundError, lambda: snapshots.fork(name, "never", snapshot="t")),
        (NotFoundError, lambda: snapshots.restore(other, "s")),
        (NotFoundError, lambda: snapshots.delete(other, "s")),
        (NotFoundError, lambda: snapshots.create("never")),
        (InvalidInputError, lambda: snapshots.create(name, "two words")),
        (InvalidInputError, lambda: snapshots.create(name, "")),
        (InvalidInputError, lambda: snapshots.delete(name, "..")),
    ]:
        with pytest.raises(error):
            call()
    assert [snapshot.name for snapshot in snapshots.list(name)] == ["s"]


def test_a_disk_has_at_most_a_hundred_snapshots(site):
    name, snapshots = site.agent().name, site.control.snapshots
    assert len({snapshots.create(name).name for _ in range(100)}) == 100
    with pytest.raises(RefusedError, match="at most 100"):
        snapshots.create(name)
    snapshots.restore(name, snapshots.list(name)[0].name)
    assert len(snapshots.list(name)) == 101


def test_the_latest_ten_restores_can_be_undone(site):
    agent, snapshots = site.agent(), site.control.snapshots
    snapshots.create(agent.name, "before-restore-mine")
    for number in range(12):
        agent.acquire()
        agent.write("work", b"%d" % number)
        snapshots.restore(agent.name, "before-restore-mine", force=True)
    site.collect()
    mine, *kept = (one.name for one in snapshots.list(agent.name))
    assert [agent.files(name) for name in (mine, *kept)] == [{}, *({"work": b"%d" % n} for n in range(2, 12))]
    snapshots.restore(agent.name, kept[0])
    site.collect()
    assert agent.files() == {"work": b"2"}
    assert site.control.fsck(agent.name).ok
    with pytest.raises(InvalidInputError, match="what a restore keeps"):
        snapshots.create(agent.name, "before-restore-20260101-000000")
