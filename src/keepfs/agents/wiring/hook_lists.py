"""Hooks in a JSON config: one handler for each event, among whatever others are there."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from keepfs.agents.hosts import Event
from keepfs.agents.wiring import launcher
from keepfs.agents.wiring.json_edits import Document, Keys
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
        while surplus := self._surplus(document):
            self._delete(document, surplus)
        for event in self.host.events:
            command = launcher.quote([*wish.launcher, "hook", self.host.name, event.name])
            keys = next((keys for keys, _ in self._ours(document) if keys[1] == event.name), None)
            if keys:  # the user may have tuned its timeout or its matcher
                document.set((*keys, "command"), command)
            else:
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

    def cautions(self, text: str) -> list[str]:
        return ["disableAllHooks is set, so no hook runs."] * (Document(text).get("disableAllHooks") is True)

    def _entry(self, event: Event, command: str) -> dict[str, Any]:
        handler = {**dict(self.fixed), "command": command, "timeout": self.host.timeout(event)}
        matcher = {"matcher": event.matcher} if event.matcher else {}
        return {**matcher, "hooks": [handler]} if self.grouped else {**handler, **matcher}

    def _ours(self, document: Document) -> Iterator[tuple[Keys, Words]]:
        events = document.get("hooks")
        for name, entries in events.items() if isinstance(events, dict) else ():
            for at, entry in _objects(entries):
                inner = [(("hooks", n), handler) for n, handler in _objects(entry.get("hooks"))]
                for keys, handler in inner if self.grouped else [((), entry)]:
                    words = launcher.split(handler.get("command"))
                    if launcher.launcher_of(words, "hook") and words[-3:-1] == ("hook", self.host.name):
                        yield ("hooks", name, at, *keys), words

    def _surplus(self, document: Document) -> Keys:
        """A second handler for one event, or one for an event that keepfs does not answer."""
        wanted: set[object] = {event.name for event in self.host.events}
        for keys, _ in self._ours(document):
            if keys[1] not in wanted:
                return keys
            wanted.remove(keys[1])
        return ()

    def _delete(self, document: Document, keys: Keys) -> None:
        is_alone = self.grouped and len(document.get(*keys[:-1])) == 1
        document.delete(keys[:-2] if is_alone else keys)


def _objects(items: object) -> list[tuple[int, dict[str, Any]]]:
    return [(at, item) for at, item in enumerate(items) if isinstance(item, dict)] if isinstance(items, list) else []
