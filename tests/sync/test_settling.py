"""A conflict that sync leaves is in `review` and `status`, and settling it reaches the team."""

import re
from contextlib import closing

import pytest
from support import Command, texts
from sync.teamwork import edit, file, write
from web.client import csrf_of, sign_in, words

from keepfs import ConflictError, InvalidInputError, Memory, RefusedError

ANNS, BOBS, NEW = (f"The timeout is {seconds} seconds." for seconds in (60, 90, 75))


def sync(*replicas):
    for memory in replicas:
        memory.sync.push()


def clash(ann, bob, name, old, anns, bobs):
    sync(ann, bob)
    edit(file(ann, name), old, anns)
    edit(file(bob, name), old, bobs)
    sync(ann, bob, ann)
    assert ann.status().attention["conflicted"] == 1


def assert_settled(memory):
    queue = memory.review.list()
    assert (queue.conflicts, queue.files, memory.sync.status().conflicts) == ((), (), ())
    assert memory.status().attention["conflicted"] == 0
    assert memory.doctor().ok


WAYS = {
    "the team's": (lambda memory, sides: memory.review.resolve(sides[0].id), [ANNS]),
    "the copy": (lambda memory, sides: memory.review.resolve(sides[1].path), [BOBS]),
    "both": (lambda memory, sides: memory.review.keep_both(sides[0].id), [ANNS, BOBS]),
    "forget": (lambda memory, sides: memory.forget(*{side.id for side in sides}), []),
    "correct": (lambda memory, sides: memory.remember(NEW, supersedes=sides[0].id), [NEW]),
    "edit": (lambda memory, sides: memory.update(sides[0].id, NEW), [NEW]),
}


@pytest.mark.parametrize("is_bare", [False, True])
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow
def test_a_memory_that_was_edited_two_ways(project, ann, bob, way, is_bare):
    text = "The timeout is 30 seconds."
    path = write(ann, "memory/shared/a.md", f"{text}\n") if is_bare else ann.root / ann.remember(text).path
    clash(ann, bob, path.relative_to(file(ann, "")), "is 30 s", "is 60 s", "is 90 s")
    (sides,) = ann.review.list().conflicts
    assert texts(sides) == [ANNS, BOBS]
    settle, expected = WAYS[way]
    settle(ann, sides)
    sync(ann, bob)
    assert sorted(texts(bob.list())) == expected
    assert_settled(bob)
    with project.store("copy") as copy:
        copy.import_(bob.export())
        assert sorted(texts(copy.list())) == expected


def test_a_change_that_would_drop_one_side_unseen_is_refused(ann, bob):
    saved = ann.remember("The timeout is 30 seconds.")
    clash(ann, bob, saved.path.removeprefix(".keepfs/"), "is 30 s", "is 60 s", "is 90 s")
    copy = ann.review.list().conflicts[0][1]
    assert f"keepfs review resolve {copy.path}" in Command(ann.root)("review").stdout
    with pytest.raises(ConflictError, match="edited two ways"):
        ann.update(saved.id, tags=["ops"])
    with pytest.raises(ConflictError, match="one side of a conflict"):
        ann.forget(copy.path)


@pytest.mark.parametrize(
    ("action", "side", "expected"),
    [("resolve", "path", [ANNS]), ("resolve", "copy", [BOBS]), ("keep-both", "path", [ANNS, BOBS])],
)
@pytest.mark.slow
def test_the_core(ann, bob, action, side, expected):
    write(ann, "core.md", "A shop.\nThe timeout is 30 seconds.\n")
    clash(ann, bob, "core.md", "30", "60", "90")
    assert f"-{ANNS}\n+{BOBS}" in Command(ann.root)("review").stdout
    Command(ann.root)("review", action, getattr(ann.review.list().files[0], side))
    sync(ann, bob)
    assert bob.core.read().text.splitlines() == ["A shop.", *expected]
    assert_settled(bob)


@pytest.mark.slow
def test_the_policy_is_settled_by_a_person_and_stays_valid(ann, bob):
    write(ann, "policy.toml", "[default]\nmax_memories = 30\n")
    clash(ann, bob, "policy.toml", "30", "60", "90")
    copy = ann.review.list().files[0].copy
    with Memory.open(ann.root, agent="claude") as agent, pytest.raises(RefusedError, match="only a person"):
        agent.review.settle_file(copy)
    with pytest.raises(InvalidInputError, match="would not be valid"):
        ann.review.settle_file(copy, keep_both=True)
    ann.review.settle_file(copy)
    sync(ann, bob)
    assert "90" in file(bob, "policy.toml").read_text()
    assert_settled(bob)


@pytest.mark.slow
def test_both_kinds_are_settled_in_the_inbox(project, ann, bob, server):
    saved = ann.remember("The timeout is 30 seconds.")
    write(ann, "core.md", "A shop.\n")
    sync(ann, bob)
    for memory, seconds, core in ((ann, "is 60 s", "A <b>bakery"), (bob, "is 90 s", "A florist")):
        edit(memory.root / saved.path, "is 30 s", seconds)
        edit(file(memory, "core.md"), "A shop", core)
    sync(ann, bob, ann)
    queue = ann.review.list()
    with closing(sign_in(server.url, project.new_key(name="dana"))) as client:
        inbox = client.get(f"{client.get('/ui/').url.path.rstrip('/')}/inbox")
        assert all(text in words(inbox) for text in (ANNS, BOBS, "A <b>bakery.", "A florist."))
        for ending, copy in (("settle", queue.files[0].copy), ("resolve", queue.conflicts[0][1].path)):
            assert f'value="{copy}"' in inbox.text
            action = re.search(f'action="([^"]*/{ending})"', inbox.text)[1]
            assert "Settled" in words(client.post(action, data={"csrf": csrf_of(inbox), "file": copy}))
    sync(ann, bob)
    assert (texts(bob.list()), bob.core.read().text) == ([BOBS], "A florist.\n")
    assert_settled(bob)
