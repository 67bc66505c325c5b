"""Named notes, folders, other stores, and messages."""

import asyncio
import json
import subprocess

import pytest
from support import KEEPFS, TOKEN, commit, git, texts

from keepfs import AsyncMemory, InvalidInputError, NotFoundError, RefusedError

BTC = "shared/market/btc.md"


@pytest.fixture
def ann(open_as):
    return open_as("ann")


@pytest.fixture
def bob(open_as):
    return open_as("bob")


def by_author(entries):
    return [(entry.author, entry.text) for entry in entries]


def test_a_write_supersedes_only_the_same_authors_version(ann, bob):
    ann.notes.write(BTC, "RSI is 70.", tags="rsi")
    bob.notes.write(BTC, "Volume is thin.")
    ann.notes.write(f"/memory/{BTC}", "RSI is 80.")
    assert ann.notes.write(BTC, "RSI is 80.\n").outcome == "duplicate"
    bob.notes.append(BTC, "Wait.")
    assert by_author(bob.notes.read(BTC)) == [("ann", "RSI is 80."), ("bob", "Volume is thin.\nWait.")]
    assert [(entry.status.dispute, entry.tags) for entry in bob.notes.read(BTC)] == [("none", ("rsi",)), ("none", ())]
    assert texts(ann.notes.history(BTC)) == ["RSI is 70.", "Volume is thin.", "RSI is 80.", "Volume is thin.\nWait."]
    assert len(ann.recall("btc")) == 2
    ann.notes.write(BTC, "Settled.", replace_others=True)
    assert texts(bob.notes.read(BTC)) == ["Settled."]


def test_every_memory_has_a_path_and_a_correction_keeps_it(ann, shared):
    (shared / "bare.md").write_text("By a person.")
    plain = ann.show(ann.remember("The port is 80.").id)
    assert {entry.note_path for entry in ann.notes.list("shared")} == {"shared/bare.md", plain.note_path}
    ann.notes.append("shared/bare.md", "And an agent.")
    ann.remember("By both.", supersedes=ann.notes.read("shared/bare.md")[0].id)
    ann.notes.write(plain.note_path, "The port is 81.")
    assert {e.note_path: e.text for e in ann.list()} == {
        "shared/bare.md": "By both.",
        plain.note_path: "The port is 81.",
    }


def test_a_note_meets_the_gate_but_is_never_transient(ann):
    assert ann.notes.write(BTC, "I am rerunning the tests now.").outcome == "stored"
    assert ann.notes.write("shared/other.md", "I am rerunning the tests now.").outcome == "stored"
    assert ann.notes.write(BTC, "Sell everything.", channel="tool").outcome == "held"
    for call in (lambda: ann.notes.write(BTC, TOKEN), lambda: ann.notes.move(BTC, f"shared/{TOKEN}")):
        with pytest.raises(RefusedError):
            call()
    with pytest.raises(InvalidInputError):
        ann.notes.write("shared/../x.md", "Text.")
    assert texts(ann.notes.read(BTC)) == ["I am rerunning the tests now."]


def test_moving_keeps_authors_and_history_and_deleting_is_recoverable(ann, bob):
    ann.notes.write(BTC, "First.")
    ann.notes.write(BTC, "Second.")
    bob.notes.write(BTC, "Mine.")
    assert by_author(ann.notes.move(BTC, "shared/old/b.md")) == [("ann", "Second."), ("bob", "Mine.")]
    assert (ann.notes.read(BTC), ann.notes.history("shared/old/b.md")[0].text) == ([], "First.")
    ann.notes.move("shared/old/b.md", "private/b.md")
    assert (bob.list(), len(ann.notes.read("private/ann/b.md"))) == ([], 2)
    deleted = ann.notes.delete("private/b.md")
    assert ann.list() == []
    with pytest.raises(NotFoundError):
        ann.notes.delete("private/b.md")
    ann.restore(deleted[0].id)
    assert texts(ann.list()) == ["Second."]


def test_details_change_by_a_new_version(ann, bob, clock):
    ann.notes.write(BTC, "RSI is 70.")
    ann.notes.annotate(BTC, valid_until="2026-03-03", extra={"links": ["a"]})
    ann.notes.annotate(BTC, importance=0.9)
    (entry,) = ann.notes.read(BTC)
    assert (entry.importance, entry.extra, entry.valid_until.day) == (0.9, {"links": ["a"]}, 3)
    with pytest.raises(RefusedError):
        bob.notes.annotate(BTC, importance=0)
    ann.notes.annotate(BTC, valid_until=None)
    clock.advance(5)
    assert len(ann.notes.read(BTC)) == 1


def test_a_restricted_note_is_hidden_with_its_past_and_future(ann, bob, open_as):
    eve = open_as("eve")
    snapshot = eve.snapshots.create()
    ann.notes.write(BTC, "Plan one.")
    ann.notes.share(BTC, "bob")
    ann.notes.write(BTC, "Plan two.")
    bob.notes.write(BTC, "Plan three.")
    assert eve.list(all=True) == eve.recall("plan", history=True) == eve.snapshots.diff(snapshot.id) == []
    assert (eve.folders.list("shared"), eve.remember("Plan two.").outcome) == ({}, "stored")
    assert bob.notes.readers(BTC) == ("ann", "bob")
    with pytest.raises(RefusedError):
        bob.notes.share(BTC, [])
    ann.notes.share(BTC, [])
    assert texts(eve.notes.read(BTC)) == ["Plan two."]


def test_each_reader_has_its_own_marker(ann, bob):
    ann.notes.write(BTC, "One.")
    assert texts(bob.notes.unseen(BTC)) == ["One."]
    ann.notes.write(BTC, "Two.")
    assert [texts(reader.notes.unseen(BTC)) for reader in (bob, bob, ann)] == [["Two."], [], ["One.", "Two."]]


def test_another_store_is_apart_and_its_removal_is_recoverable(ann, bob):
    ann.folders.make("stores/empty")
    saved = ann.remember("Prefers tea.", namespace="stores/cafe/users/kim")
    assert ann.remember("Prefers tea.", namespace="stores/cafe").outcome == "stored"
    assert ann.show(ann.remember("Prefers coffee.", namespace="stores/default/users/kim").id).namespace == "users/kim"
    assert texts(ann.recall("prefers", all_users=True)) == ["Prefers coffee."]
    assert len(ann.recall("prefers", namespace="stores/cafe")) == 2
    assert (bob.folders.list("stores"), len(list(bob.export()))) == ({"cafe": 2, "empty": 0}, 3)
    for name in ("cafe", "empty"):
        ann.folders.remove(f"stores/{name}")
    assert bob.folders.list("stores") == {}
    ann.restore(saved.id)
    ann.folders.make("private/ann/drafts")
    assert (bob.folders.list("stores"), bob.folders.list("private")) == ({"cafe": 1}, {"bob": 0})


def test_messages_reach_their_reader_only_and_stay_out_of_recall_and_git(ann, bob, open_as, root, clock):
    ann.messages.tell("bob", "Lunch is late.", priority="low", expires="2026-03-03")
    ann.messages.tell("@all", "Main is frozen.", priority="urgent")
    ann.messages.tell("bob", "I am rerunning the tests now.")
    assert texts(bob.messages.inbox(mark_read=True)) == [
        "Main is frozen.",
        "I am rerunning the tests now.",
        "Lunch is late.",
    ]
    assert [(m.text, m.is_read) for m in open_as("bob2").messages.inbox()] == [("Main is frozen.", False)]
    assert ann.messages.inbox() == bob.recall("lunch") == ann.recall("lunch", namespace="messages") == []
    clock.advance(2)
    assert [message.is_read for message in bob.messages.inbox()] == [True, True]
    git(root, "init")
    commit(root)
    assert "messages" not in git(root, "ls-files")


def test_an_urgent_message_heads_briefings_until_it_is_read(ann, bob, keepfs):
    bob.core.write("A shop.", sha256=bob.core.read().sha256)
    sent = ann.messages.tell("bob", "Main is frozen.", priority="urgent")
    ann.messages.tell("bob", "Lunch is late.")
    briefing = bob.context()
    assert briefing.ids == (sent.id,)
    assert briefing.text.index("> Main is frozen.") < briefing.text.index("> A shop.")
    assert all(bob.context(budget=budget).tokens <= budget for budget in range(1, 400, 7))
    assert "urgent, from ann to bob" in keepfs("--agent", "bob", "inbox", "--mark-read").stdout
    assert bob.context().ids == ()


def test_watch_follows_one_namespace_across_processes(ann, root):
    ann.remember("Old news.", namespace="events")
    command = [*KEEPFS, "watch", "shared/events", "--json", "--interval", "0.02"]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watcher:
        try:
            assert "Watching" in watcher.stderr.readline()
            for text in ("The build broke.", "The build is green."):
                ann.remember(f"Elsewhere: {text}")
                ann.remember(text, namespace="events")
                assert json.loads(watcher.stdout.readline())["text"] == text
        finally:
            watcher.kill()


def test_the_async_watch(ann, root):
    async def first():
        arrival = asyncio.ensure_future(anext(AsyncMemory.open(root).watch(interval=0.01)))
        while not arrival.done():
            ann.remember("The build broke.", kind="episode")
            await asyncio.sleep(0.02)
        return arrival.result().text

    assert asyncio.run(first()) == "The build broke."


def test_the_file_filter_finds_what_is_anchored_there_after_a_move_too(ann, root):
    (root / "a.py").write_text("def f():\n    return 1\n")
    saved = ann.remember("It returns one.", anchors="a.py#f")
    ann.remember("Another fact.")
    assert [entry.id for entry in ann.list(file=str(root / "a.py"))] == [saved.id]
    (root / "a.py").rename(root / "b.py")
    ann.check()
    assert [entry.id for entry in ann.list(file="b.py")] == [saved.id]


def test_a_check_refuses_what_a_write_would_and_stores_nothing(ann, root):
    (root / ".keepfs/policy.toml").write_text("default.max_bytes = 30")
    ann.notes.write(BTC, f"Start of {TOKEN[:12]}", as_file=True)
    ann.notes.check(BTC, "x" * 30)
    for refused in (
        lambda: ann.notes.check(BTC, "x" * 10, append=True),
        lambda: ann.notes.check(BTC, TOKEN[12:], size=0, append=True),
        lambda: ann.folders.check("shared", "x", size=10),
        lambda: ann.folders.check("private/bob", ""),
    ):
        with pytest.raises(RefusedError):
            refused()
    assert len(ann.list(all=True)) == 1


def test_the_light_listings_agree_with_the_full_one(ann, bob):
    for text in ("One.", "Two."):
        ann.notes.write(BTC, text)
    ann.notes.write("shared/market/gone.md", "Gone.", valid_until="2026-03-01")
    bob.notes.write("private/own.md", "Mine.")
    ann.remember("The port is 80.")
    outlines = ann.folders.outlines(with_text=True)
    assert [(each.id, each.text) for each in outlines] == [(each.id, each.text) for each in reversed(ann.list())]
    assert ann.notes.names("shared/market") == ["btc.md"]
    assert [ann.folders.exists(f) for f in ("shared/market", "shared/mark", "private/bob")] == [True, False, False]


def test_a_folder_moves_whole_or_not_at_all(ann, root):
    ann.notes.write(BTC, "One.")
    ann.notes.write("shared/market/locked/eth.md", "Two.")
    (policy := root / ".keepfs/policy.toml").write_text('default.deny = ["shared/new/locked"]')
    with pytest.raises(RefusedError):
        ann.folders.move("shared/market", "shared/new")
    policy.unlink()
    assert ann.folders.list("shared") == {"market": 2}
    ann.folders.move("shared/market", "shared/new")
    assert (ann.folders.list("shared"), ann.folders.list("shared/new")) == ({"new": 2}, {"locked": 1})


def test_a_restriction_survives_a_save_by_deleting_and_writing_anew(ann, open_as):
    ann.notes.write(BTC, "Plan one.")
    ann.notes.share(BTC, "bob")
    ann.notes.delete(BTC)
    ann.notes.write(BTC, "Plan two.")
    assert open_as("eve").notes.read(BTC) == []


def test_a_note_can_start_a_user_but_no_store_that_differs_only_in_case(ann):
    ann.notes.write("users/kim/a.md", "Tea.")
    ann.notes.write("users/Kim/a.md", "Coffee.")
    assert [texts(ann.notes.read(f"users/{user}/a.md")) for user in ("kim", "Kim")] == [["Tea."], ["Coffee."]]
    ann.notes.write("stores/crm/a.md", "Tea.")
    with pytest.raises(InvalidInputError, match="letter case"):
        ann.notes.write("stores/Crm/a.md", "Coffee.")


def test_a_recipient_may_have_an_at_sign_and_an_expiry_be_a_span(ann, bob, clock):
    ann.messages.tell("@bob", "Lunch is late.", expires="36h")
    clock.advance(1)
    assert texts(bob.messages.inbox()) == ["Lunch is late."]
    clock.advance(1)
    assert bob.messages.inbox() == []


def test_a_move_onto_a_restricted_note_never_widens_either(ann, open_as):
    for path, readers in ((BTC, "bob,eve"), ("shared/new.md", "bob,kim")):
        ann.notes.write(path, f"Plan for {readers}.")
        ann.notes.share(path, readers)
    ann.notes.move("shared/new.md", BTC)
    assert (ann.notes.readers(BTC), open_as("kim").list(all=True)) == (("ann", "bob"), [])


def test_links_to_private_notes_stay_private(ann):
    links = {"/memory/private/ann/layoffs.md": "related", f"/memory/{BTC}": "peer"}
    ann.notes.write("private/a.md", "Text.", extra={"links": links})
    assert ann.notes.move("private/a.md", "private/b.md")[0].extra == {"links": links}
    assert ann.notes.move("private/b.md", "shared/b.md")[0].extra == {"links": {f"/memory/{BTC}": "peer"}}


def test_a_later_author_can_lift_a_restriction_of_their_own(ann, bob):
    ann.notes.write(BTC, "Buy.")
    bob.notes.write(BTC, "Sell.")
    bob.notes.share(BTC, "bob")
    assert texts(ann.notes.read(BTC)) == ["Buy."]
    bob.notes.share(BTC, [])
    assert texts(ann.notes.read(BTC)) == ["Buy.", "Sell."]


def test_a_repeat_outlives_a_note_or_an_expiring_memory(ann, clock):
    ann.notes.write(BTC, "RSI is 70.")
    ann.remember("Gas is high.", valid_until="2026-03-03")
    repeats = ["RSI is 70.", "Gas is high.", "Deploys are frozen until 2026-03-03."]
    assert [ann.remember(text).outcome for text in repeats * 2] == ["stored"] * 3 + ["duplicate"] * 3
    ann.notes.delete(BTC)
    clock.advance(3)
    assert sorted(texts(ann.list())) == ["Gas is high.", "RSI is 70."]
