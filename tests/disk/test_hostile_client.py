"""The data plane against a client that follows no rule. Each attempt is refused or bounded, and tells it nothing."""

import contextlib
import random
import socket
import ssl
import stat
import struct
import time

import msgspec
import pytest
import zstandard
from mounts import until
from sandboxes import Client
from servers import Server

from keepfs.disk import Disk
from keepfs.server.process import raise_file_limit
from keepfs.wire import chunks, limits
from keepfs.wire import messages as wire
from keepfs.wire.messages import ROOT, Changes, Entry, FailureError, Inode, Page

FILE, FOLDER = stat.S_IFREG | 0o644, stat.S_IFDIR | 0o755
SECRET = b"the other agent's notes"
MIB = 1 << 20


@pytest.fixture
def client(shared_server, new_agent):
    with contextlib.ExitStack() as stack:

        def client(agent=None, server=shared_server, **token):
            return stack.enter_context(Client(server, agent or new_agent(), **token))

        yield client


def chunk(data):
    return wire.Chunk(chunks.hash_of(data), len(data), memoryview(chunks.encode(data)))


def root(**fields):
    return Inode(ROOT, FOLDER, **{"links": 1, "size": 1, "version": 1} | fields)


def one_file(data=b"", name=b"a", pieces=None, **fields):
    pieces = [(0, len(data), chunks.hash_of(data))] * bool(data) if pieces is None else pieces
    file = Inode(**{"number": 2, "mode": FILE, "links": 1, "size": len(data)} | fields)
    pages = [Page(file.number, 0, chunks.packed(pieces))] * bool(pieces)
    return Changes([root(), file], [], [Entry(ROOT, name, file.number)], pages)


def is_turned_away(connection):
    with connection:
        try:
            connection.sendall(wire.framed(wire.Ping()))
            return getattr(wire.read_reply(connection), "code", None) == wire.DENIED
        except OSError:
            return True


def test_another_agents_names_inodes_and_hashes_look_like_what_nobody_has(client, shared_server, new_agent):
    name = new_agent()
    victim, prier = client(f"{name}0", owner="one-owner").acquire(), client(name, owner="one-owner").acquire()
    assert victim.commit(one_file(SECRET, b"MEMORY.md"), [chunk(SECRET)]).version == 2

    def probe(data, file_name, number):
        digest = chunks.hash_of(data)
        asked = [wire.Lookup(ROOT, file_name), wire.Lookup(ROOT, b".."), wire.List(ROOT), wire.Get([digest])]
        asked += [wire.Lookup(ROOT, b"../%s0/%s" % (name.encode(), file_name)), wire.List(0), wire.List(ROOT, at=2)]
        replies = [
            prier.ask(request) for request in (*asked, wire.Stat(number), wire.Map(number), wire.Map(number, at=2))
        ]
        refusal = prier.commit(one_file(data))
        return replies, prier.ask(wire.Have([digest])).hashes == [digest], refusal.code, refusal.text

    told = probe(SECRET, b"MEMORY.md", 2)
    assert told == probe(b"what nobody has stored!", b"NOBODY.md", 999)
    assert told[1:3] == (True, wire.MISSING)
    # Naming a chunk as lost gets it past the commit, and gives no right to read it.
    assert prier.commit(one_file(SECRET), lost=[chunks.hash_of(SECRET)]).version == 2
    assert [bytes(data) for data in prier.ask(wire.Get([chunks.hash_of(SECRET)])).chunks] == [b""]
    assert bytes(victim.ask(wire.Get([chunks.hash_of(SECRET)])).chunks[0]) == chunks.encode(SECRET)


@pytest.mark.slow
def test_only_a_live_certificate_of_this_authority_gets_in(client, shared_server, tmp_path):
    honest = client()
    assert not is_turned_away(honest.connect())
    anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anonymous.check_hostname, anonymous.verify_mode = False, ssl.CERT_NONE
    assert is_turned_away(honest.connect(context=anonymous))
    with Server(tmp_path, certificate_seconds=6) as other:
        foreign = client(honest.agent, server=other)
        context = foreign.context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        assert is_turned_away(foreign.connect(shared_server, context))
        with pytest.raises(OSError):  # noqa: PT011
            until(lambda: foreign.ask(wire.Ping()) is None)
        time.sleep(1)
        assert is_turned_away(foreign.connect(context=context))


@pytest.mark.parametrize("end", ["revoke", "delete"])
@pytest.mark.slow
def test_revoking_cuts_a_connection_and_a_new_disk_of_the_same_agent_is_not_opened(client, shared_server, end):
    old = client().acquire()
    getattr(shared_server.control, end)(old.agent)
    with contextlib.suppress(OSError):
        assert isinstance(old.commit(one_file()), wire.Failure)
    with pytest.raises(OSError):  # noqa: PT011
        until(lambda: old.ask(wire.Ping()) is None)
    assert client(old.agent).ask(wire.List(ROOT)).entries == []
    assert is_turned_away(old.connect())


def test_a_read_only_certificate_writes_nothing(client):
    writer = client().acquire()
    reader = client(writer.agent, read_only=True)
    commit = wire.Commit(writer.session, writer.fence, 1, one_file())
    for request in (wire.Acquire(b"t" * 16, "", True), wire.Put([chunk(b"x")]), commit, wire.Release(writer.session)):
        assert reader.ask(request).code == wire.DENIED
    assert writer.commit(one_file()).version == 2


def bomb(size, *, declared):
    compressor = zstandard.ZstdCompressor(write_content_size=declared)
    return b"\1" + compressor.compress(bytes(size))


def test_a_chunk_must_be_what_it_says(client):
    one, digest, zeros = client(), chunks.hash_of(b"data"), chunks.hash_of(bytes(4096))
    for wrong in (
        (digest, 4, b"\0DATA"),
        (digest, 5, b"\0data"),
        (digest, 4, b"\7data"),
        (chunks.hash_of(b""), 0, b"\0"),
        (zeros, 4096, bomb(64 * MIB, declared=True)),
        (zeros, 4096, bomb(64 * MIB, declared=False)),
        (zeros, 4096, bomb(4096, declared=True) + b"smuggled"),
        (chunks.hash_of(bytes(MIB)), MIB, bomb(MIB, declared=True)),
    ):
        assert one.ask(wire.Put([wire.Chunk(*wrong[:2], memoryview(wrong[2]))])).code == wire.INVALID
        assert one.ask(wire.Have([wrong[0]])).hashes == [wrong[0]]
    small = chunk(bytes(limits.CHUNK_BYTES))
    assert one.ask(wire.Put([small] * 4000)).code == wire.INVALID
    assert one.ask(wire.Put([small])) == wire.Done()
    assert one.ask(wire.Get([small.hash] * 4000)).code == wire.INVALID


@pytest.mark.slow
def test_uploads_that_are_never_committed_cannot_fill_the_store(client, tmp_path):
    with Server(tmp_path) as server:
        one, noise, most = client(server=server, size="1M"), random.Random(0), 0
        again = [chunk(noise.randbytes(limits.CHUNK_BYTES)) for _ in range(15)]
        for turn in range(36):
            fresh = [chunk(noise.randbytes(limits.CHUNK_BYTES)) for _ in range(15)] if turn < 18 else again
            assert one.ask(wire.Put([*fresh, chunk(b"%d" % turn)])) == wire.Done()
            most = max(most, sum(path.stat().st_size for path in server.data_dir.rglob("packs/*/*")))
        assert 30 * MIB < most < 100 * MIB  # out of the 270 MiB that were uploaded


DATA = b"x" * 5000
HASH = chunks.hash_of(DATA)
MALFORMED = {
    "dot-dot": one_file(name=b".."),
    "slash": one_file(name=b"../other/a"),
    "empty name": one_file(name=b""),
    "NUL": one_file(name=b"a\0"),
    "link count": one_file(links=2),
    "no type": one_file(mode=0o644),
    "link with no target": one_file(mode=stat.S_IFLNK),
    "wrong chunk size": one_file(DATA, pieces=[(0, 100, HASH)]),
    "extent past the end": one_file(DATA, size=10),
    "overlap": one_file(DATA, size=9000, pieces=[(0, 5000, HASH), (4000, 5000, HASH)]),
    "wrong page": one_file(DATA, size=1 << 30, pieces=[(1 << 29, 5000, HASH)]),
    "bytes that no block pays for": one_file(size=99, pieces=[(at, 1, chunks.hash_of(b"y")) for at in range(1, 99)]),
    "attributes": one_file(xattrs={b"user.a": bytes(70_000)}),
    "root removed": Changes(removed=[(ROOT, 1)]),
    "root as a file": Changes([Inode(ROOT, FILE, links=1, version=1)]),
    "root named": Changes([root(links=2)], entries=[Entry(ROOT, b"a", ROOT)]),
    "dangling entry": Changes([root()], entries=[Entry(ROOT, b"a", 7)]),
    "folder's size": Changes([root(size=5)]),
    "entry in a file": Changes(
        [root(), Inode(2, FILE, links=1), Inode(3, FILE, links=1)], entries=[Entry(ROOT, b"a", 2), Entry(2, b"b", 3)]
    ),
    "folder with two names": Changes(
        [root(size=2, subfolders=2), Inode(2, FOLDER, links=2)], entries=[Entry(ROOT, b"a", 2), Entry(ROOT, b"b", 2)]
    ),
    "cycle": Changes(
        [Inode(n, FOLDER, links=1, size=1, subfolders=1) for n in (2, 3)],
        entries=[Entry(2, b"a", 3), Entry(3, b"b", 2)],
    ),
    "page cut short": Changes([Inode(2, FILE)], pages=[Page(2, 0, b"123")]),
}


def test_a_malformed_commit_is_refused_whole(client):
    one = client().acquire()
    before = one.state()
    codes = {name: one.commit(changes, [chunk(DATA), chunk(b"y")]) for name, changes in MALFORMED.items()}
    assert {name: getattr(reply, "code", None) for name, reply in codes.items()} == dict.fromkeys(codes, wire.INVALID)
    assert one.state() == before


def test_a_folder_cannot_be_moved_into_one_below_it(client):
    one = client().acquire()
    folders = [Inode(n, FOLDER, links=1, size=int(n < 4), subfolders=int(n < 4)) for n in (2, 3, 4)]
    one.commit(Changes([root(subfolders=1), *folders], entries=[Entry(n - 1, b"d", n) for n in (2, 3, 4)]))
    moved = [root(size=0, version=2), *(Inode(n, FOLDER, links=1, size=1, subfolders=1, version=2) for n in (2, 4))]
    assert "inside itself" in one.commit(Changes(moved, entries=[Entry(ROOT, b"d", 0), Entry(4, b"d", 2)])).text


def test_the_server_counts_usage_itself(client):
    one, data = client(size="1M").acquire(), bytes(limits.CHUNK_BYTES)
    pieces = [(n * len(data), len(data), chunks.hash_of(data)) for n in range(3)]
    assert one.commit(one_file(size=3 * len(data), blocks=1, pieces=pieces), [chunk(data)]).code == wire.QUOTA
    assert one.commit(Changes([Inode(n, FILE) for n in range(2, 5000)])).code == wire.QUOTA
    assert one.commit(one_file(data, blocks=0), [chunk(data)]).used == len(data) + 512


def test_a_commit_needs_the_lease_the_version_and_a_new_number(client):
    first = client().acquire()
    assert first.commit(one_file(version=9)).code == wire.CONFLICT
    assert first.ask(wire.Commit(first.session, first.fence, 1, one_file())).code == wire.SPENT
    assert first.commit(one_file()).version == 2
    assert first.ask(wire.Commit(first.session, first.fence, 2, one_file())).version == 2
    assert first.commit(one_file(name=b"b", number=3)).code == wire.CONFLICT
    second = client(first.agent).acquire(b"t" * 16, take_over=True)
    change = Changes([root(version=2, mtime=5)])
    for session, fence in ((first.session, first.fence), (first.session, second.fence), (b"", second.fence)):
        assert first.ask(wire.Commit(session, fence, 9, change)).code == wire.FENCED
    assert second.commit(change).version == 3


@pytest.mark.parametrize(
    "frame",
    [
        b"GET / HTTP/1.1\r\n\r\n",
        b"KFS\2" + struct.pack(">I", 1) + b"\x90",
        b"KFS\1" + struct.pack(">I", 0xFFFFFFFF),
        b"KFS\1" + struct.pack(">I", 100_000) + b"\x93\xa4ping\xa0" + b"\x91" * 99_993,
        bytes(wire.framed(wire.Lookup(ROOT, b"x" * 256))),
        bytes(wire.framed(wire.Stat(-1))),
        bytes(wire.framed(wire.Acquire(b"s" * 16, "\x1b[2J"))),
        bytes(wire.framed(wire.Done())),
    ],
    ids=["http", "newer version", "huge", "deep", "long name", "negative", "escape", "a reply"],
)
def test_a_bad_frame_ends_its_connection_and_no_other(client, frame):
    one = client()
    with one.connect() as connection:
        connection.sendall(frame)
        assert wire.read_reply(connection).code == wire.INVALID
    assert isinstance(one.ask(wire.Ping()), wire.Status)


@pytest.mark.slow
def test_one_agent_cannot_take_every_connection(client):
    greedy = client()
    with contextlib.ExitStack() as stack, pytest.raises(OSError):  # noqa: PT011, PT012
        for _ in range(100):
            (connection := stack.enter_context(greedy.connect())).sendall(wire.framed(wire.Ping()))
            wire.read_reply(connection)
    assert isinstance(client().ask(wire.Ping()), wire.Status)


@pytest.mark.slow
def test_connections_that_say_nothing_shut_out_nobody_at_their_address(client, shared_server):
    raise_file_limit()
    address = ("127.0.0.1", int(shared_server.data_address.rpartition(":")[2]))
    with contextlib.ExitStack() as stack:
        for _ in range(1100):
            stack.enter_context(socket.create_connection(address, 60))
        assert isinstance(client().ask(wire.Ping()), wire.Status)


def requests():
    digest, session = chunks.hash_of(DATA), b"s" * 16
    return [
        *(wire.Ping("a"), wire.Lookup(ROOT, b"a"), wire.List(ROOT), wire.Stat(2), wire.Map(2), wire.Renew("x")),
        *(wire.Have([digest]), wire.Get([digest]), wire.Put([chunk(DATA)]), wire.Acquire(session, "h")),
        wire.Commit(session, 1, 1, one_file(DATA, xattrs={b"user.a": b"b"}), [chunk(DATA)]),
    ]


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice((1, 1, 2, 8))):
        at, piece = chance.randrange(len(data) + 1), chance.choice((chance.randbytes(1), b"\xdd\xff\xff\xff\xff", b""))
        data[at : at + chance.randrange(3)] = piece
    return data


def test_the_parser_gives_a_request_or_a_refusal_for_any_bytes():
    chance, bodies, parsed = random.Random(1), [msgspec.msgpack.encode(request) for request in requests()], 0
    for _ in range(20_000):
        with contextlib.suppress(FailureError):
            parsed += isinstance(wire.parse_request(mutated(chance.choice(bodies), chance)), wire.Request)
    assert 1000 < parsed < 19_000


def test_no_request_that_parses_breaks_the_server(client):
    chance, one, bodies = random.Random(2), client().acquire(), [msgspec.msgpack.encode(r) for r in requests()]
    codes = set()
    for _ in range(4000):
        with contextlib.suppress(FailureError):
            request = wire.parse_request(mutated(chance.choice(bodies), chance))
            if isinstance(request, wire.Commit):
                one.number = request.number = one.number + 1
            codes.add(getattr(one.ask(request), "code", "done"))
    assert {"done", wire.INVALID} <= codes
    assert wire.UNAVAILABLE not in codes


@pytest.mark.slow
def test_whatever_commits_are_accepted_leave_a_sound_disk(client, shared_server):
    chance, one, accepted = random.Random(3), client().acquire(), 0
    one.ask(wire.Put([chunk(DATA)]))
    for _ in range(500):
        status = one.ask(wire.Ping())
        inodes = {inode.number: inode for inode in one.ask(wire.Stat(ROOT)).inodes}
        inodes[status.next_inode] = Inode(status.next_inode, chance.choice((FILE, FOLDER)))
        parent, child = (inodes[chance.choice(list(inodes))] for _ in range(2))
        changes = Changes(list({parent.number: parent, child.number: child}.values()))
        step = chance.choice((1, 1, 1, -1))
        changes.entries = [Entry(parent.number, chance.choice((b"a", b"b", b"c")), child.number * (step > 0))]
        parent.size, child.links = max(0, parent.size + step), max(0, child.links + step)
        parent.subfolders = max(0, parent.subfolders + step * stat.S_ISDIR(child.mode))
        if chance.random() < 0.3:
            child.size, changes.pages = 5000, [Page(child.number, 0, chunks.packed([(0, 5000, HASH)]))]
        if chance.random() < 0.1:
            changes.removed = [(gone.number, gone.version) for gone in [inodes[chance.choice(list(inodes))]]]
        accepted += isinstance(one.commit(changes), wire.Status)
    assert 10 < accepted < 490
    assert not shared_server.control.fsck(one.agent).problems
    with Disk(
        shared_server.url, one.agent, shared_server.mount_env(one.agent)["KEEPFS_ENROLL_TOKEN"], read_only=True
    ) as disk:
        assert disk.list()
