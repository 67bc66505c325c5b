"""The database as operators really run it: behind a pooler, with a standby, and at times read-only."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import backends
import httpx
import pytest
from installations import Site
from mounts import until
from servers import Server
from support import unavailable
from sync.teamwork import Project

from keepfs.errors import InvalidInputError
from keepfs.server.control.errors import OUTAGES
from keepfs.server.storage.database import Database, parse_url, run_for_each
from keepfs.server.storage.installation import open_database
from keepfs.server.storage.tables import installation

IDLE_LIMIT = "SHOW idle_in_transaction_session_timeout"
PREPARED = "SELECT count(*) FROM pg_prepared_statements"


def ask(url, statement):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        rows = connection.execute(statement)
        return rows.fetchone()[0] if rows.description else None


def readiness(server):
    return httpx.get(f"{server.url}/readyz", trust_env=False, timeout=60)


def make_key(server):
    headers = {"Authorization": f"Bearer {server.admin_token}"}
    return httpx.post(f"{server.url}/v1/keys", json={"project": "shop"}, headers=headers, trust_env=False, timeout=60)


@pytest.mark.parametrize(
    ("url", "host", "port"),
    [
        ("postgresql://me:a,b/c@one:1,two:2/db?sslmode=require", "one,two", "1,2"),
        ("postgres://me:a,b/c@[::1]:1,two/db", "::1,two", "1,"),
        ("postgresql://me:a,b%2Fc@one,two/db?port=7", "one,two", "7,7"),
        ("postgresql://me:a,b%2Fc@%2Frun%2Fpostgresql/db", "/run/postgresql", ""),
        ("postgresql://me:a,b/c@one/db", None, None),
    ],
)
def test_hosts_are_read_as_libpq_reads_them(url, host, port):
    parsed = parse_url(url)
    assert (parsed.username, parsed.password, parsed.database) == ("me", "a,b/c", "db")
    assert (parsed.query.get("host"), parsed.query.get("port")) == (host, port)


def test_statements_are_prepared_unless_the_url_says_not_to():
    url = backends.postgres().new_database()
    for query, prepares in (("", True), ("?prepare_threshold=none", False), ("?prepare_threshold=0", True)):
        database = open_database(url + query)
        with database.writing() as connection:
            assert any(connection.exec_driver_sql(PREPARED).scalar() for _ in range(9)) == prepares
            assert connection.exec_driver_sql(IDLE_LIMIT).scalar() == "30s"
        database.close()
    for wrong, named in ((f"{url}?prepare_threshold=soon", "whole number"), ("postgresql://a:b,c:d/e", "HOST")):
        with pytest.raises(InvalidInputError, match=named):
            open_database(wrong)


def test_behind_pgbouncer_disks_and_teams_work_and_nothing_is_left_in_a_session(tmp_path):
    url = backends.pgbouncer().url_of(backends.postgres().new_database())
    place = backends.Place(url, str(tmp_path / "chunks"))
    first = Site(tmp_path / "first", place)
    second = Site(tmp_path / "second", place, admin_token=first.admin_token)
    with ThreadPoolExecutor(8) as pool:
        try:
            list(pool.map(Site.start, (first, second)))  # both migrate
            assert {each.status_code for each in pool.map(make_key, [first, second] * 50)} == {200}
            project, agent = Project(first, tmp_path), second.writer()
            for number in range(8):
                agent.write(f"file-{number}", b"kept")
            assert agent.files()["file-7"] == b"kept"
            project.tool("remember", text="Refunds need a second approver.")
            with project.replica("ann") as ann:
                ann.sync.pull()
                assert ann.recall("refunds")
        finally:
            for site in (first, second):
                site.stop()
    database = open_database(url)
    for transaction in (database.reading, database.writing):
        with transaction() as connection:
            assert connection.exec_driver_sql(IDLE_LIMIT).scalar() == "30s"
    database.close()
    left = f"""
        SELECT ({PREPARED}) + (SELECT count(*) FROM pg_listening_channels())
        + (SELECT count(*) FROM pg_settings WHERE source = 'session' AND name LIKE '%timeout')
        + (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())"""
    assert {ask(url, left) for _ in range(20)} == {0}


def test_a_server_follows_a_failover_and_is_ready_only_while_it_can_write(tmp_path):
    primary = backends.Postgres()
    url = primary.new_database()
    standby = backends.Postgres(standby_of=primary)
    standby_url = url.replace(f":{primary.port}/", f":{standby.port}/")
    both = url.replace("@", f"@127.0.0.1:{standby.port},")
    try:
        with Site(tmp_path, backends.Place(both, str(tmp_path / "chunks"))) as server:
            agent = server.writer()
            agent.write("before", b"one")
            written = ask(url, "SELECT pg_current_wal_lsn()")
            until(lambda: ask(standby_url, f"SELECT pg_last_wal_replay_lsn() >= '{written}'"))
            reader = open_database(f"{both}?target_session_attrs=standby", create=False)
            assert not reader.takes_writes()
            primary.stop()
            until(lambda: readiness(server).status_code == 503)
            assert make_key(server).status_code == 503
            ask(standby_url, "SELECT pg_promote()")
            until(lambda: readiness(server).status_code == 200)
            agent.write("after", b"two")
            assert (agent.files()["before"], make_key(server).status_code) == (b"one", 200)
    finally:
        primary.close()
        standby.close()


def test_a_database_that_is_set_read_only_is_an_outage_that_ends_by_itself(tmp_path):
    cluster = backends.postgres()
    url = cluster.new_database()
    name, elsewhere = url.rpartition("/")[2], cluster._url("postgres")
    with Server(tmp_path, database=url) as server:
        ask(elsewhere, f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        ask(elsewhere, f"SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE datname = '{name}'")
        until(lambda: "read-only" in readiness(server).text)
        assert (readiness(server).status_code, make_key(server).status_code) == (503, 503)
        ask(elsewhere, f"ALTER DATABASE {name} RESET default_transaction_read_only")
        until(lambda: readiness(server).status_code == 200)
        assert make_key(server).status_code == 200


def test_a_write_that_sqlite_refuses_is_an_outage(tmp_path):
    open_database(str(tmp_path / "db")).close()
    database = Database(f"sqlite:///file:{tmp_path}/db?mode=ro&uri=true")
    with pytest.raises(OUTAGES), database.writing() as connection:
        run_for_each(connection, installation.update(), [{"state": "ready"}])
    database.close()


@contextmanager
def read_only(path):
    """Root ignores a file's mode, so it gets a read-only mount of the file."""
    if os.geteuid():
        lock, unlock = ["chmod", "400", path], ["chmod", "600", path]
    else:
        lock, unlock = ["mount", "--bind", "-o", "ro", path, path], ["umount", "--lazy", path]
    if subprocess.run(lock, check=False).returncode:
        unavailable("a read-only mount")
    try:
        yield
    finally:
        subprocess.run(unlock, check=True)


@pytest.mark.slow
def test_a_read_only_sqlite_file_is_not_ready_and_recovers(tmp_path):
    with Server(tmp_path) as server:
        with read_only(server.data_dir / "keepfs.db"):
            until(lambda: "read-only" in readiness(server).text)
            assert readiness(server).status_code == 503
        until(lambda: readiness(server).status_code == 200)
        assert make_key(server).status_code == 200
