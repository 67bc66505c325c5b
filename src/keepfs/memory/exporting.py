"""Every memory as a JSON object that `import` reads back to the same memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from keepfs.memory.runtime import Runtime
from keepfs.model.fields import VERSION_KEY, event_fields, to_fields
from keepfs.model.filters import Scope
from keepfs.model.record import FORMAT
from keepfs.model.results import View
from keepfs.status.judge import Judge

_PAGE = 500


def export(runtime: Runtime, scope: Scope, view: View) -> Iterator[dict[str, Any]]:
    """A page at a time, so that a large store needs little memory and a slow consumer blocks nobody."""

    def every_id(judge: Judge) -> list[str]:
        return judge.catalog.ids(judge.admitted(judge.catalog.select(scope, "oldest"), view))

    def page(judge: Judge, ids: list[str]) -> list[dict[str, Any]]:
        docs = judge.catalog.with_ids(ids)
        readable = judge.catalog.in_scope(scope, docs)
        records, plain = judge.catalog.records(readable), {doc for doc, history in readable.items() if not history}
        lines = []
        for doc in filter(readable.__contains__, docs):
            record = records[doc]
            line = {VERSION_KEY: FORMAT, "text": record.text, "namespace": record.namespace, **to_fields(record)}
            if doc not in plain and (events := judge.catalog.events(record.id)):
                line["events"] = [{k: v for k, v in event_fields(e).items() if k != "memory"} for e in events]
            lines.append(line)
        return lines

    ids = list(dict.fromkeys(runtime.read(every_id, depth="everything")))
    for start in range(0, len(ids), _PAGE):
        yield from runtime.read(lambda judge, start=start: page(judge, ids[start : start + _PAGE]), depth=None)  # type: ignore[misc]
        runtime.progress("Exporting", min(start + _PAGE, len(ids)), len(ids))
