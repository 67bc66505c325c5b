"""Find the command, run it, and turn errors into a message and an exit status."""

from __future__ import annotations

import argparse
import os
import sys
from functools import cache
from importlib import import_module
from typing import NoReturn

from keepfs import __version__
from keepfs.cli.console import Console
from keepfs.cli.invocation import Invocation
from keepfs.cli.relay import Call, command_at
from keepfs.errors import InvalidInputError, KeepfsError

# Each command's module and summary, under the job that it does. Only the module of the command that runs is imported.
GROUPS = {
    "Everyday": {
        "setup": ("wiring", "give your coding agents a memory, in every project"),
        "init": ("store", "create a store in this project"),
        "remember": ("remember", "store one fact, decision or preference"),
        "recall": ("recall", "find the memories that answer a query"),
        "context": ("recall", "print a briefing for an agent's prompt"),
        "list": ("show", "list memories, newest first"),
        "show": ("show", "print one memory in full, with its history"),
        "edit": ("remember", "correct a memory's text, or change its tags, kind or other details"),
        "forget": ("remember", "take memories out of recall, recoverably"),
        "undo": ("remember", "take back a memory, and bring back what it replaced"),
        "restore": ("remember", "bring back forgotten memories"),
        "share": ("remember", "give a local or personal memory to the team"),
        "status": ("store", "say what the store holds"),
        "ui": ("ui", "open the memory in a browser"),
    },
    "Connect agents": {
        "generate": ("generate", "wire an agent host to this store: rules, hooks and MCP"),
        "why": ("hooks", "show what hooks told an agent, and why"),
        "ask-first": ("ask_first", "make the host ask you before what a constraint warns of"),
        "handover": ("handover", "show or remove what is kept of the last work on this branch"),
        "mcp": ("mcp", "serve the memory to an MCP client over stdio"),
        "hook": ("hooks", "answer one of an agent host's hooks"),
        "session": ("sessions", "work in a scratch space, and keep only what a success taught"),
        "tell": ("messages", "send a message to an agent, or to all"),
        "inbox": ("messages", "read this agent's messages"),
        "watch": ("messages", "print new memories as they arrive"),
    },
    "Keep the memory true": {
        "verify": ("verify", "find stale and unverified memories, or renew one"),
        "review": ("review", "approve or reject held memories, and settle conflicts"),
        "consolidate": ("review", "merge aliases, mark contradictions, archive the long expired"),
        "graph": ("graph", "list entities and their links, or export them"),
        "snapshot": ("snapshots", "save, compare and restore the whole store"),
        "purge": ("purge", "erase a memory everywhere, for good"),
    },
    "Import and export": {
        "import": ("transfer", "bring in memories from a file, or from another tool"),
        "learn": ("learn", "propose lessons from past sessions, for review"),
        "export": ("transfer", "write every memory as JSONL, markdown or CSV"),
        "connector": ("connectors", "keep GitHub, Notion or a folder of documents in the memory"),
    },
    "Use the memory as files": {
        "ls": ("tree", "list a folder of the memory tree"),
        "cat": ("tree", "print a file of the memory tree"),
        "write": ("tree", "write standard input to a file of the memory tree"),
        "mount": ("mount", "mount the memory tree, or an agent's disk"),
        "unmount": ("mount", "end a mount"),
    },
    "Share with a team": {
        "login": ("sync", "join a team's project on a server"),
        "sync": ("sync", "push to and pull from the team's server"),
        "team": ("teams", "manage teams, projects, members and invitations"),
        "key": ("teams", "create, list and revoke a project's keys"),
    },
    "Run a server and agents' disks": {
        "dev": ("dev", "run a server and a mounted disk on this machine"),
        "serve": ("serve", "run the server: disks, sync, hosted MCP and the web page"),
        "token": ("disk", "issue an agent's single-use enroll token"),
        "disk": ("disk", "manage agents' disks, or reach one's files without a mount"),
        "admin": ("admin", "look after a server's data: backup, copy, garbage, keys"),
    },
    "Configure and check": {
        "config": ("store", "list, get or change settings"),
        "embed": ("store", "turn on recall by meaning, with a local model"),
        "resident": ("resident", "show or end the process that keeps models and indexes warm"),
        "policy": ("policy", "say what an agent may do with a path, and why"),
        "doctor": ("store", "check every file, and rebuild the index"),
        "completion": ("completion", "print a tab-completion script for bash, zsh or fish"),
    },
}
COMMANDS = {name: command for group in GROUPS.values() for name, command in group.items()}

# These also have the person's own memories, and work where there is no store. The rest are about the project alone.
_WITH_PERSONAL = frozenset({
    "remember", "recall", "context", "list", "show", "edit", "forget", "undo", "restore", "share", "status", "ui",
    "why", "mcp", "session", "watch", "verify", "review", "consolidate", "graph", "purge", "export", "setup",
    "ask-first", "config", "handover", "learn",
})  # fmt: skip

_SYNONYMS = {"search": "recall", "add": "remember"}
_QUOTE_IT = "Quote a text of several words, and put -- before one that starts with a dash."
_EXAMPLES = """\
examples:
  keepfs setup
  keepfs init
  keepfs remember "Use D1 for tenant metadata." --kind decision
  keepfs recall "where is tenant data kept?"
  keepfs context "fix the auth bug" --task-type debug

`keepfs COMMAND --help` has more.
Exit status: 0 done, 1 failed, 2 wrong usage, 3 refused by the gate or policy, 4 conflict."""


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str, **_: object) -> None:
        # Asking the terminal for its width would import shutil on every run.
        super().__init__(prog, max_help_position=30, width=100)


class Parser(argparse.ArgumentParser):
    """A parser that has the options of every command, and raises InvalidInputError where argparse would exit."""

    def __init__(self, prog: str, description: str, epilog: str | None = None) -> None:
        super().__init__(prog, description=description, epilog=epilog, formatter_class=_Formatter, allow_abbrev=False)
        shared = self.add_argument_group("options of every command")
        unset = argparse.SUPPRESS  # no default, or it would overwrite an option given before the command
        shared.add_argument("--root", metavar="DIR", default=unset, help="the folder that holds .keepfs/ (KEEPFS_ROOT)")
        shared.add_argument("--agent", metavar="NAME", default=unset, help="who is asking (KEEPFS_AGENT)")
        shared.add_argument("--json", action="store_true", default=unset, help="print one JSON document")

    @property
    def actions(self) -> list[argparse.Action]:
        """Every option and positional argument. argparse has no public way to list them."""
        return self._actions

    def error(self, message: str) -> NoReturn:
        from keepfs.gate.secrets import redacted

        message = redacted(message)
        text = f"{message[:300]}."
        if "unrecognized" in message:
            text += f" {self.get_default('advice_on_extra_words') or _QUOTE_IT}"
        raise InvalidInputError(f"{text} See `{self.prog} --help`.")


def main(argv: list[str] | None = None) -> int:
    """Run a command line in this process."""
    return run(Call(sys.argv[1:] if argv is None else argv))


def run(call: Call) -> int:
    console = Console(as_json="--json" in _before_double_dash(call.arguments))
    try:
        try:
            status = _run(call, console)
        except KeepfsError as error:
            status = _fail_as_a_hook(console, error) if call.command == "hook" else _fail(console, error)
        sys.stdout.flush()
    except (KeyboardInterrupt, OSError) as error:
        return cut_short(call, error, console)
    return status


def cut_short(call: Call, error: KeyboardInterrupt | OSError, console: Console | None = None) -> int:
    """Say why a command could not go on, and return its exit status."""
    console = console or Console(as_json=False)
    if isinstance(error, KeyboardInterrupt):
        console.note("Interrupted. Everything reported as stored is safe.")
        return 130
    _discard_output()
    if isinstance(error, BrokenPipeError):  # `keepfs list | head`
        return 0
    console.note(f"error: {error.filename or 'Cannot write the output'}: {error.strerror}.")
    return 0 if call.command == "hook" else 1


def _fail(console: Console, error: KeepfsError) -> int:
    console.fail(error)
    return error.exit_status


def _fail_as_a_hook(console: Console, error: KeepfsError) -> int:
    """Report the error and exit 0: hosts take any other status as an order to block the prompt or the tool."""
    console.note(f"error: {error}")
    print("{}")
    return 0


def _discard_output() -> None:
    """Point stdout at the null device, so that Python's flush at exit does not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _run(call: Call, console: Console) -> int:
    arguments = call.arguments
    options = parse(arguments)
    invocation = Invocation(options, console, call, personal=call.command in _WITH_PERSONAL)
    try:
        return int(options.run(invocation) or 0)
    except KeepfsError as error:
        if error.argument and (option := _as_typed(error.argument, arguments)):
            error.args = (error.naming(option),)
        raise
    finally:
        invocation.close()


def _as_typed(argument: str, arguments: list[str]) -> str | None:
    """The option that gave `argument` its value on this command line, such as `-k` or `--limit` for `k`.

    An option's `dest` is the name of the argument that it fills. With no such option typed, the value came from
    elsewhere (a variable, a setting, a file), and the result is None.
    """
    parser = command_parser(arguments[command_at(arguments)])
    spellings = [option for action in parser.actions if action.dest == argument for option in action.option_strings]
    for word in reversed(_before_double_dash(arguments)):
        option = word.partition("=")[0] if word.startswith("--") else word[:2]
        if option in spellings:
            return option
    return None


def _before_double_dash(arguments: list[str]) -> list[str]:
    """The words that can be options."""
    return arguments[: arguments.index("--")] if "--" in arguments else arguments


def parse(arguments: list[str]) -> argparse.Namespace:
    """Parse a command line. `run` in the result is the command's function. A request for help prints it and exits."""
    at = command_at(arguments)
    options = top_parser().parse_args(arguments[:at]) if at else argparse.Namespace()
    name, *rest = arguments[at:] or ["help"]
    if name == "help":
        parser = command_parser(rest[0]) if rest and rest[0] in COMMANDS else top_parser()
        parser.print_help()
        raise SystemExit(0 if arguments[at:] else 2)
    if name not in COMMANDS:
        from difflib import get_close_matches

        message = f"There is no command {name!r}"
        if nearest := get_close_matches(_SYNONYMS.get(name, name), COMMANDS, 1):
            message += f". The nearest is `{nearest[0]}`"
        top_parser().error(message)
    parser = command_parser(name)
    # Older versions of argparse lose a "--" when options and positionals are mixed.
    read = parser.parse_known_args if "--" in rest else parser.parse_known_intermixed_args
    options, unknown = read(rest, options)
    if name == "recall" and not options.query:  # `keepfs recall --no-verify` searches for that text
        options.query = unknown
        unknown = []
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return options


@cache  # for the resident process
def command_parser(name: str) -> Parser:
    """One command's parser, as `declare_NAME` in the command's module sets it up."""
    module, summary = COMMANDS[name]
    parser = Parser(f"keepfs {name}", f"{summary[0].upper()}{summary[1:]}.")
    getattr(import_module(f"keepfs.cli.{module}"), f"declare_{name.replace('-', '_')}")(parser)
    return parser


def top_parser() -> Parser:
    lines = ["Memory for AI agents, kept as plain files."]
    for title, commands in GROUPS.items():
        lines += ["", f"{title.lower()}:"]
        lines += [f"  {name:<13}{summary}" for name, (_, summary) in commands.items()]
    parser = Parser("keepfs", "\n".join(lines), _EXAMPLES)
    parser.usage = "keepfs [options] COMMAND ..."
    parser.add_argument("-V", "--version", action="version", version=f"keepfs {__version__}")
    return parser
