"""Look after the stores that the resident process keeps open: have them ready, and let them go."""

from __future__ import annotations

import gc
import os
import time
from collections.abc import Callable
from contextlib import closing, suppress

from keepfs.errors import KeepfsError
from keepfs.memory import resources
from keepfs.memory.backlog import embed_some, is_handed_over
from keepfs.memory.evidence import derive_some
from keepfs.memory.facade import Memory
from keepfs.memory.resources import Resources
from keepfs.memory.runtime import Runtime
from keepfs.model.filters import Scope
from keepfs.model.times import system_clock
from keepfs.recall.briefing import KIND_GROUPS
from keepfs.status.judge import Judge
from keepfs.system import resident

_MOST_STORES = 8
_MOST_MEGABYTES = 270
_SLICE_SECONDS = 0.04
_QUIET_SECONDS = 0.5  # calls come in bursts, and work that only a later one may need waits for the end

Environment = dict[bytes, bytes]


class Keeper:
    """From its creation on, this process keeps each store's `Resources` when a `Memory` is closed."""

    def __init__(self) -> None:
        self._kept: dict[tuple[object, ...], Resources] = {}
        resources.kept = self._kept
        self._environments: dict[Resources, Environment] = {}
        """The variables of each store's last caller, which say where its settings and caches are."""
        self._unready: set[Resources] = set()
        self._purges: dict[Resources, object] = {}
        self._called_at = 0.0
        self._unrehearsed: set[Resources] = set()

    def roots(self) -> list[str]:
        return [each.store.root for each in self._kept.values()]

    def load(self, root: str, opened: Callable[[Memory], None]) -> None:
        """Open a store, and use it once, so that the first caller finds everything loaded."""
        with suppress(KeepfsError), Memory.open(root, search=False, personal=True, on_warning=_ignore) as memory:
            opened(memory)
            memory.hooks.hurry()
            memory.context("ready", mode=None if memory.hooks.embeds_here() else "lexical")
        gc.freeze()
        gc.set_threshold(20_000)  # a call makes many objects and few cycles

    def note_caller(self, environment: Environment) -> None:
        """Call this after a call that opened a store."""
        if last := next(reversed(self._kept.values()), None):
            self._environments[last] = environment
            self._unready.add(last)
            self._called_at = time.monotonic()

    def work(self, become: Callable[[Environment], None]) -> bool:
        """Do a short piece of work that a caller would otherwise wait for. Returns whether there is more."""
        self._unready.update(each for each in self._environments if each.main.index.has_news())
        order = list(self._kept)
        rehearses = not self._unready and time.monotonic() > self._called_at + _QUIET_SECONDS
        due = self._unrehearsed if rehearses else self._unready
        if not (chosen := next((each for each in reversed(self._kept.values()) if each in due), None)):
            return False
        self._unrehearsed.discard(chosen)
        self._unready.discard(chosen)
        become(self._environments[chosen])
        runtime = Runtime(chosen.store, "keepfs", "agent", system_clock, _ignore, _ignore)
        with suppress(KeepfsError), closing(runtime):
            runtime.reload()
            if rehearses:
                runtime.read(lambda judge: _rehearse(judge, chosen.briefed), depth=None)
            else:
                (self._unready if _get_ready(runtime) else self._unrehearsed).add(chosen)
        for key in order:  # a chore does not count as a use
            self._kept[key] = self._kept.pop(key)
        return bool(self._unready)

    def tidy(self) -> bool:
        """Let go of stores that are gone or too many. Returns whether the process should go on.

        It should not once a memory has been purged, since freed memory keeps its bytes, or when no store is left.
        """
        for key, each in list(self._kept.items()):
            purges = each.main.index.purges()
            if purges is not None and self._purges.setdefault(each, purges) != purges:
                return False
            each.user = None  # in case a command did not close its Memory
            if not (os.path.isdir(each.store.code_root) and each.store.exists()) or each.store.is_empty_stand_in():
                self._drop(key)
        while len(self._kept) > _MOST_STORES or (len(self._kept) > 1 and resident.megabytes() > _MOST_MEGABYTES):
            self._drop(next(iter(self._kept)))
        return bool(self._kept)

    def _drop(self, key: tuple[object, ...]) -> None:
        dropped = self._kept.pop(key)
        dropped.close()
        self._environments.pop(dropped, None)
        self._purges.pop(dropped, None)
        self._unready.discard(dropped)
        self._unrehearsed.discard(dropped)
        del dropped
        gc.collect()
        resident.return_free_memory()


def _get_ready(runtime: Runtime) -> bool:
    """Do a little of what a later call would have to wait for. Returns whether there is more to do."""
    runtime.refresh()
    if derive_some(runtime):
        return True
    if {runtime.config.get("recall.mode"), runtime.config.get("hooks.mode")} == {"lexical"}:
        return False
    return runtime.models.is_local and not is_handed_over(runtime.store) and embed_some(runtime, _SLICE_SECONDS)


def _rehearse(judge: Judge, briefed: Scope | None) -> None:
    """Ask the index what hooks ask of it, since a write makes it forget its answers."""
    judge.catalog.code_files()
    judge.catalog.aliases()
    if briefed:
        for kinds in KIND_GROUPS:
            judge.count_live(briefed.replace(kinds=kinds))


def _ignore(*_: object) -> None:
    """Nobody is listening. The next caller is told of the same problems."""
