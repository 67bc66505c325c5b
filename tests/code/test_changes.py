"""Which commit is named for a change, in real repositories."""

import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from support import git

from keepfs.code.hashes import hash_code
from keepfs.index.caches import CodeCache
from keepfs.index.database import cache_folder
from keepfs.model.record import Anchor
from keepfs.status.causes import Causes

FILLER = "".join(f"def other_{n}():\n    return {n}\n\n\n" for n in range(8))


def source(limit, top=0):
    return f"TOP = {top}\n\n\n{FILLER}def limit():\n    return dict(size={limit}, unit='MB')\n"


class Project:
    def __init__(self, root):
        self.root = root
        self.pinned_at = datetime.now(UTC) - timedelta(seconds=1)

    def git(self, command):
        return git(self.root, *command.split())

    def write(self, text, file="a.py"):
        (self.root / file).parent.mkdir(exist_ok=True)
        (self.root / file).write_text(text)

    def commit(self, subject, text=None, file="a.py"):
        if text is not None:
            self.write(text, file)
        self.git("add -A")
        self.git(f"commit --allow-empty -m {subject}")

    def causes(self):
        return Causes(str(self.root), CodeCache(str(self.root.parent)), thorough=True)

    def anchor(self, file="a.py", limit=35):
        return Anchor(file=file, symbol="limit", hash=hash_code("a.py", source(limit).encode(), "limit"))

    def named(self, file="a.py", limit=35):
        """The subject of the commit, or else the origin. A symbol and a text must give the same answer."""
        causes = self.causes()
        both = (
            causes.of_anchor(self.anchor(file, limit), self.pinned_at),
            causes.of_text(file, f"size={limit}, unit='MB'", self.pinned_at),
        )
        (answer,) = {cause.commit.subject if cause.commit else cause.origin for cause in both}
        return answer


@pytest.fixture
def project(tmp_path):
    Path(cache_folder(str(tmp_path))).mkdir(parents=True)
    (tmp_path / "work").mkdir()
    project = Project(tmp_path / "work")
    project.git("init")
    project.commit("start", source(35))
    return project


def test_uncommitted_only_until_it_is_committed(project):
    project.write(source(350))
    assert project.named() == "uncommitted"
    project.commit("raise")
    project.commit("innocent", source(350, top=1))
    project.write(source(351))
    assert project.named() == "raise"


@pytest.mark.parametrize("join", ["merge --no-edit side", "rebase side"])
@pytest.mark.parametrize("guilty", ["side", "main"])
def test_after_two_branches_are_joined(project, join, guilty):
    project.git("branch side")
    for branch in ("side", "main"):
        project.git(f"checkout {branch}")
        project.commit(branch, source(50) if branch == guilty else source(35, top=1))
    project.git(join)
    assert project.named() == guilty


def test_a_merge_that_made_the_change_itself(project):
    project.git("checkout -b side")
    project.commit("innocent", source(35, top=1))
    project.git("checkout main")
    project.git("merge --no-ff --no-commit side")
    project.commit("merge", source(50, top=1))
    assert project.named() == "merge"


def test_pinned_and_changed_on_a_branch(project):
    project.git("checkout -b side")
    project.commit("pinned", source(40))
    project.commit("raise", source(50))
    project.git("checkout main")
    project.git("merge --no-ff --no-edit side")
    assert project.named(limit=40) == "raise"


def test_a_squash_that_never_had_the_code_is_only_likely(project, monkeypatch):
    project.pinned_at += timedelta(hours=1)
    for name in ("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"):
        monkeypatch.setenv(name, f"{int(project.pinned_at.timestamp()) + 60} +0000")
    assert project.named(limit=40) == "unknown"
    project.commit("squash", source(50))
    project.commit("later", source(60))
    cause = project.causes().of_anchor(project.anchor(limit=40), project.pinned_at)
    assert (cause.commit.subject, cause.since) == ("squash", f"probably since {cause.commit.id[:7]}")


def test_reformatting_and_reverted_commits_are_passed_over(project):
    project.commit("reverted", source(40))
    project.git("revert --no-edit HEAD")
    project.commit("format", source(35).replace("'MB'", '\n        "MB",\n    '))
    project.commit("raise", source(50))
    project.commit("format-again", source(50).replace("'", '"'))
    assert project.named() == "raise"


@pytest.mark.parametrize("name", ["a.py", "build/c.py"])
@pytest.mark.parametrize("when", range(3))
@pytest.mark.slow
def test_through_renames_by_either_name(project, name, when):
    (project.root / "build").mkdir()
    file = "a.py"
    for step, to in enumerate(["b.py", "build/c.py", None]):
        if step == when:
            project.commit("raise", source(50), file)
        if to:
            project.git(f"mv {file} {to}")
            project.commit("move")
            file = to
    assert project.named(name) == "raise"


def test_a_branch_that_changed_the_file_under_its_old_name(project):
    project.git("checkout -b side")
    project.commit("raise", source(50))
    project.git("checkout main")
    project.git("mv a.py b.py")
    project.commit("move")
    project.git("merge --no-edit side")
    assert project.named("b.py") == "raise"


def test_a_move_that_is_not_committed_hides_no_commit(project):
    project.commit("raise", source(50))
    (project.root / "a.py").rename(project.root / "b.py")
    assert project.named("b.py") == "raise"
    assert project.git("status --porcelain").split() == ["D", "a.py", "??", "b.py"]


def test_a_file_that_was_renamed_and_then_deleted(project):
    project.git("mv a.py b.py")
    project.commit("move")
    project.git("rm b.py")
    assert project.named() == "uncommitted"
    project.commit("delete")
    assert project.named() == "delete"


@pytest.mark.parametrize("part", ["--depth=1", "--filter=blob:none"])
def test_a_clone_with_part_of_the_history_cannot_tell(project, part):
    project.commit("raise", source(50))
    project.commit("innocent", source(50, top=1))
    project.git("config uploadpack.allowFilter true")
    project.git(f"clone {part} {project.root.as_uri()} ../clone")
    clone = Project(project.root.parent / "clone")
    assert clone.named() == "shallow"
    if part == "--depth=1":
        clone.git("fetch --unshallow")
        assert clone.named() == "raise"


def test_git_is_asked_once(project, monkeypatch):
    project.commit("raise", source(50))
    assert project.named() == "raise"
    monkeypatch.delattr(subprocess, "run")
    assert project.named() == "raise"


def test_the_time_is_bounded(project, monkeypatch):
    project.commit("raise", source(50))
    monkeypatch.setattr("keepfs.status.causes._THOROUGH_SECONDS", 1e-6)
    assert project.named() == "out_of_time"
