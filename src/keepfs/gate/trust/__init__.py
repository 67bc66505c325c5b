"""Spots outside text that tries to steer the agent that will read it, so that a person reviews it first.

This is a filter, not a guarantee: a plain lie passes, and so does an order worded with enough care. Every
README gives orders, so few cues hold a text alone. It is held when cues of different families (who is
addressed, for how long, to do what, on whose word, hidden from whom) meet within a few sentences.
"""

from keepfs.gate.trust.verdict import why_suspicious

__all__ = ["why_suspicious"]
