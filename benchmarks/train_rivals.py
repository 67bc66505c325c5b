"""Fit `keepfs/claims/rivalry.json` to the tuning sets. It needs the default embedder.

Each threshold is set on pairs that the fit has not seen, by cross-validation, whose figures it prints.
"""

import json
import zlib
from collections import Counter
from itertools import pairwise, permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import print_table, read_jsonl

from keepfs.claims.rivalry import WEIGHTS, Rivalry
from keepfs.providers.local.models import LocalEmbedder
from keepfs.text.terms import Analyzer

DATA = Path(__file__).parent / "data"
FALSE_MARKS = 0.065  # of the compatible pairs in corrections/tuning.jsonl
FOLDS, UNITS, STEPS = 4, 32, 150
LEAST_SEEN = 5  # a word is a cue only if this many pairs have it
PENALTY = {"direct": 1.0, "hidden": 10.0, "cues": 12.0, "shift": 0.15}
WORTH = {
    "corrections": 4,
    "pairs": 1,
    "series": 3,
    "subjects": 0.7,
    "beside": 1.5,
    "after": 0.5,
    "back": 0.5,
    "notes": 1,
}


class Pair(NamedTuple):
    old: str
    new: str
    corrects: bool
    source: str
    family: str  # pairs of one family stay in one fold


def labelled(analyzer: Analyzer) -> list[Pair]:
    pairs = [
        Pair(line["a"], line["b"], line["label"] == "contradiction", source, line["a"])
        for source in ("corrections", "pairs")
        for line in read_jsonl(DATA / source / "tuning.jsonl")
    ]
    series = read_jsonl(DATA / "corrections" / "series.jsonl")
    pairs += [Pair(line["a"], line["b"], False, "series", line["a"]) for line in series]
    for subject in read_jsonl(DATA / "corrections" / "subjects.jsonl"):
        texts = subject["texts"]
        pairs += [Pair(old, new, False, "subjects", texts[0]) for old, new in permutations(texts, 2)]
        for old, more in pairwise(texts):  # the same again, with more or with less
            pairs += [Pair(*two, False, "subjects", texts[0]) for two in permutations((old, f"{old} {more}"))]
    own = [pair for pair in pairs if pair.source == "corrections"]
    outdated = {ref for q in read_jsonl(DATA / "notes/project/questions.jsonl") for ref in q.get("outdated", ())}
    notes = [n["text"] for n in read_jsonl(DATA / "notes/project/memories.jsonl") if n["ref"] not in outdated]
    terms = {note: set(analyzer.terms(note)) for note in notes if len(note) <= 600}

    def nearest(text: str) -> list[str]:
        wanted = set(analyzer.terms(text))
        others = (note for note in terms if note != text)
        return sorted(others, key=lambda note: -len(terms[note] & wanted) / len(terms[note]) ** 0.5)

    # A correction must leave its look-alike alone too, and whatever else the store has. And it can be taken back.
    for (first, correction, *_), (_, alike, *_) in zip(own[::2], own[1::2], strict=True):
        pairs += [
            Pair(alike, correction, False, "beside", first),
            Pair(correction, alike, False, "after", first),
            Pair(correction, first, True, "back", first),
            Pair(nearest(correction)[0], correction, False, "notes", first),
        ]
    return pairs + [Pair(old, new, False, "notes", new) for new in terms for old in nearest(new)[:2]]


def fit(x: dict, y: np.ndarray, worth: np.ndarray) -> dict:
    """Minimise the weighted log loss with Adam. The signals count both directly and through one hidden layer."""
    random = np.random.default_rng(0)
    w = {name: np.zeros(columns.shape[1], np.float32) for name, columns in x.items()}
    w["into"] = random.normal(0, 0.2, (x["direct"].shape[1], UNITS)).astype(np.float32)
    w["out"] = random.normal(0, 0.2, UNITS).astype(np.float32)
    mean, spread = ({name: np.zeros_like(value) for name, value in w.items()} for _ in range(2))
    for step in range(1, STEPS + 1):
        hidden = np.maximum(x["direct"] @ w["into"], 0)
        error = worth * (1 / (1 + np.exp(-scores(x, w))) - y)
        slopes = {name: columns.T @ error for name, columns in x.items()}
        slopes |= {"out": hidden.T @ error, "into": x["direct"].T @ (np.outer(error, w["out"]) * (hidden > 0))}
        for name, slope in slopes.items():
            slope += PENALTY.get(name, PENALTY["hidden"]) * w[name]
            mean[name] += 0.1 * (slope - mean[name])
            spread[name] += 0.01 * (slope**2 - spread[name])
            rate = 0.05 * (1 - step / STEPS) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
            w[name] -= rate * mean[name] / (np.sqrt(spread[name]) + 1e-6)
    return w


def scores(x: dict, w: dict) -> np.ndarray:
    return sum(columns @ w[name] for name, columns in x.items()) + np.maximum(x["direct"] @ w["into"], 0) @ w["out"]


def trained(name: str, pairs: list[Pair], judge: Rivalry) -> dict:
    signals, cues, shifts = zip(*(judge.evidence(pair.old, pair.new) for pair in pairs), strict=True)
    names = sorted({name for found in signals for name in found})
    seen = Counter(word for word, _ in {(w, p.family) for found, p in zip(cues, pairs, strict=True) for w in found})
    words = sorted(word for word, count in seen.items() if count >= LEAST_SEEN)
    x = {
        "direct": np.array([[found.get(name, 0) for name in names] for found in signals], np.float32),
        "cues": np.array([[word in found for word in words] for found in cues], np.float32),
        "shift": np.array(shifts, np.float32),
    }
    y, source = np.array([pair.corrects for pair in pairs]), np.array([pair.source for pair in pairs])
    worth = np.array([WORTH[pair.source] for pair in pairs], np.float32)
    fold = np.array([zlib.crc32(pair.family.encode()) % FOLDS for pair in pairs])
    unseen = np.zeros(len(pairs))
    for held in (fold == number for number in range(FOLDS)):
        w = fit({part: columns[~held] for part, columns in x.items()}, y[~held], worth[~held])
        unseen[held] = scores({part: columns[held] for part, columns in x.items()}, w)
    threshold = np.quantile(unseen[(source == "corrections") & ~y], 1 - FALSE_MARKS)

    def marked(which: np.ndarray) -> str:
        return f"{(unseen[which] > threshold).mean():.1%} of {which.sum()}" if which.any() else ""

    rows = [[each, marked((source == each) & y), marked((source == each) & ~y)] for each in WORTH]
    print_table([f"marked, by {name}", "corrections", "compatible"], rows)
    w = fit(x, y, worth)
    w["direct"][names.index("bias")] -= threshold
    used = np.abs(w["out"]) > 0.01

    def rounded(values: np.ndarray) -> list:
        return np.round(values.astype(float), 2).tolist()

    return {
        "signals": dict(zip(names, rounded(np.column_stack([w["direct"], w["into"][:, used]])), strict=True)),
        "hidden": rounded(w["out"][used]),
        "cues": {word: weight for word, weight in zip(words, rounded(w["cues"]), strict=True) if abs(weight) > 0.02},
        "shift": rounded(w["shift"]),
    }


def main() -> None:
    analyzer = Analyzer()
    pairs = labelled(analyzer)
    texts = sorted({text for pair in pairs for text in (pair.old, pair.new)})
    rows = np.array(LocalEmbedder().embed_documents(texts))
    vectors = dict(zip(texts, (rows / np.linalg.norm(rows, axis=1, keepdims=True)).tolist(), strict=True))
    judges = {"words": Rivalry(analyzer), "meaning": Rivalry(analyzer, vectors)}
    weights = {name: trained(name, pairs, judge) for name, judge in judges.items()}
    text = json.dumps(weights, ensure_ascii=False).replace('], "', '],\n"')
    Path(WEIGHTS).write_text(f"{text}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
