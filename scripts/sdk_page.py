"""docs/sdk.md, from the signatures and docstrings of what is public."""

import re

from promise.python_api import MIRROR, Api

_HEAD = """\
<!-- Made by scripts/regenerate.py. Change the docstrings, or scripts/sdk_page.py. -->

# SDK reference

```python
from keepfs import Memory

memory = Memory.init(".", agent="reviewer")  # or Memory.open(".")
saved = memory.remember("Use D1 for tenant metadata.", kind="decision")
for hit in memory.recall("where is tenant data kept?", k=5):
    print(hit.id, hit.score, hit.status.drift, hit.text)
print(memory.context("fix the auth bug", task_type="debug", budget=1500).text)
```

Methods are named after [the commands](cli.md), and `as_dict()` on a result has the keys of `--json`. Results are
read-only. What was skipped or degraded is a `KeepfsWarning`, or goes to `on_warning`. `AsyncMemory` has the methods
and parts of `Memory`, to await; its `export` and `watch` are for `async for`. The package is typed, so types are left
out here.

This page is the whole public interface, and a later keepfs only adds to it. Import just the names below: other classes
are reached through them, and any other module or method may change.
"""
_GUIDES = {
    "keepfs.disk": "[Disks](disks.md) and [the server](server.md) are the guides. `Disk` needs the `mount` extra.",
    "keepfs.sources": "[Importing](importing.md) and [connectors](connectors.md) are the guides.",
    "keepfs.providers": "[Providers](providers.md) is the guide. The classes are protocols, for a plug-in to follow.",
    "keepfs.frameworks": "[Frameworks](frameworks.md) is the guide. Each class also has its framework's methods.",
}


def text():
    api = Api()
    classes = {name: one for name, one in api.classes.items() if name not in (MIRROR, "Value")}
    errors = [classes.pop(name) for name, one in list(classes.items()) if issubclass(one.real, BaseException)]
    memory = classes.pop("Memory")
    parts = {field.name: classes.pop(field.type) for field in memory.fields if field.type in classes}
    blocks = [_HEAD.rstrip(), _exports(api), "## Memory", memory.doc, _members(memory, skipped=parts)]
    for name, part in parts.items():
        blocks += [f"### memory.{name}", _sentence(part.doc), _members(part)]
    blocks += ["## Errors", _errors(errors)]
    packages = []
    for package, guide in _GUIDES.items():
        own = [classes.pop(name) for name, one in list(classes.items()) if one.real.__module__.startswith(package)]
        functions = [_method(one) for name, one in api.functions.items() if name.startswith(package)]
        packages += [f"## {package}", guide, "\n".join(functions), *_classes(own, brief=package.endswith("frameworks"))]
    blocks += ["## Results and filters", *_classes(sorted(classes.values(), key=lambda one: one.name)), *packages]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _exports(api):
    rows = (f"| `{module}` | {', '.join(f'`{name}`' for name in names)} |" for module, names in api.exports.items())
    return "\n".join(["| Module | Names |", "|---|---|", *rows])


def _errors(errors):
    def row(one):
        notes = [f"`{field.name}` is {field.doc}" for field in one.fields if field.doc]
        return f"| `{one.name}` | {getattr(one.real, 'exit_status', '')} | {' '.join([_sentence(one.doc), *notes])} |"

    return "\n".join(["| Class | Exit status | Meaning |", "|---|---|---|", *map(row, errors)])


def _classes(classes, *, brief=False):
    def is_data(one):
        return not one.methods or hasattr(one.real, "_fields")

    for one in (one for one in classes if not is_data(one)):
        shown = one._replace(methods=one.methods[:1], fields=[]) if brief else one
        yield from (f"### {one.real.__name__}", _sentence(one.doc), _members(shown))
    if rows := [_data(one) for one in classes if is_data(one)]:
        yield "\n".join(["| Class | Fields | |", "|---|---|---|", *rows])


def _data(one):
    inherited = [f"those of `{_short(base)}`" for base in one.bases if base not in ("Value", "TypedDict")]
    fields = [*inherited, *(f"`{field.name}`" for field in one.fields), *(f"`{_call(m)}`" for m in one.methods)]
    notes = [_sentence(one.doc)]
    for field in one.fields:
        values = field.type.partition("Literal[")[2].partition("]")[0].replace("'", "`")
        if said := " ".join(filter(None, [values and f"{values}.", _sentence(field.doc)])):
            notes.append(f"**{field.name}**: {said}")
    return f"| `{one.real.__name__}` | {', '.join(fields)} | {' '.join(filter(None, notes))} |"


def _members(one, skipped=()):
    fields = [_field(field) for field in one.fields if field.name not in skipped]
    methods = [_method(method, one.real.__name__) for method in one.methods if not method.name.endswith("enter__")]
    closing = ["- In a `with` block, it is closed at the end."] * any(m.name == "__enter__" for m in one.methods)
    return "\n".join([*methods, *fields, *closing])


def _field(field):
    return f"- `{field.name}`" + f"<br>{_sentence(field.doc)}" * bool(field.doc)


def _method(function, owner=""):
    name = owner if function.name == "__init__" else f"{owner}." * ("classmethod" in function.prefix) + function.name
    returns = function.returns.replace("Self", owner).replace("None", "", function.returns == "None")
    arguments = _call(function).removeprefix(function.name)
    said = f"<br>{_sentence(function.doc)}" * bool(function.doc)
    return f"- `{name}{arguments}{returns and ' -> '}{_short(returns)}`{said}"


def _call(function):
    def bare(parameter):
        name, _, rest = parameter.partition(": ")
        if rest.startswith("Unpack["):
            return f"**{rest.removeprefix('Unpack[').removesuffix(']')}"
        return f"{name}={rest.rpartition(' = ')[2]}" if " = " in rest else name

    lists = {"positional": [*map(bare, function.positional)], "keywords": [*map(bare, function.keywords)]}
    return function._replace(**lists, returns="").signature()


def _short(type):
    return re.sub(r"\b[a-z]+\.(?=[A-Z])", "", type)


def _sentence(doc):
    return " ".join(doc.split())
