"""What is kept of a user besides memories, as further lines of their export. An import passes over these lines."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from keepfs.errors import KeepfsError
from keepfs.memory.runtime import Runtime
from keepfs.model import names
from keepfs.model.fields import VERSION_KEY
from keepfs.model.record import FORMAT
from keepfs.model.times import format_time
from keepfs.store import receipts
from keepfs.store.audit import TRANSIENT
from keepfs.store.sessions import SESSIONS, Workspace, every_id
from keepfs.store.store import AUDIT, LOCAL
from keepfs.system import files

_ANY_SIZE = 1 << 40
Line = dict[str, Any]


def beside_memories(runtime: Runtime, space: str, ids: set[str]) -> Iterator[Line]:
    """The transient texts and sessions of a user, and the receipts that name their memories, whose `ids` these are.

    An agent gets only its own, as everywhere else, and is warned if there are more.
    """
    left_out = 0
    for line in (*_transients(runtime, space), *_sessions(runtime, space), *_receipts(runtime, space, ids)):
        if runtime.access.may_read(line["namespace"]) and (runtime.is_person or line["author"] == runtime.agent):
            yield {VERSION_KEY: FORMAT, "id": names.derived_id(ascii(line)), **line}
        else:
            left_out += 1
    if left_out:
        runtime.warn(
            f"The export lacks {left_out} lines of other agents' sessions and trails. Name no agent to get all."
        )


def _line(kind: str, text: str, namespace: str, created: str, author: str, **extra: Any) -> Line:
    return {"text": text, "namespace": namespace, "kind": kind, "created": created, "author": author, "extra": extra}


def _transients(runtime: Runtime, space: str) -> Iterator[Line]:
    store, key = runtime.store, names.user_key(space)
    for name in (*store.walk(AUDIT), *store.walk(f"{LOCAL}/{AUDIT}")):
        for raw in (store.read(name, _ANY_SIZE) or b"").splitlines():
            with suppress(ValueError, LookupError, TypeError):
                if TRANSIENT in raw and (line := json.loads(raw))["text"] and names.user_key(line["namespace"]) == key:
                    yield _line("transient", line["text"], line["namespace"], line["at"], line["agent"])


def _sessions(runtime: Runtime, space: str) -> Iterator[Line]:
    store = runtime.store
    for name in every_id(store):
        try:
            session = (workspace := Workspace(store, name)).load()
            if session and session.namespace and names.user_key(session.namespace) == names.user_key(space):
                about = (session.namespace, format_time(session.started), session.agent)
                results = [result.as_dict() for result in session.results]
                yield _line("session", session.task, *about, session=name, state=session.state, results=results)
                for path in workspace.files():
                    text = files.as_text(store.read(f"{SESSIONS}/{name}/{path}", _ANY_SIZE) or b"")
                    yield _line("session", text, *about, session=name, file=path)
        except KeepfsError as error:
            runtime.warn(f"Skipped a session. {error}")


def _receipts(runtime: Runtime, space: str, ids: set[str]) -> Iterator[Line]:
    for _, name in receipts.every_file(runtime.store):
        for receipt in receipts.read(runtime.store, name):
            for told in (told for told in receipt.memories if told.id in ids):
                about = (space, format_time(receipt.at), receipt.agent)
                yield _line(
                    "receipt", told.reason, *about, memory=told.id, session=receipt.session, event=receipt.event
                )
