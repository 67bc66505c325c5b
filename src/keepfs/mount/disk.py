"""The life of a mounted disk: attach, present, answer commands, and end with nothing lost."""

from __future__ import annotations

import logging
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from keepfs.disk.attachment import FLUSH_SECONDS, Attachment
from keepfs.disk.identity import Identity
from keepfs.errors import KeepfsError
from keepfs.mount import points
from keepfs.mount.control import Listener
from keepfs.wire.messages import reuse_large_buffers

_log = logging.getLogger("keepfs.disk")


@dataclass(frozen=True)
class Plan:
    point: str
    cache_bytes: int
    read_only: bool
    snapshot: str
    take_over: bool
    allow_other: bool


Presenter = Callable[[Attachment, Plan, Callable[[], None]], dict[str, Any] | None]
"""Returns once the disk shows, with what it adds to the status. It calls its last argument after an unmount."""


def through_fuse(attachment: Attachment, plan: Plan, on_unmount: Callable[[], None]) -> None:
    from keepfs.disk.fuse import device

    source = f"{points.DISK_SOURCE}{os.getpid()}"
    descriptor = device.mount(plan.point, source, read_only=plan.read_only, allow_other=plan.allow_other)

    def serve() -> None:
        try:
            device.Device(descriptor, attachment).serve()
        finally:
            on_unmount()

    threading.Thread(target=serve, name="keepfs-fuse", daemon=True).start()


class MountedDisk:
    def __init__(self, identity: Identity, plan: Plan, on_stay: Callable[[], object] = bool) -> None:
        """`on_stay` puts back what an unmount took away before it found the disk busy."""
        self._identity, self._plan, self._on_stay = identity, plan, on_stay
        self._ending, self._ended = threading.Event(), threading.Event()
        self._patience: float = FLUSH_SECONDS
        self._failure: KeepfsError | None = None
        self._details: dict[str, Any] = {}
        reuse_large_buffers()
        self._listener = Listener(plan.point)
        self._attachment = Attachment(
            identity, plan.cache_bytes, writes=not plan.read_only, take_over=plan.take_over, snapshot=plan.snapshot
        )

    def run(self, present: Presenter, on_live: Callable[[list[str]], None]) -> None:
        """Until it is unmounted, or gets SIGTERM, SIGINT or SIGHUP. `on_live` is given what the user should be told."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: threading.Thread(target=self._ending.set).start())
        was_live = False
        try:
            self._details = present(self._attachment, self._plan, self._ending.set) or {}
            was_live = True
            self._listener.serve(self._answer)
            on_live(self._attachment.notices)
            while not self._ending.wait(0.2):  # a signal may go to another thread, and then wakes no one
                pass
        finally:
            self._end(was_live=was_live)
        if self._failure:
            raise self._failure

    def _end(self, *, was_live: bool) -> None:
        if was_live and points.is_disk_of(self._plan.point, os.getpid()):
            with suppress(KeepfsError):
                points.detach(self._plan.point, lazily=True)
        try:
            self._attachment.close(self._patience)
            if was_live:
                self._identity.forget()
        except KeepfsError as error:
            _log.error("%s", error)
            self._failure = error
        self._ended.set()
        self._listener.close()

    def _answer(self, command: str) -> dict[str, Any]:
        if command == "flush":
            self._attachment.flush()
        elif command == "give up":
            self._patience = 0
        elif command == "stay":
            self._on_stay()
        elif command == "end":
            self._ending.set()
            self._ended.wait()
            if self._failure:
                raise self._failure
        return {"mount_point": self._plan.point, "pid": os.getpid(), **self._attachment.status(), **self._details}
