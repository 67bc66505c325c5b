"""`completion`: a script that shtab makes from the parsers, so that pressing Tab starts no Python."""

from __future__ import annotations

from argparse import Action, ArgumentParser

import shtab

from keepfs.cli.app import COMMANDS, Parser, command_parser, top_parser
from keepfs.cli.invocation import Invocation, declare
from keepfs.model.record import CHANNELS, KINDS
from keepfs.recall.tasks import TASKS
from keepfs.store.config import MODES, SETTINGS

_SHELLS = ("bash", "zsh", "fish")
# Values that the parsers do not list as choices, because `Memory` checks them with a better message.
_VALUES = {"--kind": KINDS, "--channel": CHANNELS, "--mode": MODES, "--task-type": TASKS, "KEY": SETTINGS}
_TREE_COMMANDS = ("ls", "cat", "write")
_ACTIONS_ON_FILES = ("admin", "connector", "disk")


def declare_completion(parser: ArgumentParser) -> None:
    declare(
        parser,
        completion,
        'eval "$(keepfs completion bash)"   # in this shell only',
        "keepfs completion bash > ~/.local/share/bash-completion/completions/keepfs",
        "keepfs completion zsh > ~/.zfunc/_keepfs   # a folder on your fpath",
        "keepfs completion fish > ~/.config/fish/completions/keepfs.fish",
    )
    parser.add_argument("shell", metavar="SHELL", choices=_SHELLS, help=", ".join(_SHELLS))


def completion(call: Invocation) -> None:
    script = shtab.complete(_whole_parser(), call.options.shell)
    call.console.result({"text": script}, lambda: script)


def _whole_parser() -> ArgumentParser:
    """One parser with every command as a subcommand, which is what shtab reads."""
    whole = top_parser()
    _offer_values(whole, "")
    commands = whole.add_subparsers(prog="keepfs", parser_class=ArgumentParser)
    for name, (_, summary) in COMMANDS.items():
        parser = command_parser(name)
        _offer_values(parser, name)
        commands.add_parser(name, help=summary, parents=[parser], add_help=False)
    return whole


def _offer_values(parser: Parser, command: str) -> None:
    """Tell shtab what to complete for each argument: a list of values, files or folders."""
    for action in parser.actions:
        name = action.option_strings[-1] if action.option_strings else str(action.metavar)
        if values := _VALUES.get(name):
            action.choices = list(values)
        elif action.choices:
            action.choices = list(action.choices)  # shtab would take a mapping for a set of subcommands
        elif paths := _paths_for(action, command):
            vars(action)["complete"] = paths


def _paths_for(action: Action, command: str) -> object:
    """shtab's marker for completing folders or files, or None if the argument is not a path on this machine."""
    if action.metavar == "DIR":
        return shtab.DIRECTORY
    is_file = (
        str(action.metavar).startswith("FILE")
        or (action.metavar == "PATH" and command not in _TREE_COMMANDS)
        or (action.metavar == "ARGUMENTS" and command in _ACTIONS_ON_FILES)
    )
    return shtab.FILE if is_file else None
