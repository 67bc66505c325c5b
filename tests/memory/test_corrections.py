"""Supersession, and conflicts between branches."""

import pytest
from support import commit, git, texts

from keepfs import ConflictError, NotFoundError


def write(shared, name, text, supersedes, day):
    (shared / f"{name}.md").write_text(
        f"---\nid: {name}\ncreated: 2026-03-0{day}\nsupersedes: [{supersedes}]\n---\n{text}\n"
    )


@pytest.fixture
def merged(memory, root):
    """Corrects one memory on two branches, merges them, and returns the two corrections."""

    def merged(ours, theirs):
        first = memory.remember("The cache lives in Redis.", kind="decision")
        git(root, "init")
        commit(root)
        git(root, "switch", "-c", "theirs")
        their = memory.remember(theirs, supersedes=first.id)
        commit(root)
        git(root, "switch", "main")
        assert texts(memory.list()) == ["The cache lives in Redis."]
        our = memory.remember(ours, supersedes=first.id)
        commit(root)
        git(root, "merge", "theirs", "-m", "merge")
        return our, their

    return merged


def test_going_back_to_an_earlier_fact_keeps_the_whole_chain(memory, keepfs):
    first = memory.remember("The timeout is 30 s.")
    second = memory.remember("The timeout is 60 s.", supersedes=first.id)
    third = memory.remember("The timeout is 30 s.", supersedes=second.id)
    assert [hit.id for hit in memory.recall("timeout")] == [third.id]
    assert [entry.id for entry in memory.chain(second.id)] == [first.id, second.id, third.id]
    drawn = keepfs("show", second.id).stdout.partition("History:\n")[2].splitlines()
    assert [line.split()[:2] for line in drawn] == [["○", first.id], ["│"], ["●", second.id], ["│"], ["○", third.id]]
    with pytest.raises(ConflictError, match=second.id):
        memory.remember("The timeout is 90 s.", supersedes=first.id)


def test_a_missing_target_is_refused_and_in_a_file_has_no_effect(memory, shared):
    with pytest.raises(NotFoundError):
        memory.remember("The timeout is 60 s.", supersedes="nothere")
    write(shared, "orphan", "The timeout is 60 s.", "nothere", 1)
    assert texts(memory.list()) == ["The timeout is 60 s."]


def test_in_a_cycle_the_newest_stays(memory, shared):
    write(shared, "aaaa", "Port 1.", "cccc", 1)
    write(shared, "bbbb", "Port 2.", "aaaa", 2)
    write(shared, "cccc", "Port 3.", "bbbb", 1)
    write(shared, "self", "Host x.", "self", 1)
    assert {(e.text, e.status.dispute) for e in memory.list()} == {("Port 2.", "none"), ("Host x.", "none")}
    assert len(memory.chain("aaaa")) == 3


def test_two_corrections_conflict_and_are_shown_together(memory, merged, keepfs):
    ours, theirs = merged("The cache lives in Memcached.", "Nothing is kept between requests.")
    memory.remember("Memcached was evaluated in the spring, along with several others.")
    hits = memory.recall("cache Memcached")
    assert [(hit.id, hit.status.dispute) for hit in hits[:2]] == [(ours.id, "conflicted"), (theirs.id, "conflicted")]
    assert memory.context("cache Memcached").ids[:2] == (ours.id, theirs.id)
    for size in ({}, {"budget": 500}):
        assert [hit.id for hit in memory.recall("cache Memcached", k=1, **size)] == [ours.id, theirs.id]
    assert theirs.id in hits[0].banners[0]
    assert [{entry["id"] for entry in group} for group in keepfs.json("review")["conflicts"]] == [{ours.id, theirs.id}]
    assert "2 conflicted" in keepfs("status").stdout


@pytest.mark.parametrize(
    ("settle", "left"),
    [
        (lambda memory, a, b: memory.review.resolve(b), {"Valkey"}),
        (lambda memory, a, b: memory.review.keep_both(a), {"Memcached", "Valkey"}),
        (lambda memory, a, b: memory.forget(b), {"Memcached"}),
        (lambda memory, a, b: memory.remember("The cache lives in SQLite.", supersedes=[a, b]), {"SQLite"}),
    ],
)
@pytest.mark.slow
def test_each_way_to_settle_a_conflict(memory, merged, settle, left):
    ours, theirs = merged("The cache lives in Memcached.", "The cache lives in Valkey.")
    settle(memory, ours.id, theirs.id)
    assert {(e.text, e.kind, e.status.dispute) for e in memory.list()} == {
        (f"The cache lives in {name}.", "decision", "none") for name in left
    }
    assert memory.consolidate().conflicts == memory.review.list().conflicts == ()


def test_the_same_correction_on_both_branches_is_no_conflict(memory, merged):
    ours, _ = merged("The cache lives in Valkey.", "The cache lives in Valkey.")
    assert [hit.status.dispute for hit in memory.recall("cache")] == ["none"]
    memory.remember("The cache lives in SQLite.", supersedes=ours.id)
    assert texts(memory.list()) == ["The cache lives in SQLite."]


def test_a_backdated_correction_is_still_drawn_last(memory):
    first = memory.remember("The port is 80.")
    second = memory.remember("The port is 81.", supersedes=first.id, created="2020-01-01")
    assert [entry.id for entry in memory.chain(first.id)] == [first.id, second.id]


def test_a_conflict_outlives_the_purge_of_what_both_corrected(memory, merged):
    ours, _ = merged("The cache lives in Memcached.", "Nothing is kept between requests.")
    memory.purge(memory.show(ours.id).supersedes[0])
    assert [entry.status.dispute for entry in memory.list()] == ["conflicted"] * 2
