"""The commit behind a stale memory in `show`, and `verify --check` for one branch."""

import pytest
from support import TOKEN, Command, commit, git

from keepfs.agents.mcp.replies import whole

GAP = "".join(f"other_{n} = {n}\n" for n in range(10))
SOURCE = f"MAX_UPLOAD = 35\n{GAP}MAX_RETRIES = 12\n{GAP}\n\ndef login(user):\n    return check(user)\n"


def edit(root, old, new, subject=None):
    (root / "app.py").write_text((root / "app.py").read_text().replace(old, new))
    if subject:
        git(root, "commit", "-am", subject)


@pytest.fixture
def ids(root, memory, keepfs):
    """Three memories in a project below the top of its repository. `main` has made the one about retries stale."""
    git(root.parent, "init")
    (root / "app.py").write_text(SOURCE)
    found = {
        "upload": memory.remember("`MAX_UPLOAD` is 35, 100% of it.\n::warning::never raise it").id,
        "retries": memory.remember("`MAX_RETRIES` is 12.").id,
        "login": memory.remember("Signing in is checked.", anchors="app.py#login").id,
    }
    commit(root)
    edit(root, "= 12", "= 14", "Retry more")
    git(root, "checkout", "-b", "feature")
    return found


def blamed(keepfs, *arguments, status=1):
    found = keepfs.json("verify", "--check", *arguments, status=status)
    return [entry["id"] for entry in found["stale"]], [entry["id"] for entry in found["changed"]]


def test_show_and_mcp_give_the_commit_and_only_its_hunk(root, ids, keepfs, memory):
    edit(root, "check(", "allow(")
    edit(root, "= 35", f"= 50  # {TOKEN}", "Raise \x1b[2J it")
    sha = git(root, "rev-parse", "HEAD")[:7]
    for text in (keepfs("show", ids["upload"]).stdout, told := whole(memory, ids["upload"])):
        assert f"app.py#MAX_UPLOAD: Changed in {sha} by Test" in text
        assert "1 - MAX_UPLOAD = 35\n" in text
        assert "1 + MAX_UPLOAD = 50" in text
        assert not any(word in text for word in (TOKEN, "\x1b", "allow("))
    assert all(line.startswith("  > ") for line in told.partition("What changed in the code:\n")[2].split("\n"))
    assert keepfs.json("show", ids["login"])["code_changes"][0]["commit"]["id"][:7] == sha


def test_a_removed_symbol_shows_its_own_lines_though_its_name_stays(root, ids, memory):
    edit(root, "def login(user):\n    return check(user)\n", "print('login')\n", "Drop")
    (change,) = memory.code_changes(ids["login"])[ids["login"]]
    assert (change.is_gone, [line.change for line in change.lines]) == (True, ["removed", "removed"])


def test_an_ignored_file_is_never_shown(root, ids, memory):
    (root / ".gitignore").write_text("notes.txt\n")
    (root / "notes.txt").write_text("one")
    id = memory.remember("Some notes are kept.", anchors="notes.txt").id
    (root / "notes.txt").write_text("two")
    assert [change.lines for change in memory.code_changes(id)[id]] == [()]


def test_a_branch_answers_only_for_what_it_made_stale(root, ids, keepfs):
    edit(root, "other_5 = 5", "other_5 = 6", "Innocent")
    assert blamed(keepfs, "--base", "main", status=0) == ([], [])
    edit(root, "check(", "allow(", "Allow")
    edit(root, "= 35", "= 50")
    assert blamed(keepfs, "--base", "main") == ([ids["upload"]], [ids["login"]])
    assert blamed(keepfs)[0] == [ids["upload"], ids["retries"]]
    assert git(root, "worktree", "list").count("\n") == 1


def test_a_name_that_had_moved_before_the_branch_removed_it(root, ids, keepfs):
    (root / "limits.py").write_text("MAX_UPLOAD = 35\n")
    git(root, "add", "-A")
    edit(root, "MAX_UPLOAD = 35\n", "", "Move")
    git(root, "branch", "-f", "main")
    git(root, "rm", "limits.py")
    commit(root)
    assert blamed(keepfs, "--base", "main")[0] == [ids["upload"]]


def test_the_merge_commit_of_a_pull_request_in_a_shallow_clone(root, ids, tmp_path_factory):
    edit(root, "= 35", "= 50", "Raise")
    git(root, "checkout", "main")
    git(root, "merge", "--no-ff", "--no-edit", "feature")
    clone = tmp_path_factory.mktemp("clone")
    git(clone, "clone", "--depth=2", root.parent.as_uri(), ".")
    assert blamed(Command(clone / root.name), "--base", "HEAD^")[0] == [ids["upload"]]
    assert "fetch-depth" in Command(clone / root.name)("verify", "--check", "--base", "feature", status=2).stderr


def test_annotations_point_at_the_line_and_keep_a_text_a_text(root, ids, keepfs):
    git(root, "mv", "app.py", "a,b.py")
    (root / "a,b.py").write_text((root / "a,b.py").read_text().replace("= 35", "= 50").replace("check(", "allow("))
    error, notice, count = keepfs("verify", "--check", "--base=main", "--format=github", status=1).stdout.splitlines()
    assert error.startswith(f"::error file={root.name}/a%2Cb.py,line=1,title=Memory {ids['upload']} is stale::")
    assert "100%25 of it.%0A::warning::never" in error
    assert notice.startswith(f"::notice file={root.name}/a%2Cb.py,line=26,")
    assert count == "1 stale, 1 changed."
