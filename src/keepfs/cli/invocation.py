"""One run of one command (its options, its console and the store that it opens), and helpers to declare commands.

An option's `dest` is the name of the argument that it fills. That is how an error about the argument comes to name the
option.
"""

from __future__ import annotations

import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Mapping
from typing import Any, cast

from keepfs import Memory
from keepfs.cli.console import Console
from keepfs.cli.relay import Call
from keepfs.errors import InvalidInputError
from keepfs.model import limits
from keepfs.model.filters import Filters
from keepfs.model.record import KINDS

Action = tuple[Callable[["Invocation"], int | None], str, str]
"""One action of a command: its function, its arguments as in `ID [PATH]` or `ID...`, and its summary."""


class Invocation:
    def __init__(self, options: Namespace, console: Console, line: Call, *, personal: bool = False) -> None:
        self.line = line
        self._personal = personal
        self.options = options
        self.console = console
        self.root: str | None = getattr(options, "root", None)
        self.agent: str | None = getattr(options, "agent", None)
        self._memory: Memory | None = None
        if self.root == "":
            raise InvalidInputError("--root is empty. Give a folder, or leave it out.")

    @property
    def memory(self) -> Memory:
        """The store, opened on first use."""
        if not self._memory:
            self._memory = Memory.open(
                self.root,
                agent=self.agent,
                search=self.root is None,
                personal=self._personal,
                for_person=True,
                on_warning=self.console.warn,
                on_progress=self.console.progress,
            )
            self.line.opened(self._memory)
        return self._memory

    @property
    def filters(self) -> Filters:
        filters = self.given(*Filters.__annotations__)
        for name, text in getattr(self.options, "field", None) or ():
            filters.setdefault("extra", {}).setdefault(name, []).extend(_readings(text))
        return cast(Filters, filters)

    def hint_at_users(self) -> str:
        """A sentence for an empty result, if the filters left out users who have memories."""
        if self.filters.keys() & {"user", "all_users", "namespace"} or not self.memory.folders.exists("users"):
            return ""
        return " Users' memories are read with --user NAME or --all-users."

    def start_download(self) -> None:
        """For a person who is setting up: have the model ready by their first recall."""
        if self.console.is_terminal and self.memory.hooks.start_download():
            self.console.note("The model for recall by meaning is being downloaded, once, in the background.")

    def given(self, *names: str) -> dict[str, Any]:
        """The named options that were given, as keyword arguments."""
        return {name: value for name in names if (value := getattr(self.options, name, None)) is not None}

    def text(self, argument: str) -> str:
        """The argument itself, or standard input if the argument is `-`."""
        if argument != "-":
            return argument
        from keepfs.system.files import decode

        data = sys.stdin.buffer.read(2 * limits.TEXT_BYTES + 3)
        if len(data) > 2 * limits.TEXT_BYTES + 2:
            raise InvalidInputError(f"The input is over the limit of {limits.TEXT_BYTES // 1024} KiB. Split it.")
        return decode(data)

    def look_again(self) -> None:
        """Have `memory` search for the store anew, since `init` may have run."""
        self.close()
        self._memory = None

    def close(self) -> None:
        if self._memory:
            self._memory.close()


def declare(parser: ArgumentParser, run: Callable[[Invocation], int | None], *examples: str) -> None:
    """Set a command's function, which may return an exit status, and the examples at the end of its help."""
    parser.set_defaults(run=run)
    parser.epilog = "examples:\n" + "\n".join(f"  {example}" for example in examples)


def declare_actions(
    parser: ArgumentParser, actions: Mapping[str, Action], *examples: str, only_with: Mapping[str, str] | None = None
) -> None:
    """Declare a command that has actions, of which the first is the default.

    `only_with` maps an option's `dest` to the one action that takes it.
    """

    def run(call: Invocation) -> int | None:
        name = call.options.action
        act, usage, _ = actions[name]
        if not _fits(usage, len(call.options.arguments)):
            form = f"{parser.prog} {name} {usage}".strip()
            raise InvalidInputError(f"Use `{form}`. Quote a text of several words.")
        for option, action in (only_with or {}).items():
            if action != name and getattr(call.options, option) != parser.get_default(option):
                raise InvalidInputError(f"{option} goes only with `{parser.prog} {action}`.").about(option)
        return act(call)

    declare(parser, run, *examples)
    lines = (f"  {f'{name} {usage}':<28}{summary}" for name, (_, usage, summary) in actions.items())
    parser.description = "\n".join([f"{parser.description}\n\nactions:", *lines])
    parser.usage = f"{parser.prog} [ACTION] [ARGUMENTS] [options]"
    default = next(iter(actions))
    parser.add_argument(
        "action", nargs="?", default=default, choices=actions, metavar="ACTION", help=f"see above ({default})"
    )
    parser.add_argument("arguments", nargs="*", metavar="ARGUMENTS", help="the action's arguments")


def _fits(usage: str, count: int) -> bool:
    """Whether an action with this usage takes that many arguments."""
    words = usage.split()
    required = [word for word in words if not word.startswith("[")]
    return count >= len(required) and (count <= len(words) or usage.endswith("..."))


def named_value(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not (name and value):
        raise ArgumentTypeError("give a name and a value, as in plan=pro")
    return name, value


def _readings(text: str) -> list[object]:
    """A field's value as text, and as the number or boolean that it spells. A command line cannot tell them apart."""
    if re.fullmatch(r"true|false|-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?", text):
        import json

        return [text, json.loads(text)]
    return [text]


def add_filters(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("filters")
    group.add_argument("--kind", action="append", help=f"{', '.join(KINDS)}; repeat for any of several")
    group.add_argument("--tag", action="append", help="repeat to require several")
    group.add_argument(
        "--namespace", action="append", help="this namespace and those inside it, such as shared/billing"
    )
    group.add_argument("--author", action="append", metavar="NAME", help="who wrote it")
    group.add_argument("--user", metavar="NAME", help="only this user's memories")
    group.add_argument("--all-users", action="store_true", default=None, help="every user's memories too")
    group.add_argument("--ref", action="append", help="only what has this id of your own")
    group.add_argument("--thread", help="only this conversation")
    group.add_argument(
        "--field", action="append", type=named_value, metavar="NAME=VALUE", help="only what has this field of your own"
    )
    group.add_argument("--file", metavar="PATH", help="only what is anchored to this file, or applies to it")
    group.add_argument("--since", metavar="DATE", help="written on or after")
    group.add_argument("--until", metavar="DATE", help="written on or before")
