"""Days are the user's own, and the instants that are stored are the whole team's."""

import time
from datetime import UTC, datetime

import pytest
from support import texts

WEST, EAST = "<-08>8", "<+09>-9"
FROZEN = "Main is frozen."


@pytest.fixture
def move_to():
    """Changes the zone of this running process, as a resident one does for each caller."""
    with pytest.MonkeyPatch.context() as patch:

        def move_to(zone):
            patch.setenv("TZ", zone)
            time.tzset()

        yield move_to
    time.tzset()


@pytest.fixture
def evening(clock, move_to):
    """It is the evening of 1 March in the west, and 2 March in UTC."""
    move_to(WEST)
    clock.now = datetime(2026, 3, 2, 4, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "end"),
    [(FROZEN, "2026-03-01"), ("Main is frozen until 2026-03-01.", None), ("Frozen until 1 March.", None)],
)
def test_valid_until_today_lasts_until_midnight_for_the_whole_team(memory, evening, clock, move_to, text, end):
    saved = memory.remember(text, valid_until=end)
    assert saved.valid_until == datetime(2026, 3, 2, 7, 59, 59, 999999, UTC)
    assert "note, 2026-03-01" in memory.context().text
    clock.advance(1)
    assert memory.show(saved.id).banners[0].startswith("Expired on 2026-03-01:")
    move_to(EAST)
    memory.doctor()
    entry = memory.show(saved.id)
    assert (entry.valid_until, entry.banners[0][:27]) == (saved.valid_until, "Expired on 2026-03-02 16:59")


def test_filters_and_questions_mean_local_days(memory, evening, move_to):
    memory.remember(FROZEN)
    assert texts(memory.list(since="2026-03-01", until="2026-03-01")) == [FROZEN]
    assert texts(memory.recall("frozen", as_of="2026-03-01")) == [FROZEN]
    assert texts(memory.recall("what happened on 1 March 2026?")) == [FROZEN]
    move_to(EAST)
    assert memory.list(until="2026-03-01") == memory.recall("frozen", as_of="2026-03-01") == []


def test_files_and_imports_mean_the_same_in_every_zone(memory, shared, evening, move_to):
    shared.mkdir(parents=True, exist_ok=True)
    (shared / "freeze.md").write_text(f"---\ncreated: 2026-02-20\nvalid_until: 2026-04-01\n---\n{FROZEN}\n")
    assert memory.list()[0].valid_until == datetime(2026, 4, 1, 23, 59, 59, 999999, UTC)
    assert "note, 2026-02-20" in memory.context().text
    line = {"text": "We met the auditors.", "created": "2026-02-01 10:00"}
    assert memory.import_([line]).added == 1
    move_to(EAST)
    assert memory.import_([line]).added == 0


def test_a_teammate_elsewhere_lifts_the_end_that_a_text_gave(memory, evening, move_to):
    old = memory.remember("Main is frozen until 2026-04-01.")
    move_to(EAST)
    assert memory.update(old.id, "Main is frozen for good.").valid_until is None


def test_the_last_day_of_the_calendar_is_a_date_in_any_zone(memory, evening):
    assert memory.remember(FROZEN, valid_until="9999-12-31").valid_until.year == 9999
