"""Chat messages as JSON: the lists that model APIs take, and ChatGPT's and Claude's exports."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from keepfs.errors import InvalidInputError
from keepfs.gate.echoes import without_recalled
from keepfs.gate.secrets import withheld
from keepfs.model import names, users
from keepfs.model.offers import Place, Settled
from keepfs.sources.chat_exports import parts_of, without_markup
from keepfs.sources.json_records import records
from keepfs.sources.markdown import left_out
from keepfs.sources.units import Fields, Found, ImportContext, Turn, as_list, as_map, unreadable
from keepfs.text.messages import NOT_SPEECH, PIECE_CHARS, SPEAKERS, WHOLE_CHARS, text_of
from keepfs.text.passages import passages

_CONTENT_KEYS = ("content", "text", "value", "parts")
_THREAD_KEYS = ("thread", "thread_id", "conversation_id", "session_id")
_TIME_KEYS = ("timestamp", "created_at", "create_time", "created", "time", "date", "ts")


def read(path: str, context: ImportContext) -> Iterator[Found]:
    ungrouped = Thread(context, None)  # for messages that are records of their own
    for file, shown in parts_of(path):
        for number, record in records(file):
            if isinstance(record, InvalidInputError):
                yield (shown, number), record
            elif (messages := _messages(record)) is None:
                yield from ungrouped.add((shown, number), [record])
            else:
                about = as_map(record)
                thread = Thread(context, _first(about, (*_THREAD_KEYS, "id", "uuid")), about)
                yield from thread.add((shown, number), messages)


class Thread:
    """Turns the messages of one conversation into numbered episodes."""

    def __init__(self, context: ImportContext, name: object, about: dict[str, Any] | None = None) -> None:
        self._namespace = context.private_unless_asked
        self._user = users.named_in(about or {})
        self._name = name
        self._started = _first(about or {}, _TIME_KEYS)
        self._position = 0
        self._digest_so_far = ""

    def add(self, place: Place, messages: Iterable[object]) -> Iterator[Found]:
        for given in messages:
            message = {key.strip().lower(): value for key, value in as_map(given).items()}
            speaker = _first(message, ("role", "speaker", "sender", "from", "author"))
            speaker = as_map(speaker).get("role") or as_map(speaker).get("name") or speaker
            if not isinstance(speaker, str) or message.keys().isdisjoint((*_CONTENT_KEYS, "tool_calls")):
                if message.get("type") in (None, "message"):  # any other is a tool's call or result
                    yield place, unreadable('It is not a message, which needs a "role" and a "content".')
            elif speaker.strip().lower() not in NOT_SPEECH:
                yield from ((place, turn) for turn in self._turns(message, speaker.strip()))

    def _turns(self, message: dict[str, Any], role: str) -> Iterator[Any]:
        content = _first(message, _CONTENT_KEYS)
        said = text_of(as_map(content).get("parts") or content)
        name = message.get("name")
        speaker = name if isinstance(name, str) and name.strip() else SPEAKERS.get(role.lower(), role)
        speaker = re.sub(r"\s+", " ", speaker)
        at = _first(message, _TIME_KEYS) or self._started
        # A message with no id is identified by the conversation up to it, so a longer copy of a file adds only its end.
        self._digest_so_far = names.derived_id(ascii((self._digest_so_far, speaker, said, at)))
        self._name = self._name or f"chat-{self._digest_so_far}"
        thread = _first(message, _THREAD_KEYS) or self._name
        own_id = _first(message, ("id", "uuid"))
        fields = {
            "ref": own_id or f"{thread}:{self._position + 1}",
            "thread": thread,
            "created": at,
            "namespace": self._namespace,
            "author": speaker if speaker not in SPEAKERS.values() else None,
            "channel": "agent" if SPEAKERS.get(role.lower()) == "Assistant" else None,
        }
        if user := users.named_in(message) or self._user:
            fields |= {"namespace": None, "extra": {"user_id": user}}
        key = (thread, own_id or self._digest_so_far)
        parts = [(ascii((*key, said)), speaker, without_markup(said), fields)]
        for attached in map(as_map, as_list(message.get("attachments"))):
            if isinstance(content := attached.get("extracted_content"), str):
                # Whoever pasted it did not write it, so it is outside text.
                what = " ".join(str(attached.get("file_name") or "a text").split())[:100]
                outside = fields | {"channel": "external"}
                parts.append((ascii((*key, what, content)), f"{speaker} attached {what}", content, outside))
        for whole_key, label, text, given in parts:
            for turn in turns(whole_key, label, text, given | {"position": self._position + 1}):
                self._position += 1
                yield turn


def turns(key: str, speaker: str, said: str, fields: Fields) -> Iterator[Turn | Settled]:
    """A message as one episode, or as several if it is very long. Text that keepfs itself recalled is left out."""
    if not (text := without_recalled(said).strip()):
        return
    text, notice = withheld(text)
    if notice:
        yield left_out(notice)
    if len(text) <= WHOLE_CHARS:
        yield Turn(key=key, fields=fields | {"text": f"{speaker}: {text}"})
        return
    fields = {name: value for name, value in fields.items() if name != "id"}
    for at, piece in enumerate(passages(text, PIECE_CHARS)):
        more = {"text": f"{speaker}: {piece}", "position": fields["position"] + at}
        yield Turn(key=f"{key} {at}", fields=fields | more)


def _messages(record: object) -> list[object] | None:
    """The messages of a record that is a whole conversation. None if the record is itself a message."""
    if isinstance(record, list):
        return record
    about = as_map(record)
    if "mapping" in about:
        return _shown_branch(as_map(about["mapping"]), about.get("current_node"))
    lists = (key for key in ("messages", "chat_messages", "conversations") if key in about)
    return next((as_list(about[key]) for key in lists), None)


def _shown_branch(nodes: dict[str, Any], last: object) -> list[object]:
    """The messages that ChatGPT showed. Its export has every answer that was tried, so follow `last` to the root."""
    branch: dict[str, Any] = {}
    while isinstance(last, str) and last in nodes and last not in branch:
        branch[last] = nodes[last]
        last = as_map(nodes[last]).get("parent")
    messages = (
        as_map(as_map(node).get("message")) for node in (reversed(branch.values()) if branch else nodes.values())
    )
    return [
        message
        for message in messages
        if message
        and message.get("recipient", "all") == "all"
        and not as_map(message.get("metadata")).get("is_visually_hidden_from_conversation")
    ]


def _first(fields: dict[str, Any], keys: tuple[str, ...]) -> Any:
    """The value of the first of these keys that is not empty."""
    return next((fields[key] for key in keys if fields.get(key) not in (None, "", [])), None)
