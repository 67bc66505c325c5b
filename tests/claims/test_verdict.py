import json
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepfs.claims.verdict import find_pairs

TUNING = Path(__file__).parents[2] / "benchmarks/data/pairs/tuning.jsonl"
PAIRS = [json.loads(line) for line in TUNING.read_text(encoding="utf-8").splitlines()]


def verdict(a, b):
    found = find_pairs([a, b])
    return found[0][2] if found else "compatible"


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("Timeout is 30 s", "Timeout is 60 s", "contradiction"),
        ("The default branch is main", "The default branch is master", "contradiction"),
        ("Use X", "Never use X", "contradiction"),
        ("Caching is enabled", "Caching is disabled", "contradiction"),
        ("Dana prefers tabs over spaces", "Dana prefers spaces over tabs", "contradiction"),
        ("The API runs on Python 3.1", "The API runs on Python 3.10", "contradiction"),
        ("Timeout is 30 s", "The timeout is half a minute.", "rewording"),
        ("Maria owns billing", "Billing is owned by Maria", "rewording"),
        ("Staging runs on port 8000", "Production runs on port 9000", "compatible"),
        ("Alice likes tea", "Alice likes coffee", "compatible"),
        ("We use Redis", "We use Postgres", "compatible"),
        ("We use MySQL", "We use Postgres", "compatible"),
        ("billing depends on ledger", "billing depends on auth", "compatible"),
        ("billing depends on ledger", "ledger depends on billing", "compatible"),
        ("Service 12 listens on port 8012", "Service 13 listens on port 8013", "compatible"),
        ("Fact number 1", "Fact number 2", "compatible"),
        ("The deploy failed on Monday", "The deploy failed on Friday", "compatible"),
        ("Timeout is 30 s", "Timeout is 30 s. Exports get longer.", "compatible"),
        ("The offset is 5", "The offset is -5", "contradiction"),
        ("Alerts go to Ann and Bo", "Alerts go to Ann or Bo", "compatible"),
        ("CI runs on Jenkins.", "We switched CI to GitHub Actions last month.", "contradiction"),
        ("Max upload size is 10 MB.", "Users can upload files of up to 50 MB.", "contradiction"),
        ("The API times out after 10 s.", "We raised the API timeout to 25 s because it is slow.", "contradiction"),
        ("Backups run nightly, and are kept 7 days", "Backups run nightly, and are kept 9 days", "contradiction"),
        ("Errors are reported to Sentry.", "We use Sentry for error reporting.", "rewording"),
        ("Billing uses Redis", "Billing uses Stripe", "compatible"),
        ("Billing uses Redis", "Billing uses Postgres", "compatible"),
        ("Alice owns billing", "Alice now owns search", "compatible"),
        ("The user dislikes long meetings.", "The user likes spicy food.", "compatible"),
        ("Access tokens expire after one hour.", "Refresh tokens are valid for 30 days.", "compatible"),
        ("", "", "compatible"),
    ],
)
def test_verdict_in_either_order(a, b, expected):
    assert verdict(a, b) == verdict(b, a) == expected


@pytest.mark.parametrize("label", ["contradiction", "rewording"])
@pytest.mark.slow
def test_tuning_pairs_do_not_regress(label):
    said = [pair["label"] for pair in PAIRS if verdict(pair["a"], pair["b"]) == label]
    assert said.count(label) >= 0.94 * len(said)
    assert said.count(label) >= 0.78 * sum(pair["label"] == label for pair in PAIRS)


def test_a_realistic_store_raises_no_false_alarm():
    folder = TUNING.parents[1] / "notes/project"
    notes, questions = (
        [json.loads(line) for line in (folder / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()]
        for name in ("memories", "questions")
    )
    outdated = {ref for question in questions for ref in question.get("outdated", ())}
    found = find_pairs([note["text"] for note in notes])
    right = [i for i, _, said in found if said == "contradiction" and notes[i]["ref"] in outdated]
    assert len(right) >= max(8, len(found) - 1)  # one real conflict is not labelled


@pytest.mark.slow
def test_other_texts_do_not_change_a_verdict():
    texts = [pair[side] for pair in PAIRS[::36] for side in "ab"]
    alone = [(i, j, verdict(texts[i], texts[j])) for i, j in combinations(range(len(texts)), 2)]
    assert find_pairs(texts) == [pair for pair in alone if pair[2] != "compatible"]


@pytest.mark.slow
def test_a_conflict_is_found_among_many_texts_of_one_template():
    texts = [f"Service {n} listens on port {8000 + n}" for n in range(1000)]
    assert find_pairs([*texts, "Service 7 listens on port 99"]) == [(7, 1000, "contradiction")]


def test_comparisons_grow_linearly(monkeypatch):
    compared = []
    monkeypatch.setattr("keepfs.claims.verdict.judge", lambda a, b: compared.append(1))
    find_pairs([f"Alice likes thing{n}" for n in range(1000)])
    assert len(compared) <= 16 * 1000


def test_long_texts_are_skipped_but_keep_their_index():
    long = "Timeout is 30 s. " * 40
    assert find_pairs([long, long, "Use X", "Never use X"]) == [(2, 3, "contradiction")]


WORDS = sorted({word for pair in PAIRS for word in pair["a"].split()})


@settings(deadline=None)
@given(st.text(max_size=20), st.lists(st.sampled_from(WORDS), max_size=6), st.data())
@pytest.mark.slow
def test_any_texts_get_the_same_verdict_in_either_order(noise, words, data):
    a = " ".join([*words, noise])
    b = " ".join(data.draw(st.permutations([*words[1:], data.draw(st.sampled_from(WORDS)), noise])))
    assert verdict(a, b) == verdict(b, a)
    assert verdict(a, a) != "contradiction"
