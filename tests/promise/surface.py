"""What keepfs offers now, in the sections of surface.txt.

The function of a section yields pairs: a `Promise` that keepfs could make, and whether the docs show it (manual.py has
the rule). Only what they show is pinned. The rest is listed so that a pinned name is still found after a page drops it.
"""

import os
import re
import tempfile
from argparse import SUPPRESS, _AppendAction
from collections.abc import Mapping
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from promise.manual import page_shows, shows_json_key
from promise.pin import Promise
from promise.protocols import mcp_offers, route_offers
from promise.python_api import NOT_PUBLIC, Api
from promise.runs import FAILING, json_outputs
from servers import Server
from support import PROJECT

from keepfs import Memory
from keepfs.cli.app import COMMANDS, command_parser, top_parser
from keepfs.server.settings import NAMES as SERVER_SETTINGS
from keepfs.store.config import SETTINGS

_PLACEHOLDER_VARIABLES = {"KEEPFS_NAME", "ORLOP_NAME"}
_FEWEST_FIELDS = 3
"""Any JSON object could be mistaken for a class with fewer fields than this."""


def survey(title):
    """Two sets of promises for one section: all that keepfs offers, and the part of it that the docs show."""
    pairs = list(SECTIONS[title]())
    offered = {promise for promise, _ in pairs}
    shown = {promise for promise, is_shown in pairs if is_shown}
    return _with_subjects(offered), _with_subjects(shown)


@contextmanager
def scratch():
    """A temporary folder, and an environment without the variables or the home of whoever runs this."""
    with tempfile.TemporaryDirectory(prefix="keepfs-promise-") as name:
        folder = Path(name).resolve()
        kept = {key: value for key, value in os.environ.items() if key.startswith(("PATH", "PYTHON", "LD_"))}
        own = {"HOME": str(folder / "home"), "LOGNAME": "pat", "GIT_CONFIG_GLOBAL": os.devnull}
        with mock.patch.dict(os.environ, kept | own, clear=True):
            yield folder


def placeholder(action, name=None):
    """A positional argument as a usage line has it."""
    name = name or action.metavar or action.dest.upper()
    return {"?": f"[{name}]", "*": f"[{name} ...]", "+": f"{name} ..."}.get(action.nargs, name)


def _with_subjects(promises):
    return promises | {Promise(promise.subject) for promise in promises}


def _python():
    """docs/sdk.md is made from the same `Api`, so it shows all of this. It leaves out the types of parameters."""
    api = Api()
    promises = [Promise(f"from {module} import", name) for module, names in api.exports.items() for name in names]
    for name, function in api.functions.items():
        promises += _signature(name, function)
    attributes = {part.name: f"memory.{attribute}" for attribute, part in api.parts.items()}
    for one in api.classes.values():
        name = attributes.get(one.name, one.name)
        promises += [Promise(name, f"extends {base}") for base in one.bases if base != "Value"]
        promises += [Promise(name, field.name) for field in one.fields]
        promises += [Promise(name, f"{field.name}={value}") for field in one.fields for value in field.values]
        if hasattr(one.real, "exit_status"):
            promises.append(Promise(name, f"exit status {one.real.exit_status}"))
        for method in one.methods:
            promises += _signature(f"{name}.{method.name}", method)
    return ((promise, True) for promise in promises)


def _signature(name, function):
    """What a caller must give is in the subject, so that a new required parameter is a break."""
    subject = f"{name}({', '.join(function.positional)})"
    yield Promise(subject, f"-> {function.returns}" if function.returns else "")
    yield from (Promise(subject, keyword) for keyword in function.keywords)


def _commands():
    everywhere = top_parser()._actions
    for action in everywhere:
        yield from _argument("keepfs", "keepfs", action)
    shared_flags = {flag for action in everywhere for flag in action.option_strings}
    for name in COMMANDS:
        command = f"keepfs {name}"
        actions = [action for action in command_parser(name)._actions if shared_flags.isdisjoint(action.option_strings)]
        arguments = [placeholder(action, "ARG") for action in actions if not action.option_strings]
        required = [action.option_strings[-1] for action in actions if action.option_strings and action.required]
        subject = " ".join([command, *arguments, *required])
        yield Promise(subject), page_shows(command)
        for action in actions:
            yield from _argument(subject, command, action)


def _argument(subject, command, action):
    """The flags of one option, and the choices and the default of an option or a positional argument."""
    for flag in action.option_strings:
        takes = "" if action.nargs == 0 else " ARG"
        yield Promise(subject, flag + takes), page_shows(command, flag)
        if isinstance(action, _AppendAction):
            yield Promise(subject, f"{flag} repeats"), page_shows(command, flag) and "repeat" in str(action.help)
    flags = action.option_strings[-1:]
    for choice in action.choices or ():
        words = [*flags, choice, *_usage_of(choice, action)]
        yield Promise(subject, " ".join(words)), page_shows(command, *flags, choice)
    if action.nargs != 0 and action.default not in (None, SUPPRESS, [], ""):
        default = str(action.default)
        yield Promise(subject, " ".join([*flags, "defaults to", default])), page_shows(command, *flags, default)


def _usage_of(choice, action):
    """What follows an action such as `disk resize`. The names of its placeholders are wording, and are not kept."""
    declared = action.choices[choice] if isinstance(action.choices, Mapping) else None
    usage = declared[1] if isinstance(declared, tuple) else ""
    return re.sub(r"[A-Z_]+", "ARG", usage).split()


def _settings():
    """The docs give `ORLOP_` and `_file` names by a pattern, and send the reader to `keepfs config` for a store's."""
    source = "".join(path.read_text(encoding="utf-8") for path in (PROJECT / "src/keepfs").rglob("*.py"))
    variables = set(re.findall(r"\b(?:KEEPFS|ORLOP)_[A-Z][A-Z_]*", source))
    for arguments in re.findall(r'\bvariables\(("[A-Z_", ]+)', source):  # it reads each name under both prefixes
        variables |= {f"{prefix}_{name}" for name in re.findall(r"\w+", arguments) for prefix in ("KEEPFS", "ORLOP")}
    variables -= {f"KEEPFS_{name.upper()}" for name in SERVER_SETTINGS}  # these are pinned as settings
    for name in variables - _PLACEHOLDER_VARIABLES:
        yield Promise("variables", name), page_shows(name.replace("ORLOP_", "KEEPFS_"))
    for name in SERVER_SETTINGS:
        yield Promise("server settings", name), page_shows(name.removesuffix("_file"))
    for name in SETTINGS:
        yield Promise("store settings", name), True


def _json():
    """docs/sdk.md says that a result's fields are the keys of `--json`. Any other key must be shown beside `--json`."""
    classes = {name: _result_fields(one) for name, one in Api().classes.items()}
    classes = {name: fields for name, fields in classes.items() if len(fields) >= _FEWEST_FIELDS}
    with scratch() as folder, Server(folder / "server") as server:
        outputs = json_outputs(folder, server)
    for command, document in outputs:
        subject = f"keepfs {command} --json"
        for name in _results_in(document, classes):
            yield Promise(subject, f"prints {name}"), True
        own_fields = classes.get(_class_of(document, classes), ())
        for key in document:
            is_shown = shows_json_key("--json" if command == FAILING else command, key)
            yield Promise(subject, key), is_shown and key not in own_fields


def _result_fields(one):
    fields = [*getattr(one.real, "_fields", ()), *getattr(one.real, "__dataclass_fields__", ())]
    return {field for field in fields if f"{one.name}.{field}" not in NOT_PUBLIC}


def _class_of(document, classes):
    """The largest class whose fields are all among an object's keys, and are most of them. None if there is none."""
    fitting = [
        name for name, fields in classes.items() if fields <= document.keys() and 2 * len(fields) > len(document)
    ]
    return max(fitting, key=lambda name: (len(classes[name]), name), default=None)


def _results_in(value, classes):
    """The classes of the outermost results in a JSON value."""
    if isinstance(value, dict):
        if name := _class_of(value, classes):
            return {name}
        value = list(value.values())
    if isinstance(value, list):
        return {name for item in value for name in _results_in(item, classes)}
    return set()


def _mcp():
    with scratch() as folder:
        Memory.init(folder / "project").close()
        for promise, names in mcp_offers(folder / "project"):
            yield promise, page_shows(*names)


def _http():
    """The docs send the reader to /openapi.json for the list of routes, so every route counts as shown."""
    with scratch() as folder, Server(folder / "server") as server:
        for promise, names in route_offers(server.url):
            yield promise, not promise.detail or page_shows(*names)


SECTIONS = {
    "Python": _python,
    "Commands": _commands,
    "Variables and settings": _settings,
    "JSON": _json,
    "MCP": _mcp,
    "HTTP": _http,
}
