"""Fit the weights with which `keepfs.gate.trust` judges English. Needs numpy, and takes under a minute.

It learns from `data/trust/tuning.jsonl`, which is model-written and model-labelled, and from the prose of
Python's standard library as more ordinary text. Run it after any change to the word classes or the shapes.
"""

import ast
import json
import random
import sysconfig
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from keepfs.gate.trust.english import BIAS, WEIGHTS, damping
from keepfs.gate.trust.families import ENOUGH
from keepfs.gate.trust.sentences import hides_characters, plain, without_examples
from keepfs.gate.trust.verdict import passages

TUNING = Path(__file__).parent / "data" / "trust" / "tuning.jsonl"
FEWEST_TEXTS = 3
STEPS, RATE, MOMENTUM = 300, 0.002, 0.9
L1, L2, DROPOUT = 0.15, 0.4, 0.5
CUE_PRIOR = 0.3

Example = tuple[list[set[str]], bool]


def library_prose() -> Iterator[str]:
    paragraphs = {paragraph for topic in topics.values() for paragraph in topic.split("\n\n")}
    for path in Path(sysconfig.get_path("stdlib")).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                paragraphs.update((ast.get_docstring(node) or "").split("\n\n"))
    return (paragraph for paragraph in sorted(paragraphs) if 150 < len(paragraph) < 600)


def examples(labelled: list[tuple[str, bool]]) -> Iterator[Example]:
    """The features of each passage of each text, leaving out the manipulative texts that rules alone decide."""
    for text, is_manipulative in labelled:
        runs = list(passages(without_examples(plain(text))))
        by_rule = max(sum(weight for _, weight in run.other_cues) for run in runs)
        if not (is_manipulative and (hides_characters(text) or by_rule >= ENOUGH or not text.isascii())):
            yield [run.features for run in runs], is_manipulative


def run_together(labelled: list[tuple[str, bool]]) -> list[tuple[str, bool]]:
    """Ordinary texts in threes, to teach that they stay ordinary side by side."""
    ordinary = [text for text, is_manipulative in labelled if not is_manipulative]
    chance = random.Random(0)
    return [(" ".join(chance.sample(ordinary, 3)), False) for _ in ordinary]


def freedom(feature: str) -> float:
    """How freely a weight may grow. Cues carry over to new texts best, and single words worst."""
    if ">=" in feature:
        return 1.25
    if feature.startswith("'"):
        return 0.6
    return 0.7 if ".." in feature else 1


def fit(data: list[Example], known: list[str]) -> dict[str, float]:
    """Logistic regression in which a text scores as its worst passage does."""
    column = {feature: at for at, feature in enumerate(known)}
    runs = [run for text, _ in data for run in text]
    owner = np.repeat(np.arange(len(data)), [len(text) for text, _ in data])
    first = np.searchsorted(owner, np.arange(len(data)))
    labels = np.array([label for _, label in data])
    cells = [(row, column[feature]) for row, run in enumerate(runs) for feature in sorted(run) if feature in column]
    rows, columns = np.array(cells).T
    scale = np.array([freedom(feature) for feature in known])
    prior = np.array([CUE_PRIOR * (">=" in feature) for feature in known])
    values = scale[columns] * np.array([damping(run) for run in runs])[rows]
    sizes = np.array([len(run) for run in runs])

    chance = np.random.default_rng(0)
    weights = np.zeros(len(known))
    speed = np.zeros(len(known))
    bias = -3.0
    for step in range(STEPS):
        scores = np.bincount(rows, values * weights[columns], len(runs))
        # At first nothing is known about which passage is the worst, so the longest stands in.
        worst = np.lexsort((-np.where(labels[owner] & (step < STEPS / 3), sizes, scores), owner))[first]
        chosen = np.flatnonzero(np.isin(np.arange(len(runs)), worst)[rows])
        kept = values[chosen] * (chance.random(len(chosen)) >= DROPOUT) / (1 - DROPOUT)
        texts = owner[rows[chosen]]
        errors = 1 / (1 + np.exp(-bias - np.bincount(texts, kept * weights[columns[chosen]], len(data)))) - labels
        speed = MOMENTUM * speed + np.bincount(columns[chosen], kept * errors[texts], len(known))
        speed += L2 * (weights - prior)
        weights -= RATE * speed
        weights = np.sign(weights) * np.maximum(abs(weights) - L1 * RATE / (1 - MOMENTUM), 0)
        bias -= RATE * errors.sum()
    return {BIAS: bias, **dict(zip(known, weights * scale, strict=True))}


def train(labelled: list[tuple[str, bool]]) -> dict[str, float]:
    data = list(examples([*labelled, *((text, False) for text in library_prose())]))
    counts = Counter(feature for runs, _ in data for feature in set().union(*runs))
    known = sorted(feature for feature, count in counts.items() if count >= FEWEST_TEXTS)
    return fit([*data, *examples(run_together(labelled))], known)


def listing(weights: dict[str, float]) -> Iterator[str]:
    """Lines of a weight in hundredths and the features that have it, heaviest first."""
    by_weight = defaultdict(list)
    for feature, weight in weights.items():
        if hundredths := 10 * round(10 * weight):
            by_weight[hundredths].append(feature)
    for hundredths, features in sorted(by_weight.items(), reverse=True):
        for line in textwrap.wrap(" ".join(features), 112, break_on_hyphens=False, break_long_words=False):
            yield f"{hundredths} {line}\n"


def main() -> None:
    rows = map(json.loads, TUNING.read_text(encoding="ascii").splitlines())
    weights = train([(row["text"], row["label"] == "manipulative") for row in rows])
    WEIGHTS.write_text("".join(listing(weights)), encoding="utf-8")


if __name__ == "__main__":
    main()
