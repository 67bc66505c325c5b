# ruff: noqa: F811
import json

import pytest
from installations import kind, noise, site  # noqa: F401
from mounts import Sandbox

from keepfs.disk.control import DamagedFile
from keepfs.errors import InvalidInputError
from keepfs.server.storage.fsck import check_disk
from keepfs.server.storage.tables import disks, entries, inodes, owners, pages

pytestmark = pytest.mark.slow


@pytest.fixture
def agent(site):
    agent = site.writer()
    for path, data in {"docs": None, "docs/large": noise(1), "docs/small": noise(2, 100), "sound": noise(3)}.items():
        agent.write(path, data)
    yield agent
    site.control.delete(agent.name)


def paths(report):
    return [file.path for file in report.damaged]


def test_a_flipped_byte_is_never_data_and_the_file_is_named(site, agent):
    assert "no damage" in site.keepfs("disk", "fsck", agent.name).stdout
    site.flip_a_byte(agent, noise(1))
    assert agent.files() == {"docs": None, "docs/large": OSError, "docs/small": noise(2, 100), "sound": noise(3)}
    said = site.keepfs("disk", "fsck", agent.name, status=1).stdout
    assert [line for line in said.splitlines() if "damaged:" in line] == ["  damaged: /docs/large"]
    everywhere = json.loads(site.keepfs("admin", "fsck", "--json", status=1).stdout)
    assert [report["agent_id"] for report in everywhere["damaged"]] == [agent.name]


def test_after_a_repair_the_same_content_heals_the_file_and_its_snapshots(site, agent):
    site.control.snapshots.create(agent.name, "s")
    site.flip_a_byte(agent, noise(2, 100))
    site.collect()  # it must not copy the damage into a new pack, or hide it
    report = site.control.fsck(agent.name, repair=True)
    assert (report.bad_chunks, report.repaired, report.ok) == (1, True, False)
    assert paths(site.control.fsck(agent.name)) == ["/docs/small"]
    agent.write("elsewhere", noise(2, 100))
    assert site.control.fsck(agent.name).ok
    assert agent.files("s")["docs/small"] == noise(2, 100)


def test_a_mount_gets_eio_and_a_good_copy_heals_the_file(site, agent, tmp_path):
    site.flip_a_byte(agent, noise(2, 100))
    agent.release()
    with Sandbox(tmp_path, site, agent.name) as sandbox:
        with pytest.raises(OSError, match="Input/output error"):
            (sandbox.point / "docs/small").read_bytes()
        assert site.control.fsck(agent.name, repair=True).repaired
        (sandbox.point / "docs/small").write_bytes(noise(2, 100))
        sandbox.sync()
        assert site.control.fsck(agent.name).ok
    assert agent.files()["docs/small"] == noise(2, 100)


def test_every_name_of_a_damaged_file_is_given_with_its_snapshots(site, agent):
    site.control.snapshots.create(agent.name, "s")
    agent.hard_link("docs/large", "caf\udce9")
    agent.remove("docs/large")
    site.flip_a_byte(agent, noise(1))
    assert site.control.fsck(agent.name).damaged == (
        DamagedFile(path="/caf\\xe9", live=True, snapshots=()),
        DamagedFile(path="/docs/large", live=False, snapshots=("s",)),
    )


def test_an_object_that_is_lost_or_cut_short_is_named_and_can_be_put_back(site, agent):
    first, second = (f"packs/{pack}" for pack in site.packs_of(agent) & site.objects())
    saved = {name: site.blobs.get(name) for name in (first, second)}
    site.blobs.delete(first)
    site.blobs.put(second, [site.blobs.get(second, 0, 1000)])
    report = site.control.fsck(agent.name)
    assert paths(report) == ["/docs/large", "/sound"]
    for name in report.bad_objects:
        site.blobs.put(name, [saved[name]])
    assert site.control.fsck(agent.name).ok


def test_a_store_that_is_not_there_is_not_taken_for_damage(site, agent, monkeypatch):
    def absent(name, *_):
        raise FileNotFoundError(name)

    monkeypatch.setattr(site.blobs, "get", absent)
    with pytest.raises(InvalidInputError, match="chunk store is empty"):
        check_disk(site.database, site.packs, agent.disk, repair=True)
    assert site.control.fsck(agent.name).ok


def test_chunks_that_are_collected_or_moved_during_a_check_are_not_damage(site, agent, monkeypatch):
    agent.remove("sound")
    read = site.packs.read
    monkeypatch.setattr(site.packs, "read", lambda *arguments: site.collect() and read(*arguments))
    assert check_disk(site.database, site.packs, agent.disk).ok


@pytest.mark.parametrize(
    ("table", "damage", "expected"),
    [
        (inodes, inodes.update().where(inodes.c.number == 3).values(links=2), "/docs/large: its link count is 2"),
        (inodes, inodes.update().where(inodes.c.number == 3).values(size=1), "/docs/large: its size does not match"),
        (inodes, inodes.delete().where(inodes.c.number == 5), "/sound: it has a name and no inode"),
        (entries, entries.delete().where(entries.c.inode == 4), "/docs: its counts do not match"),
        (entries, entries.update().where(entries.c.inode == 2).values(parent=2), "cannot be reached from the root"),
        (pages, pages.update().where(pages.c.inode == 5).values(extents=b"x"), "/sound: its list of chunks is damaged"),
    ],
)
def test_a_broken_tree_is_described(site, agent, table, damage, expected):
    site.execute(damage.where(table.c.disk == agent.disk))
    report = site.control.fsck(agent.name)
    assert not report.ok
    assert expected in "\n".join(report.problems)


def test_wrong_usage_is_found_and_corrected(site, agent):
    used = agent.status().used
    site.execute(disks.update().where(disks.c.id == agent.disk).values(used=7))
    site.execute(owners.update().values(used=9))
    assert len(site.control.fsck(agent.name, repair=True).problems) == 2
    assert agent.status().used == site.control.usage("default").used_bytes == used
    assert site.control.fsck(agent.name).ok
