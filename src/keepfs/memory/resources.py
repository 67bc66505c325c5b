"""What is slow to open and is the same for every agent: a store's connections to its index, and its models.

Each `Memory` has its own, except in the resident process, which keeps them from one call to the next.
"""

from __future__ import annotations

import os
from _thread import RLock  # what `threading` gives, without the time that importing it takes
from typing import TYPE_CHECKING

from keepfs.index import database
from keepfs.index.index import Index
from keepfs.memory.following import Lookout
from keepfs.store.store import Store

if TYPE_CHECKING:
    from keepfs.memory.models import ConfiguredModels
    from keepfs.memory.runtime import Runtime
    from keepfs.model.filters import Scope


class Lane:
    """A connection to the index, for one thread at a time."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self._locks = {os.getpid(): RLock()}

    @property
    def lock(self) -> RLock:
        # A fork may happen while another thread holds the parent's lock.
        return self._locks.get(os.getpid()) or self._locks.setdefault(os.getpid(), RLock())


class Resources:
    """They serve one `Runtime` at a time, and report to that one."""

    def __init__(self, store: Store, *, is_kept: bool = False) -> None:
        self.store = store
        self.is_kept = is_kept
        self.user: Runtime | None = None
        self.main = Lane(Index(store, self._warn, self._progress, watch_at_once=is_kept))
        self.slow = self.main if is_kept else Lane(Index(store, self._warn, self._progress))
        """A second connection, for reads that call a model, so that a write never waits for a model. The resident
        process needs none, since it runs one call at a time."""
        self.lookout = Lookout()
        self._models: ConfiguredModels | None = None
        self.briefed: Scope | None = None
        """The scope of the last briefing, which the next one is likely to have too."""

    def models(self, runtime: Runtime) -> ConfiguredModels:
        if self._models is None:
            from keepfs.memory.models import ConfiguredModels

            self._models = ConfiguredModels(self.store.root, runtime.config, self._warn, self._progress)
        if self.is_kept:
            self._models.serve(runtime.config)
        return self._models

    def has_backlog_to_hand_over(self) -> bool:
        """The resident process does its own, unless that would keep its callers waiting for another host."""
        models = self._models
        return bool(models and not (self.is_kept and models.is_local) and models.should_hand_over())

    def _warn(self, message: str) -> None:
        if self.user:
            self.user.warn(message)

    def _progress(self, label: str, done: int, total: int | None) -> None:
        if self.user:
            self.user.progress(label, done, total)

    def release(self, runtime: Runtime) -> None:
        if not self.is_kept:
            self.close()
        elif self.user is runtime:
            self.user = None

    def close(self) -> None:
        for lane in (self.main, self.slow):
            with lane.lock:
                lane.index.close()
        self.lookout.close()
        if self._models:
            self._models.close()


kept: dict[tuple[object, ...], Resources] | None = None
"""The resident process sets this to a dictionary. The store that was used last comes last."""


def resources_for(store: Store) -> Resources:
    if kept is None:
        return Resources(store)
    # A caller's variables decide where the index and the personal memories are.
    places = [(route.name, route.base, route.inner) for route in store.routes]
    key = (store.root, store.code_root, bool(store.absence), database.index_path(store.root), *places)
    found = kept.pop(key) if key in kept else Resources(store, is_kept=True)
    kept[key] = found
    found.store.absence = store.absence
    return Resources(store) if found.user else found
