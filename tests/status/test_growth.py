"""No operation's queries grow faster than its job.

The steps of SQLite's virtual machine are counted in lived-in stores of two sizes. That needs no clock, and fails on any
SQLite whose planner makes a query scan a table. To try another SQLite, put its library first in LD_LIBRARY_PATH.
"""

import os
import sqlite3
import sys
import zipfile
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import combinations
from pathlib import Path

import pytest

from keepfs import Memory, StorageError

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))

import lived_in
from operations import OPERATIONS

SMALL, FACTOR = 400, 5


@pytest.fixture
def steps(monkeypatch):
    """Counts the steps that an action takes inside transactions. Outside them is only the scan for changed files."""
    counted, connect = [0], sqlite3.connect

    def counting_connect(*arguments, **options):
        db = connect(*arguments, **options)

        def count():
            counted[0] += db.in_transaction

        db.set_progress_handler(count, 1)
        return db

    def steps(action):
        before = counted[0]
        action()
        return counted[0] - before

    monkeypatch.setattr(sqlite3, "connect", counting_connect)
    return steps


def stop_merging(index):
    """FTS5 merges segments by their size in bytes, so chance would decide which write pays, and how many a read sees.

    From one segment and with that turned off, both stores have the same segments at each operation.
    """
    with closing(sqlite3.connect(index)) as db, db:
        db.execute("INSERT INTO search(search) VALUES ('optimize')")
        db.execute("INSERT INTO search(search, rank) VALUES ('automerge', 0)")


def test_no_query_grows_faster_than_its_job(tmp_path, steps):
    taken = {operation: [] for operation in OPERATIONS}
    for size in (SMALL, SMALL * FACTOR):
        lived_in.make(tmp_path / str(size), lived_in.history(size))
        with Memory.open(tmp_path / str(size), agent=lived_in.AGENT) as memory:
            overview = memory.status()
            assert 0.45 < overview.retired / size < 0.6
            stop_merging(overview.index)
            memory.status()
            for operation, counts in taken.items():
                if "snapshot" not in operation.name and "consolidate" not in operation.name:  # slow, and not in SQL
                    # The first round may fill a cache.
                    rounds = 1 if operation.grows_because else 3
                    counts.append(min(steps(lambda run=operation.run: run(memory)) for _ in range(rounds)))
    growth = {operation: counts[1] / max(counts[0], 1) for operation, counts in taken.items() if counts}
    too_fast = {
        operation.name: taken[operation]
        for operation, ratio in growth.items()
        if ratio > 1.5 * (FACTOR if operation.grows_because else 1)
    }
    assert not too_fast
    assert max(growth.values()) > FACTOR / 2  # so the count does see the queries


@pytest.mark.slow
def test_each_pair_of_filters_has_a_plan_and_the_right_answer(tmp_path):
    """Queries name their index, and SQLite refuses a query that cannot use the one named."""
    lines = lived_in.history(200)
    for line in lines[::3]:
        line |= {"thread": "chat", "tags": ["third"]}
    lived_in.make(tmp_path, lines)
    middle = datetime.now(UTC) - timedelta(days=180)
    filters = [
        ({}, lambda entry: True),
        ({"kind": "decision"}, lambda entry: entry.kind == "decision"),
        ({"kind": ["decision", "note"]}, lambda entry: entry.kind in ("decision", "note")),
        ({"namespace": "shared"}, lambda entry: entry.namespace.startswith("shared")),
        ({"namespace": "billing"}, lambda entry: entry.namespace == "shared/billing"),
        ({"namespace": ["billing", "users"]}, lambda entry: entry.namespace.startswith(("shared/billing", "users"))),
        ({"user": "user1"}, lambda entry: entry.namespace == "users/user1"),
        ({"author": lived_in.AGENT}, lambda entry: entry.author == lived_in.AGENT),
        ({"thread": "chat"}, lambda entry: entry.thread == "chat"),
        ({"tag": "third"}, lambda entry: "third" in entry.tags),
        ({"file": "src/m0.py"}, lambda entry: any(anchor.file == "src/m0.py" for anchor in entry.anchors)),
        ({"since": middle}, lambda entry: entry.created >= middle),
    ]
    with Memory.open(tmp_path, agent=lived_in.AGENT) as memory:
        every, live = memory.list(all=True, all_users=True), memory.list(all_users=True)
        unverified = memory.check().unverified
        for (one, passes_one), (other, passes_other) in combinations(filters, 2):
            if one.keys() & other.keys():
                continue
            given = one | other
            if "user" not in given and "namespace" not in given:
                nobodys = [entry for entry in live if passes_one(entry) and passes_other(entry) and not entry.user]
                assert memory.list(**given) == nobodys, given
                assert {entry.id for entry in nobodys}.issuperset(memory.context(budget=200, **given).ids), given
                hers = [entry for entry in live if passes_one(entry) and passes_other(entry) and entry.user == "user1"]
                assert memory.for_user("user1").list(**given) == hers, given
                told = memory.for_user("user1").context(budget=200, **given).ids
                assert {entry.id for entry in (*nobodys, *hers)}.issuperset(told), given
            given["all_users"] = "user" not in given
            chosen = {entry.id for entry in every if passes_one(entry) and passes_other(entry)}
            chosen_live = [entry for entry in live if entry.id in chosen]
            assert {entry.id for entry in memory.list(all=True, **given)} == chosen, given
            assert memory.list(**given) == chosen_live, given
            overview = memory.status(**given)
            assert (overview.memories, overview.retired) == (len(chosen_live), len(chosen) - len(chosen_live)), given
            assert overview.attention["unverified"] == sum(entry.id in chosen for entry in unverified), given
            assert chosen.issuperset(memory.context(budget=200, **given).ids), given
            if "since" not in given:  # there it means the time of the event
                assert chosen.issuperset(each.entry.id for each in memory.activity(limit=3, **given)), given


@pytest.mark.parametrize("shape", ["dated alike", "dated backwards", "undone"])
@pytest.mark.slow
def test_an_odd_chain_is_not_walked_for_each_of_its_members(tmp_path, clock, steps, shape):
    def chain(length):
        for number in range(length):
            earlier = timedelta(seconds=number if shape == "dated backwards" else 0)
            line = {"id": f"v{length - number:04}", "text": f"The quota is {number}.", "created": clock.now - earlier}
            if number:
                line["supersedes"] = [f"v{length - number + 1:04}"]
            if number and shape == "undone":
                line |= {"session": "s", "events": [{"action": "undone", "at": clock.now}]}
            yield {"keepfs": 1, **line}

    counts = []
    for length in (50, 50 * FACTOR):
        with Memory.init(tmp_path / str(length)) as memory:
            assert memory.import_(chain(length)).added == length
            assert len(memory.list()) == 1
            counts.append((steps(lambda: memory.list(all=True)), steps(memory.list)))
    assert all(large < 1.5 * FACTOR * small for small, large in zip(*counts, strict=True)), counts


@pytest.mark.slow
def test_saving_the_same_words_again_and_again_gets_no_slower(memory, steps):
    def change_and_change_back():
        for text in ("The deploy is frozen for good.", "The deploy is open for good."):
            memory.remember(text, supersedes=[entry.id for entry in memory.list()])

    counts = [steps(change_and_change_back) for _ in range(100)]
    assert min(counts[-5:]) < 1.5 * min(counts[20:25])


def test_a_new_index_deletes_that_of_an_older_keepfs(memory):
    index = Path(memory.status().index)
    old = [index.with_name(name) for name in ("index-1.db", "index-1.db-wal")]
    for file in old:
        file.write_text("what an older keepfs indexed")
    index.unlink()
    memory.list()
    assert [file for file in old if file.exists()] == []


def test_too_old_a_sqlite_is_refused_with_the_fix(memory, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 23, 1))
    with pytest.raises(StorageError, match=r"needs SQLite 3\.24\.0 or later.*Install keepfs with a Python"):
        memory.list()


def test_listing_snapshots_opens_only_those_that_changed(memory, root, warned, monkeypatch):
    memory.list()  # makes the cache folder
    kept, damaged = memory.snapshots.create("kept"), memory.snapshots.create("damaged")
    for snapshot in (kept, damaged):
        os.utime(root / snapshot.path, (1, 1))  # a file that was written this instant is never trusted
    assert memory.snapshots.list() == [damaged, kept]

    opened, zip_file = [], zipfile.ZipFile
    monkeypatch.setattr(zipfile, "ZipFile", lambda path: opened.append(Path(path)) or zip_file(path))
    (root / damaged.path).write_text("not a zip")
    assert memory.snapshots.list() == [kept]
    assert opened == [root / damaged.path]
    assert "is damaged" in warned[0]
