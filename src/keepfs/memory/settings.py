"""`memory.core`, `memory.config` and `memory.policy`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from keepfs.errors import NotFoundError
from keepfs.memory.runtime import Part
from keepfs.model import limits, names
from keepfs.model.results import CoreText
from keepfs.system import resident

if TYPE_CHECKING:
    from keepfs.model.reports import Explanation


class Core(Part):
    """`core.md`, which opens every briefing."""

    _serves_one_user = True

    def read(self) -> CoreText:
        from keepfs.store.core import read_core

        return read_core(self._runtime.store)

    def write(self, text: str, *, sha256: str) -> CoreText:
        """Replace the core. `sha256` is from `read`: if someone has edited it since, this is a ConflictError."""
        from keepfs.gate.screen import screen
        from keepfs.model.fields import clean_text
        from keepfs.store.core import CORE, write_core
        from keepfs.sync.intents import editing

        runtime = self._runtime
        runtime.access.check_write(names.SHARED)
        limits.check_size("The core", text + "\n", limits.CORE_BYTES, "Move the details into memories.")
        text = screen({"text": text}, runtime.config.get("gate.personal_data"))["text"]
        with runtime.writing():
            with editing(runtime.store, CORE):
                write_core(runtime.store, f"{clean_text(text)}\n" if text.strip() else "", sha256)
            runtime.audit("shared", [{"action": "core written"}])
        return self.read()


class Settings(Part):
    """The store's settings, over the user's own."""

    _serves_one_user = True

    def all(self) -> dict[str, Any]:
        return self._runtime.config.all()

    def get(self, key: str) -> Any:
        return self._runtime.config.get(key)

    def set(self, key: str, value: str | int | float | None, *, user: bool = False) -> None:
        """Set it for the store, or with `user` for all of this user's stores. None removes it."""
        from keepfs.gate.screen import screen
        from keepfs.store.config import CONFIG
        from keepfs.sync.intents import editing

        screen({"text": f"{key} = {value}"}, "allow")
        runtime = self._runtime
        if not user or runtime.user:
            runtime.access.check_write(names.SHARED)
        if user:
            runtime.config.set(key, value, user=True)
            if key.startswith("resident."):
                resident.stop()
            return
        if runtime.store.absence:
            raise NotFoundError(f"{runtime.store.absence} Or set it for all your projects, with --user.")
        with runtime.store.lock(), editing(runtime.store, CONFIG):
            runtime.config.set(key, value, user=False)


class Policy(Part):
    """Who may read and write where: `policy.toml`, which people edit."""

    def limits_reading(self) -> bool:
        """Whether the policy keeps this agent from reading some of the shared folders."""
        access = self._runtime.access
        return bool(access.deny) or all(rule.pattern != "*" for rule in access.read)

    def explain(self, agent: str, path: str) -> Explanation:
        """What `agent` may do in a folder or with a note, and why. It says nothing of what is stored there."""
        from keepfs.model.access import POLICY
        from keepfs.model.fields import line
        from keepfs.model.reports import Explanation
        from keepfs.store.policy import access_of

        agent = line("agent", agent, limits.LABEL_CHARS)
        access = access_of(agent, self._runtime.store.read(POLICY, limits.POLICY_BYTES) or b"")
        path = (
            f"/{line('path', path).partition(':')[0].strip('/')}/".removeprefix("/memory/").strip("/") or names.SHARED
        )
        path = f"{names.MESSAGES}/{path[5:]}" if path.startswith("tell/") else path
        folder, _, name = path.rpartition("/")
        namespace = names.parse_namespace(folder if folder and name.endswith((".md", ".txt")) else path, agent)
        return Explanation(
            agent=agent,
            namespace=namespace,
            read=access.to_read(namespace),
            write=access.to_write(namespace),
            max_memories=access.max_memories,
            max_bytes=access.max_bytes,
        )
