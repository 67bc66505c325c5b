"""A conflict of three sides, in which the first and the last were never set against each other."""

import pytest
from support import texts

from keepfs.memory import changes

DAYS = ["It ships on Monday.", "Tuesday is release day.", "Releases go out each Friday."]


@pytest.fixture
def sides(memory):
    first, middle, last = (memory.show(memory.remember(text, kind="episode").id) for text in DAYS)
    runtime = memory._runtime
    with runtime.writing():
        changes.append(
            runtime, changes.on_both(first, middle, "conflicted") + changes.on_both(middle, last, "conflicted")
        )
    return first.id, middle.id, last.id


def test_no_loser_stays_live(memory, sides):
    memory.review.resolve(sides[0])
    assert texts(memory.list()) == DAYS[:1]


def test_a_side_that_holds_beside_the_winner_stays(memory, sides):
    memory.review.keep_both(sides[0], beside=[sides[2]])
    memory.review.resolve(sides[0])
    assert set(texts(memory.list())) == {DAYS[0], DAYS[2]}


def test_only_the_named_side_loses(memory, sides):
    memory.review.resolve(sides[0], over=[sides[1]])
    assert set(texts(memory.list())) == {DAYS[0], DAYS[2]}
