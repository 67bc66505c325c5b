import hashlib
import json
import os
import zipfile

import pytest
from support import texts

from keepfs import NewerFormatError, NotFoundError, StorageError


def test_a_restore_goes_back_and_can_itself_be_undone(memory, root, shared):
    kept, edited = memory.remember("The port is 80."), memory.remember("The host is alpha.")
    (shared / "bare.md").write_text("Written by a person.\n")
    os.utime(shared / "bare.md", (1_700_000_000,) * 2)
    snapshot, before = memory.snapshots.create("good"), memory.list(all=True)
    memory.forget(kept.id)
    memory.remember("The zone is north.")
    (shared / "bare.md").unlink()
    (root / edited.path).write_text((root / edited.path).read_text().replace("alpha", "beta"))
    (root / ".keepfs/core.md").write_text("A new core.\n")
    after = memory.list(all=True)
    changes = {(change.change, change.summary): change.diff for change in memory.snapshots.diff("good")}
    assert set(changes) == {
        ("added", f"{kept.id} forgotten"),
        ("added", "The zone is north."),
        ("removed", "Written by a person."),
        ("changed", "The host is beta."),
        ("changed", ""),
    }
    assert "-The host is alpha.\n+The host is beta." in changes["changed", "The host is beta."]
    done = memory.snapshots.restore(snapshot.id)
    assert (memory.list(all=True), memory.snapshots.diff("good")) == (before, [])
    assert len(memory.snapshots.diff("good", done.backup.id)) == 5
    memory.snapshots.restore(done.backup.id)
    assert (memory.list(all=True), memory.core.read().text) == (after, "A new core.\n")


@pytest.mark.slow
def test_the_commands(keepfs):
    first = keepfs.json("snapshot", "create", "empty")["id"]
    keepfs("remember", "The port is 80.")
    assert keepfs("snapshot", "diff", "empty").stdout.startswith("added ")
    assert "To undo it" in keepfs("snapshot", "restore", first[:6]).stdout
    assert keepfs.recall("port") == []
    keepfs("snapshot", "delete", first)
    assert [found["label"] for found in keepfs.json("snapshot")["snapshots"]] == [f"before restoring {first}"]
    keepfs("snapshot", "restore", "../../core", status=1)


def test_another_agents_private_memories_are_neither_shown_nor_touched(open_as):
    ann, bob = open_as("ann"), open_as("bob")
    snapshot = bob.snapshots.create()
    ann.forget(ann.remember("My plan is a surprise.", namespace="private").id)
    assert bob.snapshots.diff(snapshot.id) == []
    assert bob.snapshots.restore(snapshot.id).changes == ()
    assert texts(ann.list(all=True)) == ["My plan is a surprise."]


def rewrite(path, changed):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (members | changed).items():
            archive.writestr(name, data)


def listed(name):
    return {name: b"x", "manifest.json": json.dumps({name: [hashlib.sha256(b"x").hexdigest(), 0]})}


@pytest.mark.parametrize(
    ("damage", "error"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), StorageError),
        (lambda path: rewrite(path, {"core.md": b"altered"}), StorageError),
        (lambda path: rewrite(path, listed("memory/../../escaped.md")), StorageError),
        (lambda path: rewrite(path, listed("config.toml")), StorageError),
        (lambda path: rewrite(path, {"snapshot.json": '{"keepfs": 2}'}), NewerFormatError),
        (lambda path: path.unlink(), NotFoundError),
    ],
)
def test_a_snapshot_that_cannot_be_trusted_changes_nothing(memory, root, damage, error):
    snapshot = memory.snapshots.create()
    memory.remember("The port is 80.")
    damage(root / snapshot.path)
    with pytest.raises(error, match="snapshot"):
        memory.snapshots.restore(snapshot.id)
    assert texts(memory.list()) == ["The port is 80."]
    assert not (root / "escaped.md").exists()
