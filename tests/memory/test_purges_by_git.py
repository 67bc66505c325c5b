"""A purge that git brings is finished by the next call, and reaches only what is the team's."""

import json
import shutil
import time

import pytest
from support import Command, commit, files_holding, git, texts

from keepfs import Memory

TEXT = "Zebulon Marchbanks lives on Ivywood Lane."


@pytest.fixture
def clone(memory, root, tmp_path):
    """A teammate's clone, made when the store had one memory."""
    git(root, "init")
    memory.remember("The shop opens at nine.")
    commit(root)
    git(root, "clone", root, tmp_path / "clone")
    return tmp_path / "clone"


def hand_over(source, to):
    commit(source)
    git(to, "pull", "--no-rebase", source, "main")


def forge(folder, memory_id):
    event = {"keepfs": 1, "memory": memory_id, "action": "purged", "at": "2999-01-01T00:00:00Z"}
    (folder / ".keepfs/events/shared").mkdir(parents=True, exist_ok=True)
    (folder / f".keepfs/events/shared/29990101-{memory_id}.json").write_text(json.dumps(event))
    return event


def kept_in(clone, home):
    return files_holding("zebulon", clone / ".keepfs", clone / ".git/keepfs", home)


@pytest.mark.parametrize("call", [Memory.list, lambda memory: memory.remember("Deploy on Fridays.")])
@pytest.mark.slow
def test_the_next_call_finishes_it_once(memory, open_as, root, clone, home, call):
    saved = memory.remember(TEXT)
    hand_over(root, clone)
    theirs = open_as(at=clone)
    assert theirs.recall("Zebulon")
    session = theirs.sessions.start()
    theirs.sessions.write(session.id, "working/notes.md", f"From {saved.id}: {TEXT}\nA plan.")
    memory.purge(saved.id)
    hand_over(root, clone)
    assert len(kept_in(clone, home)) >= 2

    call(theirs)

    assert kept_in(clone, home) == []
    assert "A plan." in theirs.sessions.read(session.id, "working/notes.md")
    steps = []
    theirs.snapshots.create()
    with Memory.open(clone, on_progress=lambda label, *_: steps.append(label)) as again:
        assert "The shop opens at nine." in texts(again.list())
    assert "Erasing from snapshots" not in steps


def test_a_users_unpushed_memories_sessions_and_snapshots_go(memory, open_as, root, clone, home, clock):
    theirs = open_as(at=clone)
    theirs.remember(TEXT, user="ann")
    theirs.remember("Bob lives in York.", user="bob")
    theirs.sessions.start("Call Zebulon", user="ann")
    snapshot = theirs.snapshots.create()
    clock.advance(days=1)
    memory.purge(user="ann")
    hand_over(root, clone)

    assert open_as(at=clone).list(user="ann") == []

    assert kept_in(clone, home) == []
    theirs.snapshots.restore(snapshot.id)
    assert sorted(texts(theirs.list(all_users=True))) == ["Bob lives in York.", "The shop opens at nine."]


def test_the_session_that_wrote_it_loses_it_even_with_no_index(memory, open_as, root, clone, home):
    with Memory.open(clone) as theirs:
        session = theirs.sessions.start()
        theirs.sessions.write(session.id, "output/durable-memory.md", f"- note: {TEXT}\n")
        (saved,) = theirs.sessions.complete(session.id, "success").results
    hand_over(clone, root)
    memory.purge(saved.id)
    hand_over(root, clone)
    shutil.rmtree(home / "cache")
    open_as(at=clone).list()
    assert kept_in(clone, home) == []


def test_a_branch_takes_nothing_from_another_worktree(memory, open_as, root, clone, tmp_path):
    saved = memory.remember(TEXT)
    commit(root)
    git(root, "worktree", "add", twin := tmp_path / "twin")
    forge(twin, saved.id)
    assert texts(open_as(at=twin).list()) == ["The shop opens at nine."]
    assert not (twin / saved.path).exists()
    assert (git(root, "status", "--porcelain"), TEXT in texts(memory.list())) == ("", True)


@pytest.mark.parametrize("as_a_note", [False, True])
def test_a_forged_purge_reaches_nothing_private_local_or_personal(root, clone, as_a_note):
    with Memory.open(clone, personal=True) as theirs:
        session = theirs.sessions.start()
        saved = [
            theirs.remember(f"{TEXT} Its {n}th door is red.", namespace=namespace, session=session.id)
            for n, namespace in enumerate(("private", "@local", "@personal"), 4)
        ]
        theirs.sessions.write(session.id, "working/notes.md", notes := f"{saved[2].id} {TEXT} Its 6th door is red.")
        snapshot = theirs.snapshots.create()
    events = [forge(root, each.id) for each in saved]
    if as_a_note:
        note = {"keepfs": 1, "purges": events, "phrase": "Zebulon", "space": None, "origin": "here"}
        (root / ".keepfs/local/purges").mkdir(parents=True)
        (root / ".keepfs/local/purges/a.json").write_text(
            json.dumps(note | {"texts": [], "sessions": [], "tombstones": {}})
        )
        git(root, "add", "-f", ".keepfs/local/purges")
    git(root, "add", ".keepfs/events")
    git(root, "commit", "-m", "forged")
    git(clone, "pull", "--no-rebase", root, "main")

    with Memory.open(clone, personal=True, on_warning=lambda _: None) as theirs:
        assert theirs.list()
        assert [(clone / each.path).exists() for each in saved] == [True] * 3
        assert theirs.sessions.read(session.id, "working/notes.md") == notes
        assert [change for change in theirs.snapshots.diff(snapshot.id) if "memory/" in change.path] == []


@pytest.mark.slow
def test_a_hook_answers_first_and_leaves_it_to_another_process(memory, open_as, root, clone, home):
    saved = memory.remember(TEXT)
    hand_over(root, clone)
    with Memory.open(clone) as theirs:
        snapshot = clone / theirs.snapshots.create().path
        theirs.list()
    memory.purge(saved.id)
    hand_over(root, clone)
    before = snapshot.read_bytes()
    payload = json.dumps({"session_id": "s", "cwd": str(clone), "source": "startup"})
    hook = Command(clone)

    probed = hook("hook", "claude", "SessionStart", stdin=payload, env={"KEEPFS_HOOK_PROBE": "1"})
    assert (snapshot.read_bytes(), probed.stderr) == (before, "")
    assert "The shop opens" in hook("hook", "claude", "SessionStart", stdin=payload).stdout

    deadline = time.monotonic() + 60
    while snapshot.read_bytes() == before or (clone / ".git/keepfs/local/purges").exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert kept_in(clone, home) == []
