"""Fit `keepfs.claims.weights` to the tuning pairs, by logistic regression in which each signal keeps its sign."""

import json
from pathlib import Path

import numpy as np

from keepfs.claims import weights
from keepfs.claims.clauses import read_claim
from keepfs.claims.verdict import propose
from keepfs.text.terms import Analyzer

TUNING = Path(__file__).parent / "data" / "pairs" / "tuning.jsonl"
# Taken off each bias, so that a verdict is given only where it is likely to be right.
MARGINS = {"contradiction": 1.2, "rewording": 1.0}
# These signals may only count for a verdict. The kinds of difference may count either way, and all others only against.
FOR = {"change", "role", "single valued", "only the value", "common", "set time", "same words"}
KINDS = {"negation", "rejection", "measure", "number", "time", "rival", "name", "word"}
HEADER = '''"""What each signal is worth. `benchmarks/train_pairs.py` fits it, with a margin for precision."""

WEIGHTS: dict[str, dict[str, float]] = {
'''


def fit(x, y, signs):
    """Fit by Newton's method, then drop the signals that got the wrong sign and fit again, until none has."""
    kept = np.ones(len(signs), bool)
    while True:
        w = np.zeros(len(signs))
        xs = x * kept
        for _ in range(12):
            p = 1 / (1 + np.exp(-xs @ w))
            w -= np.linalg.solve((xs.T * (p * (1 - p))) @ xs + 0.3 * np.eye(len(w)), xs.T @ (p - y) + 0.3 * w)
        if not (w * signs < 0).any():
            return w
        kept &= w * signs >= 0


def allowed_sign(name, free):
    if name in free:
        return 0
    return 1 if name in FOR else -1


analyzer = Analyzer()
text = HEADER
pairs = [json.loads(line) for line in TUNING.read_text(encoding="utf-8").splitlines()]
proposals = [(propose(read_claim(p["a"], analyzer), read_claim(p["b"], analyzer)), p["label"]) for p in pairs]
for verdict, margin in MARGINS.items():
    rows = [(found[1], label == verdict) for found, label in proposals if found and found[0] == verdict]
    names = sorted({name for signals, _ in rows for name in signals})
    free = {"bias"} | (KINDS if verdict == "contradiction" else set())
    signs = np.array([allowed_sign(name, free) for name in names])
    x = np.array([[float(signals.get(name, 0)) for name in names] for signals, _ in rows])
    w = fit(x, np.array([float(right) for _, right in rows]), signs)
    w[names.index("bias")] -= margin
    lines = [
        f'        "{name}": {value:.1f},\n'
        for value, name in sorted(zip(w, names, strict=True))[::-1]
        if round(value, 1)
    ]
    text += f'    "{verdict}": {{\n{"".join(lines)}    }},\n'
Path(weights.__file__).write_text(text + "}\n", encoding="utf-8")
