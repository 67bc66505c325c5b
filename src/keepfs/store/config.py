"""Every setting, and where its value comes from: the store's `config.toml`, then the user's own, then the default."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from keepfs.errors import InvalidInputError, RefusedError, StorageError
from keepfs.extras import why_not_by_meaning
from keepfs.model import limits
from keepfs.model.fields import check_version, line, one_of
from keepfs.model.record import FORMAT
from keepfs.model.value import Value
from keepfs.store.routes import no_project_root
from keepfs.store.store import Store, shown
from keepfs.system import files
from keepfs.system.machine import config_home

CONFIG = "config.toml"
_LIMIT = 256 * 1024
_USER_ONLY = "Each user chooses that for themselves: `keepfs config set --user KEY VALUE`."
MODES = ("lexical", "hybrid", "rerank")
FACTS = "facts"
PROVIDER_TABLES = ("embedder", "reranker", "extractor", "verifier", "learner", FACTS)
_DECAY_DAYS = {
    "decision": 365, "constraint": 180, "reference": 180, "goal": 120, "preference": 90, "summary": 60, "note": 30,
}  # fmt: skip


class Setting(Value):
    default: Any
    read: Callable[[str, Any], Any]
    help: str


def _whole_number(key: str, value: object) -> int:
    if not (str(value).isdecimal() and len(str(value)) < 8):
        raise InvalidInputError(f"{key} must be a whole number under ten million, not {limits.echo(value)}.")
    return int(str(value))


def _choice(*choices: str) -> Callable[[str, Any], str]:
    return lambda key, value: one_of(key, value, choices)


SETTINGS = {
    "project": Setting(default="", read=line, help="the name at the top of a briefing; the folder's if empty"),
    "person": Setting(
        default="",
        read=lambda key, value: line(key, value, limits.LABEL_CHARS),
        help="your name on what your agents save; git's user.name if empty (--user)",
    ),
    "recall.mode": Setting(default="hybrid", read=_choice(*MODES), help="lexical, hybrid or rerank"),
    "context.budget": Setting(
        default=0, read=_whole_number, help="tokens in a briefing; 0 means about 6 KB, and 850 in a hook"
    ),
    "gate.personal_data": Setting(
        default="allow", read=_choice("allow", "redact", "reject"), help="e-mail, phone: allow, redact or reject"
    ),
    "gate.find_anchors": Setting(
        default="all",
        read=_choice("all", "symbols", "none"),
        help="anchor to code in the text: all, symbols, or none (then no search for evidence either)",
    ),
    "hooks.mode": Setting(
        default="hybrid", read=_choice(*MODES), help="for the hook on each prompt; follows recall.mode"
    ),
    "hooks.capture": Setting(
        default="off", read=_choice("off", "private", "shared"), help="keep transcripts: off, private, shared (--user)"
    ),
    "hooks.learn": Setting(
        default="on", read=_choice("on", "off"), help="learn from sessions: on or off; a store cannot undo your off"
    ),
    "resident.mode": Setting(
        default="on", read=_choice("on", "off"), help="a process that keeps models warm: on or off (--user)"
    ),
    "resident.idle": Setting(default=900, read=_whole_number, help="seconds unused until that process ends (--user)"),
    "consolidate.archive_after": Setting(default=90, read=_whole_number, help="days past expiry; 0 means never"),
    **{
        f"decay.{kind}": Setting(default=days, read=_whole_number, help="days until unverified; 0 means never")
        for kind, days in _DECAY_DAYS.items()
    },
}


def is_provider_option(key: str) -> bool:
    table, _, option = key.partition(".")
    return table in PROVIDER_TABLES and option.isidentifier()


def is_safe_in_a_store(key: str, value: object) -> bool:
    """Whether a store, which may come from a stranger's repository, may choose this setting.

    It may name a public model to run locally. Only the user chooses hosts, keys, plug-ins and transcript capture.
    """
    if key == "hooks.capture":
        return value == "off"
    if not is_provider_option(key):
        return key != "person" and not key.startswith("resident.")
    from keepfs.providers.options import is_hub_model

    return key in ("embedder.model", "reranker.model") and is_hub_model(str(value))


def read_setting(key: str, value: object) -> Any:
    if is_provider_option(key):
        return value
    if key not in SETTINGS:
        raise InvalidInputError(f"There is no setting {key[:60]!r}. `keepfs config` lists them.")
    return SETTINGS[key].read(key, value)


class Config:
    """Follows both files, so that a long-lived process sees an edit at its next call."""

    def __init__(self, store: Store, warn: Callable[[str], None]) -> None:
        self._store = store
        self._warn = warn
        self._user_path = os.path.join(config_home(), CONFIG)
        self._seen: tuple[bytes | None, bytes | None] | None = None
        self._of_store: dict[str, Any] = {}
        self._of_user: dict[str, Any] = {}

    def reload(self) -> None:
        store_file, user_file = self._store.read(CONFIG, _LIMIT), self._read_user_file()
        if (store_file, user_file) == self._seen:
            return
        of_store = self._parse(shown(CONFIG), store_file)
        self._of_user = self._parse(self._user_path, user_file)
        self._of_store = {key: value for key, value in of_store.items() if is_safe_in_a_store(key, value)}
        if ignored := sorted(of_store.keys() - self._of_store.keys()):
            self._warn(f"{shown(CONFIG)}: ignored {', '.join(ignored)}. {_USER_ONLY}")
        self._seen = (store_file, user_file)

    def get(self, key: str) -> Any:
        if self._is_refused_by_user(key):
            return "off"
        for values in (self._of_store, self._of_user):
            if key in values:
                return values[key]
        if key == "recall.mode" and why_not_by_meaning():
            return "lexical"
        if key == "hooks.mode":  # a reranker is too slow for a hook, and no prompt leaves the machine unasked
            is_local = self.provider("embedder")[0] in (None, "local")
            return "hybrid" if is_local and self.get("recall.mode") != "lexical" else "lexical"
        return SETTINGS[key].default if key in SETTINGS else read_setting(key, None)

    def source(self, key: str) -> str | None:
        """The file that sets this, or None if it has its default."""
        if key in self._of_store and not self._is_refused_by_user(key):
            return shown(CONFIG)
        return self._user_path if key in self._of_user else None

    def _is_refused_by_user(self, key: str) -> bool:
        """A store may turn learning off for its team, but not on for a person who turned it off."""
        return key == "hooks.learn" and self._of_user.get(key) == "off"

    def all(self) -> dict[str, Any]:
        return {key: self.get(key) for key in (*SETTINGS, *self._of_user, *self._of_store)}

    def provider(self, table: str) -> tuple[str | None, dict[str, Any]]:
        """The provider that the user chose for a role such as `embedder`, and its options."""
        options = {k.partition(".")[2]: v for k, v in self._of_user.items() if k.startswith(f"{table}.")}
        name = options.pop("provider", None)
        model = self._of_store.get(f"{table}.model")
        if name in (None, "local") and model and not options:
            options["model"] = model
        return name, options

    def set(self, key: str, value: object, *, user: bool) -> None:
        """Change one setting, or with None remove it. Comments and other settings stay as they are."""
        if value is not None:
            value = read_setting(key, value)
            if not user and not is_safe_in_a_store(key, value):
                raise RefusedError(f"{key} cannot be set in a store. {_USER_ONLY}")
        elif key not in SETTINGS:
            read_setting(key, None)  # raises if there is no such setting
        if user:
            data = _edited(self._user_path, self._read_user_file(), key, value)
            with files.explained("write", self._user_path):
                os.makedirs(os.path.dirname(self._user_path), exist_ok=True)
                files.replace_file(os.path.realpath(self._user_path), data)
        else:
            was = self._store.read(CONFIG, _LIMIT)
            self._store.replace(CONFIG, _edited(shown(CONFIG), was, key, value), was=was, limit=_LIMIT)
        self.reload()

    def _read_user_file(self) -> bytes | None:
        if not os.path.isfile(self._user_path):
            return None
        with files.explained("read", self._user_path), open(self._user_path, "rb") as file:
            return file.read(_LIMIT)

    def _parse(self, where: str, data: bytes | None) -> dict[str, Any]:
        import tomllib

        try:
            document = tomllib.loads(files.decode(data or b""))
        except (ValueError, RecursionError) as error:
            raise StorageError(f"{where} is not valid TOML: {error}. Fix that line.") from None
        check_version(where, document.pop("format", FORMAT))
        flat: dict[str, Any] = {}
        for name, value in document.items():
            flat.update({f"{name}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {name: value})
        values = {}
        for spelling, value in flat.items():
            key = spelling.lower().replace("-", "_")
            if key not in SETTINGS and not is_provider_option(key):
                self._warn(f"{where}: ignored {key[:60]!r}, which is not a setting. `keepfs config` lists them.")
                continue
            try:
                values[key] = read_setting(key, value)
            except InvalidInputError as error:
                raise StorageError(f"{where}: {error}") from None
        return values


def key_variables() -> list[str]:
    """The environment variables in which the user's own settings say that their providers' keys are."""
    config = Config(Store(no_project_root()), lambda _: None)
    config.reload()
    return [str(name) for table in PROVIDER_TABLES if (name := config.provider(table)[1].get("api_key_env"))]


def _edited(where: str, data: bytes | None, key: str, value: object) -> bytes:
    import tomlkit

    document = tomlkit.parse(files.decode(data) if data else f"format = {FORMAT}\n")
    table_name, _, name = key.rpartition(".")
    table: Any = document.setdefault(table_name, tomlkit.table()) if table_name else document
    if not isinstance(table, dict):
        raise StorageError(f"{where}: {table_name} must be a table. Remove that line.")
    if value is None:
        table.pop(name, None)
    else:
        table[name] = value
    return tomlkit.dumps(document).encode()
