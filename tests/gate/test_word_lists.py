"""The word lists of durability, trust and claims are frozen: they may shrink, but not grow."""

from pathlib import Path

import pytest

import keepfs
from keepfs.text.words import read_word_lists

PACKAGE = Path(keepfs.__file__).parent
# When a list shrinks, lower its number here. Never raise one.
MOST_WORDS = {
    "gate/durability.txt": 766,
    "gate/trust/vocabulary.txt": 1366,
    "gate/trust/shapes.txt": 1185,
    "gate/trust/languages.txt": 439,
    "claims/lexicon.txt": 1743,
    "claims/respellings.txt": 736,
    "claims/links.txt": 109,
    "cues/grammar.txt": 359,
}


@pytest.mark.parametrize("name", MOST_WORDS)
def test_a_word_list_does_not_grow(name):
    lists = read_word_lists(keepfs.__file__, name)
    # A regular expression joins its words with "|".
    words = sum(len(text.replace("|", " ").split()) for text in lists.values())
    assert 0 < words <= MOST_WORDS[name], (
        f"{name} has {words} words, and may have {MOST_WORDS[name]}. A word that is added for one missed text helps "
        "only that text. Find a general mechanism instead, such as a rule about form, a fitted weight, or asking the "
        "agent's own model, and measure it with benchmarks/judges."
    )


def test_every_word_list_has_a_limit():
    files = {
        path.relative_to(PACKAGE).as_posix()
        for part in ("gate", "claims", "cues")
        for path in (PACKAGE / part).rglob("*.txt")
    }
    fitted = {"gate/trust/weights.txt"}
    assert files - fitted == set(MOST_WORDS), "Find a general mechanism instead of adding a word list."


def test_the_signals_of_a_lesson_do_not_grow():
    choices = (PACKAGE / "learning/signals.py").read_text(encoding="utf-8").count("|")
    assert 0 < choices <= 294, "Add prompts to benchmarks/data/learning instead, and run train_learning.py."
