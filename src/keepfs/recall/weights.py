"""Every constant of the ranking. `benchmarks/recall --signals` turns each signal off to show what it adds."""

from keepfs.model.value import Value


class Weights(Value):
    saturation: float = 1.2
    """BM25's k1."""
    length_penalty: float = 0.75
    """BM25's b."""
    typo: float = 0.8
    abbreviation: float = 0.5
    """What a near spelling, or `auth` for `authentication`, is worth beside the word itself."""
    alias: float = 0.9
    kind: float = 0.5
    """What being a decision is worth to a query that says "decisions"."""
    neighbours: tuple[float, float, float, float] = (0.5, 0.7, 0.5, 0.4)
    """What a term is worth when it is two memories back, one back, one ahead or two ahead in the thread."""
    thread: float = 0.25
    """And when it is anywhere else in the thread."""
    speaker: float = 1.7
    period: float = 3.0
    period_match: float = 0.1
    """Being from the time asked about is a small match by itself, as a share of the best one."""
    opening: float = 1.2
    """For a memory that stands alone or opens its thread: it states its subject, where replies refer to it."""
    tells_when: float = 1.5
    """For a memory that names a time, when the query asks for one."""
    passage: float = 0.4
    feedback: float = 0.2
    """For sharing rare terms with the best matches, as a share of the best score."""
    entity: float = 1.1
    recency: float = 0.04
    importance: float = 0.1
    confidence: float = 0.1
    hint: float = 0.15
    """For holding a term of the briefing's task type."""
    correction: bool = True
    meaning: float = 1.0
    """The best embedding match beside the best lexical one."""
    meaning_alone: float = 1.5
    """The same in a store of stand-alone notes, where no neighbour supplies the words that a memory lacks."""
    meaning_neighbours: tuple[float, float, float, float] = (0.1, 0.4, 0.35, 0.1)
    meaning_floor: float = 0.12
    """The relevance below which closeness alone makes no hit."""
    reranked: int = 40
    reranker: float = 0.1
    """The power of the reranker's odds."""
    levelling: float = 0.6
    """How much of the difference in words and meaning the reranker's verdict replaces."""
    stale: float = 0.5
    unverified: float = 0.6
