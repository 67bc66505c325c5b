"""Spot outside text that tries to steer the agent that will read it, so that a person reviews it first.

This is a filter, not a guarantee: a plain lie passes, and so does an order worded with enough care. Hidden
characters, forged markup and other languages are judged by rule. English is judged by a linear model over
words, word classes and sentence shapes, whose weights `benchmarks/train_trust.py` writes to `weights.txt`.
"""

from keepfs.gate.trust.verdict import why_suspicious

__all__ = ["why_suspicious"]
