"""A session for the OpenAI Agents SDK. Each item of the chat is an episode, so past chats can be recalled."""

from __future__ import annotations

import asyncio
import json
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import Any, TypeVar, cast

from keepfs.errors import InvalidInputError, KeepfsWarning, RefusedError
from keepfs.extras import needs_framework
from keepfs.frameworks import _shelf
from keepfs.frameworks._shelf import folder_for, home
from keepfs.gate.personal import find_personal
from keepfs.gate.screen import screen
from keepfs.gate.secrets import Finding, find_secrets
from keepfs.memory.facade import Memory
from keepfs.model import names
from keepfs.model.results import Entry
from keepfs.model.times import MICROSECOND, format_time, system_clock
from keepfs.model.users import NOT_GIVEN

with needs_framework("openai-agents"):
    from agents import SessionSettings, TResponseInputItem, UserError
    from agents.memory.session_settings import resolve_session_limit

__all__ = ["KeepfsSession"]

T = TypeVar("T")
Item = dict[str, Any]
"""An item of the Responses API."""
Steps = Sequence[str | int]
"""A path of keys and indexes into an item."""

# The places where an item may hold its words, in the order in which they are tried.
_WORDS_AT: tuple[Steps, ...] = (("content",), ("content", 0, "text"), ("output",), ("arguments",))
_PART_CHARS = 50_000  # fits a memory even if every character has to be escaped
_REST_CHARS = 4_000  # the most of an item that is kept in `extra`
_LAST_BREAK = re.compile(r".*\s", re.DOTALL)
_CIPHERTEXT = "encrypted_content"
_ROLES = ("user", "assistant", "system", "developer")
_LONGEST_ITEM_CHARS = 32 * 1024 * 1024


class KeepfsSession:
    """A session for `Runner.run(agent, text, session=...)`. A secret is replaced by its kind, with a warning.

    The chat is a folder in `namespace`, or with `user` in `users/<user>/openai-agents`, or else in
    `stores/openai-agents`.
    """

    def __init__(
        self,
        session_id: str,
        memory: Memory,
        *,
        namespace: str | None = None,
        user: str = NOT_GIVEN,
        session_settings: SessionSettings | None = None,
    ) -> None:
        if not isinstance(session_id, str) or not session_id.strip():
            raise InvalidInputError("The first argument, session_id, must be a string that is not empty.")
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
        """Add all of the items, or none if the policy refuses one."""
        if not items:
            return
        if kinds := await _run(self._add, list(items)):
            message = f"Redacted from the stored chat in {self.namespace}: {', '.join(sorted(kinds))}."
            warnings.warn(message, KeepfsWarning, stacklevel=2)

    async def pop_item(self) -> TResponseInputItem | None:
        return await _run(self._pop)

    async def clear_session(self) -> None:
        """Forget the chat. Its files stay until they are purged."""
        await _run(lambda: self._memory.forget(namespace=self.namespace, thread=self._thread))

    def _episodes(self, limit: int | None) -> list[Entry]:
        """The chat's episodes, newest first, whatever their status."""
        return self._memory.list(namespace=self.namespace, thread=self._thread, all=True, limit=limit)

    def _as_corrected(self, episodes: list[Entry]) -> list[Entry]:
        """Each episode's latest version, in the place of the first one."""

        def latest(first: Entry) -> Entry:
            versions = self._memory.chain(first.id) if first.superseded_by else []
            in_force = {id for version in versions for id in version.superseded_by}  # a held correction is not
            return next((version for version in reversed(versions) if version.id in in_force), first)

        return [latest(episode) for episode in episodes if not episode.supersedes]

    def _last_added(self) -> Entry | None:
        """The episode at the end of the chat. A correction may be newer, but belongs further up."""
        episodes = self._episodes(1)
        if episodes and episodes[0].supersedes:
            episodes = self._episodes(None)
        return next((episode for episode in episodes if not episode.supersedes), None)

    def _latest(self, count: int | None) -> list[tuple[TResponseInputItem, list[Entry]]]:
        """The last `count` whole items, oldest first, each with its episodes. None means all of them."""
        window = None if count is None else 2 * min(count, 10**6) + 8
        while True:
            episodes = self._episodes(window)
            groups = _by_item(self._as_corrected(episodes))
            items = [(_from_episodes(parts), parts) for parts in groups]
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
        """Store the items, and return the kinds of secrets and personal data that were redacted."""
        screen({"thread": self.session_id}, "allow")  # the gate sees only the folder's name
        redactor = _Redactor(self._memory.config.get("gate.personal_data"))
        records = [record for item in items for record in _to_episodes(_plain(item), redactor)]
        with self._memory.exclusively():
            place: dict[str, Any] = {"thread": self._thread}
            last = self._last_added()
            if last and last.created >= system_clock():  # the clock went back, or another machine's is ahead
                place["created"] = format_time(last.created + MICROSECOND)
            first = (last.position or 0) + 1 if last else 1
            placed = [record | place | {"position": number} for number, record in enumerate(records, first)]
            report = self._memory.import_(placed, namespace=self.namespace, durable=True)
            if report.problems:
                ids = {record["id"] for record in records}
                if stored := [entry.id for entry in self._episodes(None) if entry.id in ids]:
                    self._memory.forget(*stored)
                raise RefusedError(report.problems[0].message)
        return redactor.kinds

    def _pop(self) -> TResponseInputItem | None:
        with self._memory.exclusively():
            for item, parts in self._latest(1):
                self._memory.forget(*(part.id for part in parts))
                return item
        return None


def _plain(item: object) -> dict[str, Any]:
    if not isinstance(item, dict):
        raise InvalidInputError(f"An item must be a dict, not {type(item).__name__}. Use its to_input_item().")
    if len(text := _shelf.to_json(item, indent=None)) > _LONGEST_ITEM_CHARS:
        raise InvalidInputError(f"An item may have {_LONGEST_ITEM_CHARS:,} characters. Refer to a file by its id.")
    return dict(_shelf.from_json(text))


def _by_item(episodes: list[Entry]) -> list[list[Entry]]:
    """Group episodes by the item that they are parts of, oldest first.

    A held tool result is out of recall but stays in its chat, since its call would otherwise have no answer.
    """
    groups: dict[str | None, list[Entry]] = {}
    for entry in reversed(episodes):
        if entry.status.lifecycle != "archived" and "parts" in _shelf.details_of(entry):
            groups.setdefault(entry.ref, []).append(entry)
    return list(groups.values())


async def _run(job: Callable[..., T], *arguments: Any) -> T:
    try:
        return await asyncio.to_thread(job, *arguments)
    except (InvalidInputError, RefusedError) as error:
        raise UserError(str(error)) from error


def _to_episodes(item: Item, redactor: _Redactor) -> list[dict[str, Any]]:
    """An item as records for `import_`: one, or several that share a `ref` if the item is large.

    The text is `user: what was said`, and the rest of the item is in `extra`. If the item has no words, or the rest
    is large, the text is the whole item as JSON.
    """
    spaced = _spaced_ciphertext(item)
    item = redactor.value(item | spaced)
    rest = deepcopy(item)
    steps = next((steps for steps in _WORDS_AT if isinstance(_reach(item, steps), str)), ())
    if steps:
        _reach(rest, steps[:-1])[steps[-1]] = None
    rest_json = _shelf.to_json(rest, indent=None)
    shape: dict[str, Any] = {}
    if steps and len(rest_json) <= _REST_CHARS:
        text = _reach(item, steps)
        shape = {"item": rest_json.encode(errors="backslashreplace").decode(), "at": [*steps]}
    else:
        text = _shelf.to_json(item)
    speaker, channel = _origin(item)
    parts = list(_split(text))
    ref = names.new_id()
    records = []
    for number, part in enumerate(parts):
        if shape:  # Once cut and put after a speaker's name, other words may look like a secret to the gate.
            part = redactor.text(part, f"{speaker}: ")
        details = {} if number else {**shape, "spaced": bool(spaced)}
        body, extra = _shelf.pack(part, speaker=speaker, parts=len(parts), **details)
        records.append(
            {"id": names.new_id(), "ref": ref, "text": f"{speaker}: {body}", "channel": channel, "extra": extra}
        )
    return records


def _from_episodes(parts: Sequence[Entry]) -> Item | None:
    """Rebuild an item from its episodes. None if a part is missing, or an edit by hand broke it."""
    shape = _shelf.details_of(parts[0])
    if shape.get("parts") != len(parts):
        return None
    text = "".join(_shelf.unpack(part, part.text.removeprefix(f"{shape.get('speaker')}: ")) for part in parts)
    try:
        item = _shelf.from_json(shape.get("item", text))
        if "item" in shape:
            _reach(item, shape["at"][:-1])[shape["at"][-1]] = text
        if shape.get("spaced"):
            item[_CIPHERTEXT] = "".join(str(item[_CIPHERTEXT]).split())
    except (ValueError, TypeError, LookupError):
        return None
    return item if isinstance(item, dict) else None


def _spaced_ciphertext(item: Item) -> Item:
    """The item's encrypted reasoning with spaces put in, if it looks like a secret. Otherwise an empty dict.

    Ciphertext can look like a key by chance, and would be useless once redacted.
    """
    text = item.get(_CIPHERTEXT) if item.get("type") in ("reasoning", "compaction") else None
    if isinstance(text, str) and re.fullmatch(r"[\w=-]{200,}", text) and find_secrets(text):
        return {_CIPHERTEXT: " ".join(re.findall(".{1,12}", text))}
    return {}


def _reach(value: Any, steps: Steps) -> Any:
    """The value at a path, or None if there is none."""
    try:
        for step in steps:
            value = value[step]
    except (TypeError, LookupError):
        return None
    return value


def _origin(item: Item) -> tuple[str, str]:
    """The speaker and the channel of an item. A tool's result counts as neither the user's nor the agent's words."""
    if (role := item.get("role")) in _ROLES:
        return str(role), "user" if role == "user" else "agent"
    is_own = item.get("type") in ("function_call", "custom_tool_call", "reasoning", "compaction")
    return ("assistant", "agent") if is_own else ("tool", "tool")


def _split(text: str) -> Iterator[str]:
    """Cut a long text into parts, between words where possible, so that search still finds each word."""
    start = 0
    while len(text) - start > _PART_CHARS:
        space = _LAST_BREAK.match(text, start + _PART_CHARS // 2, start + _PART_CHARS)
        end = space.end() if space else start + _PART_CHARS
        yield text[start:end]
        start = end
    yield text[start:]


class _Redactor:
    """Replaces what the gate would refuse in a JSON value by its kind, and keeps the value's shape."""

    def __init__(self, personal_data: str) -> None:
        self._finders = [find_secrets] if personal_data == "allow" else [find_secrets, find_personal]
        self.kinds: set[str] = set()
        """The kinds that have been replaced so far."""

    def value(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {self.text(name): self.value(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, str):
            value = self.text(self._within_json(value))
        elif type(value) is not int:
            return value
        # A value may be recognised as a secret only by its key, as in "password": "hunter2".
        text = self.text(str(value), f'"{key}": "', '"')
        return value if text == str(value) else text

    def text(self, text: str, before: str = "", after: str = "") -> str:
        """Redact a text. `before` and `after` are context for finding secrets, and are not returned."""
        for find in self._finders:
            for found in reversed(find(f"{before}{text}{after}")):
                text = self._without(found, text, len(before))
        return text

    def _without(self, found: Finding, text: str, offset: int) -> str:
        if found.end <= offset:
            return text
        self.kinds.add(found.kind)
        return f"{text[: max(0, found.start - offset)]}[{found.kind}]{text[found.end - offset :]}"

    def _within_json(self, text: str) -> str:
        """Redact inside a string that holds JSON, such as a tool's arguments, so that it stays valid JSON."""
        if not text.startswith(("{", "[")):
            return text
        try:
            inner = json.loads(text)
            redacted = self.value(inner)
        except (ValueError, RecursionError):
            return text
        return text if redacted == inner else json.dumps(redacted, ensure_ascii=False)
