"""The person at this machine: their name, and the store that follows them into every project."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from keepfs.model import limits
from keepfs.store import scaffold
from keepfs.store.audit import AuditTrail
from keepfs.store.config import CONFIG, Config
from keepfs.store.store import Store
from keepfs.system import files, machine

_GIT_SECONDS = 2


def name_in_git(folder: str) -> str:
    """The name that their commits have in this folder, or else their login. An e-mail address loses its domain.

    Git itself is asked, since people choose a name for each client with `includeIf`. Only a write needs this.
    """
    import subprocess

    name = os.environ.get("GIT_AUTHOR_NAME", "")
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "-C", folder, "config", "--get", "user.name"]
        name = name or files.as_text(
            subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_SECONDS).stdout
        )
    for each in (name, machine.login_name()):
        words = (word for word in each.partition("<")[0].partition("@")[0].split() if word.isprintable())
        if plain := " ".join(words)[: limits.LABEL_CHARS].strip():
            return plain
    return "user"


class PersonalStore:
    """What a project needs in order to write to the personal store. It reads that through its own routes."""

    def __init__(self, root: str) -> None:
        self._store = Store(root)
        self.trail = AuditTrail(self._store)
        self.is_locked = False

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Take the lock that every writer of that store takes. The first writer makes the store."""
        store = self._store
        if not os.path.lexists(store.path(CONFIG)):
            with files.explained("create", store.root):
                os.makedirs(store.root, mode=0o700, exist_ok=True)
            scaffold.create(store, "personal")
        store.follow_repository()
        Config(store, lambda _: None).reload()  # refuses a newer format
        with store.lock():
            self.is_locked = True
            try:
                yield
            finally:
                self.is_locked = False
