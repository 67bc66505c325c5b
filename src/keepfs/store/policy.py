"""`policy.toml`. Any mistake in it denies everything, since it could otherwise open what it was meant to close."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from keepfs.errors import InvalidInputError, RefusedError
from keepfs.model import names
from keepfs.model.access import EVERYTHING, POLICY, Access, Rule, ascii_lower
from keepfs.model.fields import check_version
from keepfs.model.record import FORMAT
from keepfs.store.store import shown
from keepfs.system import files

_BUILT_IN_ROLES: dict[str, dict[str, Any]] = {
    "member": {},
    "readonly": {"read_only": True},
    "admin": {"read": ["*"], "write": ["*"], "exempt": ["*"], "read_only": False},
}
_LISTS, _QUOTAS = ("read", "write", "deny", "exempt"), ("max_memories", "max_bytes")
_MOST_RULES = 200
_Table = tuple[str, dict[str, Any]]


def access_of(agent: str, data: bytes) -> Access:
    """An agent has what its own table and its roles grant. For a key that none of them states, `[default]` holds.

    Denials add up, so that a new one never opens a folder. Only `exempt` lifts a denial of `[default]`.
    """
    document = _Document(data)
    default: _Table = ("[default]", document.tables["default"])
    own = document.tables["agents"].get(agent)
    tables = [(f"[agents.{agent}]", own)] if own is not None else []
    tables += [(f"the role {role}", document.roles[role]) for role in _roles(own if own is not None else default[1])]

    def stating(key: str) -> list[_Table]:
        """The agent's tables that state a key, or else the default one if it does."""
        if stated := [table for table in tables if key in table[1]]:
            return stated
        return [default] if key in default[1] else []

    def rules(key: str, among: list[_Table]) -> Iterator[Rule]:
        for origin, table in among:
            for pattern in map(_folder, table.get(key, ())):
                pattern = pattern.replace("{agent}", names.folder_name(agent))
                yield Rule(pattern=pattern if key in ("read", "write") else ascii_lower(pattern), origin=origin)

    read, write = (tuple(rules(key, stating(key))) if stating(key) else EVERYTHING for key in ("read", "write"))
    max_memories, max_bytes = (next((table[key] for _, table in stating(key)), None) for key in _QUOTAS)
    exempt = list(rules("exempt", tables))
    common = (rule for rule in rules("deny", [default]) if not any(lifted.covers(rule.pattern) for lifted in exempt))
    return Access(
        agent=agent,
        read=read,
        write=write,
        deny=(*rules("deny", tables), *common),
        read_only=next((origin for origin, table in stating("read_only")[:1] if table["read_only"]), None),
        max_memories=max_memories,
        max_bytes=max_bytes,
    )


def _roles(table: dict[str, Any]) -> list[str]:
    stated = table.get("roles", table.get("role", []))
    return [stated] if isinstance(stated, str) else stated


def _folder(pattern: str) -> str:
    pattern = re.sub(r"\*+", "*", pattern.strip().removeprefix("/memory/").strip("/"))
    return pattern.removesuffix("/*.md").removesuffix("/*")


class _Document:
    def __init__(self, data: bytes) -> None:
        import tomllib

        try:
            self._text = files.decode(data)
            found = tomllib.loads(self._text)
        except (ValueError, RecursionError) as error:
            last_line = f"line {len(data.splitlines())}"
            raise _denying(f" is not valid TOML: {str(error).replace('end of document', last_line)}") from None
        try:
            check_version(shown(POLICY), found.pop("format", FORMAT))
        except InvalidInputError:
            raise self._wrong("format", f"format must be {FORMAT}") from None
        self.tables = {name: found.pop(name, {}) for name in ("default", "roles", "agents")}
        if wrong := [*found, *(name for name, table in self.tables.items() if not isinstance(table, dict))]:
            raise self._wrong(wrong[0], "the tables are [default], [roles.NAME] and [agents.NAME]")
        self.roles = _BUILT_IN_ROLES | self.tables["roles"]
        self._check("default", self.tables["default"], may_have_roles=True)
        for group in ("roles", "agents"):
            for name, table in self.tables[group].items():
                self._check(name, table, may_have_roles=group == "agents")

    def _check(self, name: str, table: object, *, may_have_roles: bool) -> None:
        if not isinstance(table, dict):
            raise self._wrong(name, f"{name} must be a table")
        for key, value in table.items():
            if key in _LISTS:
                self._check_patterns(name, key, value)
            elif key in _QUOTAS:
                if type(value) is not int or value < 0:
                    raise self._wrong(key, f"{key} must be a whole number", name)
            elif key == "read_only":
                if type(value) is not bool:
                    raise self._wrong(key, "read_only must be true or false", name)
            elif key not in ("role", "roles") or not may_have_roles:
                raise self._wrong(key, f"{key} is not known: use {', '.join((*_LISTS, *_QUOTAS))} or read_only", name)
            elif not isinstance(roles := _roles(table), list) or not all(str(role) in self.roles for role in roles):
                raise self._wrong(key, f"the roles are {', '.join(self.roles)}", name)

    def _check_patterns(self, name: str, key: str, value: object) -> None:
        if not isinstance(value, list) or len(value) > _MOST_RULES or not all(type(item) is str for item in value):
            raise self._wrong(key, f'{key} must be a list of up to {_MOST_RULES} folders, such as ["shared/ops"]', name)
        for pattern in map(_folder, value):
            if names.is_within(pattern, f"{names.STORES}/{names.DEFAULT_STORE}"):
                raise self._wrong(
                    key, "stores/default is the project's own memory: name shared and users instead", name
                )
            steps = pattern.replace("*", "x").split("/")
            is_folder = all(map(names.is_portable, steps)) and not pattern.endswith((".md", ".txt"))
            if not is_folder or (pattern.partition("/")[0] not in names.TOPS and not pattern.startswith("*")):
                raise self._wrong(key, f'"{pattern[:60]}" is not a folder in {", ".join(names.TOPS)}', name)

    def _wrong(self, key: str, what: str, table: str = "") -> RefusedError:
        """An error that names the line of `key`. tomllib gives no positions, so the text is searched for it."""
        header = re.search(rf"(?m)^\s*\[.*\b{re.escape(table)}\b", self._text) if table else None
        outside_comments = re.compile(rf"(?m)^[^#\n]*?(?<![\w-])({re.escape(key)})(?![\w-])")
        place = outside_comments.search(self._text, header.start() if header else 0)
        line = self._text.count("\n", 0, place.start(1) if place else 0) + 1
        return _denying(f", line {line}: {what}")


def _denying(cause: str) -> RefusedError:
    return RefusedError(f"{shown(POLICY)}{cause}. Everything is refused until that is fixed.", "policy")
