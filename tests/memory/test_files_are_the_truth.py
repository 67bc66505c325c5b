"""Changes made behind keepfs's back, as a new process and as a long-lived one see them."""

import os
import shutil
import sqlite3
import time
from pathlib import Path

import pytest
from support import Command, commit, git, texts

from keepfs import Memory, NotFoundError


@pytest.fixture(params=["new process", "long-lived", "long-lived, no notifications"])
def recall(request, open_as, monkeypatch):
    if request.param == "new process":
        return lambda query: sorted(texts(open_as().recall(query)))
    if "no notifications" in request.param:
        monkeypatch.setattr("keepfs.system.machine.is_local_linux_disk", lambda path: False)
    memory = open_as()
    for _ in range(5):
        memory.recall("warming up")
    return lambda query: sorted(texts(memory.recall(query)))


def test_an_edit_shows_at_once_even_at_the_same_size_and_time(memory, root, recall):
    path = root / memory.remember("The port is 1000.").path
    for port in range(1001, 1030):
        path.write_text(path.read_text().replace(f"is {port - 1}.", f"is {port}."))
        assert recall("port") == [f"The port is {port}."]
    os.utime(path, (1e9, 1e9))
    recall("port")
    shutil.copy(path, root / "pause")  # so that the change time moves on
    os.sync()
    path.write_text(path.read_text().replace("is 1029.", "is 2000."))
    os.utime(path, (1e9, 1e9))
    assert recall("port") == ["The port is 2000."]


def test_bare_files_and_folders_come_move_and_go(shared, recall, open_as):
    (shared / "ops/deep").mkdir(parents=True)
    (shared / "ops/deep/Runbook.MD").write_text("# Runbook\nRestart the heron service.\n")
    (shared / "ops/.swap.md").write_text("heron scratch")
    (shared / "ops/heron.md~").write_text("heron backup")
    assert recall("heron") == ["# Runbook\nRestart the heron service."]
    (shared / "ops").rename(shared / "infra")
    assert len(recall("heron")) == 1
    assert [(entry.namespace, entry.kind) for entry in open_as().list()] == [("shared/infra/deep", "note")]
    (shared / "infra/deep/Runbook.MD").write_text("Leave the heron alone.")
    assert recall("heron") == ["Leave the heron alone."]
    shutil.rmtree(shared.parent)
    assert recall("heron") == []
    shared.mkdir(parents=True)
    (shared / "back.md").write_text("The heron is back.")
    assert recall("heron") == ["The heron is back."]


@pytest.mark.slow
def test_git_pull_and_checkout_show_in_the_next_recall(root, memory, tmp_path, recall):
    git(root, "init")
    commit(root)
    git(tmp_path, "clone", root, "other")
    Command(tmp_path / "other")("remember", "The mascot is a heron.")
    commit(tmp_path / "other")
    assert recall("mascot") == []
    git(root, "pull", tmp_path / "other")
    assert recall("mascot") == ["The mascot is a heron."]
    git(root, "checkout", "HEAD~")
    assert recall("mascot") == []


@pytest.mark.parametrize("damage", ["deleted", "garbage", "emptied", "cut", "overwritten inside", "table dropped"])
@pytest.mark.slow
def test_the_index_rebuilds_itself(keepfs, damage):
    keepfs("import", "-", stdin="".join(f'{{"text": "heron number {n}"}}\n' for n in range(300)))
    index = Path(keepfs.json("status")["index"])
    data = index.read_bytes()
    if damage == "deleted":
        shutil.rmtree(index.parent)
    elif damage == "table dropped":
        db = sqlite3.connect(index)
        db.execute("DROP TABLE bodies")
        db.close()
    else:
        half = len(data) // 2
        ruins = {"garbage": b"junk" * 999, "emptied": b"", "cut": data[:half]}
        index.write_bytes(ruins.get(damage, data[:8192] + b"\xa5" * (len(data) - 8192)))
    done = keepfs("recall", "heron number 217", "-k", "1")
    assert ("heron number 217" in done.stdout, done.stderr) == (True, "")
    assert keepfs.json("status")["memories"] == 300


def test_a_long_lived_process_survives_the_loss_of_its_cache(memory, home, keepfs, recall):
    memory.remember("First heron.")
    shutil.rmtree(home / "cache")
    keepfs("remember", "Second heron.")
    memory.remember("Third heron.")
    assert recall("heron") == ["First heron.", "Second heron.", "Third heron."]


def test_without_a_usable_cache_it_warns_and_works(keepfs, tmp_path):
    (tmp_path / "file").touch()
    env = {"XDG_CACHE_HOME": str(tmp_path / "file")}
    assert "XDG_CACHE_HOME" in keepfs("remember", "The mascot is a heron.", env=env).stderr
    assert keepfs.recall("mascot", env=env) == ["The mascot is a heron."]


@pytest.mark.slow
def test_an_edit_in_place_shows_at_once_in_a_large_store(open_as, shared):
    for n in range(20_100):
        (shared / f"{n}.md").write_text(f"bird {n}")
    time.sleep(0.1)
    assert open_as().recall("bird 7")
    for n in (3, 11_000, 20_099):
        with (shared / f"{n}.md").open("a") as file:
            file.write(" is an osprey")
        assert f"bird {n} is an osprey" in texts(open_as().recall("osprey"))


def test_the_store_is_found_from_a_subfolder_and_after_a_rename(keepfs, root, tmp_path):
    keepfs("remember", "The mascot is a heron.")
    (root / "a/b").mkdir(parents=True)
    root.rename(tmp_path / "renamed")
    (hit,) = Command(tmp_path / "renamed/a/b").json("recall", "mascot")["hits"]
    assert (tmp_path / "renamed" / hit["path"]).is_file()
    assert "keepfs init" in Command(tmp_path)("recall", "mascot", status=1).stderr


def test_a_process_whose_store_was_moved_says_so(memory, root, tmp_path):
    root.rename(tmp_path / "renamed")
    with pytest.raises(NotFoundError, match="is gone"):
        memory.recall("anything")


@pytest.mark.parametrize("committed", [True, False])
def test_the_store_is_found_from_a_worktree(keepfs, root, tmp_path, committed):
    keepfs("remember", "The mascot is a heron.")
    (root / "src").mkdir()
    (root / "src/app.py").touch()
    git(root, "init")
    git(root, "add", "." if committed else "src")
    git(root, "commit", "-m", "work")
    git(root, "worktree", "add", tmp_path / "tree")
    assert Command(tmp_path / "tree/src").recall("mascot") == ["The mascot is a heron."]
    assert Memory.open(tmp_path / "tree").root == (tmp_path / "tree" if committed else root)


@pytest.mark.slow
def test_two_branches_that_both_wrote_merge_with_no_conflict(keepfs, root):
    git(root, "init")
    (root / ".keepfs/.gitattributes").unlink()  # a hosting service's merge button would ignore it
    old = keepfs.json("remember", "An old fact.")["id"]
    commit(root)
    for branch in ("left", "right"):
        git(root, "checkout", "-b", branch, "main")
        keepfs("remember", f"The {branch} heron.")
        keepfs("remember", "Both saw a heron.")
        keepfs("remember", "I am rerunning the tests now")
        keepfs("remember", "A private heron.", "--namespace", "private", "--agent", "ann")
        keepfs("forget", old)
        commit(root)
    git(root, "merge", "left")
    assert sorted(keepfs.recall("heron fact")) == ["Both saw a heron.", "The left heron.", "The right heron."]
    assert git(root, "status", "--porcelain") == ""
    assert "private" not in git(root, "ls-files")
