"""mem0's calls, each as a few of the memory API's. All go through a handle for one user. Every method blocks."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from functools import partial
from itertools import accumulate
from typing import Any, TypeVar

from keepfs import Memory
from keepfs.errors import InvalidInputError, RefusedError
from keepfs.model import limits, names
from keepfs.model.mem0 import ENTITIES, NO_USER, owner_for
from keepfs.model.record import EPISODE
from keepfs.model.results import Entry
from keepfs.server.api.service import Service
from keepfs.server.mem0 import filters, memories
from keepfs.server.mem0.filters import ANY, Filter
from keepfs.server.mem0.memories import INFER, Json, is_shown, live_versions, shown
from keepfs.server.mem0.shapes import Mem0Add, Mem0Search, Mem0Update, Scoped
from keepfs.server.teams.services import Teams

T = TypeVar("T")

MOST_USERS = 1000
"""The most that a project may have, for a call that looks at each of them."""
_WIDENING = 8
_EVENTS = {"stored": "ADD", "duplicate": "NOOP"}
_STATUSES = {"waiting": "PENDING", "running": "RUNNING", "done": "SUCCEEDED", "failed": "FAILED"}
_NAME_ONE = f"{', '.join(ENTITIES[:-1])} or {ENTITIES[-1]}"


class Calls:
    def __init__(self, service: Service, teams: Teams) -> None:
        self.key = service.key
        self._service = service
        self._teams = teams

    def add(self, asked: Mem0Add) -> Json:
        entities = self._entities_to_write(asked)
        owner = next(owner_for(name, entities[name]) for name in ENTITIES if name in entities)
        infers = asked.infer is not False
        extra: Json = {name: id for name, id in entities.items() if name != "user_id"}
        # A turn that is sent again is known within its thread. Texts that are kept as they are have no conversation.
        seed = extra if infers else [extra, asked.metadata, asked.messages]
        thread = f"mem0-{names.derived_id(json.dumps(seed, sort_keys=True))}"
        extra |= {"metadata": asked.metadata} if asked.metadata else {}
        extra |= {INFER: infers} if self._teams.extraction.is_on or not infers else {}
        created = None if asked.timestamp is None else filters.to_time("timestamp", asked.timestamp).isoformat()
        added = self._service.add(
            asked.messages, for_user=owner, thread=thread, extra=extra or None, created=created, extract=infers
        )
        turns = [turn for turn in added["turns"] if turn["id"]]
        kept = {turn["id"]: _EVENTS[turn["outcome"]] for turn in turns if turn["outcome"] in _EVENTS}

        def results(memory: Memory) -> list[Json]:
            latest = ((memories.versions_of(memory, id)[-1], event) for id, event in kept.items())
            return [_result(memory, entry, event) for entry, event in latest if is_shown(entry)]

        held = [f"A message is held for review: {turn['reason']}." for turn in turns if turn["outcome"] == "held"]
        return {
            "status": "PENDING" if added["job"] else "SUCCEEDED",
            "event_id": added["job"] or (f"{turns[0]['id']}-{turns[-1]['id']}" if turns else None),
            "message": " ".join(["The messages are stored.", *added["notices"], *held]),
            "results": self._read(owner, results),
        }

    def event(self, id: str) -> Json:
        """An add's job. One that needed none has no record, so the id of its event names its first and last turn."""
        first, dash, last = id.partition("-")
        return {"id": id, "event_type": "ADD", **(self._turns_between(first, last) if dash else self._job(id))}

    def search(self, asked: Mem0Search) -> list[Json]:
        wanted, count = filters.parsed(asked.condition()), asked.top_k or asked.limit or limits.DEFAULT_HITS
        job = partial(_best, query=asked.query, wanted=wanted, count=count)
        hits = [hit for owner in self._owners(wanted) for hit in self._read(owner, job)]
        hits.sort(key=lambda hit: -hit["score"])
        return [hit for hit in hits if hit["score"] >= (asked.threshold or 0)][:count]

    def get_all(self, asked: Scoped) -> list[Json]:
        """Newest first, by the date of the first version, so that an update moves nothing to another page."""
        wanted = filters.parsed(asked.condition())

        def passing(memory: Memory) -> list[Json]:
            return [*filter(wanted.passes, (shown(memory, entry) for entry in memory.list() if is_shown(entry)))]

        found = [each for owner in self._owners(wanted) for each in self._read(owner, passing)]
        return sorted(found, key=lambda each: (each["created_at"], each["id"]), reverse=True)

    def get(self, id: str) -> Json:
        return self._read(self._owner_of(id), lambda memory: shown(memory, live_versions(memory, id)[-1]))

    def history(self, id: str) -> list[Json]:
        return self._read(self._owner_of(id), lambda m: [*memories.history_of(m, memories.versions_of(m, id))])

    def update(self, id: str, asked: Mem0Update) -> Json:
        if asked.text is None and asked.metadata is None:
            raise InvalidInputError("Give a text, metadata, or both.")
        if asked.text is not None and not asked.text.strip():
            raise InvalidInputError("text is empty. To remove a memory, delete it.")

        def job(memory: Memory) -> Json:
            old = live_versions(memory, id)[-1]
            text = None if asked.text is None else memories.speaker_of(old) + asked.text
            extra = {"metadata": shown(memory, old)["metadata"] | asked.metadata} if asked.metadata else {}
            saved = memory.update(old.id, text, extra=extra)
            if saved.outcome == "held":
                raise RefusedError(f"Refused: the new text would have to be reviewed, since {saved.reason}.")
            new = shown(memory, live_versions(memory, id)[-1])
            return new | {"text": new["memory"]}

        return self._service.write(["update"], job, {"for_user": self._owner_of(id)})

    def delete(self, id: str) -> None:
        """Forgets every version, so that the first one's message is new again if it is added once more."""

        def job(memory: Memory) -> Json:
            return {"memories": memory.forget(*(each.id for each in live_versions(memory, id)))}

        self._service.write(["forget"], job, {"for_user": self._owner_of(id)})

    def delete_all(self, condition: Json) -> int:
        """Purges what passes, with its history. Returns how many versions and turns that was."""
        wanted = filters.parsed(condition)
        if not wanted.is_narrow:
            raise InvalidInputError(
                f"Nothing was deleted. Name a {_NAME_ONE}: neither no filter nor * means everything."
            )
        erased = sum(self._erase(owner, wanted) for owner in self._owners(wanted))
        if (
            not erased
            and not self.key.user
            and {name for name, _ in wanted.named} & {"user_id", "run_id"} == {"run_id"}
        ):
            erased = sum(self._erase(owner, wanted) for owner in self._everyone())  # the run is some user's
        return erased

    def delete_user(self, user: str) -> int:
        (owner,) = self._owners(filters.parsed({"user_id": [user]}))
        return len(self._service.purge(for_user=owner, user=owner)["ids"])

    def _job(self, id: str) -> Json:
        job = self._service.job(id)

        def results(memory: Memory) -> list[Json]:
            facts = (entry for entry in memory.list() if entry.id in job["facts"])
            return [_result(memory, fact, "UPDATE" if fact.supersedes else "ADD") for fact in facts]

        owner = next(filter(None, (self._teams.hosting.owner(self.key, fact) for fact in job["facts"])), None)
        found = self._read(owner, results) if owner else []
        return {"status": _STATUSES[job["state"]], "error": job["error"], "results": found}

    def _turns_between(self, first: str, last: str) -> Json:
        def results(memory: Memory) -> list[Json]:
            start, end = (memories.versions_of(memory, each)[0] for each in (first, last))
            turns = reversed(memory.list(thread=start.thread, kind=EPISODE))
            span = range(start.position or 0, (end.position or 0) + 1)
            return [_result(memory, turn, "ADD") for turn in turns if turn.position in span and is_shown(turn)]

        return {"status": "SUCCEEDED", "error": None, "results": self._read(self._owner_of(first), results)}

    def _erase(self, owner: str, wanted: Filter) -> int:
        def chosen(memory: Memory) -> tuple[set[str], bool]:
            entries = memory.list(all=True)
            latest = (each for each in entries if each.status.validity != "superseded")
            passing = (each for each in latest if wanted.passes(shown(memory, each)))
            ids = {old.id for each in passing for old in (memory.chain(each.id) if each.supersedes else [each])}
            return ids, len(ids) == len(entries)

        ids, is_everything = self._read(owner, chosen)
        if not ids:
            return 0
        if is_everything and wanted.named == {("user_id", owner)}:
            return self.delete_user(owner)
        return len(self._service.purge(*sorted(ids), for_user=owner)["ids"])

    def _read(self, owner: str, job: Callable[[Memory], T]) -> T:
        return self._service.read(job, {"for_user": owner})

    def _owner_of(self, id: str) -> str:
        if owner := self.key.user or self._teams.hosting.owner(self.key, id):
            return owner
        raise memories.not_found(id)

    def _owners(self, wanted: Filter) -> list[str]:
        """The users whose memories a filter is about. With no `user_id`, it is about none of the real ones."""
        for name, id in wanted.named:
            if name == "user_id" and id != ANY:
                self._check_user(id)
        if self.key.user:
            return [self.key.user]
        named = {(name, id) for name, id in wanted.named if name == "user_id" or not wanted.needs_user}
        if not named:
            raise InvalidInputError(f"Say whose memories are meant: filters must name a {_NAME_ONE}.")
        owners = {owner_for(name, id) for name, id in named if id != ANY}
        # Whether each wildcard is about the memories that have no user.
        if userless := {name != "user_id" for name, id in named if id == ANY}:
            owners.update(owner for owner in self._everyone() if owner.startswith(NO_USER) in userless)
        return sorted(owners)

    def _everyone(self) -> list[str]:
        found = self._teams.hosting.users(self.key, limit=MOST_USERS + 1)
        if len(found) > MOST_USERS:
            raise InvalidInputError(
                f"That would look at every user, and there are over {MOST_USERS:,}. Name a user_id."
            )
        return [*{names.DEFAULT_USER, *(user for _, user in found)}]  # whose files are the project's own

    def _entities_to_write(self, asked: Mem0Add) -> dict[str, str]:
        """The newest Python client's options have them in `filters`."""
        inner: Mapping[str, Any] = asked.filters or {}
        if inner.keys() - set(ENTITIES) or any(inner.get(name, id) != id for name, id in asked.entities().items()):
            raise InvalidInputError(f"In an add, filters may only give a {_NAME_ONE} that is not given beside it.")
        entities = {name: filters.entity_id(name, id) for name, id in {**inner, **asked.entities()}.items()}
        if self.key.user:
            entities.setdefault("user_id", self.key.user)
        if not entities or ANY in entities.values():
            raise InvalidInputError(f"Say whose memories these are: give a {_NAME_ONE}, and not *.")
        if "user_id" in entities:
            self._check_user(entities["user_id"])
        return entities

    def _check_user(self, user: str) -> None:
        if self.key.user not in (None, user):
            raise RefusedError("Refused: this key is bound to another user.", "policy")
        if user.startswith(NO_USER):
            raise InvalidInputError(f"A user_id cannot start with {NO_USER}, which is for memories that have no user.")


def _result(memory: Memory, entry: Entry, event: str) -> Json:
    result = shown(memory, entry)
    return result | {"event": event, "data": {"memory": result["memory"]}}


def _best(memory: Memory, *, query: str, wanted: Filter, count: int) -> list[Json]:
    """The user's best hits that pass. A score is the highest relevance from that hit down, so scores never rise."""
    k = count
    while True:
        hits = memory.recall(query, k=k, user=memory.user or "")
        whole = (memory.show(hit.id) if hit.excerpt else hit for hit in hits)
        pairs = ((hit, shown(memory, entry)) for hit, entry in zip(hits, whole, strict=True) if is_shown(hit))
        passing = [(hit, each) for hit, each in pairs if wanted.passes(each)]
        if len(passing) >= count or len(hits) < k or k == limits.HITS:
            break
        k = min(k * _WIDENING, limits.HITS)
    scores = [*accumulate((hit.relevance for hit, _ in reversed(passing)), max)][::-1]
    return [each | {"score": score} for (_, each), score in zip(passing, scores, strict=True)]
