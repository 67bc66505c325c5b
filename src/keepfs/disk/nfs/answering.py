"""Answer a call: at once if it needs no waiting, and else on a thread of its own, so that it holds up no other."""

from __future__ import annotations

import errno
import threading
from collections.abc import Callable
from functools import partial

from keepfs.disk.nfs.programs import Job, Trait
from keepfs.disk.nfs.repeats import Repeats, Send
from keepfs.disk.nfs.rpc import Call
from keepfs.disk.nfs.status import Status, StatusError
from keepfs.disk.volume import Volume
from keepfs.disk.waiting import Wait

MOST_WAITING = 256
"""Give or take one for each connection. Past it, a call that might wait is told to come again."""


class Answerer:
    def __init__(self, volume: Volume) -> None:
        self._volume, self._repeats = volume, Repeats()
        self._waiting: set[threading.Thread] = set()

    def answer(self, call: Call, job: Job, send: Send) -> None:
        is_full = len(self._waiting) >= MOST_WAITING
        if is_full and job.traits & (Trait.CHANGES | Trait.DURABLE) and not self._repeats.knows(call):
            send(job.failed(StatusError(Status.TRY_LATER)))
        elif Trait.CHANGES not in job.traits:
            self._start(job, send, may_wait=not is_full)
        elif send_to_all := self._repeats.first_time(call, send):
            self._start(job, send_to_all, may_wait=True)

    def _start(self, job: Job, send: Send, *, may_wait: bool) -> None:
        try:
            with self._volume.lock:
                reply = job.run()
        except Wait as wait:
            if may_wait:
                self._later(job, partial(self._volume.run, job.run, wait=wait), send)
            else:
                send(job.failed(StatusError(Status.TRY_LATER)))
        except Exception as error:
            send(job.failed(error))
        else:
            if Trait.DURABLE in job.traits:
                self._later(job, lambda: reply, send)
            else:
                send(reply)

    def _later(self, job: Job, get_reply: Callable[[], bytes], send: Send) -> None:
        def finish() -> None:
            try:
                reply = get_reply()
                if Trait.DURABLE in job.traits:
                    self._sync(job)
            except Exception as error:
                reply = job.failed(error)
            send(reply)
            self._waiting.remove(thread)

        thread = threading.Thread(target=finish, name="keepfs-wait", daemon=True)
        self._waiting.add(thread)
        thread.start()

    def _sync(self, job: Job) -> None:
        try:
            self._volume.run(self._volume.sync)
        except OSError as error:
            if error.errno != errno.ENOSPC or Trait.FREES not in job.traits:  # removing is how room is made
                raise
