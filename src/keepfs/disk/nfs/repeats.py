"""A client that hears nothing sends its call again, perhaps on a new connection. A change must still happen once."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable

from blake3 import blake3

from keepfs.disk.nfs.rpc import Call

Send = Callable[[bytes], None]
_Key = tuple[int, int, int, bytes]
_MOST_REPLIES = 4096


class Repeats:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: dict[_Key, set[Send]] = {}
        self._replies: OrderedDict[_Key, bytes] = OrderedDict()

    def knows(self, call: Call) -> bool:
        key = _key(call)
        with self._lock:
            return key in self._running or key in self._replies

    def first_time(self, call: Call, send: Send) -> Send | None:
        """What to give the reply to. None for a repeat, which gets the first call's reply as soon as there is one."""
        key = _key(call)
        with self._lock:
            if not (reply := self._replies.get(key)):
                if senders := self._running.get(key):
                    senders.add(send)
                    return None
                self._running[key] = {send}
                return lambda reply: self._finish(key, reply)
        send(reply)
        return None

    def _finish(self, key: _Key, reply: bytes) -> None:
        with self._lock:
            senders, self._replies[key] = self._running.pop(key), reply
            if len(self._replies) > _MOST_REPLIES:
                self._replies.popitem(last=False)
        for send in senders:
            send(reply)


def _key(call: Call) -> _Key:
    return call.xid, call.procedure, call.user.uid, blake3(call.arguments).digest()
