"""keepfs's hooks in a host's JSON config: one handler for each event, beside any others that are there."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from keepfs.agents.hosts import Event, Moment
from keepfs.agents.wiring import launcher
from keepfs.agents.wiring.jsonc import Document, Keys
from keepfs.agents.wiring.launcher import Words
from keepfs.agents.wiring.parts import Part, Wish

_GUARD = "; exit 0"  # bash and PowerShell read this alike
# Earlier versions wrote these after a tool. Any other matcher is the user's choice, and is kept.
_FORMER_MATCHERS = (
    "Read|Edit|MultiEdit|Write|NotebookEdit|Bash",
    "Bash|apply_patch",
    "read_file|write_file|replace|run_shell_command",
)


@dataclass(frozen=True)
class HookLists(Part):
    grouped: bool = True
    """Whether an event lists groups of handlers, each under a matcher. If not, the file also needs a `version`."""
    fixed: tuple[tuple[str, str], ...] = (("type", "command"),)
    """Keys and values that every new handler gets."""
    guarded: tuple[Moment, ...] = ()
    """The moments at which a host takes a failed hook for a refusal. A teammate who lacks keepfs must still get by."""

    def add(self, text: str, wish: Wish) -> str:
        document = Document(text)
        if not self.grouped and document.get("version") is None:
            document.set(("version",), 1)
        while retired := self._first_retired(document):
            self._delete(document, retired)
        for keys, words in list(self._ours(document)):
            self._renew(document, keys, words, wish)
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
        """The host's events for which this file does not run keepfs."""
        hooked = self._hooked(text)
        return [event for event in self.host.events if event.name not in hooked]

    def faults(self, text: str) -> list[str]:
        if Document(text).get("disableAllHooks") is True:
            return ["disableAllHooks is set, so no hook runs. Take it out."]
        return []

    def cautions(self, text: str) -> list[str]:
        lines = (command for _, command in self._handlers(Document(text)))
        if any(self._is_ours(words) for line in lines for words in launcher.split_joined(line)):
            return ["A hook joins keepfs to another command, so keepfs neither edits nor checks it."]
        return []

    def _renew(self, document: Document, keys: Keys, words: Words, wish: Wish) -> None:
        """Replace a handler's launcher, and no more than is keepfs's own, since the user may have tuned the rest."""
        old = document.get(*keys, "command")
        line = old if isinstance(old, str) else launcher.quote(words)
        new = launcher.relaunched(line.removesuffix(_GUARD), launcher.launcher_of(words, "hook"), wish.launcher)
        event = self.host.event(_operands(words)[2])
        is_guarded = line.endswith(_GUARD) or (event and event.moment in self.guarded)
        document.set((*keys, "command"), new + _GUARD if is_guarded else new)
        if self.grouped and event and event.moment == "tool":
            group = document.get(*keys[:-2])
            if len(group["hooks"]) == 1 and group.get("matcher") in _FORMER_MATCHERS:
                document.set((*keys[:-2], "matcher"), event.matcher)

    def _first_retired(self, document: Document) -> Keys | None:
        """The place of a keepfs handler whose event keepfs does not answer."""
        for keys, words in self._ours(document):
            operands = _operands(words)
            if len(operands) < 3 or not self.host.event(operands[2]):
                return keys
        return None

    def _entry(self, event: Event, command: str) -> dict[str, Any]:
        command += _GUARD if event.moment in self.guarded else ""
        handler = {**dict(self.fixed), "command": command, "timeout": self.host.timeout(event)}
        matcher = {"matcher": event.matcher} if event.matcher else {}
        return {**matcher, "hooks": [handler]} if self.grouped else {**handler, **matcher}

    def _handlers(self, document: Document) -> Iterator[tuple[Keys, object]]:
        """The place and the command of every handler in the file."""
        events = document.get("hooks")
        if not isinstance(events, dict):
            return
        for name, entries in events.items():
            for at, entry in _objects(entries):
                if self.grouped:
                    for number, handler in _objects(entry.get("hooks")):
                        yield ("hooks", name, at, "hooks", number), _command(handler)
                else:
                    yield ("hooks", name, at), _command(entry)

    def _ours(self, document: Document) -> Iterator[tuple[Keys, Words]]:
        """The place and the words of each handler that runs `keepfs hook` for this host."""
        every = ((keys, launcher.split(command)) for keys, command in self._handlers(document))
        return ((keys, words) for keys, words in every if self._is_ours(words))

    def _is_ours(self, words: Words) -> bool:
        return _operands(words)[:2] == ("hook", self.host.name)

    def _looks_ours(self, words: Words) -> bool:
        """Whether the words end in `hook HOST EVENT`, whichever program they start."""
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
        """Delete a handler, and its group if it was the only one there."""
        is_alone = self.grouped and len(document.get(*keys[:-1])) == 1
        document.delete(keys[:-2] if is_alone else keys)


def _command(handler: dict[str, Any]) -> object:
    command = handler.get("command")
    return command.removesuffix(_GUARD) if isinstance(command, str) else command


def _operands(words: Words) -> Words:
    """The words after the launcher of a `keepfs hook` command, in lower case and without options."""
    start = launcher.launcher_of(words, "hook")
    return tuple(map(str.lower, launcher.operands(words[len(start) :]))) if start else ()


def _objects(items: object) -> list[tuple[int, dict[str, Any]]]:
    """The JSON objects in a list, each with its index. Anything but a list has none."""
    return [(at, item) for at, item in enumerate(items) if isinstance(item, dict)] if isinstance(items, list) else []
