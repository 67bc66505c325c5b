"""Servers on one PostgreSQL and one bucket are killed while they write."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import backends
import httpx
import pytest
from api.applications import Application
from servers import Server

from keepfs import Memory

KILLS = 2


@pytest.mark.slow
def test_nothing_that_was_acknowledged_is_lost_or_doubled(tmp_path):
    settings = {**backends.place(backends.SCALED, tmp_path)._asdict(), "admin_token": "a" * 32}
    env = {"TMPDIR": str(tmp_path)}
    with (
        Server(tmp_path / "a", env=env, **settings) as a,
        Server(tmp_path / "b", env=env, **settings) as b,
        Application(a) as app,
    ):
        stop, acknowledged, cut_off = threading.Event(), [], []

        def send(server, user, name):
            # Each is dated as it arrives, and has no id of its own, so only its idempotency key keeps it single.
            body = {"text": f"Order {name} was paid.", "kind": "episode", "user": user}
            headers = {"Authorization": f"Bearer {app.key}", "Idempotency-Key": name}
            with suppress(httpx.ConnectError):
                try:
                    reply = app.http.post(f"{server.url}/v1/memory/remember", json=body, headers=headers)
                except (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError):
                    cut_off.append(name)
                else:
                    return reply.status_code == 200 and reply.json()["id"]
            return None

        def write(number):
            user, count = f"u{number % 3}", 0
            while not stop.is_set():
                name, count = f"w{number}-{count}", count + 1
                while not (id := send(a, user, name) or send(b, user, name)):
                    time.sleep(0.05)
                acknowledged.append((id, f"Order {name} was paid."))

        with ThreadPoolExecutor(4) as pool:
            writers = [pool.submit(write, number) for number in range(4)]
            try:
                for kill in range(KILLS):
                    wanted, deadline = len(acknowledged) + 15, time.monotonic() + 120
                    while len(acknowledged) < wanted and time.monotonic() < deadline:
                        time.sleep(0.01)
                    a.kill()
                    if kill < KILLS - 1:
                        a.start()
            finally:
                stop.set()
        assert [writer.result() for writer in writers] == [None] * 4
        assert cut_off
        with Memory.connect(b.url, app.key) as memory:
            stored = [(entry.id, entry.text) for entry in memory.list(all_users=True, all=True)]
        assert Counter(stored) == Counter(acknowledged)
        assert len({text for _, text in stored}) == len(stored)
