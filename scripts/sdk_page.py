"""docs/sdk.md, from the signatures and docstrings of what is public."""

import re

from promise.python_api import MIRRORS, Api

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

This page is the whole public interface. A later keepfs adds to it, and changes it only with an upgrade step in
`CHANGELOG.md`. Import just the names below: other classes are reached through them, and any other module or method may
change.
"""
_GUIDES = {
    "keepfs.disk": "[Disks](disks.md) and [the server](server.md) are the guides. `Disk` needs the `mount` extra.",
    "keepfs.sources": "[Importing](importing.md) and [connectors](connectors.md) are the guides.",
    "keepfs.providers": "[Providers](providers.md) is the guide. The classes are protocols, for a plug-in to follow.",
    "keepfs.frameworks": "[Frameworks](frameworks.md) is the guide. Each class also has its framework's methods.",
}


def text():
    api = Api()
    left = {name: one for name, one in api.classes.items() if name not in (*MIRRORS, "Value")}

    def take(belongs):
        """Removes some of the classes that have no section yet, and returns them."""
        return [left.pop(name) for name, one in list(left.items()) if belongs(one)]

    memory = left.pop("Memory")
    blocks = [_HEAD.rstrip(), _exports(api), "## Memory", memory.doc, _members(memory, skipped=api.parts)]
    for name, part in api.parts.items():
        del left[part.name]
        blocks += [f"### memory.{name}", _one_line(part.doc), _members(part)]
    blocks += ["## Errors", _errors(take(lambda one: issubclass(one.real, BaseException)))]
    packages = []
    for package, guide in _GUIDES.items():
        classes = take(lambda one, package=package: one.real.__module__.startswith(package))
        functions = [_method(one) for name, one in api.functions.items() if name.startswith(package)]
        packages += [f"## {package}", guide, "\n".join(functions), *_classes(classes)]
    blocks += ["## Results and filters", *_classes(sorted(left.values(), key=lambda one: one.name)), *packages]
    return "\n\n".join(block for block in blocks if block) + "\n"


def _exports(api):
    rows = (f"| `{module}` | {_listed(names)} |" for module, names in api.exports.items())
    return "\n".join(["| Module | Names |", "|---|---|", *rows])


def _errors(errors):
    def row(one):
        notes = [_one_line(one.doc), *(f"`{field.name}`: {_one_line(field.doc)}" for field in one.fields if field.doc)]
        return f"| `{one.name}` | {getattr(one.real, 'exit_status', '')} | {' '.join(notes)} |"

    return "\n".join(["| Class | Exit status | Meaning |", "|---|---|---|", *map(row, errors)])


def _classes(classes):
    """A section for each class that does something, then one table of those that only hold data."""
    rows = []
    for one in classes:
        if not one.methods or hasattr(one.real, "_fields"):
            rows.append(_data_row(one))
        else:
            yield from (f"### {one.real.__name__}", _one_line(one.doc), _members(one))
    if rows:
        yield "\n".join(["| Class | Fields | |", "|---|---|---|", *rows])


def _data_row(one):
    members = [f"those of `{_unqualified(base)}`" for base in one.bases if base != "Value"]
    members += [f"`{field.name}`" for field in one.fields]
    members += [f"`{method.name}({method.parameters})`" for method in one.methods]
    notes = [one.doc]
    for field in one.fields:
        values = f"{_listed(field.values)}." if field.values else ""
        if values or field.doc:
            notes.append(f"**{field.name}**: {values} {field.doc}")
    return f"| `{one.real.__name__}` | {', '.join(members)} | {_one_line(' '.join(notes))} |"


def _members(one, skipped=()):
    items = [_method(method, one.real.__name__) for method in one.methods if method.name != "__enter__"]
    items += [_item(field.name, field.doc) for field in one.fields if field.name not in skipped]
    if any(method.name == "__enter__" for method in one.methods):
        items.append("- In a `with` block, it is closed at the end.")
    return "\n".join(items)


def _method(function, owner=""):
    if function.name == "__init__":
        name = owner
    elif function.is_classmethod:
        name = f"{owner}.{function.name}"
    else:
        name = function.name
    signature = f"{name}({function.parameters})"
    if function.returns:
        signature += f" -> {_unqualified(function.returns.replace('Self', owner))}"
    return _item(signature, function.doc)


def _item(code, doc):
    return f"- `{code}`<br>{_one_line(doc)}" if doc else f"- `{code}`"


def _listed(names):
    return ", ".join(f"`{name}`" for name in names)


def _unqualified(type):
    return re.sub(r"\b[a-z]+\.(?=[A-Z])", "", type)


def _one_line(doc):
    return " ".join(doc.split())
