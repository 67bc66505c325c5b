"""What the routes of teams and the web page share, and the background work that it needs."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Annotated

import anyio
from fastapi import Depends, Request

from keepfs.server.api import replays
from keepfs.server.services import Services
from keepfs.server.storage.database import cause_of
from keepfs.server.storage.installation import storage_errors
from keepfs.server.teams.access_log import AccessLog
from keepfs.server.teams.contents import UPLOAD_SECONDS, Collector, Contents
from keepfs.server.teams.copies import Storage
from keepfs.server.teams.extraction import Extraction
from keepfs.server.teams.grants import Grants
from keepfs.server.teams.hosted import Hosting, remove_abandoned
from keepfs.server.teams.keys import Keyring
from keepfs.server.teams.members import Members
from keepfs.server.teams.replicas import Replicas
from keepfs.server.teams.roster import Roster
from keepfs.server.teams.user_files import UserFiles
from keepfs.server.teams.withholding import note_missing_ties

_TIDY_SECONDS = 2
_CHECKPOINT_SECONDS = 1
_RESUME_SECONDS = 60
_HOUR = 3600
_STOP_SECONDS = 5
_log = logging.getLogger("keepfs.teams")


class Teams:
    """The parts that serve teams. A route gets them by declaring `TheTeams`.

    Their methods block, so call them in a worker thread. They raise KeepfsErrors, and none checks who is asking.
    """

    def __init__(self, services: Services) -> None:
        self.services = services
        self.roster = Roster(services)
        self.members = Members(services)
        self.keyring = Keyring(services)
        self.grants = Grants(services, self.keyring)
        self.contents = Contents(services.database, services.blobs, services.packs.keys)
        self.collector = Collector(self.contents)
        self.replicas = Replicas(self.contents, self.collector)
        self.user_files = UserFiles(self.replicas, self.contents, self.collector)
        self.hosting = Hosting(Storage(self.contents, self.replicas, self.user_files))
        self.extraction = Extraction(services, self.hosting)
        self._access_log = AccessLog(services.database, services.blobs)
        with storage_errors():
            self._access_log.catch_up()  # before any key is checked

    @asynccontextmanager
    async def upkeep(self) -> AsyncIterator[None]:
        """Runs the background chores for as long as the block does. A chore with an interval of 0 is turned off."""
        settings = self.services.settings
        stop = threading.Event()
        grace = min(settings.gc_grace_seconds, UPLOAD_SECONDS)
        chores: list[tuple[float, Callable[[], object]]] = [
            (_TIDY_SECONDS, self.hosting.tidy),
            (_TIDY_SECONDS, self.user_files.tidy),
            (_TIDY_SECONDS, self.hosting.keep_vectors),
            (_CHECKPOINT_SECONDS, self.services.database.checkpoint),
            (_RESUME_SECONDS, remove_abandoned),
            (_RESUME_SECONDS, self._access_log.catch_up),
            (_RESUME_SECONDS, self.collector.rewrite_all),
            (_RESUME_SECONDS, lambda: replays.drop_old(self.services.database)),
            (_RESUME_SECONDS, self.extraction.drop_old),
            (_HOUR, self.keyring.drop_expired_minted),
            (settings.gc_interval_seconds, lambda: self.collector.collect_all(grace)),
        ]
        threads = [
            threading.Thread(target=_repeat, args=(seconds, chore, stop), daemon=True)
            for seconds, chore in chores
            if seconds
        ]
        threads.append(threading.Thread(target=_try, args=(lambda: note_missing_ties(self.contents),), daemon=True))
        for _ in range(self.extraction.workers):
            threads.append(threading.Thread(target=self.extraction.work, args=(stop,), daemon=True))
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            self.extraction.wake()
            deadline = time.monotonic() + _STOP_SECONDS
            for thread in threads:
                await anyio.to_thread.run_sync(thread.join, max(deadline - time.monotonic(), 0))
            await anyio.to_thread.run_sync(self.hosting.close)


def _repeat(seconds: float, chore: Callable[[], object], stop: threading.Event) -> None:
    while not stop.wait(seconds):
        _try(chore)


def _try(chore: Callable[[], object]) -> None:
    try:
        chore()
    except Exception as error:
        _log.error("The upkeep of teams failed, and will be tried again: %s", cause_of(error))


async def _teams_of(request: Request) -> Teams:
    teams: Teams = request.app.state.teams
    return teams


TheTeams = Annotated[Teams, Depends(_teams_of)]
