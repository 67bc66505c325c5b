"""For the tests of storage: a server on either set of back ends, and an agent that sends single wire messages.

A test module imports the fixtures `kind` and `site`, and so runs once on each set.
"""

import random
import secrets
import stat
from contextlib import ExitStack, contextmanager

import backends
import pytest
from servers import Server
from sqlalchemy import select
from support import Command

from keepfs.disk.identity import Identity
from keepfs.disk.link import Link
from keepfs.server.storage import tables
from keepfs.server.storage.gc import collect
from keepfs.server.storage.installation import open_storage
from keepfs.wire import chunks
from keepfs.wire import messages as wire

KIB = 1024
PIECE = 128 * KIB


def noise(seed, size=400 * KIB):
    """Random bytes. The default size is too large for a pack that is kept in the database."""
    return random.Random(seed).randbytes(size)


def pieces(data):
    cut = (data[at : at + PIECE] for at in range(0, len(data), PIECE))
    return [wire.Chunk(chunks.hash_of(one), len(one), memoryview(chunks.encode(one))) for one in cut]


class Site(Server):
    """A server, with its database and chunk store open beside it."""

    def __init__(self, folder, place, **settings):
        super().__init__(folder, database=place.database, chunks=place.chunks, **{"lease_seconds": 600, **settings})
        self.place = place
        self._open = ExitStack()

    def __enter__(self):
        self.start()
        self.database, self.blobs, self.packs = open_storage(*self.place, self.settings.get("encryption_key"))
        self._open.callback(self.database.close)
        return self

    def __exit__(self, *_):
        self._open.close()
        self.stop()

    def agent(self, name=None, **options):
        agent = Agent(self.mount_env(name or f"agent-{secrets.token_hex(4)}", **options))
        self._open.callback(agent.link.drop)
        return agent

    def writer(self, name=None, **options):
        agent = self.agent(name, **options)
        agent.acquire()
        return agent

    def keepfs(self, *arguments, **options):
        environment = self.settings_env | self.admin_env | options.pop("env", {})
        return Command(self.folder)(*arguments, env=environment, **options)

    def collect(self, grace=0, **options):
        return collect(self.database, self.packs, grace=grace, **options)

    def rows(self, table, agent=None):
        with self.database.reading() as connection:
            query = select(table).where(table.c.disk == agent.disk) if agent else select(table)
            return connection.execute(query.order_by(*table.primary_key)).all()

    def execute(self, statement):
        with self.database.writing() as connection:
            connection.execute(statement)

    def objects(self):
        return {name.partition("/")[2] for name, _ in self.blobs.list("packs")}

    def packs_of(self, agent):
        return {row.pack for row in self.rows(tables.chunks, agent)}

    def flip_a_byte(self, agent, data):
        """Damages the first chunk of this content, in the database or in the chunk store."""
        (row,) = (row for row in self.rows(tables.chunks, agent) if row.hash == pieces(data)[0].hash)
        (pack,) = (pack for pack in self.rows(tables.packs) if pack.id == row.pack)
        stored = bytearray(pack.data or self.blobs.get(f"packs/{pack.id}"))
        stored[row.start + row.length // 2] ^= 1
        if pack.data:
            self.execute(tables.packs.update().where(tables.packs.c.id == pack.id).values(data=bytes(stored)))
        else:
            self.blobs.put(f"packs/{pack.id}", [bytes(stored)])


class Agent:
    """A client that caches nothing, so everything that it reports about a disk comes from the server."""

    def __init__(self, environment):
        self.name = environment["KEEPFS_AGENT_ID"]
        self.link = Link(Identity(environment["KEEPFS_CONTROL_PLANE"], self.name, environment["KEEPFS_ENROLL_TOKEN"]))
        self.disk = int(self.link.identity.disk, 16)
        self._session, self._commits = secrets.token_bytes(16), 0

    def acquire(self, **options):
        self._fence = self.link.call(wire.Acquire(self._session, "a test", **options), wire.Status).fence

    def release(self):
        self.link.call(wire.Release(self._session), wire.Done)

    def status(self, snapshot=""):
        return self.link.call(wire.Ping(snapshot), wire.Status)

    def upload(self, data):
        self.link.call(wire.Put(pieces(data)), wire.Done)

    def has(self, data):
        return not self.link.call(wire.Have([piece.hash for piece in pieces(data)]), wire.Hashes).hashes

    def write(self, path, data, *, with_chunks=True):
        """Writes a file in one commit. If `data` is None, it makes a folder."""
        folder, name, inode = self._find(path)
        entries = []
        if not inode:
            inode = wire.Inode(self.status().next_inode, (stat.S_IFDIR if data is None else stat.S_IFREG) | 0o755)
            entries = [self._name(folder, name, inode, +1)]
        cut, inode.size = pieces(data or b""), len(data or b"")
        page = chunks.packed((at * PIECE, piece.size, piece.hash) for at, piece in enumerate(cut))
        pages = [] if data is None else [wire.Page(inode.number, 0, page)]
        self._commit(wire.Changes([folder, inode], [], entries, pages), cut if with_chunks else [])

    def hard_link(self, path, new):
        inode, (folder, name, _) = self._find(path)[2], self._find(new)
        entry = self._name(folder, name, inode, +1)
        self._commit(wire.Changes([folder, inode], [], [entry]))

    def remove(self, path, *, still_open=False):
        folder, name, inode = self._find(path)
        entry = self._name(folder, name, inode, -1)
        if inode.links or still_open:
            self._commit(wire.Changes([folder, inode], [], [entry]))
        else:
            self._commit(wire.Changes([folder], [(inode.number, inode.version)], [entry]))

    def files(self, snapshot=""):
        """Each path's content: None for a folder, and OSError for a file that is damaged."""
        return dict(self._walk("", wire.ROOT, self.status(snapshot).version if snapshot else wire.NOW))

    def _walk(self, prefix, folder, at):
        rows = self.link.call(wire.List(folder, at=at), wire.Rows)
        modes = {inode.number: inode.mode for inode in rows.inodes}
        for entry in rows.entries:
            path = prefix + entry.name.decode(errors="surrogateescape")
            if stat.S_ISDIR(modes[entry.inode]):
                yield path, None
                yield from self._walk(f"{path}/", entry.inode, at)
            else:
                yield path, self._content(entry.inode, at)

    def _content(self, inode, at):
        content = []
        for page in self.link.call(wire.Map(inode, at=at), wire.Rows).pages:
            for _, size, digest in chunks.unpacked(page.extents):
                content.append(chunks.decode(*self.link.call(wire.Get([digest]), wire.Chunks).chunks, digest, size))
        return OSError if None in content else b"".join(content)

    def _find(self, path):
        inode = self.link.call(wire.Stat(wire.ROOT), wire.Rows).inodes[0]
        for name in path.encode(errors="surrogateescape").split(b"/"):
            folder = inode
            found = self.link.call(wire.Lookup(folder.number, name), wire.Rows).inodes
            inode = found[0] if found else None
        return folder, name, inode

    def _name(self, folder, name, inode, step):
        inode.links += step
        folder.size += step
        if stat.S_ISDIR(inode.mode):
            folder.subfolders += step
        return wire.Entry(folder.number, name, inode.number if step > 0 else 0)

    def _commit(self, changes, sent=()):
        self._commits += 1
        self.link.call(wire.Commit(self._session, self._fence, self._commits, changes, list(sent)), wire.Status)


@contextmanager
def refused(code):
    with pytest.raises(wire.FailureError) as caught:
        yield
    assert caught.value.code == code, caught.value


@pytest.fixture(scope="module", params=backends.KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def site(kind, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with Site(folder, backends.place(kind, folder)) as site:
        yield site
