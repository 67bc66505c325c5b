"""A disk in use, from its lease to its last commit. FUSE, NFS and the Python client all stand on this."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from keepfs.disk.cache import Cache
from keepfs.disk.core.files import Files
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
_KEEP_SECONDS, _LAST_KEEP_SECONDS = 3, 1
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
        self.names, self.files = Names(self.volume), Files(self.volume)
        self._keeper, self._replayer = Keeper(self.volume), Replayer(self.volume)
        self._version = self._lease.status.version
        self._closed = threading.Event()
        self._outage: str | None = None
        threading.Thread(target=self._beat, name="keepfs-beat", daemon=True).start()
        if writes:
            try:
                self.notices = self._replayer.replay()
            except BaseException:
                self.close()
                raise
            self.volume.sender.start(self._keeper.before_sending)

    def status(self) -> dict[str, Any]:
        volume, link = self.volume, self._link
        trouble = str(link.ended or "") or volume.sender.refusal or volume.sender.trouble or self._outage
        usage = {"used_bytes": volume.used, "limit_bytes": self._lease.status.limit}
        state = {"read_only": not volume.is_writable, "unsent": bool(volume.pending), "trouble": trouble}
        state["is_lost"] = bool(link.ended)
        return {"agent": self.identity.agent, **state, **usage, **{name: link.counts[name] for name in _COUNTS}}

    def refresh(self) -> None:
        """Make a reader see the disk as it is now."""
        self._lease.beat()
        with self.volume.lock:
            if not self._lease.session and (status := self._lease.status).version != self._version:
                self._version, self.volume.used = status.version, status.used
                self.volume.inventory.forget_all()
            elif self.volume.inventory.may_be_old:
                self.volume.inventory.forget_all(has_changed=False)

    def flush(self, patience: float = FLUSH_SECONDS) -> None:
        """If not everything can be made durable on the server, keep it in a local file, and raise."""
        try:
            self.volume.run(self.volume.sync, patience=patience)
        except (UnreachableError, FailureError, OSError) as error:
            cause = getattr(error, "strerror", None) or error
            raise StorageError(f"Some changes are not on the server. {cause} {self._keep()}") from None
        with suppress(OSError):  # the server has all of it, so it would replay as nothing
            self._keeper.after_sending()

    def close(self, patience: float = FLUSH_SECONDS) -> None:
        volume = self.volume
        with volume.lock:
            volume.is_writable = False
        # Whoever asked for the end may not wait as long as this does, before it kills the process.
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
            with suppress(UnreachableError, FailureError):
                self._lease.release()
            self._link.drop(busy_too=True)
            volume.fetcher.close()
            self._link.drop()

    def _keep(self) -> str:
        ended = self._link.ended
        can_replay = not ended or (ended.code == wire.DENIED and self.identity.has_expired)
        try:
            self._keeper.keep(can_replay=can_replay)
        except OSError as error:
            return f"Nor can they be kept in {self._keeper.path.parent}: {error.strerror}."
        sent = "The next mount here sends them, unless another writer came between. " * can_replay
        return f"They are kept in {self._keeper.path}. {sent}`keepfs disk recover DIR` copies the files out."

    def _beat(self) -> None:
        volume, calm = self.volume, time.monotonic()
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
            # Should this process be killed in a long outage, little is lost.
            if not (volume.sender.trouble or volume.sender.refusal):
                calm = time.monotonic()
            elif time.monotonic() > calm + _KEEP_SECONDS:
                calm = time.monotonic()
                self._keep()
            with suppress(OSError):
                self._keeper.after_sending()
            with volume.lock:
                volume.inventory.shrink(volume.pending)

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
    """Turn what the server said into keepfs's own errors."""
    try:
        yield
    except FailureError as error:
        if error.code == wire.HELD:
            raise ConflictError(f"{error} Unmount it there, read it with --read-only, or use --take-over.") from None
        kind = {wire.FENCED: ConflictError, wire.CONFLICT: ConflictError, wire.NOT_FOUND: NotFoundError}.get(error.code)
        if error.code in (wire.DENIED, wire.QUOTA):
            raise RefusedError(str(error), "policy" if error.code == wire.DENIED else "quota") from None
        raise (kind or StorageError)(str(error)) from None
