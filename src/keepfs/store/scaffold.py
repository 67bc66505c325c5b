"""The files that a new store starts with."""

from __future__ import annotations

import json
import os

from keepfs.model.record import FORMAT
from keepfs.store.config import CONFIG
from keepfs.store.core import CORE
from keepfs.store.store import MEMORY, Store
from keepfs.system import files

CORE_TEXT = """\
<!--
Core memory. Everything outside this comment opens every briefing, so keep it short:
what the project is, and the few rules that always hold.
-->
"""
CONFIG_TEXT = f"# `keepfs config` lists every setting.\nformat = {FORMAT}\n"

GIT_FILES = {
    ".gitignore": "# These never leave this machine.\n/local/\n/*/private/\n/*/messages/\n.*.tmp\n._*\n",
    ".gitattributes": "# Audit lines are only ever added, so both sides of a merge are right.\n*.jsonl merge=union\n",
}


def create(store: Store, project: str | None) -> None:
    """Write what is missing, and leave alone what is there."""
    with files.explained("create", store.folder):
        os.makedirs(store.folder, exist_ok=True)
        store.make_folder(f"{MEMORY}/shared")
    named = f"project = {json.dumps(project, ensure_ascii=False)}\n" if project else ""
    write_missing(store, {**GIT_FILES, CORE: CORE_TEXT, CONFIG: CONFIG_TEXT + named})


def write_missing(store: Store, texts: dict[str, str]) -> list[str]:
    if all(os.path.lexists(store.path(name)) for name in texts):
        return []
    with store.lock():
        missing = [name for name in texts if not os.path.lexists(store.path(name))]
        for name in missing:
            with files.explained("write", store.path(name)):
                files.replace_file(store.path(name), texts[name].encode())
    return missing
