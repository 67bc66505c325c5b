"""The two ends of a job: what the model is shown of a store, and how its facts get in. No lock is held between them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

from keepfs.errors import InvalidInputError, KeepfsError, RefusedError
from keepfs.gate.trust import why_suspicious
from keepfs.learning.facts import TURN_CHARS, Excerpt, Fact
from keepfs.memory import changes
from keepfs.memory.drafts import FACT, Draft, prepare
from keepfs.memory.runtime import Part, Runtime
from keepfs.memory.write import Writer
from keepfs.model import jobs, limits
from keepfs.model.filters import Scope
from keepfs.model.jobs import Job
from keepfs.model.record import (
    AFTER_PURGE,
    CHANNELS,
    CONFIDENCE_BY_CHANNEL,
    DEFAULT_IMPORTANCE,
    EDITED,
    EPISODE,
    KINDS,
    UNDONE,
    Record,
)
from keepfs.model.results import Added, Entry, is_in_view
from keepfs.providers.contracts import HopelessError
from keepfs.recall.search import Request, Search
from keepfs.recall.weights import Weights
from keepfs.status import history
from keepfs.status.judge import Judge
from keepfs.text.likeness import MINOR_TERMS
from keepfs.text.traits import split_speaker

_PART_CHARS, _PART_TURNS = 8000, 40
_EARLIER_TURNS = 4
_LOOKED_BACK = 5000  # turns of a thread, for those before a job's
_RELATED_FACTS, _LATEST_FACTS = 15, 25
_VITAL = 0.8  # an importance that keeps a fact in its user's profile
_STATEMENTS = tuple(kind for kind in KINDS if kind != EPISODE)


class Extraction(Part):
    """These steps for a server, whose queue is in its database."""

    _serves_one_user = True

    def job_for(self, added: Added) -> tuple[str, Job] | None:
        """A lane and a job for the new turns, unless they are all the assistant's."""
        runtime, ids = self._unchecked, [turn.id for turn in added.turns if turn.id and turn.outcome == "stored"]
        turns = runtime.read(lambda judge: _live(runtime, judge, ids), depth=None).values()
        said = next((turn for turn in turns if turn.channel != "agent"), None)
        return (jobs.lane_of(said.namespace), jobs.new_job(ids)) if said else None

    def excerpt(self, job: Job) -> Excerpt:
        return excerpt_for(self._runtime, job)

    def keep(self, job: Job, excerpt: Excerpt, facts: Sequence[Fact]) -> Job:
        return keep(self._runtime, job, excerpt, facts)


def excerpt_for(runtime: Runtime, job: Job) -> Excerpt:
    """The next part of a job's turns, with what the model needs to understand them."""

    def gather(judge: Judge) -> Excerpt:
        ids = job.turns[job.read :][:_PART_TURNS]
        live = _live(runtime, judge, ids)
        new: list[Record] = []
        read = chars = 0
        for id in ids:
            chars += min(len(live[id].text), TURN_CHARS) if id in live else 0
            if new and chars > _PART_CHARS:
                break
            read += 1
            new += [live[id]] if id in live else []
        if all(turn.channel == "agent" for turn in new):
            return Excerpt(read=read)
        scope = runtime.scope.replace(namespaces=(new[0].namespace,))
        known = _known(runtime, judge, scope.replace(kinds=_STATEMENTS), new)
        return Excerpt(earlier=_before(judge, scope, new[0]), new=tuple(new), known=known, read=read)

    return runtime.read(gather)


def _live(runtime: Runtime, judge: Judge, ids: Iterable[str]) -> dict[str, Entry]:
    entries = judge.entries(judge.catalog.in_scope(runtime.scope, judge.catalog.with_ids(ids))).values()
    return {entry.id: entry for entry in entries if is_in_view(entry.status, "live")}


def _before(judge: Judge, scope: Scope, turn: Record) -> tuple[Record, ...]:
    docs = judge.select(scope.replace(thread=turn.thread, kinds=(EPISODE,), until=turn.created), "newest")
    turns = (judge.catalog.records([doc])[doc] for doc in islice(docs, _LOOKED_BACK))
    earlier = (each for each in turns if (each.created, each.position or 0) < (turn.created, turn.position or 0))
    return tuple(islice(earlier, _EARLIER_TURNS))[::-1]


def _known(runtime: Runtime, judge: Judge, scope: Scope, turns: Sequence[Record]) -> tuple[Record, ...]:
    """The statements that the turns may correct: those with their words, and the latest."""
    request = Request(text="\n".join(turn.text[:TURN_CHARS] for turn in turns), k=_RELATED_FACTS, scope=scope)
    related = Search(request, judge, Weights(), lambda: runtime.models).hits()
    latest = judge.entries(islice(judge.select(scope, "newest"), _LATEST_FACTS)).values()
    # A model may not retire a file that someone keeps, nor a rule that is there to stop an agent.
    found = {each.id: each for each in (*related, *latest) if not (each.note_name or each.asks_first)}
    own = (each for each in found.values() if each.namespace == turns[0].namespace)
    return tuple(sorted(own, key=lambda each: each.created))


def keep(runtime: Runtime, job: Job, excerpt: Excerpt, facts: Sequence[Fact]) -> Job:
    """Store the facts, and give the job as it then stands.

    If anything that the model saw has been purged, forgotten or corrected since, nothing is stored: any fact may rest
    on it. The job then reads the same turns again.
    """
    shown = {record.id for record in (*excerpt.turns, *excerpt.known)}

    def drafted(judge: Judge) -> list[Draft] | None:
        if _live(runtime, judge, shown).keys() != shown:
            return None
        grounded = (fact for each in facts if (fact := _grounded(judge, each, excerpt)))
        drafts = (_draft(runtime, job, fact) for fact in grounded)
        distinct = {draft.record.text: draft for draft in drafts if draft}
        return [draft for draft in distinct.values() if not _is_known(runtime, judge, draft.record)]

    with runtime.writing():
        drafts = runtime.read(drafted)
        if drafts is None:
            return jobs.advanced(job, 0, ())
        plans = Writer(runtime).write(drafts) if drafts else []
    refusals = [plan for plan in plans if isinstance(plan, KeepfsError)]
    if refusals and len(refusals) == len(plans):  # such as by a quota
        raise refusals[0]
    stored = [plan.record.id for plan in plans if not isinstance(plan, KeepfsError) and plan.record]
    return jobs.advanced(job, excerpt.read, stored)


def _grounded(judge: Judge, fact: Fact, excerpt: Excerpt) -> Fact | None:
    """The fact with every turn that it takes words from, or None if it is not the user's word, or is old news.

    A purge goes by what a fact cites, so that is not left to the model alone.
    """

    def terms(text: str) -> set[str]:
        return set(judge.catalog.analyzer.terms(split_speaker(text)[1])) - MINOR_TERMS

    own = terms(fact.text) - terms("user")
    uncited = own.difference(*(terms(turn.text) for turn in fact.turns))
    turns = tuple(turn for turn in excerpt.turns if turn in fact.turns or uncited & terms(turn.text))
    said = [turn for turn in fact.turns if turn in excerpt.new and turn.channel != "agent"]
    if not said or not any(own & terms(turn.text) for turn in turns):
        return None
    # A job that is tried again may come after one for later turns.
    is_overtaken = any(old.created > turns[-1].created for old in fact.replaces)
    # "Moved from Lyon to Lille" has a name that only a known fact told.
    named = terms(" ".join(word for word in fact.text.split()[1:] if not word.islower())) & own
    named = named.difference(*(terms(turn.text) for turn in turns))
    borrowed = (id for old in excerpt.known if named & terms(old.text) for id in old.cites or [old.id])
    return None if is_overtaken else fact.replace(turns=turns, borrowed=tuple(borrowed))


def _draft(runtime: Runtime, job: Job, fact: Fact) -> Draft | None:
    """None if the gate keeps it out. That leaves no line in the audit trail, which a purge of its turns would miss."""
    last = fact.turns[-1]
    channel = max("agent", *(turn.channel for turn in fact.turns), key=CHANNELS.index)
    fields = {
        "text": fact.text,
        "kind": fact.kind,
        "cites": [*(turn.id for turn in fact.turns), *fact.borrowed][: limits.LIST_ITEMS],
        "supersedes": [old.id for old in fact.replaces],
        "importance": _VITAL if fact.is_vital else DEFAULT_IMPORTANCE,
        "channel": channel,
        "confidence": min(CONFIDENCE_BY_CHANNEL[channel], *(turn.confidence for turn in fact.turns)),
        "held": why_suspicious(fact.text),
        "source": _source(job),
        "extra": {name: value for name, value in last.extra.items() if name != AFTER_PURGE},
        **{name: getattr(last, name) for name in ("namespace", "thread", "tags", "created")},
    }
    with suppress(RefusedError, InvalidInputError):
        draft = prepare(runtime, fields, FACT)
        return None if draft.transient else draft
    runtime.access.check_write(last.namespace)
    return None


def _is_known(runtime: Runtime, judge: Judge, fact: Record) -> bool:
    """Whether a live statement has these words already, in any thread."""
    docs = judge.catalog.with_text(fact.text, statements_only=True, among="unretired", namespace=fact.namespace)
    same = judge.catalog.records(judge.admitted(judge.catalog.in_scope(runtime.scope, docs).items(), "live")).values()
    return any(each.id in fact.supersedes or not fact.supersedes for each in same if each.extra == fact.extra)


def take_back_leftovers(runtime: Runtime, job: Job) -> None:
    """Undo what an attempt stored before it was killed, so that a second answer in other words does not double it."""

    def leftovers(judge: Judge) -> list[Entry]:
        facts = judge.entries(judge.catalog.citing(job.turns[job.read :])).values()
        own = (fact for fact in facts if fact.source == _source(job) and fact.id not in job.facts)
        return [fact for fact in own if not history.latest(fact.events, EDITED, UNDONE)]

    changes.change(runtime, leftovers, changes.undoing)


def _source(job: Job) -> str:
    return f"job {job.id}"


def after_failure(job: Job, error: Exception, excerpt: Excerpt | None) -> Job:
    """The job after an error. A vendor may quote the request in its complaint, and a job must hold no text."""
    if not isinstance(error, KeepfsError):  # a plug-in may raise anything, and its message may hold a key
        return jobs.failed(job, f"It failed with {type(error).__name__}.", is_hopeless=False)
    message = str(error)
    shown = [record.text for record in (*excerpt.turns, *excerpt.known)] if excerpt else []
    if any(message[at : at + 16] in text for text in shown for at in range(message.find("("), message.rfind(")"))):
        message = f"{message.partition('(')[0].rstrip()}{message.rpartition(')')[2]}"
    return jobs.failed(job, message, is_hopeless=isinstance(error, (HopelessError, RefusedError)))
