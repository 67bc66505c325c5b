"""Sync and git carry the same store."""

from support import commit, git, texts
from sync.teamwork import edit, file, shared_files, write


def test_what_git_brought_first_is_neither_a_conflict_nor_pushed_again(project, ann):
    path = ann.remember("The cache lives for ten minutes.").path
    git(ann.root, "init")
    commit(ann.root)
    ann.sync.push()
    assert "local" not in git(ann.root, "ls-files") + git(ann.root, "status", "--short")
    git(project.folder, "clone", "-c", "core.autocrlf=true", ann.root, "bob")
    edit(ann.root / path, "ten", "five")
    ann.sync.push()
    with project.store("bob") as bob:
        assert bob.sync.login(project.server.url, project.key).conflicts == ()
        assert texts(bob.list()) == ["The cache lives for five minutes."]
        assert bob.sync.push().outgoing == ()


def test_what_sync_brought_first_merges_in_git(project, ann):
    git(ann.root, "init")
    commit(ann.root)
    git(project.folder, "clone", ann.root, "bob")
    ann.remember("Invoices are numbered by year.")
    ann.sync.push()
    commit(ann.root)
    with project.replica("bob") as bob:
        git(bob.root, "add", ".keepfs")
        git(bob.root, "pull")
        assert git(bob.root, "status", "--short") == ""
        assert shared_files(bob) == shared_files(ann)


def test_an_older_branch_does_not_undo_the_teams_work(ann, bob):
    doomed = write(ann, "memory/shared/doomed.md", "This one is deleted by hand.\n")
    write(ann, "core.md", "The old core.\n")
    git(ann.root, "init")
    commit(ann.root)
    ann.sync.push()
    git(ann.root, "branch", "old")
    ann.remember("A newer decision about queues.")
    write(ann, "core.md", "The new core.\n")
    commit(ann.root)
    ann.sync.push()
    git(ann.root, "checkout", "old")
    ann.sync.delete(str(doomed))
    done = ann.sync.push()
    assert [change.path for change in done.outgoing] == [".keepfs/memory/shared/doomed.md"]
    assert done.skipped
    assert all("git branch" in problem.message for problem in done.skipped)
    bob.sync.pull()
    assert texts(bob.list()) == ["A newer decision about queues."]
    assert file(bob, "core.md").read_text() == "The new core.\n"
