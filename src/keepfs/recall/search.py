"""One search, from the query's text to its hits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from itertools import islice
from types import MappingProxyType
from typing import Protocol

from keepfs.model import names
from keepfs.model.filters import Scope
from keepfs.model.record import EPISODE, Record
from keepfs.model.results import Entry, Hit, View
from keepfs.model.times import from_local, local
from keepfs.model.value import Value
from keepfs.recall import ranking
from keepfs.recall.candidates import FirstPass, Meaning, matches_without_meaning, scaled
from keepfs.recall.excerpts import LONG_CHARS, Excerpter
from keepfs.recall.matches import is_named, match_terms
from keepfs.recall.query import parse_query
from keepfs.recall.relevance import Clues, Coverage, find_clues
from keepfs.recall.scores import Candidate, ranked, shares, weigh
from keepfs.recall.weights import Model, Weights
from keepfs.status.judge import Judge
from keepfs.text.traits import wording
from keepfs.text.words import chunks

# How many candidates beyond the k asked for get the second pass.
_SHORTLIST_MARGIN = 20
_BEST_BY_WORDS = 5
_UPDATED_TURNS = 3  # of the best hits, for which a later word is looked for
# A model takes its time by the token. So it reads only the two ends of a long query, and a few of its sentences.
_EMBEDDED_HEAD, _EMBEDDED_TAIL = 350, 150
_EMBEDDED_SENTENCES = 2
_SENTENCE_CHARS = 200


class Models(Protocol):
    """The optional models. A method that fails warns and returns None, and recall goes on without that model."""

    def meaning(
        self, texts: Sequence[str], judge: Judge, scope: Scope, weights: Weights, best_by_words: Callable[[], list[int]]
    ) -> Meaning | None:
        """`texts` are the query, and then those of its sentences that may be its request."""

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
    """Terms that raise the score of a memory that already matches. They make no hit by themselves."""
    without_external: bool = False


class Search:
    def __init__(self, request: Request, judge: Judge, weights: Weights, models: Callable[[], Models]) -> None:
        self._request = request
        self._today = judge
        self._judge = judge.at(request.as_of) if request.as_of else judge
        self._catalog = catalog = judge.catalog
        self._weights = weights
        self._models = models
        self._query = parse_query(request.text, catalog, local(self._judge.now).date())
        self._matches = match_terms(self._query, catalog, weights, self._aliases())
        self._is_admitted: dict[int, bool] = {}
        self._terms: dict[int, list[str]] = {}
        self._coverage = Coverage(self._query, self._matches, catalog)
        self._relevance: dict[int, float] = {}
        self.size = max(request.k + _SHORTLIST_MARGIN, weights.reranked if request.mode == "rerank" else 0)
        self.excerpter = Excerpter(self._matches, catalog.analyzer)

    @cached_property
    def _meaning(self) -> Meaning | None:
        query = self._query
        if self._request.mode == "lexical" or not query.words or not self._catalog.columns.memories:
            return None
        whole = query.text
        if len(whole) > _EMBEDDED_HEAD + _EMBEDDED_TAIL:
            whole = f"{whole[:_EMBEDDED_HEAD]} {whole[-_EMBEDDED_TAIL:]}"
        requests = self._coverage.likely_requests()[:_EMBEDDED_SENTENCES] if len(query.sentences) > 1 else []
        texts = [query.without_names(text) for text in (whole, *(text[:_SENTENCE_CHARS] for text in requests))]
        return self._models().meaning(texts, self._today, self._request.scope, self._weights, self._best_by_words)

    @property
    def _model(self) -> Model:
        return self._weights.by_meaning if self._meaning else self._weights.by_words

    def hits(self) -> list[Hit]:
        request = self._request
        size = self.size
        while True:
            shortlist = self.shortlist(size)
            finalists, repeats = self._finalists(shortlist)
            # Copies of one text must not crowd the others out of the top k.
            if not repeats or len(finalists) >= request.k or len(shortlist) < size:
                break
            size *= 4
        finalists = finalists[: request.k]
        entries = self._judge.entries(candidate.doc for candidate in finalists)
        if request.as_of:
            entries = {doc: _with_hindsight(entries[doc], now) for doc, now in self._today.entries(entries).items()}
        return [self._hit(candidate, entries[candidate.doc]) for candidate in finalists]

    def _best_by_words(self) -> list[int]:
        """The memories that must have a vector for a ranking by meaning to be fair, while others have none yet."""
        totals = Counter[int]()
        for match in self._matches:
            totals.update(match.scores)
        return list(islice(self._admit(doc for doc, _ in totals.most_common()), _BEST_BY_WORDS))

    def _aliases(self) -> list[tuple[str, ...]]:
        """The pairs of merged names of which the query uses one, from live memories whose names hold here."""
        catalog, scope = self._catalog, self._request.scope
        asked = self._query.words.keys()
        pairs = []
        for event in catalog.aliases():
            if any(is_named(name, asked, catalog.analyzer) for name in event.names):
                rows = catalog.in_scope(scope.unfiltered, catalog.with_id(event.memory))
                stating = catalog.records(self._judge.admitted(rows.items(), "live")).values()
                pairs += [event.names for record in stating if scope.takes_names_from(record.namespace)]
        return pairs

    def shortlist(self, size: int) -> list[Candidate]:
        """The best matches with all their signals, in the learned model's order."""
        catalog, query, matches, model, meaning = self._catalog, self._query, self._matches, self._model, self._meaning
        first_pass = FirstPass(query, matches, catalog.columns, self._weights, model.first, self._admit)
        shortlist = first_pass.shortlist(size, meaning, self._from_period(size))
        weigh(shortlist, model.first)
        docs = [candidate.doc for candidate in shortlist]
        self._terms = catalog.terms(docs)
        ranking.add_wording(shortlist, self._terms, query, matches, catalog, first_pass.scale)
        ranking.add_feedback(shortlist, self._terms, matches, catalog)
        ranking.add(shortlist, "request", [self._coverage.of_request(doc) for doc in docs])
        if meaning and docs:
            ranking.add(shortlist, "meaning_request", scaled(meaning.to_request(docs)))
            ranking.add(shortlist, "closeness", scaled(meaning.closeness(docs)))
        words = f" {' '.join(chunks(query.text)).casefold()} "
        named = [any(f" {name.casefold()} " in words for name in names) for names in self._judge.entities(docs)]
        ranking.add(shortlist, "entity", named)
        weigh(shortlist, model.second)
        return ranked(shortlist)

    def clues(self, shortlist: list[Candidate]) -> Clues:
        """What each candidate's relevance is worked out from."""
        return find_clues(shortlist, self._coverage, self._catalog.columns, self._meaning)

    def _finalists(self, shortlist: list[Candidate]) -> tuple[list[Candidate], int]:
        """The best of the shortlist, in their final order, and how many repeats were dropped."""
        request = self._request
        clues = self.clues(shortlist)
        relevance = clues.relevance(self._model)
        self._relevance = dict(zip((candidate.doc for candidate in shortlist), relevance, strict=True))
        is_close = clues.of_query.get("best_closeness", 0) >= self._weights.subject_closeness
        if not is_close and max(relevance, default=0) < self._weights.subject_relevance:
            shortlist = list(filter(matches_without_meaning, shortlist))
        if request.mode == "rerank" and shortlist:
            self._rerank(shortlist)
        shortlist = [candidate for candidate in shortlist if self._relevance[candidate.doc] >= request.min_relevance]
        entries = self._judge.entries(candidate.doc for candidate in shortlist)
        for candidate in shortlist:
            entry = entries[candidate.doc]
            ranking.add_standing(candidate, entry, self._judge.now, self._weights)
            if request.kind_weights or request.hints:
                candidate.factors["task"] = request.kind_weights.get(entry.kind, 1)
                if not request.hints.isdisjoint(self._terms[candidate.doc]):
                    candidate.factors["task"] *= 1 + self._weights.hint
        shortlist.sort(key=lambda candidate: entries[candidate.doc].affirmed, reverse=True)
        if self._weights.correction:
            ranking.put_corrections_first(ranked(shortlist), entries, self._terms, self._matches)
        if self._weights.updates and self._catalog.columns.threaded:
            self._put_later_words_first(shortlist, entries)
        distinct: dict[object, Candidate] = {}
        for candidate in ranked(shortlist):
            distinct.setdefault(_sameness(entries[candidate.doc]), candidate)
        return list(distinct.values()), len(shortlist) - len(distinct)

    def _put_later_words_first(self, shortlist: list[Candidate], entries: dict[int, Entry]) -> None:
        """Among what a user said, prefer what still holds. This may add to both arguments."""
        if not (said := [c for c in shortlist if is_a_users_turn(entries[c.doc])]):
            return
        facts = self._judge.entries(self._catalog.citing(entries[c.doc].id for c in said)).values()
        corrected = {turn for fact in facts if fact.superseded_by for turn in fact.cites}
        corrected -= {turn for fact in facts if not fact.superseded_by for turn in fact.cites}
        for candidate in (c for c in said if entries[c.doc].id in corrected):
            candidate.factors["corrected"] = self._weights.corrected
        if not (best := [candidate for candidate in ranked(shortlist)[:_UPDATED_TURNS] if candidate in said]):
            return
        from keepfs.recall.updates import Updates

        updates = Updates(self._query, self._judge, self._request.scope, self._meaning, self._admit)
        for doc, earlier in updates.lift(best, shortlist, entries).items():
            self._relevance[doc] = max(self._relevance.get(doc, 0), self._relevance[earlier])
        added = [candidate.doc for candidate in shortlist if candidate.doc not in entries]
        entries |= self._judge.entries(added)
        self._terms |= self._catalog.terms(added)

    def _admit(self, docs: Iterable[int]) -> Iterator[int]:
        """Yield the docs that pass permissions, filters and status, in order.

        These checks come before the top k is cut, so this reads as far down the ranking as the caller needs, in growing
        batches.
        """
        docs = iter(docs)
        batch_size = self._request.k + _SHORTLIST_MARGIN + 10
        while batch := list(islice(docs, batch_size)):
            if unknown := [doc for doc in batch if doc not in self._is_admitted]:
                rows = self._catalog.in_scope(self._request.scope, unknown).items()
                self._is_admitted |= dict.fromkeys(unknown, False)
                admitted = list(self._judge.admitted(rows, self._request.view))
                if self._request.without_external:
                    admitted = [
                        doc for doc, record in self._catalog.records(admitted).items() if not is_external(record)
                    ]
                self._is_admitted |= dict.fromkeys(admitted, True)
            yield from filter(self._is_admitted.__getitem__, batch)
            batch_size = min(4 * batch_size, 4096)
            # With many users, listing this user's memories is quicker than checking all the others' in batches.
            if self._request.scope.one_user:
                docs = filter(self._of_the_user.__contains__, docs)

    @cached_property
    def _of_the_user(self) -> set[int]:
        scope = self._request.scope
        return {doc for doc, _ in self._catalog.under(scope, scope.one_user or "")}

    def _from_period(self, size: int) -> list[int]:
        """For a query such as "what happened last week?": the memories of that time, even with no word in common."""
        period = self._query.period
        scope = self._request.scope
        if not period or not self._query.is_about_a_time:
            return []
        # Take the latest span that has begun, or else the first that the query names.
        today = local(self._judge.now).toordinal()
        first, last = max(span for span in period.spans if span[0] <= today or span == period.spans[0])
        since = from_local(datetime.fromordinal(first))
        until = from_local(datetime.combine(datetime.fromordinal(last), datetime.max.time()))
        then = scope.replace(since=max(since, scope.since or since), until=min(until, scope.until or until))
        return list(islice(self._judge.select(then, "newest", self._request.view), size))

    def _rerank(self, candidates: list[Candidate]) -> None:
        read, rest = candidates[: self._weights.reranked], candidates[self._weights.reranked :]
        entries = self._judge.entries(candidate.doc for candidate in read)
        previous = self._catalog.columns.previous
        # The reranker may be on another host, so it gets no previous turn that is forgotten, held or restricted.
        rows = self._catalog.in_scope(self._request.scope.unfiltered, (previous[doc] for doc in entries))
        before = {doc: r.text for doc, r in self._catalog.records(self._judge.admitted(rows.items(), "live")).items()}
        texts = [
            ranking.in_context(self._shown(doc, entry), before.get(previous[doc], ""), bool(self._query.names))
            for doc, entry in entries.items()
        ]
        if verdicts := self._models().rerank(self._request.text, texts):
            ranking.add_verdicts(read, verdicts, self._weights)
            for candidate in rest:
                candidate.factors["reranker"] = min(each.factors["reranker"] for each in read)

    def _shown(self, doc: int, entry: Entry) -> str:
        """The text of a hit: the whole memory, or the best passage of a long one."""
        if len(entry.text) <= LONG_CHARS:
            return entry.text
        return self.excerpter.best(entry.text, otherwise=self._meaning.best_passage(doc) if self._meaning else 0)

    def _hit(self, candidate: Candidate, entry: Entry) -> Hit:
        return Hit(
            **{**entry.__dict__, "text": self._shown(candidate.doc, entry)},
            score=candidate.score,
            relevance=self._relevance.get(candidate.doc, 0.0),
            excerpt=len(entry.text) > LONG_CHARS,
            signals=self._signals(candidate) if self._request.explain else {},
        )

    def _signals(self, candidate: Candidate) -> dict[str, float]:
        """The parts of the score, for `--explain`. The part that comes from words is split up by word."""
        parts = shares(candidate, self._model.second, is_alone=not self._catalog.columns.thread[candidate.doc])
        signals = {f"+{name}": value for name, value in parts.items()}
        signals |= {f"x{name}": value for name, value in candidate.factors.items() if value != 1}
        matches = [match for match in self._matches if candidate.doc in match.scores]
        if not matches:
            return signals
        share = signals.pop("+words", 0) / sum(match.scores[candidate.doc] for match in matches)
        by_word = {}
        for match in matches:
            name = "bm25" if match.term in self._terms[candidate.doc] else "fuzzy"
            by_word[f"+{name}:{match.word}"] = match.scores[candidate.doc] * share
        return by_word | signals


def is_a_users_turn(record: Record) -> bool:
    """Whether it is what someone said to an assistant, and not a line of a meeting or a document."""
    is_theirs = record.text[:6].lower() == "user: " or names.is_within(record.namespace, names.USERS)
    return record.kind == EPISODE and record.channel != "agent" and is_theirs


def is_external(record: Record) -> bool:
    return record.channel == "external"


def _with_hindsight(then: Entry, now: Entry) -> Entry:
    """The entry with its status at the time asked about, and a banner if its validity has changed since."""
    since = [f"Since then: {now.banners[0]}"] if now.status.validity != then.status.validity else []
    return then.replace(superseded_by=now.superseded_by, banners=(*then.banners, *since))


def _sameness(entry: Entry) -> object:
    """A key that is equal for copies of one memory.

    Two git branches may each have stored the same fact. Episodes with equal text are different events, so they are
    never copies.
    """
    if entry.kind == EPISODE:
        return entry.path
    place = entry.namespace, entry.applies_to, entry.thread, entry.ref
    return wording(entry.text), place, entry.status, entry.superseded_by
