"""The parts that serve teams, and their upkeep."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Annotated

import anyio
from fastapi import Depends, Request

from keepfs.server.services import Services
from keepfs.server.teams.contents import UPLOAD_SECONDS, Collector, Contents
from keepfs.server.teams.hosted import Hosting, remove_abandoned
from keepfs.server.teams.keys import Keyring
from keepfs.server.teams.replicas import Replicas
from keepfs.server.teams.roster import Roster

_TIDY_SECONDS = 2
_RESUME_SECONDS = 60
_STOP_SECONDS = 5
_log = logging.getLogger("keepfs.teams")


class Teams:
    def __init__(self, services: Services) -> None:
        self.services = services
        self.roster = Roster(services)
        self.keyring = Keyring(services)
        self.contents = Contents(services.database, services.blobs, services.packs.keys)
        self.collector = Collector(self.contents)
        self.replicas = Replicas(self.contents, self.collector)
        self.hosting = Hosting(self.replicas, self.contents)

    @asynccontextmanager
    async def upkeep(self) -> AsyncIterator[None]:
        settings, stop = self.services.settings, threading.Event()
        grace = min(settings.gc_grace_seconds, UPLOAD_SECONDS)
        chores: list[tuple[float, Callable[[], None]]] = [
            (_TIDY_SECONDS, self.hosting.tidy),
            (_RESUME_SECONDS, remove_abandoned),
            (_RESUME_SECONDS, self.collector.rewrite_all),
            (settings.gc_interval_seconds, lambda: self.collector.collect_all(grace)),
        ]
        threads = [threading.Thread(target=_repeat, args=(*chore, stop), daemon=True) for chore in chores if chore[0]]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            deadline = time.monotonic() + _STOP_SECONDS
            for thread in threads:
                await anyio.to_thread.run_sync(thread.join, max(deadline - time.monotonic(), 0))
            await anyio.to_thread.run_sync(self.hosting.close)


def _repeat(seconds: float, chore: Callable[[], None], stop: threading.Event) -> None:
    while not stop.wait(seconds):
        try:
            chore()
        except Exception as error:
            _log.error("The upkeep of teams failed, and will be tried again: %s", getattr(error, "orig", None) or error)


async def _teams_of(request: Request) -> Teams:
    teams: Teams = request.app.state.teams
    return teams


TheTeams = Annotated[Teams, Depends(_teams_of)]
