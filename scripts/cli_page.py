"""docs/cli.md, from the parsers. It does not use argparse's own layout, which changes with Python."""

import re
from argparse import SUPPRESS
from textwrap import dedent

from promise.surface import placeholder

from keepfs.cli.app import GROUPS, command_parser, top_parser

_GUIDES = {
    "store.md": "init status config doctor show list",
    "gate.md": "remember edit",
    "recall.md": "recall context embed",
    "staleness.md": "forget restore verify review consolidate graph session snapshot purge",
    "agents.md": "generate",
    "hooks.md": "hook why",
    "resident.md": "resident",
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

`keepfs COMMAND --help` prints the same text. A value in brackets at the end of a description is the default.

{commands}

## Every command

These go before or after the command.

{options}

With no `--agent`, the command acts as the person who is logged in. With `--json`, an error is printed as an object with
`error` and `type`, and a command that keeps running prints one document a line. Scripts should use `--json`, because
the wording of plain output may change. Warnings and progress go to stderr, and `NO_COLOR` turns colour off.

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
    everywhere = _groups(top_parser())["options of every command"]
    parts = [_HEAD.format(commands=_index(), options=_options(everywhere))]
    shared = {}
    for job, commands in GROUPS.items():
        parts.append(f"## {job}\n")
        for name in commands:
            parts += [f"{block}\n" for block in _command(name, command_parser(name), shared)]
    for title, actions in shared.items():
        parts.append(f"## {title[0].upper()}{title[1:]}\n\n{_options(actions)}\n")
    return "\n".join(parts)


def _index():
    """A table of the commands for each job."""
    guides = {name: f"[{page[:-3]}]({page})" for page, names in _GUIDES.items() for name in names.split()}
    tables = []
    for job, commands in GROUPS.items():
        rows = [(f"[`{name}`](#{name})", summary, guides.get(name, "")) for name, (_, summary) in commands.items()]
        tables.append(_table((job, "Does", "Guide"), rows))
    return "\n\n".join(tables)


def _command(name, parser, shared):
    """The blocks of one command's section. Options that several commands take are put in `shared`, and linked to."""
    groups = _groups(parser)
    del groups["options of every command"]
    arguments = groups.pop("positional arguments", [])
    yield f"### {name}"
    yield f"`{' '.join([parser.prog, *map(placeholder, arguments)])}`"
    yield from map(_paragraph, parser.description.split("\n\n"))
    listed = [action for action in arguments if action.metavar not in ("ACTION", "ARGUMENTS")]
    listed += groups.pop("options", [])
    if listed:
        yield _options(listed)
    for title, actions in groups.items():
        if title in _SHARED_GROUPS and _options(shared.setdefault(title, actions)) == _options(actions):
            yield f"It also takes the [{title}](#{title.replace(' ', '-')})."
        else:
            yield _options(actions, f"{title[0].upper()}{title[1:]}")
    yield f"```text\n{dedent(parser.epilog.partition(chr(10))[2])}\n```"


def _groups(parser):
    """The arguments that the help shows, by the title of their group."""
    groups = {}
    for group in parser._action_groups:
        if shown := [action for action in group._group_actions if action.dest != "help" and action.help != SUPPRESS]:
            groups[group.title] = shown
    return groups


def _paragraph(text):
    """One paragraph of a description as markdown: prose as it is, two indented columns as a table, the rest as code."""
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
