"""A disk in use, from its lease to its last commit. FUSE, NFS and the Python client are built on this."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from keepfs.disk.cache import Cache
from keepfs.disk.core.files import Files
from keepfs.disk.core.journal import Journal
from keepfs.disk.core.names import Names
from keepfs.disk.core.volume import Volume
from keepfs.disk.core.waits import UnreachableError
from keepfs.disk.identity import Identity
from keepfs.disk.lease import Lease
from keepfs.disk.link import Link
from keepfs.disk.rescue import Keeper, Replayer
from keepfs.errors import ConflictError, NotFoundError, RefusedError, StorageError
from keepfs.wire import messages as wire
from keepfs.wire.messages import FailureError

FLUSH_SECONDS = 10
"""How long the end of a mount waits for a server that does not answer."""
_KEEP_SECONDS = 3
"""How often the rescue file is written while changes cannot be sent."""
_LAST_KEEP_SECONDS = 1
"""How long closing may take before the rescue file is written as a precaution."""
_COUNTS = ("requests", "commits", "bytes_sent", "chunks_sent", "chunks_fetched")
_log = logging.getLogger("keepfs.disk")


class Attachment:
    def __init__(
        self, identity: Identity, cache_bytes: int, *, writes: bool, take_over: bool = False, snapshot: str = ""
    ) -> None:
        self.identity = identity
        self.notices: list[str] = []
        """What the user should be told about earlier mounts' unsent changes."""
        self._link = Link(identity)
        with explained():
            self._lease = Lease(self._link, writes=writes, take_over=take_over, snapshot=snapshot)
        self.volume = Volume(self._link, self._lease, Cache(cache_bytes), is_snapshot=bool(snapshot))
        self.names = Names(self.volume)
        self.files = Files(self.volume)
        self._keeper = Keeper(self.volume)
        self._replayer = Replayer(self.volume)
        self._version = self._lease.status.version
        self._closed = threading.Event()
        self._outage: str | None = None
        self._flusher: threading.Thread | None = None
        self._is_sending = False
        threading.Thread(target=self._beat, name="keepfs-beat", daemon=True).start()
        if writes:
            try:
                self.notices = self._replayer.replay()
            except BaseException:
                self.close()
                raise
            self.volume.sender.start(self._keeper.before_sending)
            self._is_sending = True

    def start_journal(self) -> Journal:
        """Keep a journal from now on. The caller must have it `write` after each operation, under the same lock."""
        with self.volume.lock:
            journal = self.volume.sender.journal = self._keeper.new_journal()
        return journal

    def status(self) -> dict[str, Any]:
        volume = self.volume
        link = self._link
        trouble = str(link.ended or "") or volume.sender.refusal or volume.sender.trouble or self._outage
        return {
            "agent": self.identity.agent,
            "read_only": not volume.is_writable,
            "unsent": bool(volume.pending),
            "trouble": trouble,
            "is_lost": bool(link.ended),
            "used_bytes": volume.used,
            "limit_bytes": self._lease.status.limit,
            **{name: link.counts[name] for name in _COUNTS},
        }

    def refresh(self) -> None:
        """Send a heartbeat. A reader then forgets what it has loaded, if the disk has changed."""
        self._lease.beat()
        with self.volume.lock:
            status = self._lease.status
            if not self._lease.session and status.version != self._version:
                self._version = status.version
                self.volume.used = status.used
                self.volume.inventory.forget_all()
            elif self.volume.inventory.may_be_old:
                self.volume.inventory.forget_all(has_changed=False)

    def flush(self, patience: float = FLUSH_SECONDS) -> None:
        """Make every change durable on the server. If that fails, write the rescue file and raise StorageError."""
        try:
            self.volume.run(self.volume.sync, patience=patience)
        except (UnreachableError, FailureError, OSError) as error:
            cause = getattr(error, "strerror", None) or error
            raise StorageError(f"Some changes are not on the server. {cause} {self._keep()}") from None
        with suppress(OSError):  # a rescue file that stays is harmless, since the server has all its changes
            self._keeper.after_sending()

    def close(self, patience: float = FLUSH_SECONDS) -> None:
        """Flush, and give up the lease. Raises as `flush` does, but closes all the same."""
        volume = self.volume
        with volume.lock:
            volume.is_writable = False
        # Whoever asked for the end may kill the process before the flush gives up.
        precaution = threading.Timer(_LAST_KEEP_SECONDS, self._keep)
        precaution.start()
        try:
            self.flush(patience)
        finally:
            precaution.cancel()
            self._closed.set()
            self._replayer.hand_on()
            volume.sender.stop()
            self._keeper.close()
            with volume.lock:
                if volume.sender.journal:
                    volume.sender.journal.close()
            volume.close()

    def _keep(self) -> str:
        """Write the rescue file, and return what to tell the user about it."""
        ended = self._link.ended
        can_replay = not ended or (ended.code == wire.DENIED and self.identity.has_expired)
        try:
            self._keeper.keep(can_replay=can_replay)
        except OSError as error:
            return f"Nor can they be kept in {self._keeper.path.parent}: {error.strerror}."
        notice = f"They are kept in {self._keeper.path}."
        if can_replay:
            notice += " The next mount here sends them, unless another writer came between."
        return f"{notice} `keepfs disk recover DIR` copies the files out."

    def _beat(self) -> None:
        """The heartbeat thread. It also keeps the rescue file current, and the inventory within its size."""
        volume = self.volume
        safe_at = time.monotonic()
        while not self._closed.wait(self._lease.beat_seconds):
            try:
                self._beat_once()
            except FailureError as error:
                self._link.ended = self._link.ended or error
            except OSError as error:  # no descriptor left for a new certificate, say
                _log.warning("A heartbeat failed: %s", error)
            if self._closed.is_set():
                return
            if self._link.ended:
                _log.error("The disk is lost. %s %s", self._link.ended, self._keep() if volume.pending else "")
                return
            if self._is_sending and self._lease.status.flush and not (self._flusher and self._flusher.is_alive()):
                self._flusher = threading.Thread(target=self._flush_as_asked, name="keepfs-flush", daemon=True)
                self._flusher.start()
            # Write the rescue file every few seconds of an outage, so that little is lost if this process is killed.
            if not (volume.sender.trouble or volume.sender.refusal):
                safe_at = time.monotonic()
            elif time.monotonic() > safe_at + _KEEP_SECONDS:
                safe_at = time.monotonic()
                self._keep()
            with suppress(OSError):
                self._keeper.after_sending()
            with volume.lock:
                volume.inventory.shrink(volume.pending)

    def _flush_as_asked(self) -> None:
        """Flush for each snapshot or fork that waits. If that fails, the server gives up waiting, and says so."""
        asked = self._lease.status.flush
        with suppress(UnreachableError, FailureError, OSError):
            while asked and not self._closed.is_set():
                self.volume.run(self.volume.sync, patience=FLUSH_SECONDS)
                asked = self._link.call(wire.Ping(flushed=asked), wire.Status).flush

    def _beat_once(self) -> None:
        try:
            self.refresh()
            outage = None
        except UnreachableError as error:
            outage = str(error)
        if bool(outage) != bool(self._outage):
            _log.warning("%s", outage or "The server answers again.")
        self._outage = outage


@contextmanager
def explained() -> Iterator[None]:
    """Turn the data plane's failures into keepfs's public errors."""
    try:
        yield
    except FailureError as error:
        if error.code == wire.HELD:
            raise ConflictError(f"{error} Unmount it there, read it with --read-only, or use --take-over.") from None
        if error.code in (wire.DENIED, wire.QUOTA):
            raise RefusedError(str(error), "policy" if error.code == wire.DENIED else "quota") from None
        kinds = {wire.FENCED: ConflictError, wire.CONFLICT: ConflictError, wire.NOT_FOUND: NotFoundError}
        raise kinds.get(error.code, StorageError)(str(error)) from None
