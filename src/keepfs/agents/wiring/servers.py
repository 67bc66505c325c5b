"""The MCP server's entry in a host's config. Options and keys that the user added to it are kept."""

from __future__ import annotations

import json
import os
import re
import tomllib
from dataclasses import dataclass
from typing import Any

from keepfs.agents.wiring import launcher, parts
from keepfs.agents.wiring.jsonc import Document, Keys
from keepfs.agents.wiring.launcher import Words
from keepfs.agents.wiring.parts import Part, Wish
from keepfs.errors import InvalidInputError
from keepfs.store.config import key_variables

NAME = "keepfs"
WORKSPACE = "${workspaceFolder}"
EVERYDAY = ("--tools", "everyday")
"""The option of `keepfs mcp` that all generated wiring has."""

_KEYS = ("OPENAI_API_KEY", "VOYAGE_API_KEY", "KEEPFS_KEY")
# Codex gives a server only the variables that `env_vars` names. Without these, the server would have another personal
# store, other settings and other models than the hooks.
_VARIABLES = (
    "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME",
    "KEEPFS_ROOT", "KEEPFS_MEANING", "KEEPFS_RESIDENT", "KEEPFS_RUNTIME_DIR",
    "KEEPFS_CONTROL_PLANE", "KEEPFS_CA_FILE", "KEEPFS_ALLOW_HTTP",
    *_KEYS, "HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_ENDPOINT",
    "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy", "SSL_CERT_FILE",
)  # fmt: skip
_TABLES = "mcp_servers"
# From the header to the last line that is neither blank nor a comment: those belong to what follows.
_TOML_TABLE = re.compile(
    rf"^\[{_TABLES}\.{NAME}(?:\.[^\]\n]+)?\][^\r\n]*(?>(?:\r?\n[ \t]*(?:#[^\r\n]*)?)*?\r?\n[ \t]*[^\s#\[][^\r\n]*)*+",
    re.MULTILINE,
)


@dataclass(frozen=True)
class _Server(Part):
    options: Words = ()
    """Further arguments of `keepfs mcp` in a new entry."""

    def commands(self, text: str) -> list[Words]:
        words = _words(self._entry(text))
        return [words] if launcher.launcher_of(words, "mcp") else []

    def foreign_commands(self, text: str) -> list[Words]:
        words = _words(self._entry(text))
        return [words] if words and not self.commands(text) else []

    def is_in(self, text: str) -> bool:
        return self._entry(text) is not None

    def faults(self, text: str) -> list[str]:
        entry = self._entry(text)
        if isinstance(entry, dict) and (entry.get("enabled") is False or entry.get("disabled") is True):
            return ["The keepfs server is turned off there. Turn it on."]
        return []

    def cautions(self, text: str) -> list[str]:
        if self.is_in(text) and not self.commands(text):
            return [f'It has a server named "{NAME}" that does not run `keepfs mcp`, which is left as it is.']
        return []

    def _wanted(self, text: str, wish: Wish) -> Words:
        """The command that the entry should have. Empty if another server, such as a hosted one, has the name."""
        if self._entry(text) is None:
            return (*wish.launcher, "mcp", "--agent", self.host.name, *EVERYDAY, *self.options)
        if not (commands := self.commands(text)):
            return ()
        arguments = commands[0][len(launcher.launcher_of(commands[0], "mcp")) :]
        for option, value in (("--agent", self.host.name), EVERYDAY):
            if not any(word.partition("=")[0] == option for word in arguments):
                arguments = (*arguments, option, value)
        return (*wish.launcher, *arguments)

    def _entry(self, text: str) -> Any:
        """The config's entry named keepfs, or None."""
        raise NotImplementedError


@dataclass(frozen=True)
class JsonServer(_Server):
    under: str = "mcpServers"
    fixed: tuple[tuple[str, str], ...] = (("type", "stdio"),)
    """Keys and values that a new entry gets."""

    def add(self, text: str, wish: Wish) -> str:
        document = Document(text)
        words = self._wanted(text, wish)
        keys = self._keys(document)
        if document.get(*keys) is None:
            document.set(keys, {**dict(self.fixed), **self._fields(words)})
        elif words:
            for name, value in self._fields(words).items():
                document.set((*keys, name), value)
        for inner, value in self._defaults().items() if words else ():
            if document.get(*keys, *inner) is None:
                document.set((*keys, *inner), value)
        return document.text

    def remove(self, text: str) -> str:
        if not self.commands(text):
            return text
        document = Document(text)
        document.delete(self._keys(document))
        return document.remainder()

    def _entry(self, text: str) -> Any:
        document = Document(text)
        return document.get(*self._keys(document))

    def _keys(self, document: Document) -> Keys:
        return (self.under, NAME)

    def _fields(self, words: Words) -> dict[str, Any]:
        return {"command": words[0], "args": list(words[1:])}

    def _defaults(self) -> dict[Keys, Any]:
        """What any entry gets where the user has set nothing, by its keys inside the entry."""
        return {}


class ClaudeServer(JsonServer):
    def _defaults(self) -> dict[Keys, Any]:
        return {("alwaysLoad",): True}  # or the model must search for the tools before it can save


class GeminiServer(JsonServer):
    def _defaults(self) -> dict[Keys, Any]:
        """Gemini CLI keeps from a server each variable that looks like a secret, unless `env` names it."""
        return {("env", name): f"${name}" for name in (*_KEYS, *key_variables())}

    def cautions(self, text: str) -> list[str]:
        names = Document(text).get("context", "fileName")
        cautions = super().cautions(text)
        has_rules = not os.path.isabs(self.paths[0])  # only a project has them
        if has_rules and isinstance(names, (str, list)) and "GEMINI.md" not in names:
            cautions.append("Add GEMINI.md to context.fileName, or its rules are not read.")
        return cautions


class OpencodeServer(JsonServer):
    def _keys(self, document: Document) -> Keys:
        """The place of the entry. opencode 2 nests its servers under mcp.servers, and also reads the older form."""
        nested = document.get("mcp", "servers")
        is_nested = isinstance(nested, dict) and not isinstance(nested.get("type"), str)
        return ("mcp", "servers", NAME) if is_nested and not document.get("mcp", NAME) else ("mcp", NAME)

    def _fields(self, words: Words) -> dict[str, Any]:
        return {"command": list(words)}

    def remove(self, text: str) -> str:
        rest = super().remove(text)
        # opencode adds "$schema" to any config that it reads, so a file with only that key counts as empty.
        return "" if rest != text and re.fullmatch(r'\s*\{\s*"\$schema":\s*"[^"]*",?\s*\}\s*', rest) else rest


class TomlServer(_Server):
    """The entry in Codex's TOML. It is edited as plain text where possible: tomlkit moves blank lines and comments."""

    def add(self, text: str, wish: Wish) -> str:
        words = self._wanted(text, wish)
        entry = self._entry(text)
        if not words:
            return text
        named = (entry or {}).get("env_vars", [])
        if not isinstance(named, list):
            raise InvalidInputError(f"env_vars of {_TABLES}.{NAME} should be a list.")
        variables = named + [name for name in dict.fromkeys((*_VARIABLES, *key_variables())) if name not in named]
        hidden = (entry or {}).get("omit_tools_from", ["deferred"])  # or the model must search for the tools
        fields = {"command": words[0], "args": list(words[1:]), "env_vars": variables, "omit_tools_from": hidden}
        if fields.items() <= (entry or {}).items():
            return text
        lines = [f"[{_TABLES}.{NAME}]", *(f"{key} = {json.dumps(fields[key], ensure_ascii=False)}" for key in fields)]
        return _checked(text, parts.append(text, "\n".join(lines)), {**(entry or {}), **fields})

    def remove(self, text: str) -> str:
        if not self.commands(text):
            return text
        rest = text
        while table := _TOML_TABLE.search(rest):
            rest = parts.cut(rest, *table.span())
        return _checked(text, rest, None)

    def cautions(self, text: str) -> list[str]:
        if self.commands(text) and "env_vars" not in self._entry(text):
            return ["It has no env_vars, so the server gets no provider's key and no XDG folder. Wire Codex again."]
        return super().cautions(text)

    def _entry(self, text: str) -> Any:
        return _toml(text)[_TABLES].get(NAME)


def _words(entry: object) -> Words:
    """The command line of a server's entry."""
    if not isinstance(entry, dict):
        return ()
    command = entry.get("command")
    arguments = entry.get("args")
    return launcher.split([command, *arguments] if isinstance(arguments, list) else command)


def _toml(text: str) -> dict[str, Any]:
    try:
        data = {_TABLES: {}, **tomllib.loads(text)}
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidInputError(f"It is not valid TOML: {error}.") from None
    if not isinstance(data[_TABLES], dict):
        raise InvalidInputError(f"{_TABLES} should be a table.")
    return data


def _checked(text: str, edited: str, entry: dict[str, Any] | None) -> str:
    """Return `edited` if it differs from `text` only in having `entry` as keepfs's. Otherwise edit with tomlkit."""
    wanted = _toml(text)
    if entry is None:
        del wanted[_TABLES][NAME]
    else:
        wanted[_TABLES][NAME] = entry
    if _means(edited, wanted):
        return edited
    edited = _by_tomlkit(text, entry)
    if _means(edited, wanted):
        return edited
    raise InvalidInputError(f"It cannot be edited safely. Write each server as a table, [{_TABLES}.NAME].")


def _means(text: str, data: dict[str, Any]) -> bool:
    """Whether the text is TOML for exactly this data."""
    try:
        return json.dumps(_toml(text), sort_keys=True, default=str) == json.dumps(data, sort_keys=True, default=str)
    except InvalidInputError:
        return False


def _by_tomlkit(text: str, entry: dict[str, Any] | None) -> str:
    import tomlkit

    document: Any = tomlkit.parse(text)
    servers = document.setdefault(_TABLES, {})
    if entry is None:
        del servers[NAME]
    elif NAME in servers:
        servers[NAME].update({key: value for key, value in entry.items() if servers[NAME].get(key) != value})
    else:
        servers[NAME] = entry
    return tomlkit.dumps(document)
