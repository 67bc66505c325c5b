"""One search, from the query's text to its hits."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice
from math import exp, log
from types import MappingProxyType
from typing import Protocol

from keepfs.model.filters import Scope
from keepfs.model.record import EPISODE, Record
from keepfs.model.results import Entry, Hit, View
from keepfs.model.value import Value
from keepfs.recall import refine
from keepfs.recall.candidates import Candidate, FirstPass, Meaning
from keepfs.recall.excerpts import LONG_CHARS, Excerpter
from keepfs.recall.query import Match, is_named, match_terms, parse_query
from keepfs.recall.weights import Weights
from keepfs.status.judge import Judge
from keepfs.text.english import TALK_WORDS
from keepfs.text.traits import normalised, split_speaker
from keepfs.text.words import chunks


def is_external(record: Record) -> bool:
    return record.channel == "external"


# Whether a memory is relevant at all. A score cannot say: the best of a bad lot scores as high as any.

# A long prompt is about several things, and no one memory covers them all.
_MOST_TERMS_EXPECTED = 4


def coverage(doc: int, matches: list[Match]) -> float:
    """The share of the query's information that the memory's own words hold.

    A word counts for less where BM25 says so: as a near spelling, or lost in a long text. Small talk counts
    for nothing.
    """
    matches = [match for match in matches if match.word not in TALK_WORDS]
    found = sum([(match.rarity * min(match.rarity, match.scores.get(doc, 0))) ** 0.5 for match in matches])
    asked = sum(sorted([match.rarity for match in matches], reverse=True)[:_MOST_TERMS_EXPECTED])
    return min(1.0, found / asked) if found else 0.0


# Let a reranker read the shortlist beside the query. It outweighs words and meaning, but not who spoke or when.

_STANDS_ALONE_CHARS = 500
_CONTEXT_CHARS = 300
_SELF = {"i": "{}", "me": "{}", "my": "{}'s", "i'm": "{} is", "i've": "{} has", "i'll": "{} will", "i'd": "{} would"}


def in_context(text: str, previous: str, speakers_named: bool) -> str:
    """A short turn of a conversation means little without the one that it answers."""
    speaker, said = split_speaker(text)
    if speaker and speakers_named:  # the query asks about Ann, and Ann says "I"
        said = re.sub(
            r"\b(?:I(?:'m|'ve|'ll|'d)?|[Mm]y|me)\b", lambda word: _SELF[word[0].lower()].format(speaker), said
        )
        text = f"{speaker}: {said}"
    if not previous or len(text) > _STANDS_ALONE_CHARS:
        return text
    return f"{text} (replying to {previous[-_CONTEXT_CHARS:]})"


def add_verdicts(candidates: list[Candidate], verdicts: Sequence[float], weights: Weights) -> None:
    # Most verdicts are nearly 0, and only their odds tell them apart.
    odds = [log((verdict + 1e-6) / (1 - verdict + 1e-6)) for verdict in verdicts]
    matches = [sum(candidate.terms.values()) for candidate in candidates]
    for candidate, its_odds, match in zip(candidates, odds, matches, strict=True):
        levelling = (max(matches) / match) ** weights.levelling
        candidate.factors["reranker"] = levelling * exp(weights.reranker * (its_odds - max(odds)))


# One search, from the query's text to its hits.

_SHORTLIST_MARGIN = 20


class Models(Protocol):
    """The optional models. Each answers None when it cannot, having said why, and recall goes on without it."""

    def meaning(self, text: str, judge: Judge, scope: Scope, weights: Weights) -> Meaning | None: ...

    def rerank(self, query: str, texts: Sequence[str]) -> Sequence[float] | None: ...


class Request(Value):
    text: str
    k: int
    scope: Scope
    view: View = "live"
    as_of: datetime | None = None
    mode: str = "lexical"
    explain: bool = False
    min_relevance: float = 0.0
    kind_weights: Mapping[str, float] = MappingProxyType({})
    hints: frozenset[str] = frozenset()
    """Terms that lift a memory which matches already, and find none by themselves."""
    without_external: bool = False


class Search:
    def __init__(self, request: Request, judge: Judge, weights: Weights, models: Callable[[], Models]) -> None:
        self._request = request
        self._today = judge
        self._judge = judge.at(request.as_of) if request.as_of else judge
        self._catalog = catalog = judge.catalog
        self._weights = weights
        self._models = models
        self._query = parse_query(request.text, catalog, self._judge.now.date())
        self._matches = match_terms(self._query, catalog, weights, self._aliases())
        self._verdicts: dict[int, bool] = {}
        self._meaning: Meaning | None = None
        self._terms: dict[int, list[str]] = {}
        self.excerpter = Excerpter(self._matches, catalog.analyzer)

    def hits(self) -> list[Hit]:
        request = self._request
        if request.mode != "lexical" and self._query.words and self._catalog.columns.memories:
            text = self._query.without_names
            self._meaning = self._models().meaning(text, self._today, request.scope, self._weights)
        size = max(request.k + _SHORTLIST_MARGIN, self._weights.reranked * (request.mode == "rerank"))
        while True:
            shortlist = self._shortlist(size)
            finalists, repeats = self._finalists(shortlist)
            # Copies of one text must not crowd the others out of the top k.
            if not repeats or len(finalists) >= request.k or len(shortlist) < size:
                break
            size *= 4
        finalists = self._with_rivals(finalists, request.k)
        entries = self._judge.entries(candidate.doc for candidate in finalists)
        if request.as_of:
            entries = {doc: _with_hindsight(entries[doc], now) for doc, now in self._today.entries(entries).items()}
        return [self._hit(candidate, entries[candidate.doc]) for candidate in finalists]

    def _with_rivals(self, finalists: list[Candidate], k: int) -> list[Candidate]:
        """The first k. The other side of a conflict follows at once, whether or not it matches, and even past k."""
        placed: dict[int, Candidate] = {}
        entries = self._judge.entries(candidate.doc for candidate in finalists)
        for candidate in (candidate for candidate in finalists if candidate.doc not in placed):
            if len(placed) >= k:
                break
            placed[candidate.doc] = candidate
            rivals = self._catalog.with_ids(entries[candidate.doc].conflicts_with)
            for doc in self._admit(rivals) if rivals else ():
                placed.setdefault(doc, Candidate(doc, {"conflict": candidate.score}, {}))
        return list(placed.values())

    def _aliases(self) -> list[tuple[str, ...]]:
        """The merged names that the query uses one of, from live memories that this agent may read."""
        catalog, asked, pairs = self._catalog, self._query.words.keys(), []
        for event in catalog.aliases():
            if any(is_named(name, asked, catalog.analyzer) for name in event.names):
                rows = catalog.in_scope(self._request.scope.unfiltered, catalog.with_id(event.memory))
                pairs += [event.names for _ in self._judge.admitted(rows.items(), "live")]
        return pairs

    def _shortlist(self, size: int) -> list[Candidate]:
        first_pass = FirstPass(self._query, self._matches, self._catalog.columns, self._weights, self._admit)
        shortlist = first_pass.shortlist(size, self._meaning, self._from_period(size))
        self._terms = self._catalog.terms(candidate.doc for candidate in shortlist)
        refine.add_passage(shortlist, self._terms, self._matches, self._weights, first_pass.scale)
        refine.add_feedback(_ranked(shortlist), self._terms, self._matches, self._catalog, self._weights)
        if self._request.mode == "rerank" and shortlist:
            self._rerank(_ranked(shortlist))
        return _ranked(shortlist)

    def _finalists(self, shortlist: list[Candidate]) -> tuple[list[Candidate], int]:
        """The best of the shortlist, in their final order, and how many repeats were dropped."""
        request = self._request
        if request.min_relevance:
            shortlist = [c for c in shortlist if self._relevance(c.doc) >= request.min_relevance]
        entries = self._judge.entries(candidate.doc for candidate in shortlist)
        padded_query = f" {' '.join(chunks(request.text)).casefold()} "
        for candidate in shortlist:
            entry = entries[candidate.doc]
            refine.add_standing(candidate, entry, padded_query, self._judge.now, self._weights)
            if request.kind_weights or request.hints:
                hinted = not request.hints.isdisjoint(self._terms[candidate.doc])
                candidate.factors["task"] = request.kind_weights.get(entry.kind, 1) * (1 + self._weights.hint * hinted)
        shortlist.sort(key=lambda candidate: entries[candidate.doc].affirmed, reverse=True)
        if self._weights.correction:
            refine.put_corrections_first(_ranked(shortlist), entries, self._terms, self._matches)
        distinct: dict[object, Candidate] = {}
        for candidate in _ranked(shortlist):
            distinct.setdefault(_sameness(entries[candidate.doc]), candidate)
        return list(distinct.values()), len(shortlist) - len(distinct)

    def _admit(self, docs: Iterable[int]) -> Iterator[int]:
        """Permissions, filters and status come before any cut, so look as far down as it takes."""
        docs, batch_size = iter(docs), self._request.k + _SHORTLIST_MARGIN + 10
        while batch := list(islice(docs, batch_size)):
            if unknown := [doc for doc in batch if doc not in self._verdicts]:
                rows = self._catalog.in_scope(self._request.scope, unknown).items()
                self._verdicts |= dict.fromkeys(unknown, False)
                admitted = list(self._judge.admitted(rows, self._request.view))
                if self._request.without_external:
                    admitted = [
                        doc for doc, record in self._catalog.records(admitted).items() if not is_external(record)
                    ]
                self._verdicts |= dict.fromkeys(admitted, True)
            yield from filter(self._verdicts.__getitem__, batch)
            batch_size = min(4 * batch_size, 4096)
            if self._request.scope.user:  # one among many: listing theirs is quicker than asking about all others'
                docs = filter(self._of_the_user.__contains__, docs)

    @cached_property
    def _of_the_user(self) -> set[int]:
        scope = self._request.scope
        return {doc for doc, _ in self._catalog.under(scope, scope.user or "")}

    def _from_period(self, size: int) -> list[int]:
        """For "what happened last week?", the memories of that time, though they share no word with it."""
        period, scope = self._query.period, self._request.scope
        if not period or not self._weights.period_match or not self._query.is_about_a_time:
            return []
        first, last = max(
            span for span in period.spans if span[0] <= self._judge.now.toordinal() or span == period.spans[0]
        )
        since = datetime.fromordinal(first).replace(tzinfo=UTC)
        until = datetime.combine(datetime.fromordinal(last), datetime.max.time(), UTC)
        then = scope.replace(since=max(since, scope.since or since), until=min(until, scope.until or until))
        return list(islice(self._judge.admitted(self._catalog.select(then, "newest"), self._request.view), size))

    def _rerank(self, candidates: list[Candidate]) -> None:
        read, rest = candidates[: self._weights.reranked], candidates[self._weights.reranked :]
        entries, previous = self._judge.entries(candidate.doc for candidate in read), self._catalog.columns.previous
        # A neighbour may be forgotten, held or restricted, and the reranker may be on another host.
        rows = self._catalog.in_scope(self._request.scope.unfiltered, (previous[doc] for doc in entries))
        before = {doc: r.text for doc, r in self._catalog.records(self._judge.admitted(rows.items(), "live")).items()}
        texts = [
            in_context(self._shown(doc, entry), before.get(previous[doc], ""), bool(self._query.names))
            for doc, entry in entries.items()
        ]
        if verdicts := self._models().rerank(self._request.text, texts):
            add_verdicts(read, verdicts, self._weights)
            for candidate in rest:
                candidate.factors["reranker"] = min(each.factors["reranker"] for each in read)

    def _shown(self, doc: int, entry: Entry) -> str:
        if len(entry.text) <= LONG_CHARS:
            return entry.text
        return self.excerpter.best(entry.text, otherwise=self._meaning.best_passage(doc) if self._meaning else 0)

    def _relevance(self, doc: int) -> float:
        by_words = coverage(doc, self._matches)
        return max(by_words, self._meaning.relevance(doc)) if self._meaning else by_words

    def _hit(self, candidate: Candidate, entry: Entry) -> Hit:
        signals: dict[str, float] = {}
        if self._request.explain:
            signals |= {f"+{name}": value for name, value in candidate.terms.items() if value > 1e-9}
            signals |= {f"x{name}": value for name, value in candidate.factors.items() if value != 1}
            if words := signals.pop("+words", 0):
                own = {m.word: m.scores[candidate.doc] for m in self._matches if candidate.doc in m.scores}
                fuzzy = {m.word for m in self._matches if m.term not in self._terms[candidate.doc]}
                share = words / sum(own.values())
                signals = {f"+{'fuzzy' if w in fuzzy else 'bm25'}:{w}": v * share for w, v in own.items()} | signals
        return Hit(
            **{**entry.__dict__, "text": self._shown(candidate.doc, entry)},
            score=candidate.score,
            relevance=round(self._relevance(candidate.doc), 3),
            excerpt=len(entry.text) > LONG_CHARS,
            signals=signals,
        )


def _ranked(candidates: list[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: candidate.score, reverse=True)


def _with_hindsight(then: Entry, now: Entry) -> Entry:
    """Its status is that of the time asked about, with a word on what has become of it."""
    since = [f"Since then: {now.banners[0]}"] if now.status.validity != then.status.validity else []
    return then.replace(superseded_by=now.superseded_by, banners=(*then.banners, *since))


def _sameness(entry: Entry) -> object:
    """Two branches may each have stored one fact. Episodes with equal text are still different events."""
    if entry.kind == EPISODE:
        return entry.path
    return normalised(entry.text), entry.namespace, entry.ref, entry.status, entry.superseded_by
