"""A person's mark on a constraint, by which a host asks them before it does what the constraint warns of."""

from __future__ import annotations

from collections.abc import Sequence

from keepfs.errors import ConflictError, InvalidInputError, RefusedError
from keepfs.memory import changes
from keepfs.memory.runtime import Runtime
from keepfs.model.record import ASKS_FIRST, ASKS_NO_MORE
from keepfs.model.results import Entry, is_in_view
from keepfs.status.judge import Judge


def mark(runtime: Runtime, ids: Sequence[str], *, on: bool) -> list[Entry]:
    if not runtime.may_approve:
        sign = f", and {runtime.agent_variable} shows that an agent started this" if runtime.agent_variable else ""
        raise RefusedError(
            f"Refused: only a person may say which constraints ask first{sign}. They run `keepfs ask-first ID` or "
            "`keepfs ui` in a terminal of their own."
        )

    def event_for(entry: Entry) -> dict[str, str] | None:
        if on and entry.kind != "constraint":
            raise InvalidInputError(
                f"{entry.id} is a {entry.kind}, and only a constraint can ask first. "
                f"`keepfs edit {entry.id} --kind constraint` makes it one."
            )
        if on and not is_in_view(entry.status, "live"):
            raise ConflictError(f"{entry.id} is not live. {' '.join(entry.banners)}")
        return None if entry.asks_first == on else {"action": ASKS_FIRST if on else ASKS_NO_MORE}

    return changes.change(runtime, changes.by_ids(runtime, ids), event_for)


def marked(runtime: Runtime) -> list[Entry]:
    scope = runtime.scoped({"kind": "constraint"})

    def find(judge: Judge) -> list[Entry]:
        docs = judge.catalog.in_scope(scope, {doc for doc, _ in judge.catalog.latest_events(scope, ASKS_FIRST)})
        return [entry for entry in judge.entries(judge.admitted(docs.items(), "live")).values() if entry.asks_first]

    return runtime.read(find)
