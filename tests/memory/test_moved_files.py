"""A bare markdown file keeps its standing when it is moved."""

import shutil

import pytest
from support import files_holding, texts

OLD, NEW = "Deploys go through Jenkins.", "Deploys go through GitHub Actions."


@pytest.fixture
def old(memory, shared):
    (shared / "ops").mkdir(parents=True)
    (shared / "deploy.md").write_text(f"{OLD}\n")
    return memory.list()[0].id


def test_a_correction_holds_after_a_move_here_and_in_a_fresh_clone(memory, old, shared, root, open_as, tmp_path):
    memory.remember(NEW, supersedes=old)
    moved = (shared / "deploy.md").rename(shared / "ops/ci.md")
    assert moved.read_text() == f"{OLD}\n"
    clone = shutil.copytree(root, tmp_path / "clone")
    (clone / ".keepfs/memory/shared/ops/ci.md").write_bytes(f"{OLD}\r\n".encode())
    for each in (memory, open_as(at=clone)):
        assert texts(each.recall("deploys")) == [NEW]
        assert (each.show(old).namespace, each.show(old).events, each.doctor().ok) == ("shared/ops", (), True)


def test_it_stays_forgotten_until_it_is_restored(memory, old, shared):
    memory.forget(old)
    (shared / "deploy.md").rename(shared / "ops/deploy.md")
    assert memory.list() == []
    memory.restore(old)
    assert [entry.id for entry in memory.list()] == [old]


def test_a_teammate_who_moved_it_first_gets_the_forget(memory, old, root, open_as, tmp_path):
    clone = shutil.copytree(root, tmp_path / "clone")
    (clone / ".keepfs/memory/shared/deploy.md").rename(clone / ".keepfs/memory/shared/ops/deploy.md")
    teammate = open_as(at=clone)
    assert texts(teammate.list()) == [OLD]
    memory.forget(old)
    shutil.copytree(root / ".keepfs/events", clone / ".keepfs/events", dirs_exist_ok=True)
    assert teammate.list() == []
    shutil.rmtree(clone / ".keepfs/events/shared")  # as when a branch without them is checked out
    assert texts(teammate.list()) == [OLD]


def test_other_files_are_not_taken_for_it(memory, old, shared):
    (shared / "twin.md").write_text(OLD)
    assert len(memory.list()) == 2
    memory.forget(old)
    (shared / "deploy.md").rename(shared / "ops/old.md")
    (shared / "deploy.md").write_text(NEW)
    (shared / "../users/ann").mkdir(parents=True)
    (shared / "../users/ann/deploy.md").write_text(OLD)
    live = {entry.note_path for entry in memory.list(all_users=True)}
    assert live == {"shared/twin.md", "shared/deploy.md", "users/ann/deploy.md"}


def test_a_restriction_holds_after_a_move(memory, old, shared, open_as):
    memory.notes.share("shared/deploy.md", "scout")
    (shared / "deploy.md").rename(shared / "ops/deploy.md")
    assert (texts(open_as("scout").list()), open_as("other").list()) == ([OLD], [])


def test_the_first_read_ties_what_an_earlier_keepfs_forgot(memory, old, shared, root, open_as):
    memory.forget(old)
    (tie,) = files_holding("identified", root / ".keepfs/events")
    tie.unlink()
    assert open_as().list() == []
    (shared / "deploy.md").rename(shared / "ops/deploy.md")
    assert memory.list() == []


def test_a_purge_finds_it_under_both_paths(memory, old, shared, root):
    memory.forget(old)
    memory.snapshots.create("before")
    (shared / "deploy.md").rename(shared / "ops/deploy.md")
    memory.snapshots.create("after")
    assert memory.purge(old).clean
    assert files_holding("identified", root / ".keepfs/events") == files_holding("Jenkins", root) == []
