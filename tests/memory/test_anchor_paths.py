"""Which file an anchor means: when it is written, and after the file has moved."""

import json
import subprocess

import pytest
from support import Command, commit, git

FILLER = "".join(f"def other_{n}():\n    return {n}\n\n\n" for n in range(8))
SOURCE = f"{FILLER}def login(user):\n    return check(user)\n"


def write(root, path, text=SOURCE):
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).write_text(text)


def standing(memory):
    (entry,) = memory.list()
    return entry.anchors[0].file, entry.status.drift != "none"


@pytest.fixture
def anchored(root, memory):
    git(root, "init")
    write(root, "src/auth.py")
    memory.remember("Signing in is checked.", anchors="src/auth.py#login")
    commit(root)
    return memory


@pytest.mark.parametrize("stage", ["moved", "staged", "committed"])
@pytest.mark.parametrize("has_changed", [False, True])
@pytest.mark.slow
def test_a_rename_is_followed(root, anchored, stage, has_changed):
    (root / "src/auth.py").unlink()
    write(root, "src/build/session.py", SOURCE.replace("check", "allow") if has_changed else SOURCE)
    if stage != "moved":
        git(root, "add", "-A")
    if stage == "committed":
        commit(root)
    before = git(root, "status", "--porcelain")
    assert standing(anchored) == ("src/build/session.py", has_changed)
    assert git(root, "status", "--porcelain") == before
    assert len(anchored.list(file="src/build/session.py")) == 1


def test_renames_in_a_row_are_followed_and_then_cost_no_git_call(root, anchored, monkeypatch):
    file, source = "src/auth.py", SOURCE.replace("check", "allow")
    for step in range(3):
        (root / file).unlink()
        source = source.replace(f"other_{2 * step}", f"more_{step}")
        write(root, file := f"lib/v{step}.py", source)
        commit(root)
    assert [entry.anchors[0].file for entry in anchored.check().changed] == ["lib/v2.py"]
    monkeypatch.delattr(subprocess, "Popen")
    assert standing(anchored) == ("lib/v2.py", True)


@pytest.mark.parametrize(("ignored", "expected"), [("", ("build/auth.py", False)), ("b*/\n", ("src/auth.py", True))])
def test_a_file_that_was_never_committed_may_move_into_build_unless_git_ignores_that(root, memory, ignored, expected):
    git(root, "init")
    write(root, ".gitignore", ignored)
    write(root, "src/auth.py")
    memory.remember("Signing in is checked.", anchors="src/auth.py#login")
    (root / "src").rename(root / "build")
    assert standing(memory) == expected


@pytest.fixture
def monorepo(root, memory):
    for path in ("package.json", "packages/api/package.json", "packages/api/src/a.txt", "top.txt"):
        write(root, path, "{}")
    return Command(root / "packages/api/src")


@pytest.mark.parametrize(
    ("given", "bound"),
    [
        ("package.json", "packages/api/package.json"),
        ("../package.json", "packages/api/package.json"),
        ("../../../package.json", "package.json"),
        ("packages/api/package.json", "packages/api/package.json"),
        ("top.txt", "top.txt"),
    ],
)
@pytest.mark.slow
def test_a_command_reads_a_path_from_where_it_runs(monorepo, given, bound):
    saved = monorepo.json("remember", "The tests are quick.", "--anchor", given)
    assert [anchor["file"] for anchor in saved["anchors"]] == [bound]


def test_a_path_in_the_text_too_and_stored_paths_keep_their_meaning(monorepo, memory):
    at_root = memory.remember("The workspaces are listed.", anchors="package.json").id
    own = monorepo.json("remember", "Scripts are kept in package.json.")
    assert own["anchors"][0]["file"] == "packages/api/package.json"
    assert [entry["id"] for entry in monorepo.json("list", "--file", "package.json")["memories"]] == [own["id"]]
    monorepo("verify", at_root)
    monorepo("edit", at_root, "The workspaces are listed by name.")
    assert [entry.text for entry in memory.list(file="package.json")] == ["The workspaces are listed by name."]
    payload = {
        "hook_event_name": "PostToolUse",
        "session_id": "s",
        "cwd": str(monorepo.folder),
        "tool_input": {"file_path": "../../../package.json"},
    }
    told = monorepo("hook", "claude", "PostToolUse", stdin=json.dumps(payload)).stdout
    assert ("workspaces" in told, "Scripts" in told) == (True, False)


def test_a_program_reads_a_path_from_the_root(monorepo, memory, monkeypatch):
    monkeypatch.chdir(monorepo.folder.parent)
    assert memory.remember("The workspaces are listed.", anchors="package.json").anchors[0].file == "package.json"


def test_a_whole_file_hash_of_the_first_release_still_matches(root, shared, memory):
    write(root, "a.rb", "def go\nend\n")
    anchors = "anchors: [{file: a.rb, symbol: go, hash: 'f1:87e1d567228ac515'}]"
    write(shared, "go.md", f"---\n{anchors}\n---\nIt does nothing.\n")
    assert standing(memory) == ("a.rb", False)
    write(root, "a.rb", "def go\n  1\nend\n")
    assert standing(memory) == ("a.rb", True)
    assert memory.verify(memory.list()[0].id)[0].anchors[0].hash.startswith("t1:")
