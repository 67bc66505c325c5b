"""AVM's permissions, which are in YAML files apart from its database: who could read each path."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from glob import escape, glob
from typing import Any

from keepfs.errors import InvalidInputError
from keepfs.model import limits
from keepfs.sources.units import as_list, as_map
from keepfs.system import files

_HOMES = ("~/.avm", "~/.openclaw/vfs")
_KEYS = ("permissions", "default_access", "agents")


class Permissions:
    """The rules of every file that is found. A path is open to an agent only if none of them closes it."""

    def __init__(self, database: str) -> None:
        self._documents = [document for path in _candidates(database) if (document := _load(path))]

    def readers(self, path: str, writers: Collection[str]) -> list[str] | None:
        """The agents that could read a path, among the listed ones and `writers`. None if every agent could."""
        if any(_is_closed(document, path) for document in self._documents):
            return []
        listed = [as_map(document["agents"]) for document in self._documents if as_map(document.get("agents"))]
        known = {*writers, *(str(name) for agents in listed for name in agents)}
        may = sorted(name for name in known if all(_may_read(agents, name, path) for agents in listed))
        return None if len(may) == len(known) and all(_may_read(agents, "", path) for agents in listed) else may


def _candidates(database: str) -> Iterator[str]:
    """AVM has usual places for its settings, and none for its list of agents."""
    if named := os.environ.get("VFS_CONFIG"):
        yield named
    for folder in (os.path.dirname(os.path.abspath(database)), *map(os.path.expanduser, _HOMES)):
        for suffix in ("yaml", "yml"):
            yield from sorted(glob(os.path.join(escape(folder), f"*.{suffix}")))


def _load(path: str) -> dict[str, Any]:
    import yaml

    if not os.path.isfile(path):
        return {}
    with files.explained("read", path):
        text = files.as_text(files.read_bytes(os.path.realpath(path), limits.POLICY_BYTES))
    if not any(key in text for key in _KEYS):
        return {}
    try:
        return as_map(yaml.safe_load(os.path.expandvars(text)))
    except (yaml.YAMLError, RecursionError, ValueError):
        raise InvalidInputError(
            f"{path} is not valid YAML, and may say who can read AVM's notes. Fix it, or move it away."
        ) from None


def _is_closed(document: dict[str, Any], path: str) -> bool:
    """Whether AVM's settings let nobody read a path. The first rule that matches decides."""
    for rule in map(as_map, as_list(document.get("permissions", [{"pattern": "/memory/*"}]))):
        if fnmatchcase(path, str(rule.get("pattern", "/*"))):
            return rule.get("access", "ro") not in ("ro", "rw")
    return document.get("default_access", "ro") not in ("ro", "rw")


def _may_read(agents: dict[str, Any], name: str, path: str) -> bool:
    by_name = {str(each): as_map(settings) for each, settings in agents.items()}
    if name not in by_name:
        return path.startswith("/memory/shared/")
    settings = by_name.get(str(by_name[name].get("inherit")), {}) | by_name[name]
    patterns = as_map(settings.get("namespaces")).get("read", ["*"])
    return any(
        fnmatchcase(path, str(each)) for each in ([patterns] if isinstance(patterns, str) else as_list(patterns))
    )
