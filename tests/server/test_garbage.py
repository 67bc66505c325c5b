# ruff: noqa: F811
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import backends
import pytest
from installations import KIB, Site, kind, noise, pieces, refused, site  # noqa: F401

from keepfs.errors import ConflictError, StorageError
from keepfs.server.storage import duties, gc, tables
from keepfs.server.storage.installation import open_storage
from keepfs.server.teams.contents import Collector, Contents
from keepfs.wire import messages as wire

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_garbage_of_other_tests(request):
    if "site" in request.fixturenames:
        request.getfixturevalue("site").collect()


def test_an_unused_chunk_stays_for_the_grace_period_and_then_frees_its_space(site):
    agent = site.writer()
    agent.write("gone", noise(1))
    gone = site.packs_of(agent)
    agent.write("kept", noise(2))
    agent.remove("gone")
    assert (site.collect(grace=3600).chunks_waiting, site.collect(grace=3600).chunks_deleted) == (4, 0)
    assert gone <= site.objects()
    site.execute(tables.chunks.update().values(unused_since=tables.chunks.c.unused_since - 3601))
    report = site.collect(grace=3600)
    assert (report.chunks_deleted, report.bytes_freed // KIB) == (4, 400)
    assert not gone & site.objects()
    assert agent.files() == {"kept": noise(2)}
    assert site.collect().disks == 0


def test_a_chunk_that_is_used_again_gets_a_new_grace_period(site):
    agent = site.writer()
    agent.upload(noise(1))
    site.collect(grace=3600)
    site.execute(tables.chunks.update().values(unused_since=tables.chunks.c.unused_since - 3601))
    agent.write("f", noise(1), with_chunks=False)
    agent.remove("f")
    assert site.collect(grace=3600).chunks_deleted == 0


def test_a_dry_run_says_what_a_run_does_and_changes_nothing(site):
    agent, deleted = site.writer(), site.writer()
    agent.upload(noise(1))
    deleted.write("f", noise(2))
    site.control.delete(deleted.name)
    before = site.rows(tables.chunks), site.rows(tables.packs), site.objects()
    said = site.keepfs("admin", "gc", "--dry-run", "--grace=0").stdout
    assert (site.rows(tables.chunks), site.rows(tables.packs), site.objects()) == before
    assert "Would delete 8 chunks, 1 disks" in said
    done = json.loads(site.keepfs("admin", "gc", "--grace=0", "--json").stdout)
    assert (done["chunks_deleted"], done["disks_deleted"], len(before[2] - site.objects())) == (8, 1, 2)
    versioned = (tables.inodes, tables.entries, tables.pages, tables.chunks)
    assert [row for table in versioned for row in site.rows(table, deleted)] == []


def test_a_commit_between_the_listing_and_the_deletion_keeps_its_chunks(site, monkeypatch):
    agent, listing = site.writer(), gc._unused
    agent.upload(noise(1))

    def listing_then_a_commit(*arguments):
        found = listing(*arguments)
        agent.write("late", noise(1), with_chunks=False)
        return found

    monkeypatch.setattr(gc, "_unused", listing_then_a_commit)
    assert site.collect().chunks_deleted == 0
    assert agent.files() == {"late": noise(1)}


def test_a_commit_after_the_deletion_is_told_to_send_its_chunks_again(site):
    agent = site.writer()
    agent.upload(noise(1))
    site.collect()
    with refused(wire.MISSING):
        agent.write("f", noise(1), with_chunks=False)
    agent.write("f", noise(1))
    assert agent.files() == {"f": noise(1)}


def test_collecting_without_grace_beside_writers_snapshots_and_forks_loses_nothing(site):
    done = threading.Event()

    def collect():
        while not done.wait(0.01):
            assert site.collect().problems == []

    def work(seed):
        dice, agent, files, kept = random.Random(seed), site.writer(), {}, []
        for step in range(26):
            path = dice.choice("abc")
            files[path] = noise(dice.randrange(4), dice.choice([10, 130, 300]) * KIB)
            agent.write(path, files[path])
            if step % 10 == 5:
                site.control.snapshots.create(agent.name, f"s{step}")
                site.control.snapshots.fork(agent.name, f"{agent.name}-{step}")
                kept += [(agent.name, f"s{step}", dict(files)), (f"{agent.name}-{step}", "", dict(files))]
        return [*kept, (agent.name, "", files)]

    with ThreadPoolExecutor(4) as pool:
        collecting = pool.submit(collect)
        try:
            states = [state for kept in pool.map(work, range(2)) for state in kept]
        finally:
            done.set()
        collecting.result()
    site.collect()
    for name, snapshot, files in states:
        assert site.agent(name).files(snapshot) == files
        assert site.control.fsck(name).ok


def test_a_pack_that_is_mostly_dead_is_rewritten_for_all_who_share_it(site):
    agent = site.writer()
    agent.upload(noise(1, 128 * KIB) + noise(2, 1024 * KIB))
    agent.write("f", noise(1, 128 * KIB), with_chunks=False)
    fork = site.agent(site.control.snapshots.fork(agent.name, f"{agent.name}-2").agent_id)
    old = site.packs_of(agent)
    assert site.collect().bytes_freed // KIB == 1024
    assert site.packs_of(agent) == site.packs_of(fork) != old
    assert not old & site.objects()
    site.control.delete(agent.name)
    site.collect()
    assert fork.files() == {"f": noise(1, 128 * KIB)}


def test_small_packs_move_out_of_the_database_into_one_object(site):
    agent, files = site.writer(), {f"f{number}": noise(number, 100) for number in range(5)}
    for path, data in files.items():
        agent.write(path, data)
    assert len(site.packs_of(agent) - site.objects()) == 5
    site.collect(grace=3600)
    assert len(site.packs_of(agent) & site.objects()) == len(site.packs_of(agent)) == 1
    assert [row.id for row in site.rows(tables.packs) if row.data] == []
    assert agent.files() == files


def test_nothing_of_a_disk_is_deleted_if_its_references_cannot_all_be_listed(site):
    agent, other = site.writer(), site.writer()
    agent.write("f", noise(1))
    agent.upload(noise(2))
    other.upload(noise(3))
    (page,) = site.rows(tables.pages, agent)
    change = tables.pages.update().where(tables.pages.c.disk == agent.disk)
    site.execute(change.values(extents=page.extents[:44]))
    assert f"{agent.name} was not collected" in site.keepfs("admin", "gc", "--grace=0", status=1).stderr
    assert (agent.has(noise(1)), agent.has(noise(2)), other.has(noise(3))) == (True, True, False)
    site.execute(change.values(extents=page.extents))


def test_an_object_that_no_row_names_is_deleted_only_after_an_hour_and_a_complete_listing(site, monkeypatch):
    agent = site.writer()
    agent.write("f", noise(1))
    site.blobs.put("packs/5742a9", [b"left by a crash"])
    assert site.collect().objects_deleted == 0
    listing = site.blobs.list

    def aged(kind):
        return [(name, stored - 3700) for name, stored in listing(kind)]

    def cut_short(kind):
        yield from aged(kind)
        raise OSError("the connection was lost")

    monkeypatch.setattr(gc, "_NAMES_AT_ONCE", 1)
    monkeypatch.setattr(site.blobs, "list", cut_short)
    with pytest.raises(OSError, match="lost"):
        site.collect()
    monkeypatch.setattr(site.blobs, "list", aged)
    assert "5742a9" in site.objects()
    assert site.collect().objects_deleted == 1
    assert "5742a9" not in site.objects()
    assert agent.files() == {"f": noise(1)}


@pytest.mark.parametrize("step", ["put", "delete"])
def test_a_collection_that_fails_half_way_loses_nothing_and_the_next_finishes(site, step, monkeypatch):
    agent = site.writer()
    agent.upload(noise(1, 128 * KIB) + noise(2, 1024 * KIB))
    agent.write("f", noise(1, 128 * KIB), with_chunks=False)
    (old,) = site.packs_of(agent)
    with monkeypatch.context() as broken:
        broken.setattr(site.blobs, step, lambda *_: open("/dev/null/not-there"))  # noqa: SIM115
        with pytest.raises(NotADirectoryError):
            site.collect()
    assert agent.files() == {"f": noise(1, 128 * KIB)}
    site.collect()
    assert old not in {row.id for row in site.rows(tables.packs)}
    assert site.control.fsck(agent.name).ok


def test_an_empty_database_cannot_collect_a_store(kind, site, tmp_path):
    site.writer().write("f", noise(1))
    before, empty = site.objects(), backends.place(kind, tmp_path).database
    assert "database" in site.keepfs("admin", "gc", "--grace=0", "--database", empty, status=1).stderr
    assert site.objects() == before


def test_a_database_that_was_put_back_neither_collects_nor_starts_until_that_is_confirmed(site):
    site.execute(tables.duties.update().values(finished=tables.duties.c.finished - 3600))
    for call in (site.collect, lambda: open_storage(*site.place)):
        with pytest.raises(StorageError, match=r"older than the chunk store.*meta/collection"):
            call()
    site.blobs.delete("meta/collection")
    assert site.collect().problems == []


def test_a_database_that_was_put_back_deletes_no_files_of_teams(site, monkeypatch):
    """The server is still running, as after a failover to a replica that was behind."""
    collector = Collector(Contents(site.database, site.blobs, site.packs.keys))
    site.blobs.put("replicas/5742a9", [b"named only by the rows that were lost"])
    site.execute(tables.duties.update().values(finished=tables.duties.c.finished - 3600))
    listing = site.blobs.list
    monkeypatch.setattr(site.blobs, "list", lambda kind: [(name, stored - 3700) for name, stored in listing(kind)])
    try:
        with pytest.raises(StorageError, match="older than the chunk store"):
            collector.collect_all()
        assert [name for name, _ in listing("replicas")] == ["replicas/5742a9"]
    finally:
        site.blobs.delete("meta/collection")
    collector.collect_all()
    assert list(listing("replicas")) == []


def test_one_collection_runs_at_a_time_and_the_turn_of_a_killed_one_lapses(site):
    with duties.turn(site.database, duties.COLLECTION):
        with pytest.raises(ConflictError, match="garbage collection is running"):
            site.collect()
        site.execute(tables.duties.update().values(until=time.time() - 1))
        site.collect()


def test_expired_tokens_and_enrollments_go_and_others_stay(site):
    old, current = site.agent(), site.agent()
    for agent in (old, current):
        site.control.issue_token(agent.name)
    for table in (tables.enroll_tokens, tables.enrollments):
        site.execute(table.update().where(table.c.disk == old.disk).values(expires=1))
    site.collect()
    for table in (tables.enroll_tokens, tables.enrollments):
        assert (len(site.rows(table, old)), len(site.rows(table, current))) == (0, 1)


def test_uploads_that_are_never_committed_cannot_fill_the_store(site):
    agent, before = site.writer(size="1M"), site.objects()
    agent.write("f", noise(0))
    repeated = noise(1, 7 << 20)
    for number in range(12):  # each adds one small chunk, and takes 7 MiB of the store
        agent.link.call(wire.Put([*pieces(repeated), *pieces(b"%d" % number)]), wire.Done)
    stored = sum(row.size for row in site.rows(tables.packs) if row.id in site.objects() - before)
    assert stored < 16 << 20
    assert agent.files() == {"f": noise(0)}


def test_a_server_collects_by_itself(tmp_path):
    place = backends.place(backends.EMBEDDED, tmp_path)
    with Site(tmp_path, place, gc_interval_seconds=0.05, gc_grace_seconds=0) as site:
        site.agent().upload(noise(1))
        deadline = time.monotonic() + 60
        while site.objects():
            assert time.monotonic() < deadline
            time.sleep(0.05)
    assert "failed" not in site.log.read_text()
