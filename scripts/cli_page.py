"""docs/cli.md, from the parsers. It does not use argparse's own layout, which changes with Python."""

import re
from argparse import SUPPRESS
from textwrap import dedent

from promise.surface import placeholder

from keepfs.cli.app import COMMANDS, command_parser, top_parser

_GUIDES = {
    "store.md": "init status config doctor show list",
    "gate.md": "remember",
    "recall.md": "recall context embed",
    "staleness.md": "forget restore verify review consolidate graph session snapshot purge",
    "agents.md": "generate",
    "hooks.md": "hook why",
    "mcp.md": "mcp",
    "filesystem.md": "ls cat write mount unmount tell inbox watch",
    "policy.md": "policy",
    "importing.md": "import export",
    "connectors.md": "connector",
    "web.md": "ui",
    "teams.md": "login sync team key",
    "server.md": "dev serve token",
    "disks.md": "disk",
    "runbook.md": "admin",
}
_SHARED_GROUPS = ("filters", "options of --backend agentloop")
_HEAD = """\
<!-- Made by scripts/regenerate.py. Change the help, or scripts/cli_page.py. -->

# CLI reference

`keepfs COMMAND --help` says the same. A value in brackets at the end of a description is the default.

{commands}

## Every command

These go before or after the command.

{options}

With no `--agent`, the person who is logged in is asking. `--json` covers errors too, as `error` and `type`, and a
command that keeps running prints one document a line. Scripts should read that: the wording of plain output may
change. Warnings and progress go to stderr, and `NO_COLOR` turns colour off.

| Exit status | Meaning |
|---|---|
| 0 | done |
| 1 | failed |
| 2 | wrong usage, or past a [limit](limits.md) |
| 3 | refused by the gate, the policy or a quota |
| 4 | someone else changed it first |

`keepfs config` lists every setting with its value and meaning. `config set` writes to the store's `config.toml`, and
with `--user` to `$XDG_CONFIG_HOME/keepfs/config.toml`. The store's value wins, except that [providers](providers.md)
can be chosen only by the user. A server has [its own settings](server.md#settings).
"""


def text():
    parsers = {name: command_parser(name) for name in COMMANDS}
    guides = {name: f"[{page[:-3]}]({page})" for page, names in _GUIDES.items() for name in names.split()}
    commands = [(f"[`{name}`](#{name})", summary, guides.get(name, "")) for name, (_, summary) in COMMANDS.items()]
    everywhere = _groups(top_parser())["options of every command"]
    parts = [_HEAD.format(commands=_table(("Command", "Does", "Guide"), commands), options=_options(everywhere))]
    shared = {}
    for name, parser in parsers.items():
        parts += [f"{block}\n" for block in _command(name, parser, shared)]
    for title, actions in shared.items():
        parts.append(f"## {title[0].upper()}{title[1:]}\n\n{_options(actions)}\n")
    return "\n".join(parts)


def _command(name, parser, shared):
    groups = _groups(parser)
    del groups["options of every command"]
    arguments = groups.pop("positional arguments", [])
    yield f"## {name}"
    yield f"`{' '.join([parser.prog, *map(placeholder, arguments)])}`"
    yield from map(_paragraph, parser.description.split("\n\n"))
    if listed := [one for one in arguments if one.metavar not in ("ACTION", "ARGUMENTS")] + groups.pop("options", []):
        yield _options(listed)
    for title, actions in groups.items():
        if title in _SHARED_GROUPS and _options(shared.setdefault(title, actions)) == _options(actions):
            yield f"It also takes the [{title}](#{title.replace(' ', '-')})."
        else:
            yield _options(actions, f"{title[0].upper()}{title[1:]}")
    yield f"```text\n{dedent(parser.epilog.partition(chr(10))[2])}\n```"


def _groups(parser):
    groups = {group.title: group._group_actions for group in parser._action_groups}
    shown = {
        title: [one for one in all if one.dest != "help" and one.help != SUPPRESS] for title, all in groups.items()
    }
    return {title: actions for title, actions in shown.items() if actions}


def _paragraph(text):
    title, *lines = text.splitlines()
    if not any(line.startswith("  ") for line in (title, *lines)):
        return text
    rows = [re.split(r" {2,}", line.strip(), maxsplit=1) for line in lines]
    if title.endswith(":") and all(len(row) == 2 for row in rows):
        return _table((title.removesuffix(":").capitalize(), ""), [(f"`{left}`", right) for left, right in rows])
    return f"```text\n{dedent(text)}\n```"


def _options(actions, title="Arguments"):
    return _table((title, ""), [(f"`{_usage(action)}`", action.help or "") for action in actions])


def _usage(action):
    choices = action.choices and "|".join(action.choices)
    value = "" if action.nargs == 0 else action.metavar or choices or action.dest.upper()
    return f"{', '.join(action.option_strings)} {value}".strip()


def _table(head, rows):
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])
