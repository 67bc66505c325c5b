"""The file system core against bytearrays, with a real server. `SEEDS=100:300 pytest THIS_FILE` runs other seeds."""

import os
import random
import stat
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import pytest

from keepfs.disk.attachment import Attachment
from keepfs.disk.core.content import Content
from keepfs.disk.identity import Identity
from keepfs.wire.chunks import PAGE_SPAN
from keepfs.wire.limits import BLOCK, FILE_BYTES, MIB
from keepfs.wire.messages import ROOT

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:6").split(":")))
FILE, FOLDER = stat.S_IFREG | 0o644, stat.S_IFDIR | 0o755
SPAN = 2 * MIB


class Core:
    def __init__(self, server, agent):
        self._server, self._agent = server, agent
        self._attach()

    def _attach(self):
        env = self._server.mount_env(self._agent, size="2G")
        self.attachment = Attachment(
            Identity(self._server.url, self._agent, env["KEEPFS_ENROLL_TOKEN"]), 0, writes=True
        )
        self.volume, self.names, self.files = self.attachment.volume, self.attachment.names, self.attachment.files

    def __call__(self, operation, *arguments, **options):
        return self.volume.run(partial(operation, *arguments, **options))

    def read(self, number, start, length):
        return b"".join(self(self.files.read, number, start, length))

    def let_time_pass(self):
        """Act as if half a second had passed, so that a batch is cut with no fsync waiting for it."""
        with self.volume.lock:
            if self.volume.pending.since:
                self.volume.pending.since = 1e-9
            self.volume.sender.hurry()

    def shrink(self):
        with self.volume.lock:
            self.volume.inventory.shrink(self.volume.pending)

    def commit(self):
        self(self.volume.sync)
        assert self._server.control.get(self._agent).used_bytes == self.volume.used

    def reattach(self):
        self.commit()
        self.attachment.close()
        self._attach()


@contextmanager
def attached(server, agent):
    core = Core(server, agent)
    try:
        yield core
        core.commit()
    finally:
        core.attachment.close()
    assert server.control.fsck(agent).ok


@dataclass
class Model:
    """The expected contents of a file from the offset `base` on. Before that the file is a hole."""

    number: int
    data: bytearray = field(default_factory=bytearray)
    blocks: set[int] = field(default_factory=set)

    def resize(self, size):
        self.data[size:] = bytes(max(0, size - len(self.data)))
        self.blocks = {block for block in self.blocks if block * BLOCK < size}

    def write(self, start, data):
        self.resize(max(len(self.data), start + len(data)))
        self.data[start : start + len(data)] = data
        self.blocks |= set(range(start // BLOCK, -(-(start + len(data)) // BLOCK)))


class Edits:
    def __init__(self, core, seed):
        self.core, self.random = core, random.Random(seed)
        self.base = [0, PAGE_SPAN - MIB, FILE_BYTES - 8 * SPAN][seed % 3]
        self.noise = self.random.randbytes(SPAN)
        self.models = [Model(core(core.names.create, ROOT, b"%d" % n, FILE, 0, 0).number) for n in range(3)]
        for model in self.models:
            self.resize(model, 0)

    def step(self):
        steps = [self.write] * 4 + [self.append] * 4 + [self.resize, self.punch, self.punch, self.copy, self.copy]
        model = self.random.choice(self.models)
        self.random.choice(steps)(model)
        if len(model.data) > 2 * SPAN:
            self.resize(model)
        self.check(model, self.offset(model), self.size())

    def offset(self, model):
        """A random offset, often at the edge of a block, a chunk or the file."""
        _, content = self.core(self.core.files.opened, model.number)
        with self.core.volume.lock:
            edges = [start - self.base for start, _, _ in content.extents()] or [0]
        near = [len(model.data), self.random.choice(edges), self.random.randrange(0, SPAN, BLOCK), MIB, 0]
        return max(0, self.random.choice(near) + self.random.choice([0, 0, 1, -1, self.random.randint(-5000, 5000)]))

    def size(self):
        return self.random.choice([1, BLOCK, *(self.random.randint(1, most) for most in (99, 9000, 99_000, 700_000))])

    def write(self, model, start=None):
        start, size = self.offset(model) if start is None else start, self.size()
        data = self.random.choice([self.noise[start % MIB :][:size]] * 3 + [bytes(size), self.random.randbytes(size)])
        self.core(self.core.files.write, model.number, self.base + start, data)
        model.write(start, data)

    def append(self, model):
        for _ in range(self.random.randint(1, 4)):
            self.write(model, len(model.data))

    def resize(self, model, size=None):
        size = self.offset(model) if size is None else size
        self.core(self.core.files.change, model.number, size=self.base + size)
        model.resize(size)

    def punch(self, model):
        stop = (start := self.offset(model)) + self.size()
        self.core(self.core.files.punch, model.number, self.base + start, self.base + stop)
        model.data[start:stop] = bytes(len(model.data[start:stop]))
        model.blocks -= set(range(-(-start // BLOCK), stop // BLOCK if stop <= len(model.data) else -(-stop // BLOCK)))

    def copy(self, model):
        source = self.random.choice(self.models)
        if source is not model:
            self.resize(model, self.offset(source))
        start = len(model.data)
        stop = start + self.core(self.core.files.copy, source.number, model.number, self.base + start, SPAN)
        model.data += source.data[start:stop]
        model.blocks |= {block for block in source.blocks if start <= block * BLOCK < stop}

    def check(self, model, start=0, length=4 * SPAN):
        core, inode = self.core, self.core(self.core.files.stat, model.number)
        assert (inode.size, inode.blocks) == (self.base + len(model.data), len(model.blocks))
        assert core.read(model.number, self.base + start, length) == model.data[start : start + length]
        if start < len(model.data):
            hole = next(block for block in range(start // BLOCK, 4 * SPAN) if block not in model.blocks) * BLOCK
            found = core(core.files.seek, model.number, self.base + start, hole=True)
            assert found - self.base == min(max(start, hole), len(model.data))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_bytes_blocks_and_usage_follow_a_model(shared_server, new_agent, seed):
    with attached(shared_server, new_agent()) as core:
        edits = Edits(core, seed)
        for _ in range(2):
            for _ in range(120):
                edits.step()
                edits.random.choice([core.commit, *[core.let_time_pass] * 3, *[bool] * 12])()
            core.reattach()
            for model in edits.models:
                edits.check(model)


@pytest.mark.parametrize("seed", SEEDS[::3])
@pytest.mark.slow
def test_no_call_on_names_however_wrong_makes_the_server_refuse(shared_server, new_agent, seed, monkeypatch):
    """As under NFS, no kernel refuses invalid calls before they reach the core."""
    pick = random.Random(seed).choice
    monkeypatch.setattr("keepfs.disk.core.inventory._MOST_NODES", 8)
    with attached(shared_server, new_agent()) as core:
        names, files, known, held = core.names, core.files, [ROOT], set()
        core.volume.is_in_use = held.__contains__

        def place():
            return pick([ROOT, *known[-12:]]), pick([b"a", b"b", b"c"] * 6 + [b"", b"..", b"a/b", b"\0", b"n" * 256])

        def make():
            mode = pick([FOLDER] * 4 + [FILE] * 3 + [stat.S_IFLNK, stat.S_IFIFO, 0o644, 0o170000])
            known.append(names.create(*place(), mode, 0, 0, target=pick([b"", b"", b"", b"t", b"\0"])).number)

        def let_go():
            held.discard(number := pick(known[-12:]))
            core.volume.release(number)

        steps = [make] * 4 + [
            let_go,
            lambda: held.add(pick(known[-12:])),
            lambda: known.append(names.create_unnamed(FILE, 0, 0).number),
            lambda: names.link(pick(known), *place(), replace=pick([True, False])),
            lambda: names.remove(*place(), as_folder=pick([True, False])),
            lambda: names.rename(*place(), *place()),
            lambda: names.exchange(*place(), *place()),
            lambda: files.write(pick(known[-12:]), pick([0, 5000]), b"data"),
            lambda: files.change(pick(known[-12:]), size=pick([None, 0, 7]), mode=0o177777, mtime=1 << 70),
            lambda: files.set_xattr(pick(known[-12:]), pick([b"user.a", b"", b"a\0"]), pick([None, b"v" * 9999])),
        ]
        for _ in range(3000):
            with suppress(OSError):
                core(pick(steps))
            pick([core.commit, core.let_time_pass, core.shrink, core.shrink, *[bool] * 150])()
        assert len(known) > 100


def test_a_late_reply_undoes_no_change_that_was_sent_and_dropped_meanwhile(shared_server, new_agent, monkeypatch):
    with attached(shared_server, new_agent()) as core:
        first, second = (core(core.names.create, ROOT, name, FOLDER, 0, 0).number for name in (b"a", b"b"))
        core.reattach()
        call = core.volume.link.call

        def overtaken(*request):
            reply = call(*request)
            monkeypatch.setattr(core.volume.link, "call", call)
            core(core.names.rename, ROOT, b"a", second, b"a")
            core(core.files.change, first, mode=0o700)
            core.commit()
            monkeypatch.setattr("keepfs.disk.core.inventory._MOST_NODES", 0)
            for _ in range(3):
                core.shrink()
            assert not core.volume.inventory.at_hand(first)
            return reply

        core(core.files.stat, ROOT)
        monkeypatch.setattr(core.volume.link, "call", overtaken)
        assert core(core.names.lookup, ROOT, b"a") is None
        assert (core.names.parent(first), core(core.files.stat, first).mode) == (second, stat.S_IFDIR | 0o700)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_same_bytes_make_the_same_chunks_however_they_are_appended(seed):
    chance = random.Random(seed)
    data = chance.randbytes(MIB) + bytes(MIB + seed) + chance.randbytes(999) * 700 + chance.randbytes(MIB)

    def chunks_when_appended(most, sealing):
        content, chunks, done = Content(), {}, 0
        while done < len(data):
            content.write(done, part := data[done : done + chance.randint(1, most)], lambda one: chunks[one.hash])
            done += len(part)
            if chance.random() < sealing:
                content.seal(chunks, open_from=chance.choice([None, 0]))
        content.seal(chunks)
        return content.extents()

    expected = chunks_when_appended(1 << 40, 0)
    assert len(expected) > 10
    for most, sealing in [(500, 0.01), (9000, 0.1), (70_000, 1), (MIB, 1)]:
        assert chunks_when_appended(most, sealing) == expected


def test_tiny_edits_do_not_splinter_a_file_past_what_the_server_takes(shared_server, new_agent):
    with attached(shared_server, new_agent()) as core:
        number = core(core.names.create, ROOT, b"x", FILE, 0, 0).number
        for at in [*range(0, 40, 2), *range(39, 0, -2)]:
            core(core.files.write, number, at, b"x")
            core(core.files.punch, number, at + 2, at + 3)
            core.commit()
        assert len(core(core.files.opened, number)[1].extents()) == 1


def test_single_bytes_far_apart_count_towards_a_full_batch(shared_server, new_agent):
    """Otherwise an outage could pile up more extents than one frame holds."""
    with attached(shared_server, new_agent()) as core:
        number = core(core.names.create, ROOT, b"x", FILE, 0, 0).number
        with core.volume.lock:  # holding the lock keeps the sender out
            for block in range(20_000):
                if core.volume.pending.is_full:
                    break
                core.files.write(number, block * BLOCK, b"x")
            assert core.volume.pending.is_full


def test_terabytes_of_pages_are_truncated_in_several_commits(shared_server, new_agent):
    """One commit could not name the pages of the largest file."""
    with attached(shared_server, new_agent()) as core:
        number = core(core.names.create, ROOT, b"x", FILE, 0, 0).number
        core(core.files.write, number, 0, b"kept")
        core(core.files.write, number, FILE_BYTES - 64 * MIB, bytes(52 * MIB))
        core.commit()
        before = core.attachment.status()["commits"]
        assert core(core.files.change, number, size=3).blocks == 1
        core.commit()
        assert core.attachment.status()["commits"] == before + 2
        assert core.read(number, 0, 9) == b"kep"
