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
from keepfs.disk.link import Link
from keepfs.errors import KeepfsError
from keepfs.mount import points
from keepfs.mount.control import Listener
from keepfs.wire.messages import reuse_large_buffers

_log = logging.getLogger("keepfs.disk")


@dataclass(frozen=True)
class Plan:
    """Where and how to mount a disk."""

    point: str
    cache_bytes: int
    read_only: bool
    snapshot: str
    take_over: bool
    allow_other: bool
    url_only: bool = False
    """With NFS: mount nothing, and give a URL for libnfs."""


Presenter = Callable[[Attachment, Plan, Callable[[], None]], dict[str, Any] | None]
"""Shows the disk at its mount point, and returns the fields that it adds to the status.

It calls its last argument once the disk has been unmounted.
"""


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
    def __init__(self, identity: Identity, plan: Plan, on_stay: Callable[[], object] = lambda: None) -> None:
        """`on_stay` is called if an unmount finds the disk busy, to put back the memory tree that it had removed."""
        self._identity = identity
        self._plan = plan
        self._on_stay = on_stay
        self._ending = threading.Event()
        self._ended = threading.Event()
        self._patience: float = FLUSH_SECONDS
        self._failure: KeepfsError | None = None
        self._details: dict[str, Any] = {}
        reuse_large_buffers()
        self._listener = Listener(plan.point)
        identity.note_mount()
        self._attachment = Attachment(
            identity, plan.cache_bytes, writes=not plan.read_only, take_over=plan.take_over, snapshot=plan.snapshot
        )

    def run(self, present: Presenter, on_live: Callable[[list[str]], None]) -> None:
        """Serve until the disk is unmounted, or the process gets SIGTERM, SIGINT or SIGHUP.

        `on_live` is called once the disk shows, with the notices for the user.
        """
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            # The event is set on a thread, since a handler may interrupt code that holds the event's lock.
            signal.signal(number, lambda *_: threading.Thread(target=self._ending.set).start())
        was_live = False
        try:
            self._details = present(self._attachment, self._plan, self._ending.set) or {}
            was_live = True
            self._listener.serve(self._answer)
            on_live(self._attachment.notices)
            while not self._ending.wait(0.2):  # poll, since a signal that goes to another thread does not end a wait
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
            if was_live and self._identity.is_last_mount():
                self._leave()
        except KeepfsError as error:
            _log.error("%s", error)
            self._failure = error
        self._ended.set()
        self._listener.close()

    def _leave(self) -> None:
        """End the enrollment. A mount that crashes or has unsent changes does not, so that it can come back."""
        self._identity.forget()
        if not Link(self._identity).leave():
            warning = (
                "The server could not be told to end this enrollment, so a copy of its key would still work. "
                f"On the host, see `keepfs disk enrollments {self._identity.agent}`, and revoke it."
            )
            _log.warning("%s", warning)
            self._details["warnings"] = [warning]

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
