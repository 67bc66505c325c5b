"""Two servers on one PostgreSQL database and one bucket."""

import os
import secrets
from concurrent.futures import ThreadPoolExecutor

import backends
import pytest
from installations import KIB, Agent, Site, noise, refused
from mounts import Sandbox, until

from keepfs.errors import KeepfsError, RefusedError
from keepfs.wire import messages as wire


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    place = backends.place(backends.SCALED, folder)
    ports = [f"127.0.0.1:{port}" for port in backends.free_ports(4)]
    first = Site(folder / "first", place, listen=ports[0], data_listen=ports[1])
    second = Site(folder / "second", place, listen=ports[2], data_listen=ports[3], admin_token=first.admin_token)
    with first, second:
        yield first, second


def pinned(site, name=None, **options):
    """An agent that speaks only to this server."""
    agent = site.agent(name, **options)
    agent.link.identity._credentials.servers = [site.data_address]
    return agent


def succeeds(call, *errors):
    try:
        call()
    except errors:
        return False
    return True


def sandbox_of(site, folder):
    return Sandbox(folder, site, f"agent-{secrets.token_hex(4)}")


def write_durably(path, data):
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def test_a_token_is_spent_once_when_twenty_requests_race_on_both(pair, monkeypatch):
    monkeypatch.setattr("keepfs.disk.identity.Identity._read", lambda _: None)  # as in twenty sandboxes
    environment = pair[0].mount_env("raced")

    def enrols(number):
        return succeeds(lambda: Agent(environment | {"KEEPFS_CONTROL_PLANE": pair[number % 2].url}), RefusedError)

    with ThreadPoolExecutor(20) as pool:
        assert sum(pool.map(enrols, range(20))) == 1


def test_one_writer_holds_a_disk_and_a_takeover_on_one_server_fences_on_the_other(pair):
    agents = [pinned(pair[number % 2], "contested") for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        won = list(pool.map(lambda agent: succeeds(agent.acquire, wire.FailureError), agents))
    assert sum(won) == 1
    winner, rival = agents[won.index(True)], agents[won.index(True) - 1]
    winner.write("f", noise(1))
    rival.acquire(take_over=True)
    with refused(wire.FENCED):
        winner.write("f", b"late")
    assert rival.files() == {"f": noise(1)}


def test_an_owners_budget_is_exact_when_its_disks_fill_on_both(pair):
    agents, charge = [pinned(pair[number % 2], owner="alice") for number in range(4)], 8 * KIB + 512
    pair[0].control.set_budget("alice", 30 * charge)

    def fill(agent):
        agent.acquire()
        count = 0
        while succeeds(lambda: agent.write(f"f{count}", noise(count, 8 * KIB)), wire.FailureError):  # noqa: B023
            count += 1
        return count

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(fill, agents)) == 30
    assert pair[1].control.usage("alice").used_bytes == 30 * charge


def test_revoking_on_one_server_cuts_a_connection_to_the_other(pair):
    agent = pinned(pair[0])
    agent.status()
    pair[1].control.revoke(agent.name)
    until(lambda: not succeeds(agent.status, Exception))
    with refused(wire.DENIED):
        agent.status()


def test_a_mount_fails_over_when_its_server_is_killed(pair, tmp_path):
    files = {}
    with sandbox_of(pair[0], tmp_path / "a") as sandbox:
        for number, victim in enumerate(pair):  # the mount is on one of them at first, and then on the survivor
            victim.kill()
            try:
                files[f"f{number}"] = noise(number)
                write_durably(sandbox.point / f"f{number}", noise(number))
            finally:
                victim.start()
        sandbox.unmount()
    assert pinned(pair[1], sandbox.agent).files() == files


def test_a_crash_of_postgres_only_pauses_a_mount(pair, tmp_path):
    with sandbox_of(pair[0], tmp_path / "a") as sandbox, ThreadPoolExecutor() as pool:
        write_durably(sandbox.point / "before", noise(1))
        backends.postgres().stop()
        try:
            saving = pool.submit(write_durably, sandbox.point / "during", noise(2))
            with pytest.raises(KeepfsError, match="storage failed"):
                pair[1].control.get(sandbox.agent)
            assert not saving.done()
        finally:
            backends.postgres().start()
        saving.result()
        sandbox.unmount()
    for site in pair:
        site.database.close()  # the test's own connections
        until(lambda: succeeds(lambda: site.control.get(sandbox.agent), KeepfsError))  # noqa: B023
    assert pinned(pair[1], sandbox.agent).files() == {"before": noise(1), "during": noise(2)}


def test_a_new_authority_is_taken_up_by_both_and_a_leaked_one_is_dropped(pair):
    old = pinned(pair[1])
    assert "authority 2" in pair[0].keepfs("admin", "rotate-ca").stdout
    old.link.drop()
    assert old.files() == {}
    pair[0].keepfs("admin", "rotate-ca", "--revoke-all")
    until(lambda: not succeeds(old.status, Exception))
    for site in pair:
        until(lambda: succeeds(lambda: pinned(site).status(), Exception))  # noqa: B023
    assert [record["generation"] for record in pair[0].audited("authority.rotate")] == [2, 3]
