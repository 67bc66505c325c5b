"""NFS's procedures as libnfs sees them, on a disk that `keepfs mount --from-env --nfs-url` serves."""

import os
import random
import signal
import socket
import struct
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest
from disk import nfs_client as nfs
from disk.nfs_client import EXCLUSIVE, FILE_SYNC, GUARDED, HOW, NOW, UNCHECKED, UNSTABLE, Client, wanted
from mounts import Sandbox
from servers import Server
from support import need, unavailable

from keepfs.disk.attachment import Attachment
from keepfs.disk.identity import Identity
from keepfs.disk.nfs.export import Export
from keepfs.disk.nfs.server import MOST_CONNECTIONS, MOST_WAITING
from keepfs.disk.nfs.server import Server as NfsServer

pytestmark = pytest.mark.slow

NONE = nfs.EIGHT()
ANN, BOB, STAFF = 7001, 7002, 7050
_numbers = count()


class Served(Sandbox):
    def mount(self, *flags):
        nfs.library()
        self.clients = []
        self.said = self.new_token().json("mount", "--from-env", "--nfs-url", *self.flags, *flags)
        self.pid = self.said["pid"]
        self.port, self.export = self.said["port"], self.said["export"]
        self.client = self.as_user(0)
        self.root = self.client.mount(self.export)[1]
        return self

    def as_user(self, uid, *groups):
        self.clients.append(Client(self.port, uid, uid, groups))
        return self.clients[-1]

    def tool(self, name, path="", *, source=None):
        url = self.said["nfs_url"].replace("?", f"{path}?")
        try:
            return subprocess.run([name, *[source] * bool(source), url], capture_output=True, timeout=60)
        except FileNotFoundError:
            unavailable("libnfs-utils is missing")

    def discard(self):
        for client in self.clients:
            client.close()
        if self.pid:
            self.kill()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture(scope="module")
def disk(server, tmp_path_factory):
    with Served(tmp_path_factory.mktemp("disk"), server, "shared", "--allow-other") as disk:
        yield disk
        assert "Traceback" not in Path(disk.said["log"]).read_text()


@pytest.fixture
def client(disk):
    return disk.client


@pytest.fixture
def folder(disk):
    return disk.client.new_folder(disk.root, b"test-%d" % next(_numbers), mode=0o777)


@contextmanager
def paused(server):
    server.process.send_signal(signal.SIGSTOP)
    os.waitpid(server.process.pid, os.WUNTRACED)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def brief(attributes):
    return attributes.size, attributes.mtime, attributes.ctime


def test_libnfs_tools_copy_list_and_read_and_unmount_keeps_it(server, tmp_path):
    (source := tmp_path / "large").write_bytes(data := random.Random(1).randbytes(3_000_001))
    with Served(tmp_path / "a", server, "tools") as disk:
        assert (
            disk.said["nfs_url"] == f"nfs://127.0.0.1{disk.export}?version=3&nfsport={disk.port}&mountport={disk.port}"
        )
        assert disk.said["mounted"] is False
        assert not (disk.folder / "AGENTS.md").exists()
        notes = disk.as_user(os.geteuid()).new_folder(disk.root, b"notes")
        assert disk.tool("nfs-cp", "/notes/café.bin", source=source).returncode == 0
        assert "3000001 café.bin" in disk.tool("nfs-ls", "/notes").stdout.decode()
        assert disk.tool("nfs-cat", "/notes/missing").returncode
        assert "only serves NFS" in disk.keepfs("mount", "--from-env", "--nfs-url", status=4).stderr
        stranger = disk.as_user(ANN)
        stranger.lookup(disk.root, b"notes", status=nfs.ACCES)
        assert stranger.access(disk.root, 63).access == 0
        disk.client.new_file(notes, b"last", b"never committed")
        disk.unmount()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", disk.port))

    with Served(tmp_path / "b", server, "tools", "--read-only") as reader:
        assert reader.tool("nfs-cat", "/notes/café.bin").stdout == data
        assert reader.tool("nfs-cat", "/notes/last").stdout == b"never committed"
        reader.client.getattr(notes, status=nfs.STALE)
        reader.client.mkdir(reader.root, b"new", wanted(), status=nfs.ROFS)
        assert reader.client.access(reader.root, 63).access == 3


def test_the_text_says_that_nothing_is_mounted_and_gives_the_url(server, disk, tmp_path):
    sandbox = Sandbox(tmp_path, server, "text").new_token()
    said = sandbox.keepfs("mount", "--from-env", "--nfs-url").stdout
    try:
        state = sandbox.status()
    finally:
        sandbox.unmount()
    assert f"so nothing is mounted at {sandbox.point}" in said
    assert all(part in said for part in (state["nfs_url"], f"port {state['port']}", f"export {state['export']}"))


def test_a_mount_that_the_kernel_refuses_fails_and_leaves_the_disk_free(server, tmp_path):
    sandbox = Sandbox(tmp_path, server, "refused").new_token()
    unprivileged = ["setpriv", "--bounding-set=-sys_admin"] if os.geteuid() == 0 else []
    command = [*unprivileged, sys.executable, "-m", "keepfs", "mount", "--from-env", "--nfs"]
    done = subprocess.run(command, env=os.environ | sandbox.env, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "so nothing is mounted" in done.stderr) == (1, True)
    assert server.control.get("refused").holder is None
    sandbox.keepfs("disk", "ls")


def test_mount_reveals_nothing_and_handles_cannot_be_made_up(disk, client, folder):
    def first_pointer(address):
        return nfs.c_void_p.from_address(address).value

    assert client.bare("mount3_export", decode=first_pointer) is None
    assert client.bare("mount3_dump", decode=first_pointer) is None
    for path in ("", "/", disk.export[:-1], disk.export + "0", "/.." + disk.export):
        assert client.mount(path) == (nfs.ACCES, None)
    assert client.mount(disk.export + "/../..") == (0, disk.root)
    assert client.mount(disk.export + "/missing")[0] == nfs.NOENT
    for call in (("mount3_umnt", disk.export.encode()), ("mount3_umntall",), ("mount3_null",), ("nfs3_null",)):
        client.bare(*call)
    for at in range(len(folder)):
        client.getattr(folder[:at] + bytes([folder[at] ^ 1]) + folder[at + 1 :], status=nfs.STALE)
    client.getattr(folder[:8] + disk.root[8:], status=nfs.STALE)
    others = {"create": (b"x", GUARDED), "mknod": (b"x", (nfs.FIFO,)), "symlink": (b"x", wanted(), b"y")}
    others |= {"rename": (b"x", folder, b"y"), "link": (folder, b"y")}
    for name, (arguments, _, _) in nfs.PROCEDURES.items():  # each failure has a shape of its own
        getattr(client, name)(b"short", *others.get(name, [b"x"] * ("name" in arguments)), status=nfs.BADHANDLE)


def test_bytes_holes_and_the_end_of_a_file(client, folder):
    file = client.new_file(folder, b"f", b"hello")
    client.write(file, 1 << 33, 3, UNSTABLE, b"far")
    for offset, size, data, is_end in (0, 7, b"hello\0\0", 0), (1 << 33, 3, b"far", 1), ((1 << 64) - 1, 9, b"", 1):
        reply = client.read(file, offset, size)
        assert (reply.data, reply.count, reply.eof) == (data, len(data), is_end)
    assert client.read(file, 0, 0xFFFFFFFF).count == client.fsinfo(file).rtmax
    client.write(file, 1 << 63, 1, UNSTABLE, b"x", status=nfs.FBIG)
    client.write(file, 0, 9, UNSTABLE, b"x", status=nfs.INVAL)
    client.read(folder, 0, 1, status=nfs.ISDIR)
    client.setattr(file, wanted(size=2))
    assert client.read(file, 0, 99).data == b"he"
    client.remove(folder, b"f")
    client.read(file, 0, 1, status=nfs.STALE)


def test_each_change_tells_the_state_before_and_after(client, folder):
    file, other = client.new_file(folder, b"f"), client.new_folder(folder, b"other")
    for handle, change in (
        (file, lambda: client.write(file, 0, 2, UNSTABLE, b"ab").wcc),
        (file, lambda: client.setattr(file, wanted(size=1)).wcc),
        (folder, lambda: client.create(folder, b"g", GUARDED).wcc),
        (folder, lambda: client.mkdir(folder, b"d", wanted()).wcc),
        (folder, lambda: client.link(file, folder, b"h").wcc),
        (folder, lambda: client.rename(folder, b"g", other, b"g").source),
        (folder, lambda: client.rename(other, b"g", folder, b"g").target),
        (folder, lambda: client.remove(folder, b"g").wcc),
        (folder, lambda: client.rmdir(folder, b"d").wcc),
    ):
        before, wcc, after = client.getattr(handle).attributes, change(), client.getattr(handle).attributes
        assert (brief(wcc.before), wcc.after) == (brief(before), after)
        assert after.ctime != before.ctime
    assert client.remove(folder, b"g", status=nfs.NOENT).wcc.after == after


def test_attributes_and_their_guard(client, folder):
    file = client.new_file(folder, b"f", size=5, mtime=(9, 8))
    first = client.getattr(file).attributes
    assert (first.kind, first.mode, first.links, first.size, first.mtime) == (nfs.REGULAR, 0o644, 1, 5, (9, 8))
    assert client.read(file, 0, 9).data == bytes(5)
    change = wanted(mode=0o4711, uid=ANN, gid=STAFF, atime=(0xFFFFFFFF, 999_999_999), mtime=NOW)
    now = client.setattr(file, change, (1, first.ctime)).wcc.after
    assert (now.mode, now.uid, now.gid, now.atime) == (0o4711, ANN, STAFF, (0xFFFFFFFF, 999_999_999))
    assert now.mtime > first.ctime
    client.setattr(file, wanted(mode=0), (1, first.ctime), status=nfs.NOT_SYNC)
    client.setattr(file, wanted(mode=0, mtime=(1, 10**9)), status=nfs.INVAL)
    assert client.getattr(file).attributes == now


def test_three_ways_to_create(client, folder):
    mine, theirs = HOW(verifier=nfs.EIGHT(1)), HOW(verifier=nfs.EIGHT(2))
    file = client.create(folder, b"f", EXCLUSIVE, mine).handle
    assert client.create(folder, b"f", EXCLUSIVE, mine).handle == file
    client.create(folder, b"f", EXCLUSIVE, theirs, status=nfs.EXIST)
    client.setattr(file, wanted(mode=0o640))
    client.create(folder, b"f", EXCLUSIVE, mine, status=nfs.EXIST)
    client.create(folder, b"f", GUARDED, status=nfs.EXIST)
    client.write(file, 0, 4, UNSTABLE, b"kept")
    assert client.create(folder, b"f", UNCHECKED, HOW(wanted(mode=0o777))).attributes.size == 4
    again = client.create(folder, b"f", UNCHECKED, HOW(wanted(mode=0o777, size=0)))
    assert (again.handle, again.attributes.size, again.attributes.mode) == (file, 0, 0o640)
    for name, status in (b"..", nfs.EXIST), (b"a/b", nfs.INVAL), (b"", nfs.INVAL), (b"n" * 256, nfs.NAMETOOLONG):
        client.create(folder, name, UNCHECKED, status=status)


def test_links_special_files_and_folders(disk, client, folder):
    link = client.symlink(folder, b"s", wanted(), b"../\xff").handle
    assert client.readlink(link).target == b"../\xff"
    client.readlink(folder, status=nfs.INVAL)
    device = client.mknod(folder, b"c", (nfs.CHARACTER, wanted(mode=0o600), 259, 70_000)).attributes
    assert (device.kind, device.major, device.minor) == (nfs.CHARACTER, 259, 70_000)
    assert client.mknod(folder, b"p", (nfs.FIFO, wanted())).attributes.kind == nfs.FIFO
    client.mknod(folder, b"r", (nfs.REGULAR,), status=nfs.BADTYPE)
    file, inner = client.new_file(folder, b"f"), client.new_folder(folder, b"d")
    assert client.link(file, inner, b"g").attributes.links == 2
    assert client.lookup(inner, b"g").handle == file
    client.link(inner, folder, b"e", status=nfs.PERM)
    client.lookup(file, b".", status=nfs.NOTDIR)
    client.rmdir(folder, b"d", status=nfs.NOTEMPTY)
    client.rmdir(folder, b"f", status=nfs.NOTDIR)
    client.remove(folder, b"d", status=nfs.ISDIR)
    client.rename(folder, b"d", inner, b"x", status=nfs.INVAL)
    assert client.lookup(inner, b"..").handle == folder
    client.rename(folder, b"d", disk.root, b"moved")
    assert client.lookup(inner, b"..").handle == client.lookup(disk.root, b"..").handle == disk.root
    limits, info = client.pathconf(folder), client.fsinfo(folder)
    assert (limits.name_bytes, limits.no_trunc, limits.case_insensitive, limits.case_preserving) == (255, 1, 0, 1)
    assert (info.file_bytes, info.delta, info.properties) == (1 << 44, (0, 1), 0b11011)


def test_a_listing_misses_and_repeats_nothing_while_the_folder_changes(client, folder):
    file, names = client.new_file(folder, b"0"), {b"%d" % number for number in range(120)}
    for call in [client.start("link", file, folder, name) for name in names - {b"0"}]:
        assert client.finish(call).status == 0
    whole = client.readdirplus(folder, 0, NONE, 1 << 20, 1 << 20)
    assert whole.eof
    assert {entry.name for entry in whole.entries} == names | {b".", b".."}
    assert {(entry.handle, entry.attributes.links) for entry in whole.entries[2:]} == {(file, 120)}
    client.readdir(folder, 0, NONE, 110, status=nfs.TOOSMALL)
    assert client.readdir(folder, (1 << 64) - 1, NONE, 999).entries == []
    seen, cookie = [], 0
    for round_number in count():
        page = client.readdir(folder, cookie, NONE, 600)
        assert len(page.entries) <= 18
        seen += page.entries
        if page.eof:
            break
        cookie = page.entries[-1].cookie
        client.remove(folder, page.entries[-1].name)
        client.link(file, folder, b"new-%d" % round_number)
    old = [(entry.name, entry.cookie) for entry in seen if not entry.name.startswith(b"new")]
    assert old == [(entry.name, entry.cookie) for entry in whole.entries]


def test_modes_owners_and_groups_are_enforced(disk, client, folder):
    ann, bob, member = disk.as_user(ANN, STAFF), disk.as_user(BOB), disk.as_user(BOB, STAFF)
    file = ann.new_file(folder, b"f", b"text", mode=0o440, gid=STAFF)  # the owner writes, as to a file that is open
    assert [user.access(file, 63).access for user in (ann, bob, member, client)] == [1, 0, 1, 13]
    assert member.read(file, 0, 9).data == b"text"
    bob.read(file, 0, 9, status=nfs.ACCES)
    member.write(file, 0, 1, UNSTABLE, b"x", status=nfs.ACCES)
    member.create(folder, b"f", UNCHECKED, HOW(wanted(size=0)), status=nfs.ACCES)
    for change in wanted(size=0), wanted(mtime=NOW):
        member.setattr(file, change, status=nfs.ACCES)
    for change in wanted(mode=0o777), wanted(gid=BOB), wanted(mtime=(1, 1)):
        member.setattr(file, change, status=nfs.PERM)
    for change in wanted(uid=BOB), wanted(gid=BOB):
        ann.setattr(file, change, status=nfs.PERM)
        ann.create(folder, b"given", GUARDED, HOW(change), status=nfs.PERM)
    ann.mknod(folder, b"disk", (nfs.BLOCK, wanted(), 8, 0), status=nfs.PERM)

    ann.setattr(file, wanted(mode=0o6777))
    assert bob.write(file, 0, 1, UNSTABLE, b"x").wcc.after.mode == 0o777
    ann.setattr(file, wanted(mode=0o6777))
    assert ann.setattr(file, wanted(gid=ANN)).wcc.after.mode == 0o777
    client.setattr(file, wanted(gid=BOB))
    assert ann.setattr(file, wanted(mode=0o2755)).wcc.after.mode == 0o755


def test_folders_guard_their_names(disk, client, folder):
    ann, bob = disk.as_user(ANN), disk.as_user(BOB)
    own = ann.new_folder(folder, b"own", mode=0o744)
    file = ann.new_file(own, b"f")
    bob.lookup(own, b"f", status=nfs.ACCES)
    assert {entry.handle for entry in bob.readdirplus(own, 0, NONE, 999, 999).entries} == {None}
    ann.setattr(own, wanted(mode=0o711))
    bob.readdir(own, 0, NONE, 999, status=nfs.ACCES)
    bob.remove(own, b"f", status=nfs.ACCES)
    bob.mkdir(own, b"d", wanted(), status=nfs.ACCES)
    bob.link(file, own, b"g", status=nfs.ACCES)

    sticky = client.new_folder(folder, b"tmp", mode=0o3777, gid=STAFF)
    bob.rename(folder, b"own", sticky, b"own", status=nfs.ACCES)
    made = ann.getattr(ann.new_file(sticky, b"anns", mode=0o2755)).attributes
    assert (made.gid, made.mode) == (STAFF, 0o755)
    bob.new_file(sticky, b"bobs")
    bob.remove(sticky, b"anns", status=nfs.PERM)
    bob.rename(sticky, b"anns", sticky, b"x", status=nfs.PERM)
    bob.rename(sticky, b"bobs", sticky, b"anns", status=nfs.PERM)
    ann.remove(sticky, b"anns")


def test_what_was_called_stable_survives_a_kill_and_the_verifier_changes(server, tmp_path):
    with Served(tmp_path / "a", server, "killed", size="1M") as disk:
        client, root = disk.client, disk.root
        file = client.new_file(root, b"f")
        unstable, stable = client.write(file, 0, 1, UNSTABLE, b"a"), client.write(file, 1, 1, nfs.DATA_SYNC, b"b")
        assert (unstable.committed, stable.committed) == (UNSTABLE, FILE_SYNC)
        room = client.fsstat(root)
        assert room.available < room.total == 1 << 20
        large = client.new_file(root, b"large", bytes(range(250)) * 2000)
        client.write(large, 500_000, 500_000, UNSTABLE, bytes(range(250)) * 2000)
        client.write(large, 10**6, 500_000, UNSTABLE, bytes(range(250)) * 2000, status=nfs.NOSPC)
        client.remove(root, b"large")
        client.write(file, 2, 1, UNSTABLE, b"c")
        assert client.commit(file).verifier == unstable.verifier == stable.verifier
        disk.kill()
    with Served(tmp_path / "b", server, "killed", "--take-over") as again:
        file = again.client.lookup(again.root, b"f").handle
        assert again.client.read(file, 0, 9).data == b"abc"
        assert again.client.commit(file).verifier != stable.verifier

        with Served(tmp_path / "c", server, "killed", "--take-over"):
            again.client.write(file, 0, 1, UNSTABLE, b"x", status=None)
            assert again.client.write(file, 0, 1, FILE_SYNC, b"x", status=None).status == nfs.IO


def test_only_stable_calls_wait_for_the_server_and_they_hold_up_nothing(server, client, folder):
    file = client.new_file(folder, b"f")
    with paused(server):
        waiting = [
            client.start("write", file, 0, 1, FILE_SYNC, b"a"),
            client.start("commit", file),
            client.start("mkdir", folder, b"d", wanted()),
        ]
        client.write(file, 1, 1, UNSTABLE, b"b")
        waiting += [client.start("commit", file) for _ in range(MOST_WAITING)]
        client.mkdir(folder, b"later", wanted(), status=nfs.JUKEBOX)
        assert client.read(file, 0, 9).data == b"ab"
        assert not any(waiting[:200])
    assert {client.finish(call).status for call in waiting} <= {0, nfs.JUKEBOX}
    client.lookup(folder, b"later", status=nfs.NOENT)


def test_a_repeated_change_happens_once_even_on_a_new_connection(server, disk, client, folder):
    client.new_file(folder, b"f")
    first, second, third = (disk.as_user(0) for _ in range(3))
    for one in first, second, third:
        one.next_xid(77)
    with paused(server):
        first.start("remove", folder, b"f")
        first.lookup(folder, b"f", status=nfs.NOENT)
        first.close()
        repeat = second.start("remove", folder, b"f")
        second.getattr(folder)
    reply = second.finish(repeat)
    assert reply.status == 0
    client.new_file(folder, b"f")
    assert third.remove(folder, b"f") == reply
    client.lookup(folder, b"f")
    third.next_xid(77)
    third.remove(folder, b"other", status=nfs.NOENT)


def words(*values):
    return struct.pack(f">{len(values)}I", *values)


def opaque(data):
    return words(len(data)) + data + bytes(-len(data) % 4)


def call(procedure, arguments=b"", *, program=nfs.NFS, version=3, rpc=2, flavour=1, groups=0):
    credential = opaque(words(0, 0, 0, 0, groups) + bytes(4 * groups))
    return words(5, 0, rpc, program, version, procedure, flavour) + credential + words(0, 0) + arguments


def framed(record):
    return words(1 << 31 | len(record)) + record


def exchange(port, sent):
    """The words of the reply, or None if the server hung up."""
    with socket.create_connection(("127.0.0.1", port), 60) as stream, stream.makefile("rb") as replies:
        with suppress(ConnectionError):
            stream.sendall(sent)
            if mark := replies.read(4):
                reply = replies.read(int.from_bytes(mark) & 0x7FFFFFFF)
                return struct.unpack(f">{len(reply) // 4}I", reply)
        return None


def test_rpc_refuses_in_its_own_terms(disk):
    accepted, null = (5, 1, 0, 0, 0), call(0)
    for sent, reply in (
        (words(7) + null[:7] + words(0) + framed(null[7:]), (*accepted, 0)),
        (framed(call(0, program=100021)), (*accepted, 1)),
        (framed(call(0, version=4)), (*accepted, 2, 3, 3)),
        (framed(call(22)), (*accepted, 3)),
        (framed(call(6, program=nfs.MOUNT)), (*accepted, 3)),
        (framed(call(1, words(65) + bytes(68))), (*accepted, 4)),
        (framed(call(3, opaque(disk.root) + words(0xFFFFFFFF))), (*accepted, 4)),
        (framed(call(0, rpc=3)), (5, 1, 1, 0, 2, 2)),
        (framed(call(0, flavour=6)), (5, 1, 1, 1, 1)),
        (framed(call(0, groups=17)), (5, 1, 1, 1, 1)),
        (words(0xFFFFFFFF), None),
        (bytes(1 << 20), None),
        (framed(words(5, 1)), None),
    ):
        assert exchange(disk.port, sent) == reply


def test_idle_strangers_give_way(disk, client):
    strangers = [socket.create_connection(("127.0.0.1", disk.port), 60) for _ in range(MOST_CONNECTIONS + 1)]
    assert strangers[0].recv(1) == b""
    with closing(Client(disk.port)) as newcomer:
        assert newcomer.getattr(disk.root) == client.getattr(disk.root)
    for stranger in strangers:
        stranger.close()


def test_what_linux_mounts_is_served_only_to_reserved_ports(server):
    need("root, to take a reserved port", os.geteuid() == 0)
    identity = Identity(server.url, "ports", server.mount_env("ports")["KEEPFS_ENROLL_TOKEN"])
    with closing(Attachment(identity, 1 << 20, writes=False)) as attachment:
        export = Export("/")
        with closing(NfsServer(attachment, export, allow_other=False)) as served:
            served.is_root_only = True
            assert exchange(served.port, framed(call(0))) is None
            with closing(Client(served.port)) as client:  # as root, libnfs calls from a reserved port
                assert client.mount(export.path)[0] == 0


@pytest.mark.parametrize("seed", range(3))
def test_damaged_calls_get_a_reply_or_a_hang_up_and_spoil_nothing(disk, client, folder, seed):
    chance = random.Random(seed)
    file, here, name = opaque(client.new_file(folder, b"f", b"text")), opaque(folder), opaque(b"name")
    settings, span = words(1, 0o755, 1, 0, 1, 0, 1, 0, 9, 2, 1, 1, 1), words(0, 2, 4)
    arguments = {2: file + settings + words(0), 4: file + words(63), 6: file + span, 7: file + span + words(0) + name}
    arguments |= {8: here + name + words(0) + settings, 9: here + name + settings, 10: here + name + settings + name}
    arguments |= {11: here + name + words(4) + settings + words(1, 2), 14: (here + name) * 2, 15: file + here + name}
    arguments |= dict.fromkeys((16, 17), here + words(0, 0, 0, 0, 999, 999)) | {21: file + span}
    outcomes = set()
    for _ in range(500):
        procedure = chance.randrange(22)
        record = bytearray(call(procedure, arguments.get(procedure, here + name)))
        for _ in range(chance.randint(1, 2)):
            at = 4 * chance.randrange(chance.choice((0, 22, 22)), len(record) // 4)
            record[at : at + 4] = words(chance.choice((0, 1, 2, 255, 1 << 31, 0xFFFFFFFF, chance.getrandbits(32))))
        if chance.random() < 0.2:
            del record[chance.randrange(len(record)) :]
        if reply := exchange(disk.port, framed(record)):
            outcomes.add(reply[5:7] if reply[2] == 0 else "denied")
    assert {(0, 0), (4,), "denied"} <= outcomes
    assert not outcomes & {(0, 10006), (0, nfs.IO)}
    client.commit(folder)  # the server must accept every change that those calls made
