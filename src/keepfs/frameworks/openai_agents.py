"""A session for the OpenAI Agents SDK. Each item of the chat is an episode, so past chats can be recalled."""

from __future__ import annotations

import asyncio
import threading
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

from keepfs.errors import InvalidInputError, KeepfsWarning, RefusedError
from keepfs.frameworks import _exact
from keepfs.frameworks._packages import needs
from keepfs.frameworks._places import folder_for, home
from keepfs.frameworks._redacting import Redactor
from keepfs.frameworks._transcript import from_episodes, to_episodes
from keepfs.gate.screening import screen
from keepfs.memory.facade import Memory
from keepfs.model.results import Entry
from keepfs.model.times import MICROSECOND, format_time, system_clock

with needs("openai-agents"):
    from agents import SessionSettings, TResponseInputItem, UserError
    from agents.memory.session_settings import resolve_session_limit

__all__ = ["KeepfsSession"]

T = TypeVar("T")

_LONGEST_ITEM_CHARS = 32 * 1024 * 1024
# A change reads the end of the chat first, and an application often makes a session for each request.
_ONE_AT_A_TIME = threading.Lock()


class KeepfsSession:
    """For `Runner.run(agent, text, session=...)`. A secret in an item is replaced by its kind, with a warning.

    The chat is a folder in `stores/openai-agents`, or `namespace`, or with `user` in `users/<user>/openai-agents`.
    """

    def __init__(
        self,
        session_id: str,
        memory: Memory,
        *,
        namespace: str | None = None,
        user: str | None = None,
        session_settings: SessionSettings | None = None,
    ) -> None:
        if not isinstance(session_id, str) or not session_id.strip():
            raise InvalidInputError("session_id must be a string that is not empty. It comes before the memory.")
        self.session_id = session_id
        self.session_settings = session_settings
        self._memory = memory
        self._thread = folder_for(session_id)
        self.namespace = f"{home(memory, 'openai-agents', namespace, user)}/{self._thread}"

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The latest `limit` items, oldest first."""
        limit = resolve_session_limit(limit, self.session_settings)
        return [item for item, _ in await _run(self._latest, None if limit is None or limit < 0 else limit)]

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Add them all, or if the policy refuses one, none."""
        if items and (kinds := await _run(self._add, list(items))):
            message = f"Redacted from the stored chat in {self.namespace}: {', '.join(sorted(kinds))}."
            warnings.warn(message, KeepfsWarning, stacklevel=2)

    async def pop_item(self) -> TResponseInputItem | None:
        return await _run(self._pop)

    async def clear_session(self) -> None:
        """Forget the chat. Its files stay until they are purged."""
        await _run(lambda: self._memory.forget(namespace=self.namespace, thread=self._thread))

    def _episodes(self, limit: int | None) -> list[Entry]:
        """Newest first, whatever their status."""
        return self._memory.list(namespace=self.namespace, thread=self._thread, all=True, limit=limit)

    def _latest(self, count: int | None) -> list[tuple[TResponseInputItem, list[Entry]]]:
        window = None if count is None else 2 * min(count, 10**6) + 8
        while True:
            episodes = self._episodes(window)
            groups = _by_item(episodes)
            items = [(from_episodes(parts), parts) for parts in groups]
            whole = [(cast(TResponseInputItem, item), parts) for item, parts in items if item is not None]
            if count is not None and len(whole) >= count:
                return whole[len(whole) - count :]
            if window is None or len(episodes) < window:
                break
            window *= 4
        for path in (parts[0].path for item, parts in items if item is None):
            warnings.warn(f"Skipped {path}: its item is broken or lacks a part. Forget it.", KeepfsWarning, 2)
        return whole

    def _add(self, items: list[TResponseInputItem]) -> set[str]:
        screen({"thread": self.session_id}, "allow")  # the gate sees only the folder's name
        redactor = Redactor(self._memory.config.get("gate.personal_data"))
        records = [record for item in items for record in to_episodes(_plain(item), redactor)]
        with _ONE_AT_A_TIME:
            place: dict[str, Any] = {"thread": self._thread}
            last = next(iter(self._episodes(1)), None)
            if last and last.created >= system_clock():  # the clock went back, or another machine's is ahead
                place["created"] = format_time(last.created + MICROSECOND)
            first = (last.position or 0) + 1 if last else 1
            placed = [record | place | {"position": number} for number, record in enumerate(records, first)]
            report = self._memory.import_(placed, namespace=self.namespace)
            if report.problems:
                ids = {record["id"] for record in records}
                if stored := [entry.id for entry in self._episodes(None) if entry.id in ids]:
                    self._memory.forget(*stored)
                raise RefusedError(report.problems[0].message)
        return redactor.kinds

    def _pop(self) -> TResponseInputItem | None:
        with _ONE_AT_A_TIME:
            for item, parts in self._latest(1):
                self._memory.forget(*(part.id for part in parts))
                return item
        return None


def _plain(item: object) -> dict[str, Any]:
    if not isinstance(item, dict):
        raise InvalidInputError(f"An item must be a dict, not {type(item).__name__}. Use its to_input_item().")
    if len(text := _exact.to_json(item, indent=None)) > _LONGEST_ITEM_CHARS:
        raise InvalidInputError(f"An item may have {_LONGEST_ITEM_CHARS:,} characters. Refer to a file by its id.")
    return dict(_exact.from_json(text))


def _by_item(episodes: list[Entry]) -> list[list[Entry]]:
    """Oldest first. A held tool result is out of recall but stays in its chat, or its call would have no answer."""
    groups: dict[str | None, list[Entry]] = {}
    for entry in reversed(episodes):
        if entry.status.lifecycle != "archived" and "parts" in _exact.details_of(entry):
            groups.setdefault(entry.ref, []).append(entry)
    return list(groups.values())


async def _run(job: Callable[..., T], *arguments: Any) -> T:
    try:
        return await asyncio.to_thread(job, *arguments)
    except (InvalidInputError, RefusedError) as error:
        raise UserError(str(error)) from error
