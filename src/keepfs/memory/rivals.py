"""The embedder's part in finding what a text corrects. It is done before the lock is taken, or not at all."""

from __future__ import annotations

from contextlib import suppress
from itertools import islice

from keepfs.errors import NotFoundError
from keepfs.gate import rivals
from keepfs.memory.drafts import Draft
from keepfs.memory.runtime import Runtime
from keepfs.model import names
from keepfs.model.patience import WRITING
from keepfs.recall.weights import Weights
from keepfs.status.judge import Judge

_LOOKED_AT = 64  # of the closest memories, most of which may be other users' or retired
_CLOSEST = 4
_EMBEDDED = 4


def scores_by_meaning(runtime: Runtime, draft: Draft) -> dict[str, float]:
    """`Draft.scores`. There are none if the model is missing or busy, and the gate then goes by words."""
    record = draft.record
    is_compared = draft.way.corrects != "nothing" and not draft.transient and rivals.may_correct(record)
    if not is_compared or runtime.is_writing or not runtime.compares_by_meaning(in_a_hurry=True):
        return {}

    def scored(judge: Judge) -> dict[str, float]:
        from keepfs.claims.rivalry import HOPELESS, Rivalry

        if not judge.catalog.columns.memories:
            return {}
        models = runtime.models
        models.patience = WRITING
        scope = runtime.scope.replace(namespaces=names.spaces_beside(names.space_of(record.namespace)))
        meaning = models.meaning([record.text], judge, scope, Weights(), list)
        closest = list(islice(meaning.closest(), _LOOKED_AT)) if meaning else []
        rows = judge.catalog.in_scope(scope, closest)
        live = judge.admitted([(doc, rows[doc]) for doc in closest if doc in rows], "live")
        others = rivals.candidates(record, judge, runtime.scope, islice(live, _CLOSEST))
        rivalry = Rivalry(judge.catalog.analyzer)
        scores = {other.id: rivals.score(record, other, rivalry) for other in others}
        likely = sorted((o for o in others if scores[o.id] > HOPELESS), key=lambda o: -scores[o.id])[:_EMBEDDED]
        if likely:
            rivalry.vectors |= models.vectors([record.text, *(other.text for other in likely)])
        return scores | {other.id: rivals.score(record, other, rivalry) for other in likely}

    if runtime.slow.lock.acquire(blocking=False):
        try:
            with suppress(NotFoundError):  # the first memory of a place that is yet to be made
                return runtime.read(scored, depth=None, lane=runtime.slow)
        finally:
            runtime.slow.lock.release()
    return {}
