import json
import os
import subprocess
import sys
import time

import pytest
import yaml
from fake_vendors import FakeOpenAI
from support import KEEPFS, PROJECT, TOKEN, Command, commit, git

from keepfs import ConflictError, InvalidInputError

SOURCE = "def login(user):\n    return check(user, tries=3)\n\n\ndef logout(user):\n    return None\n"
CLAIM = "Signing in allows three tries."


@pytest.fixture
def auth(root):
    (root / "src").mkdir()
    (root / "src/auth.py").write_text(SOURCE)
    return root / "src/auth.py"


@pytest.fixture
def saved(memory, auth):
    return memory.remember(CLAIM, anchors="src/auth.py#login")


def drift(memory):
    return memory.recall("signing in")[0].status.drift


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (SOURCE.replace("    return check", "    # Be strict.\n    return check"), "none"),
        (SOURCE.replace("check(user, tries=3)", "check(\n        user,\n        tries = 3,\n    )"), "none"),
        (SOURCE.replace("\n", "\r\n"), "none"),
        ("import os\n\n" + SOURCE.replace("None", "os.getpid()"), "none"),
        (SOURCE.replace("check", "test"), "changed"),
        (SOURCE.replace("3", "5"), "stale"),
        (SOURCE.replace("login", "sign_in"), "stale"),
        ("", "stale"),
    ],
)
@pytest.mark.slow
def test_only_the_symbols_own_change_makes_it_stale(memory, auth, saved, edit, expected):
    assert drift(memory) == "none"
    auth.write_bytes(edit.encode())
    assert drift(memory) == expected
    auth.write_text(SOURCE)
    assert drift(memory) == "none"


def test_a_stale_memory_is_halved_and_says_what_to_do(memory, auth, saved):
    (fresh,) = memory.recall("signing in")
    auth.write_text(SOURCE.replace("3", "5"))
    (stale,) = memory.recall("signing in")
    assert stale.score == pytest.approx(fresh.score / 2)
    assert "in src/auth.py, `tries` was 3 and is 5" in stale.banners[0] in memory.context().text
    assert memory.verify(saved.id)[0].status.drift == "none"
    auth.write_text(SOURCE.replace("3", "7"))
    assert drift(memory) == "changed"


def test_a_renamed_file_is_followed_and_checked_there(memory, root, auth, saved):
    (root / "lib").mkdir()
    moved = auth.rename(root / "lib/session.py")
    moved.write_text(SOURCE + "\nLIMIT = 1\n")
    assert (drift(memory), memory.show(saved.id).anchors[0].file) == ("none", "lib/session.py")
    moved.write_text(SOURCE.replace("3", "5"))
    assert "in lib/session.py, `tries` was 3 and is 5" in memory.show(saved.id).banners[0]
    assert memory.verify(saved.id)[0].status.drift == "none"


def test_code_that_is_gone_needs_a_new_anchor_or_none(memory, root, auth, saved):
    auth.unlink()
    assert "is gone" in memory.show(saved.id).banners[0]
    with pytest.raises(ConflictError, match="--no-anchor"):
        memory.verify(saved.id)
    (root / "limits.toml").write_text("tries = 3\n")
    assert memory.verify(saved.id, anchors="limits.toml")[0].status.drift == "none"
    (root / "limits.toml").write_text("tries = 4\n")
    assert drift(memory) == "stale"
    assert memory.verify(saved.id, anchors=[])[0].anchors == ()
    assert drift(memory) == "none"


def test_anchors_are_found_in_the_text(memory, auth):
    found = memory.remember("`login` in src/auth.py allows three tries, unlike src/other.py.")
    assert list(map(str, found.anchors)) == ["src/auth.py#login"]
    assert list(map(str, memory.remember("All of sign-in is in src/auth.py.").anchors)) == ["src/auth.py"]
    memory.config.set("gate.find_anchors", "symbols")
    assert memory.remember("Keep src/auth.py small.").anchors == ()


def test_a_correction_takes_over_the_anchor_at_todays_code(memory, auth, saved):
    auth.write_text(SOURCE.replace("3", "5"))
    memory.remember("Signing in allows five tries.", supersedes=saved.id)
    assert memory.check().stale == ()
    auth.write_text(SOURCE)
    assert drift(memory) == "stale"


def test_saying_it_again_renews_the_anchor_only_if_that_is_given(memory, auth, saved):
    auth.write_text(SOURCE.replace("check", "test"))
    assert (memory.remember(CLAIM).outcome, drift(memory)) == ("duplicate", "changed")
    assert (memory.remember(CLAIM, anchors="src/auth.py#login").outcome, drift(memory)) == ("duplicate", "none")


@pytest.mark.parametrize("anchor", ["../outside.py", "src/../../outside.py", "{outside}", "link.py", ".keepfs/core.md"])
def test_an_anchor_cannot_point_outside(memory, root, auth, anchor):
    outside = root.parent / "outside.py"
    outside.write_text(SOURCE)
    (root / "link.py").symlink_to(outside)
    with pytest.raises(InvalidInputError, match="outside the project"):
        memory.remember(CLAIM, anchors=anchor.format(outside=outside))
    assert memory.import_([{"text": CLAIM, "anchors": [anchor.format(outside=outside)]}]).unreadable == 1
    assert memory.list() == []


def test_a_hand_written_anchor_outside_is_never_read(memory, root, shared):
    (root.parent / "outside.py").write_text(SOURCE)
    (shared / "note.md").write_text(f"---\nanchors: [../outside.py#login]\n---\n{CLAIM}\n")
    assert drift(memory) == "stale"


def test_a_wrong_anchor_names_the_fix(memory, auth):
    with pytest.raises(InvalidInputError, match="It has login"):
        memory.remember(CLAIM, anchors="src/auth.py#logn")
    with pytest.raises(InvalidInputError, match="not a readable file"):
        memory.remember(CLAIM, anchors="src")


def test_an_anchor_may_be_given_from_a_subfolder_or_in_full(root, auth):
    for given in ("auth.py#login", "../src/auth.py#login", f"{auth}#login", "src/auth.py#login"):
        saved = Command(root / "src").json("remember", CLAIM, "--anchor", given)
        assert [anchor["file"] for anchor in saved["anchors"]] == ["src/auth.py"]


def test_a_worktree_is_checked_against_its_own_code(root, auth, saved, keepfs):
    git(root, "init")
    git(root, "add", "src")
    git(root, "commit", "-m", "code")
    git(root, "worktree", "add", root.parent / "branch")
    (root.parent / "branch/src/auth.py").write_text(SOURCE.replace("3", "5"))
    Command(root.parent / "branch")("verify", "--check", status=1)
    keepfs("verify", "--check")


def test_unchanged_code_is_not_read_again_by_a_new_process(root, auth, saved, keepfs):
    os.utime(auth, (time.time() - 60,) * 2)
    keepfs.recall("signing in")
    script = (
        "import sys; from keepfs import Memory; opened = []\n"
        "sys.addaudithook(lambda event, args: event == 'open' and opened.append(str(args[0])))\n"
        "drift = Memory.open().recall('signing in')[0].status.drift\n"
        "print(drift, 'tree_sitter' in sys.modules, any(path.endswith('auth.py') for path in opened))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True) == "none False False\n"


@pytest.mark.slow
def test_the_pre_commit_hook_fails_in_a_clone_and_names_the_memory(root, auth, saved, memory):
    (hook,) = yaml.safe_load((PROJECT / ".pre-commit-hooks.yaml").read_text())
    memory.forget(memory.remember("Signing in is slow.", anchors="src/auth.py").id)
    git(root, "init")
    commit(root)
    git(root.parent, "clone", root, "clone")
    in_clone, arguments = Command(root.parent / "clone"), hook["entry"].split()[1:]
    assert in_clone(*arguments).stdout == "0 stale.\n"
    (root.parent / "clone/src/auth.py").write_text(SOURCE.replace("3", "5"))
    assert [entry["id"] for entry in in_clone.json(*arguments, status=1)["stale"]] == [saved.id]
    assert CLAIM in in_clone(*arguments, status=1).stdout
    in_clone("verify", saved.id)
    in_clone(*arguments)


def test_watch_reports_each_change(root, auth, saved):
    command = [*KEEPFS, "verify", "--watch", "--interval", "0.05", "--json"]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            for source, stale in ((SOURCE, 0), (SOURCE.replace("3", "5"), 1), (SOURCE, 0)):
                (root / "draft").write_text(source)
                (root / "draft").replace(auth)
                assert len(json.loads(watcher.stdout.readline())["stale"]) == stale
        finally:
            watcher.kill()


def test_a_verifier_proposes_and_changes_nothing(memory, auth, saved, warned):
    auth.write_text(SOURCE.replace("3", "5") + f"KEY = '{TOKEN}'\n")
    with pytest.raises(InvalidInputError, match="No verifier"):
        memory.check(propose=True)
    with FakeOpenAI() as vendor:
        vendor.says = '{"verdict": "holds", "reason": "It still counts tries."}'
        for key, value in {"provider": "openai", "model": "small", "base_url": vendor.base_url}.items():
            memory.config.set(f"verifier.{key}", value, user=True)
        for _ in range(2):
            assert [(p.id, p.verdict) for p in memory.check(propose=True).proposals] == [(saved.id, "holds")]
        (request,) = vendor.requests
        assert "tries=5" in str(request.body)
        assert TOKEN not in str(request.body)
        assert drift(memory) == "stale"
        vendor.says = "Sure!"
        auth.write_text(SOURCE.replace("3", "6"))
        assert memory.check(propose=True).proposals == ()
        assert "gave no verdict" in warned[0]


def test_the_same_code_in_an_older_file_is_not_where_it_went(root, auth, keepfs):
    (root / "copy.py").write_text(SOURCE)
    keepfs("remember", CLAIM, "--anchor", "src/auth.py#login")
    (root / "src").rename(root / "lib")
    assert keepfs.json("list")["memories"][0]["anchors"][0]["file"] == "lib/auth.py"
    (root / "lib/auth.py").unlink()
    keepfs("verify", "--check", status=1)


def test_a_method_is_pinned_with_its_class(memory, auth):
    auth.write_text(source := "class A:\n    def run(self):\n        return 1\n")
    assert memory.remember(CLAIM, anchors="src/auth.py#run").anchors[0].symbol == "A.run"
    auth.write_text(source + source.replace("A", "B"))
    assert drift(memory) == "none"
