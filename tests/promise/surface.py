"""The public surface as text, one promise to a line, so that an addition never changes a line that is there."""

import os
import re
import tempfile
from argparse import SUPPRESS, _AppendAction
from collections.abc import Mapping
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from promise.protocols import http_lines, mcp_lines
from promise.python_api import Api
from promise.runs import Runs
from servers import Server
from support import PROJECT

from keepfs.cli.app import COMMANDS, command_parser, top_parser
from keepfs.server.settings import NAMES as SERVER_SETTINGS
from keepfs.store.config import SETTINGS

PINNED = Path(__file__).with_name("surface.txt")
_HEAD = """\
# What keepfs promises. A line may be added, and never changed or removed.
# `python scripts/regenerate.py` records additions. Do not edit it by hand.
"""
_NOT_VARIABLES = {"KEEPFS_NAME", "ORLOP_NAME", "KEEPFS_HOOK_PROBE"}


def current():
    api = Api()
    results = {name: _result_fields(one.real) for name, one in api.classes.items()}
    with scratch() as folder, Server(folder / "server") as server:
        sections = {
            "Python": _python_lines(api),
            "Commands": _command_lines(),
            "Variables and settings": _setting_lines(),
            "Keys of --json": Runs(folder, server, results).lines(),
            "MCP": mcp_lines(folder / "project"),
            "HTTP": http_lines(server.url),
        }
        return _HEAD + "".join(
            f"\n# {title}\n" + "\n".join(sorted({*lines})) + "\n" for title, lines in sections.items()
        )


def missing_from(text, other):
    """The promises of `other` that `text` lacks."""
    kept = set(text.splitlines())
    return [line for line in other.splitlines() if line not in kept and not line.startswith("#")]


@contextmanager
def scratch():
    """A folder, in an environment that has nothing of whoever runs this."""
    with tempfile.TemporaryDirectory(prefix="keepfs-promise-") as name:
        folder = Path(name).resolve()
        kept = {key: value for key, value in os.environ.items() if key.startswith(("PATH", "PYTHON", "LD_"))}
        own = {"HOME": str(folder / "home"), "LOGNAME": "pat", "GIT_CONFIG_GLOBAL": os.devnull}
        with mock.patch.dict(os.environ, kept | own, clear=True):
            yield folder


def _result_fields(real):
    return getattr(real, "_fields", None) or getattr(real, "__dataclass_fields__", ())


def _python_lines(api):
    yield from (f"from {module} import {name}" for module, names in api.exports.items() for name in names)
    functions = [(name.rpartition(".")[0], function) for name, function in api.functions.items()]
    for name, one in api.classes.items():
        yield name + (f"({', '.join(one.bases)})" if one.bases else "")
        yield from (f"{name}.{field.name}: {field.type}".rstrip(": ") for field in one.fields)
        functions += [(name, method) for method in one.methods]
    for owner, function in functions:
        yield f"{owner}.{function.signature(with_keywords=False)}" + f" [{function.prefix.strip()}]" * bool(
            function.prefix
        )
        yield from (f"{owner}.{function.name}(..., {keyword})" for keyword in function.keywords)


def _command_lines():
    shared = {flag for action in top_parser()._actions for flag in action.option_strings} - {"-V", "--version"}
    yield from (line for action in top_parser()._actions for line in _argument_lines("keepfs", action))
    for name in COMMANDS:
        actions = command_parser(name)._actions
        yield " ".join([f"keepfs {name}", *(placeholder(one) for one in actions if not one.option_strings)])
        for action in actions:
            if shared.isdisjoint(action.option_strings):
                yield from _argument_lines(f"keepfs {name}", action)


def placeholder(action):
    """An argument as a usage line has it."""
    name = action.metavar or action.dest.upper()
    return {"?": f"[{name}]", "*": f"[{name} ...]", "+": f"{name} ..."}.get(action.nargs, name)


def _argument_lines(command, action):
    has_default = action.nargs != 0 and action.default not in (None, SUPPRESS, [], "")
    notes = " (repeatable)" * isinstance(action, _AppendAction) + f" (default {action.default})" * has_default
    for flag in action.option_strings:
        yield f"{command} {flag}{' VALUE' * (action.nargs != 0)}{notes}{' (required)' * action.required}"
        yield from (f"{command} {flag} {choice}" for choice in action.choices or ())
    if not action.option_strings:
        for choice in action.choices or ():
            declared = action.choices[choice] if isinstance(action.choices, Mapping) else None
            usage = declared[1] if isinstance(declared, tuple) else ""
            yield f"{command} {choice} {usage}".rstrip() + " (default)" * (choice == action.default)


def _setting_lines():
    source = "".join(path.read_text(encoding="utf-8") for path in (PROJECT / "src/keepfs").rglob("*.py"))
    of_sandboxes = re.findall(r"[A-Z_]+", " ".join(re.findall(r'\bvariables\(("[A-Z_", ]+)', source)))
    named = {*re.findall(r"\b(?:KEEPFS|ORLOP)_[A-Z][A-Z_]*", source), *(f"ORLOP_{name}" for name in of_sandboxes)}
    yield from (f"${name}" for name in {*named, *(f"KEEPFS_{one.upper()}" for one in SERVER_SETTINGS)} - _NOT_VARIABLES)
    yield from (f"server setting {name}" for name in SERVER_SETTINGS)
    yield from (f"store setting {name}" for name in SETTINGS)
