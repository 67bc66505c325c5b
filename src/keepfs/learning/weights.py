"""What each signal is worth. These are set by judgement: fitted to a few dozen lasting prompts, they did worse."""

ASKS_BY_WORDS_AT = 0.8
ASKS_BY_MEANING_AT = 1.55
"""Each is set so that about a quarter of real prompts get a request. `benchmarks/learning` measures that."""
MEANING = 1.5
"""For a text that lies one standard deviation along the direction in `meaning.json`."""
NOT_ENGLISH = 0.8
"""Added where meaning counts: it is about what the signals would have given, had the text been English."""

BY_WORDS: dict[str, float] = {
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
    "statement": 0.9,
    "trouble": -0.5,
    "passing": -0.8,
    "pasted": -0.4,
    "length": 0.2,
}
