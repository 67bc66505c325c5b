"""Relevance as a probability, and what rests on it: the prompt hook's silence, and no hits for a foreign subject."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import need, texts, unavailable

from keepfs import ProviderError
from keepfs.agents.hooks.prompt import relevant
from keepfs.providers import load_embedder

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
WEBHOOKS = "Failed outgoing webhooks are retried 12 times over three days."
NOTES = [WEBHOOKS, "Builds run on Buildkite.", "Customers are billed on the first of each month."]


@pytest.fixture
def model():
    need("the local models")
    try:
        load_embedder("local", {})
    except ProviderError as error:
        unavailable(f"the models cannot be fetched: {error}")


@pytest.fixture
def notes(memory):
    memory.import_({"text": text, "kind": "reference"} for text in NOTES)
    return memory


def test_a_fuller_match_is_more_relevant_though_both_score_best(notes):
    (full,) = notes.recall("how often are failed webhooks retried?")
    (slight,) = notes.recall("plan three hikes in the Alps for my parents")
    assert full.text == slight.text
    assert full.relevance > 0.6 > 0.4 > slight.relevance


def test_a_request_is_found_within_chat(notes):
    prompt = "Morning! Long night, the baby was up twice. How often are failed webhooks retried? No hurry, cheers."
    assert texts(relevant(notes, prompt, "lexical")) == [WEBHOOKS]


def test_status_changes_a_hits_score_and_not_its_relevance(notes, clock):
    (fresh,) = notes.recall("failed webhooks")
    clock.advance(400)
    (decayed,) = notes.recall("failed webhooks")
    assert (decayed.relevance, decayed.score < 0.61 * fresh.score) == (fresh.relevance, True)


def test_a_lexical_recall_imports_no_numpy(notes, root):
    script = "import sys, keepfs; assert keepfs.Memory.open('.').recall('builds', mode='lexical'); print(*sys.modules)"
    assert "numpy" not in subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True).split()


def test_by_meaning_the_hook_speaks_and_is_silent_in_any_language(notes, model):
    for prompt in (
        "Wann bekommen Kunden ihre Rechnung?",
        "¿Cuándo se factura a los clientes?",
        "每月什么时候给客户开账单？",
    ):
        assert texts(relevant(notes, prompt, "hybrid")) == [NOTES[2]], prompt
    for prompt in ("thanks, go ahead", "Danke, mach weiter", "好的，继续", "Как сварить борщ?"):
        assert relevant(notes, prompt, "hybrid") == [], prompt


@pytest.mark.parametrize("query", ["volcanic eruptions in Iceland", "Wie backe ich einen Apfelkuchen?", "zebra"])
def test_by_meaning_a_query_about_nothing_in_the_store_gives_no_hits(notes, model, query):
    assert notes.recall(query, mode="hybrid") == []


@pytest.mark.slow
def test_meaning_reaches_past_the_first_batch_for_a_narrow_filter(memory, model):
    memory.import_({"text": f"Invoice {n} was sent to the customer.", "kind": "reference"} for n in range(1200))
    memory.remember(NOTES[2], kind="decision")
    assert texts(memory.recall("when do invoices get sent?", mode="hybrid", kind="decision")) == [NOTES[2]]


@pytest.mark.slow
def test_the_trainer_learns_a_model_that_finds_answers_in_a_store_it_has_not_seen(tmp_path):
    notes = BENCHMARKS / "data/notes/project"
    questions = (notes / "questions.jsonl").read_text().splitlines()
    memories = (notes / "memories.jsonl").read_text().splitlines()
    for start, name in enumerate(("one/a", "two/b")):
        asked = [line for line in questions if json.loads(line)["category"] in ("identifier", "typo")][start::2]
        wanted = {ref for line in asked for ref in json.loads(line)["evidence"]}
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "questions.jsonl").write_text("\n".join(asked))
        (tmp_path / name / "memories.jsonl").write_text(
            "\n".join(m for m in memories if json.loads(m)["ref"] in wanted)
        )
    command = [sys.executable, BENCHMARKS / "train_ranking.py", tmp_path / "one", tmp_path / "two", "--mode", "lexical"]
    rows = [line.split("|") for line in subprocess.check_output(command, text=True).splitlines() if "recall@3" in line]
    assert [float(row[2]) > 0.8 for row in rows] == [True, True]
