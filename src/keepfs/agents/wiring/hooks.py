"""Hooks in a JSON config: a handler for each event, among whatever others are there."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from keepfs.agents.hosts import Event
from keepfs.agents.wiring import launcher
from keepfs.agents.wiring.jsonc import Document, Keys
from keepfs.agents.wiring.launcher import Words
from keepfs.agents.wiring.parts import Part, Wish


@dataclass(frozen=True)
class HookLists(Part):
    grouped: bool = True
    """Whether an event lists groups of handlers, each under a matcher. A file of flat lists states a version."""
    fixed: tuple[tuple[str, str], ...] = (("type", "command"),)

    def add(self, text: str, wish: Wish) -> str:
        document = Document(text)
        if not self.grouped and document.get("version") is None:
            document.set(("version",), 1)
        while retired := next((keys for keys, words in self._ours(document) if not self.event_of(words)), None):
            self._delete(document, retired)
        for keys, words in list(self._ours(document)):  # all but the launcher may be the user's own tuning
            old, start = document.get(*keys, "command"), launcher.launcher_of(words, "hook")
            line = old if isinstance(old, str) else launcher.quote(words)
            document.set((*keys, "command"), launcher.relaunched(line, start, wish.launcher))
        for event in self.lacking(document.text):
            command = launcher.quote([*wish.launcher, "hook", self.host.name, event.name])
            document.append(("hooks", event.name), self._entry(event, command))
        return document.text

    def remove(self, text: str) -> str:
        document = Document(text)
        if not self.commands(text):
            return text
        while found := next(self._ours(document), None):
            self._delete(document, found[0])
        if not self.grouped and document.get() == {"version": 1}:
            document.delete(("version",))
        return document.remainder()

    def commands(self, text: str) -> list[Words]:
        return [words for _, words in self._ours(Document(text))]

    def foreign_commands(self, text: str) -> list[Words]:
        every = (launcher.split(command) for _, command in self._handlers(Document(text)))
        return [words for words in every if not self._is_ours(words) and self._looks_ours(words)]

    def is_in(self, text: str) -> bool:
        return bool(self._hooked(text))

    def lacking(self, text: str) -> list[Event]:
        hooked = self._hooked(text)
        return [event for event in self.host.events if event.name not in hooked]

    def event_of(self, words: Words) -> Event | None:
        return self.host.event("".join(_operands(words)[2:3]))

    def faults(self, text: str) -> list[str]:
        return ["disableAllHooks is set, so no hook runs. Take it out."] * (
            Document(text).get("disableAllHooks") is True
        )

    def cautions(self, text: str) -> list[str]:
        lines = (command for _, command in self._handlers(Document(text)))
        is_joined = any(self._is_ours(words) for line in lines for words in launcher.split_joined(line))
        return ["A hook joins keepfs to another command, so keepfs neither edits nor checks it."] * is_joined

    def _entry(self, event: Event, command: str) -> dict[str, Any]:
        handler = {**dict(self.fixed), "command": command, "timeout": self.host.timeout(event)}
        matcher = {"matcher": event.matcher} if event.matcher else {}
        return {**matcher, "hooks": [handler]} if self.grouped else {**handler, **matcher}

    def _handlers(self, document: Document) -> Iterator[tuple[Keys, object]]:
        events = document.get("hooks")
        for name, entries in events.items() if isinstance(events, dict) else ():
            for at, entry in _objects(entries):
                inner = [(("hooks", n), handler) for n, handler in _objects(entry.get("hooks"))]
                for keys, handler in inner if self.grouped else [((), entry)]:
                    yield ("hooks", name, at, *keys), handler.get("command")

    def _ours(self, document: Document) -> Iterator[tuple[Keys, Words]]:
        every = ((keys, launcher.split(command)) for keys, command in self._handlers(document))
        return ((keys, words) for keys, words in every if self._is_ours(words))

    def _is_ours(self, words: Words) -> bool:
        return _operands(words)[:2] == ("hook", self.host.name)

    def _looks_ours(self, words: Words) -> bool:
        given = launcher.operands(words)
        return given[-3:-1] == ("hook", self.host.name) and bool(self.host.event(given[-1]))

    def _hooked(self, text: str) -> set[object]:
        """The events on which keepfs runs, alone or joined to another command."""
        return {
            keys[1]
            for keys, command in self._handlers(Document(text))
            if any(map(self._is_ours, [launcher.split(command), *launcher.split_joined(command)]))
        }

    def _delete(self, document: Document, keys: Keys) -> None:
        is_alone = self.grouped and len(document.get(*keys[:-1])) == 1
        document.delete(keys[:-2] if is_alone else keys)


def _operands(words: Words) -> Words:
    start = launcher.launcher_of(words, "hook")
    return tuple(map(str.lower, launcher.operands(words[len(start) :]))) if start else ()


def _objects(items: object) -> list[tuple[int, dict[str, Any]]]:
    return [(at, item) for at, item in enumerate(items) if isinstance(item, dict)] if isinstance(items, list) else []
