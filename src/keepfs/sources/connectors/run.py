"""Run a connector from its last checkpoint, and after a full pass retire the items that the source no longer has."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from keepfs import Memory
from keepfs.errors import InvalidInputError, KeepfsError, NotFoundError
from keepfs.gate.secrets import find_secrets, redacted, withheld
from keepfs.model import names
from keepfs.model.fields import line, one_of
from keepfs.model.offers import Place, Report, Settled
from keepfs.model.record import EPISODE
from keepfs.model.times import format_time
from keepfs.sources.connectors import definitions
from keepfs.sources.connectors.contract import Checkpoint, Connector, Gone, Item, Run, Skipped
from keepfs.sources.connectors.definitions import Definition
from keepfs.sources.documents import MOST_BYTES
from keepfs.sources.intake import Intake
from keepfs.sources.local import Local
from keepfs.sources.markdown import left_out, passages_of, without_comments
from keepfs.sources.units import Fields, Unit, as_map, labels_of, stated, unreadable

if TYPE_CHECKING:
    from keepfs.sources.connectors.client import Client

_IMPORTANCE = 0.3  # below the default, so that the project's own memories come first
_LONGEST_TITLE = 200
_FULL_PASS_EVERY = timedelta(days=7)  # most sources show a deletion in no other way


def state_of(root: str, definition: Definition) -> dict[str, Any]:
    """What the connector's last run saved. It is empty if the definition has changed since."""
    state = next(iter(Local(root).read(f"{definition.name}.json")), {})
    return state if state.get("definition") == definition.digest else {}


def drop_state(root: str, name: str) -> None:
    for file in (f"{name}.json", f"{name}.seen.jsonl"):
        Local(root).remove(file)


def intake_of(memory: Memory, definition: Definition, *, dry_run: bool) -> Intake:
    via = f"connector/{definition.name}"
    return Intake(memory, via, namespace=definition.namespace, channel="external", dry_run=dry_run, is_mirror=True)


def unit_of(definition: Definition, item: Item | Gone, title_of_parent: str | None = None) -> Unit:
    key = line("Its key", item.key)
    if isinstance(item, Gone):
        return Unit(key=key, parts=())
    text = item.text or ""
    kind = one_of("kind", item.kind, ("reference", EPISODE))
    if not isinstance(text, str) or len(text) > MOST_BYTES:
        raise InvalidInputError(f"Its text must be a string of at most {MOST_BYTES:,} characters.")
    title, notice = withheld(" ".join(str(title_of_parent or item.title or "").split()))
    title = title[:_LONGEST_TITLE]
    fields: Fields = {
        "kind": kind,
        "source": item.url,
        "author": item.author or definition.name,
        "created": (item.created or item.updated) if kind == EPISODE else (item.updated or item.created),
        "thread": f"{definition.name}/{item.parent or key}",
        "importance": _IMPORTANCE,
        "tags": labels_of(item.tags),
        "entities": labels_of(item.entities),
        "anchors": labels_of(list(item.files)),
        "extra": stated({"title": title}),
    }
    text, hidden = without_comments(text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", ""))
    parts = (
        fields | {"text": passage, "position": at} if isinstance(passage, str) else passage
        for at, passage in enumerate(passages_of(text, title))
    )
    notices = map(left_out, filter(None, (notice, *item.left_out)))
    return Unit(key=key, parts=(*parts, *hidden, *notices), updated=item.updated)


class Pass:
    """One run of a connector.

    A full pass reads the whole source, and may take several runs if it is interrupted. The keys that it has seen
    are kept in a file between those runs.
    """

    def __init__(
        self,
        memory: Memory,
        definition: Definition,
        warn: Callable[[str], None],
        *,
        full: bool,
        dry_run: bool,
        connector: Connector | None = None,
    ) -> None:
        self._memory = memory
        self._definition = definition
        self._connector = connector or definitions.start(definition.type, definition.options)
        self._intake = intake_of(memory, definition, dry_run=dry_run)
        self._local = Local(str(memory.root))
        state = state_of(str(memory.root), definition)
        self._state = state
        in_full_pass = bool(state.get("in_full_pass"))
        full = full or str(state.get("last_full", "")) < format_time(datetime.now(UTC) - _FULL_PASS_EVERY)
        self._starts_over = not state or (full and not in_full_pass) or not self._is_stored(state.get("witness"))
        self._is_full = self._starts_over or in_full_pass
        self._clients: list[Client] = []
        self._run = Run({} if self._starts_over else as_map(state.get("cursor")), memory.root, warn, self._clients)
        self._run.earlier = as_map(state.get("cursor"))
        self._run.is_shared = names.is_within(names.parse_namespace(definition.namespace, "-"), names.SHARED)
        self._cursor = json.dumps(self._run.cursor)
        self._seen_file = f"{definition.name}.seen.jsonl"
        earlier = self._local.read(self._seen_file) if self._is_full and not self._starts_over else []
        self._seen: set[str] = {str(key) for noted in earlier for key in noted.get("keys", ())}
        self._unsaved_keys: list[str] = []
        self._yielded: dict[str, int] = {}
        self._error: str | None = None

    def _is_stored(self, memory_id: object) -> bool:
        """Whether the witness, a memory that the last run stored, is still in the store.

        After a checkout of another branch it may not be, and then the cursor is ahead of the store.
        """
        try:
            return not memory_id or bool(self._memory.show(str(memory_id)))
        except (NotFoundError, InvalidInputError):
            return False

    def run(self) -> Report:
        try:
            report = self._intake.run(self._until_failure())
        finally:
            for client in self._clients:
                client.close()
        return report.replace(source=self._definition.name, error=self._error)

    def _until_failure(self) -> Iterator[tuple[Place, Any]]:
        """End quietly at a failure and note it for the report, so that what was read before it is still stored."""
        try:
            yield from self._found()
        except Exception as error:
            if isinstance(error, KeepfsError):
                message = str(error)
            else:
                message = f"The connector failed: {definitions.described(error)}."
            self._error = redacted(self._without_tokens(message))

    def _found(self) -> Iterator[tuple[Place, Any]]:
        here: Place = (self._definition.name, None)
        for found in self._connector.read(self._run):
            if isinstance(found, Checkpoint):
                self._cursor = json.dumps(dict(found.cursor))
                yield here, partial(self._save, is_done=False)
            elif not isinstance(found, (Item, Gone, Skipped)):
                yield here, unreadable(f"The connector yielded a {type(found).__name__}, not an Item. Update it.")
            elif self._note_if_new(found):
                yield (str(getattr(found, "url", None) or found.key), None), self._step(found)
        if self._is_full:
            is_gone = getattr(self._connector, "is_gone", lambda key: True)
            for (_, key), versions in list(self._intake.ledger.latest.items()):
                if key not in self._seen and any(v.standing == "present" for v in versions) and is_gone(key):
                    yield (key, None), Unit(key=key, parts=())
        yield here, partial(self._save, is_done=True)

    def _note_if_new(self, found: Item | Gone | Skipped) -> bool:
        """Note the item as seen, and return False if this run already had it unchanged, as when pages overlap."""
        key = str(found.key).strip()
        digest = hash(repr(found))
        if self._is_full and key not in self._seen:
            self._seen.add(key)
            self._unsaved_keys.append(key)
        is_new = self._yielded.get(key) != digest
        self._yielded[key] = digest
        return is_new

    def _step(self, found: Item | Gone | Skipped) -> Unit | Settled:
        if isinstance(found, Skipped):
            return unreadable(redacted(self._without_tokens(str(found.reason))))
        try:
            parent = getattr(found, "parent", None)
            versions = self._intake.ledger.latest.get(self._intake.key(str(parent)), ()) if parent else ()
            return unit_of(self._definition, found, next((v.title for v in reversed(versions) if v.title), None))
        except InvalidInputError as error:
            return unreadable(str(error))

    def _without_tokens(self, text: str) -> str:
        for client in self._clients:
            text = client.without_token(text)
        return text

    def _save(self, *, is_done: bool) -> None:
        """Save the cursor and the keys seen. The importer calls this once all that came before is stored."""
        if self._starts_over:
            drop_state(str(self._memory.root), self._definition.name)
        if self._unsaved_keys and not is_done:
            self._local.append(self._seen_file, {"keys": [key for key in self._unsaved_keys if not find_secrets(key)]})
        now = format_time(datetime.now(UTC).replace(microsecond=0))
        self._state = {
            "definition": self._definition.digest,
            "cursor": json.loads(self._without_tokens(self._cursor)),
            "in_full_pass": self._is_full and not is_done,
            "witness": self._intake.last_stored or (None if self._starts_over else self._state.get("witness")),
            "last_run": now if is_done else self._state.get("last_run"),
            "last_full": now if is_done and self._is_full else self._state.get("last_full", ""),
            "is_interrupted": not is_done,
        }
        self._local.write(f"{self._definition.name}.json", self._state)
        self._unsaved_keys = []
        self._starts_over = False
        if is_done:
            self._local.remove(self._seen_file)
