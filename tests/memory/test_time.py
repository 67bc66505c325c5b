"""Decay, validity windows, and looking into the past."""

import pytest
from support import texts

from keepfs import ConflictError, Memory

AGES = {"decision": 365, "constraint": 180, "reference": 180, "goal": 120, "preference": 90, "summary": 60, "note": 30}


@pytest.mark.parametrize(("kind", "days"), AGES.items())
def test_a_memory_is_unverified_past_its_kinds_age_until_someone_verifies_it(memory, clock, kind, days):
    saved = memory.remember("Invoices are numbered by year.", kind=kind)
    clock.advance(days - 1)
    assert memory.recall("invoices")[0].status.lifecycle == "active"
    clock.advance(2)
    (hit,) = memory.recall("invoices", explain=True)
    assert (hit.status.lifecycle, hit.signals["xunverified"]) == ("unverified", 0.6)
    assert f"keepfs verify {saved.id}" in hit.banners[0] in memory.context("invoices").text
    assert [entry.id for entry in memory.check().unverified] == [saved.id]
    assert memory.status().attention["unverified"] == 1
    assert memory.verify(saved.id)[0].status.lifecycle == "active"
    assert memory.check().unverified == ()


def test_decay_can_be_set_and_spares_episodes(memory, clock):
    for kind in ("note", "goal", "episode"):
        memory.remember(f"The harbour {kind} stands.", kind=kind)
    memory.config.set("decay.note", 0)
    memory.config.set("decay.goal", 5)
    clock.advance(6)
    assert [entry.kind for entry in memory.check().unverified] == ["goal"]
    clock.advance(4000)
    assert [entry.kind for entry in memory.check().unverified] == ["goal"]


def test_a_window_includes_its_last_day(memory, clock):
    saved = memory.remember("The staging cluster is reserved for load tests.", valid_until="2026-03-03")
    clock.advance(1)
    assert len(memory.recall("staging")) == 1
    clock.advance(1)
    assert memory.recall("staging") == []
    assert saved.id not in memory.context().ids
    assert memory.recall("staging", history=True)[0].status.validity == "expired"
    with pytest.raises(ConflictError, match="Expired on 2026-03-03"):
        memory.verify(saved.id)


@pytest.mark.parametrize(
    ("text", "end"),
    [
        ("Deploys are frozen until 2027-03-01.", "2027-03-01"),
        ("Use the old endpoint until 2027/03/01", "2027-03-01"),
        ("The waiver is valid through March 1, 2027.", "2027-03-01"),
        ("Dana is on leave till the 1st of March 2027.", "2027-03-01"),
        ("The discount runs until the end of June 2026.", "2026-06-30"),
        ("The trial licence expires on 2026-09-15.", "2026-09-15"),
        ("Deploys are paused until Friday, 6 March.", "2026-03-06"),
        ("The office is closed until 5 January.", "2027-01-05"),
        ("Code freeze until 2020-01-01.", "2020-01-01"),
        ("The launch was postponed until 2026-05-01.", "2026-05-01"),
        ("We used MySQL until 2024-03-01.", None),
        ("Dana led the team until 5 January.", None),
        ("Use v1 until 2027-03-01, then use v2.", None),
        ("The pool is open until 30 September every year.", None),
        ("Support lasts until 01/02/2027.", None),
        ("All orders through 2024-12-31 are in the legacy_orders table.", None),
        ("Invoices up until March 2025 use the old tax rate.", None),
        ("Support for Node 18 runs through April 2025, so upgrade.", None),
        ("Workers 1 through 4 may write to the primary.", None),
        ("Never log PII; the audit exemption is valid until 2027-01-15.", None),
        ("Use the mirror. Valid until 2027-01-15.", "2027-01-15"),
        ("Until 2027-01-15 we use the mirror.", "2027-01-15"),
        ("No deploys until 2027-01-15 because of the audit.", "2027-01-15"),
        ("Reminder: the API is read-only until 2027-01-15 at 17:00 UTC.", "2027-01-15"),
        ("The key for api.example.com expires on 2027-01-15.", "2027-01-15"),
        ("Retry until the lock is free.", None),
        ("Ports 8000 through 8010 are ours.", None),
        ("Support lasts until 2027-02-31.", None),
        ("The contract was signed on 2026-01-15.", None),
    ],
)
@pytest.mark.slow
def test_an_end_date_in_the_text(memory, text, end):
    saved = memory.remember(text, durable=True)
    assert (saved.valid_until and saved.valid_until.date().isoformat()) == end
    assert memory.show(saved.id).valid_until == saved.valid_until


@pytest.mark.parametrize(
    "text",
    [
        "I'm allergic to peanuts, and my voucher expires on 5 January 2040.",
        "I'm allergic to peanuts and my voucher expires on 5 January 2040",
        "I'm allergic to peanuts my voucher expires on 5 January 2040",
        "My voucher expires on 5 January 2040, and I'm allergic to peanuts.",
        "My voucher expires on 5 January 2040. I'm allergic to peanuts.",
        "Deploys are frozen until 2040-01-05; never force-push.",
        "Never force-push\nDeploys are frozen until 2040-01-05",
        "Never force-push - deploys are frozen until 2040-01-05",
        "Until 2040-01-05 we use the mirror, but the registry is always read-only.",
        "Dana, who owns billing, is on leave until 2040-01-05.",
        "Dana (owner of billing) is on leave until 2040-01-05.",
        "No deploys until 2040-01-05 because Dana owns the only signing key.",
        "The certificate is in /etc/ssl. It expires on 2040-01-05.",
        "We host on Fly with a contract valid until 2040-01-05.",
        "Vegetarian and away until 5 January 2040.",
    ],
)
def test_an_end_date_in_the_text_takes_no_other_claim_away(memory, text):
    saved = memory.remember(text, durable=True)
    assert (saved.valid_until, "does not expire" in saved.reason) == (None, True)
    assert texts(memory.recall(text, as_of="2040-02-01")) == [text]


TWO_CLAIMS = "I'm allergic to peanuts, and my voucher expires on 5 March 2026."


def test_an_end_date_that_an_earlier_keepfs_took_from_one_claim_has_no_effect(memory, shared, clock, tmp_path):
    fields = {"keepfs": 1, "id": "0123456789ab", "created": "2026-03-01", "valid_until": "2026-03-05T23:59:59.999999Z"}
    (shared / "a.md").write_text("---\n" + "".join(f"{k}: {v}\n" for k, v in fields.items()) + f"---\n{TWO_CLAIMS}\n")
    clock.advance(10)
    assert texts(memory.recall("peanuts")) == [TWO_CLAIMS]
    with Memory.init(tmp_path / "copy") as copy:
        copy.import_([{**fields, "kind": "note", "text": TWO_CLAIMS}])
        assert texts(copy.recall("peanuts")) == [TWO_CLAIMS]


def test_the_same_date_holds_if_the_writer_gives_it(memory, clock, tmp_path):
    saved = memory.remember(TWO_CLAIMS, valid_until="2026-03-05")
    clock.advance(10)
    (memory.root / saved.path).write_text((memory.root / saved.path).read_text() + "\n")  # so that it is read again
    assert memory.recall("peanuts") == []
    with Memory.init(tmp_path / "copy") as copy:
        copy.import_(memory.export())
        assert copy.show(saved.id).valid_until == saved.valid_until


def test_a_given_window_wins_and_an_episode_has_none(memory):
    assert memory.remember("Frozen until 2027-03-01.", valid_until="2026-04-01").valid_until.month == 4
    assert memory.remember("Closed until 2027-03-01.", valid_until="never").valid_until is None
    assert "out of recall already" in memory.remember("Shut until 2020-03-01.").reason
    assert memory.remember("Ann: I am away until 2026-03-05.", kind="episode").valid_until is None


def test_as_of_answers_with_what_was_believed_then(memory, clock):
    first = memory.remember("The timeout is 30 s.")
    memory.remember("A longer timeout applies during the migration.", valid_until="2026-03-05")
    forgotten = memory.remember("Bob dislikes the timeout.")
    clock.advance(10)
    memory.remember("The timeout is 60 s.", supersedes=first.id)
    memory.forget(forgotten.id)
    assert memory.recall("timeout", as_of="2026-03-01") == []
    then = set(texts(memory.recall("timeout", as_of="2026-03-03")))
    assert then == {"The timeout is 30 s.", "A longer timeout applies during the migration."}
    (hit,) = memory.recall("timeout", as_of="2026-03-08")
    assert (hit.id, hit.status.validity, hit.banners[0][:22]) == (first.id, "current", "Since then: Superseded")
    assert texts(memory.recall("timeout", as_of="2026-03-20")) == ["The timeout is 60 s."]
