"""A purge takes its own copies and no others, leaves no bytes, and outlives a kill."""

import io
import random
import re
import sqlite3
import subprocess
import sys
import time
import zipfile
from datetime import UTC, datetime

import pytest
from support import commit, files_holding, git, texts

from keepfs import Memory
from keepfs.errors import InvalidInputError
from keepfs.store.receipts import Receipt, ReceiptFile, Told
from keepfs.store.store import Store
from keepfs.store.zips import Packed
from keepfs.system import slack

TEXT = "Zebulon Marchbanks lives on Ivywood Lane."


def test_a_short_text_is_not_erased_from_what_only_has_the_same_word(memory, root):
    said = "- decision: Use the staging database for tests.\n"
    (root / ".keepfs/core.md").write_text(said)
    other, own = memory.sessions.start("staging"), memory.sessions.start()
    memory.sessions.write(other.id, "output/durable-memory.md", said)
    memory.sessions.write(own.id, "working/notes.md", said)
    assert memory.remember("I am rerunning the staging tests now.").outcome == "transient"
    saved = memory.remember("staging", kind="episode", session=own.id)
    snapshot = memory.snapshots.create("staging")

    assert memory.purge(saved.id).clean

    assert memory.sessions.read(other.id, "output/durable-memory.md") == said
    assert memory.sessions.read(own.id, "working/notes.md") == said
    assert files_holding("rerunning the staging tests", root)
    assert memory.snapshots.list() == [snapshot]
    assert not [change for change in memory.snapshots.diff(snapshot.id) if "core" in change.path]


def test_the_session_that_it_came_from_loses_its_bullet_and_a_stranger_is_only_named(memory, root):
    own, stranger = memory.sessions.start(), memory.sessions.start()
    memory.sessions.write(
        own.id, "output/durable-memory.md", f"- decision: Use pnpm.\n- note: {TEXT}\n- Deploy on Fridays.\n"
    )
    memory.sessions.write(stranger.id, "working/notes.md", TEXT)
    short, long, _ = memory.sessions.complete(own.id, "success").results
    (problem,) = memory.purge(short.id, long.id).remaining
    assert stranger.id in problem.path
    assert memory.sessions.read(own.id, "output/durable-memory.md") == "- Deploy on Fridays.\n"
    assert (files_holding("pnpm", root), files_holding("zebulon", root)) == ([], [root / problem.path])


def test_a_user_of_none_is_refused(memory):
    saved = memory.remember(TEXT)
    with pytest.raises(InvalidInputError, match="user is None"):
        memory.purge(saved.id, user=None)
    assert texts(memory.list()) == [TEXT]


def test_conflict_copies_go_too(memory, root, shared, home):
    saved = memory.remember(TEXT)
    path = root / saved.path
    path.with_suffix(".conflict-0123abcd.md").write_text(path.read_text() + "<<<<<<< a\nZebulon\n=======\n>>>>>>> b\n")
    (shared / "bare.md").write_text("Zebulon has a boat.")
    (shared / "bare.conflict-0123abcd.md").write_text("Zebulon has two boats.")
    assert memory.purge(saved.id, "memory/shared/bare.md").clean
    assert files_holding("zebulon", root, home) == []


@pytest.mark.slow
def test_the_index_is_kept_and_has_no_byte_of_the_rare_words(memory, open_as, home):
    chance = random.Random(1)
    words = ["".join(chance.choices("bcdfghjklmnpqrtvwxz", k=10)) for _ in range(1800)]
    lines = [
        {"text": f"{words[n].title()}: about {words[n + 1]}ing and {words[n + 2]}.", "thread": "chat"}
        for n in range(0, len(words), 3)
    ]
    for start in range(0, len(lines), 40):  # many segments, and pages that split
        memory.import_(lines[start : start + 40], user="ann" if start % 120 == 0 else "bob")
    stem = memory.remember(f"The {words[1]} is shared.")
    running = open_as()
    assert running.recall(words[2], user="ann")
    (index,) = home.rglob("index-*.db")
    inode = index.stat().st_ino

    memory.purge(user="ann")
    running.remember("A later write from a connection that had the old pages.")

    kept = b"".join(path.read_bytes() for path in index.parent.iterdir())
    gone = {word for n, word in enumerate(words) if n // 120 % 3 == 0} - {words[1]}
    assert [word for word in (*gone, f"{words[1]}ing") if _pieces(kept, word)] == []
    assert words[121].encode() in kept
    assert index.stat().st_ino == inode
    assert [hit.id for hit in running.recall(words[1])] == [stem.id]
    assert sqlite3.connect(index).execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def _pieces(data, word):
    return {piece for piece in (word[2:], word[::-1]) if piece.encode() in data}


@pytest.mark.parametrize("auto_vacuum", [0, 2])
def test_secure_delete_alone_leaves_bytes_that_a_wipe_takes(tmp_path, auto_vacuum):
    path, chance = tmp_path / "a.db", random.Random(2)
    db = sqlite3.connect(path, isolation_level=None)
    db.execute(f"PRAGMA auto_vacuum = {auto_vacuum}")
    db.executescript("PRAGMA secure_delete = ON; CREATE TABLE t (word PRIMARY KEY) WITHOUT ROWID; BEGIN")
    words = [f"<{chance.randbytes(chance.randint(8, 40)).hex()}>" for _ in range(12000)]
    db.executemany("INSERT INTO t VALUES (?)", zip(words))
    db.executemany("DELETE FROM t WHERE word = ?", zip(words[9000:]))
    db.commit()

    def left():
        return set(re.findall("<[0-9a-f]+>", path.read_text("latin-1"))) & set(words[9000:])

    assert left()
    assert slack.wipe(str(path))
    assert not left()
    assert {word for (word,) in sqlite3.connect(path).execute("SELECT * FROM t")} == set(words[:9000])


CHURN = """
import random, sqlite3, sys, time
db, chance = sqlite3.connect(sys.argv[1], isolation_level=None, timeout=60), random.Random(sys.argv[2])
db.executescript("PRAGMA synchronous = OFF; PRAGMA secure_delete = ON; PRAGMA wal_autocheckpoint = 20")
for step in range(150):
    rows = [(chance.random(), chance.randbytes(chance.choice([9, 200, 9000]))) for _ in range(8)]
    db.execute("BEGIN IMMEDIATE")
    db.executemany("INSERT INTO t VALUES (?, ?)", rows)
    db.executemany("DELETE FROM t WHERE key = ?", [row[:1] for row in rows[:3]])
    db.commit()
    assert db.execute("SELECT count(*) FROM t").fetchone()[0] % 5 == 0
    time.sleep(0.003)
"""
WRITE_AT_ONCE = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN EXCLUSIVE')"


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
@pytest.mark.slow
def test_a_wipe_is_safe_beside_other_connections(tmp_path, monkeypatch, journal):
    db = sqlite3.connect(path := str(tmp_path / "a.db"), isolation_level=None)
    db.executescript(f"PRAGMA journal_mode = {journal}; CREATE TABLE t (key PRIMARY KEY, data) WITHOUT ROWID")
    writers = [subprocess.Popen([sys.executable, "-c", CHURN, path, seed]) for seed in "ab"]
    wipes = 0
    while any(writer.poll() is None for writer in writers):
        wipes += slack.wipe(path)
        time.sleep(0.02)
    assert (wipes > 0, [writer.returncode for writer in writers]) == (True, [0, 0])
    assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]

    monkeypatch.setattr(slack, "_PATIENCE_SECONDS", 0)
    db.execute("BEGIN")
    assert db.execute("SELECT count(*) FROM t").fetchone() == (1500,)
    slack.wipe(path)
    assert not slack.wipe(path)  # by now the reader holds back the log, or the commit
    assert db.execute("SELECT count(*) FROM t").fetchone() == (1500,)
    db.executescript("BEGIN IMMEDIATE; DELETE FROM t")
    assert not slack.wipe(path)
    # This process still has its lock, which closing any handle of the file would have dropped.
    assert b"locked" in subprocess.run([sys.executable, "-c", WRITE_AT_ONCE, path], capture_output=True).stderr
    db.rollback()
    assert slack.wipe(path)


@pytest.mark.parametrize("count", [1, 40, pytest.param(66_000, marks=pytest.mark.slow)])
def test_an_edited_zip_is_one_that_any_reader_opens(count):
    chance = random.Random(count)
    contents = {f"é/{n}": chance.randbytes(chance.randrange(9)) for n in range(count)}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in contents.items():
            archive.writestr(name, data)
    data = buffer.getvalue()
    for step in range(3):
        without = set(chance.sample(sorted(contents), min(len(contents), 5)))
        added = {f"new{step}": b"new", "é/0": b"replaced"}
        data = b"".join(Packed(data).edited({name.encode() for name in without}, added))
        contents = {name: value for name, value in contents.items() if name not in without} | added
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        assert sorted((name, archive.read(name)) for name in archive.namelist()) == sorted(contents.items())


def test_it_reaches_every_worktree_and_its_index(memory, open_as, root, tmp_path, home):
    git(root, "init")
    shared = memory.remember(TEXT)
    commit(root)
    git(root, "worktree", "add", twin := tmp_path / "twin")
    private = memory.remember("Zebulon has a boat.", namespace="private")
    other = open_as(at=twin)
    assert len(other.recall("Zebulon")) == 2
    other.remember("Zebulon is my name.", user="ann")
    memory.purge(shared.id, private.id)
    assert memory.purge(user="ann").clean
    assert files_holding("zebulon", root / ".keepfs", root / ".git/keepfs", twin, home) == []


def test_a_users_purge_names_git_history_and_a_namesake_in_another_store(memory, root):
    git(root, "init")
    memory.remember(TEXT, user="ann")
    commit(root)
    memory.remember("Bob has a boat.", user="bob")
    memory.remember("Bob has a bike.", namespace="stores/crm/users/bob")
    assert [problem.path for problem in memory.purge(user="ann").remaining] == ["git history"]
    assert [problem.path for problem in memory.purge(user="bob").remaining] == [".keepfs/memory/stores/crm/users/bob"]


KILLED = """
import os, sys
from keepfs import Memory
memory, left = Memory.open(sys.argv[1]), int(sys.argv[2])
def count(event, _):
    global left
    if event in ("os.rename", "os.remove") and (left := left - 1) < 0:
        os._exit(9)
sys.addaudithook(count)
memory.purge(user="ann")
"""


@pytest.mark.slow
def test_a_purge_that_is_killed_at_any_step_is_finished_by_the_next_process(tmp_path, home):
    for step in range(1, 99):
        with Memory.init(root := tmp_path / str(step)) as memory:
            first = memory.remember("The courier is unknown.", user="ann")
            memory.remember(TEXT, user="ann", supersedes=first.id)
            memory.remember("The shop opens at nine.")
            memory.sessions.start("Call Zebulon", user="ann")
            snapshot = memory.snapshots.create()
        status = subprocess.run([sys.executable, "-c", KILLED, root, str(step)], check=False).returncode
        with Memory.open(root) as memory:
            assert files_holding("zebulon", root, home) == [], step
            assert files_holding("purged-user-", root / ".keepfs/events"), step
            memory.snapshots.restore(snapshot.id)
            assert (files_holding("zebulon", root), texts(memory.list())) == ([], ["The shop opens at nine."])
        if status != 9:
            break
    assert (status, step > 8) == (0, True)


@pytest.mark.parametrize("name", ["ann.jsonl", "ann.csv", "ann.md"])
@pytest.mark.slow
def test_a_users_export_has_all_that_is_kept_of_them(memory, keepfs, tmp_path, name):

    for user in ("ann", "bob"):
        saved = memory.remember(f"{user} lives in Leeds.", user=user)
        memory.forget(saved.id)
        assert memory.remember(f"I am rerunning the {user} tests now.", user=user).outcome == "transient"
        memory.sessions.write(memory.sessions.start(f"Call {user}", user=user).id, "working/a.md", f"{user} has asthma")
        told = (Told(id=saved.id, reason=f"matches {user}"),)
        receipt = Receipt(at=datetime.now(UTC), agent="a", host="h", session="s", event="e", memories=told)
        ReceiptFile(Store(str(memory.root)), "a", "s").append(receipt)
    keepfs("export", "--user", "ann", str(path := tmp_path / name))
    text = path.read_text()
    wanted = ("ann lives in Leeds", "forgotten", "ann tests", "Call ann", "ann has asthma", "matches ann")
    assert ([part for part in wanted if part not in text], "bob" in text) == ([], False)
    if name != "ann.md":
        Memory.init(copy := tmp_path / "copy").close()
        keepfs("import", str(path), "--root", str(copy))
        with Memory.open(copy) as other:
            assert [line["text"] for line in other.export()] == ["ann lives in Leeds."]
