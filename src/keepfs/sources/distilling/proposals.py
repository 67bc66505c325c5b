"""Lessons as held memories in the local place, each offered once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from keepfs import Entry, Memory
from keepfs.errors import InvalidInputError
from keepfs.gate.secrets import find_secrets
from keepfs.learning.known import says
from keepfs.model import names
from keepfs.model.offers import Offer
from keepfs.model.record import EPISODE, KINDS, VIA
from keepfs.model.times import parse_time
from keepfs.model.value import Value
from keepfs.sources.distilling.moments import Moment
from keepfs.sources.units import ImportContext, stated

_VIA = "learn"
_COMPARED = 8
_SOURCE_CHARS = 400


class Lesson(Value):
    moment: Moment
    text: str
    kind: str
    channel: str
    score: float = 0
    """How likely it is to last, beside others from the same rules."""
    is_a_models: bool = False


class Proposals:
    def __init__(self, memory: Memory, *, dry_run: bool) -> None:
        self._memory = memory
        self._dry_run = dry_run
        memory.hooks.accept_no_store()
        memory.importer(namespace=names.LOCAL, dry_run=True)  # with no local place, fail before a model is paid
        self._label = ImportContext(root=str(memory.code_root), namespace=None, agent=memory.agent).label
        earlier = [line for line in memory.export(namespace=names.LOCAL) if line.get("extra", {}).get(VIA) == _VIA]
        self._ids = {line["id"] for line in earlier}
        self.texts: list[str] = [line["text"] for line in earlier]
        """All that was ever proposed, oldest first, whatever became of it."""
        self.made: list[dict[str, Any]] = []
        self.known = 0
        self.refused: list[str] = []

    def has_one_from(self, moment: Moment) -> bool:
        return moment.id in self._ids

    def make(self, lessons: Iterable[Lesson]) -> None:
        """Propose the lessons of one moment, apart from those that a memory or a proposal already says."""
        for number, lesson in enumerate(lesson for lesson in lessons if self._is_new(lesson)):
            moment = lesson.moment
            id = names.derived_id(f"{moment.id} {number}") if number else moment.id
            fields = {"id": id, **self._fields(lesson)}
            importer = self._memory.importer(namespace=names.LOCAL, dry_run=self._dry_run)
            report = importer.run([((moment.path, moment.line), Offer(fields=fields, is_loose=True))], remarks=False)
            if report.held:
                self.made.append({name: fields[name] for name in ("id", "kind", "text", "source")})
                self.texts.append(lesson.text)
            elif report.unchanged:
                self.known += 1
            else:
                self.refused += map(str, report.problems)
                if not number:  # what came from this moment may have been purged
                    return

    def _fields(self, lesson: Lesson) -> dict[str, Any]:
        moment, created = lesson.moment, None
        with suppress(InvalidInputError):
            created = moment.at and parse_time("time", moment.at)
        who = "a model drew it from" if lesson.is_a_models else "`keepfs learn` found it in"
        source = f"{self._label(moment.path)}:{moment.line}"[-_SOURCE_CHARS:]
        return stated(
            {
                "text": lesson.text,
                "kind": lesson.kind,
                "channel": lesson.channel,
                "created": created,
                "source": source,
                "held": f"{who} a session of {moment.host}, at {source}",
                "extra": {VIA: _VIA},
            }
        )

    def _is_new(self, lesson: Lesson) -> bool:
        if find_secrets(lesson.text):  # the gate refuses it, and it must not be a query
            return True
        is_known = any(says(text, lesson.text) for text in (*self.texts, *(e.text for e in self._nearest(lesson))))
        self.known += is_known
        return not is_known

    def _nearest(self, lesson: Lesson) -> Iterator[Entry]:
        """An episode does not count: a captured conversation has the very sentence, and briefs nobody."""
        kinds = [kind for kind in KINDS if kind != EPISODE]
        yield from self._memory.recall(lesson.text, k=_COMPARED, mode="lexical", all=True, kind=kinds)
