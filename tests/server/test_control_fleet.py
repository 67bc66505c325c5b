"""Two servers on one PostgreSQL database decide as one."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import backends
import pytest
from sandboxes import Client, ask, csr_for
from servers import Server

from keepfs import RefusedError
from keepfs.disk.control import enroll
from keepfs.wire import messages as wire


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    shared = {"database": backends.postgres().new_database(), "chunks": folder / "chunks", "admin_token": "t" * 32}
    pair = [Server(folder / name, **shared) for name in "ab"]
    try:
        assert at_once([server.start for server in pair]) == pair  # both find the database empty
        yield pair
    finally:
        at_once([server.stop for server in pair])


def at_once(jobs):
    """Starts all the jobs at the same moment, and returns the result or the exception of each."""
    start = threading.Barrier(len(jobs))

    def run(job):
        start.wait()
        return job()

    with ThreadPoolExecutor(len(jobs)) as pool:
        futures = [pool.submit(run, job) for job in jobs]
    return [future.exception() or future.result() for future in futures]


def test_a_token_is_spent_once(servers):
    for _ in range(3):
        token, csr = servers[0].mount_env("raced")["KEEPFS_ENROLL_TOKEN"], csr_for()
        results = at_once([partial(enroll, server.url, token, "raced", csr) for server in servers * 10])
        (won,) = (result for result in results if not isinstance(result, RefusedError))
        assert won["servers"] == sorted(server.data_address for server in servers)


def test_an_agent_gets_one_disk(servers):
    disks = at_once([partial(server.control.allocate, "twin", "new-owner") for server in servers * 5])
    assert len({disk.handle for disk in disks}) == 1
    assert sum(record["agent"] == "twin" for server in servers for record in server.audited("disk.create")) == 1


def test_one_server_admits_and_revokes_for_both(servers):
    sandbox = Client(servers[0], "roamer")
    sandbox.renew(servers[1])
    with sandbox.connect(servers[1]) as connection:
        assert isinstance(ask(connection, wire.Ping()), wire.Status)
        servers[0].control.revoke("roamer")
        assert connection.recv(1) == b""
    assert not any(map(sandbox.is_admitted, servers))


def test_a_budget_holds_when_disks_move_at_once(servers):
    agents, control = [f"mover-{n}" for n in range(6)], servers[0].control
    (size,) = {Client(servers[0], agent, owner="left").add_file() for agent in agents}
    control.set_budget("right", 2 * size)
    results = at_once([partial(servers[n % 2].control.reassign, agent, "right") for n, agent in enumerate(agents)])
    assert [type(result) for result in results if result] == [RefusedError] * 4

    control.set_budget("right", None)
    other = {disk.agent_id: "left" if disk.owner_id == "right" else "right" for disk in map(control.get, agents)}
    assert not any(at_once([partial(servers[n % 2].control.reassign, a, other[a]) for n, a in enumerate(agents)]))
    assert [control.usage(owner).used_bytes for owner in ("left", "right")] == [2 * size, 4 * size]
