# ruff: noqa: F811
import backends
import pytest
from installations import Site, kind, noise  # noqa: F401

from keepfs.errors import InvalidInputError
from keepfs.server.storage import tables
from keepfs.server.storage.installation import open_storage

pytestmark = pytest.mark.slow

KEY, OTHER_KEY = "first key, " * 3, "second key, " * 3
SMALL, LARGE = noise(1, 200), noise(2)


@pytest.fixture(scope="module")
def site(kind, tmp_path_factory):
    folder = tmp_path_factory.mktemp("encrypted")
    with Site(folder, backends.place(kind, folder), encryption_key=KEY) as site:
        yield site


def at_rest(site):
    """Every object, and every value of every row that is bytes."""
    rows = [row for table in (tables.packs, tables.authorities, tables.owner_keys) for row in site.rows(table)]
    values = [value for row in rows for value in row if isinstance(value, bytes)]
    return b"".join([*values, *(site.blobs.get(f"packs/{name}") for name in site.objects())])


def found_in_the_clear(site):
    """Whether the small file, the large file and the authority's key can each be seen in storage."""
    stored = at_rest(site)
    return [SMALL in stored, LARGE[:100] in stored, b"PRIVATE KEY" in stored]


def with_two_files(agent):
    agent.write("small", SMALL)
    agent.write("large", LARGE)
    return agent


def test_nothing_rests_in_the_clear_before_or_after_a_collection(site):
    agent = with_two_files(site.writer())
    for _ in range(2):
        assert not any(found_in_the_clear(site))
        assert agent.files() == {"small": SMALL, "large": LARGE}
        site.collect()
    assert site.control.fsck(agent.name).ok


def test_each_owner_has_a_key_that_opens_no_other_owners_pack(site):
    alice, bob = with_two_files(site.writer(owner="alice")), with_two_files(site.writer(owner="bob"))
    keys = {pack.id: pack.key for pack in site.rows(tables.packs)}
    assert [{keys[pack] for pack in site.packs_of(agent)} for agent in (alice, bob)] == [{"alice"}, {"bob"}]
    site.execute(tables.packs.update().where(tables.packs.c.key == "bob").values(key="alice"))
    assert bob.files() == {"small": OSError, "large": OSError}


def test_a_disk_that_changes_owner_stays_readable_and_goes_on_under_the_new_key(site):
    agent = with_two_files(site.writer(owner="carol"))
    site.control.reassign(agent.name, "dave")
    old = site.packs_of(agent)
    agent.write("new", b"new")
    assert [pack.key for pack in site.rows(tables.packs) if pack.id in site.packs_of(agent) - old] == ["dave"]
    assert agent.files() == {"small": SMALL, "large": LARGE, "new": b"new"}


def test_a_flipped_byte_spoils_one_chunk_and_fsck_names_its_file(site):
    agent = with_two_files(site.writer())
    site.flip_a_byte(agent, LARGE)
    report = site.control.fsck(agent.name)
    assert (report.bad_chunks, [file.path for file in report.damaged]) == (1, ["/large"])
    assert agent.files() == {"small": SMALL, "large": OSError}


@pytest.mark.parametrize(
    ("key", "said"), [(None, "is encrypted"), (OTHER_KEY, "not the one"), ("short", "at least 32")]
)
def test_a_missing_or_wrong_key_is_refused_at_the_start(site, key, said):
    with pytest.raises(InvalidInputError, match=said):
        open_storage(*site.place, key)


def test_encryption_can_be_turned_on_later_and_its_key_changed(tmp_path):
    place = backends.place(backends.EMBEDDED, tmp_path)
    (tmp_path / "new.key").write_bytes(b"\xef\xbb\xbf%s\r\n" % OTHER_KEY.encode())
    with Site(tmp_path, place) as site:
        name = with_two_files(site.writer()).name
        site.collect()
        assert all(found_in_the_clear(site))
        said = site.keepfs("admin", "change-key", "new.key", status=2, env={"KEEPFS_ENCRYPTION_KEY": KEY}).stderr
        assert "Encryption is off" in said
    with Site(tmp_path, place, encryption_key=KEY) as site:
        site.collect()
        assert not any(found_in_the_clear(site))
        site.keepfs("admin", "change-key", "new.key")
        agent = site.agent(name)
        agent.acquire(take_over=True)
        agent.write("later", b"under the running server")
    with pytest.raises(InvalidInputError, match="not the one"):
        open_storage(*place, KEY)
    with Site(tmp_path, place, encryption_key=OTHER_KEY) as site:
        assert site.agent(name).files() == {"small": SMALL, "large": LARGE, "later": b"under the running server"}
