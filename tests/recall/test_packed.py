"""A process that has numpy loaded scores common terms as arrays. Nobody may see a difference."""

import json
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from keepfs import Memory
from keepfs.recall import matches
from keepfs.recall.packed import Packed

NOTES = Path(__file__).parents[2] / "benchmarks/data/notes/project"


def lines(name):
    return [json.loads(line) for line in (NOTES / name).read_text().splitlines()]


def test_arrays_give_the_hits_and_scores_that_dictionaries_give(tmp_path, monkeypatch):
    queries = [line["query"] for line in lines("questions.jsonl")[::8]]
    queries += ["decisions about the deploy", "what did we deploy last month", "the and", "databse migraton"]
    with Memory.init(tmp_path) as memory:
        memory.import_(NOTES / "memories.jsonl")

    def answers(packed_from):
        monkeypatch.setattr(matches, "_PACKED_FROM", packed_from)
        with Memory.open(tmp_path, clock=lambda: datetime(2040, 1, 1, tzinfo=UTC)) as memory:
            return [memory.recall(query, mode="lexical", explain=True) for query in queries]

    plain = answers(10**9)
    assert sum(map(len, plain)) > 100
    assert answers(3) == plain


def test_the_best_come_first_and_the_latest_among_equals():
    scores = dict(enumerate(np.random.default_rng(1).integers(1, 40, 3000).tolist(), start=1))
    packed = Packed(np.array(list(scores)), np.array(list(scores.values()), float))
    assert list(packed.best_first()) == sorted(scores, key=lambda doc: (scores[doc], doc), reverse=True)
