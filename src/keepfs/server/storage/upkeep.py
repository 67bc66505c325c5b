"""Collect garbage at intervals. Every server runs this, and whichever finds a collection due does it."""

from __future__ import annotations

import logging
import threading
import time
from dataclasses import asdict
from typing import TYPE_CHECKING

from prometheus_client import Counter, Gauge

from keepfs.errors import ConflictError, KeepfsError
from keepfs.server.storage.collector import collect
from keepfs.server.storage.duties import last_collection
from keepfs.server.storage.opening import storage_errors

if TYPE_CHECKING:
    from keepfs.server.services import Services

_log = logging.getLogger("keepfs.gc")
_LOOK_SECONDS = 60
_STOP_SECONDS = 5


class Upkeep:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._interval = services.settings.gc_interval_seconds
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="keepfs-upkeep", daemon=True)
        registry = services.metrics.registry
        self._succeeded = Gauge(
            "keepfs_gc_last_success_timestamp_seconds", "When this server last ended a collection.", registry=registry
        )
        self._failures = Counter("keepfs_gc_failures", "Collections that failed or left a disk out.", registry=registry)

    def start(self) -> None:
        if self._interval:
            self._thread.start()

    def stop(self) -> None:
        """A step that takes longer is abandoned, which is as safe as a crash."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(_STOP_SECONDS)

    def _run(self) -> None:
        while not self._stopping.wait(min(self._interval, _LOOK_SECONDS)):
            try:
                with storage_errors():
                    self._collect_if_due()
            except ConflictError:
                continue
            except Exception as error:
                self._failures.inc()
                _log.error("Garbage collection failed. %s", error, exc_info=not isinstance(error, KeepfsError))

    def _collect_if_due(self) -> None:
        services = self._services
        with services.database.reading() as connection:
            if time.time() < last_collection(connection) + self._interval:
                return
        grace = services.settings.gc_grace_seconds
        report = collect(services.database, services.packs, grace=grace, stopping=self._stopping)
        if report.problems:
            self._failures.inc()
        else:
            self._succeeded.set_to_current_time()
        _log.log(logging.ERROR if report.problems else logging.INFO, "Collected.", extra={"fields": asdict(report)})
