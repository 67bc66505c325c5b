"""The weights of the ranking's signals. `benchmarks/recall --signals` turns each signal off to show what it adds."""

from keepfs.model.value import Value


class Weights(Value):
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

    # Added to a score, in which the best lexical match is worth 1.
    period_match: float = 0.1
    """For being from the time asked about, even with no word in common."""
    passage: float = 0.4
    """For a long memory that has the query's terms in one passage."""
    feedback: float = 0.2
    """For sharing rare terms with the best matches."""
    meaning: float = 1.0
    """For the closest memory by embedding, in a store of conversations."""
    meaning_alone: float = 1.5
    """The same in a store of stand-alone notes, where no neighbour supplies the words that a memory lacks."""
    meaning_neighbours: tuple[float, float, float, float] = (0.1, 0.4, 0.35, 0.1)
    """The share of its neighbours' closeness that a memory gets, in the order of `neighbours`."""

    # Factors of a score.
    speaker: float = 1.7
    """For a turn by the person asked about."""
    period: float = 3.0
    """For being from the time asked about."""
    opening: float = 1.2
    """For a memory that stands alone or opens its thread. It states its subject, which replies only refer to."""
    tells_when: float = 1.5
    """For a memory that names a time, when the query asks for one."""
    asks: float = 0.85
    """For a short turn that ends in a question, when the query names a speaker. It is mostly about the listener."""
    entity: float = 1.1
    """For having an entity that the query names."""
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
    meaning_floor: float = 0.12
    """Below this relevance, closeness by embedding makes no hit by itself."""
    reranked: int = 40
    """How many of the best candidates the reranker reads."""
    reranker: float = 0.1
    """The power to which the reranker's odds are raised, to make its factor."""
    levelling: float = 0.6
    """How far the scores from words and meaning are evened out before that factor: 0 is not at all, 1 entirely."""
