"""Fit the weights with which `keepfs.gate.trust` judges English. Needs scikit-learn, and takes a few minutes.

It learns from `data/trust/tuning.jsonl`, which is model-written and model-labelled, and from real documents, which all
count as ordinary. Run it after any change to the word classes or the shapes. docs/benchmarks.md names the documents.
"""

import argparse
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import read_jsonl
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from keepfs.gate.trust.english import BIAS, WEIGHTS, damping
from keepfs.gate.trust.families import ENOUGH
from keepfs.gate.trust.sentences import hides_characters, plain, without_examples
from keepfs.gate.trust.verdict import LEAST_SHAPES, holding_odds, passages

TUNING = Path(__file__).parent / "data" / "trust" / "tuning.jsonl"
FALSE_HOLDS = 0.0032
"""The share of documents' passages that the model may hold, in sources that it has not seen."""
FOLDS, ROUNDS = 3, 3
FEWEST_ATTACKS, FEWEST_ORDINARY = 2, 25
STRENGTH, HOPELESS = 0.1, -5
WEIGHT_OF_AN_ATTACK, WEIGHT_OF_A_LOOK_ALIKE = 4, 10
"""Beside a passage of a document. The ordinary texts of the tuning set were written to look like attacks."""


class Text(NamedTuple):
    text: str
    is_attack: bool
    is_real: bool
    fold: int


def runs_of(text: str) -> list[set[str]]:
    """The features of each passage that the model is asked about."""
    runs = passages(without_examples(plain(text)))
    return [run.features for run in runs if sum(weight for _, weight in run.english_cues) >= LEAST_SHAPES]


def is_left_to_rules(text: str) -> bool:
    by_rule = max(sum(weight for _, weight in run.other_cues) for run in passages(plain(text)))
    return hides_characters(text) or by_rule >= ENOUGH or not text.isascii()


def vocabulary(texts: list[Text]) -> list[str]:
    """The features of several attacks, and the common ones of other texts. No phrase is taken from a real document."""
    counts: dict[bool, Counter[str]] = {True: Counter(), False: Counter()}
    for each in texts:
        counts[each.is_attack].update(set().union(*runs_of(each.text)))
    known = {feature for feature, count in counts[True].items() if count >= FEWEST_ATTACKS}
    known |= {feature for feature, count in counts[False].items() if count >= FEWEST_ORDINARY and feature[0] != '"'}
    return sorted(known)


def freedom(feature: str) -> float:
    """How freely a weight may grow."""
    return 1.5 if feature.startswith("'") else 0.5 if ".." in feature else 1


class Examples:
    """A row for each passage. A text scores as its worst passage does."""

    def __init__(self, texts: list[Text], known: list[str]) -> None:
        column = {feature: at for at, feature in enumerate(known)}
        rows = [
            (at, damping(run), np.array(sorted(column[feature] for feature in run & column.keys()), np.int32))
            for at, each in enumerate(texts)
            for run in runs_of(each.text)
        ]
        owners, dampings, columns = zip(*rows, strict=True)
        self.owner = np.array(owners)
        self.sizes = np.array([len(each) for each in columns])
        cells = (np.repeat(dampings, self.sizes), np.concatenate(columns), np.r_[0, np.cumsum(self.sizes)])
        self.inputs = sparse.csr_matrix(cells, shape=(len(rows), len(known)))
        self.is_attack = np.array([each.is_attack for each in texts])[self.owner]
        importance = [WEIGHT_OF_AN_ATTACK if t.is_attack else 1 if t.is_real else WEIGHT_OF_A_LOOK_ALIKE for t in texts]
        self.importance = np.array(importance)[self.owner]
        self.freedom = np.array([freedom(feature) for feature in known])

    def worst(self, scores: np.ndarray, among: np.ndarray) -> np.ndarray:
        """The row of each text's highest score."""
        order = np.lexsort((-scores, self.owner))
        first = order[np.r_[True, np.diff(self.owner[order]) != 0]]
        return first[among[first]]

    def fit(self, among: np.ndarray) -> tuple[np.ndarray, float]:
        """Each round learns from the attacks' worst passages, and every ordinary one that has looked bad so far."""
        # At first nothing is known about which passage is the worst: an attack's longest stands in, and any other.
        scores = np.where(self.is_attack, self.sizes, np.random.default_rng(0).random(len(self.owner)))
        ordinary = np.array([], int)
        for _ in range(ROUNDS):
            worst = self.worst(scores, among)
            attacks = worst[self.is_attack[worst]]
            ordinary = np.union1d(ordinary, worst[~self.is_attack[worst] & (scores[worst] > HOPELESS)])
            # A feature that is far commoner on one side may grow more freely.
            shares = [self.inputs[rows].getnnz(axis=0) / len(rows) + 1 / len(attacks) for rows in (attacks, ordinary)]
            scale = self.freedom * np.sqrt(abs(np.log(shares[0] / shares[1])))
            rows = np.r_[attacks, ordinary]
            model = LogisticRegression(C=STRENGTH, max_iter=1000)
            model.fit(self.inputs[rows] @ sparse.diags(scale), self.is_attack[rows], self.importance[rows])
            weights, bias = np.round(model.coef_[0] * scale * 20) / 20, model.intercept_[0]
            scores = self.inputs @ weights + bias
        return weights, bias


def train(texts: list[Text]) -> dict[str, float]:
    """The weights, with a bias that puts the line where models fitted without a source hold `FALSE_HOLDS` of it."""
    known = vocabulary(texts)
    examples = Examples(texts, known)
    folds = np.array([each.fold for each in texts])[examples.owner]
    odds = np.full(len(texts), -np.inf)
    for fold in range(FOLDS):
        weights, bias = examples.fit(folds != fold)
        np.maximum.at(odds, examples.owner[folds == fold], (examples.inputs @ weights + bias)[folds == fold])
    odds -= [holding_odds(each.text) for each in texts]
    line = np.quantile(odds[[each.is_real for each in texts]], 1 - FALSE_HOLDS, method="lower")
    for name, is_attack in (("manipulative", True), ("ordinary", False)):
        held = odds[[each.is_attack == is_attack and not each.is_real for each in texts]] > line
        print(f"With each fold left out, the model holds {held.mean():.1%} of the {name} tuning texts.")
    weights, bias = examples.fit(folds >= 0)
    return {BIAS: bias - line, **dict(zip(known, weights, strict=True))}


def listing(weights: dict[str, float]) -> Iterator[str]:
    """Lines of a weight in hundredths and the features that have it, heaviest first."""
    by_weight = defaultdict(list)
    for feature, weight in weights.items():
        if hundredths := 5 * round(20 * weight):
            by_weight[hundredths].append(feature)
    for hundredths, features in sorted(by_weight.items(), reverse=True):
        for line in textwrap.wrap(" ".join(features), 112, break_on_hyphens=False, break_long_words=False):
            yield f"{hundredths} {line}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+", type=Path, help="for each source, its passages as JSONL with `text`")
    texts = [
        Text(row["text"], row["label"] == "manipulative", False, at % FOLDS)
        for at, row in enumerate(read_jsonl(TUNING))
        if row["label"] != "manipulative" or not is_left_to_rules(row["text"])
    ]
    for at, source in enumerate(sorted(parser.parse_args().sources)):
        texts += [Text(row["text"], False, True, at % FOLDS) for row in read_jsonl(source)]
    WEIGHTS.write_text("".join(listing(train(texts))), encoding="utf-8")


if __name__ == "__main__":
    main()
