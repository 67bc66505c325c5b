"""The contract of a database and a chunk store, on both sets of back ends."""

# ruff: noqa: F811
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import backends
import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from installations import kind, noise, refused, site  # noqa: F401
from servers import Server
from sqlalchemy import inspect, select, text
from support import Command

import keepfs.server.teams.tables  # noqa: F401
from keepfs.errors import InvalidInputError, NewerFormatError, StorageError
from keepfs.server.storage.database import VERSION_TABLE, Database, insert_all, upsert
from keepfs.server.storage.installation import open_blobs, open_database, open_storage
from keepfs.server.storage.tables import metadata, owners
from keepfs.wire import messages as wire


@pytest.fixture
def place(kind, tmp_path):
    return backends.place(kind, tmp_path)


@pytest.fixture
def blobs(place):
    return open_blobs(place.chunks)


@pytest.fixture
def database(place):
    with closing(open_database(place.database)) as database:
        yield database


def start(database, chunks):
    open_storage(database, chunks)[0].close()


def test_an_object_is_read_whole_or_in_part(blobs):
    blobs.put("packs/ab1", [b"0123", memoryview(b"456789")])
    assert blobs.get("packs/ab1") == b"0123456789"
    parts = [blobs.get("packs/ab1", *span) for span in ((2, 3), (7, None), (8, 50), (10, 5), (99, 1), (3, 0))]
    assert parts == [b"234", b"789", b"89", b"", b"", b""]


def test_a_missing_object_is_not_found_and_can_be_deleted(blobs):
    blobs.put("packs/ab1", [b"x"])
    for _ in range(2):
        blobs.delete("packs/ab1")
        with pytest.raises(FileNotFoundError):
            blobs.get("packs/ab1", 0, 1)


def test_objects_are_listed_by_kind_with_their_times(blobs):
    assert (list(blobs.kinds()), list(blobs.list("packs"))) == ([], [])
    for name in ("packs/aa", "packs/bb", "packs2/cc"):
        blobs.put(name, [b"x"])
    listed = dict(blobs.list("packs"))
    assert (sorted(blobs.kinds()), sorted(listed)) == (["packs", "packs2"], ["packs/aa", "packs/bb"])
    assert listed["packs/aa"] == pytest.approx(time.time(), abs=1800)


def test_a_store_inside_another_is_not_listed_by_it(place, blobs):
    folder, mark, options = place.chunks.partition("?")
    open_blobs(f"{folder}/packs{mark}{options}").put("packs/aa", [b"x"])
    assert list(blobs.list("packs")) == []


def test_a_listing_goes_past_one_page_of_s3():
    blobs, names = open_blobs(backends.s3().new_prefix()), {f"packs/{number:x}" for number in range(1001)}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: blobs.put(name, [b"x"]), names))
    assert {name for name, _ in blobs.list("packs")} == names


def test_the_migrations_make_exactly_the_tables_that_the_code_uses(database):
    with database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []
        for table in metadata.sorted_tables:
            key = inspect(connection).get_pk_constraint(table.name)["constrained_columns"]
            assert key == [column.name for column in table.primary_key]
            assert table.autoincrement_column is None, "a copy would have to carry its sequence along"


def test_a_reader_sees_one_state_and_a_failed_writer_changes_nothing(database):
    with database.reading() as reader:
        assert reader.execute(select(owners)).all() == []
        with database.writing() as writer:
            writer.execute(owners.insert().values(id="kept"))
        assert reader.execute(select(owners)).all() == []

    def fail_half_way():
        with database.writing() as writer:
            writer.execute(owners.delete())
            writer.execute(owners.insert().values(id="lost"))
            raise RuntimeError("half-way")

    with pytest.raises(RuntimeError, match="half-way"):
        fail_half_way()
    with database.reading() as reader:
        assert reader.scalars(select(owners.c.id)).all() == ["kept"]


def test_many_rows_are_inserted_or_replaced_and_counted(database):
    def write(numbers, used, *replaced):
        with database.writing() as writer:
            rows = [{"id": f"({number}, ?)", "used": used + number} for number in numbers]
            return insert_all(writer, upsert(writer.dialect, owners, *replaced), rows)

    counts = [write([], 0), write(range(150), 0), write(range(140, 160), 1000), write(range(70), 2000, "used")]
    assert counts == [0, 150, 10, 70]
    database.checkpoint()
    with database.reading() as reader:
        found = dict(reader.execute(select(owners.c.id, owners.c.used)).all())
    assert found == {f"({n}, ?)": n + (2000 if n < 70 else 0 if n < 150 else 1000) for n in range(160)}


@pytest.mark.slow
def test_servers_that_start_together_make_one_installation(place, tmp_path):
    together = threading.Barrier(3)

    def first_start(number):
        together.wait()
        with Server(tmp_path / str(number), **place._asdict(), encryption_key="k" * 32) as server:
            return server.control.request("GET", "/v1/authorities")

    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(first_start, range(3))
    assert others == [first, first]


def test_a_newer_schema_or_chunk_store_is_refused(place, database, blobs):
    start(*place)
    blobs.put("meta/installation", [json.dumps(json.loads(blobs.get("meta/installation")) | {"keepfs": 2}).encode()])
    with pytest.raises(NewerFormatError, match=r"chunk store has format 2.*Upgrade"):
        start(*place)
    with database.writing() as connection:
        connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '9000'"))
    with pytest.raises(NewerFormatError, match=r"schema 9000.*Upgrade"):
        start(*place)


def test_an_older_schema_is_migrated_by_a_server_and_not_by_a_command(place, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr(command, "upgrade", lambda config, _, upgrade=command.upgrade: upgrade(config, "0001"))
        start(*place)
    with pytest.raises(StorageError, match="schema 0001, from an older keepfs"):
        open_storage(*place, create=False)
    start(*place)
    open_storage(*place, create=False)[0].close()


def test_a_database_and_a_store_that_do_not_belong_together_are_refused(kind, place, blobs, tmp_path):
    other = backends.place(kind, tmp_path / "other")
    start(*place)
    with pytest.raises(InvalidInputError, match="belongs to another database"):
        start(other.database, place.chunks)
    with pytest.raises(InvalidInputError, match="chunk store is empty"):
        start(place.database, other.chunks)
    blobs.put("packs/aa", [b"x"])
    blobs.delete("meta/installation")
    with pytest.raises(InvalidInputError, match="belongs to another database"):
        start(other.database, place.chunks)
    start(*other)  # the refusals spoiled nothing


def test_a_store_that_lost_its_mark_and_holds_only_files_of_teams_is_not_taken_for_empty(place, blobs):
    blobs.put("replicas/aa", [b"x"])
    with pytest.raises(InvalidInputError, match="belongs to another database"):
        start(*place)


def test_another_programs_database_is_left_alone(place):
    with closing(Database(place.database)) as database:
        with database.writing() as connection:
            connection.execute(text("CREATE TABLE invoices (id integer)"))
        with pytest.raises(InvalidInputError, match="'invoices'"):
            start(*place)
        assert inspect(database.engine).get_table_names() == ["invoices"]


@pytest.mark.parametrize(
    ("database", "chunks"),
    [("mysql://me:hunter2@127.0.0.1/x", "c"), ("sqlite://", "c"), ("d", "gs://bucket"), ("d", "s3://me:hunter2@b")],
)
def test_a_wrong_url_is_explained_and_not_quoted(database, chunks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInputError, match="Give the") as caught:
        start(database, chunks)
    assert "hunter2" not in str(caught.value)
    assert list(tmp_path.iterdir()) == []


def test_a_back_end_that_refuses_is_named_without_its_password(tmp_path, monkeypatch):
    database, chunks = backends.place(backends.SCALED, tmp_path)
    wrong = f"postgresql://keepfs:hunter2@{database.partition('@')[2]}"
    said = Command(tmp_path)("serve", "--listen=127.0.0.1:0", "--database", wrong, status=1).stderr
    assert "password authentication failed" in said
    assert "hunter2" not in said
    with pytest.raises(StorageError, match=r"bucket absent.*NoSuchBucket"):
        start(database, chunks.replace("s3://keepfs", "s3://absent"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    with pytest.raises(StorageError, match="SignatureDoesNotMatch"):
        start(database, chunks)


@pytest.mark.slow
def test_files_of_every_size_and_name_come_back(site):
    files = {"d": None, "d/large": noise(1, 3 << 20), "d/é\udcff": b"small", "D": b"", "same": noise(1, 3 << 20)}
    writer = site.writer()
    for path, data in files.items():
        writer.write(path, data)
    assert site.agent(writer.name, read_only=True).files() == files
    assert site.control.fsck(writer.name).ok


def test_a_chunk_is_known_only_to_the_disk_that_has_it(site):
    mine, other = site.writer(), site.writer()
    mine.write("f", noise(2))
    assert not other.has(noise(2))
    with refused(wire.MISSING):
        other.write("f", noise(2), with_chunks=False)


def test_a_grant_and_a_fence_hold(site):
    first = site.writer(size="1M")
    with refused(wire.QUOTA):
        first.write("f", noise(3, 1 << 20))
    second = site.agent(first.name)
    with refused(wire.HELD):
        second.acquire()
    second.acquire(take_over=True)
    with refused(wire.FENCED):
        first.write("f", b"late")
    assert second.files() == {}
