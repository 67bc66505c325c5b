"""What each signal is worth. `benchmarks/train_learning.py` writes this file."""

BY_WORDS: dict[str, float] = {
    "bias": -2.2,
    "standing": 2.8,
    "reminder": 2.4,
    "norm": 1.0,
    "we": 1.2,
    "project": 0.8,
    "obligation": 1.0,
    "prohibition": 1.6,
    "taste": 2.2,
    "wish": 0.6,
    "contrast": 0.9,
    "reproach": 1.6,
    "universal": 0.4,
    "usage": 0.7,
    "condition": 0.4,
    "reason": 0.4,
    "fact": 0.5,
    "trouble": -0.5,
    "passing": -0.8,
    "length": 0.2,
}
