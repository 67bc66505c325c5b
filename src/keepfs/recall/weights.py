"""The ranking's weights: those that are learned, and those that are rules."""

from collections.abc import Mapping

from keepfs.model.value import Value
from keepfs.recall.learned import BY_MEANING, BY_WORDS

Table = Mapping[str, float]
"""The weight of each signal in a linear model."""


class Model(Value):
    """What `benchmarks/train_ranking.py` learns for one mode."""

    first: Table
    """Picks the shortlist. A sum is the logarithm of the odds that a memory, and not another, is the answer."""
    second: Table
    """The same with more signals, to order the shortlist."""
    answered: Table
    """A sum is the logarithm of the odds that the shortlist holds an answer at all."""
    answers: Table
    """The same for one memory being an answer, if there is any. Relevance is the product of the two probabilities."""


class Weights(Value):
    by_words: Model = Model(**BY_WORDS)
    by_meaning: Model = Model(**BY_MEANING)

    saturation: float = 1.2
    """BM25's k1."""
    length_penalty: float = 0.75
    """BM25's b."""

    # What a stand-in for a query's word is worth, where the word itself is worth 1.
    typo: float = 0.8
    abbreviation: float = 0.5
    """As `auth` for `authentication`, or the other way round."""
    alias: float = 0.9
    kind: float = 0.5
    """For being a decision, when the query says "decisions"."""
    neighbours: tuple[float, float, float, float] = (0.5, 0.7, 0.5, 0.4)
    """For the word two memories back in the thread, one back, one ahead and two ahead."""
    thread: float = 0.25
    """For the word anywhere else in the thread."""

    # Factors of a score. They say what keepfs prefers among answers, which no set of questions can teach.
    stale: float = 0.5
    unverified: float = 0.6

    # How far these can move a factor from 1.
    recency: float = 0.04
    importance: float = 0.1
    confidence: float = 0.1
    hint: float = 0.15
    """For having a word of the briefing's task type."""

    correction: bool = True
    """Whether the newer of two statements that are alike comes first."""
    updates: bool = True
    """Whether a user's later word on a subject comes before their earlier one."""
    corrected: float = 0.7
    """For a turn whose fact has been superseded."""
    least_closeness: float = 0.12
    """A memory that is less close to the query than this is no hit by its meaning alone."""
    subject_closeness: float = 0.31
    subject_relevance: float = 0.08
    """If no memory reaches either, the query is about nothing in the store, and meaning alone makes no hit."""
    reranked: int = 40
    """How many of the best candidates the reranker reads."""
    reranker: float = 0.1
    """The power to which the reranker's odds are raised, to make its factor."""
    levelling: float = 0.6
    """How far the scores from words and meaning are evened out before that factor: 0 is not at all, 1 entirely."""
