"""A TCP proxy on loopback that delays, cuts and stalls connections, for tests and benchmarks.

with Proxy(delay=0.010) as proxy, Server(tmp_path, **proxy.settings) as server:
    ...  # a round trip to the data plane takes 20 ms longer
"""

import socket
import threading
import time
from contextlib import suppress
from queue import SimpleQueue

_HOST = "127.0.0.1"
_HEARTBEAT_BYTES = 120  # with TLS around it; any commit is longer
_HANDSHAKE_TURNS = 2


class Proxy:
    def __init__(self, port=None, *, delay=0.0):
        """Forward to `port`, or else to a port that is kept free for a server: see `settings`.

        `delay` is added in each direction.
        """
        self.delay = delay
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind((_HOST, 0))
        self._target = _HOST, port or self._reserved.getsockname()[1]
        self._listening = socket.create_server((_HOST, 0), backlog=256)
        self.port = self._listening.getsockname()[1]
        self._pairs, self._traps, self._is_down = set(), [], False
        self._flowing, self._healed = threading.Event(), threading.Event()
        self._flowing.set()
        self.sprung = threading.Event()
        """Set once the latest `lose_reply` or `hold_request` has met its request."""
        _start(self._accept)

    @property
    def settings(self):
        """The settings for a server whose data plane is reached through this proxy."""
        return {"data_listen": f"{_HOST}:{self._target[1]}", "data_address": f"{_HOST}:{self.port}"}

    def cut(self):
        """End the connections that are open now."""
        for pair in self._pairs.copy():
            pair.cut()

    def down(self):
        """End every connection, until `heal`."""
        self._is_down = True
        self.cut()

    def stall(self):
        """Pass nothing on, not even the end of a connection, until `heal`."""
        self._flowing.clear()

    def lose_reply(self, *, then_down=False, least_bytes=_HEARTBEAT_BYTES):
        """The next request that is no heartbeat is served, and its connection ends in place of the reply."""
        self._set_trap("lose, then down" if then_down else "lose", least_bytes)

    def hold_request(self):
        """The next request that is no heartbeat fails for its client, and reaches the server only at `heal`."""
        self._set_trap("hold", _HEARTBEAT_BYTES)

    def heal(self):
        self._is_down, self._traps = False, []
        healed, self._healed = self._healed, threading.Event()
        healed.set()
        self._flowing.set()

    def close(self):
        with suppress(OSError):
            self._listening.shutdown(socket.SHUT_RDWR)
        self._listening.close()
        self.cut()
        self.heal()
        self._reserved.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _set_trap(self, kind, least_bytes):
        self.sprung.clear()
        self._traps = [(kind, least_bytes)]

    def _trap_for(self, request):
        with suppress(IndexError):
            if len(request) >= (traps := self._traps)[0][1]:
                return traps.pop()[0]
        return None

    def _accept(self):
        with suppress(OSError):
            while True:
                _start(self._serve, self._listening.accept()[0])

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            self._pairs.add(pair := _Pair(client, server))
            if self._is_down:
                pair.cut()
            replies = _start(self._carry, pair, server, client, self._on_reply)
            self._carry(pair, client, server, self._on_request)
            replies.join()
            self._pairs.discard(pair)

    def _carry(self, pair, source, target, inspect):
        """Reading goes on while earlier bytes wait, so a delay adds latency and takes no bandwidth."""
        queue = SimpleQueue()
        writer = _start(self._deliver, pair, queue, target, inspect)
        with suppress(OSError):
            while data := source.recv(1 << 20):
                queue.put((time.monotonic() + self.delay, data))
        queue.put((time.monotonic() + self.delay, b""))
        writer.join()

    def _deliver(self, pair, queue, target, inspect):
        try:
            while True:
                due, data = queue.get()
                if (early := due - time.monotonic()) > 0:
                    time.sleep(early)
                self._flowing.wait()
                if not data:
                    target.shutdown(socket.SHUT_WR)
                    return
                inspect(pair, data)
                target.sendall(data)
        except OSError:
            pair.cut()

    def _on_request(self, pair, data):
        if not pair.is_asking:
            pair.turns += 1
        pair.is_asking = True
        healed = self._healed
        if pair.turns >= _HANDSHAKE_TURNS and not pair.trap:
            pair.trap = self._trap_for(data)
            if pair.trap == "hold":
                with suppress(OSError):
                    pair.client.shutdown(socket.SHUT_WR)
                self.sprung.set()
                healed.wait()

    def _on_reply(self, pair, _):
        pair.is_asking = False
        if pair.trap:
            if pair.trap == "lose, then down":
                self.down()
            if pair.trap != "hold":
                self.sprung.set()
            raise ConnectionResetError


class _Pair:
    def __init__(self, client, server):
        self.client, self.server = client, server
        self.turns, self.is_asking, self.trap = 0, False, None
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def cut(self):
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def _start(job, *arguments):
    thread = threading.Thread(target=job, args=arguments, daemon=True)
    thread.start()
    return thread
